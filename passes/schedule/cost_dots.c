// Kernels with dots. Copies run ahead of the computing warps, so a block takes as long as its busiest unit,
// plus what cannot overlap: the elementwise work between dependent dots, and the start and end of each tile.
#include "passes/machine/machine.h"
#include "passes/schedule/model.h"

#include <math.h>

#define RESERVED_BYTES 1200.0 // for barriers and alignment
#define STAGING_BYTES 32768.0 // for stores, where there is room
#define MOST_STAGES 8
// In so many steps over data in no order, half leave all of a warp's running maxima as they were.
#define STEPS_TO_SETTLE 62
// The instructions that lazy rescaling must spare to pay for its branch.
#define LAZY_BREAK_EVEN 34

#define MOST_ANCHORS 16

// A layout that a dot dictates: of its result, or of an operand in registers. What lies within its axes is
// evaluated in it.
typedef struct {
  AxisSet sides[2], batch;
  double each[2];              // the points of a side that one thread holds
  int lanes[2], warps[2];      // the ways in which they divide it
  int first_row, first_column; // the axes that vary fastest among lanes
} Anchor;

typedef struct {
  Model *model;
  Anchor anchors[MOST_ANCHORS];
  int anchor_count;
  const Item *kept;                              // an operand that is loaded into registers
  bool *feeds_dots, *is_innermost;               // of each site
  double tensor, shared_traffic, moved, copying; // cycles of a block; `moved` in bytes
  double multicast;                              // the bytes of `moved` that another block fetches
  double loop_instructions, tile_instructions, specials, stalls, handovers;
  double registers, staged_bytes, fixed_bytes, outer_bytes, store_bytes, stage_rounds;
  double boxed_stores, plain_stores, turned_stores, awkward_stores, loose_loads, barriers, masking;
  double widest_term; // a thread's share of the largest tile that a loop reduces
  int reductions;     // of tiles as large
  bool stages_stores, doubles_outer;
  double operations, floor_cycles, rounds;
  bool needs_whole_staging, has_chain, uses_wgmma, copies_by_thread;
  bool needs_copier; // for TMA, or since a copy holds up the thread that makes it
  double chain_registers;
  double spared; // instructions of a step, on average, if it rescales lazily
} Tally;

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

static const Anchor *anchor_for(const Tally *tally, AxisSet axes) {
  for (const Anchor *anchor = tally->anchors; anchor < tally->anchors + tally->anchor_count; anchor++)
    if (!(axes & tally->model->tiled & ~(anchor->sides[0] | anchor->sides[1] | anchor->batch)))
      return anchor;
  return NULL;
}

// The points along these axes that one thread holds.
static double thread_share(const Tally *tally, AxisSet axes) {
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

static void tally_computed_operand(Tally *tally, const Item *item, int side, DotSize size,
                                   const DotShape *shape) {
  const Model *model = tally->model;
  double points = tile_points(model, item->own[side ^ is_swapped(model, item)] | item->along | item->batch),
         rounds = item_rounds(model, item);
  double bytes = points * type_bits(item->contraction->types[side ^ is_swapped(model, item)]) / 8;
  bool is_chained = item->contraction->is_chained;
  bool in_registers = side == 0 && shape->unit != UNIT_FMA && !(is_chained && shape->column_ways > 1);
  double trading = is_chained && size.bits != 16 ? TRADE_INSTRUCTIONS * size.bits / 8.0 : 0;
  tally->loop_instructions += rounds * points / model->threads *
                              (in_registers ? (CHAIN_INSTRUCTIONS + trading) * shape->column_ways : 1.5);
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
  DotShape shape = {0};
  fit_unit(target, warps, size, &shape);
  if (!instruction_fits(target, warps, model->choice->knobs[KNOB_RESIDENT], &shape, size.columns))
    return false;
  double rounds = item_rounds(model, item), macs = rounds * tile_points(model, item->axes),
         bytes = size.bits / 8.0;
  double rows = (double)size.rows / shape.row_ways, columns = (double)size.columns / shape.column_ways;
  double scalar_rate = model->is_double || size.is_integer ? target->double_macs : SCHEDULERS * WARP_SIZE;
  double peak = contraction->suits_tensor_cores ? target->tensor_macs * 2 / bytes : scalar_rate;
  if (shape.unit == UNIT_FMA) {
    if (shape.row_ways * shape.column_ways != warps)
      return false;
    tally->tensor += macs / scalar_rate *
                     (FMA_OVERHEAD + (4 / rows + 8 / columns) * (bytes < 4 ? FMA_NARROW_READ : FMA_READ));
    tally->shared_traffic += macs / WARP_SIZE * (4 / rows + 8 / columns) * bytes / 8;
  } else {
    double row_reads = item->is_computed[swap] || keep_rows(tally, item, size, &shape) ? 0 : 1 / columns,
           column_reads = 1 / (shape.unit == UNIT_WGMMA ? 64 : rows);
    tally->tensor += macs / peak *
                     (shape.unit == UNIT_WGMMA
                          ? 1 + NARROW_DOT / columns + (size.columns & (size.columns - 1) ? ODD_DOT : 0)
                      : target->sm >= 90 ? MMA_SLOWNESS
                                         : 1);
    tally->shared_traffic += macs * (row_reads + column_reads) * bytes / SHARED_BYTES_PER_CYCLE;
  }
  add_anchor(tally, (Anchor){{item->own[swap], item->own[!swap]},
                             item->batch,
                             .lanes = {shape.unit == UNIT_FMA ? 4 : 8, shape.unit == UNIT_FMA ? 8 : 4},
                             .warps = {warps / shape.column_ways, shape.column_ways}});
  tally->uses_wgmma = tally->uses_wgmma || shape.unit == UNIT_WGMMA;
  tally->registers +=
      tile_points(model, item->axes & ~item->along) / model->threads * type_bits(contraction->sum_type) / 32;
  tally->registers += shape.unit == UNIT_FMA   ? (rows / 4 + columns / 8) * bytes
                      : shape.unit == UNIT_MMA ? rows / 4
                                               : 0;
  tally->rounds += rounds;
  if (item->is_repaired && rounds > 1)
    tally->spared += thread_share(tally, item->axes & ~item->along) * rounds / (rounds + STEPS_TO_SETTLE);
  tally->handovers += !(item->along & ~model->whole) || item->is_computed[0] || item->is_computed[1]
                          ? rounds
                          : model->rounds[model->survey->sites.items[item->site].parent];
  for (int side = 0; side < 2; side++)
    if (item->is_computed[side ^ swap])
      tally_computed_operand(tally, item, side, size, &shape);
  tally->operations += 2 * rounds * used_points(model, item->axes);
  tally->floor_cycles += rounds * used_points(model, item->axes) / peak;
  return true;
}

// The innermost site around an item that is a loop.
static int loop_of(const Model *model, int site) {
  while (site > 0 && !(model->survey->sites.items[site].binds & ~model->whole))
    site = model->survey->sites.items[site].parent;
  return site;
}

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
    tally->loop_instructions += rounds * STAGED_READ * thread_share(tally, item->axes);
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
  tally->stalls +=
      item->vector_bytes < VECTOR_BYTES ? rounds * NARROW_STORE * points * element / item->vector_bytes : 0;
}

static void tally_access(Tally *tally, const Item *item, double rounds) {
  const Model *model = tally->model;
  bool is_operand = item->operand_of >= 0 && is_dot(model, &model->survey->items.items[item->operand_of]);
  int loop = item_loop(model, item);
  AxisSet lanes = item->axes & model->tiled;
  if (item->kind == ITEM_READ && !is_operand && lanes & (lanes - 1) && !(lanes & ~item->tangled)) {
    *(loop ? &tally->loop_instructions : &tally->tile_instructions) +=
        rounds * thread_share(tally, item->axes) * LOOKUP_INSTRUCTIONS;
    return;
  }
  tally->moved += rounds * moved_bytes(model, item);
  if (item->kind == ITEM_WRITE) {
    tally_store(tally, item, rounds);
  } else if (item != tally->kept &&
             (is_operand || (loop > 0 && tally->feeds_dots[loop] && item->axes & model->tiled))) {
    tally_staged(tally, item, rounds, is_operand);
  } else if (item->axes & model->tiled) {
    tally->tile_instructions += rounds * thread_share(tally, item->axes) * 2;
    tally->loose_loads += rounds;
    tally->stalls += rounds * moved_bytes(model, item) * LOOSE_BYTE;
  }
}

// The instructions for one thread to combine its results with those of the other lanes and warps.
static double tally_crossing(Tally *tally, const Item *item, double rounds) {
  const Anchor *anchor = anchor_for(tally, item->axes);
  double results = thread_share(tally, item->axes & ~item->along), lanes = anchor ? 1 : WARP_SIZE, warps = 1;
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
  double rounds = item_rounds(model, item), share = thread_share(tally, access.axes);
  double *instructions = item_loop(model, item) ? &tally->loop_instructions : &tally->tile_instructions;
  if (share > 256)
    return false;
  if (item->tensor)
    tally_access(tally, &access, rounds);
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

static bool tally_items(Tally *tally) {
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
static bool spend_registers(const Tally *tally) {
  const Model *model = tally->model;
  int *knobs = model->choice->knobs;
  double needed =
      DOT_BASE_REGISTERS + tally->registers + (tally->reductions > 1 ? tally->widest_term * 1.25 : 0) +
      (tally->awkward_stores > 0 && !tally->stages_stores ? tally->registers / 2 : 0) +
      (tally->copies_by_thread && model->target->register_handover ? 24.0 * 8 / knobs[KNOB_WARPS] : 0);
  if (knobs[KNOB_OVERLAP] < 0)
    knobs[KNOB_OVERLAP] = tally->has_chain && tally->uses_wgmma && !model->is_general &&
                          knobs[KNOB_STAGES] > 1 &&
                          needed + tally->chain_registers <= registers_on_offer(model);
  needed += tally->chain_registers * (knobs[KNOB_OVERLAP] ? 1 : tally->has_chain ? 0.5 : 1.5);
  if (knobs[KNOB_PREFETCH] < 0)
    knobs[KNOB_PREFETCH] = needed > registers_on_offer(model) && !model->target->register_handover &&
                           !tally->needs_copier && knobs[KNOB_STAGES] > 1;
  return needed <= registers_on_offer(model) && (!model->is_general || tally->registers <= 100) &&
         !(knobs[KNOB_PREFETCH] && tally->uses_wgmma);
}

// Two groups that await every dot may fall into step, unless a rotated loop already keeps the units busy.
static bool gains_by_turns(const Tally *tally) {
  const int *knobs = tally->model->choice->knobs;
  return tally->uses_wgmma && knobs[KNOB_WARPS] == 2 * GROUP_WARPS && knobs[KNOB_RESIDENT] == 1 &&
         !knobs[KNOB_OVERLAP] && knobs[KNOB_STAGES] > 1 && tally->stage_rounds > 1 &&
         tally->handovers >= tally->rounds && tally->specials > 0 && tally->barriers == 0;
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
  double issuing =
             (tally->loop_instructions + STEP_INSTRUCTIONS * tally->rounds) * issue_interval(tally, resident),
         specials = tally->specials * tally->model->threads / SPECIAL_LANES;
  double elementwise = fmax(issuing, specials) + SPECIAL_CONTENTION * fmin(issuing, specials) +
                       tally->handovers * HANDOVER * groups / 2;
  double exposed = groups * resident < 2   ? EXPOSED_ALONE
                   : groups * resident < 3 ? EXPOSED_IN_PAIRS
                                           : EXPOSED_IN_THREES;
  exposed *= knobs[KNOB_OVERLAP] && tally->has_chain ? EXPOSED_BY_OVERLAP
             : knobs[KNOB_TURNS]                     ? EXPOSED_BY_TURNS
                                                     : 1;
  return (Demand){fmax(dots, elementwise) + exposed * fmin(dots, elementwise),
                  dots > elementwise ? "the units that run its dots" : "elementwise work between its dots"};
}

// The cycles in which a block runs no dot: before its loops, after them, and wherever its warps meet.
static double idle_cycles(const Tally *tally, double resident) {
  double storing = tally->boxed_stores * (tally->stages_stores ? BOXED_STORE_BYTE : CRAMPED_STORE_BYTE) +
                   tally->plain_stores * STORE_BYTE + tally->turned_stores * TURNED_POINT +
                   (tally->stages_stores ? 0 : tally->awkward_stores * SCATTERED_POINT);
  return (tally->tile_instructions + MASK_INSTRUCTIONS * tally->masking) * issue_interval(tally, resident) +
         tally->stalls + storing + tally->barriers * DOT_BARRIER + tally->loose_loads * LOOSE_LOAD +
         (tally->doubles_outer ? 0 : FIRST_OPERAND_WAIT) +
         (tally->model->choice->knobs[KNOB_PERSISTENT] ? TILE_START : BLOCK_START);
}

// The cycles that one tile keeps a multiprocessor busy, when so many blocks share it.
static double tile_cycles(const Tally *tally, double resident, const char **limit) {
  const Model *model = tally->model;
  double held = model->target->wgmma && tally->handovers < tally->rounds / 2 ? HELD_BY_STREAM : HELD_BY_STEP;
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
  if (knobs[KNOB_WARPS] > 16 || !tally_items(&tally) || !choose_stages(&tally) || !spend_registers(&tally) ||
      (knobs[KNOB_MULTICAST] > 1 && (tally.multicast == 0 || knobs[KNOB_PERSISTENT] == PERSISTENT_QUEUED)))
    return;
  if (knobs[KNOB_TURNS] < 0)
    knobs[KNOB_TURNS] = gains_by_turns(&tally);
  if (knobs[KNOB_LAZY] < 0)
    knobs[KNOB_LAZY] = tally.spared > LAZY_BREAK_EVEN;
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
