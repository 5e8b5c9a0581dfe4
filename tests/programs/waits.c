// Waits in known ways, and prints the nanoseconds that each way took: `waits`, or `waits forever`.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

enum { MILLISECOND = 1000000, ROUNDS = 5 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

static long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000L * MILLISECOND + time.tv_nsec;
}

KEEP static long nap(void) {
  long start = now(CLOCK_MONOTONIC);
  nanosleep(&(struct timespec){.tv_nsec = 100 * MILLISECOND}, NULL);
  return now(CLOCK_MONOTONIC) - start;
}

KEEP static long contend(void) {
  long start = now(CLOCK_MONOTONIC);
  pthread_mutex_lock(&mutex);
  pthread_mutex_unlock(&mutex);
  return now(CLOCK_MONOTONIC) - start;
}

KEEP static long compute(void) {
  long start = now(CLOCK_MONOTONIC), until = now(CLOCK_THREAD_CPUTIME_ID) + 20 * MILLISECOND;
  while (now(CLOCK_THREAD_CPUTIME_ID) < until)
    for (volatile int i = 0; i < 20000; i++) continue;
  return now(CLOCK_MONOTONIC) - start;
}

static void *contender(void *total) {
  for (int round = 0; round < ROUNDS; round++) {
    pthread_barrier_wait(&barrier);
    *(long *)total += contend();
    pthread_barrier_wait(&barrier);
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc > 1) {
    fprintf(stderr, "%s\n", argv[1]);
    return pause();
  }
  long napped = nap(), contended = 0, computed = 0;
  pthread_t thread;
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_create(&thread, NULL, contender, &contended);
  for (int round = 0; round < ROUNDS; round++) {
    pthread_mutex_lock(&mutex);
    pthread_barrier_wait(&barrier);
    computed += compute();
    pthread_mutex_unlock(&mutex);
    pthread_barrier_wait(&barrier);
  }
  pthread_join(thread, NULL);
  printf("%ld %ld %ld\n", napped, contended, computed);
  return 0;
}
