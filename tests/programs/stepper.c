// Single-steps through a function that realigns its stack and calls through the PLT. The handler takes one
// page fault for each step, so `-e page-faults -c 1` samples a stack that is interrupted at each instruction.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

#ifdef __x86_64__
extern char __executable_start[], etext[];
static volatile char *page;

KEPT void on_step(int number, siginfo_t *info, void *context) {
  static int steps_elsewhere;
  char *next = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  (void)number, (void)info;
  // The loader takes a thousand steps to bind a name.
  if ((next < __executable_start || next >= etext) && steps_elsewhere++ % 40) return;
  madvise((void *)page, 4096, MADV_DONTNEED);
  *page = 1;
}

KEPT void touch(volatile char *byte) { *byte = 0; }

// An aligned variable and one of unknown size together need rules that are expressions.
KEPT int realigned(int size) {
  _Alignas(64) volatile char aligned[64];
  volatile char unsized[size];
  touch(aligned);
  touch(unsized);
  return getppid() + getppid();
}

KEPT __attribute__((optimize("no-omit-frame-pointer"))) void stepped(void) {
  __asm__ volatile("pushf; orl $0x100, (%%rsp); popf" ::: "memory", "cc");
  realigned(24);
  __asm__ volatile("pushf; andl $~0x100, (%%rsp); popf" ::: "memory", "cc");
}

KEPT __attribute__((optimize("no-omit-frame-pointer"))) void outer(void) { stepped(); }

int main(void) {
  page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
  outer();
  return 0;
}
#endif
