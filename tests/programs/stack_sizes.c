// Asks for a thread's stack of each size that it is given, and prints the error and the size that then holds.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  for (int at = 1; at < count; at++) {
    size_t size = strtoul(arguments[at], NULL, 10);
    int error = pthread_attr_setstacksize(&attributes, size);
    pthread_attr_getstacksize(&attributes, &size);
    printf("%d %zu\n", error, size);
  }
  return 0;
}
