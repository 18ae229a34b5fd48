// An LD_PRELOAD library that makes storage fail, or demand a large alignment. It acts on paths that hold "/strict/".
//
//   STRICT_IO_SWITCH      a file that, while it exists, holds the calls that fail and their errno: "read 5 0".
//                         The calls are open, stat or read. The last number is the offset before which reads succeed
//   STRICT_IO_ALIGNMENT   what O_DIRECT needs, which is then only checked: the file system need not have O_DIRECT
//   STRICT_IO_PAGE        if set, the alignment is the system's page size, and statx does not tell it
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name)               \
  static __typeof__(name)* real; \
  if (!real) real = dlsym(RTLD_NEXT, #name)

static char is_direct[4096];  // by descriptor

static long alignment(void) {
  const char* text = getenv("STRICT_IO_ALIGNMENT");
  return text ? atol(text) : 0;
}

static int is_strict(const char* path) { return strstr(path, "/strict/") != NULL; }

static int is_open_strict(int descriptor) {
  char link[32], path[PATH_MAX] = "";
  int saved = errno;
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  int found = readlink(link, path, sizeof path - 1) > 0 && is_strict(path);
  errno = saved;
  return found;
}

static int fails(const char* call, long end) {
  char failing[16];
  int saved = errno, number;
  long from;
  const char* path = getenv("STRICT_IO_SWITCH");
  FILE* file = path ? fopen(path, "r") : NULL;
  int hit = file && fscanf(file, "%15s %d %ld", failing, &number, &from) == 3 && !strcmp(failing, call) && end > from;
  if (file) fclose(file);
  errno = hit ? number : saved;
  return hit;
}

#define OPEN(name)                                                                          \
  int name(const char* path, int flags, ...) {                                              \
    REAL(name);                                                                             \
    va_list rest;                                                                           \
    va_start(rest, flags);                                                                  \
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
    va_end(rest);                                                                           \
    if (!is_strict(path)) return real(path, flags, mode);                                   \
    int descriptor = fails("open", LONG_MAX) ? -1 : real(path, flags & ~O_DIRECT, mode);    \
    if (descriptor >= 0) is_direct[descriptor] = !!(flags & O_DIRECT);                      \
    return descriptor;                                                                      \
  }

#define FSTAT(name, type)                                                                         \
  int name(int descriptor, struct type* status) {                                                 \
    REAL(name);                                                                                   \
    return is_open_strict(descriptor) && fails("stat", LONG_MAX) ? -1 : real(descriptor, status); \
  }

#define PREAD(name)                                                                    \
  ssize_t name(int descriptor, void* buffer, size_t size, off_t offset) {              \
    REAL(name);                                                                        \
    if (!is_open_strict(descriptor)) return real(descriptor, buffer, size, offset);    \
    if (is_direct[descriptor] && ((uintptr_t)buffer | size | offset) % alignment()) {  \
      errno = EINVAL;                                                                  \
      return -1;                                                                       \
    }                                                                                  \
    return fails("read", offset + size) ? -1 : real(descriptor, buffer, size, offset); \
  }

OPEN(open)
OPEN(open64)
FSTAT(fstat, stat)
FSTAT(fstat64, stat64)
PREAD(pread)
PREAD(pread64)

// Code built with _FORTIFY_SOURCE, or against a C library older than 2.33, calls these.
int __open_2(const char* path, int flags) { return open(path, flags); }
int __open64_2(const char* path, int flags) { return open64(path, flags); }
int __fxstat(int version, int descriptor, struct stat* status) { return fstat(descriptor, status); }
int __fxstat64(int version, int descriptor, struct stat64* status) { return fstat64(descriptor, status); }

ssize_t read(int descriptor, void* buffer, size_t size) {
  REAL(read);
  if (is_open_strict(descriptor) && fails("read", lseek(descriptor, 0, SEEK_CUR) + size)) return -1;
  return real(descriptor, buffer, size);
}

long sysconf(int name) {
  REAL(sysconf);
  Dl_info caller;  // only the engine is told: an allocator would hand the false size to the kernel
  if (name == _SC_PAGESIZE && getenv("STRICT_IO_PAGE") && dladdr(__builtin_return_address(0), &caller) &&
      strstr(caller.dli_fname, "/libdlio_engine")) {
    return alignment();
  }
  return real(name);
}

#if defined(STATX_DIOALIGN)
int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) {
  REAL(statx);
  int result = real(folder, path, flags, mask, status);
  if (result || !alignment() || !(mask & STATX_DIOALIGN)) return result;
  status->stx_mask = getenv("STRICT_IO_PAGE") ? status->stx_mask & ~STATX_DIOALIGN : status->stx_mask | STATX_DIOALIGN;
  status->stx_dio_offset_align = status->stx_dio_mem_align = alignment();
  return 0;
}
#endif
