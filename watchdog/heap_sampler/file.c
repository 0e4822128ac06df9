// The table's file. It is written and not mapped, so a full disk gives an error where it would give SIGBUS.
#include "sampler.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DEAD_KEPT = 128, DEAD_KEPT_SECONDS = 600 };

static int table = -1;
static struct stat opened;
static char path[PATH_MAX + 64];

// The program may have closed it, and opened a file of its own under the same number.
static bool is_ours(void) {
  struct stat now;
  return !syscall(SYS_fstat, table, &now) && now.st_ino == opened.st_ino && now.st_dev == opened.st_dev;
}

// After a failure the table would show freed blocks as live, so it goes. The raw call is no cancellation point.
bool write_table(const void *data, size_t size, size_t offset) {
  if (is_ours() && syscall(SYS_pwrite64, table, data, size, offset) == (long)size) return true;
  is_on = false;
  remove_table();
  return false;
}

bool read_table(void *data, size_t size, size_t offset) { return is_ours() && pread(table, data, size, offset) == (ssize_t)size; }

void close_table(void) {
  if (is_ours()) close(table);
  table = -1;
}

void remove_table(void) { unlink(path); }

// A process locks its table for life. A dead one's is made read-only when first seen, which dates it.
static void remove_old_tables(const char *folder) {
  DIR *listing = opendir(folder);
  int kept = 0;
  for (struct dirent *entry; listing && (entry = readdir(listing));) {
    if (fnmatch("[0-9]*-[0-9]*.heap", entry->d_name, 0)) continue;
    struct stat status;
    int file = openat(dirfd(listing), entry->d_name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file >= 0 && !flock(file, LOCK_SH | LOCK_NB) && !fstat(file, &status) && status.st_size) {
      bool was_seen = !(status.st_mode & S_IWUSR);
      if (++kept > DEAD_KEPT || (was_seen && time(NULL) - status.st_ctime > DEAD_KEPT_SECONDS))
        unlinkat(dirfd(listing), entry->d_name, 0);
      else if (!was_seen)
        fchmod(file, status.st_mode & 0440);
    }
    if (file >= 0) close(file);
  }
  if (listing) closedir(listing);
}

static unsigned long long start_ticks(void) {
  char line[1024] = "", *field = NULL;
  FILE *status = fopen("/proc/self/stat", "re");
  if (status && fgets(line, sizeof line, status)) field = strrchr(line, ')');
  for (int i = 0; field && i < 20; i++) field = strchr(field + 1, ' ');
  if (status) fclose(status);
  return field ? strtoull(field, NULL, 10) : 0;
}

// Named and shared as the probe's sockets are: in a set-group-ID folder, the folder's group may read it.
bool open_table(const char *folder, const char *allocator) {
  char whole[PATH_MAX];
  struct stat place;
  struct rlimit largest;
  if (!getrlimit(RLIMIT_FSIZE, &largest) && largest.rlim_cur < PLACE_AT(PLACES)) return errno = EFBIG, false;  // SIGXFSZ
  mkdir(folder, 0700);
  if (!realpath(folder, whole) || stat(whole, &place)) return false;
  remove_old_tables(whole);
  snprintf(path, sizeof path, "%s/%d-%llu.heap", whole, getpid(), start_ticks());
  unlink(path);  // after an exec
  table = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (table < 0 || flock(table, LOCK_EX) || fstat(table, &opened)) return false;
  if (place.st_mode & S_ISGID) fchmod(table, 0640);
  Place header = {.function = FORMAT};
  snprintf(header.library, sizeof header.library, "%s", allocator);
  return write_table(&header, sizeof header, PLACE_AT(0));
}
