// Prints the median and the 99th percentile of each page's response time, from a web server's logs.
// It is slow on purpose: the tutorial finds out why. A line of a log reads "/shop/cart 200 1843",
// which is the page, the status and the microseconds that the response took.
//
// Usage: latency LOG...
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PAGES = 100 };

struct page {
  char name[64];
  int *times;
  size_t count, capacity;
};

static struct page pages[MAX_PAGES];
static size_t page_count;

static void *resize(void *memory, size_t bytes) {
  memory = realloc(memory, bytes);
  if (!memory) errx(1, "out of memory");
  return memory;
}

static char *read_file(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file || fseek(file, 0, SEEK_END) != 0) err(1, "%s", path);
  long size = ftell(file);
  if (size < 0) err(1, "%s", path);
  rewind(file);
  char *text = resize(NULL, size + 1);
  text[fread(text, 1, size, file)] = '\0';
  fclose(file);
  return text;
}

static struct page *find_page(const char *name) {
  for (size_t index = 0; index < page_count; index++)
    if (strcmp(pages[index].name, name) == 0) return &pages[index];
  if (page_count == MAX_PAGES) errx(1, "too many pages");
  strcpy(pages[page_count].name, name);
  return &pages[page_count++];
}

static void add_time(struct page *page, int time) {
  if (page->count == page->capacity) {
    page->capacity = 2 * page->capacity + 16;
    page->times = resize(page->times, page->capacity * sizeof *page->times);
  }
  page->times[page->count++] = time;
}

static void parse_line(const char *line) {
  char name[sizeof pages->name];
  int status, time;
  if (sscanf(line, "%63s %d %d", name, &status, &time) != 3) errx(1, "bad line: %.40s", line);
  if (status == 200) add_time(find_page(name), time);
}

static void read_log(const char *path) {
  char *text = read_file(path);
  for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
    parse_line(line);
  }
  free(text);
}

static void sort_times(int *times, size_t count) {
  for (size_t gap = count / 2; gap > 0; gap = gap == 2 ? 1 : gap * 5 / 11) {
    for (size_t next = gap; next < count; next++) {
      int time = times[next];
      size_t place = next;
      for (; place >= gap && times[place - gap] > time; place -= gap) times[place] = times[place - gap];
      times[place] = time;
    }
  }
}

static void print_page(struct page *page) {
  sort_times(page->times, page->count);
  printf("%-12s median %6d us, 99%% %6d us\n", page->name, page->times[page->count / 2],
         page->times[page->count * 99 / 100]);
}

int main(int argc, char **argv) {
  for (int index = 1; index < argc; index++) read_log(argv[index]);
  for (size_t index = 0; index < page_count; index++) print_page(&pages[index]);
  return 0;
}
