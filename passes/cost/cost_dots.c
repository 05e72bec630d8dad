// Kernels with dots. Copies run ahead of the computing warps, so a block takes as long as its busiest unit,
// plus what cannot overlap: the elementwise work between dependent dots, and the start and end of each tile.
#include "passes/cost/dot_tally.h"
#include "passes/machine/machine.h"

#include <math.h>

#define RESERVED_BYTES 1200.0 // for barriers and alignment
#define STAGING_BYTES 32768.0 // for stores, where there is room
#define MOST_STAGES 8
// The instructions that lazy rescaling must spare to pay for its branch.
#define LAZY_BREAK_EVEN 34
#define LONG_STREAM 12 // steps

// The fewest stages that will do come first, then the staging of stores, then a second buffer for the next
// tile's first operands, and then more stages, but no more than a block has steps for.
static bool choose_stages(Tally *tally) {
  const Model *model = tally->model;
  int *knobs = model->choice->knobs;
  double room = shared_budget(model->target, knobs[KNOB_RESIDENT]) - RESERVED_BYTES - tally->fixed_bytes,
         each = fmax(tally->staged_bytes, 1);
  double staging = tally->needs_whole_staging ? tally->store_bytes
                   : tally->boxed_stores > 0  ? fmin(tally->store_bytes, STAGING_BYTES)
                                              : 0;
  double ahead = knobs[KNOB_PERSISTENT] ? tally->outer_bytes : 0;
  if (knobs[KNOB_STAGES] < 0) {
    double least = model->target->tma || tally->awkward_stores > 0 ? 2 : 4;
    double stages = fmax(floor((room - staging - ahead) / each), fmin(floor(room / each), least));
    double useful = knobs[KNOB_PERSISTENT] ? MOST_STAGES : fmin(ceil(tally->stage_rounds) + 1, MOST_STAGES);
    knobs[KNOB_STAGES] = (int)fmax(fmin(stages, useful), 1);
  }
  room -= (model->target->pipelining && model->target->warp_roles ? knobs[KNOB_STAGES] : 1) * each;
  tally->stages_stores = room >= (tally->needs_whole_staging ? staging : staging / 2);
  tally->doubles_outer =
      room - (tally->boxed_stores > 0 ? fmin(tally->store_bytes, room) : staging) >= ahead &&
      knobs[KNOB_STAGES] > 1;
  return room >= 0;
}

static double registers_on_offer(const Model *model) {
  const int *knobs = model->choice->knobs;
  return register_budget(model->target, knobs[KNOB_WARPS], knobs[KNOB_RESIDENT],
                         copying_warps(model->target, knobs));
}

// Overlap is chosen if its registers are there, and prefetching if they are not.
static bool spend_registers(Tally *tally) {
  const Model *model = tally->model;
  int *knobs = model->choice->knobs;
  double needed =
      DOT_BASE_REGISTERS + tally->registers + (tally->reductions > 1 ? tally->widest_term * 1.25 : 0) +
      (tally->awkward_stores > 0 && !tally->stages_stores ? tally->registers / 2 : 0) +
      (tally->copies_by_thread && model->target->register_handover ? 24.0 * 8 / knobs[KNOB_WARPS] : 0);
  // Partial sums take the place of the dot before them in a chain, unless the two run at once.
  double partial = PARTIAL_REGISTERS * tally->partial_registers;
  if (knobs[KNOB_OVERLAP] < 0)
    knobs[KNOB_OVERLAP] = tally->has_chain && tally->uses_wgmma && !model->is_general &&
                          knobs[KNOB_STAGES] > 1 &&
                          needed + tally->chain_registers + partial <= registers_on_offer(model);
  needed += tally->chain_registers * (knobs[KNOB_OVERLAP] ? 1 : tally->has_chain ? 0.5 : 1.5);
  partial = tally->has_chain && !knobs[KNOB_OVERLAP] ? 0 : partial;
  if (knobs[KNOB_PREFETCH] < 0)
    knobs[KNOB_PREFETCH] = needed + partial > registers_on_offer(model) &&
                           !model->target->register_handover && !tally->needs_copier &&
                           knobs[KNOB_STAGES] > 1;
  tally->spare_registers = registers_on_offer(model) - needed - partial;
  return needed <= registers_on_offer(model) && (!model->is_general || tally->registers <= 100) &&
         !(knobs[KNOB_PREFETCH] && tally->uses_wgmma);
}

// Whether its dots run back to back, from step to step.
static bool is_stream(const Tally *tally) {
  return tally->model->target->wgmma && tally->handovers < tally->rounds / 2;
}

// A result waits in registers if TMA is to store it, else in the shared memory where it is turned.
static bool gains_by_deferring(const Tally *tally) {
  const Model *model = tally->model;
  bool has_room = tally->boxed_stores > 0 ? tally->store_bytes / 4 / model->threads <= tally->spare_registers
                                          : tally->awkward_stores > 0 && tally->stages_stores;
  return has_room && model->choice->knobs[KNOB_PERSISTENT] && tally->uses_wgmma && is_stream(tally) &&
         tally->promoting == 0 && model->target->overlap && !model->is_general;
}

// Turns keep groups of warps out of step. They measure faster in three cases, and slower elsewhere:
// - each group awaits its one dot of a step, to promote the sums;
// - three groups stream dots through a long loop, in which they would drift apart until one starves;
// - two groups alternate dots with other work, and no uneven tile, lazy branch or promotion parts them
// anyway.
static bool gains_by_turns(const Tally *tally, bool is_even) {
  const int *knobs = tally->model->choice->knobs;
  if (!tally->uses_wgmma || knobs[KNOB_RESIDENT] > 1 || knobs[KNOB_STAGES] < 2 || tally->stage_rounds <= 1)
    return false;
  if (is_stream(tally) && tally->promoting > 0)
    return knobs[KNOB_WARPS] > GROUP_WARPS && !tally->waits_within_dots;
  if (is_stream(tally))
    return knobs[KNOB_WARPS] > 2 * GROUP_WARPS && tally->rounds >= LONG_STREAM * tally->handovers;
  if (knobs[KNOB_OVERLAP] && (!is_even || knobs[KNOB_LAZY] || tally->partial_registers > 0))
    return false;
  return knobs[KNOB_WARPS] == 2 * GROUP_WARPS && tally->handovers >= tally->rounds &&
         (tally->specials > 0 || tally->chain_registers > 0) && tally->barriers == 0;
}

// The cycles of a tile for one instruction of each thread.
static double issue_interval(const Tally *tally, double resident) {
  double each = tally->model->choice->knobs[KNOB_WARPS] / (double)SCHEDULERS;
  return fmax(each, 1 / resident) * (ISSUE_INTERVAL + LONE_WARP_INTERVAL / fmax(each * resident, 1));
}

// Dots and the elementwise work between them, which several groups of warps do out of step.
static Demand computing(const Tally *tally, double resident) {
  const int *knobs = tally->model->choice->knobs;
  double groups = knobs[KNOB_WARPS] / (double)GROUP_WARPS,
         lesser = fmin(tally->tensor, tally->shared_traffic);
  // Each scheduler has its own share of the units, which idles if it has no warp.
  double units = tally->tensor * fmax(SCHEDULERS / (knobs[KNOB_WARPS] * resident), 1);
  double dots = fmax(units, tally->shared_traffic) +
                SHARED_CONTENTION * lesser * pow(fmin(tally->shared_traffic / tally->tensor, 1), 4) +
                tally->rounds * ((tally->model->target->wgmma ? DOT_ISSUE : MMA_STEP) +
                                 (tally->multicast > 0 ? MULTICAST_STEP : 0));
  // While one group promotes, the others' dots run.
  dots = fmax(dots, dots / (groups * resident) + tally->promoting / resident) +
         EXPOSED_PROMOTING * tally->promoting;
  double issuing =
             (tally->loop_instructions + STEP_INSTRUCTIONS * tally->rounds) * issue_interval(tally, resident),
         specials = tally->specials * tally->model->threads / SPECIAL_LANES;
  double elementwise = fmax(issuing, specials) + SPECIAL_CONTENTION * fmin(issuing, specials) +
                       tally->handovers * HANDOVER * groups / 2;
  double exposed = groups * resident < 2   ? EXPOSED_ALONE
                   : groups * resident < 3 ? EXPOSED_IN_PAIRS
                                           : EXPOSED_IN_THREES;
  exposed *= knobs[KNOB_OVERLAP] && tally->has_chain  ? EXPOSED_BY_OVERLAP
             : knobs[KNOB_TURNS] && !is_stream(tally) ? EXPOSED_BY_TURNS
                                                      : 1;
  return (Demand){fmax(dots, elementwise) + exposed * fmin(dots, elementwise),
                  dots > elementwise ? "the units that run its dots" : "elementwise work between its dots"};
}

// The cycles in which a block runs no dot: before its loops, after them, and wherever its warps meet.
static double idle_cycles(const Tally *tally, double resident) {
  double storing = tally->boxed_stores * (tally->stages_stores ? BOXED_STORE_BYTE : CRAMPED_STORE_BYTE) +
                   tally->plain_stores * STORE_BYTE + tally->turned_stores * TURNED_POINT +
                   (tally->stages_stores ? 0 : tally->awkward_stores * SCATTERED_POINT) + tally->store_stalls;
  storing *= tally->model->choice->knobs[KNOB_DEFER] ? EXPOSED_BY_DEFERRING : 1;
  return (tally->tile_instructions + MASK_INSTRUCTIONS * tally->masking) * issue_interval(tally, resident) +
         tally->stalls + storing + tally->barriers * DOT_BARRIER + tally->loose_loads * LOOSE_LOAD +
         (tally->doubles_outer ? 0 : FIRST_OPERAND_WAIT) +
         (tally->model->choice->knobs[KNOB_PERSISTENT] ? TILE_START : BLOCK_START);
}

// The cycles that one tile keeps a multiprocessor busy, when so many blocks share it.
static double tile_cycles(const Tally *tally, double resident, const char **limit) {
  const Model *model = tally->model;
  double held = is_stream(tally) ? HELD_BY_STREAM : HELD_BY_STEP;
  double in_flight = fmax(model->choice->knobs[KNOB_STAGES] - held, 0.25) * resident;
  double fetching =
      (tally->moved - tally->multicast) / (DOT_CACHE_RATE * model->target->cache_bytes_per_cycle);
  Demand demands[] = {computing(tally, resident),
                      {fetching, "cache bandwidth"},
                      {tally->copying / resident, "issuing copies"},
                      {tally->stage_rounds * COPY_LATENCY / in_flight, "latency"}};
  Demand busiest = greatest_demand(demands, COUNT_OF(demands), DOT_SHARPNESS);
  double idle = idle_cycles(tally, resident);
  // A lone stage is filled again only when its dots are done.
  idle +=
      model->choice->knobs[KNOB_STAGES] * resident < 2 ? fmax(tally->stage_rounds - 1, 0) * COPY_LATENCY : 0;
  // Another block's dots fill the gaps, but only as far as it has any.
  double cycles = fmax(busiest.us + idle * (resident > 1 ? EXPOSED_ENDS : 1), (busiest.us + idle) / resident);
  *limit = busiest.name;
  cycles *= tally->spare_registers < 0 ? SPILLED_SUMS : 1;
  return cycles + POWER_OF_DOTS * tally->tensor + POWER_OF_SHARED * tally->shared_traffic +
         POWER_OF_CACHE * fetching;
}

void estimate_with_dots(Model *model, Estimate *result) {
  const Target *target = model->target;
  const Survey *survey = model->survey;
  int *knobs = model->choice->knobs;
  bool marks[2 * survey->sites.count], is_even = survey->uneven < 0 || model->trips[survey->uneven] == 1;
  for (int site = 0; site < survey->sites.count; site++) {
    marks[site] = marks[survey->sites.count + site] = false;
    is_even = is_even && !survey->sites.items[site].is_irregular;
  }
  Tally tally = {.model = model, .feeds_dots = marks, .is_innermost = marks + survey->sites.count};
  knobs[KNOB_RESIDENT] = knobs[KNOB_RESIDENT] < 0 ? 1 : knobs[KNOB_RESIDENT];
  double slots = target->processors * knobs[KNOB_RESIDENT];
  if (knobs[KNOB_PERSISTENT] < 0)
    knobs[KNOB_PERSISTENT] = !target->persistence || model->blocks <= slots ? PERSISTENT_NOT
                             : is_even                                      ? PERSISTENT_IN_TURN
                             : model->blocks > 3 * slots                    ? PERSISTENT_QUEUED
                                                                            : PERSISTENT_NOT;
  if (knobs[KNOB_WARPS] > 16 || !tally_dot_kernel(&tally) || !choose_stages(&tally) ||
      !spend_registers(&tally) ||
      (knobs[KNOB_MULTICAST] > 1 && (tally.multicast == 0 || knobs[KNOB_PERSISTENT] == PERSISTENT_QUEUED)))
    return;
  if (knobs[KNOB_LAZY] < 0)
    knobs[KNOB_LAZY] = tally.spared > LAZY_BREAK_EVEN;
  if (knobs[KNOB_TURNS] < 0)
    knobs[KNOB_TURNS] = gains_by_turns(&tally, is_even);
  if (knobs[KNOB_DEFER] < 0)
    knobs[KNOB_DEFER] = gains_by_deferring(&tally);
  double each = model->blocks / target->processors, us = 1 / (DOT_CLOCK * target->cycles_per_us);
  const char *limit = NULL;
  double cycles = tile_cycles(&tally, fmin(knobs[KNOB_RESIDENT], ceil(each)), &limit);
  each = is_even ? ceil(each) : fmax(each + UNEVEN_TAIL, survey->uneven < 0 ? 1 : 2);
  each *= !is_even && knobs[KNOB_PERSISTENT] == PERSISTENT_IN_TURN ? 1 + UNEVEN_IN_TURN : 1;
  Demand demands[] = {
      {each * cycles * us, limit},
      {memory_time(model, slots, &result->bytes) * last_wave_slowing(model, slots), "memory bandwidth"}};
  settle(result, demands, COUNT_OF(demands), DOT_MEMORY_SHARPNESS);
  result->us += POWER_OF_MEMORY * fmin(demands[0].us, demands[1].us);
  result->us += (knobs[KNOB_PERSISTENT] ? BLOCK_START : 0) * us;
  result->us += knobs[KNOB_PERSISTENT] == PERSISTENT_QUEUED ? QUEUE_US : 0;
  result->us += knobs[KNOB_MULTICAST] > 1 ? CLUSTER_US : 0;
  result->operations = model->blocks * tally.operations;
  result->floor_us = model->blocks * tally.floor_cycles / target->processors / target->cycles_per_us;
}
