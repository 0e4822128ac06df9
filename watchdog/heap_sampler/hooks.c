// Passes every allocation on to the next allocator, and counts its bytes.
#include "sampler.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool allocator_has_new;  // as tcmalloc and jemalloc have

static inline void *taken(void *block, size_t size) {
  if (block && atomic_load_explicit(&is_on, memory_order_relaxed) && (bytes_to_next_sample -= size) < 0)
    remember(block, size);
  if (tag) track(block, size);
  return block;
}

static inline void given(void *block) {
  if (atomic_load_explicit(&in_bucket[bucket_of(block)], memory_order_relaxed)) forget(block);
  if (atomic_load_explicit(&is_tracking, memory_order_acquire)) untrack(block);
}

// Before glibc 2.34, dlsym calls calloc and free, and copes if they do nothing.
static __attribute__((noinline)) void *find_next(void *_Atomic *next, const char *name) {
  static THREAD_LOCAL bool is_finding;
  bool is_cxx = name[0] == '_';
  if (is_finding) return NULL;
  is_finding = !is_cxx;
  int saved = errno;
  void *found = dlsym(RTLD_NEXT, name);
  // A C program that Triton starts, such as Python, may have loaded the C++ library only privately.
  if (!found && is_cxx && (found = dlopen("libstdc++.so.6", RTLD_LAZY))) found = dlsym(found, name);
  errno = saved;
  is_finding = false;
  return *next = found;
}

#define NEXT(name) ((__typeof__(&name))(next_##name ?: find_next(&next_##name, #name)))
#define HOOK(type, name, ...) \
  static void *_Atomic next_##name; \
  EXPORT type name(__VA_ARGS__)

HOOK(void *, malloc, size_t size) { return taken(NEXT(malloc)(size), size); }
HOOK(void *, calloc, size_t count, size_t size) {
  __auto_type next = NEXT(calloc);
  return next ? taken(next(count, size), count * size) : NULL;
}
HOOK(void *, realloc, void *block, size_t size) {  // glibc's reallocarray calls this
  given(block);  // first, since another thread may get the address as soon as it is free
  return taken(NEXT(realloc)(block, size), size);
}
HOOK(void *, aligned_alloc, size_t alignment, size_t size) { return taken(NEXT(aligned_alloc)(alignment, size), size); }
HOOK(void *, memalign, size_t alignment, size_t size) { return taken(NEXT(memalign)(alignment, size), size); }
HOOK(void *, valloc, size_t size) { return taken(NEXT(valloc)(size), size); }
HOOK(void *, pvalloc, size_t size) { return taken(NEXT(pvalloc)(size), size); }
HOOK(int, posix_memalign, void **block, size_t alignment, size_t size) {
  int error = NEXT(posix_memalign)(block, alignment, size);
  if (!error) taken(*block, size);
  return error;
}
HOOK(void, free, void *block) {
  if (!block) return;
  given(block);
  __auto_type next = NEXT(free);
  if (next) next(block);
}
EXPORT void free_sized(void *block, size_t) { free(block); }
EXPORT void free_aligned_sized(void *block, size_t, size_t) { free(block); }

// Every operator new and delete. The C++ library's call malloc, which counts them. Of jemalloc's only some do.
// Their further arguments, at most two, are sizes or pointers, and are passed on.
#define OPERATORS(NEW, DELETE, one, many) \
  NEW(one##m) NEW(one##mRKSt9nothrow_t) NEW(one##mSt11align_val_t) NEW(one##mSt11align_val_tRKSt9nothrow_t) \
  DELETE(many##Pv) DELETE(many##Pvm) DELETE(many##PvRKSt9nothrow_t) DELETE(many##PvSt11align_val_t) \
  DELETE(many##PvmSt11align_val_t) DELETE(many##PvSt11align_val_tRKSt9nothrow_t)
#define ALL_OPERATORS(NEW, DELETE) OPERATORS(NEW, DELETE, _Znw, _Zdl) OPERATORS(NEW, DELETE, _Zna, _Zda)
#define HOOK_NEW(name) \
  HOOK(void *, name, size_t size, size_t second, size_t third) { \
    if (!allocator_has_new) return NEXT(name)(size, second, third); \
    int64_t before = bytes_to_next_sample; \
    void *block = NEXT(name)(size, second, third); \
    return bytes_to_next_sample == before ? taken(block, size) : block; \
  }
#define HOOK_DELETE(name) \
  HOOK(void, name, void *block, size_t second, size_t third) { \
    if (allocator_has_new) given(block); \
    NEXT(name)(block, second, third); \
  }
ALL_OPERATORS(HOOK_NEW, HOOK_DELETE)

static void stop_in_child(void) {
  is_on = false;
  close_table();
}

__attribute__((constructor)) static void start(void) {
  const char *folder = secure_getenv("TRITON_WATCHDOG_PROBE_DIR"), *program = program_invocation_short_name;
  // LD_PRELOAD reaches every child, shells too. The probe may also load the library late, for tracking alone.
  if (!folder || !*folder || (strcmp(program, "tritonserver") && strcmp(program, "triton_python_backend_stub"))) return;
  int saved = errno;
  // Now, because dlsym takes the loader's lock.
#define FIND(name) next_##name = dlsym(RTLD_NEXT, #name);
  FIND(malloc) FIND(calloc) FIND(realloc) FIND(free) FIND(aligned_alloc) FIND(memalign) FIND(posix_memalign)
  ALL_OPERATORS(FIND, FIND)
  Dl_info allocator = {.dli_fname = ""}, of_new;
  dladdr(next_malloc, &allocator);
  allocator_has_new = dladdr(next__Znwm, &of_new) && of_new.dli_fbase == allocator.dli_fbase;
  is_on = open_table(folder, allocator.dli_fname) && !pthread_atfork(NULL, NULL, stop_in_child) && start_naming();
  if (!is_on) {
    dprintf(2, "triton-watchdog: the heap sampler is off; %s runs without it: %s\n", program, strerror(errno));
    remove_table();
  }
  dlerror();
  errno = saved;
}

__attribute__((destructor)) static void end(void) {
  if (atomic_exchange(&is_on, false)) remove_table();  // only a process that is killed leaves its table behind
}
