#include "passes/cost/dot_tally.h"

#include "passes/machine/machine.h"
#include "passes/tile/dot_types.h"

#include <math.h>

// In so many steps over data in no order, half leave all of a warp's running maxima as they were.
#define STEPS_TO_SETTLE 62

// An operand that lies along its own side puts that axis first; else they go in memory order.
static int first_of_side(const Model *model, AxisSet side) {
  side &= model->tiled;
  EACH (item, model->survey->items)
    if (side & (side - 1) && item->operand_of >= 0 && item->inner >= 0 && has_axis(side, item->inner) &&
        model->choice->sizes[item->inner] % 16 == 0)
      return item->inner;
  return side ? __builtin_ctzll(side) : -1;
}

static void add_anchor(Tally *tally, Anchor anchor) {
  anchor.first_row = first_of_side(tally->model, anchor.sides[0]);
  anchor.first_column = first_of_side(tally->model, anchor.sides[1]);
  for (int side = 0; side < 2; side++)
    anchor.each[side] =
        tile_points(tally->model, anchor.sides[side]) / anchor.lanes[side] / anchor.warps[side];
  if (tally->anchor_count < MOST_ANCHORS)
    tally->anchors[tally->anchor_count++] = anchor;
}

const Anchor *anchor_for(const Tally *tally, AxisSet axes) {
  for (const Anchor *anchor = tally->anchors; anchor < tally->anchors + tally->anchor_count; anchor++)
    if (!(axes & tally->model->tiled & ~(anchor->sides[0] | anchor->sides[1] | anchor->batch)))
      return anchor;
  return NULL;
}

double anchored_share(const Tally *tally, AxisSet axes) {
  const Model *model = tally->model;
  const Anchor *anchor = anchor_for(tally, axes);
  if (!anchor)
    return fmax(tile_points(model, axes) / model->threads, 1);
  double share = tile_points(model, axes & anchor->batch);
  for (int side = 0; side < 2; side++)
    share *= fmin(anchor->each[side], tile_points(model, axes & anchor->sides[side]));
  return share;
}

// A tile that is not a power of two divides among the threads only where it stands alone on a side, or leads
// the columns.
static bool side_divides(const Model *model, AxisSet axes, bool is_columns) {
  axes &= model->tiled;
  int first = first_of_side(model, axes);
  if (!(axes & (axes - 1)))
    return true;
  int points = (int)tile_points(
      model, is_columns && model->choice->sizes[first] % 16 == 0 ? axes & ~axis_bit(first) : axes);
  return !(points & (points - 1));
}

static bool is_swapped(const Model *model, const Item *item) {
  return model->choice->knobs[KNOB_SWAP] && !item->contraction->is_chained;
}

static bool has_computed_rows(const Model *model) {
  EACH (item, model->survey->items)
    if (is_dot(model, item) && item->is_computed[is_swapped(model, item)])
      return true;
  return false;
}

// A thread holds its `share` of an operand until the largest value of each row is known. In a dot's fragments
// four lanes hold a row; elsewhere its maximum and its scale pass through shared memory.
static void tally_scaling(Tally *tally, const Item *item, double share, bool in_registers) {
  double rounds = item_rounds(tally->model, item),
         rows = ceil(4 * share / tile_points(tally->model, item->along));
  tally->loop_instructions += rounds * (2 * share + SCALED_ROW_INSTRUCTIONS * rows);
  tally->registers += 2 * rows + (in_registers && item->contraction->is_chained ? 0 : share);
  tally->barriers += in_registers ? 0 : 2 * rounds;
}

static void tally_computed_operand(Tally *tally, const Item *item, int side, DotSize size,
                                   const DotShape *shape) {
  const Model *model = tally->model;
  double points = tile_points(model, item->own[side ^ is_swapped(model, item)] | item->along | item->batch),
         rounds = item_rounds(model, item);
  double bytes = points * type_bits(item->contraction->types[side ^ is_swapped(model, item)]) / 8;
  bool is_chained = item->contraction->is_chained;
  bool in_registers = side == 0 && shape->unit != UNIT_FMA && !(is_chained && shape->column_ways > 1);
  double trading = is_chained && size.bits != 16 && !(size.bits == 8 && model->target->matrix_stores)
                       ? TRADE_INSTRUCTIONS * size.bits / 8.0
                       : 0;
  tally->loop_instructions += rounds * points / model->threads *
                              (in_registers ? (CHAIN_INSTRUCTIONS + trading) * shape->column_ways : 1.5);
  if (item->contraction->is_scaled[side ^ is_swapped(model, item)])
    tally_scaling(tally, item, points / model->threads * (in_registers ? shape->column_ways : 1),
                  in_registers);
  if (in_registers) {
    int row_warps = model->threads / WARP_SIZE / shape->column_ways;
    add_anchor(tally, (Anchor){{item->own[is_swapped(model, item)], item->along},
                               item->batch,
                               .lanes = {8, 4},
                               .warps = {row_warps, 1}});
    tally->chain_registers += bytes / 4 / model->threads * shape->column_ways;
    tally->has_chain = tally->has_chain || item->contraction->is_chained;
    return;
  }
  tally->fixed_bytes += bytes;
  tally->barriers += rounds;
}

static bool keep_rows(Tally *tally, const Item *dot, DotSize size, const DotShape *shape) {
  const Model *model = tally->model;
  size.rows *= (int)tile_points(model, dot->batch);
  EACH (item, model->survey->items)
    if (item->operand_of == dot - model->survey->items.items &&
        item->axes & dot->own[is_swapped(model, dot)] && item_loop(model, item) != item_loop(model, dot) &&
        keeps_rows_in_registers(shape, size)) {
      tally->kept = item;
      tally->registers += (double)size.rows / shape->row_ways * size.depth * size.bits / 32 / WARP_SIZE;
      return true;
    }
  return false;
}

// The work of the units that run a dot, and of the shared memory that feeds them.
static void tally_units(Tally *tally, const Item *item, DotSize size, const DotShape *shape) {
  const Model *model = tally->model;
  const Target *target = model->target;
  double rounds = item_rounds(model, item), macs = rounds * tile_points(model, item->axes),
         bytes = size.bits / 8.0;
  double rows = (double)size.rows / shape->row_ways, columns = (double)size.columns / shape->column_ways;
  double scalar_rate = model->is_double || size.is_integer ? target->double_macs : SCHEDULERS * WARP_SIZE;
  double peak = item->contraction->suits_tensor_cores ? target->tensor_macs * 2 / bytes : scalar_rate;
  tally->operations += 2 * rounds * used_points(model, item->axes);
  tally->floor_cycles += rounds * used_points(model, item->axes) / peak;
  if (shape->unit == UNIT_FMA) {
    tally->tensor += macs / scalar_rate *
                     (FMA_OVERHEAD + (4 / rows + 8 / columns) * (bytes < 4 ? FMA_NARROW_READ : FMA_READ));
    tally->shared_traffic += macs / WARP_SIZE * (4 / rows + 8 / columns) * bytes / 8;
    tally->registers += (rows / 4 + columns / 8) * bytes;
    return;
  }
  bool holds_rows = item->is_computed[is_swapped(model, item)] || keep_rows(tally, item, size, shape);
  double reads = (holds_rows ? 0 : 1 / columns) + 1 / (shape->unit == UNIT_WGMMA ? 64 : rows);
  tally->tensor += macs / peak *
                   (shape->unit == UNIT_WGMMA
                        ? 1 + NARROW_DOT / columns + (size.columns & (size.columns - 1) ? ODD_DOT : 0)
                    : target->sm >= 90 ? MMA_SLOWNESS
                                       : 1);
  tally->shared_traffic += macs * reads * bytes / SHARED_BYTES_PER_CYCLE;
  tally->registers += shape->unit == UNIT_MMA ? rows / 4 : 0;
}

// Where operands are computed, promoting is more elementwise work, but for what a repair does anyway. In a
// stream of dots it only keeps a group of warps from its next dot.
static void tally_promotion(Tally *tally, const Item *item, DotSize size, const DotShape *shape) {
  const Model *model = tally->model;
  const Contraction *contraction = item->contraction;
  if (!shape->run)
    return;
  int rows = size.rows * (int)tile_points(model, item->batch),
      slices = dot_slices(shape, rows, size.columns, contraction->sum_type);
  double share = (double)rows * size.columns / model->threads, runs = ceil((double)size.depth / shape->run);
  double promotions = item_rounds(model, item) * runs, additions = share * (size.is_integer ? 3 : 1);
  tally->partial_registers = fmax(tally->partial_registers, share / slices);
  tally->waits_within_dots |= runs * slices > 1;
  if (item->is_computed[0] || item->is_computed[1] || shape->unit != UNIT_WGMMA)
    tally->loop_instructions += (promotions - (item->is_repaired ? item_rounds(model, item) : 0)) * additions;
  else
    tally->promoting += promotions * (PROMOTION_WAIT + PROMOTED_SUM * additions);
}

static void tally_sums(Tally *tally, const Item *item, const DotShape *shape) {
  const Model *model = tally->model;
  double rounds = item_rounds(model, item);
  AxisSet kept = item->axes & ~item->along;
  tally->registers += tile_points(model, kept) / model->threads * type_bits(item->contraction->sum_type) / 32;
  tally->rounds += rounds;
  if (item->is_repaired && rounds > 1 && !shape->run)
    tally->spared += anchored_share(tally, kept) * rounds / (rounds + STEPS_TO_SETTLE);
  tally->handovers += !(item->along & ~model->whole) || item->is_computed[0] || item->is_computed[1]
                          ? rounds
                          : model->rounds[model->survey->sites.items[item->site].parent];
}

static bool tally_dot(Tally *tally, const Item *item) {
  const Model *model = tally->model;
  const Target *target = model->target;
  int swap = is_swapped(model, item), warps = model->threads / WARP_SIZE;
  const Contraction *contraction = item->contraction;
  if (tile_points(model, item->axes) > 1 << 24 || !side_divides(model, item->own[swap], false) ||
      !side_divides(model, item->own[!swap], true))
    return false;
  DotSize size = {(int)tile_points(model, item->own[swap]),
                  (int)tile_points(model, item->own[!swap]),
                  (int)tile_points(model, item->along),
                  type_bits(contraction->types[swap]),
                  contraction->suits_tensor_cores,
                  type_kind(contraction->sum_type) != KIND_FLOAT,
                  has_computed_rows(model)};
  DotShape shape = {.run = promoted_run(contraction, size.depth, item->along & ~model->whole)};
  fit_unit(target, warps, size, &shape);
  if (!instruction_fits(target, warps, model->choice->knobs[KNOB_RESIDENT], &shape, size.columns) ||
      (shape.unit == UNIT_FMA && shape.row_ways * shape.column_ways != warps))
    return false;
  if (shape.unit == UNIT_FMA && size.narrows && is_steady(model, item))
    return false;
  tally_units(tally, item, size, &shape);
  add_anchor(tally, (Anchor){{item->own[swap], item->own[!swap]},
                             item->batch,
                             .lanes = {shape.unit == UNIT_FMA ? 4 : 8, shape.unit == UNIT_FMA ? 8 : 4},
                             .warps = {warps / shape.column_ways, shape.column_ways}});
  tally->uses_wgmma = tally->uses_wgmma || shape.unit == UNIT_WGMMA;
  tally_sums(tally, item, &shape);
  tally_promotion(tally, item, size, &shape);
  for (int side = 0; side < 2; side++)
    if (item->is_computed[side ^ swap])
      tally_computed_operand(tally, item, side, size, &shape);
  return true;
}

// The innermost site around an item that is a loop.
static int loop_of(const Model *model, int site) {
  while (site > 0 && !(model->survey->sites.items[site].binds & ~model->whole))
    site = model->survey->sites.items[site].parent;
  return site;
}

// An axis that is read in blocks drops out, if each tile lies within one block.
static Item without_coarse_axes(const Model *model, Item item) {
  EACH_AXIS (axis, item.coarse)
    if (item.granule % model->choice->sizes[axis] == 0) {
      item.axes &= ~axis_bit((int)axis);
      item.inner = item.inner == (int)axis ? -1 : item.inner;
    }
  // What a whole tile gathers from one place is an ordinary box.
  item.is_gather = item.gathered & item.axes & model->tiled;
  item.is_box = item.is_box && !item.is_gather && !(item.strided & model->tiled);
  return item;
}

// The instructions for one thread to combine its results with those of the other lanes and warps.
static double tally_crossing(Tally *tally, const Item *item, double rounds) {
  const Anchor *anchor = anchor_for(tally, item->axes);
  double results = anchored_share(tally, item->axes & ~item->along), lanes = anchor ? 1 : WARP_SIZE,
         warps = 1;
  for (int side = 0; side < 2 && anchor; side++)
    if (item->along & anchor->sides[side]) {
      lanes *= anchor->lanes[side];
      warps *= anchor->warps[side];
    }
  tally->registers += results * (item->is_pivot ? 2 : 1);
  tally->barriers += warps > 1 || !anchor ? rounds : 0;
  tally->fixed_bytes += warps > 1 ? 4 * results * tally->model->threads / lanes : 0;
  return rounds * results * (3 * log2(lanes) + (warps > 1 ? 2 * warps : 0));
}

// The steps of a loop in which some bound cuts through the tile.
static double masked_rounds(const Model *model, const Site *site) {
  double rounds = 0;
  EACH (range, site->ranges)
    rounds += range->moving_bounds * bound_slack(model, range) / model->choice->sizes[range->axis];
  return site->ranges.count > 1 ? INFINITY : rounds;
}

static bool tally_other(Tally *tally, const Item *item) {
  const Model *model = tally->model;
  const Site *site = &model->survey->sites.items[item->site];
  Item access = without_coarse_axes(model, *item);
  double rounds = item_rounds(model, item), share = anchored_share(tally, access.axes);
  double *instructions = item_loop(model, item) ? &tally->loop_instructions : &tally->tile_instructions;
  if (share > 256)
    return false;
  if (item->tensor)
    tally_transfer(tally, &access, rounds);
  *instructions += rounds * share * item->instructions;
  tally->specials += rounds * share * item->specials;
  if (item->kind == ITEM_REDUCE)
    tally->masking = fmax(tally->masking, share * fmin(rounds, masked_rounds(model, site)));
  if (item->kind == ITEM_REDUCE && !item->is_pivot && item->instructions >= 1 && item_loop(model, item) &&
      share >= tally->widest_term) {
    tally->reductions = share > tally->widest_term ? 1 : tally->reductions + 1;
    tally->widest_term = share;
  }
  if (item->kind == ITEM_SCAN) {
    *instructions += rounds * 16;
    tally->registers += share;
  }
  // Only a pivot is needed by all threads in each step; other reductions cross once, after their loop.
  if (item->kind == ITEM_REDUCE)
    *instructions += tally_crossing(
        tally, item,
        item->is_pivot ? rounds : rounds * model->rounds[site->parent] / model->rounds[item->site]);
  return true;
}

bool tally_dot_kernel(Tally *tally) {
  const Model *model = tally->model;
  const Survey *survey = model->survey;
  EACH (item, survey->items)
    for (int site = loop_of(model, item->site), depth = 0; is_dot(model, item) && site >= 0; depth++) {
      tally->is_innermost[site] = depth == 0 && (tally->is_innermost[site] || !tally->feeds_dots[site]);
      tally->feeds_dots[site] = true;
      site = site ? loop_of(model, survey->sites.items[site].parent) : -1;
    }
  EACH (item, survey->items)
    if (is_dot(model, item) && item_rounds(model, item) > 0 && !tally_dot(tally, item))
      return false;
  EACH (item, survey->items)
    if (!is_dot(model, item) && item_rounds(model, item) > 0 && !tally_other(tally, item))
      return false;
  return true;
}
