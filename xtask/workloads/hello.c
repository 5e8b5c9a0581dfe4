// What the `forks` workload compiles, again and again.
#include <stdio.h>

int main(void) {
  printf("hello\n");
  return 0;
}
