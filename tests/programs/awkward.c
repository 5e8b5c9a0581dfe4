// Threads and functions whose names mean something in a page, a list of stacks, a query or a terminal.
#include <pthread.h>
#include <sys/prctl.h>

#include "spin.h"

#define THREAD(function, name)                       \
  void *function(void *) __asm__("\"" name "\""); \
  NAMED void *function(void *nothing) {              \
    prctl(PR_SET_NAME, name);                        \
    spin(20);                                        \
    return nothing;                                  \
  }

THREAD(tag, "</script>")
THREAD(separator, "a;b")
THREAD(comment, "#hash")
THREAD(color, "\033[31mred")
THREAD(not_utf8, "caf\351 'x'")

int main(void) {
  void *(*const functions[])(void *) = {tag, separator, comment, color, not_utf8};
  for (unsigned at = 0; at < sizeof functions / sizeof *functions; at++) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, functions[at], NULL) || pthread_join(thread, NULL)) return 1;
  }
  return 0;
}
