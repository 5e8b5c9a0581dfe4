// Spends its time on the stack of a coroutine, whose root is in the C library.
#include <ucontext.h>

#include "spin.h"

static volatile long sink;

__attribute__((noipa)) void leaf(void) {
  for (int step = 0; step < 100000; step++) sink++;
}

__attribute__((noipa)) void body(void) {
  for (long end = cpu_milliseconds() + 100; cpu_milliseconds() < end;) leaf();
}

int main(void) {
  static char stack[1 << 16];
  static ucontext_t own, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  coroutine.uc_link = &own;
  makecontext(&coroutine, body, 0);
  return swapcontext(&own, &coroutine);
}
