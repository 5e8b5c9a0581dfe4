// Fills a PID namespace with idle processes, then becomes COMMAND. They end with the namespace.
// Usage, as process 1: crowd PROCESSES THREADS_EACH MAPS_EACH COMMAND...
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *sleep_forever(void *nothing) {
  while (pause()) continue;
  return nothing;
}

// Every map is of the file's first page, so the kernel cannot join neighbours into one.
static void map_own_code(long count) {
  int program = open("/proc/self/exe", O_RDONLY);
  while (count--)
    if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, program, 0) == MAP_FAILED) err(1, "mmap");
  close(program);
}

static void start_threads(long count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 17);
  for (pthread_t thread; count--;)
    if (pthread_create(&thread, &attributes, sleep_forever, NULL)) errx(1, "cannot start a thread");
}

int main(int argc, char **argv) {
  if (argc < 5) errx(2, "usage: crowd PROCESSES THREADS_EACH MAPS_EACH COMMAND...");
  if (getpid() != 1) errx(2, "run this in a PID namespace of its own, or the crowd would stay behind");
  map_own_code(atol(argv[3]));

  // Each process closes its end once it is complete, so the end of the pipe means that all are.
  int starting[2];
  if (pipe(starting)) err(1, "pipe");
  for (long left = atol(argv[1]); left > 0; left--) {
    pid_t pid = fork();
    if (pid == -1) err(1, "fork");
    if (pid == 0) {
      start_threads(atol(argv[2]) - 1);
      close(starting[1]);
      sleep_forever(NULL);
    }
  }
  close(starting[1]);
  if (read(starting[0], &(char){0}, 1) != 0) err(1, "read");
  execvp(argv[4], &argv[4]);
  err(1, "%s", argv[4]);
}
