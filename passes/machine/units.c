#include "passes/machine/access.h"
#include "passes/machine/machine.h"

#define WGMMA_ROWS 64
#define WGMMA_MOST_COLUMNS 256
#define MMA_ROWS 16
#define MMA_COLUMNS 8
// Every tensor-core instruction sums over this many bits of each row.
#define DEPTH_BITS 256

static bool fit_wgmma(int warps, DotSize size, DotShape *shape) {
  if (warps % GROUP_WARPS || size.rows % WGMMA_ROWS)
    return false;
  shape->row_ways = (int)common_divisor(warps / GROUP_WARPS, size.rows / WGMMA_ROWS);
  shape->column_ways = warps / GROUP_WARPS / shape->row_ways;
  int columns = size.columns / shape->column_ways;
  return size.columns % (MMA_COLUMNS * shape->column_ways) == 0 && columns <= WGMMA_MOST_COLUMNS &&
         (!size.is_integer || columns <= 32 || columns % 16 == 0);
}

// The squarer a warp's share, the less it reads from shared memory.
static bool share_among_warps(int warps, DotSize size, int row_unit, int column_unit, DotShape *shape) {
  int least = 0;
  for (int ways = 1; ways <= warps; ways++) {
    if (warps % ways || size.rows % (row_unit * ways) || size.columns % (column_unit * (warps / ways)))
      continue;
    int reads = size.rows / ways + size.columns / (warps / ways);
    if (least && reads > least && !size.prefers_rows)
      continue;
    least = reads;
    shape->row_ways = ways;
    shape->column_ways = warps / ways;
  }
  return least > 0;
}

void fit_unit(const Target *target, int warps, DotSize size, DotShape *shape) {
  bool is_deep = size.narrows && size.depth * size.bits % DEPTH_BITS == 0;
  bool is_fp8 = size.bits == 8 && !size.is_integer;
  shape->unit =
      is_deep && target->wgmma && fit_wgmma(warps, size, shape) ? UNIT_WGMMA
      : is_deep && target->mma && !is_fp8 && share_among_warps(warps, size, MMA_ROWS, MMA_COLUMNS, shape)
          ? UNIT_MMA
          : UNIT_FMA;
  size.prefers_rows = false;
  if (shape->unit == UNIT_FMA && !share_among_warps(warps, size, 4, 8, shape))
    shape->row_ways = shape->column_ways = 1;
}

typedef struct {
  Context *context;
  Kernel *kernel;
  Block statements;
  int warps;
} Units;

static Statement *assignment_of(const Units *units, const Tile *tile) {
  EACH (statement, units->statements)
    if ((*statement)->target == tile)
      return *statement;
  bug(units->context, "a dot's operand is never assigned");
}

static Expr *contiguous_lane(const Units *units, const Tile *tile) {
  Expr *read = plain_read(assignment_of(units, tile)->value);
  return read ? inner_lane(units->kernel, read) : NULL;
}

// The points of one side that a single instruction, or a single warp, takes.
static int side_share(const DotShape *dot, int side) {
  if (side == 0)
    return dot->unit == UNIT_WGMMA ? WGMMA_ROWS : axes_size(dot->rows) / dot->row_ways;
  return axes_size(dot->columns) / dot->column_ways;
}

// The width in elements of an operand that lies along its own side, not along the sum; 0 if it cannot.
static int crosswise_width(const DotShape *dot, int side, const Tile *tile, Expr *lane) {
  int bits = type_bits(tile->tensor.type);
  if (!lane || exprs_find(side ? dot->columns : dot->rows, lane) < 0)
    return 0;
  if (dot->unit == UNIT_FMA)
    return axis_size(lane);
  int length =
      dot->unit == UNIT_WGMMA ? (int)common_divisor(axis_size(lane), side_share(dot, side)) : axis_size(lane);
  return bits == 16 ? swizzle_for(length * 2) / 2 : 0;
}

static SharedLayout *operand_layout(const Units *units, const Statement *s, int side, const Tile *tile) {
  Context *context = units->context;
  Exprs own = side ? s->dot.columns : s->dot.rows, axes = {0};
  Expr *lane = contiguous_lane(units, tile);
  int width = crosswise_width(&s->dot, side, tile, lane);
  if (width)
    PUSH(context, axes, lane);
  PUSH(context, axes, s->index);
  EACH (axis, own)
    exprs_add_once(context, &axes, *axis);
  int inside = width ? 1 : axes.count - 1;
  EACH (axis, s->dot.batch)
    PUSH(context, axes, *axis);
  if (s->dot.unit == UNIT_FMA)
    return rows_along(context, axes, tile->tensor.type);
  int bits = type_bits(tile->tensor.type),
      swizzle = width ? width * 2 : swizzle_for(axis_size(s->index) * bits / 8);
  return shared_layout(context, axes, swizzle * 8 / bits, inside, swizzle);
}

// Rows as both kinds of tensor-core instruction hold them; `step` is the register step of the second half.
static bool deal_rows(Context *context, Layout *layout, const DotShape *dot, int step, int repeat_step) {
  Dealer rows = {context, layout, dot->rows, 0, 0}, batch = {context, layout, dot->batch, 0, 0};
  int group = dot->unit == UNIT_WGMMA ? GROUP_WARPS : 1;
  int repeats = axes_size(dot->rows) / (MMA_ROWS * group * dot->row_ways);
  return deal(&rows, HOLDER_LANE, 4, 8) && deal(&rows, HOLDER_REGISTER, step, 2) &&
         deal(&rows, HOLDER_WARP, 1, group) && deal(&rows, HOLDER_REGISTER, repeat_step, repeats) &&
         deal(&rows, HOLDER_WARP, group, dot->row_ways) &&
         deal(&batch, HOLDER_REGISTER, repeat_step * repeats, axes_size(dot->batch));
}

static Layout *tensor_accumulator(Context *context, const DotShape *dot) {
  Layout *layout = NEW(context, Layout);
  Dealer columns = {context, layout, dot->columns, 0, 0};
  int share = side_share(dot, 1), group = dot->unit == UNIT_WGMMA ? GROUP_WARPS : 1;
  bool fits = deal(&columns, HOLDER_REGISTER, 1, 2) && deal(&columns, HOLDER_LANE, 1, 4) &&
              deal(&columns, HOLDER_REGISTER, 4, share / MMA_COLUMNS) &&
              deal(&columns, HOLDER_WARP, group * dot->row_ways, dot->column_ways) &&
              deal_rows(context, layout, dot, 2, share / 2);
  return fits ? layout : NULL;
}

static Layout *fragment_layout(Context *context, const Statement *s, int bits) {
  Layout *layout = NEW(context, Layout);
  Expr *depth = s->index;
  Dealer dealer = {context, layout, {&depth, 1, 1}, 0, 0};
  int word = 32 / bits;
  ENSURE(context, deal(&dealer, HOLDER_REGISTER, 1, word) && deal(&dealer, HOLDER_LANE, 1, 4) &&
                      deal(&dealer, HOLDER_REGISTER, 2 * word, dealer_left(&dealer)) &&
                      deal_rows(context, layout, &s->dot, word, axis_size(depth) / 2));
  return layout;
}

// The same words, but with the sum's index dealt to lanes in pairs, as an accumulator's columns are.
static Layout *paired_layout(Context *context, const Statement *s, int bits) {
  Layout *layout = NEW(context, Layout);
  Expr *depth = s->index;
  Dealer dealer = {context, layout, {&depth, 1, 1}, 0, 0};
  int word = 32 / bits;
  ENSURE(context, deal(&dealer, HOLDER_REGISTER, bits == 32 ? 2 : 1, 2) && deal(&dealer, HOLDER_LANE, 1, 4) &&
                      deal(&dealer, HOLDER_REGISTER, 2, word / 2) &&
                      deal(&dealer, HOLDER_REGISTER, bits == 32 ? 4 : 2 * word, dealer_left(&dealer)) &&
                      deal_rows(context, layout, &s->dot, word, axis_size(depth) / 2));
  return layout;
}

// A thread takes a vector of a side that lies crosswise, and otherwise neighbouring lanes take neighbouring
// rows: either way shared memory is read without conflicts.
static Layout *scalar_accumulator(const Units *units, const Statement *s) {
  Context *context = units->context;
  Layout *layout = NEW(context, Layout);
  int steps[HOLDER_COUNT] = {1, 1, 1};
  for (int side = 1; side >= 0; side--) {
    const Tile *tile = tile_read_by(side ? s->other : s->value);
    Dealer dealer = {context, layout, side ? s->dot.columns : s->dot.rows, 0, 0};
    int share = side_share(&s->dot, side),
        lanes = (int)common_divisor(share, side ? 8 : WARP_SIZE / steps[HOLDER_LANE]);
    int run = crosswise_width(&s->dot, side, tile, contiguous_lane(units, tile))
                  ? (int)common_divisor(share / lanes, 4)
                  : 1;
    const Holder holders[] = {HOLDER_REGISTER, HOLDER_LANE, HOLDER_REGISTER, HOLDER_WARP};
    const int sizes[] = {run, lanes, share / lanes / run, side ? s->dot.column_ways : s->dot.row_ways};
    for (int i = 0; i < COUNT_OF(holders); i++) {
      if (!deal(&dealer, holders[i], steps[holders[i]], sizes[i]))
        return NULL;
      steps[holders[i]] *= sizes[i];
    }
  }
  Dealer batch = {context, layout, s->dot.batch, 0, 0};
  return deal(&batch, HOLDER_REGISTER, steps[HOLDER_REGISTER], axes_size(s->dot.batch)) ? layout : NULL;
}

static bool is_computed(const Units *units, const Tile *tile) {
  return !plain_read(assignment_of(units, tile)->value);
}

static bool lay_out_accumulator(const Units *units, Statement *s, bool prefers_rows) {
  Tile *operands[] = {tile_read_by(s->value), tile_read_by(s->other)};
  DotSize size = {axes_size(s->dot.rows),
                  axes_size(s->dot.columns),
                  axis_size(s->index),
                  type_bits(operands[0]->tensor.type),
                  s->narrows,
                  s->value->kind != KIND_FLOAT,
                  prefers_rows};
  fit_unit(units->kernel->target, units->warps, size, &s->dot);
  for (int side = 0; side < 2; side++) {
    Exprs *own = side ? &s->dot.columns : &s->dot.rows;
    Expr *lane = contiguous_lane(units, operands[side]);
    if (crosswise_width(&s->dot, side, operands[side], lane))
      *own = axes_led_by(units->context, *own, lane);
  }
  s->layout =
      s->dot.unit == UNIT_FMA ? scalar_accumulator(units, s) : tensor_accumulator(units->context, &s->dot);
  s->target->layout = s->layout;
  return s->layout;
}

bool keeps_rows_in_registers(const DotShape *shape, DotSize size) {
  enum { MOST_REGISTERS = 32 };
  return shape->unit == UNIT_MMA &&
         size.rows / shape->row_ways * size.depth * size.bits <= MOST_REGISTERS * WARP_SIZE * 32;
}

// Whether a loop runs the dot again and again on the same value of the tile.
static bool is_reused(const Units *units, const Statement *dot, const Tile *tile) {
  EACH (loop, units->statements) {
    Block inside =
        (*loop)->kind == STATEMENT_LOOP ? all_statements(units->context, (*loop)->body) : (Block){0};
    bool has_dot = false, has_assignment = false;
    EACH (s, inside) {
      has_dot = has_dot || *s == dot;
      has_assignment = has_assignment || (*s)->target == tile;
    }
    if (has_dot && !has_assignment)
      return true;
  }
  return false;
}

// A computed operand stays in registers, unless it would have to leave its four neighbouring lanes.
static Layout *register_operand(const Units *units, const Statement *s, const Tile *tile) {
  int bits = type_bits(tile->tensor.type);
  DotSize size = {
      .rows = axes_size(s->dot.rows) * axes_size(s->dot.batch), .depth = axis_size(s->index), .bits = bits};
  if (!is_computed(units, tile) && keeps_rows_in_registers(&s->dot, size) && is_reused(units, s, tile))
    return fragment_layout(units->context, s, bits);
  if (s->dot.unit == UNIT_FMA || !is_computed(units, tile))
    return NULL;
  Layout *fragments = fragment_layout(units->context, s, bits),
         *paired = paired_layout(units->context, s, bits);
  EACH (other, units->statements) {
    if ((*other)->kind != STATEMENT_DOT || !layout_covers((*other)->layout, tile->axes))
      continue;
    if (layouts_agree((*other)->layout, paired, tile->axes))
      return paired;
    if (statement_touches(units->context, assignment_of(units, tile), (*other)->target))
      return NULL;
  }
  return fragments;
}

static void insert_after(Context *context, Block *block, const Statement *anchor, Statement *added) {
  Block result = {0};
  EACH (statement, *block) {
    PUSH(context, result, *statement);
    if (*statement == anchor)
      PUSH(context, result, added);
    insert_after(context, &(*statement)->body, anchor, added);
  }
  *block = result;
}

// A second tile with the same value, for a dot that needs it laid out differently.
static Tile *duplicate(Units *units, const Tile *tile) {
  Statement *original = assignment_of(units, tile), copy = *original;
  copy.target = tile_create(units->context, units->kernel, "again", tile->tensor.type, tile->axes);
  insert_after(units->context, &units->kernel->body, original,
               block_add(units->context, &units->statements, copy));
  return copy.target;
}

static void place_operand(Units *units, Statement *s, int side) {
  Expr **operand = side ? &s->other : &s->value;
  Tile *tile = tile_read_by(*operand);
  Layout *layout = side == 0 ? register_operand(units, s, tile) : NULL;
  SharedLayout *shared = layout ? NULL : operand_layout(units, s, side, tile);
  if (tile->shared && shared && shared_layouts_equal(tile->shared, shared))
    return;
  if (tile->layout || tile->shared)
    tile = duplicate(units, tile);
  tile->layout = layout;
  tile->packed = layout != NULL;
  tile->shared = shared;
  *operand = tile->read;
}

const char *choose_units(Context *context, Kernel *kernel) {
  Units units = {context, kernel, all_statements(context, kernel->body), kernel->schedule->knobs[KNOB_WARPS]};
  Block dots = {0};
  bool prefers_rows = false;
  EACH (statement, units.statements)
    if ((*statement)->kind == STATEMENT_DOT) {
      PUSH(context, dots, *statement);
      prefers_rows = prefers_rows || is_computed(&units, tile_read_by((*statement)->value));
    }
  EACH (dot, dots)
    if (!lay_out_accumulator(&units, *dot, prefers_rows))
      return "the tiles of a dot's indices do not divide among the threads";
  EACH (dot, dots) {
    place_operand(&units, *dot, 0);
    place_operand(&units, *dot, 1);
  }
  return NULL;
}
