#include "passes/cost/model.h"

#include <math.h>

#define LEAST_POINTS_PER_STATE 16
// More than dots can cost a kernel that is small enough to be faster without them.
#define UNSTEADY_PENALTY_US 50

double tile_points(const Model *model, AxisSet axes) {
  double points = 1;
  EACH_AXIS (axis, axes & model->tiled)
    points *= model->choice->sizes[axis];
  return points;
}

double used_points(const Model *model, AxisSet axes) {
  double points = 1;
  EACH_AXIS (axis, axes & model->tiled)
    points *= model->extents[axis] / model->trips[axis];
  return points;
}

static double trips_of(const Model *model, AxisSet axes) {
  double trips = 1;
  EACH_AXIS (axis, axes)
    trips *= model->trips[axis];
  return trips;
}

int item_loop(const Model *model, const Item *item) {
  const Site *sites = model->survey->sites.items;
  int site = item->site;
  while (site > 0 && !(sites[site].binds & ~model->whole & (item->axes | item->along)))
    site = sites[site].parent;
  return site;
}

double item_rounds(const Model *model, const Item *item) {
  if (item->has_twin && !(item->twin_axes & ~(model->whole | model->shared)))
    return 0;
  return model->rounds[item_loop(model, item)] * trips_of(model, item->uses & ~model->grid);
}

bool is_dot(const Model *model, const Item *item) {
  AxisSet depth = item->along & model->tiled;
  return item->contraction && item->own[0] & model->tiled && item->own[1] & model->tiled && depth &&
         !(depth & (depth - 1)) && depth & item->depth;
}

bool is_steady(const Model *model, const Item *item) {
  return model->has_steady_scores && item->contraction && !item->contraction->is_chained;
}

static bool keeps_scores_steady(const Model *model) {
  int split = model->choice->inner;
  EACH (item, model->survey->items)
    if (is_steady(model, item) && (!is_dot(model, item) || (split >= 0 && has_axis(item->along, split))))
      return false;
  return true;
}

// The bytes that lie together in an access. A tile of whole rows runs on into the next row.
static double run_bytes(const Model *model, const Item *item) {
  double element = type_bits(item->tensor->type) / 8.0;
  if (item->inner < 0)
    return element;
  bool runs_on = model->trips[item->inner] == 1 && !item->is_gather && has_axis(item->axes, item->inner + 1);
  return element * used_points(model, axis_bit(item->inner) | (runs_on ? axis_bit(item->inner + 1) : 0));
}

static double touched_bytes(const Model *model, const Item *item) {
  double points = used_points(model, item->axes & ~item->window);
  EACH_AXIS (axis, item->window & model->tiled)
    points *= 1 + (model->choice->sizes[axis] - 1.0) / model->choice->sizes[item->partners[axis]];
  return points * item->spread * type_bits(item->tensor->type) / 8 /
         (item->halo >= 0 ? model->choice->sizes[item->halo] : 1);
}

double moved_bytes(const Model *model, const Item *item) {
  return touched_bytes(model, item) * fmax(1, 32 / run_bytes(model, item));
}

// What a block reads or writes of a tensor in all, counting each byte once.
static double block_bytes(const Model *model, const Item *item) {
  const Site *site = &model->survey->sites.items[item_loop(model, item)];
  double repeats =
      trips_of(model, (site->enclosing | (item->uses & ~model->grid)) & (~item->axes | item->window));
  return touched_bytes(model, item) * fmax(item_rounds(model, item) / repeats, item_rounds(model, item) > 0);
}

// The bytes of a block that its neighbours along an axis read too.
static double shared_along(const Model *model, int axis) {
  double bytes = 0;
  EACH (item, model->survey->items)
    if (item->kind == ITEM_READ &&
        (!has_axis(item->axes, axis) || has_axis(model->survey->sites.items[item->site].enclosing, axis)))
      bytes += block_bytes(model, item);
  return bytes;
}

static int power_of_two_near(double value, double most) {
  int power = 1;
  while (1.4 * power < value && power < most && power < 4096)
    power *= 2;
  return power;
}

// Uneven tiles go longest first within as many neighbours as the cache holds. Even ones go in bands whose
// shape makes a wave of blocks read the least.
static void choose_order(Model *model, double concurrent) {
  Choice *choice = model->choice;
  int uneven = model->survey->uneven, next = -1;
  AxisSet many = 0;
  EACH_AXIS (axis, model->grid)
    many |= model->trips[axis] > 1 ? axis_bit((int)axis) : 0;
  if (choice->sweep < 0 && uneven >= 0 && has_axis(many, uneven))
    choice->sweep = uneven;
  EACH_AXIS (axis, many)
    if (choice->sweep < 0)
      choice->sweep = (int)axis;
    else if (next < 0 && (int)axis != choice->sweep)
      next = (int)axis;
  if (choice->knobs[KNOB_GROUP] > 0)
    return;
  choice->knobs[KNOB_GROUP] = 1;
  if (next < 0)
    return;
  double along = shared_along(model, choice->sweep), others = model->blocks / model->trips[choice->sweep];
  if (choice->sweep == uneven)
    choice->knobs[KNOB_GROUP] = power_of_two_near(0.2 * model->target->cache_bytes / (along + 1), others);
  else if (along > 0)
    choice->knobs[KNOB_GROUP] =
        power_of_two_near(sqrt(concurrent * shared_along(model, next) / along), model->trips[next]);
}

// How many tiles along each grid axis the blocks that run together cover.
static void cover_wave(const Model *model, double concurrent, double *covered) {
  int sweep = model->choice->sweep;
  double others = concurrent;
  if (sweep >= 0) {
    covered[sweep] = fmax(fmin(model->trips[sweep], concurrent / model->choice->knobs[KNOB_GROUP]), 1);
    others /= covered[sweep];
  }
  EACH_AXIS (axis, model->grid)
    if ((int)axis != sweep) {
      covered[axis] = fmax(fmin(model->trips[axis], others), 1);
      others /= covered[axis];
    }
}

// Whether data divide one of the item's axes into segments, which are taken to cover it.
static bool is_segmented(const Model *model, const Item *item) {
  EACH (range, model->survey->sites.items[item->site].ranges)
    if (range->is_loaded && range->moving_bounds > 1 && has_axis(item->axes, range->axis))
      return true;
  return false;
}

static double wave_sharing(const Model *model, const Item *item, const double *covered) {
  double sharing = 1;
  EACH_AXIS (axis, model->grid & (~item->axes | model->survey->sites.items[item->site].enclosing))
    sharing *= covered[axis];
  return sharing;
}

// Additions land anywhere in the part of the tensor that a wave's tiles cover. It stays in the cache if it
// fits.
static double scattered_bytes(const Model *model, const Item *item, double moved, const double *covered) {
  double span = item->tensor_bytes;
  EACH_AXIS (axis, item->axes & ~item->gathered & model->grid)
    span *= covered[axis] / model->trips[axis];
  double misses = fmax(1 - USABLE_CACHE * model->target->cache_bytes / span, 0);
  return 3 * item->tensor_bytes + SCATTERED_MISS * misses * moved;
}

// Whether the item stores what each part of a split has found.
static bool writes_states(const Model *model, const Item *item) {
  const Choice *choice = model->choice;
  return item->kind == ITEM_WRITE && choice->part >= 0 && has_axis(item->axes, choice->part) &&
         !has_axis(item->axes, choice->inner);
}

double memory_time(Model *model, double concurrent, double *bytes) {
  double covered[MOST_AXES], in_use = 0, cache = USABLE_CACHE * model->target->cache_bytes, cost = 0;
  concurrent = fmin(concurrent, model->blocks);
  choose_order(model, concurrent);
  cover_wave(model, concurrent, covered);
  EACH (item, model->survey->items)
    if (item->kind == ITEM_READ && !item->has_twin)
      in_use += fmin(concurrent * block_bytes(model, item) / wave_sharing(model, item, covered),
                     item->tensor_bytes);
  double misses = 1 - pow(fmin(cache / (in_use + 1), 1), 2);
  *bytes = 0;
  EACH (item, model->survey->items) {
    if (!item->tensor || item->halo >= 0 || item->is_repeat)
      continue;
    double once = model->blocks * block_bytes(model, item),
           all = model->blocks * touched_bytes(model, item) * item_rounds(model, item);
    double sharing = wave_sharing(model, item, covered), run = run_bytes(model, item);
    double moved = (item->has_twin ? misses * all : once + misses * fmax(all - once, 0)) / sharing;
    bool is_split = writes_states(model, item);
    bool stays = item->tensor_bytes < cache / 2 && !is_split;
    if (item->kind == ITEM_READ && (stays || (item->window && !item->is_gather)))
      moved = fmin(moved, item->tensor_bytes);
    // Tiles that gather the same block are often neighbours, but only the data could tell.
    if (item->kind == ITEM_READ && item->is_gather && !(item->gathered & model->tiled) &&
        moved > item->tensor_bytes)
      moved = sqrt(moved * item->tensor_bytes);
    if (item->is_gather && item->kind == ITEM_WRITE)
      moved = scattered_bytes(model, item, moved, covered);
    *bytes += is_segmented(model, item) && !item->is_gather ? fmax(moved, item->tensor_bytes) : moved;
    moved *= item->kind == ITEM_WRITE && item->vector_bytes < VECTOR_BYTES ? 1 + PARTIAL_WRITE : 1;
    // A sector that is written in part must be read first, and another kernel reads a split's states.
    cost += moved *
            (stays && item->kind == ITEM_READ
                 ? 1
                 : fmax(1, 32 / run) +
                       (item->kind == ITEM_READ ? BYTES_LOST_PER_RUN : BYTES_LOST_PER_WRITTEN_RUN) /
                           fmax(run, 32)) *
            (is_split ? 2 : 1);
  }
  cost += fmin(cost, EVICTED_SHARE * model->target->cache_bytes);
  return cost / (MEMORY_EFFICIENCY * model->target->memory_bytes_per_us);
}

double last_wave_slowing(const Model *model, double concurrent) {
  double last = fmod(model->blocks, concurrent);
  return 1 + (last > 0 ? fmax(FULL_MEMORY_SHARE * model->target->processors - last, 0) / model->blocks : 0);
}

Demand greatest_demand(const Demand *demands, int count, double sharpness) {
  Demand most = demands[0];
  double sum = 0;
  for (int i = 1; i < count; i++)
    most = demands[i].us > most.us ? demands[i] : most;
  for (int i = 0; i < count && most.us > 0; i++)
    sum += pow(demands[i].us / most.us, sharpness);
  return (Demand){most.us * pow(sum, 1 / sharpness), most.name};
}

void settle(Estimate *result, const Demand *demands, int count, double sharpness) {
  Demand most = greatest_demand(demands, count, sharpness);
  result->us = LAUNCH_US + most.us;
  result->limit = most.us < LAUNCH_US ? "the launch" : most.name;
}

static AxisSet shared_axes(const Model *model) {
  AxisSet looped = ~(model->whole | model->grid);
  EACH (loop, model->survey->shared_loops)
    if (loop->along & looped && !(loop->uses & looped))
      return loop->along;
  return 0;
}

static bool classify_axes(const Setting *setting, Model *model) {
  const Survey *survey = model->survey;
  const Choice *choice = model->choice;
  for (int axis = 0; axis < survey->count; axis++) {
    AxisSet bit = axis_bit(axis);
    double parts = choice->knobs[KNOB_PARTS], size = choice->sizes[axis];
    model->extents[axis] = axis == choice->part ? parts
                           : axis == choice->inner
                               ? ceil(survey->extents[axis] * survey->extents[choice->part] / parts)
                               : survey->extents[axis];
    model->trips[axis] = ceil(model->extents[axis] / size);
    bool is_grid = survey->written & bit & ~(choice->inside | survey->inside),
         is_fixed = survey->is_constant[axis];
    if (axis == choice->inner && choice->has_tile_parts)
      model->whole |= bit;
    else if (model->trips[axis] == 1 && axis != choice->inner && axis != choice->part &&
             !(choice->looped & bit) && (is_fixed || (setting->may_bound && !is_grid)))
      model->whole |= bit;
    else if (is_grid)
      model->grid |= bit;
    model->tiled |= size > 1 ? bit : 0;
  }
  AxisSet scans = survey->scanned & ~model->whole;
  return !(survey->whole & ~model->whole) && !(survey->single & model->tiled) && !(scans & (scans - 1)) &&
         (choice->part < 0 || has_axis(model->grid & ~model->tiled, choice->part));
}

double bound_slack(const Model *model, const Reach *range) {
  int rows = (int)fmin(tile_points(model, range->moves), INT32_MAX), size = model->choice->sizes[range->axis];
  return rows + size - 1 - (range->is_loaded ? 1 : (int)common_divisor(rows, size));
}

// A tile's range is the union of its rows' ranges, rounded out to whole tiles at each end that moves.
static double share_of_trips(const Model *model, const Reach *range) {
  double extent = model->extents[range->axis], size = model->choice->sizes[range->axis];
  double length = range->share * extent, rows = tile_points(model, range->moves);
  bool abut = range->is_loaded && length * rows <= extent && range->moving_bounds > 1 && range->share < 0.01;
  double needed = abut ? length * rows / size + 1
                       : (length + range->moving_bounds * bound_slack(model, range) / 2) / size;
  return range->share < 1 ? fmin(fmax(needed, 1) / model->trips[range->axis], 1) : 1;
}

static double site_trips(const Model *model, const Site *site) {
  const int *sizes = model->choice->sizes;
  double trips = trips_of(model, site->binds);
  EACH (range, site->ranges)
    trips *= share_of_trips(model, range);
  bool skips = site->tested != 0;
  EACH_AXIS (axis, site->tested)
    skips = skips && site->granule % sizes[axis] == 0;
  return skips ? trips / 2 : trips;
}

// Blocks pair up along the axis on which they share the most, if they run the same steps along it.
static bool pair_blocks(Model *model) {
  Choice *choice = model->choice;
  AxisSet even = model->grid;
  EACH (site, model->survey->sites) {
    even &= site->is_irregular ? 0 : ~site->tested;
    EACH (range, site->ranges)
      even &= range->is_loaded ? 0 : ~range->moves;
  }
  int best = choice->sweep;
  EACH_AXIS (axis, choice->sweep < 0 ? even : 0)
    if (model->trips[axis] > 1 && (best < 0 || shared_along(model, (int)axis) > shared_along(model, best)))
      best = (int)axis;
  if (best < 0 || !has_axis(even, best) || !model->target->clusters || !model->target->tma ||
      model->is_general)
    return false;
  choice->sweep = best;
  model->blocks *= 2 * ceil(model->trips[best] / 2) / model->trips[best];
  return true;
}

// Reads that leave the cache first spare what is in it, such as lines that would have to be written back. But
// large writes push those out anyway, and over a long stream such reads are a little slower. A scatter always
// has its target to keep.
static bool gains_by_eviction(const Model *model, double bytes) {
  double cache = model->target->cache_bytes, written = 0;
  bool scatters = false;
  EACH (item, model->survey->items)
    if (item->kind == ITEM_WRITE) {
      written += item->tensor_bytes;
      scatters = scatters || item->is_gather;
    }
  return model->target->eviction &&
         (scatters || (written < USABLE_CACHE * cache && bytes < SHORT_STREAM * cache));
}

static int count_tile_parts(const Survey *survey, const Choice *choice) {
  double length = survey->extents[choice->inner] * survey->extents[choice->part];
  return (int)fmin(fmax(ceil(length / choice->sizes[choice->inner]), 2), INT32_MAX);
}

// With a part to each tile the states grow with the data, so each must stand for many of its points.
static bool has_few_states(const Model *model) {
  EACH (item, model->survey->items)
    if (writes_states(model, item) &&
        tile_points(model, model->survey->written & ~item->axes) < LEAST_POINTS_PER_STATE)
      return false;
  return true;
}

Estimate estimate(const Setting *setting, const Survey *survey, Choice *choice) {
  double rounds[survey->sites.count];
  Model model = {.target = setting->target,
                 .survey = survey,
                 .choice = choice,
                 .is_general = !setting->memory->assumes_layout,
                 .is_double = setting->program->float_type == TYPE_F64,
                 .has_steady_scores = setting->has_steady_scores,
                 .threads = choice->knobs[KNOB_WARPS] * choice->knobs[KNOB_BLOCKS] * WARP_SIZE,
                 .rounds = rounds};
  Estimate result = {.us = INFINITY, .limit = "the schedule is illegal"};
  if (choice->has_tile_parts)
    choice->knobs[KNOB_PARTS] = count_tile_parts(survey, choice);
  if (!classify_axes(setting, &model) || (choice->has_tile_parts && !has_few_states(&model)))
    return result;
  model.shared = shared_axes(&model);
  model.blocks = trips_of(&model, model.grid);
  rounds[0] = 1;
  for (int i = 1; i < survey->sites.count; i++)
    rounds[i] = rounds[survey->sites.items[i].parent] * site_trips(&model, &survey->sites.items[i]);
  EACH (item, survey->items)
    result.dotted |= is_dot(&model, item) ? item->axes : 0;
  bool has_dots = result.dotted;
  if (has_dots && setting->shuns_dots)
    return result;
  if (choice->knobs[KNOB_BLOCKS] > 1 && (has_dots || !setting->target->clusters))
    return result;
  if (choice->knobs[KNOB_PRIVATE] > 0 && (has_dots || choice->knobs[KNOB_BLOCKS] > 1))
    return result;
  if (choice->knobs[KNOB_MULTICAST] > 1 && (!has_dots || !pair_blocks(&model)))
    return result;
  result.whole = model.whole;
  result.blocks = model.blocks;
  (has_dots ? estimate_with_dots : estimate_without_dots)(&model, &result);
  if (!keeps_scores_steady(&model))
    result.us += UNSTEADY_PENALTY_US;
  if (choice->knobs[KNOB_EVICT] < 0)
    choice->knobs[KNOB_EVICT] = gains_by_eviction(&model, result.bytes);
  return result;
}
