// The program of the stored recordings: two processes that compute, make system calls and sleep. It is for x86_64
// and has no C library, so that all its names are in one small file.
// Usage: tiny ROUNDS [bare], where ROUNDS is one digit. With `bare`, some work is done without a frame pointer.
#include <asm/unistd.h>

#define APART __attribute__((noipa))

__asm__(".text\n.globl _start\n.type _start, @function\n_start:\n"
        ".cfi_startproc\n.cfi_undefined rip\n"
        "xor %ebp, %ebp\nmov (%rsp), %edi\nlea 8(%rsp), %rsi\ncall main\nhlt\n"
        ".cfi_endproc\n.size _start, . - _start");

static inline __attribute__((always_inline)) long system_call(long number, long first) {
  register long fourth __asm__("r10") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(0L), "d"(0L), "r"(fourth) : "rcx", "r11", "memory");
  return number;
}

APART static void leaf(void) {
  for (volatile int left = 1000000; left > 0; left--) {}
}

APART static void middle(void) { leaf(); }

APART __attribute__((optimize("omit-frame-pointer"))) static void bare(void) { leaf(); }

APART static void ask(void) { system_call(__NR_getppid, 0); }

APART static void nap(void) {
  long span[] = {0, 30000000};
  system_call(__NR_nanosleep, (long)span);
}

APART static void outer(int is_bare) {
  leaf();
  middle();
  if (is_bare) bare();
  ask();
  nap();
}

int main(int count, char **words) {
  long child = system_call(__NR_fork, 0);
  for (int left = words[1][0] - '0'; left > 0; left--) outer(count > 2);
  if (child) system_call(__NR_wait4, child);
  return system_call(__NR_exit, 0);
}
