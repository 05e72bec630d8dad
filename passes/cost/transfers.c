// Counts the loads, copies and stores of machine IR.
#include "passes/cost/tally.h"
#include "passes/machine/access.h"

#include <math.h>
#include <stdlib.h>

#define LOADS_IN_FLIGHT 12 // of a copying thread
#define NEAR 4             // elements along an axis, within which two reads overlap

static const Load *earlier_load(const Tally *tally, const Expr *read, const Layout *layout) {
  for (const Region *region = tally->region; region; region = region->outer)
    EACH (load, region->loads)
      if (load->read == read && values_held(load->layout, read) == values_held(layout, read))
        return load;
  return NULL;
}

// The share of a read that is new to a thread, if it only shifts an earlier one; else more than 1.
static double share_beside_neighbours(Tally *tally, Expr *read, const Layout *layout) {
  double share = 2;
  EACH (load, tally->region->loads) {
    double own = 0;
    for (int axis = 0; axis < read->count && own <= 1 && load->read->tensor == read->tensor; axis++) {
      Expr *subscript = read->operands[axis], *other = load->read->operands[axis];
      Expr *shift = subscript == other ? NULL : expr_subtract(tally->context, subscript, other);
      if (shift)
        own = shift->op == OP_CONSTANT && llabs(shift->integer) <= NEAR
                  ? fmax(own, 1 / values_held(layout, subscript))
                  : 2;
    }
    share = own > 0 ? fmin(share, own) : share;
  }
  return share;
}

// LLVM merges loads that repeat, so such a value waits in registers.
void count_load(Tally *tally, Expr *read, const Layout *layout) {
  Region *region = tally->region;
  const Load *earlier = earlier_load(tally, read, layout);
  Pattern found = earlier ? earlier->pattern : probe_access(&tally->flow, read, layout, true);
  double words = found.instructions * fmax(found.vector_bytes / 4, 1);
  double kept = (words + fmax(found.elements, words)) / 2; // some as loaded, and some widened
  if (earlier) {
    value_read(&tally->liveness, read, kept);
    return;
  }
  value_written(&tally->liveness, read, kept);
  double fresh = share_beside_neighbours(tally, read, layout), share = fmin(fresh, 1);
  PUSH(tally->context, region->loads, (Load){read, layout, found});
  bool is_small = tensor_typical_bytes(tally->flow.geometry->setting, read->tensor) < SMALL_TENSOR_BYTES;
  double active = found.is_gather && region->runs > 1 ? segment_share(tally->flow.geometry) : 1;
  count_work(tally, (Work){.global_accesses = share * found.instructions,
                           .conversions = type_bits(read->tensor->type) < 32 ? share * found.elements : 0,
                           .wavefronts = active * share * found.instructions * found.lines,
                           .cache_bytes = active * found.tile_bytes * (fresh > 1 ? 1 : share / 2)});
  // A step that reads within the sectors of the step before finds them in the cache.
  bool is_cached = is_small || table_get(&tally->loaded, read->tensor) ||
                   (found.tile_bytes <= 2 * SECTOR_BYTES && region->runs > 1);
  region->waits[!is_cached] = 1;
  region->waits[2] = fmax(region->waits[2], found.is_gather && !is_small);
  region->loading_words += share * words * (is_small ? 0.25 : 1);
}

void await_loads(Tally *tally) {
  Region *region = tally->region;
  Features *features = tally->features;
  if (region->work == &features->between) {
    features->loose_waits += region->runs * (fmax(region->waits[0], region->waits[1]) + region->waits[2]);
  } else {
    features->memory_waits += region->runs * region->waits[1];
    features->cache_waits += region->runs * region->waits[0] * (1 - region->waits[1]);
    features->gather_waits += region->runs * region->waits[2];
  }
  features->loading_words = fmax(features->loading_words, region->loading_words);
  region->waits[0] = region->waits[1] = region->waits[2] = region->loading_words = 0;
  EACH (load, region->loads)
    table_set(tally->context, &tally->loaded, load->read->tensor, load->read);
}

void count_shared_access(Tally *tally, const Expr *read, const Layout *layout) {
  const Tile *tile = tile_read_by(read);
  double element = type_bits(tile->tensor.type) / 8.0, values = values_held(layout, read), run = 1, lanes = 1;
  EACH (digit, layout->digits) {
    if (digit->holder == HOLDER_REGISTER && digit->stride == 1 && tile->shared->runs.count &&
        digit->axis == read->operands[exprs_find(tile->axes, tile->shared->runs.items[0].axis)])
      run = fmin(digit->size, VECTOR_BYTES / element);
    lanes *= digit->holder == HOLDER_LANE && expr_uses(read, digit->axis) ? digit->size : 1;
  }
  count_work(tally, (Work){.shared_accesses = values / run,
                           .conversions = element < 4 && tile->read->kind == KIND_FLOAT ? values / 2 : 0,
                           .wavefronts = values / run * ceil(lanes * run * element / LINE_BYTES)});
}

static double row_bytes(const Boxes *boxes, Type type) {
  return boxes->layout->runs.items[0].size * type_bits(type) / 8.0;
}

static bool copies_along_rows(const Statement *s) {
  const SharedLayout *shared = s->target->shared;
  return !shared->runs.count || shared->runs.items[0].axis == s->layout->digits.items[0].axis;
}

// cp.async moves whole words as they are, and only along the rows of shared memory.
static bool copies_asynchronously(const Tally *tally, const Statement *s, Pattern found) {
  Type type = copied_read(s)->tensor->type;
  return tally->kernel->target->async_copy && found.vector_bytes >= 4 && type == s->target->tensor.type &&
         (type_bits(type) >= 32 || copies_along_rows(s));
}

void count_copy(Tally *tally, const Statement *s) {
  Features *features = tally->features;
  Expr *read = copied_read(s);
  Pattern found = probe_access(&tally->flow, read, s->assign.boxes ? NULL : s->layout, false);
  double runs = tally->region->runs, bytes = tile_bytes(s->target);
  features->copied_bytes += runs * found.tile_bytes / (s->target->ring->is_multicast ? 2 : 1);
  features->operand_cycles += runs * bytes / SHARED_BYTES_PER_CYCLE / 2;
  if (s->assign.boxes) {
    double row = row_bytes(s->assign.boxes, read->tensor->type);
    features->box_rows += runs * bytes / row;
    features->narrow_rows += runs * bytes / row * fmax(LINE_BYTES - row, 0) / (LINE_BYTES / 2.0);
    return;
  }
  bool is_asynchronous = copies_asynchronously(tally, s, found);
  double values = layout_registers(s->layout),
         vectors = fmax(found.instructions, values * type_bits(read->tensor->type) / 8 / VECTOR_BYTES);
  *(is_asynchronous ? &features->async_vectors : &features->copied_vectors) += runs * vectors;
  features->scattered_elements += copies_along_rows(s) ? 0 : runs * values;
  features->copied_lines += runs * found.instructions * found.lines;
  features->round_trips += runs * ceil(vectors / LOADS_IN_FLIGHT) * (!is_asynchronous + found.is_gather);
}

static void count_boxed_store(Tally *tally, const Statement *s, Pattern found) {
  Features *features = tally->features;
  Type type = s->store.destination->tensor->type;
  double runs = tally->region->runs, bytes = axes_size(s->store.axes) * type_bits(type) / 8.0;
  features->boxed_bytes += runs * found.tile_bytes;
  features->boxed_rows += runs * bytes / row_bytes(s->store.boxes, type);
  count_work(tally, (Work){.global_accesses = s->store.by_lanes ? found.instructions / 4 : 0});
  features->box_waits += s->store.by_lanes ? 0 : runs * fmax(bytes / tile_bytes(s->scratch) - 1, 0);
  count_work(tally, (Work){.shared_accesses = found.instructions / 2});
}

void count_store(Tally *tally, const Statement *s) {
  const Tensor *tensor = s->store.destination->tensor;
  if (tensor->complaint)
    return;
  Pattern found = probe_access(&tally->flow, s->store.destination, s->layout, false);
  double runs = tally->region->runs, warps = 1;
  count_work(tally, (Work){.roundings = type_bits(tensor->type) < 32 ? found.elements / 2 : 0});
  if (s->store.boxes) {
    count_boxed_store(tally, s, found);
    return;
  }
  EACH (digit, s->layout->digits)
    warps *= digit->holder == HOLDER_WARP ? digit->size : 1;
  // Every instruction sends its sectors to the cache, however little of them it writes.
  double instructions =
             s->store.adds && tensor->type != TYPE_F32 ? layout_registers(s->layout) : found.instructions,
         sectors = warps * instructions * found.sectors;
  // Each lone half byte is swapped into its word, for which eight threads contend.
  if (found.vector_bytes < 1) {
    instructions *= 8;
    sectors *= 8;
  }
  // Two keys that the probe tries may well be alike after a search or a clamp, though a warp's are not.
  const Item *scatter = tally->flow.geometry->survey->scatter;
  if (s->store.adds && scatter->is_gather && scatter->inner < 0)
    sectors = fmax(sectors, used_points(tally->flow.geometry, scatter->axes));
  if (s->store.adds)
    count_additions(tally->flow.geometry, tensor, runs * sectors, runs * instructions, tally->features);
  if (has_private_sums(s) && (!s->store.has_tags || tensor->is_safeguard)) {
    count_work(tally, (Work){.global_accesses = instructions});
    return;
  }
  tally->features->stored_bytes += runs * sectors * SECTOR_BYTES;
  count_work(tally, (Work){.global_accesses = instructions,
                           .wavefronts = instructions * found.lines,
                           .cache_bytes = sectors * SECTOR_BYTES});
}
