// Keeps the kernel's scheduler, locks, allocators and work queues busy: `busy_kernel ROUNDS`.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 4, PAGE = 4096, PAGES = 4 };

static int rounds;
static int ends[2];

static void *work(void *unused) {
  for (int round = 0; round < rounds; round++) {
    char *memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) exit(1);
    for (int page = 0; page < PAGES; page++) memory[page * PAGE] = 1;
    if (write(ends[1], memory, PAGE) != PAGE || read(ends[0], memory, PAGE) != PAGE) exit(1);
    munmap(memory, PAGES * PAGE);
    close(open("/proc/self/stat", O_RDONLY));
    if (round % 8 == 0) usleep(1000);
  }
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[THREADS];
  rounds = argc > 1 ? atoi(argv[1]) : 40;
  if (pipe(ends) != 0) return 1;
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  return 0;
}
