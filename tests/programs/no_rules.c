// Single-steps through code that has no unwind rules, if it is built without them. The argument names the
// code. Each function has one caller, which the test knows.
#if defined(__x86_64__) || defined(__i386__)
#include "stepping.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static volatile int sink, never;

// Compilers know that this needs no aligned stack.
static __attribute__((noinline, noclone)) void leaf(void) { sink++; }

KEPT __attribute__((noreturn)) void dies(int a, int b, int c, int d, int e, int f, int g) {
  _exit(a + b + c + d + e + f + g);
}

KEPT void unaligned(void) {
  leaf();
  sink++;
}

KEPT int takes_many(int a, int b, int c, int d, int e, int f, int g, int h) { return a + b + c + d + e + f + g + h; }

KEPT void pushes(int n) {
  if (never) dies(n, 1, 2, 3, 4, 5, 6);
  for (int turn = 0; turn < n; turn++) sink += takes_many(turn, n, 1, 2, 3, 4, 5, sink);
}

KEPT void touch(volatile char *byte) { *byte = 0; }

KEPT void realigned(int size) {
  _Alignas(64) volatile char aligned[64];
  volatile char unsized[size];
  touch(aligned);
  touch(unsized);
  sink++;
}

KEPT void switches(int n) {
  switch (n) {
    case 0: sink += 3; break;
    case 1: sink ^= 5; break;
    case 2: pushes(2); break;
    case 3: sink *= 7; break;
    case 4: sink -= 9; break;
    case 5: sink |= 11; break;
  }
  sink++;
}

KEPT void work(void) { sink++; }

#ifdef __x86_64__
#define FUNCTION(name, code) \
  void name(void);           \
  __asm__(".text; .globl " #name "; .type " #name ", @function; " #name ":" code "; .size " #name ", . - " #name)

// Leaves the frame pointer as it found it.
FUNCTION(thunk, "sub $24, %rsp; call work; add $24, %rsp; ret");
// Uses it for something else, and ends in a jump.
FUNCTION(borrows, "push %rbp; push %rbx; mov $2, %ebp; 1: dec %ebp; jnz 1b; pop %rbx; pop %rbp; jmp thunk");

KEPT void enters(void (*generated)(void (*)(void))) {
  generated(work);
  sink++;
}

static void generate(const char *code, size_t size) {
  void *place = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(place, code, size);
  START_STEPPING();
  enters(place);
  STOP_STEPPING();
}
#endif

KEPT void dispatch(void) {
#ifdef __x86_64__
  borrows();
#endif
  unaligned();
  realigned(24);
  switches(2);
  sink++;
}

KEPT int in_child(void *unused) { return unused != NULL; }

// The instructions that start the stepping move the stack pointer, so this keeps a frame pointer.
KEPT __attribute__((noreturn, optimize("no-omit-frame-pointer"))) void stepped(const char *what) {
  static _Alignas(16) char stack[1 << 16];
  if (!strcmp(what, "calls")) {
    START_STEPPING();
    dispatch();
    STOP_STEPPING();
  } else if (!strcmp(what, "clone")) {
    START_STEPPING();
    clone(in_child, stack + sizeof stack / 2, SIGCHLD, NULL);
    STOP_STEPPING();
    wait(NULL);
  } else if (!strcmp(what, "exit")) {
    START_STEPPING();
#ifdef __x86_64__
  } else if (!strcmp(what, "framed")) {
    // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
    generate("\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8);
  } else if (!strcmp(what, "frameless")) {
    // push %rax; call *%rdi; pop %rax; ret
    generate("\x50\xff\xd7\x58\xc3", 5);
#endif
  }
  exit(0);
}

int main(int argc, char **argv) {
  prepare_steps();
  stepped(argv[argc - 1]);
}
#else
int main(void) { return 1; }
#endif
