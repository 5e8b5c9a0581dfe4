// Allocates known numbers of bytes at known places, and prints them: a function, its bytes in all, at the peak, and
// never freed. Usage: allocations [MILLIONS of small blocks]

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))
enum { NODES = 100000, NODE = 200, LEAKS = 2000, LEAK = 500, BUFFER = 8 << 20 };

static void *volatile sink;
static long count;

// The two callers below share this site and the depth of their stacks.
APART static void *wrapped(size_t size) {
  return sink = malloc(size);
}

APART static void mostly(void) {
  free(wrapped(64));
}

APART static void sometimes(void) {
  free(wrapped(64));
}

APART static void varied(long number) {
  free(sink = calloc(1, 16 + number % 97));
}

APART static void leak(void) {
  sink = malloc(LEAK);
}

APART static void build(void **nodes) {
  for (int node = 0; node < NODES; node++) nodes[node] = malloc(NODE);
}

APART static void grow(void) {
  void *buffer = NULL;
  for (size_t size = BUFFER / 8; size <= BUFFER; size *= 2) sink = buffer = realloc(buffer, size);
  free(buffer);
}

APART static void align(void) {
  void *block;
  if (posix_memalign(&block, 4096, 1 << 20) == 0) free(sink = block);
}

static void *free_elsewhere(void *nodes) {
  for (int node = 0; node < NODES; node++) free(((void **)nodes)[node]);
  return NULL;
}

int main(int argc, char **argv) {
  static void *nodes[NODES];
  long varied_bytes = 0;
  count = 1000000 * (argc > 1 ? atol(argv[1]) : 1);
  build(nodes);
  grow();
  // The child frees what it has inherited, which says nothing of its parent's blocks.
  if (fork() == 0) _exit(free_elsewhere(nodes) != NULL);
  wait(NULL);
  pthread_t thread;
  pthread_create(&thread, NULL, free_elsewhere, nodes);
  pthread_join(thread, NULL);
  align();
  for (long number = 0; number < count; number++) {
    number % 4 ? mostly() : sometimes();
    varied(number);
    varied_bytes += 16 + number % 97;
    if (number % (count / LEAKS) == 0) leak();
  }
  printf("mostly %ld 0 0\nsometimes %ld 0 0\nvaried %ld 0 0\n", 48 * count, 16 * count, varied_bytes);
  printf("leak %d 0 %d\nbuild %d %d 0\n", LEAKS * LEAK, LEAKS * LEAK, NODES * NODE, NODES * NODE);
  printf("grow %d %d 0\nalign %d 0 0\n", BUFFER / 8 * 15, BUFFER, 1 << 20);
}
