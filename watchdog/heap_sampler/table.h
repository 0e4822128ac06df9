// The file that a process writes and triton_watchdog/heap/table.py reads. Parts that were never written read as zero.
#include <stdint.h>

enum { SAMPLES = 16384, PLACES = 8192, FRAMES = 52 };

typedef struct {
  uint64_t weight;  // the bytes that it stands for; 0 once it is freed
  uint64_t time;    // CLOCK_BOOTTIME, in milliseconds
  uint32_t thread;
  uint32_t is_whole;       // large enough to be always sampled, so its weight is its own size
  uint16_t frame[FRAMES];  // numbers of places, innermost first, up to the first 0
} Sample;

// A call in some library. Number 0 is the header: its `function` is the format, and its `library` the allocator.
typedef struct {
  uint64_t offset;   // as in the library's symbol table
  uint64_t library_id;  // a hash of its first bytes, which hold the build ID
  char library[240];
  char function[256];
} Place;

#define FORMAT "triton-watchdog heap 1"
#define SAMPLE_AT(number) ((number) * sizeof(Sample))
#define PLACE_AT(number) (SAMPLE_AT(SAMPLES) + (number) * sizeof(Place))
