// One leaf with two callers. `app` does one round; `app forever` says "ready" after it, and goes on.
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

NAMED void leaf(long milliseconds) { spin(milliseconds); }
NAMED void long_path(void) { leaf(40); }
NAMED void short_path(void) { leaf(20); }

NAMED void one_round(void) {
  long_path();
  short_path();
}

NAMED void go_on(void) {
  // Ends the program even if the test that started it is killed.
  alarm(300);
  fputs("ready\n", stderr);
  for (;;) one_round();
}

int main(int argc, char **argv) {
  (void)argv;
  one_round();
  if (argc > 1) go_on();
  return 0;
}
