// Talks to the recorder through the FIFOs `ctl` and `ack`. Each argument is a command to send, or one of
// `first`, `second` and `third`, which makes exactly FAULTS page faults in the function of that name.
// `fork` leaves the rest to a child, and `pause` says "ready" and waits for SIGUSR1.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FAULTS = 1000, PAGE = 4096 };

#define PHASE(name)                                                                                 \
  __attribute__((noinline, aligned(256))) void name(volatile char *pages) {                         \
    for (int page = 0; page < FAULTS; page++) pages[page * PAGE] = 1;                               \
  }
PHASE(first)
PHASE(second)
PHASE(third)

static int work(void (*phase)(volatile char *)) {
  char *pages = mmap(NULL, FAULTS * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // A huge page would stand for many faults, and the phase's own code must not cost one.
  madvise(pages, FAULTS * PAGE, MADV_NOHUGEPAGE);
  (void)*(volatile char *)phase;
  phase(pages);
  return munmap(pages, FAULTS * PAGE);
}

static int send(const char *command) {
  char answer[5];
  int commands = open("ctl", O_RDWR), answers = open("ack", O_RDWR);
  return dprintf(commands, "%s\n", command) < 0 || read(answers, answer, 5) != 5 || strcmp(answer, "ack\n") ||
         close(commands) || close(answers);
}

int main(int argc, char **argv) {
  sigset_t wake;
  int status = 0, signal;
  sigemptyset(&wake), sigaddset(&wake, SIGUSR1), sigprocmask(SIG_BLOCK, &wake, NULL);
  // Ends the program even if an answer never comes.
  alarm(100);
  for (int index = 1; index < argc && status == 0; index++) {
    const char *word = argv[index];
    if (!strcmp(word, "first")) status = work(first);
    else if (!strcmp(word, "second")) status = work(second);
    else if (!strcmp(word, "third")) status = work(third);
    else if (!strcmp(word, "pause")) status = fprintf(stderr, "ready %d\n", getpid()) < 0 || sigwait(&wake, &signal);
    else if (strcmp(word, "fork")) status = send(word);
    else if (fork() != 0) return wait(&status) < 0 || status != 0;
  }
  return status;
}
