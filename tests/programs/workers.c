// A server that has forked a worker, and that one another, before anybody attaches. All three work until killed.
#include <stdio.h>

#include "spin.h"

NAMED void in_server(void) { spin(100000); }
NAMED void in_worker(void) { spin(100000); }
NAMED void in_grandchild(void) { spin(100000); }

int main(void) {
  if (fork() != 0) in_server();
  if (fork() != 0) in_worker();
  fputs("ready\n", stderr);
  in_grandchild();
}
