// Functions whose names need demangling.
#include "spin.h"

namespace shapes {

template <typename Cell, int Size> struct Grid {
  NAMED void fill(Cell) { spin(20); }
};

struct Circle {
  NAMED Circle() { spin(20); }
  NAMED void operator+=(int) { spin(20); }
};

} // namespace shapes

namespace {
NAMED void hidden() { spin(20); }
} // namespace

int main() {
  shapes::Grid<double, 3>().fill(1);
  shapes::Circle() += 1;
  hidden();
}
