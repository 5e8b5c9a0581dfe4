// Work that is measured in the thread's own CPU time, so that a loaded machine gives as many samples.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))

static inline long cpu_milliseconds(void) {
  struct timespec now;
  // Not through the vDSO, whose functions perf cannot name.
  syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// Inlined, so that the samples fall in the caller.
static inline __attribute__((always_inline)) void spin(long milliseconds) {
  for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
    for (volatile int turn = 0; turn < 200000; turn = turn + 1) continue;
}
