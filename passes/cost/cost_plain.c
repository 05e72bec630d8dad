// Kernels without dots. Their threads load, compute and store in turn, so memory stays busy only if many
// blocks are resident, each with many bytes in flight.
#include "ir/tile/layout.h"
#include "passes/cost/model.h"
#include "passes/machine/machine.h"

#include <math.h>

#define MOST_THREADS 2048
#define MOST_BLOCKS 32
#define LONG_FUNCTION 20 // instructions
#define TIGHT_MARGIN 0.03

typedef struct {
  const Model *model;
  const Item *scatter; // onto few places, or NULL
  AxisSet anchor;
  Spread spreads[MOST_AXES];                 // by axis
  int first;                                 // the anchor's first axis
  double instructions, specials, wavefronts; // of a warp
  double moved, stalls, largest;             // of a block
  double kept, loaded;                       // registers: held across the kernel; in flight
  double working;                            // values that a thread computes at once
  double calls;                              // of long functions, each of which is inlined with its slow path
  double shared_bytes, operations, code;
} Tally;

static void spread_anchor(Tally *tally) {
  const Model *model = tally->model;
  const Survey *survey = model->survey;
  EACH (item, survey->items)
    if (tile_points(model, item->axes) > tile_points(model, tally->anchor))
      tally->anchor = item->axes & model->tiled;
  Spread list[MOST_AXES];
  int count = 0;
  EACH_AXIS (axis, tally->anchor)
    list[count++] = (Spread){.size = model->choice->sizes[axis],
                             .is_serial = has_axis(survey->reduced | survey->scanned, (int)axis),
                             .is_windowed = has_axis(survey->windowed, (int)axis)};
  double each = fmax(floor(tile_points(model, tally->anchor) / model->threads), 1);
  spread_threads(list, count, model->threads / WARP_SIZE, (int)fmin(model->choice->knobs[KNOB_VECTOR], each));
  count = 0;
  EACH_AXIS (axis, tally->anchor)
    tally->spreads[axis] = list[count++];
  tally->first = tally->anchor ? __builtin_ctzll(tally->anchor) : -1;
}

static double ways(const Tally *tally, AxisSet axes, Holder holder) {
  double product = 1;
  EACH_AXIS (axis, axes & tally->anchor)
    product *= tally->spreads[axis].ways[holder];
  return product;
}

static double thread_share(const Tally *tally, AxisSet axes) {
  const Model *model = tally->model;
  return axes & model->tiled & ~tally->anchor ? ceil(tile_points(model, axes) / model->threads)
                                              : ways(tally, axes, HOLDER_REGISTER);
}

static void tally_access(Tally *tally, const Item *item, double rounds) {
  const Model *model = tally->model;
  double element = type_bits(item->tensor->type) / 8.0,
         share = thread_share(tally, item->axes & ~item->window), run = 1;
  // A window that a thread holds overlaps its neighbour's, if it holds the neighbour too.
  EACH_AXIS (axis, item->window & model->tiled)
    share *= 1 + (thread_share(tally, axis_bit((int)axis)) - 1) /
                     ways(tally, axis_bit(item->partners[axis]), HOLDER_REGISTER);
  share /= item->halo >= 0 ? thread_share(tally, axis_bit(item->halo)) : 1;
  bool has_inner = item->inner >= 0 && has_axis(tally->anchor, item->inner);
  bool turns = has_inner && item->inner != tally->first && has_axis(item->axes, tally->first) &&
               model->choice->sizes[item->inner] * element >= 32 &&
               (item->kind == ITEM_WRITE ||
                ways(tally, axis_bit(item->inner), HOLDER_REGISTER) < model->choice->sizes[item->inner]);
  if (has_inner)
    run = turns                         ? model->choice->sizes[item->inner]
          : item->inner == tally->first ? tally->spreads[item->inner].run
                                        : ways(tally, axis_bit(item->inner), HOLDER_REGISTER);
  double vector = fmax(fmin(fmin(run, share), item->vector_bytes / element), 1), vectors = share / vector;
  double lanes = turns ? WARP_SIZE : ways(tally, item->axes, HOLDER_LANE);
  double together =
      turns       ? run
      : has_inner ? fmin(run * ways(tally, axis_bit(item->inner), HOLDER_LANE), model->extents[item->inner])
                  : 1;
  double lines = item->inner >= 0 && model->trips[item->inner] == 1 && !item->is_gather
                     ? lanes * run * element / 128
                     : lanes * run / together * ceil(together * element / 128);
  tally->instructions +=
      rounds * (vectors * (ACCESS_INSTRUCTIONS + (model->is_general ? 3 : 0) +
                           (item->window ? WINDOW_INSTRUCTIONS : 0)) +
                (element < 4 ? share * UNPACK_INSTRUCTIONS : 0) + (turns ? TURN_INSTRUCTIONS * share : 0));
  tally->wavefronts += rounds * (vectors * fmax(fmin(lines, lanes), fmax(lanes * vector * element / 128, 1)) +
                                 (turns ? share : 0));
  double visits = run / vector;
  if (has_inner && !turns)
    visits = fmax(visits, fmin(32 / (together * element) * run / vector,
                               ways(tally, axis_bit(item->inner), HOLDER_REGISTER) / vector));
  tally->moved +=
      rounds * moved_bytes(model, item) * (item->kind == ITEM_WRITE ? 1 + (visits - 1) * PIECEMEAL_WRITE : 1);
  tally->stalls += turns ? rounds * PLAIN_BARRIER : 0;
  tally->shared_bytes += turns ? tile_points(model, item->axes) * element : 0;
  tally->code += 4 * vectors;
  // Lone elements of a small tensor, read after the reductions, come from the nearest cache a few at a time.
  bool is_late = vector < 2 && item->site == 0 && item->axes & model->survey->reduced &&
                 item->tensor_bytes < SMALL_TENSOR;
  if (item->kind == ITEM_READ)
    tally->loaded += (is_late ? LATE_LOADS : 1) * vectors *
                     (fmax(vector * element / 4, 1) + (vector < 2 ? ADDRESS_REGISTERS : 0));
}

static void tally_crossing(Tally *tally, const Item *item, double rounds, double share) {
  const Model *model = tally->model;
  const Site *site = &model->survey->sites.items[item->site];
  double results = thread_share(tally, item->axes & ~item->along),
         warps = ways(tally, item->along, HOLDER_WARP);
  double steps = log2(ways(tally, item->along, HOLDER_LANE));
  if (item->axes & model->tiled & ~tally->anchor)
    steps = fmin(log2(tile_points(model, item->along)), 5);
  if (item->kind == ITEM_SCAN && steps > 0)
    results = share / (has_axis(item->along, tally->first) ? tally->spreads[tally->first].run : 1);
  else if (item->kind == ITEM_REDUCE && !item->is_pivot)
    rounds *= model->rounds[site->parent] / model->rounds[item->site];
  // Many warps' values are read by as many lanes, and then shuffled.
  double exchanged = warps < 16 || item->kind == ITEM_SCAN ? (warps > 1) * warps : 8 + warps / WARP_SIZE;
  double work = results * (SHUFFLE_INSTRUCTIONS * steps + EXCHANGE_INSTRUCTIONS * exchanged);
  tally->instructions += rounds * (work + (item->kind == ITEM_SCAN && steps > 0 ? share : 0));
  tally->wavefronts += rounds * results * (steps + exchanged);
  tally->stalls +=
      rounds * (SHUFFLE_LATENCY * steps + (warps > model->choice->knobs[KNOB_WARPS] ? CLUSTER_BARRIER
                                           : warps > 1                              ? PLAIN_BARRIER
                                                                                    : 0));
  tally->shared_bytes += warps > 1 ? 4 * results * model->threads / WARP_SIZE *
                                         ways(tally, item->axes & ~item->along, HOLDER_LANE)
                                   : 0;
  tally->kept += item->kind == ITEM_SCAN || site->binds & ~model->whole ? results : 0;
  tally->kept += model->survey->is_balanced ? results * BALANCED_REGISTERS : 0;
  // Its elements wait in registers while their neighbours' totals are exchanged.
  tally->kept += item->kind == ITEM_SCAN && steps > 0 ? share + SCAN_REGISTERS : 0;
  tally->code += work;
}

static void tally_item(Tally *tally, const Item *item, bool *waits) {
  const Model *model = tally->model;
  double rounds = item_rounds(model, item), share = thread_share(tally, item->axes);
  if (rounds == 0 && item->kind == ITEM_READ && share >= tally->largest) {
    tally->largest = share;
    tally->kept = fmax(tally->kept, share);
  }
  if (rounds == 0)
    return;
  if (item == tally->scatter && model->choice->knobs[KNOB_PRIVATE] > 0) {
    tally->instructions += rounds * share * ACCESS_INSTRUCTIONS;
    tally->wavefronts += rounds * share * private_wavefronts(model, item);
  } else if (item->tensor) {
    tally_access(tally, item, rounds);
  }
  if (item->kind == ITEM_REDUCE || item->kind == ITEM_SCAN)
    tally_crossing(tally, item, rounds, share);
  EACH (range, model->survey->sites.items[item->site].ranges)
    tally->instructions +=
        item->kind == ITEM_REDUCE ? rounds * share * range->moving_bounds * BOUND_INSTRUCTIONS : 0;
  // The terms of a window are added up as they are made.
  AxisSet window = model->survey->windowed & model->survey->reduced;
  tally->working = fmax(tally->working, thread_share(tally, item->axes & ~window));
  tally->calls += item->instructions >= LONG_FUNCTION ? share : 0;
  waits[item->site] = waits[item->site] || item->kind == ITEM_READ;
  tally->stalls += item->is_gather ? rounds * PLAIN_LATENCY * GATHER_LATENCY : 0;
  tally->instructions += rounds * share * item->instructions;
  tally->specials += rounds * share * item->specials;
  tally->code += share * item->instructions;
  tally->operations +=
      item->kind == ITEM_REDUCE ? rounds * used_points(model, item->axes) * (item->contraction ? 2 : 1) : 0;
}

// Each loop body with loads waits for memory once; data that was read before comes from the cache, sooner.
static void tally_waits(Tally *tally, const bool *waits) {
  const Model *model = tally->model;
  for (int site = 0; site < model->survey->sites.count; site++) {
    double rounds = 0;
    bool is_loop = site == 0 || model->survey->sites.items[site].binds & ~model->whole;
    EACH (item, model->survey->items)
      if (item->site == site && item->tensor)
        rounds = fmax(rounds, item_rounds(model, item) * (item->kind == ITEM_WRITE || item->window ||
                                                                  item->tensor_bytes < SMALL_TENSOR
                                                              ? CACHED_LATENCY
                                                              : 1));
    tally->stalls += waits[site] || site == 0 ? rounds * PLAIN_LATENCY : 0;
    tally->instructions += is_loop ? fmax(rounds, model->rounds[site]) * ROUND_INSTRUCTIONS : 0;
  }
}

static void fill_knobs(int *knobs) {
  static const int plain[KNOB_COUNT] = {[KNOB_STAGES] = 1, [KNOB_RESIDENT] = 1};
  for (Knob knob = 0; knob < KNOB_COUNT; knob++)
    if (knobs[knob] < 0 && knob != KNOB_GROUP && knob != KNOB_EVICT)
      knobs[knob] = plain[knob];
}

static double resident_tiles(const Tally *tally, double registers) {
  const int *knobs = tally->model->choice->knobs;
  if (knobs[KNOB_PRIVATE] && knobs[KNOB_PERSISTENT])
    return knobs[KNOB_RESIDENT];
  int sharers = knobs[KNOB_BLOCKS], threads = tally->model->threads / sharers;
  double by_registers = floor(65536 / (threads * ceil(registers / 8) * 8)),
         by_memory = floor(tally->model->target->processor_shared_bytes / (tally->shared_bytes + 1024));
  return fmin(fmin(by_registers, floor((double)MOST_THREADS / threads)), fmin(MOST_BLOCKS, by_memory)) /
         sharers;
}

static void time_launch(Model *model, Tally *tally, double resident, Estimate *result) {
  const Target *target = model->target;
  int sharers = model->choice->knobs[KNOB_BLOCKS], warps = model->threads / WARP_SIZE;
  double slots = target->processors * resident,
         each = ceil(model->blocks * sharers / target->processors) / sharers,
         waves = fmax(model->blocks / (target->processors * fmax(resident, 1.0 / sharers)), 1);
  double issue = tally->instructions * (tally->code > 4000 ? 1.5 : 1), us = 1 / target->cycles_per_us;
  tally->stalls += sharers > 1 ? CLUSTER_START : 0;
  Demand demands[] = {
      {each * sharers * (sharers > 1 ? CLUSTER_DISPATCH : BLOCK_DISPATCH) * us, "starting blocks"},
      {memory_time(model, slots, &result->bytes) *
           (waves > 1 && sharers == 1 ? last_wave_slowing(model, slots) : 1),
       "memory bandwidth"},
      {each * tally->moved / (PLAIN_CACHE_RATE * target->cache_bytes_per_cycle) * us, "cache bandwidth"},
      {each * warps * issue / SCHEDULERS *
           (PLAIN_ISSUE_INTERVAL + FEW_WARPS_INTERVAL / fmax(resident * warps / SCHEDULERS, 1)) * us,
       "instruction issue"},
      {each * model->threads * tally->specials / SPECIAL_LANES * us, "special functions"},
      {each * warps * tally->wavefronts * WAVEFRONT * us, "loads and stores"},
      {(waves < 4 ? ceil(waves) : waves) *
           (tally->stalls + issue * fmax(warps / (double)(sharers * SCHEDULERS), WARP_ISSUE_INTERVAL)) * us,
       "latency"},
      {tally->scatter ? contention_us(model, tally->scatter) : 0, "additions onto the same places"},
  };
  settle(result, demands, COUNT_OF(demands), PLAIN_SHARPNESS);
  result->us += sharers > 1 ? CLUSTER_US : 0;
  result->us += model->choice->knobs[KNOB_PRIVATE] ? PRIVATE_US : 0;
  // The last wave drains unevenly, and longer code takes longer to fetch and to compile.
  result->us += (LAST_WAVE / waves + LONE_BLOCK / fmax(resident * sharers, 1) + tally->code * CODE_SLOWING +
                 tally->calls * CALL_SLOWING) *
                    (result->us - LAUNCH_US) +
                tally->code * CODE_US;
}

// Such a tile sends slightly larger sizes to a slower variant, so it must be clearly better.
static bool bounds_tightly(const Model *model) {
  bool is_tight = false;
  EACH_AXIS (axis, model->whole) {
    int size = model->choice->sizes[axis];
    is_tight = is_tight || (!model->survey->is_constant[axis] && size & (size - 1));
  }
  return is_tight;
}

void estimate_without_dots(Model *model, Estimate *result) {
  const Target *target = model->target;
  Tally tally = {
      .model = model, .scatter = small_scatter(target, model->survey), .instructions = BLOCK_INSTRUCTIONS};
  bool waits[model->survey->sites.count];
  for (int site = 0; site < model->survey->sites.count; site++)
    waits[site] = false;
  if (tally.scatter && model->choice->knobs[KNOB_PRIVATE] > 0)
    plan_private_sums(model, tally.scatter);
  spread_anchor(&tally);
  EACH (item, model->survey->items)
    tally_item(&tally, item, waits);
  tally_waits(&tally, waits);
  fill_knobs(model->choice->knobs);
  double share = thread_share(&tally, tally.anchor),
         most_registers = register_budget(target, model->choice->knobs[KNOB_WARPS],
                                          model->choice->knobs[KNOB_RESIDENT], false);
  double needed = PLAIN_BASE_REGISTERS + (tally.calls > 0 ? CALL_REGISTERS : 0) +
                  KEPT_REGISTERS * tally.kept * (model->is_double ? 2 : 1) + (model->is_general ? 16 : 0);
  if (needed > most_registers || share > (model->is_general && !model->survey->whole ? 16 : 512) ||
      tally.shared_bytes > target->block_shared_bytes / 2.0)
    return;
  // Loads that do not fit in the registers wait for those before them.
  double registers = fmin(needed + WORKING_REGISTERS * tally.working +
                              LOADED_REGISTERS * fmax(tally.loaded - tally.largest / 2, 0),
                          most_registers);
  tally.stalls *= fmax(1, (tally.loaded - tally.largest) / (most_registers - needed + 8));
  time_launch(model, &tally, resident_tiles(&tally, registers), result);
  double pressure =
      (needed + WORKING_REGISTERS * tally.working + PRESSING_LOADS * tally.loaded) / most_registers;
  result->us *= 1 + SPILL_SLOWING * fmax(pressure - SPILL_PRESSURE, 0);
  result->us *= bounds_tightly(model) ? 1 + TIGHT_MARGIN : 1;
  // A tile steps on until the longest of its ranges ends. Skewed data make that many times as dear as even
  // data do, so fewer ranges to a tile are worth a little time.
  result->us *= 1 + RAGGED_SLOWING * (tile_points(model, model->survey->ragged) - 1);
  result->operations = model->blocks * tally.operations;
  result->floor_us =
      result->operations / (2 * SCHEDULERS * WARP_SIZE * target->processors) / target->cycles_per_us;
}
