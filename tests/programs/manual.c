// The `./app` of the manual, with the functions that it names. `app forever` goes on until it is ended.
#include <string.h>

#include "spin.h"

NAMED void parse(void) { spin(25); }

NAMED void parse_line(void) {
  parse();
  usleep(5000);
}

int main(int argc, char **argv) {
  do {
    parse_line();
  } while (argc > 1 && strcmp(argv[1], "forever") == 0);
  return 0;
}
