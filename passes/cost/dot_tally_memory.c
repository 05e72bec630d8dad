// The reads and writes of a kernel with dots: which are copied ahead and how, and how results leave.
#include "passes/cost/dot_tally.h"
#include "passes/machine/machine.h"

#include <math.h>

// Tensor cores take an operand along the sum, or, in 16 bits, along its own side.
static bool copies_directly(const Model *model, const Item *item) {
  if (item->inner < 0 || model->choice->sizes[item->inner] * type_bits(item->tensor->type) < 8 * VECTOR_BYTES)
    return false;
  const Item *dot = item->operand_of < 0 ? NULL : &model->survey->items.items[item->operand_of];
  if (!dot || !is_dot(model, dot))
    return true;
  const Type *types = dot->contraction->types;
  return (types[0] == item->tensor->type || types[1] == item->tensor->type) &&
         !has_axis(dot->batch, item->inner) &&
         (has_axis(dot->along, item->inner) || !dot->contraction->suits_tensor_cores ||
          (type_bits(item->tensor->type) == 16 && model->choice->sizes[item->inner] % 16 == 0));
}

// Of a box: a row is the widest swizzle that divides the tile.
static double row_bytes(const Model *model, const Item *item) {
  return (double)common_divisor(
      larger((int64_t)model->choice->sizes[item->inner] * type_bits(item->tensor->type) / 8, 1), 128);
}

static void tally_staged(Tally *tally, const Item *item, double rounds, bool is_operand) {
  const Model *model = tally->model;
  double points = tile_points(model, item->axes), element = type_bits(item->tensor->type) / 8.0,
         bytes = points * element;
  if (is_operand)
    bytes =
        points *
        fmax(element, type_bits(model->survey->items.items[item->operand_of].contraction->types[0]) / 8.0);
  bool is_direct = copies_directly(model, item), is_inner = tally->is_innermost[item_loop(model, item)];
  double vector = item->inner < 0
                      ? element
                      : fmax(fmin(item->vector_bytes, model->choice->sizes[item->inner] * element), element);
  double vectors = ceil(points * element / vector / (GROUP_WARPS * WARP_SIZE));
  *(is_inner ? &tally->staged_bytes : &tally->fixed_bytes) += bytes;
  tally->outer_bytes += is_inner ? 0 : bytes;
  tally->stage_rounds = is_inner ? fmax(tally->stage_rounds, rounds) : tally->stage_rounds;
  tally->shared_traffic += rounds * bytes / SHARED_BYTES_PER_CYCLE / 2;
  if (is_direct && item->is_box) {
    if (model->choice->knobs[KNOB_MULTICAST] > 1 && !has_axis(item->axes, model->choice->sweep))
      tally->multicast += rounds * moved_bytes(model, item) / 2;
    double row = row_bytes(model, item), rows = points * element / row;
    bool is_scattered = row < 128 && __builtin_popcountll(item->axes & model->tiled) > 2;
    tally->copying += rounds * (BOX_COPY + rows * (BOX_ROW + (is_scattered ? SCATTERED_ROW : 0)));
    tally->stalls += rounds * rows * (row < 64 ? NARROWEST_ROW : row < 128 ? NARROW_ROW : 0);
    tally->needs_copier = true;
  } else {
    bool is_asynchronous = (is_direct || !is_operand) && vector >= 4 && model->target->async_copy;
    double cycles = vectors * (is_asynchronous ? ASYNC_COPY + NARROW_COPY * VECTOR_BYTES / vector
                                               : COPY_THROUGH_THREAD + COPIED_ELEMENT * vector / element);
    tally->copying +=
        rounds * (cycles + (is_asynchronous && !item->is_gather ? 0 : ceil(vectors / 12) * COPY_ROUND_TRIP));
    tally->loop_instructions += rounds * COPY_ISSUE_SHARE * cycles * GROUP_WARPS * WARP_SIZE / model->threads;
    tally->copies_by_thread = true;
    tally->needs_copier = tally->needs_copier || !is_asynchronous || item->is_gather;
  }
  if (!is_operand)
    tally->loop_instructions += rounds * STAGED_READ * anchored_share(tally, item->axes);
}

// The axis that neighbouring lanes hold is the first of a dot's columns.
static bool is_turned(const Tally *tally, const Item *item) {
  const Anchor *anchor = anchor_for(tally, item->axes);
  return anchor && item->inner != anchor->first_column;
}

// Whether one warp holds enough of the axis along which a turned tile is stored to make boxes of it.
static bool warp_holds_rows(const Tally *tally, const Item *item) {
  const Anchor *anchor = anchor_for(tally, item->axes);
  AxisSet inner = axis_bit(item->inner), tiled = tally->model->tiled;
  if ((anchor->sides[0] & tiled) == inner)
    return true;
  double held = anchor->sides[1] & inner ? anchor->each[1] * anchor->lanes[1] /
                                               tile_points(tally->model, anchor->sides[1] & ~inner)
                : anchor->first_row == item->inner ? 16
                                                   : 1;
  return anchor->batch & inner || held * type_bits(item->tensor->type) >= 8 * 32;
}

static void tally_store(Tally *tally, const Item *item, double rounds) {
  const Model *model = tally->model;
  double points = tile_points(model, item->axes), element = type_bits(item->tensor->type) / 8.0;
  bool turns = is_turned(tally, item);
  bool is_boxed = item->is_box && item->inner >= 0 && row_bytes(model, item) >= 32 &&
                  (item->vector_bytes == VECTOR_BYTES || item->tensor->role == TENSOR_INTERMEDIATE) &&
                  (!turns || warp_holds_rows(tally, item));
  tally->store_bytes += points * element;
  tally->turned_stores += turns ? rounds * points : 0;
  if (is_boxed) {
    tally->boxed_stores += rounds * moved_bytes(model, item);
    tally->stalls += rounds * BOXED_STORE_ROW * points * element / row_bytes(model, item);
    return;
  }
  bool is_awkward = turns || item->vector_bytes < 2 * element;
  tally->needs_whole_staging = tally->needs_whole_staging || is_awkward || element < 4;
  tally->awkward_stores += is_awkward ? rounds * used_points(model, item->axes) : 0;
  tally->plain_stores += rounds * moved_bytes(model, item);
  if (item->vector_bytes == VECTOR_BYTES)
    return;
  // Each run of a row that a warp stores at once leaves a sector half written.
  double run = item->inner < 0 ? element : fmin(row_bytes(model, item), WARP_SIZE * item->vector_bytes);
  tally->store_stalls += rounds * points * element * (NARROW_STORE / item->vector_bytes + SPLIT_SECTOR / run);
}

void tally_transfer(Tally *tally, const Item *item, double rounds) {
  const Model *model = tally->model;
  bool is_operand = item->operand_of >= 0 && is_dot(model, &model->survey->items.items[item->operand_of]);
  int loop = item_loop(model, item);
  AxisSet lanes = item->axes & model->tiled;
  if (item->kind == ITEM_READ && !is_operand && lanes & (lanes - 1) && !(lanes & ~item->tangled)) {
    *(loop ? &tally->loop_instructions : &tally->tile_instructions) +=
        rounds * anchored_share(tally, item->axes) * LOOKUP_INSTRUCTIONS;
    return;
  }
  tally->moved += rounds * moved_bytes(model, item);
  if (item->kind == ITEM_WRITE) {
    tally_store(tally, item, rounds);
  } else if (item != tally->kept &&
             (is_operand || (loop > 0 && tally->feeds_dots[loop] && item->axes & model->tiled))) {
    tally_staged(tally, item, rounds, is_operand);
  } else if (item->axes & model->tiled) {
    tally->tile_instructions += rounds * anchored_share(tally, item->axes) * 2;
    tally->loose_loads += rounds;
    tally->stalls += rounds * moved_bytes(model, item) * LOOSE_BYTE;
  } else if (loop > 0 && !tally->feeds_dots[loop] && item->axes & model->survey->sites.items[loop].binds) {
    tally->loose_loads += rounds; // each step waits for its one element, with no dot to run meanwhile
  }
}
