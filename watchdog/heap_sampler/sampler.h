// What the parts of libtriton_watchdog_heap.so share. docs/heap.md says what it does, and what it never does.
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "table.h"

#define EXPORT __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))  // the other models call malloc

// samples.c
enum { BUCKETS = 4096 };
extern _Atomic bool is_on;
extern _Atomic uint8_t in_bucket[BUCKETS];
extern THREAD_LOCAL int64_t bytes_to_next_sample;
extern THREAD_LOCAL bool is_inside;  // the sampler's own allocations are not sampled
void remember(void *block, size_t size);
void forget(void *block);
static inline size_t bucket_of(void *block) { return (uintptr_t)block * 0x9E3779B97F4A7C15ull >> 52; }

// places.c
bool start_naming(void);
void walk_stack(Sample *sample);
enum { DEEPEST = 10 };
void walk_libraries(uint8_t numbers[DEEPEST]);  // the distinct ones on the stack, innermost first

// tracking.c
extern _Atomic bool is_tracking;
extern THREAD_LOCAL uint16_t tag;
void track(void *block, size_t size);
void untrack(void *block);

// file.c
bool open_table(const char *folder, const char *allocator);
bool write_table(const void *data, size_t size, size_t offset);
bool read_table(void *data, size_t size, size_t offset);
void close_table(void);
void remove_table(void);
