// A small JIT for x86_64. Each function that it makes moves the stack pointer, keeps no frame pointer, and calls work.
// Usage: jit dump          One function, in a jitdump with lines and unwind rules.
//        jit map [USER]    300 functions, in a perf map that is written through a buffer.
//        jit late          Maps a burst of pages while its parent is stopped, and then a library that it works in.
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

typedef void Generated(void (*callee)(void));

// sub rsp, 24; mov qword [rsp], 0; call rdi; add rsp, 24; ret
static const char CODE[24] = "\x48\x83\xec\x18\x48\xc7\x04\x24\0\0\0\0\xff\xd7\x48\x83\xc4\x18\xc3";
static long milliseconds;

NAMED static void work(void) { spin(milliseconds); }

static char *pages(size_t size) {
  return mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void put(FILE *file, uint64_t value, int size) { fwrite(&value, size, 1, file); }

static void start_record(FILE *dump, int kind, int size) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  put(dump, kind, 4), put(dump, 16 + size, 4), put(dump, now.tv_sec * 1000000000 + now.tv_nsec, 8);
}

NAMED static void with_dump(void) {
  // The tables are to lie after the code, and name it by its distance.
  static const unsigned char RULES[68] = {
      20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
      20, 0, 0, 0, 28, 0, 0, 0, 0xc8, 0xff, 0xff, 0xff, 24, 0, 0, 0, 0, 0x44, 0x0e, 32, 0x4e, 0x0e, 8, 0,
      1, 0x1b, 0x03, 0x3b, 0xcc, 0xff, 0xff, 0xff, 1, 0, 0, 0, 0xb8, 0xff, 0xff, 0xff, 0xe8, 0xff, 0xff, 0xff};
  char name[32], *code = memcpy(pages(4096), CODE, sizeof CODE);
  sprintf(name, "jit-%d.dump", getpid());
  FILE *dump = fopen(name, "w+");
  put(dump, 0x4a695444, 4), put(dump, 1, 4), put(dump, 40, 4), put(dump, 62, 4), put(dump, 0, 4);
  put(dump, getpid(), 4), put(dump, 0, 8), put(dump, 0, 8);
  mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
  start_record(dump, 2, 16 + 2 * 24);
  put(dump, (uintptr_t)code, 8), put(dump, 2, 8);
  put(dump, (uintptr_t)code, 8), put(dump, 10, 8), fwrite("rule.py", 8, 1, dump);
  put(dump, (uintptr_t)code + 12, 8), put(dump, 11, 8), fwrite("rule.py", 8, 1, dump);
  start_record(dump, 4, 24 + 72);
  put(dump, sizeof RULES, 8), put(dump, 20, 8), put(dump, 72, 8), fwrite(RULES, sizeof RULES, 1, dump), put(dump, 0, 4);
  start_record(dump, 0, 40 + 8 + sizeof CODE);
  put(dump, getpid(), 4), put(dump, getpid(), 4), put(dump, (uintptr_t)code, 8), put(dump, (uintptr_t)code, 8);
  put(dump, sizeof CODE, 8), put(dump, 1, 8), fwrite("made_up", 8, 1, dump), fwrite(CODE, sizeof CODE, 1, dump);
  fclose(dump);
  milliseconds = 200;
  ((Generated *)code)(work);
}

static void with_map(void) {
  char name[32], *memory = pages(300 * sizeof CODE);
  sprintf(name, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(name, "w");
  fprintf(stderr, "map %s\n", name);
  milliseconds = 4;
  for (int number = 0; number < 300; number++) {
    char *code = memcpy(memory + number * sizeof CODE, CODE, sizeof CODE);
    fprintf(map, "%lx %zx made_up_%d\n", (uintptr_t)code, sizeof CODE, number);
    ((Generated *)code)(work);
  }
}

static void churn(long count) {
  // Others stay, so that each new version of the address space has something to copy.
  for (int kept = 0; kept < 200; kept++) mprotect(pages(8192), 4096, PROT_NONE);
  for (long turn = 0; turn < count; turn++) {
    size_t size = 4096 * (1 + turn % 3);
    munmap(pages(size), size);
    if (turn % 200 == 0) spin(1), usleep(1000);
  }
}

int main(int argc, char **argv) {
  if (argc > 2 && !strcmp(argv[1], "map") && setuid(atoi(argv[2])) != 0) return 1;
  if (!strcmp(argv[1], "dump")) with_dump();
  if (!strcmp(argv[1], "map")) with_map();
  if (!strcmp(argv[1], "late")) {
    kill(getppid(), SIGSTOP);
    churn(20000);
    double (*cube_root)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
    kill(getppid(), SIGCONT);
    // It goes on until the test has seen what it waits for.
    for (volatile double sum = 1; access("stop", F_OK) != 0;)
      for (int turn = 0; turn < 100000; turn++) sum = cube_root(sum + turn);
  }
  return 0;
}
