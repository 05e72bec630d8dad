// The auto-scheduler for one nest. It weighs the nest as it is and in its equivalent forms (with operands
// repacked, over offsets, centred, balanced, split between blocks), and lists the best schedules of all. It
// needs no GPU.
#ifndef TESSEL_PASSES_SEARCH_SCHEDULER_H
#define TESSEL_PASSES_SEARCH_SCHEDULER_H

#include "passes/search/climb.h"

typedef struct {
  Schedule schedule;
  const Nest *nest; // before the split of a reduction
  Nests before; // must run first: they repack operands, reduce stretches, or find where parts of scans start
  const Nest *after; // writes the results of long segments, or is NULL
  bool merges;       // a reduction is split, so a merge must follow
  Estimate estimate;
  double us;   // with those other kernels, and every launch of a loop of them
  Expr *guard; // what the nest needs of the sizes; known once it is realised
} Option;
typedef VECTOR(Option) Options;

// At most `count` options, the best first; none if nothing fits. `pins` may be NULL; those that name no index
// of the nest are user errors.
Options schedule_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count);

// The nest that the option's schedule tiles. `merge` becomes the nest that must follow it, or NULL.
const Nest *realise_option(const Setting *setting, Option *option, const Nest **merge);
// How often the kernel of a nest is launched at the typical sizes; at least once.
double typical_launches(const Setting *setting, const Nest *nest);

#endif
