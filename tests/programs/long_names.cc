// Spends its time in templates, overloads, a lambda, recursion and an inlined function, with page faults to sample.

#include <sys/mman.h>

#include <map>
#include <string>
#include <vector>

#define APART __attribute__((noinline))

namespace shop {
struct Order {};
struct Invoice {};

__attribute__((always_inline)) inline void touch(int pages) {
  auto start = static_cast<volatile char *>(mmap(nullptr, pages << 12, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(const_cast<char *>(start), pages << 12, MADV_NOHUGEPAGE);
  for (int page = 0; page < pages; page++) start[page << 12] = 1;  // the hot line
}

template <typename Row>
struct Table {
  APART void insert(int pages) { touch(pages); }
  APART bool operator<(int pages) { return touch(pages), true; }
};

APART void parse(int pages) { touch(pages); }
APART void parse(const char *) { touch(30); }

APART void walk(int depth) {
  if (depth > 0) walk(depth - 1);
  touch(10);
}
}  // namespace shop

template <typename Row>
using Nested = shop::Table<std::map<std::string, std::vector<Row>>>;

int main() {
  Nested<shop::Order>().insert(400);
  Nested<shop::Invoice>().insert(200);
  Nested<shop::Order>() < 100;
  shop::parse(70);
  shop::parse("");
  shop::walk(4);
  [](std::map<std::string, int> *) APART { shop::touch(20); }(nullptr);
}
