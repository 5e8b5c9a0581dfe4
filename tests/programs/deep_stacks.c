// Stacks that are larger than any copy of them. `left` leads only to `left_leaf` and `right` only to
// `right_leaf`, through frames of the same sizes, so a stack with the wrong outer frames shows.
// Usage: deep_stacks [thread] (deep|huge) TURNS MILLISECONDS. Each turn goes left and then right.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

#define APART __attribute__((noipa))
enum { DEPTH = 500, HUGE_FRAME = 300000 };

static int is_huge;
static long turns, milliseconds;
static void (*volatile leaf)(void);

static inline __attribute__((always_inline)) void work(void) {
  if (milliseconds > 0) spin(milliseconds);
  for (volatile int turn = 0; turn < 20000; turn = turn + 1) continue;
}

APART void left_leaf(void) { work(); }

APART void right_leaf(void) { work(); }

APART int descend(int depth) {
  volatile char room[200];
  room[0] = (char)depth;
  if (depth > 1) return descend(depth - 1) + room[0];
  leaf();
  return room[0];
}

APART int huge_frame(void) {
  volatile char room[HUGE_FRAME];
  room[0] = 1;
  leaf();
  return room[0];
}

APART int left(void) {
  leaf = left_leaf;
  return (is_huge ? huge_frame() : descend(DEPTH)) + 1;
}

APART int right(void) {
  leaf = right_leaf;
  return (is_huge ? huge_frame() : descend(DEPTH)) + 2;
}

APART void *take_turns(void *unused) {
  for (long turn = 0; turn < turns; turn++) {
    left();
    right();
  }
  return unused;
}

int main(int argc, char **argv) {
  if (argc < 4) return 2;
  is_huge = strcmp(argv[argc - 3], "huge") == 0;
  turns = atol(argv[argc - 2]);
  milliseconds = atol(argv[argc - 1]);
  if (argc == 4) return take_turns(NULL) != NULL;
  pthread_t thread;
  return pthread_create(&thread, NULL, take_turns, NULL) || pthread_join(thread, NULL);
}
