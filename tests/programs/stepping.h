// Single-steps an x86 program. The handler takes one page fault for each step, so `-e page-faults -c 1`
// samples a stack that is interrupted at each instruction.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

#ifdef __x86_64__
#define TOP "(%%rsp)"
#define NEXT REG_RIP
#else
#define TOP "(%%esp)"
#define NEXT REG_EIP
#endif
#define START_STEPPING() __asm__ volatile("pushf; orl $0x100, " TOP "; popf" ::: "memory", "cc")
#define STOP_STEPPING() __asm__ volatile("pushf; andl $~0x100, " TOP "; popf" ::: "memory", "cc")

extern char __executable_start[], etext[];
static volatile char *page;

KEPT void on_step(int number, siginfo_t *info, void *context) {
  static int steps_elsewhere;
  char *next = (char *)((ucontext_t *)context)->uc_mcontext.gregs[NEXT];
  (void)number, (void)info;
  // The loader takes a thousand steps to bind a name.
  if ((next < __executable_start || next >= etext) && steps_elsewhere++ % 40) return;
  madvise((void *)page, 4096, MADV_DONTNEED);
  *page = 1;
}

static void prepare_steps(void) {
  page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
}
