// With LIBRARY, a library whose function calls back. Without, a program that loads `lib0.so`, `lib1.so` and
// so on, as many as its argument says, and takes a page fault under each.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef LIBRARY
void in_library(void (*callback)(void)) { callback(); }
#else
static volatile char *page;

__attribute__((noipa)) void leaf(void) { *page = 1; }

int main(int argc, char **argv) {
  page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int n = 0; argc > 1 && n < atoi(argv[1]); n++) {
    char path[32];
    snprintf(path, sizeof path, "./lib%d.so", n);
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return 1;
    madvise((void *)page, 4096, MADV_DONTNEED);
    ((void (*)(void (*)(void)))dlsym(library, "in_library"))(leaf);
    dlclose(library);
  }
  return 0;
}
#endif
