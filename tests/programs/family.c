// Forks a child, which works in the maps that it inherits and then becomes COMMAND.
// Usage: family COMMAND...
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

NAMED void in_child(void) { spin(30); }
NAMED void in_parent(void) { spin(30); }

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  if (fork() == 0) {
    in_child();
    return execv(argv[1], &argv[1]);
  }
  int status;
  if (wait(&status) == -1 || status != 0) return 1;
  in_parent();
  return 0;
}
