// Calls handle 2,000 times, from a process that takes turns on one CPU with the short threads of its parent.
// With an argument, that parent is itself a child.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noipa)) void handle(int request) { sink += request; }

static void *linger(void *unused) {
  for (int turn = 0; turn < 5; turn++) sched_yield();
  return unused;
}

int main(int count, char **arguments) {
  (void)arguments;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  if (sched_setaffinity(0, sizeof one, &one)) return 1;
  if (count > 1 && fork()) return wait(0) == -1;
  if (fork() == 0) {
    for (int request = 0; request < 2000; request++) handle(request), sched_yield();
    return 0;
  }
  for (int i = 0; i < 50; i++) {
    pthread_t thread;
    pthread_create(&thread, 0, linger, 0);
    pthread_join(thread, 0);
  }
  return wait(0) == -1;
}
