// Finds the best choices for one surveyed nest, by climbing from a few starting points under the cost model.
#ifndef TESSEL_PASSES_SEARCH_CLIMB_H
#define TESSEL_PASSES_SEARCH_CLIMB_H

#include "passes/cost/cost.h"

typedef struct {
  Choice choice; // complete
  Estimate estimate;
} Candidate;
typedef VECTOR(Candidate) Candidates;

// A choice with nothing fixed: sizes of 0, knobs of -1.
Choice open_choice(void);

// Up to `count` candidates that agree with what `fixed` sets, the best first. Of an axis whose size is set,
// `inside` and `looped` are fixed too.
Candidates search_choices(const Setting *setting, const Survey *survey, const Choice *fixed, int count);

#endif
