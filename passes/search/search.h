// Finds the fastest ways to run one nest: in which forms, and with which schedule for each kernel of those.
// It needs no GPU, and the answer depends on nothing but the arguments.
#ifndef TESSEL_PASSES_SEARCH_SEARCH_H
#define TESSEL_PASSES_SEARCH_SEARCH_H

#include "passes/search/scheduler.h"

// One kernel. It is known to fit: tile_nest and the kernel passes take this nest and schedule.
typedef struct {
  const Nest *nest;
  Schedule schedule;
  Estimate estimate; // of one launch
} Scheduled;

typedef struct {
  VECTOR(Scheduled) kernels; // in launch order; all but the main one serve its forms
  int main;                  // the one whose schedule a `kernel` line gives
  double us;                 // of them all, and of every launch of a loop of launches
  Expr *guard;               // what they need of the sizes
} Solution;

typedef struct {
  VECTOR(Solution) best; // the fastest first
  const char *misfit;    // if there are none: why
} Solutions;

// At most `count` solutions. `pins` may be NULL; those that name what the nest lacks are user errors.
Solutions search_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count);
// For the planner, from a shorter search: what the nest adds to the time of the kernels before it, in
// microseconds; INFINITY if nothing fits.
double nest_us(const Setting *setting, const Nest *nest);

#endif
