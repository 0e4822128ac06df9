// Plays tritonserver for the heap sampler. The first argument names what it does; it then waits to be killed.
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cassert>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <thread>
#include <vector>

constexpr size_t MIB = 1 << 20;
constexpr std::align_val_t WIDE{64};
void *volatile sink;

void *aligned(size_t size) {
  void *block;
  return posix_memalign(&block, 64, size) ? nullptr : block;
}

// Each keeps 32 MiB in 64 KiB blocks, and frees as much again.
#define WAY(name, take, give) \
  void by_##name() { \
    const size_t n = 64 << 10; \
    for (int i = 0; i < 1024; i++) { \
      void *p = sink = take; \
      if (i % 2) give; \
    } \
  }
WAY(plain, malloc(n), free(p))
WAY(zeroed, calloc(n / 8, 8), free(p))
WAY(enlarged, realloc(malloc(n / 2), n), free(p))
WAY(array, reallocarray(nullptr, n / 8, 8), free(p))
WAY(c11, aligned_alloc(64, n), free(p))
WAY(posix, aligned(n), free(p))
WAY(old, memalign(64, n), free(p))
WAY(page, valloc(n), free(p))
WAY(one, operator new(n), operator delete(p, n))
WAY(many, operator new[](n), operator delete[](p))
WAY(nothrow, operator new(n, std::nothrow), operator delete(p, std::nothrow))
WAY(wide, operator new[](n, WIDE), operator delete[](p, n, WIDE))

void family() {
  for (auto way : {by_plain, by_zeroed, by_enlarged, by_array, by_c11, by_posix, by_old, by_page, by_one, by_many, by_nothrow, by_wide}) way();
}

void failures() {
  volatile size_t endless = size_t{1} << 62;
  errno = 0;
  assert(!malloc(endless) && errno == ENOMEM);
  try {
    sink = operator new(endless);
    abort();
  } catch (const std::bad_alloc &) {
  }
}

void keeps_one() { sink = operator new(64 * MIB); }

// Threads free each other's blocks, among forks, signals, exceptions and a library that comes and goes.
void stress(const char *library) {
  static std::atomic<void *> shared[256];
  signal(SIGALRM, [](int) {});
  itimerval often{{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 4; seed++)
    threads.emplace_back([seed]() mutable {
      for (int i = 0; i < 20000; i++) {
        operator delete(shared[rand_r(&seed) % 256].exchange(operator new(rand_r(&seed) % (100 << 10))));
        if (i % 100 == 0) try { throw std::string(1000, 'x'); } catch (const std::string &) {}
      }
    });
  for (int i = 0; i < 40; i++) {
    void *loaded = dlopen(library, RTLD_NOW);
    free(reinterpret_cast<void *(*)()>(dlsym(loaded, "from_a_library"))());
    dlclose(loaded);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // their allocators are not safe across a fork
    int status = -1;
    pid_t child = fork();
    if (!child) keeps_one(), _exit(0);
    while (waitpid(child, &status, 0) < 0) continue;
    assert(status == 0);
#endif
  }
  for (auto &thread : threads) thread.join();
  for (auto &block : shared) operator delete(block);
  itimerval never{};
  setitimer(ITIMER_REAL, &never, nullptr);
}

void unloads(const char *library) {
  void *loaded = dlopen(library, RTLD_NOW);
  sink = reinterpret_cast<void *(*)()>(dlsym(loaded, "from_a_library"))();
  dlclose(loaded);
}

// Every descriptor becomes the program's own file, which must stay empty.
void takes_descriptors(const char *path) {
  int own = open(path, O_RDWR | O_CREAT, 0600);
  for (int number = 3; number < 32; number++) dup2(own, number);
  by_plain();
}

int main(int, char **arguments) {
  std::string what = arguments[1];
  if (what == "family") family();
  if (what == "failures") failures();
  if (what == "stress") stress(arguments[2]), keeps_one();
  if (what == "unloads") unloads(arguments[2]);
  if (what == "takes_descriptors") takes_descriptors(arguments[2]);
  if (what == "huge")  // never touched
    for (int i = 0; i < 30000; i++) sink = malloc(MIB);
  puts("done");
  fflush(stdout);
  return getchar() == EOF ? 0 : 1;
}
