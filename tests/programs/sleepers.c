// Threads that each sleep for 100 ms, and print their name with the nanoseconds that it took. They share one CPU
// and wake together, so that a recording of only this process sees them take it over from each other.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 48 };

static pthread_barrier_t together;

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *sleep_once(void *number) {
  char name[16];
  snprintf(name, sizeof name, "sleeper-%d", (int)(intptr_t)number);
  pthread_setname_np(pthread_self(), name);
  pthread_barrier_wait(&together);
  long long start = now();
  usleep(100000);
  long long took = now() - start;
  // A run shows only once it ends, and the switch at a thread's exit is not recorded.
  pthread_barrier_wait(&together);
  printf("%s %lld\n", name, took);
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  if (sched_setaffinity(0, sizeof one, &one) != 0 || pthread_barrier_init(&together, NULL, THREADS) != 0) return 1;
  for (intptr_t i = 0; i < THREADS; i++) {
    if (pthread_create(&threads[i], NULL, sleep_once, (void *)i) != 0) return 1;
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  return 0;
}
