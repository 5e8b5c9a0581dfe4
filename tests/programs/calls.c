// Calls of functions with a frame and without one: direct, through a pointer, and recursive. With an argument,
// on x86_64, it single-steps through them and writes out the registers and the stack before each instruction.
#define _GNU_SOURCE
#include <signal.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long sink;

KEPT void bare(void) { sink++; }

KEPT void framed(void) {
  bare();
  sink++;
}

KEPT void recursive(int depth) {
  if (depth) recursive(depth - 1);
  sink++;
}

KEPT void direct(void) {
  bare();
  sink++;
  framed();
  sink++;
  recursive(2);
  sink++;
}

KEPT void pointed_at(void) {
  bare();
  sink++;
}

static void (*volatile pointer)(void) = pointed_at;

KEPT void outer(void) {
  direct();
  sink++;
  pointer();
  sink++;
}

#ifdef __x86_64__
static void on_step(int number, siginfo_t *info, void *context) {
  greg_t *all = ((ucontext_t *)context)->uc_mcontext.gregs;
  // In the order of perf's mask.
  greg_t registers[] = {all[REG_RBP], all[REG_RSP], all[REG_RIP]};
  (void)number, (void)info;
  if (write(1, registers, sizeof registers) < 0 || write(1, (void *)all[REG_RSP], 1024) < 0) _exit(1);
}

KEPT void stepped(void) {
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
  __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory", "cc");
  // The first trap comes only after one more instruction.
  sink++;
  outer();
  __asm__ volatile("pushf; andl $~0x100, (%%rsp); popf" ::: "memory", "cc");
}
#else
static void stepped(void) {}
#endif

int main(int count, char **arguments) {
  (void)arguments;
  if (count > 1) stepped();
  else outer();
  return 0;
}
