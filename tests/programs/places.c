// Spends time in a place that is hard to unwind from. The argument names it.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

#define KEPT __attribute__((noipa))

KEPT void leaf(void) { spin(20); }

KEPT void handler(int number) {
  (void)number;
  leaf();
}

KEPT void interrupted(void) { raise(SIGUSR1); }

static void take_signal(int flags) {
  enum { SIZE = 1 << 16 };
  sigaltstack(&(stack_t){.ss_sp = malloc(SIZE), .ss_size = SIZE}, NULL);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
  interrupted();
}

KEPT void reads_clock(void) {
  volatile char secret[] = "a-password-on-the-stack";
  (void)secret[0];
  struct timespec now;
  for (long end = cpu_milliseconds() + 30; cpu_milliseconds() < end;)
    for (int turn = 0; turn < 20000; turn++) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEPT void reads_zeros(void) {
  static char zeros[1 << 20];
  int file = open("/dev/zero", O_RDONLY);
  for (long end = cpu_milliseconds() + 30; cpu_milliseconds() < end;)
    if (read(file, zeros, sizeof zeros) < 0) abort();
}

KEPT void *in_thread(void *unused) {
  leaf();
  return unused;
}

static void run_threads(void) {
  pthread_t threads[3];
  for (int n = 0; n < 3; n++) pthread_create(&threads[n], NULL, in_thread, NULL);
  for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
}

// Twenty of these frames are more than the usual copy, and less than the one that is advised.
KEPT void descend(int depth) {
  volatile char ballast[1000];
  ballast[0] = 0;
  if (depth > 1) descend(depth - 1);
  else leaf();
  ballast[1] = ballast[0];
}

#ifdef __x86_64__
// Has no unwind rules, hides the size of its frame, and points the frame pointer at a pair of words of which the second is `bait`.
void misleads(const void *bait);
__asm__(
    ".text; .globl misleads; .type misleads, @function; misleads:"
    "push %rbp; push %rdi; mov $8, %eax; sub %rax, %rsp; lea (%rsp,%rax), %rbp; sub %rax, %rbp;"
    "mov $2000000, %ecx; 1: dec %ecx; jnz 1b;"
    "lea 8(%rsp,%rax), %rsp; pop %rbp; ret; .size misleads, . - misleads");

static void lay_baits(void) {
  static char in_file[2] = "x";
  char on_stack[2] = "x", *on_heap = malloc(2);
  for (long end = cpu_milliseconds() + 30; cpu_milliseconds() < end;) {
    misleads(in_file + 1);
    misleads(on_stack + 1);
    misleads(on_heap + 1);
  }
}
#endif

int main(int argc, char **argv) {
  for (int n = 1; n < argc; n++) {
    if (!strcmp(argv[n], "signal")) take_signal(0);
    if (!strcmp(argv[n], "siginfo")) take_signal(SA_SIGINFO);
    if (!strcmp(argv[n], "altstack")) take_signal(SA_ONSTACK);
    if (!strcmp(argv[n], "vdso")) reads_clock();
    if (!strcmp(argv[n], "syscall")) reads_zeros();
    if (!strcmp(argv[n], "threads")) run_threads();
    if (!strcmp(argv[n], "deep")) descend(20);
#ifdef __x86_64__
    if (!strcmp(argv[n], "baits")) lay_baits();
#endif
  }
  return 0;
}
