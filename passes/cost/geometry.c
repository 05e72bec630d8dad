#include "passes/cost/geometry.h"

#include "passes/machine/machine.h"

#include <math.h>

#define LEAST_POINTS_PER_STATE 16

double tile_points(const Geometry *geometry, AxisSet axes) {
  double points = 1;
  EACH_AXIS (axis, axes & geometry->tiled)
    points *= geometry->choice->sizes[axis];
  return points;
}

double used_points(const Geometry *geometry, AxisSet axes) {
  double points = 1;
  EACH_AXIS (axis, axes & geometry->tiled)
    points *= geometry->extents[axis] / geometry->trips[axis];
  return points;
}

double trips_along(const Geometry *geometry, AxisSet axes) {
  double trips = 1;
  EACH_AXIS (axis, axes)
    trips *= geometry->trips[axis];
  return trips;
}

int item_loop(const Geometry *geometry, const Item *item) {
  const Site *sites = geometry->survey->sites.items;
  int site = item->site;
  while (site > 0 && !(sites[site].binds & ~geometry->whole & (item->axes | item->along)))
    site = sites[site].parent;
  return site;
}

double item_rounds(const Geometry *geometry, const Item *item) {
  if (item->has_twin && !(item->twin_axes & ~(geometry->whole | geometry->shared)))
    return 0;
  int loop = item_loop(geometry, item);
  // What no step of a recurrence changes is done before them, unless another loop repeats it.
  AxisSet spared = loop ? 0 : geometry->survey->carried & ~item->axes;
  return geometry->rounds[loop] * trips_along(geometry, item->uses & ~geometry->grid & ~spared);
}

bool is_dot(const Geometry *geometry, const Item *item) {
  AxisSet depth = item->along & geometry->tiled;
  return item->contraction && item->own[0] & geometry->tiled && item->own[1] & geometry->tiled && depth &&
         !(depth & (depth - 1)) && depth & item->depth;
}

static bool classify_axes(Geometry *geometry) {
  const Survey *survey = geometry->survey;
  const Choice *choice = geometry->choice;
  for (int axis = 0; axis < survey->count; axis++) {
    AxisSet bit = axis_bit(axis);
    double extent = axis == choice->part ? geometry->parts : survey->extents[axis];
    if (axis == choice->inner)
      extent = ceil(extent * survey->extents[choice->part] / geometry->parts);
    geometry->extents[axis] = extent;
    geometry->trips[axis] = ceil(extent / choice->sizes[axis]);
    bool is_grid = survey->written & bit & ~(choice->inside | survey->inside);
    bool fits = geometry->trips[axis] == 1 && axis != choice->part &&
                !((choice->looped | survey->carried | survey->groups) & bit) &&
                (survey->is_constant[axis] || (geometry->setting->may_bound && !is_grid));
    if (axis == choice->inner ? choice->has_tile_parts : fits)
      geometry->whole |= bit;
    else if (is_grid)
      geometry->grid |= bit;
    geometry->tiled |= choice->sizes[axis] > 1 ? bit : 0;
  }
  AxisSet scans = survey->scanned & ~geometry->whole;
  return !(survey->whole & ~geometry->whole) && !(survey->held & ~(geometry->whole | geometry->grid)) &&
         !(survey->single & geometry->tiled) && !(scans & (scans - 1)) &&
         (choice->part < 0 || has_axis(geometry->grid & ~geometry->tiled, choice->part));
}

static AxisSet shared_axes(const Geometry *geometry) {
  AxisSet looped = ~(geometry->whole | geometry->grid);
  EACH (loop, geometry->survey->shared_loops)
    if (loop->along & looped && !(loop->uses & looped))
      return loop->along;
  return 0;
}

// A tile's range is the union of its rows' ranges, rounded out to whole tiles at each end that moves.
static double share_of_trips(const Geometry *geometry, const Reach *range) {
  if (range->share == 0)
    return 0;
  int size = geometry->choice->sizes[range->axis];
  double length = range->share * geometry->extents[range->axis], rows = tile_points(geometry, range->moves);
  double slack = rows + size - 1 - (range->is_loaded ? 1 : (double)common_divisor((int64_t)rows, size));
  double needed =
      range->is_segment ? length * rows / size + 1 : (length + range->moving_bounds * slack / 2) / size;
  needed = range->longest > 0 && range->moving_bounds ? fmin(needed, ceil(range->longest / size)) : needed;
  return range->share < 1 ? fmin(fmax(needed, 1) / geometry->trips[range->axis], 1) : 1;
}

// Of the steps along some of a site's axes. A test of whole blocks is taken to skip half of them.
static double busy_share(const Geometry *geometry, const Site *site, AxisSet axes) {
  double share = 1;
  EACH (range, site->ranges)
    share *= has_axis(axes, range->axis) ? share_of_trips(geometry, range) : 1;
  bool skips = site->tested & axes;
  EACH_AXIS (axis, site->tested)
    skips = skips && site->granule % geometry->choice->sizes[axis] == 0;
  return skips ? share / 2 : share;
}

double segment_share(const Geometry *geometry) {
  double share = 1;
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      if (range->is_segment && range->share < 1)
        share =
            fmin(share, range->share * geometry->extents[range->axis] * tile_points(geometry, range->moves) /
                            (share_of_trips(geometry, range) * geometry->trips[range->axis] *
                             geometry->choice->sizes[range->axis]));
  return share;
}

double busy_steps(const Geometry *geometry, int axis) {
  double share = 1;
  bool is_usual = false; // an exception says nothing of the other loops along its axis
  EACH (site, geometry->survey->sites) {
    if (site->is_exception || !has_axis(site->binds, axis))
      continue;
    share = fmin(share, busy_share(geometry, site, axis_bit(axis)));
    is_usual = true;
  }
  EACH (site, geometry->survey->sites)
    share = !is_usual && site->is_exception && has_axis(site->binds, axis) ? 0 : share;
  return share * geometry->trips[axis];
}

static void count_rounds(Geometry *geometry) {
  const Survey *survey = geometry->survey;
  geometry->is_uneven = survey->uneven >= 0 && geometry->trips[survey->uneven] > 1;
  geometry->rounds[0] = 1;
  for (int i = 1; i < survey->sites.count; i++) {
    const Site *site = &survey->sites.items[i];
    geometry->rounds[i] = geometry->rounds[site->parent] * trips_along(geometry, site->binds) *
                          busy_share(geometry, site, site->binds);
    geometry->is_uneven |= site->is_irregular;
  }
}

// With a part to each tile the states grow with the data, so each must stand for many of its points.
static bool has_few_states(const Geometry *geometry) {
  const Choice *choice = geometry->choice;
  EACH (item, geometry->survey->items)
    if (item->kind == ITEM_WRITE && has_axis(item->axes, choice->part) &&
        !has_axis(item->axes, choice->inner) &&
        tile_points(geometry, geometry->survey->written & ~item->axes) < LEAST_POINTS_PER_STATE)
      return false;
  return true;
}

static int count_parts(const Survey *survey, const Choice *choice) {
  if (!choice->has_tile_parts)
    return choice->parts;
  double length = survey->extents[choice->inner] * survey->extents[choice->part];
  return (int)fmin(fmax(ceil(length / choice->sizes[choice->inner]), 2), INT32_MAX);
}

// Half of a multiprocessor's warps leave each thread 64 registers; half of its memory is left for the cache.
static int resident_beside_tables(const Geometry *geometry) {
  int room = geometry->setting->target->processor_shared_bytes / 2 / geometry->survey->table_bytes;
  return (int)larger(smaller(WARP_SIZE / geometry->with.warps, room), 1);
}

// A counting sort loads, counts and stores in turn, so it needs other blocks beside it. Left alone, the
// assembler takes a few registers too many for that.
static int resident_counting_sorts(const Geometry *geometry) {
  enum { BITS_OF_A_THREAD = 1024 }; // that leave room in 64 registers
  const Setting *setting = geometry->setting;
  int warps = geometry->with.warps, resident = (int)larger(PRIVATE_WARPS / warps, 1);
  EACH (item, geometry->survey->items) {
    int terms = item->bins && setting->memory->assumes_layout ? (int)tile_points(geometry, item->along) : 0;
    if (terms && terms * item->moved_bits <= BITS_OF_A_THREAD * warps * WARP_SIZE &&
        counting_bytes(terms, item->moved_bits, warps) <= shared_budget(setting->target, resident))
      return resident;
  }
  return geometry->with.resident;
}

// Many tiles of short groups skip some of their dots. Over enough waves, evening that out pays for a queue.
static bool has_short_tiles(const Geometry *geometry, double waves) {
  enum { FEW_TILES = 4, ENOUGH_WAVES = 6 };
  return geometry->survey->group_tiles && geometry->survey->tiles_of_group < FEW_TILES &&
         waves > ENOUGH_WAVES && geometry->with.warps > GROUP_WARPS && geometry->with.multicast == 1 &&
         !geometry->with.swap;
}

// A block takes tile after tile to keep its pipeline full, or to see to its private sums or its tables only
// once.
static void derive_persistence(Geometry *geometry) {
  const Target *target = geometry->setting->target;
  Parameters *with = &geometry->with;
  bool sums_up = with->private_sums && geometry->survey->scatter && !sums_up_windows(geometry);
  if (sums_up && has_parameter(geometry->choice->open, PARAMETER_RESIDENT))
    with->resident = resident_beside_private_sums(geometry);
  else if (has_parameter(geometry->choice->open, PARAMETER_RESIDENT))
    with->resident = resident_counting_sorts(geometry);
  bool keeps_tables =
      geometry->survey->table_bytes && !geometry->dotted && !geometry->is_uneven && with->blocks == 1;
  if (keeps_tables && !sums_up && has_parameter(geometry->choice->open, PARAMETER_RESIDENT))
    with->resident = resident_beside_tables(geometry);
  if (!has_parameter(geometry->choice->open, PARAMETER_PERSISTENT))
    return;
  double waves = geometry->tiles / (target->card.processors * with->resident);
  with->persistent = PERSISTENT_NOT;
  if (target->persistence &&
      (sums_up || keeps_tables ||
       (geometry->dotted && !geometry->is_uneven && waves > 1 && !has_short_tiles(geometry, waves))))
    with->persistent = PERSISTENT_ROUND_ROBIN;
  else if (target->persistence && geometry->dotted && waves > 3)
    with->persistent = PERSISTENT_QUEUED;
}

// One that an even loop steps along does less harm, and counts half.
static double count_odd_sides(const Geometry *geometry) {
  double count = 0;
  AxisSet rows = 0;
  EACH (item, geometry->survey->items)
    rows |= item->own[geometry->with.swap];
  EACH_AXIS (axis, geometry->dotted) {
    int size = geometry->choice->sizes[axis],
        unit = WGMMA_ROWS * (has_axis(rows, axis) ? (int)ceil_divide(geometry->with.warps, GROUP_WARPS) : 1);
    bool is_odd = size > 256 || (size & (size - 1) && (geometry->is_uneven || size % unit));
    if (is_odd && !(geometry->survey->is_constant[axis] && has_axis(geometry->whole, axis)))
      count += geometry->is_uneven || has_axis(geometry->grid, axis) ? 1 : 0.5;
  }
  return count;
}

bool geometry_of(const Setting *setting, const Survey *survey, const Choice *choice, Geometry *geometry,
                 Features *features) {
  // Its arrays are too long to clear for every choice.
  geometry->setting = setting;
  geometry->survey = survey;
  geometry->choice = choice;
  geometry->with = choice->with;
  geometry->sweep = choice->sweep;
  geometry->parts = count_parts(survey, choice);
  geometry->whole = geometry->grid = geometry->tiled = geometry->dotted = 0;
  if (!classify_axes(geometry) || (choice->has_tile_parts && !has_few_states(geometry)))
    return false;
  geometry->shared = shared_axes(geometry);
  geometry->tiles = trips_along(geometry, geometry->grid);
  count_rounds(geometry);
  EACH (item, survey->items)
    geometry->dotted |= is_dot(geometry, item) ? item->axes : 0;
  if (!guard_against_hot_places(geometry))
    derive_persistence(geometry);
  if ((sums_up_windows(geometry) && has_parameter(choice->open, PARAMETER_PRIVATE) &&
       survey->scatter_rows & geometry->tiled) ||
      !order_tiles(geometry))
    return false;
  const Parameters *with = &geometry->with;
  *features = (Features){.processors = setting->target->card.processors,
                         .tiles = geometry->tiles,
                         .longest_tile = survey->uneven >= 0 ? 2 : 1,
                         .is_uneven = geometry->is_uneven,
                         .persistence = with->persistent,
                         .odd_sides = count_odd_sides(geometry),
                         .spanned_axes = __builtin_popcountll(geometry->grid & geometry->tiled),
                         .own_points = tile_points(geometry, geometry->grid) / (with->warps * WARP_SIZE),
                         .warps = with->warps,
                         .blocks = with->blocks};
  count_traffic(geometry, features);
  return true;
}
