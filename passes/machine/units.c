#include "passes/machine/access.h"
#include "passes/machine/machine.h"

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
  bool is_deep = size.suits_tensor_cores && size.depth * size.bits % DEPTH_BITS == 0;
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
  Block dots;
} Units;

static Statement *assignment_of(const Units *units, const Tile *tile) {
  Statement *s = first_writer(units->kernel->body, tile);
  ENSURE(units->context, s);
  return s;
}

static Expr *read_into(const Units *units, const Tile *tile) {
  const Statement *s = assignment_of(units, tile);
  return s->kind == STATEMENT_ASSIGN ? plain_read(s->assign.value) : NULL;
}

static Expr *source_axis(const Units *units, const Statement *s, int side) {
  Expr *read = read_into(units, tile_read_by(s->dot.operands[side]));
  return read ? contiguous_axis(units->kernel, read) : NULL;
}

// The points of one side that a single instruction, or a single warp, takes.
static int side_share(const DotShape *dot, int side) {
  if (side == 0)
    return dot->unit == UNIT_WGMMA ? WGMMA_ROWS : axes_size(dot->rows) / dot->row_ways;
  return axes_size(dot->columns) / dot->column_ways;
}

// The width in elements of an operand that lies along its own side, not along the sum; 0 if it cannot.
static int crosswise_width(const Units *units, const Statement *s, int side) {
  const DotShape *dot = &s->dot.shape;
  Expr *axis = source_axis(units, s, side);
  if (!axis || exprs_find(side ? dot->columns : dot->rows, axis) < 0)
    return 0;
  if (dot->unit == UNIT_FMA)
    return axis_size(axis);
  int length =
      dot->unit == UNIT_WGMMA ? (int)common_divisor(axis_size(axis), side_share(dot, side)) : axis_size(axis);
  return type_bits(s->dot.operands[side]->tensor->type) == 16 ? swizzle_for(length * 2) / 2 : 0;
}

static SharedLayout *operand_layout(const Units *units, const Statement *s, int side, const Tile *tile) {
  Context *context = units->context;
  Exprs own = side ? s->dot.shape.columns : s->dot.shape.rows, axes = {0};
  int width = crosswise_width(units, s, side);
  if (width)
    PUSH(context, axes, source_axis(units, s, side));
  PUSH(context, axes, s->dot.depth);
  exprs_add_all(context, &axes, own);
  int inside = width ? 1 : axes.count - 1;
  PUSH_ALL(context, axes, s->dot.shape.batch);
  if (s->dot.shape.unit == UNIT_FMA)
    return rows_along(context, axes, tile->tensor.type);
  int bits = type_bits(tile->tensor.type),
      swizzle = width ? width * 2 : swizzle_for(axis_size(s->dot.depth) * bits / 8);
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

// The words that the tensor cores take. If `is_paired`, the sum's index is dealt to lanes in pairs, as an
// accumulator's columns are.
static Layout *fragment_layout(Context *context, const Statement *s, int bits, bool is_paired) {
  Layout *layout = NEW(context, Layout);
  Expr *depth = s->dot.depth;
  Dealer dealer = {context, layout, {&depth, 1, 1}, 0, 0};
  int word = 32 / bits, run = is_paired ? 2 : word;
  bool spans_words = run > word;
  ENSURE(context, deal(&dealer, HOLDER_REGISTER, spans_words ? 2 : 1, run) &&
                      deal(&dealer, HOLDER_LANE, 1, 4) && deal(&dealer, HOLDER_REGISTER, 2, word / run) &&
                      deal(&dealer, HOLDER_REGISTER, spans_words ? 4 : 2 * word, dealer_left(&dealer)) &&
                      deal_rows(context, layout, &s->dot.shape, word, axis_size(depth) / 2));
  return layout;
}

// A thread takes a vector of a side that lies crosswise, and otherwise neighbouring lanes take neighbouring
// rows: either way shared memory is read without conflicts.
static Layout *scalar_accumulator(const Units *units, const Statement *s) {
  const DotShape *dot = &s->dot.shape;
  Layout *layout = NEW(units->context, Layout);
  for (int side = 1, lanes = 1; side >= 0; side--) {
    Dealer dealer = {units->context, layout, side ? dot->columns : dot->rows, 0, 0};
    int share = side_share(dot, side);
    lanes = (int)common_divisor(share, side ? 8 : WARP_SIZE / lanes);
    int run = crosswise_width(units, s, side) ? (int)common_divisor(share / lanes, 4) : 1;
    if (!deal_next(&dealer, HOLDER_REGISTER, run) || !deal_next(&dealer, HOLDER_LANE, lanes) ||
        !deal_next(&dealer, HOLDER_REGISTER, share / lanes / run) ||
        !deal_next(&dealer, HOLDER_WARP, side ? dot->column_ways : dot->row_ways))
      return NULL;
  }
  Dealer batch = {units->context, layout, dot->batch, 0, 0};
  return deal_next(&batch, HOLDER_REGISTER, axes_size(dot->batch)) ? layout : NULL;
}

static bool lay_out_accumulator(const Units *units, Statement *s, bool prefers_rows) {
  DotSize size = {axes_size(s->dot.shape.rows),
                  axes_size(s->dot.shape.columns),
                  axis_size(s->dot.depth),
                  type_bits(s->dot.operands[0]->tensor->type),
                  s->dot.suits_tensor_cores,
                  s->dot.operands[0]->kind != KIND_FLOAT,
                  prefers_rows};
  fit_unit(units->kernel->target, units->kernel->schedule->with.warps, size, &s->dot.shape);
  for (int side = 0; side < 2; side++) {
    Exprs *own = side ? &s->dot.shape.columns : &s->dot.shape.rows;
    if (crosswise_width(units, s, side))
      *own = axes_led_by(units->context, *own, source_axis(units, s, side));
  }
  s->layout = s->dot.shape.unit == UNIT_FMA ? scalar_accumulator(units, s)
                                            : tensor_accumulator(units->context, &s->dot.shape);
  s->target->layout = s->layout;
  return s->layout;
}

// Whether rows that a loop uses at every step are loaded once, as fragments, to spare shared memory.
static bool keeps_rows_in_registers(const DotStatement *dot, int bits) {
  enum { MOST_REGISTERS = 32 };
  int rows = axes_size(dot->shape.rows) * axes_size(dot->shape.batch) / dot->shape.row_ways;
  return dot->shape.unit == UNIT_MMA &&
         rows * axis_size(dot->depth) * bits <= MOST_REGISTERS * WARP_SIZE * 32;
}

// Whether a loop runs the dot again and again on the same value of the tile.
static bool is_reused(Block block, const Statement *dot, const Tile *tile) {
  EACH (s, block)
    if (count_places((*s)->body, dot))
      return ((*s)->kind == STATEMENT_LOOP && !first_writer((*s)->body, tile)) ||
             is_reused((*s)->body, dot, tile);
  return false;
}

// A computed operand stays in registers, unless it would have to leave its four neighbouring lanes.
static Layout *register_operand(const Units *units, const Statement *s, const Tile *tile) {
  Context *context = units->context;
  int bits = type_bits(tile->tensor.type);
  if (read_into(units, tile) && keeps_rows_in_registers(&s->dot, bits) &&
      is_reused(units->kernel->body, s, tile))
    return fragment_layout(context, s, bits, false);
  // Half bytes are copied as they are, and widened by all the computing warps rather than the few that copy.
  bool is_widened =
      source_axis(units, s, 0) == s->dot.depth && type_is_packed(read_into(units, tile)->tensor->type);
  if (s->dot.shape.unit == UNIT_FMA || (read_into(units, tile) && !is_widened))
    return NULL;
  Layout *paired = fragment_layout(context, s, bits, true);
  EACH (other, units->dots) {
    if (!layout_covers((*other)->layout, tile->axes))
      continue;
    if (layouts_agree((*other)->layout, paired, tile->axes))
      return paired;
    if (statement_touches(context, assignment_of(units, tile), (*other)->target))
      return NULL;
  }
  return fragment_layout(context, s, bits, false);
}

static void place_operand(Units *units, Statement *s, int side) {
  Expr **operand = &s->dot.operands[side];
  Tile *tile = tile_read_by(*operand);
  Layout *layout = side == 0 ? register_operand(units, s, tile) : NULL;
  SharedLayout *shared = layout ? NULL : operand_layout(units, s, side, tile);
  if (tile->shared && shared && shared_layouts_equal(tile->shared, shared))
    return;
  // Another dot needs the same value laid out differently.
  if (tile->layout || tile->shared) {
    Statement *original = assignment_of(units, tile), copy = *original;
    copy.target = tile = tile_create(units->context, units->kernel, "again", tile->tensor.type, tile->axes);
    insert_beside(units->context, &units->kernel->body, original, true, copy);
  }
  tile->layout = layout;
  tile->packed = layout != NULL;
  tile->shared = shared;
  *operand = tile->read;
}

const char *choose_units(Context *context, Kernel *kernel) {
  Units units = {.context = context, .kernel = kernel};
  bool prefers_rows = false;
  EACH (s, all_statements(context, kernel->body))
    if ((*s)->kind == STATEMENT_DOT) {
      PUSH(context, units.dots, *s);
      prefers_rows = prefers_rows || !read_into(&units, tile_read_by((*s)->dot.operands[0]));
    }
  EACH (dot, units.dots)
    if (!lay_out_accumulator(&units, *dot, prefers_rows))
      return "the tiles of a dot's indices do not divide among the threads";
  EACH (dot, units.dots) {
    place_operand(&units, *dot, 0);
    place_operand(&units, *dot, 1);
  }
  return NULL;
}
