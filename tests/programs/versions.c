// A program in several versions: it parses for PARSE milliseconds, and renders for 150.
#include <time.h>

#ifndef PARSE
#define PARSE 50
#endif

static volatile long sink;

// Inlined, so that the time is the caller's own.
static inline __attribute__((always_inline)) void work(long milliseconds) {
  clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
  while (clock() < end)
    for (int i = 0; i < 200000; i++) sink += i;
}

__attribute__((noinline)) void parse(void) { work(PARSE); }
__attribute__((noinline)) void render(void) { work(150); }

int main(void) {
  parse();
  render();
  return 0;
}
