// A ring of threads that pass messages on through pipes: `messages LAPS`.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 64, MESSAGES = 8, CPUS = 2 };

static int pipes[THREADS][2];
static int laps;

static void *pass_on(void *argument) {
  uintptr_t place = (uintptr_t)argument;
  for (int left = laps * MESSAGES; left > 0; left--) {
    char message;
    if (read(pipes[place][0], &message, 1) != 1 || write(pipes[(place + 1) % THREADS][1], &message, 1) != 1) exit(1);
  }
  return NULL;
}

// With few CPUs, the threads take turns with each other and not with the idle task, which is not recorded.
static int keep_to_few_cpus(void) {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return -1;
  for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > CPUS; cpu--) CPU_CLR(cpu, &cpus);
  return sched_setaffinity(0, sizeof cpus, &cpus);
}

int main(int argc, char **argv) {
  pthread_t threads[THREADS];
  if (argc != 2 || keep_to_few_cpus() != 0) return 2;
  laps = atoi(argv[1]);
  for (int place = 0; place < THREADS; place++) {
    if (pipe(pipes[place]) != 0) return 1;
    if (place % (THREADS / MESSAGES) == 0 && write(pipes[place][1], "m", 1) != 1) return 1;
  }
  for (uintptr_t place = 0; place < THREADS; place++) {
    if (pthread_create(&threads[place], NULL, pass_on, (void *)place) != 0) return 1;
  }
  for (int place = 0; place < THREADS; place++) pthread_join(threads[place], NULL);
  return 0;
}
