// Two threads make COUNT getppid calls each, as fast as they can, so a recording of that tracepoint has a
// known number of samples. Prints the nanoseconds that this took: on the wall, and of CPU time.
// Usage: flood COUNT
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long nanoseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *make_calls(void *count) {
  for (long left = *(long *)count; left > 0; left--) syscall(SYS_getppid);
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  long count = atol(argv[1]);
  long long start = nanoseconds(CLOCK_MONOTONIC);
  pthread_t second;
  if (pthread_create(&second, NULL, make_calls, &count)) return 1;
  make_calls(&count);
  if (pthread_join(second, NULL)) return 1;
  printf("%lld %lld\n", nanoseconds(CLOCK_MONOTONIC) - start, nanoseconds(CLOCK_PROCESS_CPUTIME_ID));
  return 0;
}
