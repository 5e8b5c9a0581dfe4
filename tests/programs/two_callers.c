// `left` and `right` take turns to reach `both` with the very same registers. From the left it asks for the
// parent's id, and from the right for the user's.
// So the event tells which caller is the true one. Usage: two_callers TURNS
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noipa))

APART long both(long call) { return syscall(call) + 1; }

APART long left(void) { return both(SYS_getppid) + 1; }

APART long right(void) { return both(SYS_getuid) + 2; }

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  for (long turns = atol(argv[1]); turns > 0; turns--) {
    left();
    right();
  }
  return 0;
}
