#include "passes/machine/access.h"
#include "passes/machine/machine.h"
#include "passes/tile/indices.h"

typedef struct {
  Context *context;
  Kernel *kernel;
  const Expr *counter; // of the innermost loop
  Table tiles;         // of the reads that this block has staged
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

static Tile *staged(Stager *stager, Expr *read, Place place) {
  Context *context = stager->context;
  Tile *tile = table_get(&stager->tiles, read);
  if (tile)
    return tile;
  tile = tile_create(context, stager->kernel, read->tensor->name, read->tensor->type,
                     free_axes(context, stager->kernel, read));
  tile->tensor.is_moderate = read->tensor->is_moderate;
  tile->shared = rows_along(context, axes_led_by(context, tile->axes, contiguous_axis(stager->kernel, read)),
                            tile->tensor.type);
  block_add(context, &stager->result,
            (Statement){STATEMENT_ASSIGN, .place = place, .target = tile, .assign.value = read});
  table_set(context, &stager->tiles, read, tile);
  return tile;
}

static void stage_statement(Stager *stager, Statement *s) {
  if (copied_read(s)) {
    if (s->assign.value->op == OP_READ && s->assign.value->tensor->type == s->target->tensor.type &&
        free_axes(stager->context, stager->kernel, s->assign.value).count == s->target->axes.count &&
        !table_get(&stager->tiles, s->assign.value))
      table_set(stager->context, &stager->tiles, s->assign.value, s->target);
    return;
  }
  if (s->kind == STATEMENT_IF)
    EACH (inner, s->body)
      stage_statement(stager, *inner);
  if (s->target && s->target->is_control)
    return;
  EACH (read, outer_reads(stager->context, s))
    if (is_worth_staging(stager, *read))
      statement_replace(stager->context, s, *read, staged(stager, *read, s->place)->read);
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
