// A server with a thread for each of 200 connections, and one client that keeps them all busy.
// Usage: server REQUESTS, for each connection.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))
enum { CONNECTIONS = 200, ROWS = 200 };

static int by_text(const void *one, const void *other) { return strcmp(*(char *const *)one, *(char *const *)other); }

NAMED static char *make_row(unsigned *seed) {
  char *row = malloc(32);
  if (!row) exit(1);
  snprintf(row, 32, "row %d", rand_r(seed));
  return row;
}

NAMED static unsigned answer(unsigned request) {
  char *rows[ROWS];
  for (int number = 0; number < ROWS; number++) rows[number] = make_row(&request);
  qsort(rows, ROWS, sizeof *rows, by_text);
  unsigned reply = strtoul(rows[0] + 4, NULL, 10);
  for (int number = 0; number < ROWS; number++) free(rows[number]);
  return reply;
}

static void *serve(void *connection) {
  int socket = *(int *)connection;
  for (unsigned message; read(socket, &message, sizeof message) == sizeof message;) {
    message = answer(message);
    if (write(socket, &message, sizeof message) != sizeof message) exit(1);
  }
  return NULL;
}

int main(int argc, char **argv) {
  static int sockets[CONNECTIONS][2];
  if (argc != 2) return 2;
  for (int number = 0; number < CONNECTIONS; number++) {
    pthread_t thread;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets[number])) return 1;
    if (pthread_create(&thread, NULL, serve, &sockets[number][1])) return 1;
  }
  unsigned message = 1;
  for (long left = atol(argv[1]); left > 0; left--) {
    for (int number = 0; number < CONNECTIONS; number++, message++)
      if (write(sockets[number][0], &message, sizeof message) != sizeof message) return 1;
    for (int number = 0; number < CONNECTIONS; number++)
      if (read(sockets[number][0], &message, sizeof message) != sizeof message) return 1;
  }
  return 0;
}
