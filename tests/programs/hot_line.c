// Spends nearly all of its time on one known line, which is inlined into `churn`.
#include <stdlib.h>

#include "spin.h"

unsigned long state = 1;

static inline __attribute__((always_inline)) unsigned long scramble(unsigned long value, unsigned long by) {
  for (int turn = 0; turn < 5000; turn++) value = value / by * 2654435761u + turn;  // the hot line
  return value;
}

__attribute__((cold)) NAMED void give_up(void) { exit(1); }

NAMED void churn(unsigned long by) {
  for (long end = cpu_milliseconds() + 150; cpu_milliseconds() < end;)
    for (int turn = 0; turn < 100; turn++) state = scramble(state, by);  // the call
  if (by == 77) give_up();
}

int main(int count, char **arguments) {
  (void)arguments;
  churn(count + 2);
  return 0;
}
