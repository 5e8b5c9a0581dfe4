// Passes a few places a known number of times, then shows that it can still start a thread and a child.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

volatile long watched;

__attribute__((noinline)) void mark(int i) {
  watched = i;
  close(100 + i);
}

static void *idle(void *nothing) { return nothing; }

int main(void) {
  for (int i = 0; i < 10; i++) mark(i);
  pthread_t thread;
  if (pthread_create(&thread, 0, idle, 0) || pthread_join(thread, 0)) return 1;
  pid_t child = fork();
  if (child == 0) _exit(0);
  return child < 0 || wait(0) != child;
}
