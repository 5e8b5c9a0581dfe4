// What the driver of the `deep` workload and its generated functions share.
#include <stdint.h>

enum { ENTRY_POINTS = 16 };

// Each function does a little work on `state`, lets it pick a callee, and gives back the new state.
typedef uint64_t step(uint64_t state);
extern step *const entry_points[ENTRY_POINTS];

static inline uint64_t scramble(uint64_t state, int rounds) {
  while (rounds--) {
    state ^= state >> 12;
    state ^= state << 25;
    state ^= state >> 27;
  }
  return state;
}
