// The main thread waits for a pipe and then for a mutex, and another thread ends both waits.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int pipe_ends[2];

// Returns once the main thread sleeps.
static void await_sleep(void) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", getpid());
  while (state != 'S') {
    usleep(20000);
    FILE *file = fopen(path, "r");
    if (fscanf(file, "%*d %*s %c", &state) != 1) _exit(1);
    fclose(file);
  }
}

APART static void send_byte(void) {
  if (write(pipe_ends[1], "", 1) != 1) _exit(1);
}

APART static void leave(void) {
  pthread_mutex_unlock(&lock);
}

APART static void receive(void) {
  char byte;
  if (read(pipe_ends[0], &byte, 1) != 1) _exit(1);
}

APART static void enter(void) {
  pthread_mutex_lock(&lock);
}

static void *sender(void *unused) {
  prctl(PR_SET_NAME, "sender");
  pthread_mutex_lock(&lock);
  await_sleep();
  send_byte();
  await_sleep();
  leave();
  return unused;
}

int main(void) {
  pthread_t thread;
  if (pipe(pipe_ends) != 0 || pthread_create(&thread, NULL, sender, NULL) != 0) return 1;
  receive();
  enter();
  return pthread_join(thread, NULL);
}
