// Spends its time in the kernel.
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

int main(void) {
  static char bytes[1 << 16];
  while (cpu_milliseconds() < 80)
    if (syscall(SYS_getrandom, bytes, sizeof bytes, 0) == -1) return 1;
  return 0;
}
