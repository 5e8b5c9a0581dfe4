// Makes known system calls and page faults. Prints how many nanoseconds it slept, and where it faulted.
// With arguments, a second thread executes them instead.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((noinline)) static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL); }

__attribute__((noinline)) static void touch(volatile char *pages, int count) {
  for (int page = 0; page < count; page++) pages[page * getpagesize()] = 1;
}

static void *execute(void *words) {
  execv(*(char **)words, words);
  return NULL;
}

int main(int count, char **words) {
  if (count > 1) {
    pthread_t thread;
    pthread_create(&thread, NULL, execute, words + 1);
    pthread_join(thread, NULL);
    return 1;
  }
  for (int call = 0; call < 1000; call++) getppid();
  for (int call = 0; call < 7; call++) mkdirat(AT_FDCWD, "/", 0750);
  char *pages = mmap(NULL, 20 * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  touch(pages, 20);
  long long start = now();
  nap();
  printf("%lld %lu\n", now() - start, (unsigned long)pages);
  return 0;
}
