// The call chain of chain.c, through a namespace, a class and a template.
#include <ctime>

#define NAMED __attribute__((noipa))
#define INLINED inline __attribute__((always_inline))

namespace chain {

struct Link {
  INLINED void inlined_leaf() {
    for (volatile int turn = 0; turn < 300000; turn = turn + 1) continue;  // The hot line.
  }

  NAMED int inner() {
    inlined_leaf();
    return 1;
  }
};

INLINED int inlined_middle() { return Link().inner() + 1; }

template <typename Number>
NAMED Number outer() {
  return inlined_middle() + 1;
}

}  // namespace chain

int main() {
  for (std::clock_t end = std::clock() + 15000; std::clock() < end;) chain::outer<int>();
}
