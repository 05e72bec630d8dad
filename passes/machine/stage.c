#include "passes/machine/access.h"
#include "passes/machine/machine.h"
#include "passes/tile/indices.h"

typedef struct {
  Context *context;
  Kernel *kernel;
  const Expr *counter; // of the innermost loop
  Table reads;         // what stands for those that this block has staged
  Block result;
} Stager;

static bool is_worth_staging(Stager *stager, Expr *read) {
  Kernel *kernel = stager->kernel;
  if (!expr_uses(read, stager->counter) || !expr_uses_any(read, kernel->axes) ||
      reads_tiles(stager->context, read))
    return false;
  // A few elements serve the whole tile, and the cache holds them better than a copy for each point would.
  Exprs axes = free_axes(stager->context, kernel, read);
  if (tangled_indices(stager->context, read, axes).count == axes.count)
    return false;
  // Half-byte elements can only be copied in whole words.
  Expr *axis = contiguous_axis(kernel, read);
  Expr *start = axis ? expr_subtract(stager->context, read->operands[read->count - 1], axis) : NULL;
  return !type_is_packed(read->tensor->type) ||
         (axis && axis_size(axis) % 8 == 0 && access_vector(kernel, read) >= 8 && !expr_uses(start, axis) &&
          known_multiple(stager->context, kernel->memory->facts, start) % 8 == 0);
}

// `axis // n`, if the read uses the axis only so and n divides it; else NULL.
static Expr *block_number(Context *context, Expr *read, Expr *axis) {
  EACH (quotient, nodes_of_op(context, read, OP_FLOOR_DIVIDE)) {
    const Expr *size = (*quotient)->operands[1];
    if ((*quotient)->operands[0] == axis && size->op == OP_CONSTANT && size->integer > 1 &&
        axis_size(axis) % size->integer == 0 &&
        !expr_uses(expr_replace(context, read, *quotient, expr_integer(context, 0)), axis))
      return *quotient;
  }
  return NULL;
}

// An axis of the kernel that counts those blocks, and comes straight after the one that they divide.
static Expr *axis_of_blocks(Stager *stager, const Expr *number) {
  Context *context = stager->context;
  Kernel *kernel = stager->kernel;
  Expr *axis = number->operands[0];
  int size = (int)number->operands[1]->integer;
  const char *name = format_string(context, "%s_by%d_%d", axis->symbol->name, size, kernel->axes.count);
  Expr *blocks = expr_index(context, name, expr_integer(context, axis_size(axis) / size));
  Exprs axes = exprs_joined(context, kernel->axes, (Exprs){0});
  INSERT(context, axes, exprs_find(axes, axis) + 1, blocks);
  kernel->axes = axes;
  return blocks;
}

// Where two axes share the last subscript, a row of the first is too short for a swizzle, but one of both is
// not.
static void swizzle_joined_rows(Stager *stager, Tile *tile, const Expr *read) {
  enum { WIDEST = 128 };
  bool is_joined =
      read->count && free_axes(stager->context, stager->kernel, read->operands[read->count - 1]).count > 1;
  if (is_joined && type_is_packed(tile->tensor.type) && !tile->shared->swizzle_bytes &&
      tile_bytes(tile) % (8 * WIDEST) == 0)
    tile->shared->swizzle_bytes = WIDEST;
}

// Returns what stands for the read. A value that serves a block of points, as a scale does, is copied once.
static Expr *staged(Stager *stager, Expr *original, Place place) {
  Context *context = stager->context;
  Expr *read = original, *known = table_get(&stager->reads, original);
  if (known)
    return known;
  Exprs numbers = {0}, blocks = {0};
  EACH (axis, free_axes(context, stager->kernel, original)) {
    Expr *number = type_is_packed(read->tensor->type) ? NULL : block_number(context, read, *axis);
    if (!number)
      continue;
    PUSH(context, numbers, number);
    PUSH(context, blocks, axis_of_blocks(stager, number));
    read = expr_replace(context, read, number, LAST(blocks));
  }
  Tile *tile = tile_create(context, stager->kernel, read->tensor->name, read->tensor->type,
                           free_axes(context, stager->kernel, read));
  tile->tensor.is_moderate = read->tensor->is_moderate;
  tile->shared = rows_along(context, axes_led_by(context, tile->axes, contiguous_axis(stager->kernel, read)),
                            tile->tensor.type);
  swizzle_joined_rows(stager, tile, read);
  block_add(context, &stager->result,
            (Statement){STATEMENT_ASSIGN, .place = place, .target = tile, .assign.value = read});
  known = expr_substitute(context, tile->read, blocks, numbers);
  table_set(context, &stager->reads, original, known);
  return known;
}

static void stage_statement(Stager *stager, Statement *s) {
  if (copied_read(s)) {
    if (s->assign.value->op == OP_READ && s->assign.value->tensor->type == s->target->tensor.type &&
        free_axes(stager->context, stager->kernel, s->assign.value).count == s->target->axes.count &&
        !table_get(&stager->reads, s->assign.value))
      table_set(stager->context, &stager->reads, s->assign.value, s->target->read);
    return;
  }
  if (s->kind == STATEMENT_IF)
    EACH (inner, s->body)
      stage_statement(stager, *inner);
  if (s->target && s->target->is_control)
    return;
  EACH (read, outer_reads(stager->context, s))
    if (is_worth_staging(stager, *read))
      statement_replace(stager->context, s, *read, staged(stager, *read, s->place));
}

static Block stage_block(Context *context, Kernel *kernel, Block block, const Expr *counter) {
  Stager stager = {.context = context, .kernel = kernel, .counter = counter};
  EACH (statement, block) {
    Statement *s = *statement;
    if (block_holds(s->body, STATEMENT_DOT))
      s->body = stage_block(context, kernel, s->body, s->kind == STATEMENT_LOOP ? s->loop.index : counter);
    else if (counter)
      stage_statement(&stager, s);
    PUSH(context, stager.result, s);
  }
  return stager.result;
}

const char *stage_reads(Context *context, Kernel *kernel) {
  if (kernel->target->warp_roles)
    kernel->body = stage_block(context, kernel, kernel->body, NULL);
  return NULL;
}
