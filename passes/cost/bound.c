#include "passes/cost/bound.h"

#include "passes/cost/price.h"
#include "passes/cost/selection.h"
#include "passes/cost/work.h"
#include "passes/machine/access.h"
#include "passes/tile/contraction.h"

#include <math.h>

#define MOST_VALUES 256 // of a thread, in one statement
// The variant that assumes nothing should be quick to compile.
#define MOST_GENERAL_VALUES 16
#define MOST_GENERAL_SUMS 100

typedef struct {
  const Geometry *geometry;
  Features *features;
  double threads;
  AxisSet rows;                    // of the latest dot
  double kept;                     // registers for a read that is used again
  double stage_bytes, fixed_bytes; // of shared memory
  double waits[MOST_SITES];        // for the loads of each loop
} Guess;

static double share_of(const Guess *guess, AxisSet axes) {
  return fmax(tile_points(guess->geometry, axes) / guess->threads, 1);
}

static bool guess_dot(Guess *guess, const Item *item, double rounds) {
  const Geometry *geometry = guess->geometry;
  const Contraction *contraction = item->contraction;
  int rows = geometry->with.swap && !contraction->is_chained;
  if (tile_points(geometry, item->axes) > 1 << 24)
    return false;
  guess->rows = item->own[rows];
  DotWork dot = {.size = {(int)tile_points(geometry, item->own[rows]),
                          (int)tile_points(geometry, item->own[!rows]),
                          (int)tile_points(geometry, item->along), type_bits(contraction->types[rows]),
                          contraction->suits_tensor_cores, type_kind(contraction->sum_type) != KIND_FLOAT,
                          item->is_computed[rows]},
                 .batch = (int)tile_points(geometry, item->batch),
                 .sum_type = contraction->sum_type,
                 .holds_rows = item->is_computed[rows],
                 .is_computed = item->is_computed[0] || item->is_computed[1]};
  DotShape shape = {.run = promoted_run(contraction, dot.size.depth, item->along & ~geometry->whole)};
  fit_unit(geometry->setting->target, geometry->with.warps, dot.size, &shape);
  // Scores must have the same bits in every kernel (fuse/steady.c).
  if (geometry->setting->has_steady_scores && !contraction->is_chained && contraction->suits_tensor_cores &&
      shape.unit == UNIT_FMA)
    return false;
  dot.shape = &shape;
  dot.is_awaited = dot.is_computed || !(item->along & ~geometry->whole);
  Features *features = guess->features;
  double extra = count_dot(geometry->setting->target, dot, rounds, features);
  features->live_registers +=
      (contraction->is_chained ? 0 : extra) +
      share_of(guess, item->axes & ~item->along) * type_bits(contraction->sum_type) / 32;
  features->overlapped += contraction->is_chained && shape.unit == UNIT_WGMMA && features->overlapped == 0;
  for (int side = 0; side < 2; side++) {
    double share = item->is_computed[side] ? share_of(guess, item->axes & ~item->own[!side]) : 0;
    features->between.roundings += rounds * share * (side == rows ? 0.5 * shape.column_ways : 1);
    features->live_registers += side == rows ? share * dot.size.bits / 64 : 0;
    features->barriers +=
        share > 0 && (side != rows || (contraction->is_chained && shape.column_ways > 1)) ? rounds : 0;
  }
  return instruction_fits(geometry->setting->target, geometry->with.warps, geometry->with.resident, &shape,
                          dot.size.columns);
}

static void guess_copy(Guess *guess, const Item *item, double rounds) {
  const Geometry *geometry = guess->geometry;
  Features *features = guess->features;
  double element = type_bits(item->tensor->type) / 8.0,
         points = tile_points(geometry, item->axes & ~item->coarse);
  double run = item->inner < 0 ? element : geometry->choice->sizes[item->inner] * element;
  bool is_halved = geometry->with.multicast > 1 && !has_axis(item->axes, geometry->sweep);
  *(item_loop(geometry, item) ? &guess->stage_bytes : &guess->fixed_bytes) += points * element;
  features->steps = fmax(features->steps, rounds);
  features->multicast = fmax(features->multicast, is_halved);
  features->copied_bytes += rounds * moved_bytes(geometry, item) / (is_halved ? 2 : 1);
  features->operand_cycles += rounds * points * element / SHARED_BYTES_PER_CYCLE / 2;
  double vector = fmax(fmin(run, item->copy_bytes), element),
         vectors = ceil(points * element / vector / (GROUP_WARPS * WARP_SIZE));
  if (vector == VECTOR_BYTES && geometry->setting->target->tma && !(item->gathered & geometry->tiled))
    features->box_rows += rounds * points * element / fmin(run, LINE_BYTES);
  else
    *(vector < 4 ? &features->copied_vectors : &features->async_vectors) += rounds * vectors;
}

// The values of an access in a thread. Its windows overlap only along one axis, on which it holds a run.
static double values_of(const Guess *guess, const Item *item) {
  const Geometry *geometry = guess->geometry;
  double held = fmax(share_of(guess, item->axes & geometry->survey->written) / geometry->with.vector, 1),
         share = 1;
  EACH_AXIS (axis, item->window) {
    int partner = item->partners[axis],
        sizes[] = {geometry->choice->sizes[axis], geometry->choice->sizes[partner]};
    int is_partner_written = has_axis(geometry->survey->written, partner);
    double run = fmin(held, sizes[is_partner_written]), width = sizes[!is_partner_written];
    share = fmin(share, (run + width - 1) / (run * width));
  }
  return fmax(share * share_of(guess, item->axes & ~item->coarse) / (item->halo >= 0 ? 2 : 1), 1);
}

static void guess_access(Guess *guess, const Item *item, double rounds, Work *work) {
  const Geometry *geometry = guess->geometry;
  Features *features = guess->features;
  double element = type_bits(item->tensor->type) / 8.0, bytes = moved_bytes(geometry, item);
  double share = values_of(guess, item);
  double run = run_points(geometry, item), steps = steps_at_once(geometry, item);
  bool runs_along_steps = item->inner >= 0 && has_axis(geometry->survey->single, item->inner);
  double held = fmin(item->inner || geometry->dotted ? run : fmin(run, geometry->with.vector), share);
  double vector = fmin(runs_along_steps ? run : held, fmax(item->vector_bytes / element, 1));
  work->conversions += element < 4 ? rounds * share : 0;
  if (item->kind == ITEM_WRITE && geometry->dotted && vector * element == VECTOR_BYTES) {
    features->boxed_bytes += rounds * bytes;
    return;
  }
  if (item == geometry->survey->scatter)
    count_additions(geometry, item->tensor, rounds * bytes / SECTOR_BYTES, rounds * share, features);
  if (item == geometry->survey->scatter && geometry->with.private_sums &&
      (!tags_private_sums(geometry) || item->tensor->is_safeguard))
    return;
  work->global_accesses += rounds * share / vector;
  work->cache_bytes += rounds * bytes;
  work->wavefronts +=
      rounds * fmax(bytes * WARP_SIZE / guess->threads / fmin(fmax(run * element, SECTOR_BYTES), LINE_BYTES),
                    share / vector);
  features->code += 4 * share / vector;
  if (item->kind == ITEM_WRITE) {
    features->stored_bytes += rounds * bytes;
    return;
  }
  features->loading_words += steps * share / vector * fmax(vector * element / 4, 1);
  features->gather_waits += item->is_gather ? rounds : 0;
  double *waits = &guess->waits[item_loop(geometry, item)];
  *waits = fmax(*waits, rounds / steps * (item->window || item->tensor_bytes < SMALL_TENSOR_BYTES ? 0.4 : 1));
}

// Among so many threads an item's terms are divided. They go first along the innermost axis, and then along
// those that need no exchange.
static double threads_along(const Guess *guess, const Item *item) {
  const Geometry *geometry = guess->geometry;
  double apart = tile_points(geometry, item->axes & ~item->along);
  int first = __builtin_ctzll((item->axes & geometry->tiled) | axis_bit(MOST_AXES - 1));
  double vectors = fmax(geometry->choice->sizes[first] / (double)geometry->with.vector, 1), ways = 0;
  if (geometry->dotted) // four lanes share a row of a dot's sums
    ways = item->along & guess->rows ? guess->threads / 4 : 4;
  else if (has_axis(item->along, first))
    ways = fmax(fmin(vectors, WARP_SIZE), guess->threads / apart);
  else
    ways = guess->threads / fmin(guess->threads, apart * vectors / geometry->choice->sizes[first]);
  return fmin(ways, tile_points(geometry, item->along));
}

static SelectionSize selection_size(const Guess *guess, const Item *item) {
  const Geometry *geometry = guess->geometry;
  double ways = fmax(threads_along(guess, item), 1), lanes = fmin(ways, WARP_SIZE),
         warps = geometry->with.warps;
  double rows = tile_points(geometry, item->axes & ~item->along), ranks = tile_points(geometry, item->ranks);
  bool is_shared = ways > WARP_SIZE || rows < warps || (geometry->dotted && item->along & guess->rows);
  return (SelectionSize){item->key_bits,
                         {ceil(tile_points(geometry, item->along) / ways), lanes, ways / lanes},
                         rows,
                         fmax(rows * ways / guess->threads, 1),
                         warps,
                         is_shared ? warps : 1,
                         used_points(geometry, item->ranks),
                         sieve_capacity((int)ranks, (int)rows, (int)warps, item->key_bits),
                         geometry->rounds[item->site] /
                             geometry->rounds[geometry->survey->sites.items[item->site].parent]};
}

static bool guess_selection(Guess *guess, const Item *item, double rounds) {
  const Geometry *geometry = guess->geometry;
  if (geometry->with.blocks > 1 || (!item->bins && tile_points(geometry, item->ranks) > MOST_RANKS) ||
      tile_points(geometry, item->axes) > MOST_VALUES * guess->threads)
    return false;
  SelectionSize size = selection_size(guess, item);
  bool is_whole = !(item->along & ~geometry->whole);
  SelectionWork found = item->bins ? counting_work(size.ways[HOLDER_REGISTER], size.warps, item->bins)
                        : is_whole ? sorting_work(&size)
                                   : sieving_work(&size);
  double bytes = size.rows * tile_points(geometry, item->ranks) * key_bytes(size.bits) +
                 (is_whole ? 0 : sieve_bytes((int)size.capacity, (int)size.rows, size.bits));
  if (item->bins)
    bytes = counting_bytes((int)tile_points(geometry, item->along), item->moved_bits, geometry->with.warps);
  add_selection_work(&found, rounds / size.steps, guess->features);
  guess->features->live_registers += found.registers;
  guess->features->shared_bytes += bytes;
  return !is_whole || size.ways[HOLDER_REGISTER] <= (item->bins ? TERMS_OF_A_WARP / WARP_SIZE : MOST_SORTED);
}

static void guess_exchange(Guess *guess, const Item *item, double rounds, Work *work) {
  const Geometry *geometry = guess->geometry;
  Features *features = guess->features;
  double apart = tile_points(geometry, item->axes & ~item->along), ways = threads_along(guess, item);
  double results = fmax(apart * ways / guess->threads, 1), steps = log2(fmin(ways, WARP_SIZE));
  if (item->kind == ITEM_SCAN)
    results = fmax(results, share_of(guess, item->axes) / geometry->with.vector);
  else if (!item->is_pivot)
    rounds *=
        geometry->rounds[geometry->survey->sites.items[item->site].parent] / geometry->rounds[item->site];
  work->shuffles += rounds * results * (steps + (ways > WARP_SIZE ? 2 : 0));
  features->live_registers +=
      item->kind == ITEM_SCAN && ways > 1 ? results + share_of(guess, item->axes) : results;
  if (ways > WARP_SIZE)
    *(ways > geometry->with.warps * WARP_SIZE ? &features->cluster_barriers : &features->barriers) += rounds;
}

static bool guess_item(Guess *guess, const Item *item) {
  const Geometry *geometry = guess->geometry;
  Features *features = guess->features;
  double rounds = item_rounds(geometry, item), share = share_of(guess, item->axes);
  if (rounds == 0) {
    if (item->kind == ITEM_READ && !geometry->dotted)
      guess->kept = fmax(guess->kept, share * (type_bits(item->tensor->type) + 32) / 64);
    return true;
  }
  if (item->kind == ITEM_READ && !geometry->dotted && item->uses & geometry->survey->carried & ~item->axes &&
      !item_loop(geometry, item))
    features->live_registers += share;
  if (is_dot(geometry, item))
    return guess_dot(guess, item, rounds);
  if (item->kind == ITEM_SELECT)
    return guess_selection(guess, item, rounds);
  bool is_looped = item_loop(geometry, item) > 0;
  Work *work = geometry->dotted && is_looped ? &features->between : &features->outside;
  bool is_operand =
      item->operand_of >= 0 && is_dot(geometry, &geometry->survey->items.items[item->operand_of]);
  if (is_operand ||
      (item->kind == ITEM_READ && geometry->dotted && is_looped && item->axes & geometry->tiled))
    guess_copy(guess, item, rounds);
  else if (item->tensor)
    guess_access(guess, item, rounds, work);
  if (is_operand)
    return true;
  if (item->kind == ITEM_REDUCE || item->kind == ITEM_SCAN)
    guess_exchange(guess, item, rounds, work);
  add_work(work, &item->work, rounds * share);
  features->code += share * work_instructions(&item->work);
  features->long_code += share * item->work.long_functions;
  features->working_values =
      fmax(features->working_values,
           share_of(guess, item->axes & ~(geometry->survey->windowed & geometry->survey->reduced)));
  bool is_general =
      !geometry->setting->memory->assumes_layout && !geometry->dotted && !geometry->survey->whole;
  return share <= (is_general ? MOST_GENERAL_VALUES : geometry->dotted ? MOST_VALUES : 2 * MOST_VALUES);
}

bool guess_features(const Geometry *geometry, Features *features) {
  const Target *target = geometry->setting->target;
  const Parameters *with = &geometry->with;
  Guess guess;
  guess.geometry = geometry;
  guess.features = features;
  guess.rows = 0;
  guess.threads = with->warps * with->blocks * WARP_SIZE;
  guess.kept = guess.stage_bytes = guess.fixed_bytes = 0;
  for (int site = 0; site < geometry->survey->sites.count; site++)
    guess.waits[site] = 0;
  EACH (item, geometry->survey->items)
    if (!guess_item(&guess, item))
      return false;
  for (int site = 0; site < geometry->survey->sites.count; site++) {
    Work *work = geometry->dotted ? &features->between : &features->outside;
    work->branches +=
        geometry->survey->sites.items[site].binds & ~geometry->whole ? geometry->rounds[site] : 0;
    features->memory_waits += guess.waits[site];
  }
  features->live_registers += guess.kept;
  EACH (state, geometry->survey->states)
    features->live_registers += share_of(&guess, *state);
  if (guess.stage_bytes == 0) {
    guess.stage_bytes = guess.fixed_bytes;
    guess.fixed_bytes = 0;
  }
  double room = shared_budget(target, with->resident) - guess.fixed_bytes - features->shared_bytes;
  features->stages = fmin(floor(room / fmax(guess.stage_bytes, 1)), MOST_STAGES);
  features->resident = geometry->dotted || with->persistent ? with->resident : 0;
  features->register_limit =
      register_budget(target, with->warps, with->resident, geometry->dotted && target->register_handover);
  return features->stages >= 1 &&
         features->live_registers < features->register_limit * (geometry->dotted ? 1 : 2) &&
         (with->multicast == 1 || features->multicast > 0) &&
         (geometry->setting->memory->assumes_layout || features->live_registers <= MOST_GENERAL_SUMS);
}
