// Preloaded, it stands in for the kernel's counters: the count of an event follows from its attr alone.
// MADE_UP=config gives the type times 2^48 plus the config, and MADE_UP=config1 gives that field. Otherwise MADE_UP is a
// list such as `0:0=5000,4:3c=5000/25`, of a type and a config in hexadecimal, the count, and the percent of the time
// that the event had a counter. One with more than 100 percent does not exist: 101 gives EOPNOTSUPP, and more ENOENT.
// Events that it does not list get a count from 1,000 to 2,000.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_DESCRIPTORS 8192
#define ENABLED 1000000000ULL
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static struct {
  int is_open, leader;
  uint64_t format, count, percent, order;
} events[MOST_DESCRIPTORS];
static uint64_t opened;

static int is_event(int fd) { return fd >= 0 && fd < MOST_DESCRIPTORS && events[fd].is_open; }

static void make_up(const struct perf_event_attr *attr, uint64_t *count, uint64_t *percent) {
  const char *list = getenv("MADE_UP") ?: "";
  *percent = 100;
  *count = 1000 + (attr->config * 2654435761U + attr->config1) % 1001;
  if (strcmp(list, "config") == 0) *count = ((uint64_t)attr->type << 48) + attr->config;
  if (strcmp(list, "config1") == 0) *count = attr->config1;
  for (const char *entry = list; entry; entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL) {
    unsigned long long type, config, value, share = 100;
    if (sscanf(entry, "%llx:%llx=%llu/%llu", &type, &config, &value, &share) >= 3 && type == attr->type &&
        config == attr->config)
      *count = value, *percent = share;
  }
}

long syscall(long number, ...) {
  va_list list;
  long a[6];
  va_start(list, number);
  for (int at = 0; at < 6; at++) a[at] = va_arg(list, long);
  va_end(list);
  if (number != SYS_perf_event_open) return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);

  const struct perf_event_attr *attr = (void *)a[0];
  int fd = open("/dev/null", O_RDONLY | O_CLOEXEC), leader = a[3];
  if (fd < 0 || fd >= MOST_DESCRIPTORS) return errno = EMFILE, -1;
  events[fd] = (__typeof__(*events)){1, leader < 0 ? fd : leader, attr->read_format, .order = ++opened};
  make_up(attr, &events[fd].count, &events[fd].percent);
  if (events[fd].percent > 100) return close(fd), errno = events[fd].percent == 101 ? EOPNOTSUPP : ENOENT, -1;
  return fd;
}

// The member of a group that was opened next after `order`.
static int next_member(int leader, uint64_t order) {
  int found = -1;
  for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
    if (is_event(fd) && events[fd].leader == leader && events[fd].order > order &&
        (found < 0 || events[fd].order < events[found].order))
      found = fd;
  return found;
}

ssize_t read(int fd, void *buffer, size_t size) {
  if (!is_event(fd)) return NEXT(read)(fd, buffer, size);
  uint64_t words[1024], format = events[fd].format, *end = words;
  int is_group = format & PERF_FORMAT_GROUP;
  *end++ = is_group ? 0 : events[fd].count;
  if (format & PERF_FORMAT_TOTAL_TIME_ENABLED) *end++ = ENABLED;
  if (format & PERF_FORMAT_TOTAL_TIME_RUNNING) *end++ = ENABLED / 100 * events[events[fd].leader].percent;
  for (int member = fd; member >= 0; member = is_group ? next_member(fd, events[member].order) : -1) {
    if (is_group) words[0]++, *end++ = events[member].count;
    if (format & PERF_FORMAT_ID) *end++ = events[member].order;
    if (format & PERF_FORMAT_LOST) *end++ = 0;
  }
  size_t length = (end - words) * sizeof *words;
  if (length > size) return errno = ENOSPC, -1;
  memcpy(buffer, words, length);
  return length;
}

int ioctl(int fd, unsigned long request, ...) {
  va_list list;
  va_start(list, request);
  void *argument = va_arg(list, void *);
  va_end(list);
  if (!is_event(fd)) return NEXT(ioctl)(fd, request, argument);
  if (request == PERF_EVENT_IOC_ID) *(uint64_t *)argument = events[fd].order;
  return 0;
}

int close(int fd) {
  if (is_event(fd)) events[fd].is_open = 0;
  return NEXT(close)(fd);
}
