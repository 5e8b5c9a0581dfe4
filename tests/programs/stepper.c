// Single-steps through a function that realigns its stack and calls through the PLT.
#ifdef __x86_64__
#include "stepping.h"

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
  START_STEPPING();
  realigned(24);
  STOP_STEPPING();
}

KEPT __attribute__((optimize("no-omit-frame-pointer"))) void outer(void) { stepped(); }

int main(void) {
  prepare_steps();
  outer();
  return 0;
}
#endif
