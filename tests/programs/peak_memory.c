// Runs COMMAND, and then prints its peak memory in kilobytes on standard error. A test cannot ask for this
// itself, because Linux counts a parent's peak into that of its child.
// Usage: peak_memory COMMAND...
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  if (fork() == 0) return execv(argv[1], &argv[1]);
  int status;
  struct rusage usage;
  if (wait4(-1, &status, 0, &usage) == -1 || status != 0) return 1;
  fprintf(stderr, "%ld\n", usage.ru_maxrss);
  return 0;
}
