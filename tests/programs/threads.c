// Three threads with a function each. One keeps the name that it inherits, and one changes it halfway.
#include <pthread.h>
#include <sys/prctl.h>

#include "spin.h"

NAMED void *in_plain_thread(void *nothing) {
  spin(30);
  return nothing;
}

NAMED void *in_renamed_thread(void *nothing) {
  prctl(PR_SET_NAME, "first name");
  spin(30);
  prctl(PR_SET_NAME, "second name");
  spin(30);
  return nothing;
}

NAMED void in_main_thread(void) { spin(30); }

int main(void) {
  pthread_t plain, renamed;
  if (pthread_create(&plain, NULL, in_plain_thread, NULL)) return 1;
  if (pthread_create(&renamed, NULL, in_renamed_thread, NULL)) return 1;
  in_main_thread();
  return pthread_join(plain, NULL) || pthread_join(renamed, NULL);
}
