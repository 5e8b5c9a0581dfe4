// A bit of everything for report's keys and filters: two processes, a named thread, shared callees and
// recursion. It prints the ids of the parent, of its thread and of the child.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

NAMED void leaf(long milliseconds) { spin(milliseconds); }

NAMED void middle(long milliseconds) {
  spin(milliseconds / 2);
  leaf(milliseconds);
}

NAMED void recurse(int depth) {
  if (depth > 0) recurse(depth - 1);
  leaf(4);
}

NAMED void *in_thread(void *tid) {
  *(pid_t *)tid = gettid();
  prctl(PR_SET_NAME, "side");
  middle(14);
  return NULL;
}

NAMED void in_child(void) {
  prctl(PR_SET_NAME, "child");
  recurse(3);
  middle(6);
}

NAMED void in_parent(void) {
  middle(24);
  leaf(10);
}

int main(void) {
  // Ends every stack here. The C library has no frame pointers, so stray words would pass for its callers.
  // That leaves no sound frame to return to.
  *(void *volatile *)__builtin_frame_address(0) = NULL;
  pid_t tid, child = fork();
  if (child == 0) {
    in_child();
    _exit(0);
  }
  pthread_t thread;
  if (pthread_create(&thread, NULL, in_thread, &tid)) _exit(1);
  in_parent();
  if (pthread_join(thread, NULL) || wait(NULL) != child) _exit(1);
  fprintf(stderr, "ids: %d %d %d\n", getpid(), tid, child);
  _exit(0);
}
