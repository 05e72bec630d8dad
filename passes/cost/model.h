// What the parts of the cost model share: one choice, worked out into counts.
#ifndef TESSEL_PASSES_COST_MODEL_H
#define TESSEL_PASSES_COST_MODEL_H

#include "passes/cost/cost.h"

#define SCHEDULERS 4       // instructions that a multiprocessor issues in a cycle, each for one warp
#define SPECIAL_LANES 16.0 // of its special-function units
#define SHARED_BYTES_PER_CYCLE 128.0

typedef struct {
  const Target *target;
  const Survey *survey;
  Choice *choice;
  bool is_general; // the variant that assumes nothing, which should be quick to compile
  bool is_double;
  bool has_steady_scores;
  double extents[MOST_AXES], trips[MOST_AXES];
  AxisSet whole, grid, tiled;
  AxisSet shared; // that a fold and the writes go along in one loop
  double blocks;
  int threads;
  double *rounds; // how often a block runs the body of each site
} Model;

// The points of a tile, and those of them that lie within the extents.
double tile_points(const Model *model, AxisSet axes);
double used_points(const Model *model, AxisSet axes);
// The site of the innermost loop that an item varies with, or 0.
int item_loop(const Model *model, const Item *item);
// The length that is inside a moving bound for some rows of a tile but not all, in whole steps of the loop.
double bound_slack(const Model *model, const Reach *range);
// How often a block does an item; 0 where its twin serves.
double item_rounds(const Model *model, const Item *item);
bool is_dot(const Model *model, const Item *item);
// Whether the item is a contraction that must have the same bits as in another kernel (steady.h).
bool is_steady(const Model *model, const Item *item);
// The bytes that one access of a tile moves between the multiprocessor and the cache, in whole sectors.
double moved_bytes(const Model *model, const Item *item);
// Chooses the order of tiles, and returns the microseconds that memory is busy when so many blocks run at
// once.
double memory_time(Model *model, double concurrent, double *bytes);
// Memory is busy only while blocks are, and a last wave that is nearly empty cannot keep it so.
double last_wave_slowing(const Model *model, double concurrent);

// Near the largest time, but more where others come close, since no two units overlap perfectly.
typedef struct {
  double us;
  const char *name;
} Demand;
Demand greatest_demand(const Demand *demands, int count, double sharpness);
// Sets the time and the limit of a whole launch from them.
void settle(Estimate *result, const Demand *demands, int count, double sharpness);

// For the small scatter of a choice with private sums: fills in the knobs that go with them.
void plan_private_sums(Model *model, const Item *item);
// What one addition of a warp takes of shared memory.
double private_wavefronts(const Model *model, const Item *item);
// With private sums or without: how long the cache takes to do all its additions.
double contention_us(const Model *model, const Item *item);

void estimate_with_dots(Model *model, Estimate *result);
void estimate_without_dots(Model *model, Estimate *result);

#endif
