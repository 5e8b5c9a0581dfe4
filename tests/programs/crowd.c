// `crowd N`: N threads that wait, while others come and go. On SIGUSR1 each living thread takes exactly
// FAULTS page faults in `touch`, and the program prints how many threads did.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "spin.h"

enum { FAULTS = 3, RELAYS = 4, MOST_LATECOMERS = 500 };

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static pthread_attr_t small;
static atomic_int is_open, living, touched;
static long page;

NAMED void touch(volatile char *pages) {
  for (int index = 0; index < FAULTS; index++) pages[index * page] = 1;
}

static void start(void *(*body)(void *)) {
  pthread_t thread;
  living++;
  if (pthread_create(&thread, &small, body, NULL)) abort();
}

static void *wait_and_touch(void *nothing) {
  pthread_rwlock_rdlock(&gate);
  // Shared, so that no neighbour can merge with it into a huge page.
  touch(mmap(NULL, FAULTS * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  touched++;
  living--;
  return nothing;
}

// Lives only to start its successor, so the last one has events only if the line was caught at some point.
static void *relay(void *nothing) {
  usleep(20000);
  if (is_open) return wait_and_touch(nothing);
  start(relay);
  living--;
  return nothing;
}

// It is the youngest, and so starts threads for a long while before it has events to pass on.
static void *breed(void *nothing) {
  for (int count = 0; count < MOST_LATECOMERS && !is_open; count++) {
    start(wait_and_touch);
    usleep(1000);
  }
  return wait_and_touch(nothing);
}

int main(int argc, char **argv) {
  sigset_t go;
  int signal;
  if (argc != 2) return 2;
  page = sysconf(_SC_PAGESIZE);
  sigemptyset(&go);
  sigaddset(&go, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &go, NULL);
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
  pthread_rwlock_wrlock(&gate);
  for (int count = atoi(argv[1]); count > 0; count--) start(wait_and_touch);
  for (int count = 0; count < RELAYS; count++) start(relay);
  start(breed);
  fputs("ready\n", stderr);
  sigwait(&go, &signal);
  is_open = 1;
  pthread_rwlock_unlock(&gate);
  while (living) usleep(1000);
  printf("%d\n", touched);
}
