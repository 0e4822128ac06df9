// Turns a stack into numbered places, and names each new one on a thread of its own.
// A sidecar cannot read Triton's libraries, and after a kill there is nobody to ask.
#include "sampler.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <libunwind.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ID_BYTES = 1024 };

static int (*find_object)(void *, struct dl_find_object *);  // takes no lock
static char *(*demangle)(const char *, char *, size_t *, int *);
static void *own_start;
static char program[sizeof(Place){0}.library];
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static sem_t unnamed;
static uint64_t keys[PLACES];
static uint16_t numbers[2 * PLACES], count = 1;  // a hash table of indices into `keys`

// Our private unwinder would call this for JIT code. The real one takes a lock, whose holder may wait for our thread.
__attribute__((visibility("hidden"))) int no_objects(void) { return 0; }
__asm__(".globl dl_iterate_phdr\n.hidden dl_iterate_phdr\n.set dl_iterate_phdr, no_objects");

__attribute__((no_sanitize("address"))) static uint64_t library_id(const uint64_t *start) {
  uint64_t hash = 0;
  for (size_t i = 0; i < ID_BYTES / sizeof hash; i++) hash = (hash ^ hash >> 29 ^ start[i]) * 0x9E3779B97F4A7C15ull;
  return hash;
}

// 0 once the table is full. By library and offset, since another library may later be loaded at the same address.
static uint16_t number_of(uint64_t id, uint64_t offset, const char *path) {
  uint64_t key = (id ^ offset) * 0x9E3779B97F4A7C15ull;
  size_t slot = (key >> 32) % (2 * PLACES);
  pthread_mutex_lock(&adding);
  while (numbers[slot] && keys[numbers[slot]] != key) slot = (slot + 1) % (2 * PLACES);
  if (!numbers[slot] && count < PLACES) {
    Place place = {offset, id, "", ""};
    path = *path ? path : program;
    size_t length = strlen(path);  // of a long one, the end tells most
    strcpy(place.library, length < sizeof place.library ? path : path + length - sizeof place.library + 1);
    write_table(&place, sizeof place, PLACE_AT(count));
    keys[numbers[slot] = count++] = key;
    sem_post(&unnamed);
  }
  uint16_t number = numbers[slot];
  pthread_mutex_unlock(&adding);
  return number;
}

typedef struct {
  unw_cursor_t cursor;
  bool is_last;
  uintptr_t call;
  struct dl_find_object object;
} Walk;

// Moves on to the next caller outside this library. A frame with no unwind table is the last, but still counts.
static bool step(Walk *walk) {
  unw_word_t address;
  do {
    if (walk->is_last) return false;
    walk->is_last = unw_step(&walk->cursor) <= 0;
    if (unw_get_reg(&walk->cursor, UNW_REG_IP, &address) || (walk->is_last && walk->call == address - 1)) return false;
    if (find_object((void *)(walk->call = address - 1), &walk->object)) return false;
  } while (walk->object.dlfo_map_start == own_start);
  return true;
}

#define START_WALK(walk) \
  unw_context_t registers; \
  Walk walk = {.is_last = false}; \
  unw_getcontext(&registers); \
  unw_init_local(&walk.cursor, &registers)

void walk_stack(Sample *sample) {
  START_WALK(walk);
  struct link_map *last = NULL;
  uint64_t id = 0;
  for (int depth = 0; depth < FRAMES && step(&walk); depth++) {
    struct link_map *library = walk.object.dlfo_link_map;
    // A program's segments may be listed one by one. Only a library begins with its header for certain.
    if (library != last) last = library, id = *library->l_name ? library_id(walk.object.dlfo_map_start) : 0;
    if (!(sample->frame[depth] = number_of(id, walk.call - library->l_addr, library->l_name))) break;
  }
}

// The paths of the libraries that `walk_libraries` has met, from number 1. Only the probe's tracked thread adds.
EXPORT char triton_watchdog_libraries[128][256];

void walk_libraries(uint8_t numbers[DEEPEST]) {
  START_WALK(walk);
  for (int found = 0, depth = 0; found < DEEPEST && depth < 4 * FRAMES && step(&walk); depth++) {
    const char *path = walk.object.dlfo_link_map->l_name;
    for (int number = 1; *path && number < 128; number++) {
      char *known = triton_watchdog_libraries[number];
      if (!*known) strncpy(known, path, 255);
      if (strncmp(known, path, 255)) continue;
      if (!memchr(numbers, number, found)) numbers[found++] = number;
      break;
    }
  }
}

static bool read_at(int file, void *data, size_t size, uint64_t offset) { return pread(file, data, size, offset) == (ssize_t)size; }

// The file is read and not mapped, so that a damaged one cannot raise a signal. False if no function holds the offset.
static bool find_symbol(int file, uint64_t offset, char *name, size_t size) {
  Elf64_Ehdr header;
  Elf64_Shdr section, strings;
  static Elf64_Sym symbols[2048];
  for (int i = 0; read_at(file, &header, sizeof header, 0) && i < header.e_shnum; i++) {
    if (!read_at(file, &section, sizeof section, header.e_shoff + i * sizeof section)) break;
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    for (uint64_t done = 0; done < section.sh_size; done += sizeof symbols) {
      size_t bytes = section.sh_size - done < sizeof symbols ? section.sh_size - done : sizeof symbols;
      if (!read_at(file, symbols, bytes, section.sh_offset + done)) break;
      for (Elf64_Sym *one = symbols; one < symbols + bytes / sizeof *one; one++)
        if (offset - one->st_value < one->st_size && ELF64_ST_TYPE(one->st_info) == STT_FUNC && one->st_shndx)
          return read_at(file, &strings, sizeof strings, header.e_shoff + section.sh_link * sizeof strings) &&
                 pread(file, name, size - 1, strings.sh_offset + one->st_name) > 0;
    }
  }
  return false;
}

static void name_place(Place *place) {
  uint64_t start[ID_BYTES / 8];
  char name[1024] = "";
  int file = open(place->library_id ? place->library : "/proc/self/exe", O_RDONLY | O_CLOEXEC | O_NONBLOCK), status;
  if (file < 0) return;
  // A deploy may have replaced the file since it was loaded.
  bool is_same = !place->library_id || (read_at(file, start, sizeof start, 0) && library_id(start) == place->library_id);
  if (is_same && find_symbol(file, place->offset, name, sizeof name)) {
    char *readable = demangle && !strncmp(name, "_Z", 2) ? demangle(name, NULL, NULL, &status) : NULL;
    snprintf(place->function, sizeof place->function, "%.255s", readable ?: name);
    free(readable);
  }
  close(file);
}

static void *name_places(void *) {
  is_inside = true;
  for (int number = 1; number < PLACES; number++) {
    Place place;
    while (sem_wait(&unnamed)) continue;
    if (!read_table(&place, sizeof place, PLACE_AT(number))) break;
    place.library[sizeof place.library - 1] = 0;
    name_place(&place);
    write_table(&place, sizeof place, PLACE_AT(number));
  }
  return NULL;
}

bool start_naming(void) {
  struct dl_find_object own;
  demangle = dlsym(RTLD_DEFAULT, "__cxa_demangle");
  find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
  if (!find_object || find_object(start_naming, &own)) return errno = ENOSYS, false;  // before glibc 2.35
  own_start = own.dlfo_map_start;
  snprintf(program, sizeof program, "%s", program_invocation_short_name);
  START_WALK(first);  // which takes the loader's lock
  // Triton's signals must reach its own threads.
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  sem_init(&unnamed, 0, 0);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&thread, NULL, name_places, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return !(errno = error ?: pthread_detach(thread));
}
