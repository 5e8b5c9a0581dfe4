// For aarch64: writes its registers and its stack, as a sample holds them, at places with known callers.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

#ifdef __aarch64__
// Whoever runs this gives it an environment at least as large, so that the copy stays within the stack.
enum { STACK_BYTES = 16384 };
static volatile int sink;

// Returns from a signal as the vDSO does, which has no unwind rules either.
void signal_return(void);
__asm__(".text; nop; .type signal_return, %function; signal_return: mov x8, #139; svc #0; .size signal_return, 8");

static void snapshot(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
  // x0 to x30, sp and pc lie side by side.
  sink = write(1, (char *)saved + sizeof saved->fault_address, 33 * 8) + write(1, (void *)saved->sp, STACK_BYTES);
  saved->pc += 4;
}

// Only the kernel may do this. Unlike `udf`, it does not look like the end of a path through the code.
#define SNAPSHOT() __asm__ volatile("mrs xzr, ttbr0_el1")

// Its return address stays in the link register.
KEPT void leaf(void) { SNAPSHOT(); }

KEPT void sized_at_run_time(int size) {
  volatile char room[size];
  room[0] = 0;
  leaf();
  SNAPSHOT();
  sink = room[0];
}

KEPT void handler(int signal) {
  sized_at_run_time(signal * 40);
  sink = 1;
}

KEPT void interrupted(long pid) {
  register long first __asm__("x0") = pid, second __asm__("x1") = SIGUSR1, number __asm__("x8") = SYS_kill;
  __asm__ volatile("svc #0" : "+r"(first) : "r"(second), "r"(number) : "memory");
}

int main(void) {
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = snapshot, .sa_flags = SA_SIGINFO}, NULL);
  enum { HAS_RESTORER = 0x04000000 };
  uintptr_t action[4] = {(uintptr_t)handler, HAS_RESTORER, (uintptr_t)signal_return, 0};
  syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 8);
  sized_at_run_time(24);
  interrupted(getpid());
  return 0;
}
#else
int main(void) { return 1; }
#endif
