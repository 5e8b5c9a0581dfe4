// One known call chain, with an inlined function in its middle and another as its leaf.
#include <time.h>

#define NAMED __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))

INLINED void inlined_leaf(void) {
  for (volatile int turn = 0; turn < 300000; turn = turn + 1) continue;  // The hot line.
}

NAMED int inner(void) {
  inlined_leaf();
  return 1;
}

INLINED int inlined_middle(void) { return inner() + 1; }

NAMED int outer(void) { return inlined_middle() + 1; }

int main(void) {
  for (clock_t end = clock() + 15000; clock() < end;) outer();
  return 0;
}
