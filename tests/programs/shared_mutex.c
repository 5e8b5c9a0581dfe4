// In each round, one of two threads waits at least 100 ms for a mutex of the kernel: `shared_mutex ROUNDS`.
// A terminal lets in one reader at a time, who keeps the mutex until a line comes.
// It prints how many nanoseconds all the rounds took.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { READERS = 2, HOLD_MICROSECONDS = 100000 };

static int terminal;

static void *read_line(void *tid) {
  char line[8];
  atomic_store((atomic_int *)tid, gettid());
  if (read(terminal, line, sizeof line) <= 0) exit(1);
  return NULL;
}

static int is_blocked_in_read(int tid) {
  char path[64];
  long number = -1;
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
  FILE *file = fopen(path, "r");
  if (file == NULL) exit(1);
  int is_blocked = fscanf(file, "%ld", &number) == 1;
  fclose(file);
  return is_blocked && number == SYS_read;
}

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
  int keyboard = posix_openpt(O_RDWR | O_NOCTTY);
  if (argc != 2 || keyboard < 0 || unlockpt(keyboard) != 0) return 1;
  if ((terminal = open(ptsname(keyboard), O_RDWR | O_NOCTTY)) < 0) return 1;
  long long start = now();
  for (int round = 0; round < atoi(argv[1]); round++) {
    pthread_t threads[READERS];
    atomic_int tids[READERS] = {0};
    for (int i = 0; i < READERS; i++) {
      if (pthread_create(&threads[i], NULL, read_line, &tids[i]) != 0) return 1;
      while (tids[i] == 0 || !is_blocked_in_read(tids[i])) usleep(1000);
    }
    usleep(HOLD_MICROSECONDS);
    if (write(keyboard, "a\nb\n", 4) != 4) return 1;
    for (int i = 0; i < READERS; i++) pthread_join(threads[i], NULL);
  }
  printf("%lld\n", now() - start);
  return 0;
}
