// Calls handle 4,010 times: 10 times from main, and 1,000 times from each of three later threads and a child.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noipa)) void handle(int request) { sink += request; }

__attribute__((noipa)) void serve(int count) {
  for (int request = 0; request < count; request++) handle(request);
}

static void *worker(void *unused) {
  serve(1000);
  return unused;
}

int main(void) {
  pthread_t threads[3];
  serve(10);
  if (fork() == 0) return worker(0) != 0;
  for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, worker, 0);
  for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
  return wait(0) == -1;
}
