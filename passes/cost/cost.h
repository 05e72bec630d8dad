// The analytic model: how long a nest takes under a schedule, from its traffic, its work on each unit, the
// waves of blocks, and what registers and shared memory allow to be in flight. Its constants describe the
// hardware.
#ifndef TESSEL_PASSES_COST_COST_H
#define TESSEL_PASSES_COST_COST_H

#include "ir/nest/schedule.h"
#include "passes/cost/rates.h"
#include "passes/cost/survey.h"

// What a kernel saves by starting while the one before it ends.
static inline double overlapped_launch_us(const Target *target) {
  return target->early_launch ? EARLY_LAUNCH_SAVING_US : EARLY_LAUNCH_SAVING_US / 2;
}

// A schedule by axis numbers. A knob of -1, and a sweep of -1, is filled in by `estimate`.
typedef struct {
  int sizes[MOST_AXES];
  AxisSet inside; // written axes that stay out of the grid
  AxisSet looped; // axes that must not be held whole
  int knobs[KNOB_COUNT];
  int sweep;
  int part, inner;     // in a split nest, the axes of the part and of what is left; else -1
  bool has_tile_parts; // each part is one tile of `inner`, so their number follows from its size
} Choice;

typedef struct {
  double us; // INFINITY if the choice is illegal or cannot fit
  double operations, bytes, floor_us, blocks;
  const char *limit;
  AxisSet whole, dotted; // that are held whole; that dots run along
} Estimate;

Estimate estimate(const Setting *setting, const Survey *survey, Choice *choice);

// The write that adds to a tensor which is small enough for shared memory, or NULL; and its typical elements.
const Item *small_scatter(const Target *target, const Survey *survey);
int private_elements(const Item *scatter);

#endif
