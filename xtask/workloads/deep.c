// Walks a large generated call graph on two threads, which gives deep stacks and many distinct ones.
// Usage: deep MILLISECONDS
#include "deep.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static int64_t deadline;

static int64_t milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *walk(void *start) {
  uint64_t state = *(uint64_t *)start;
  do {
    for (int walks = 0; walks < 5000; walks++) state = entry_points[state % ENTRY_POINTS](state);
  } while (milliseconds() < deadline);
  return NULL;
}

int main(int argc, char **argv) {
  uint64_t starts[] = {0x9e3779b97f4a7c15, 0x2545f4914f6cdd1d};
  pthread_t second;
  if (argc != 2) return 2;
  deadline = milliseconds() + atol(argv[1]);
  if (pthread_create(&second, NULL, walk, &starts[0])) return 1;
  walk(&starts[1]);
  return pthread_join(second, NULL);
}
