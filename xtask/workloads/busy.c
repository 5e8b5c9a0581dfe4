// Keeps every core busy under a stack of the given size, and prints the share of its time that it lost: the wall
// time less what its short steps take when nothing disturbs them. Each step is compared with its neighbours, so
// a machine whose speed varies does not spoil the figure. Usage: busy MILLISECONDS KILOBYTES
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STEPS = 1001, FRAMES_PER_KILOBYTE = 4, FRAME = 232, TABLE = 1 << 13 };

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int ascending(const void *one, const void *other) {
  long long a = *(const long long *)one, b = *(const long long *)other;
  return (a > b) - (a < b);
}

// About ten microseconds, with a table that fills the first cache.
static void step(void) {
  static volatile unsigned table[TABLE], state = 1;
  for (int turn = 0; turn < 3000; turn++) {
    state = state * 1664525 + table[state >> 19];
    table[turn] = state + turn;
  }
}

static double share_lost(long long nanoseconds) {
  static long long took[STEPS];
  long long all = 0, undisturbed = 0;
  while (all < nanoseconds) {
    long long last = now();
    for (int number = 0; number < STEPS; number++) {
      step();
      long long next = now();
      all += took[number] = next - last;
      last = next;
    }
    qsort(took, STEPS, sizeof *took, ascending);
    undisturbed += STEPS * took[STEPS / 2];
  }
  return (double)(all - undisturbed) / undisturbed;
}

__attribute__((noinline)) static double descend(int depth, long long nanoseconds) {
  volatile char room[FRAME] = {0};
  return (depth ? descend(depth - 1, nanoseconds) : share_lost(nanoseconds)) + room[depth % FRAME];
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int depth = atoi(argv[2]) * FRAMES_PER_KILOBYTE;
  for (long cores = sysconf(_SC_NPROCESSORS_ONLN); cores > 0; cores--)
    if (fork() == 0) return printf("%f\n", descend(depth, atol(argv[1]) * 1000000LL)) < 0;
  while (wait(NULL) > 0) continue;
  return 0;
}
