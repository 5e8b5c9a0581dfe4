// Spends its time in the C library, which keeps no frame pointers, under callers that may. So an unwinder that
// leaves the library by the frame pointer misses `direct`. With an argument, it first maps code so many times.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

#define APART __attribute__((noipa))

APART void direct(size_t size) {
  static char from[1 << 14], to[1 << 14];
  void *volatile block = malloc(size);
  memset(from, (int)size, size);
  memmove(to, from, size);
  if (memcmp(to, from, size) != 0 || strnlen(to, size) > size) abort();
  free(block);
}

APART void indirect(void) {
  for (long end = cpu_milliseconds() + 100; cpu_milliseconds() < end;)
    for (size_t size = 1; size < 1 << 14; size += 7) direct(size);
}

int main(int argc, char **argv) {
  for (long left = argc > 1 ? atol(argv[1]) : 0; left > 0; left--) {
    munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    if (left % 500 == 0) spin(1);
  }
  indirect();
  return 0;
}
