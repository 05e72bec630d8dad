// Compares the overlap tests with marking every element, on small random views.
#include "runtime/overlap.h"
#include "tests/harness/harness.h"

#include <string.h>

enum { HALF_BYTES = 1 << 13, TRIALS = 20000 };

typedef struct {
  int64_t shape[3], strides[3], address;
  Footprint footprint;
} View;

static int64_t draw(uint64_t *seed, int count) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(*seed >> 33) % count;
}

static void draw_view(uint64_t *seed, View *view) {
  int bits = 4 << draw(seed, 4);
  view->footprint = (Footprint){.bits = bits, .rank = 3, .shape = view->shape, .strides = view->strides};
  view->address = HALF_BYTES / 4 + draw(seed, 12) * ((bits + 7) / 8);
  for (int axis = 0; axis < 3; axis++) {
    view->shape[axis] = draw(seed, 20) ? 1 + draw(seed, 4) : 0;
    view->strides[axis] = draw(seed, 41) - 20;
  }
  if (!footprint_measure(&view->footprint, (uint64_t)view->address))
    ck_abort();
}

// Returns whether it marked some place twice.
static bool mark(const View *view, bool *marks) {
  int64_t unit = view->footprint.bits / 4, count = view->shape[0] * view->shape[1] * view->shape[2];
  bool twice = false;
  memset(marks, 0, HALF_BYTES);
  for (int64_t k = 0; k < count; k++) {
    int64_t place = 2 * view->address, rest = k;
    for (int axis = 0; axis < 3; rest /= view->shape[axis++])
      place += rest % view->shape[axis] * view->strides[axis] * unit;
    if ((uint64_t)place / 2 < view->footprint.low || (uint64_t)(place + unit - 1) / 2 >= view->footprint.high)
      ck_abort_msg("an element lies outside the footprint");
    twice |= marks[place];
    memset(marks + place, 1, (size_t)unit);
  }
  return twice;
}

TEST(overlap_is_exact) {
  static bool marks_a[HALF_BYTES], marks_b[HALF_BYTES];
  uint64_t seed = 1;
  int meetings = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    View a, b;
    draw_view(&seed, &a);
    draw_view(&seed, &b);
    bool repeats = mark(&a, marks_a), meet = false;
    mark(&b, marks_b);
    for (uint64_t k = 2 * a.footprint.low; k < 2 * a.footprint.high; k++)
      meet |= marks_a[k] && marks_b[k];
    meetings += meet;
    if (footprints_overlap(&a.footprint, &b.footprint) != meet || footprint_repeats(&a.footprint) != repeats)
      ck_abort_msg("trial %d is wrong", trial);
  }
  ck_assert(meetings > TRIALS / 10 && meetings < TRIALS * 9 / 10);
}
