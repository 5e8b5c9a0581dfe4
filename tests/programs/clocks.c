// Spends its time in the vDSO, and in the system call that the vDSO makes for this clock.
#include <time.h>

int main(void) {
  struct timespec used;
  do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  while (used.tv_sec == 0 && used.tv_nsec < 60000000);
  return 0;
}
