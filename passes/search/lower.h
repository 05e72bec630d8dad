// Takes one choice through the real passes, to learn whether it fits and what it does. The parameters that
// the choice leaves open are derived on the way, each from the machine IR just before the pass that reads it.
#ifndef TESSEL_PASSES_SEARCH_LOWER_H
#define TESSEL_PASSES_SEARCH_LOWER_H

#include "passes/cost/geometry.h"

typedef struct {
  Schedule schedule; // complete, but for its forms; a switch is on only if its pass did something
  Features features;
  const char *misfit; // NULL, or why it does not fit
} Lowered;

// `nest` has indices of the same names as the geometry's. `begun` are the features from geometry_of.
Lowered lower_choice(const Geometry *geometry, const Nest *nest, const Features *begun);

#endif
