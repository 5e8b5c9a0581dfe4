// A server's ways with memory. It prints the bytes that `in_worker` and `by_new` leak.

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#define APART extern "C" __attribute__((noinline))
enum { WORKERS = 100, BLOCKS = 100, BLOCK = 100, SMALLEST_STACK = 16384 };

static void *volatile sink;
static void *(*volatile allocate)(size_t) = malloc;

APART void in_worker() {
  sink = allocate(BLOCK);
}

APART void by_new() {
  sink = new char[BLOCK];
}

APART void beside_it() {
  delete[] static_cast<char *>(sink = new char[BLOCK]);
}

static void *on_small_stack(void *) {
  return fprintf(stderr, "%s\n", "a stream without a buffer takes 8 KB of stack") > 0 ? nullptr : sink;
}

int main() {
  allocate = malloc;
  for (long turn = 0; turn < 1000000; turn++) {
    beside_it();
    if (turn % 100 == 0) by_new();
  }
  for (int worker = -1; worker < WORKERS; worker++) {
    bool is_parent = worker < 0;
    if (!is_parent && fork() != 0 && wait(nullptr) > 0) continue;
    for (long block = 0; block < (is_parent ? 1000000 : BLOCKS); block++) {
      in_worker();
      if (is_parent) free(sink);
    }
    if (!is_parent) _exit(0);
  }
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, SMALLEST_STACK);
  pthread_create(&thread, &attributes, on_small_stack, nullptr);
  pthread_join(thread, nullptr);
  printf("%d\n", WORKERS * BLOCKS * BLOCK);
}
