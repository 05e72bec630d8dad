// How one choice of tiles cuts up a surveyed nest: the walks, the tiles and their order, the steps of each
// loop, and what they move to and from memory. No pass decides any of this, so bound and price share it.
#ifndef TESSEL_PASSES_COST_GEOMETRY_H
#define TESSEL_PASSES_COST_GEOMETRY_H

#include "ir/nest/schedule.h"
#include "passes/cost/features.h"
#include "passes/cost/survey.h"

// A schedule by axis numbers.
typedef struct {
  int sizes[MOST_AXES];
  AxisSet inside; // written axes that stay out of the grid
  AxisSet looped; // axes that must not be held whole
  Parameters with;
  ParameterSet open;   // those that are yet to be derived from the rest
  int sweep;           // or -1, to be derived
  int part, inner;     // in a split nest, the axes of the part and of what is left; else -1
  int parts;           // of that
  bool has_tile_parts; // each part is one tile of `inner`, so their number follows from its size
} Choice;

typedef struct {
  const Setting *setting;
  const Survey *survey;
  const Choice *choice;
  Parameters with; // the choice's, with `resident`, `persistent`, `group` and `evict` derived
  int sweep, parts;
  double extents[MOST_AXES], trips[MOST_AXES];
  AxisSet whole, grid, tiled;
  AxisSet dotted; // that dots are expected to run along
  AxisSet shared; // that a fold and the writes go along in one loop
  double tiles;
  bool is_uneven;            // tiles differ in their work
  bool risks_hot_places;     // a scatter should have tagged sums, but its tiles are too small for them
  double rounds[MOST_SITES]; // how often a tile runs the body of each site
} Geometry;

// False if the nest cannot be cut so. Fills in the features of the whole launch, and clears the others.
bool geometry_of(const Setting *setting, const Survey *survey, const Choice *choice, Geometry *geometry,
                 Features *features);

// The points of a tile, and those of them that lie within the extents.
double tile_points(const Geometry *geometry, AxisSet axes);
double used_points(const Geometry *geometry, AxisSet axes);
double trips_along(const Geometry *geometry, AxisSet axes);
// The steps of a loop along the axis that are expected to find work, where data decides that.
double busy_steps(const Geometry *geometry, int axis);
// The share of the points of a loop over segments that lie in one; 1 if there is no such loop.
double segment_share(const Geometry *geometry);
// The site of the innermost loop that an item varies with, or 0.
int item_loop(const Geometry *geometry, const Item *item);
// How often a tile does an item; 0 where its twin serves.
double item_rounds(const Geometry *geometry, const Item *item);
bool is_dot(const Geometry *geometry, const Item *item);

// private_sums.c
// Enough to hide the latency of memory, and few enough to leave each thread 64 registers.
#define PRIVATE_WARPS 32
// The write that adds to a tensor which is small enough for shared memory, or whose windows are: the elements
// of that, or 0.
int small_scatter_elements(const Setting *setting, const Survey *survey);
bool sums_up_windows(const Geometry *geometry);
// Whether private sums serve only the hot places of a larger tensor, so that even data still goes to memory.
bool tags_private_sums(const Geometry *geometry);
// The model takes data for even, but a place that gets a few of every hundred terms would cost ten times as
// much. So many narrow terms pass through tagged sums, which cost even data next to nothing.
//
// Returns whether each tile has its own. That suits single elements, whose atomics hide all other work, since
// persistent blocks would end unevenly. A tile of rows has too few to join, and a safeguard as a rule none.
bool guard_against_hot_places(Geometry *geometry);
int resident_beside_private_sums(const Geometry *geometry);

// traffic.c
// For how many steps of a recurrence an access is made at once; else 1.
double steps_at_once(const Geometry *geometry, const Item *item);
// The points of its innermost axis that it takes together.
double run_points(const Geometry *geometry, const Item *item);
// The bytes that one access of a tile moves between the multiprocessor and the cache, in whole sectors.
double moved_bytes(const Geometry *geometry, const Item *item);
// Derives the order of the tiles. False if blocks are to pair up, but cannot.
bool order_tiles(Geometry *geometry);
void count_traffic(Geometry *geometry, Features *features);
// For a tile that adds to so many sectors of a tensor, with so many instructions of each warp.
void count_additions(const Geometry *geometry, const Tensor *tensor, double sectors, double instructions,
                     Features *features);

#endif
