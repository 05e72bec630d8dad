#include "passes/cost/price.h"

#include "ir/nest/schedule.h"

#include <math.h>
#include <string.h>

#define SPECIAL_LANES 16.0 // of a multiprocessor's special-function units
#define USUAL_POINTS 32    // of a thread, in a kernel without dots
#define LARGE_BLOCK 16     // warps; a few registers more then halve the blocks on a multiprocessor
#define MOST_WARPS 64.0
#define MOST_BLOCKS 32.0
#define PROCESSOR_REGISTERS 65536.0

const char *feature_name(int number) {
#define PLAIN(name) #name,
#define BETWEEN(name) #name "_between",
#define OUTSIDE(name) #name "_outside",
  static const char *const names[] = {KERNEL_FEATURES(PLAIN) WORK_FEATURES(BETWEEN) WORK_FEATURES(OUTSIDE)};
  _Static_assert(COUNT_OF(names) * sizeof(double) == sizeof(Features), "each feature is a named double");
  return number < COUNT_OF(names) ? names[number] : NULL;
}

double feature_value(const Features *features, int number) {
  double value;
  memcpy(&value, (const char *)features + (size_t)number * sizeof value, sizeof value);
  return value;
}

typedef struct {
  double cycles;
  const char *name;
} Demand;

typedef struct {
  const Target *target;
  const Rates *rates;
  const Features *features;
  double each;     // tiles for the busiest multiprocessor
  double resident; // tiles that it works on at once; less than 1 if they need a cluster
} Pricer;

// Near the largest, but more where others come close, since no two units overlap perfectly.
static Demand combined(const Demand *demands, int count, double sharpness) {
  Demand most = demands[0];
  for (int i = 1; i < count; i++)
    most = demands[i].cycles > most.cycles ? demands[i] : most;
  float sum = 0;
  for (int i = 0; i < count; i++)
    if (demands[i].cycles > most.cycles / 16)
      sum += powf((float)(demands[i].cycles / most.cycles), (float)sharpness);
  return (Demand){sum > 1 ? most.cycles * powf(sum, (float)(1 / sharpness)) : most.cycles, most.name};
}

double overlapped_launch_us(const Target *target) {
  return (target->card.rates->launch_us - target->card.rates->overlapped_launch_us) /
         (target->early_launch ? 1 : 2);
}

bool streams_dots(const Features *f) {
  return f->wgmma_cycles > 0 && f->awaited_dots < f->dots / 2;
}

static double needed_registers(const Rates *rates, const Features *f) {
  return rates->base_registers + f->live_registers + (f->long_code > 0 ? rates->long_function_registers : 0);
}

double spare_registers(const Target *target, const Features *f) {
  return f->register_limit - needed_registers(target->card.rates, f);
}

// Left to itself, the assembler takes registers for loads in flight too.
static double resident_blocks(const Target *target, const Features *f) {
  const Rates *rates = target->card.rates;
  if (f->resident > 0)
    return f->resident;
  double registers = needed_registers(rates, f) + rates->working_registers * f->working_values +
                     rates->loading_registers * f->loading_words;
  registers = ceil(fmin(registers, f->register_limit) / 8) * 8;
  double by_memory = target->processor_shared_bytes / (f->shared_bytes + 1024),
         by_warps = fmin(PROCESSOR_REGISTERS / WARP_SIZE / registers, MOST_WARPS) / f->warps;
  return fmax(floor(fmin(fmin(by_memory, by_warps), MOST_BLOCKS)), 1);
}

static double instructions(const Rates *rates, const Work *work) {
  return work->arithmetic + work->roundings + rates->wide_instruction * work->wide_arithmetic +
         rates->long_function * work->long_functions + rates->special_instruction * work->specials +
         rates->conversion * work->conversions + rates->global_access * work->global_accesses +
         rates->shared_access * work->shared_accesses + rates->shuffle * work->shuffles +
         rates->branch * work->branches;
}

// What elementwise work asks of each unit. `issued` is its instructions, and any more that it is slowed by.
static Demand elementwise(const Pricer *pricer, const Work *work, double issued, double wavefronts,
                          double sharpness) {
  const Rates *rates = pricer->rates;
  double warps = pricer->features->warps * pricer->features->blocks,
         choices = fmax(pricer->resident * warps / SCHEDULERS, 1);
  Demand demands[] = {
      {issued * fmax(warps / SCHEDULERS, 1 / pricer->resident) *
           (rates->issue + rates->lone_warp_issue / choices),
       "instruction issue"},
      {(work->specials + rates->rounding * work->roundings) * warps * WARP_SIZE / SPECIAL_LANES,
       "special functions"},
      {(work->wavefronts + wavefronts) * warps * rates->wavefront, "loads and stores"},
      {work->cache_bytes * rates->cache_byte / pricer->target->card.cache_bytes_per_cycle,
       "cache bandwidth"}};
  return combined(demands, COUNT_OF(demands), sharpness);
}

static double unit_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  return f->wgmma_cycles + rates->narrow_dot * f->column_cycles +
         f->mma_cycles * (pricer->target->has_slow_mma ? rates->mma_slowing : 1) +
         (rates->fma_slowing + rates->lone_warp_fma * SCHEDULERS / (f->warps * pricer->resident)) *
             f->fma_cycles +
         rates->fma_read * f->fma_reads + rates->fma_conversion * f->fma_conversions;
}

static double dot_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  // Each scheduler has its own share of the units, which idles if it has no warp.
  double units = unit_cycles(pricer), busy = units * fmax(SCHEDULERS / (f->warps * pricer->resident), 1);
  double serving = rates->operand_slowing * f->operand_cycles, balance = fmin(serving / units, 1);
  double cycles = fmax(busy, serving) +
                  rates->shared_contention * fmin(units, serving) * balance * balance * balance +
                  f->dots * rates->dot_issue + f->multicast * f->promotions * rates->multicast_step;
  // While one group promotes, the others' dots run.
  double promoting = f->promotions * rates->promotion_wait + f->promoted_sums * rates->promoted_sum;
  return fmax(cycles, (cycles * GROUP_WARPS / f->warps + promoting) / pricer->resident) +
         rates->exposed_promoting * promoting;
}

static double thread_copy_cycles(const Rates *rates, const Features *f) {
  return rates->async_copy * f->async_vectors + rates->copied_vector * f->copied_vectors +
         rates->scattered_element * f->scattered_elements + rates->copied_line * f->copied_lines;
}

// Dots and the elementwise work between them, which several groups of warps do out of step.
static Demand computing(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  double groups = f->warps / GROUP_WARPS, dots = dot_cycles(pricer);
  double issued = rates->issue_beside_dots * instructions(rates, &f->between) +
                  rates->copy_issue * thread_copy_cycles(rates, f) / groups;
  double handing = f->awaited_dots * rates->group_handover * groups;
  double between = elementwise(pricer, &f->between, issued, 0, 1).cycles + handing;
  double exposed = groups * pricer->resident < 2   ? rates->exposed_alone
                   : groups * pricer->resident < 3 ? rates->exposed_in_pairs
                                                   : rates->exposed_in_threes;
  double hidden = f->overlapped * (1 - rates->exposed_by_overlap);
  Demand demands[] = {{dots + exposed * (1 - hidden) * between, "the units that run its dots"},
                      {elementwise(pricer, &f->between, issued, 0, rates->between_sharpness).cycles + handing,
                       "elementwise work between its dots"}};
  demands[0].name = demands[1].cycles > dots ? demands[1].name : demands[0].name;
  return combined(demands, COUNT_OF(demands), rates->pipeline_sharpness);
}

static Demand steady_part(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  if (f->dots == 0)
    return (Demand){0};
  double streaming = f->wgmma_cycles > 0 ? fmax(1 - 2 * f->awaited_dots / f->dots, 0) : 0;
  double held = streaming * rates->held_by_stream + (1 - streaming) * rates->held_by_step;
  double fetching = f->copied_bytes * rates->copied_byte / pricer->target->card.cache_bytes_per_cycle;
  double copying =
      rates->box_row * f->box_rows + thread_copy_cycles(rates, f) + rates->copy_round_trip * f->round_trips;
  Demand demands[] = {
      computing(pricer),
      {fetching, "cache bandwidth"},
      {copying / pricer->resident, "issuing copies"},
      {rates->empty_row * fmin(f->empty_rows, f->box_rows), "filling the empty rows of its tiles"},
      {f->steps * rates->copy_latency / (fmax(f->stages - held, 0.25) * pricer->resident), "latency"}};
  Demand busiest = combined(demands, COUNT_OF(demands), rates->pipeline_sharpness);
  // A lone stage is filled again only when its dots are done.
  if (f->stages < 2)
    busiest.cycles += (f->steps * rates->lone_stage_wait + fetching) / pricer->resident / pricer->resident;
  busiest.cycles += rates->narrow_row * f->narrow_rows;
  return busiest;
}

// The cycles in which a pipeline stands empty: at the start of a tile, while it is stored, and at barriers.
static double draining_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  double storing = rates->boxed_byte * f->boxed_bytes + rates->boxed_row * f->boxed_rows +
                   rates->box_wait * f->box_waits + rates->stored_byte * f->stored_bytes;
  return storing + rates->barrier_beside_dots * f->barriers + rates->first_operand_wait * f->lone_stages +
         (f->persistence > 0 ? rates->tile_start : rates->block_start);
}

static double waiting_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  // Loads that find no registers wait for those before them.
  double batches = fmax(f->loading_words / (fmax(spare_registers(pricer->target, f), 0) + 16), 1);
  double cold = f->read_bytes > 0 ? f->memory_waits : 0;
  return rates->loose_wait * f->loose_waits +
         batches *
             (rates->memory_wait * cold + rates->cache_wait * (f->cache_waits + f->memory_waits - cold) +
              rates->gather_wait * f->gather_waits) +
         rates->barrier * f->barriers + rates->exchange_wait * f->exchange_waits +
         rates->cluster_barrier * f->cluster_barriers + (f->blocks > 1 ? rates->cluster_start : 0) +
         (f->dots > 0 ? draining_cycles(pricer) : 0);
}

// The cycles of the busiest multiprocessor.
static Demand processor_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  Demand steady = steady_part(pricer);
  double issued = rates->tile_instructions + instructions(rates, &f->outside),
         waves = fmax(pricer->each / fmax(pricer->resident, 1 / f->blocks), 1);
  double alone =
      waiting_cycles(pricer) + issued * fmax(f->warps / SCHEDULERS * rates->issue, rates->warp_issue) +
      rates->lone_transfer * f->outside.cache_bytes / f->blocks / pricer->target->card.cache_bytes_per_cycle;
  // Another block's dots would fill the waits, but tend to stop at the same time.
  double rounds = waves < 4 && f->is_uneven == 0 ? ceil(waves) : waves;
  rounds += (pricer->each - rounds) * rates->exposed_ends * steady.cycles / (steady.cycles + alone);
  Demand units = elementwise(pricer, &f->outside, issued, rates->shared_addition * f->private_additions,
                             rates->sharpness);
  Demand demands[] = {{pricer->each * units.cycles, units.name},
                      {rounds * alone, "latency"},
                      {pricer->each * f->blocks * rates->block_dispatch, "starting blocks"}};
  Demand rest = combined(demands, COUNT_OF(demands), rates->sharpness);
  rest.cycles *= f->ping_pong > 0 ? rates->ends_by_ping_pong : 1;
  rest.cycles *= f->deferred > 0 && f->stored_bytes > 0 ? rates->ends_by_deferring : 1;
  // Blocks that were meant to run side by side gain little by running alone at the end.
  double lacking_tiles = f->is_uneven > 0 ? 0 : ceil(waves) * pricer->resident - pricer->each;
  steady.cycles *= pricer->each + rates->lone_tail * fmax(lacking_tiles, 0);
  double working = f->dots == 0                                  ? rates->pressing_values
                   : streams_dots(f) && f->between.specials == 0 ? 0
                                                                 : rates->pressing_between;
  double lacking = rates->pressing_loads * f->loading_words + working * f->working_values -
                   spare_registers(pricer->target, f);
  return (Demand){(steady.cycles + rest.cycles) * (1 + rates->spill * fmax(lacking, 0)),
                  steady.cycles > rest.cycles ? steady.name : rest.name};
}

static double memory_cycles(const Pricer *pricer) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  double bytes = rates->read_byte * f->read_bytes + rates->written_byte * f->written_bytes +
                 rates->warm_byte * f->warm_bytes + rates->read_run * f->read_runs +
                 rates->written_run * f->written_runs + rates->ragged_byte * f->ragged_bytes +
                 rates->missed_byte * f->missed_bytes;
  bytes += fmin(f->read_bytes + f->written_bytes, rates->dirty_cache * pricer->target->card.cache_bytes);
  return bytes / pricer->target->card.memory_bytes_per_us * pricer->target->card.cycles_per_us;
}

// Blocks that fetch the same bytes lie in both halves of the cache, and the link between those may be slower
// than the memory. Returns the cycles that this adds.
static double crossing_cycles(const Pricer *pricer) {
  const Card *card = &pricer->target->card;
  double read_cycles = pricer->rates->read_byte * card->cycles_per_us / card->memory_bytes_per_us;
  return pricer->features->crossing_bytes * fmax(pricer->rates->crossing_byte - read_cycles, 0);
}

// The clock falls until the power that is drawn is within the card's limit. A short kernel gets by on less.
static double cycles_by_power(const Pricer *pricer, double cycles, double memory) {
  const Rates *rates = pricer->rates;
  const Features *f = pricer->features;
  double tile = rates->power_of_dots * unit_cycles(pricer) + rates->power_of_shared * f->operand_cycles +
                rates->power_of_cache * f->copied_bytes / pricer->target->card.cache_bytes_per_cycle +
                rates->power_of_issue * instructions(rates, &f->between) * f->warps / SCHEDULERS;
  double all = tile * f->tiles / f->processors + rates->power_of_memory * memory;
  return all * cycles / (cycles + rates->burst_us * pricer->target->card.cycles_per_us);
}

static double tiles_of_busiest(const Rates *rates, const Features *f) {
  double each = f->tiles * f->blocks / f->processors;
  if (f->is_uneven == 0)
    return ceil(each) / f->blocks;
  return fmax(each + rates->uneven_tail, f->longest_tile) / f->blocks *
         (f->persistence == PERSISTENT_ROUND_ROBIN ? 1 + rates->uneven_round_robin : 1);
}

static double launching_us(const Target *target, const Features *f) {
  const Rates *rates = target->card.rates;
  return rates->launch_us + rates->code_us * f->code + rates->shared_us * f->shared_bytes +
         rates->first_stage * f->copied_bytes / fmax(f->steps, 1) / target->card.cache_bytes_per_cycle /
             target->card.cycles_per_us +
         (f->persistence > 0 && f->dots > 0 ? rates->block_start / target->card.cycles_per_us : 0) +
         (f->persistence == PERSISTENT_QUEUED ? rates->queue_us : 0) +
         (f->blocks > 1 || f->multicast > 0 ? rates->cluster_us : 0) +
         (f->private_additions > 0 ? rates->private_us : 0);
}

// Unusual choices run a little slower than their counts say, and more so where tiles differ in their work.
static double unusual_slowing(const Rates *rates, const Features *f) {
  if (f->dots == 0)
    return rates->large_share * (f->own_points > USUAL_POINTS) +
           rates->large_block * floor(f->warps / LARGE_BLOCK);
  double slowing =
      rates->odd_side * f->odd_sides + rates->multicast_slowing * f->multicast +
      rates->odd_warps * (f->warps < 2 * GROUP_WARPS ? f->warps != GROUP_WARPS : f->warps / GROUP_WARPS - 2);
  if (f->is_uneven > 0)
    return rates->uneven_oddness * slowing + rates->uneven_span * fmax(f->spanned_axes - 1, 0);
  return slowing + rates->resident_slowing * (f->resident > 1);
}

Price price_of(const Target *target, const Features *f) {
  const Rates *rates = target->card.rates;
  Pricer pricer = {target, rates, f, tiles_of_busiest(rates, f), 0};
  pricer.resident = fmin(resident_blocks(target, f), ceil(f->tiles * f->blocks / f->processors)) / f->blocks;
  double memory = memory_cycles(&pricer);
  Demand demands[] = {processor_cycles(&pricer),
                      {memory + crossing_cycles(&pricer), "memory bandwidth"},
                      {rates->atomic_sector * f->atomic_sectors, "additions onto the same places"}};
  Demand most = combined(demands, COUNT_OF(demands),
                         f->dots > 0 ? rates->streaming_sharpness : rates->memory_sharpness);
  double slowing = 1 + rates->code_slowing * f->code + unusual_slowing(rates, f);
  if (f->dots > 0)
    most = combined((Demand[]){most, {cycles_by_power(&pricer, most.cycles, memory), most.name}}, 2,
                    rates->power_sharpness);
  else
    slowing += rates->last_wave / fmax(pricer.each / pricer.resident, 1) /
               pow(fmax(f->memory_waits, 1), rates->last_wave_steps);
  double us = most.cycles * slowing / target->card.cycles_per_us;
  return (Price){launching_us(target, f) + us, us < rates->launch_us ? "the launch" : most.name};
}
