// While the probe asks, every block that a Python model's thread allocates is kept with a tag for the model's line.
// The probe calls the exported functions with the GIL held. triton_watchdog/probe/tracker.py mirrors the types.
#include "sampler.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

enum { GROUPS = 16384, WAYS = 8, YOUNG = 8192, STACKS = 4096, KEEPERS = 3, AUDITED_REQUESTS = 6, CLAIMED = 1 };
enum { VISITS_PER_REQUEST = 1000000, UNWINDS_PER_REQUEST = 200 };  // each about 5 ms
enum { NATIVE, PYTHON_BUFFER, PYTHON_OBJECT };                      // the last two are Python's own numbers

typedef struct {
  _Atomic uintptr_t address;
  uint32_t size;
  uint16_t tag, request, stack;
  uint16_t references, first_references;  // of an object: at the end of the last line, and of its first
  uint16_t kept_at[KEEPERS];              // the last lines after which it had more references, newest first
  uint8_t domain, header, is_audited;     // `header` is 1 + the words before the object
} Block;

typedef struct {
  uint16_t tag;
  uint8_t library[DEEPEST];
} Stack;

typedef struct {
  Block blocks[GROUPS][WAYS];
  Stack stacks[STACKS];  // each distinct one, from number 1
  uint16_t stack_count, young_count;
  Block *young[YOUNG];  // the objects whose references are audited
} Tracked;

typedef struct {
  void *context;
  void *(*malloc)(void *, size_t), *(*calloc)(void *, size_t, size_t), *(*realloc)(void *, void *, size_t);
  void (*free)(void *, void *);
} PyMemAllocatorEx;

typedef void Accessor(int, PyMemAllocatorEx *);

_Atomic bool is_tracking;
THREAD_LOCAL uint16_t tag;
static Tracked *tracked;  // never unmapped, since another thread may be inside `untrack`
static PyMemAllocatorEx python[3];
static Accessor *get, *set;
static bool is_hooked[3];
static uint16_t request;
static _Atomic int visits_left, unwinds_left;
static THREAD_LOCAL uint32_t unwinds, allocations, random_state = 1;

static Block *group_of(void *address) { return tracked->blocks[(uintptr_t)address * 0x9E3779B97F4A7C15ull >> 50]; }

void untrack(void *address) {
  for (Block *block = group_of(address), *end = block + WAYS; block < end; block++) {
    uintptr_t expected = (uintptr_t)address;
    if (block->address == expected) atomic_compare_exchange_strong(&block->address, &expected, 0);
  }
}

// The first `unwinds` allocations of a line get one, and later ones ever more rarely.
static uint16_t stack_number(void) {
  random_state = random_state * 1664525 + 1013904223;
  if ((random_state >> 8) % ++allocations >= unwinds || unwinds_left <= 0) return 0;
  unwinds_left--;
  Stack stack = {tag, {0}};
  walk_libraries(stack.library);
  for (int number = 1; number <= tracked->stack_count; number++)
    if (!memcmp(&tracked->stacks[number], &stack, sizeof stack)) return number;
  if (tracked->stack_count == STACKS - 1) return 0;
  tracked->stacks[++tracked->stack_count] = stack;
  return tracked->stack_count;
}

// Python uses lists and dictionaries again without a call to the allocator, whichever thread has freed them.
static bool is_recycled(int domain, size_t size) { return domain == PYTHON_OBJECT && size >= 48 && size <= 64; }

static void *track_in(int domain, void *address, size_t size) {
  if (!(tag || is_recycled(domain, size)) || !is_tracking || !address || is_inside) return address;
  is_inside = true;
  untrack(address);  // Python gets its large objects from malloc
  for (Block *block = group_of(address), *end = block + WAYS; block < end; block++) {
    if (!atomic_compare_exchange_strong(&block->address, &(uintptr_t){0}, CLAIMED)) continue;
    block->size = size > UINT32_MAX ? UINT32_MAX : size, block->tag = tag, block->request = request;
    block->domain = domain, block->stack = tag ? stack_number() : 0;
    block->references = block->header = block->is_audited = block->first_references = 0;
    memset(block->kept_at, 0, sizeof block->kept_at);
    block->address = (uintptr_t)address;
    if (domain == PYTHON_OBJECT && tracked->young_count < YOUNG) tracked->young[tracked->young_count++] = block;
    break;
  }
  is_inside = false;
  return address;
}

void track(void *address, size_t size) { track_in(NATIVE, address, size); }

#define DOMAIN(next) ((PyMemAllocatorEx *)(next) - python)
#define CALL(next, function, ...) python[DOMAIN(next)].function(python[DOMAIN(next)].context, __VA_ARGS__)
static void *python_malloc(void *next, size_t size) { return track_in(DOMAIN(next), CALL(next, malloc, size), size); }
static void *python_calloc(void *next, size_t count, size_t size) {
  return track_in(DOMAIN(next), CALL(next, calloc, count, size), count * size);
}
static void *python_realloc(void *next, void *address, size_t size) {
  if (is_tracking && address) untrack(address);
  return track_in(DOMAIN(next), CALL(next, realloc, address, size), size);
}
static void python_free(void *next, void *address) {
  if (is_tracking && address) untrack(address);
  CALL(next, free, address);
}

static bool is_outermost(int domain) {
  PyMemAllocatorEx current;
  get(domain, &current);
  return current.malloc == python_malloc;
}

// An object begins with its count and its type. The collector's links, and a dictionary's, may come before it.
// One that waits to be recycled has a count of 0.
static uintptr_t references(Block *block) {
  uintptr_t *word = (uintptr_t *)block->address;
  for (uint32_t at = 0; !block->header && at <= 4 && (at + 2) * sizeof *word <= block->size; at += 2)
    if ((at || word[at]) && word[at] <= UINT16_MAX && word[at + 1] > UINT16_MAX) block->header = at + 1;
  return block->header && word[block->header - 1] <= UINT16_MAX ? word[block->header - 1] : 0;
}

// `line` has ended. A library that forgets a reference keeps an object that an earlier line may have made.
EXPORT void triton_watchdog_audit(int line) {
  int kept = 0;
  // Stopping tracemalloc takes our hooks along if they came later. The blocks may then have been freed unseen.
  if (!is_tracking || !is_outermost(PYTHON_OBJECT) || (visits_left -= tracked->young_count) < 0) return;
  for (int i = 0; i < tracked->young_count; i++) {
    Block *block = tracked->young[i];
    if (block->address <= CLAIMED || block->domain != PYTHON_OBJECT) continue;
    uint16_t count = references(block);
    if (count && !block->references) {
      // It is new, or recycled: floats and tuples are too.
      if (block->is_audited || !block->tag) block->tag = line, block->request = request, block->stack = 0;
      block->first_references = count;
      memset(block->kept_at, 0, sizeof block->kept_at);
    } else if (count > block->references && block->kept_at[0] != line) {
      memmove(block->kept_at + 1, block->kept_at, sizeof block->kept_at - sizeof *block->kept_at);
      block->kept_at[0] = line;
    }
    block->references = count;
    block->is_audited = true;
    bool may_come_back = !count || is_recycled(block->domain, block->size);
    if (request - block->request <= may_come_back * AUDITED_REQUESTS) tracked->young[kept++] = block;
  }
  tracked->young_count = kept;
}

EXPORT void triton_watchdog_tag(int new_tag, int new_request, int new_unwinds) {
  if (new_request != request) visits_left = VISITS_PER_REQUEST, unwinds_left = UNWINDS_PER_REQUEST;
  tag = new_tag, request = new_request, unwinds = new_unwinds, allocations = 0;
}

EXPORT Tracked *triton_watchdog_start(Accessor *get_allocator, Accessor *set_allocator) {
  get = get_allocator, set = set_allocator;
  if (!is_on) return NULL;
  if (!tracked) tracked = mmap(NULL, sizeof *tracked, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (tracked == MAP_FAILED) return tracked = NULL;
  memset(tracked, 0, sizeof *tracked);  // also so that its page faults are not the model's
  is_tracking = true;
  for (int domain = PYTHON_BUFFER; domain <= PYTHON_OBJECT; domain++) {
    if (is_hooked[domain]) continue;
    get(domain, &python[domain]);
    set(domain, &(PyMemAllocatorEx){&python[domain], python_malloc, python_calloc, python_realloc, python_free});
    is_hooked[domain] = true;
  }
  return tracked;
}

EXPORT void triton_watchdog_stop(void) {
  is_tracking = false;
  for (int domain = PYTHON_BUFFER; domain <= PYTHON_OBJECT; domain++) {
    // If tracemalloc has since hooked ours, they stay below it and pass calls on.
    if (is_outermost(domain)) set(domain, &python[domain]), is_hooked[domain] = false;
  }
  madvise(tracked, sizeof *tracked, MADV_DONTNEED);
}
