// A quick and hopeful guess at the features of a schedule, from the survey alone: every copy runs ahead,
// no value changes its layout, and no broadcast repeats work. It only chooses which schedules are lowered.
#ifndef TESSEL_PASSES_COST_BOUND_H
#define TESSEL_PASSES_COST_BOUND_H

#include "passes/cost/geometry.h"

// Adds to the features that geometry_of began. False if the tiles are plainly too large.
bool guess_features(const Geometry *geometry, Features *features);

#endif
