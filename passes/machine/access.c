#include "passes/machine/access.h"

#define LARGEST_BOX 256

Expr *contiguous_axis(Kernel *kernel, Expr *access) {
  int inner = placement_of(kernel->memory, access->tensor)->inner_axis;
  if (inner >= 0)
    EACH (axis, kernel->axes)
      if (expr_uses(access->operands[inner], *axis))
        return *axis;
  return NULL;
}

Exprs axes_led_by(Context *context, Exprs axes, Expr *first) {
  Exprs result = CONTAINS(axes, first) ? exprs_of(context, first) : (Exprs){0};
  exprs_add_all(context, &result, axes);
  return result;
}

int swizzle_for(int row_bytes) {
  for (int bytes = 128; bytes >= 32; bytes /= 2)
    if (row_bytes % bytes == 0)
      return bytes;
  return 0;
}

SharedLayout *rows_along(Context *context, Exprs axes, Type type) {
  if (!axes.count)
    return NEW(context, SharedLayout);
  int length = axis_size(axes.items[0]), bits = type_bits(type);
  int swizzle = axes.count > 1 && length * bits % 8 == 0 ? swizzle_for(length * bits / 8) : 0;
  return shared_layout(context, axes, swizzle ? swizzle * 8 / bits : length, axes.count - 1, swizzle);
}

// Lanes that go down a column lie `rows_per_thread` rows apart, so those rows must differ in their swizzle.
Tile *transposed_tile(Context *context, Kernel *kernel, Exprs axes, Expr *along, Type type,
                      int rows_per_thread) {
  Tile *tile = tile_create(context, kernel, "transposed", type, axes);
  tile->shared = rows_along(context, axes_led_by(context, axes, along), type);
  for (int rows = 2; rows <= rows_per_thread && tile->shared->swizzle_bytes == 128; rows *= 2)
    tile->shared->swizzle_shift++;
  return tile;
}

Layout *coalesced_layout(Context *context, Kernel *kernel, Expr *access, Exprs axes, int warps) {
  axes = axes_led_by(context, axes, contiguous_axis(kernel, access));
  Spread *spreads = NEW_ARRAY(context, Spread, axes.count + 1);
  for (int i = 0; i < axes.count; i++)
    spreads[i].size = axis_size(axes.items[i]);
  spread_threads(spreads, axes.count, warps, access_vector(kernel, access));
  return layout_blocked(context, axes, spreads);
}

int access_vector(Kernel *kernel, Expr *access) {
  return kernel->target->vectors && contiguous_axis(kernel, access)
             ? widest_vector(kernel->memory, access->tensor) * 8 / type_bits(access->tensor->type)
             : 1;
}

// Each subscript must be one axis, or none, plus what is the same for the whole tile.
static bool is_box(Context *context, Kernel *kernel, Expr *access, Exprs axes) {
  Exprs found = {0};
  for (int i = 0; i < access->count; i++) {
    Exprs own = free_axes(context, kernel, access->operands[i]);
    Expr *rest = own.count ? expr_subtract(context, access->operands[i], own.items[0]) : access->operands[i];
    if (expr_uses_any(rest, kernel->axes) || reads_tiles(context, rest) ||
        expr_uses_any(access->operands[i], found))
      return false;
    PUSH_ALL(context, found, own);
    if (i == placement_of(kernel->memory, access->tensor)->inner_axis &&
        known_multiple(context, kernel->memory->facts, rest) * type_bits(access->tensor->type) %
            (8 * VECTOR_BYTES))
      return false;
  }
  return found.count == axes.count;
}

static bool suits_tensor_map(Context *context, Kernel *kernel, Tensor *tensor) {
  Memory *memory = kernel->memory;
  if (!kernel->target->tma || !memory->assumes_layout || tensor->shape.count > MAX_BOX_RANK ||
      !has_unit_stride(memory, tensor) || placement_of(memory, tensor)->alignment < VECTOR_BYTES)
    return false;
  if (type_is_packed(tensor->type) && widest_vector(memory, tensor) < VECTOR_BYTES)
    return false;
  EACH (extent, tensor->shape)
    if (range_of(context, memory->facts, *extent).high > INT32_MAX / 2)
      return false;
  return true;
}

// A box takes runs until one repeats an axis or is too long; then it takes a divisor of that one.
static Boxes cut_into_boxes(Context *context, const SharedLayout *layout) {
  SharedLayout *boxes = NEW(context, SharedLayout);
  *boxes = (SharedLayout){.swizzle_bytes = layout->swizzle_bytes, .swizzle_shift = layout->swizzle_shift};
  bool is_open = true;
  int rank = 0;
  EACH (run, layout->runs) {
    is_open = is_open && (run == layout->runs.items || run->axis != layout->runs.items[0].axis);
    int size = is_open ? (int)smaller(run->size, LARGEST_BOX) : run->size;
    while (run->size % size)
      size--;
    PUSH(context, boxes->runs, (Run){run->axis, size});
    rank += is_open;
    if (size < run->size) {
      PUSH(context, boxes->runs, (Run){run->axis, run->size / size});
      is_open = false;
    }
  }
  return (Boxes){boxes, rank};
}

int box_points(Boxes boxes) {
  int points = 1;
  for (int i = 0; i < boxes.rank; i++)
    points *= boxes.layout->runs.items[i].size;
  return points;
}

Boxes *plan_boxes(Context *context, Kernel *kernel, Expr *access, const SharedLayout *layout) {
  Exprs axes = {0};
  EACH (run, layout->runs)
    exprs_add_once(context, &axes, run->axis);
  if (!axes.count || !suits_tensor_map(context, kernel, access->tensor) ||
      contiguous_axis(kernel, access) != axes.items[0] || layout->swizzle_shift != HARDWARE_SWIZZLE_SHIFT ||
      !is_box(context, kernel, access, axes))
    return NULL;
  Boxes *cut = NEW(context, Boxes);
  *cut = cut_into_boxes(context, layout);
  int64_t bits = type_bits(access->tensor->type), alignment = larger(128, 8 * (int64_t)layout->swizzle_bytes);
  if (cut->layout->runs.items[0].size * bits % (8 * VECTOR_BYTES) ||
      (cut->rank < cut->layout->runs.count && box_points(*cut) * bits % (8 * alignment)))
    return NULL;
  // A tensor map cannot describe an empty tensor.
  EACH (extent, access->tensor->shape)
    memory_assume(kernel->memory, expr_less(context, expr_integer(context, 0), *extent));
  return cut;
}

Statement *block_insert(Context *context, Block *block, int position, Statement statement) {
  INSERT(context, *block, position, block_add(context, &(Block){0}, statement));
  return block->items[position];
}

Statement *insert_beside(Context *context, Block *block, const Statement *anchor, bool after,
                         Statement added) {
  Statement *inserted = NULL;
  for (int i = 0; i < block->count && !inserted; i++)
    inserted = block->items[i] == anchor
                   ? block_insert(context, block, i + after, added)
                   : insert_beside(context, &block->items[i]->body, anchor, after, added);
  return inserted;
}

Statement *first_writer(Block block, const Tile *tile) {
  Statement *found = NULL;
  for (int i = 0; i < block.count && !found; i++)
    found = block.items[i]->target == tile ? block.items[i] : first_writer(block.items[i]->body, tile);
  return found;
}

int count_places(Block block, const Statement *s) {
  int count = 0;
  EACH (other, block)
    count += (*other == s) + count_places((*other)->body, s);
  return count;
}

void statement_replace(Context *context, Statement *s, Expr *from, Expr *to) {
  EACH (slot, statement_expressions(s))
    if (!(s->kind == STATEMENT_STORE && *slot == &s->store.destination && **slot == from))
      **slot = expr_replace(context, **slot, from, to);
}

static void find_outer_reads(Context *context, Expr *e, Table *seen, Exprs *reads) {
  if (!expr_holds(e, OP_READ) || !table_add(context, seen, e) || tile_read_by(e))
    return;
  if (e->op != OP_READ) {
    EACH (operand, expr_operands(e))
      find_outer_reads(context, *operand, seen, reads);
    return;
  }
  // Replacing a read changes those that have it in a subscript, so they must be replaced before it.
  Exprs inner = exprs_common(context, *reads, nodes_of_op(context, e, OP_READ));
  INSERT(context, *reads, inner.count ? exprs_find(*reads, inner.items[0]) : reads->count, e);
}

Exprs outer_reads(Context *context, const Statement *s) {
  Table seen = {0};
  Exprs reads = {0};
  if (s->target && s->kind != STATEMENT_DOT)
    EACH (slot, statement_expressions(s))
      find_outer_reads(context, **slot, &seen, &reads);
  if (s->kind == STATEMENT_STORE)
    find_outer_reads(context, s->store.value, &seen, &reads);
  return reads;
}

bool takes_bits_of(Context *context, const Statement *s, const Expr *read) {
  EACH (slot, statement_expressions(s))
    EACH (bits, nodes_of_op(context, **slot, OP_BITS))
      if ((*bits)->operands[0] == read && type_bits(read->tensor->type) < 32)
        return true;
  return false;
}
