// Hangs in several ways at once, says "ready", and exits with 3 if any of its waits is interrupted.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define APART __attribute__((noinline))
enum { WORKERS = 5, DEPTH = 900 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int pipe_ends[2];

APART static void take_lock(void) {
  pthread_mutex_lock(&lock);
  exit(3);
}

APART static void await_work(void) {
  char byte;
  if (read(pipe_ends[0], &byte, 1) != 2) exit(3);
}

// A signal or a debugger makes this call fail, even where others would go on.
APART static void await_events(void) {
  struct epoll_event event;
  if (epoll_wait(epoll_create1(0), &event, 1, -1) != 2) exit(3);
}

// Its stack is larger than a sample.
APART static int descend(int depth) {
  volatile char frame[200] = {1};
  if (depth == 0) await_events();
  return depth > 0 ? descend(depth - 1) + frame[0] : 0;
}

APART static void *locker(void *unused) {
  take_lock();
  return unused;
}

APART static void *worker(void *unused) {
  await_work();
  return unused;
}

APART static void *diver(void *unused) {
  return (char *)unused + descend(DEPTH);
}

APART static void *spinner(void *unused) {
  for (volatile int forever = 1; forever;) {}
  return unused;
}

static void start(void *(*body)(void *), const char *name) {
  pthread_t thread;
  pthread_create(&thread, NULL, body, NULL);
  pthread_setname_np(thread, name);
}

int main(int argc, char **argv) {
  if (pipe(pipe_ends) != 0) return 1;
  pthread_mutex_lock(&lock);
  start(locker, "locker");
  start(diver, "diver");
  for (int number = 0; number < WORKERS; number++) start(worker, "worker");
  if (argc > 1) start(spinner, argv[1]);
  fputs("ready\n", stderr);
  await_events();
}
