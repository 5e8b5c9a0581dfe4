// Closes each number from 1000 to 1199 once, for filters to tell apart.
#include <unistd.h>

int main(void) {
  for (int fd = 1000; fd < 1200; fd++) close(fd);
}
