// Finds the fastest ways to run one nest: in which forms, and with which schedule for each kernel of those.
// It needs no GPU, and the answer depends on nothing but the arguments.
//
// For each composition of forms a climb under the bound makes a shortlist. The real passes lower that, and
// its prices are read off the machine IR. The best then climbs on, under those prices.
#ifndef TESSEL_PASSES_SEARCH_SEARCH_H
#define TESSEL_PASSES_SEARCH_SEARCH_H

#include "ir/nest/nest.h"
#include "ir/nest/schedule.h"
#include "ir/nest/setting.h"
#include "passes/cost/price.h"

// Of one launch, by itself.
typedef struct {
  double us;
  const char *limit; // what takes most of that, in words
  double operations; // that it does, needed or not
  double bytes;      // to and from memory
  double blocks;
  Features features;
} Estimate;

// One kernel. It is known to fit: tile_nest and the kernel passes take this nest and schedule.
typedef struct {
  const Nest *nest;
  Schedule schedule;
  Estimate estimate;
} Scheduled;

typedef struct {
  VECTOR(Scheduled) kernels; // in launch order; all but the main one serve its forms
  int main;                  // the one whose schedule a `kernel` line gives
  double us;                 // that they add to the kernels before them, with every launch of a loop
  Expr *guard;               // what they need of the sizes
} Solution;

typedef struct {
  VECTOR(Solution) best; // the one to take first
  const char *misfit;    // if there are none: why
} Solutions;

// At most `count` solutions. `pins` may be NULL; those that name what the nest lacks are user errors.
Solutions search_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count);
// For the planner, from a shorter search: what the nest adds to the time of the kernels before it, in
// microseconds; INFINITY if nothing fits.
double nest_us(const Setting *setting, const Nest *nest);
// How often the kernel of a nest is launched at the typical sizes; at least once.
double typical_launches(const Setting *setting, const Nest *nest);
// What all those launches add to the kernels before them, if one takes `us` by itself.
double added_us(const Setting *setting, const Nest *nest, double us);

// cache.c
// What `find`, such as nest_us, gives. `known` starts empty, and serves one target and one `find`.
double cached_us(Table *known, const Setting *setting, const Nest *nest,
                 double (*find)(const Setting *, const Nest *));
// As search_nest for each nest and its pins, on all threads.
Solutions **search_nests(const Setting *setting, Nests nests, const Pins *const *pins, int count);

#endif
