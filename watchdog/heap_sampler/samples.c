// Picks allocations at random, about one in every PERIOD bytes, and keeps each in the table until it is freed.
#include "sampler.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD = 256 * 1024, WAYS = 8 };
// The period doubles with each so many live samples, so the table is not full before 100 GiB.
enum { SAMPLES_PER_DOUBLING = SAMPLES / 8 };
// Most bytes go to a few sizes of buffer that every request frees. Those are sampled more rarely, until one stays.
enum { SIZES = 1024, MOST_THINNING = 16, FREES_PER_THINNING = 2, LARGEST_THINNED = 4 * PERIOD };

_Atomic bool is_on;
_Atomic uint8_t in_bucket[BUCKETS];  // small enough to stay in the CPU's cache, so that most frees read nothing else
THREAD_LOCAL int64_t bytes_to_next_sample;
THREAD_LOCAL bool is_inside;

static _Atomic uint64_t blocks[BUCKETS][WAYS];  // an address, and in the low 16 bits the number of its sample
static _Atomic uint64_t is_used[SAMPLES / 64];
static _Atomic int live;
static struct { _Atomic int live, freed; } by_size[SIZES];  // of samples
static uint16_t size_of[SAMPLES];                            // an index into that
static THREAD_LOCAL uint64_t random_state;
static THREAD_LOCAL double period;  // of the wait that is running; 0 before the first
static THREAD_LOCAL uint32_t thread;

static double random_share(void) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return ((random_state >> 11) + 1) / 0x1p53;
}

static double random_wait(void) {
  period = PERIOD << live / SAMPLES_PER_DOUBLING;
  return -log(random_share()) * period;
}

// The lowest that is free, which keeps the file short.
static int take_number(void) {
  for (int word = 0; word < SAMPLES / 64; word++)
    for (uint64_t used = is_used[word]; ~used;)
      if (atomic_compare_exchange_weak(&is_used[word], &used, used | (used + 1)))
        return live++, word * 64 + __builtin_ctzll(~used);
  return -1;
}

static void give_back_number(int number) {
  uint64_t no_weight = 0;
  write_table(&no_weight, sizeof no_weight, SAMPLE_AT(number));
  by_size[size_of[number]].live--;
  if (by_size[size_of[number]].freed < MOST_THINNING * FREES_PER_THINNING) by_size[size_of[number]].freed++;
  is_used[number / 64] &= ~(1ull << number % 64);
  live--;
}

static void add(void *block, int size_index, Sample *sample) {
  int number = take_number();
  if (number < 0) return;
  by_size[size_of[number] = size_index].live++;
  walk_stack(sample);
  write_table(sample, sizeof *sample, SAMPLE_AT(number));
  for (int way = 0; way < WAYS; way++) {
    uint64_t empty = 0;
    if (atomic_compare_exchange_strong(&blocks[bucket_of(block)][way], &empty, (uintptr_t)block << 16 | number)) {
      in_bucket[bucket_of(block)]++;
      return;
    }
  }
  give_back_number(number);
}

void remember(void *block, size_t size) {
  if (is_inside) return;
  is_inside = true;
  int saved = errno;
  struct timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  if (!period) {  // a thread's first allocation is no likelier than any other
    thread = syscall(SYS_gettid);
    random_state = (now.tv_nsec ^ (uint64_t)thread << 32) * 0x9E3779B97F4A7C15ull;
    bytes_to_next_sample = random_wait() - size;
  }
  if (bytes_to_next_sample < 0) {
    int index = size * 0x9E3779B97F4A7C15ull >> 54;
    int thinning = size > LARGEST_THINNED ? 1 : by_size[index].freed / (1 + by_size[index].live) / FREES_PER_THINNING ?: 1;
    double chance = -expm1(size / -period) / thinning;
    uint64_t time = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    forget(block);  // it may have been freed by a call of the allocator's own, such as sdallocx
    if (random_share() * thinning <= 1) add(block, index, &(Sample){size / chance, time, thread, chance > 0.99, {0}});
    bytes_to_next_sample = random_wait();
  }
  errno = saved;
  is_inside = false;
}

void forget(void *block) {
  for (int way = 0; way < WAYS && is_on; way++) {
    _Atomic uint64_t *slot = &blocks[bucket_of(block)][way];
    uint64_t entry = *slot;
    if (entry && entry >> 16 == (uintptr_t)block << 16 >> 16 && atomic_compare_exchange_strong(slot, &entry, 0)) {
      int saved = errno;
      in_bucket[bucket_of(block)]--;
      give_back_number(entry & 0xFFFF);
      errno = saved;
    }
  }
}
