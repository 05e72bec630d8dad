#include "ir/tile/tile.h"

bool is_streamed(const Kernel *kernel, const Tensor *tensor) {
  EACH (streamed, kernel->streamed)
    if (*streamed == tensor)
      return true;
  return false;
}

const char *statement_word(StatementKind kind) {
  static const char *const words[] = {
#define X(constant, word) word,
      STATEMENT_KINDS(X)
#undef X
  };
  return words[kind];
}

Tile *tile_create(Context *context, Kernel *kernel, const char *name, Type type, Exprs axes) {
  Tile *tile = NEW(context, Tile);
  tile->tensor = (Tensor){.name = format_string(context, "%s_%d", name, kernel->tiles.count),
                          .role = TENSOR_TILE,
                          .type = type,
                          .declared = true};
  EACH (axis, axes) {
    PUSH(context, tile->axes, *axis);
    PUSH(context, tile->tensor.shape, (*axis)->symbol->extent);
  }
  tile->read = expr_read(context, &tile->tensor, tile->axes.items);
  PUSH(context, kernel->tiles, tile);
  return tile;
}

Tile *tile_read_by(const Expr *e) {
  return e->op == OP_READ && e->tensor->role == TENSOR_TILE ? (Tile *)e->tensor : NULL;
}

bool needs_trade(const Tile *tile) {
  if (tile->packed)
    EACH (digit, tile->layout->digits)
      if (digit->holder == HOLDER_LANE && digit->step == 1)
        return digit->stride * type_bits(tile->tensor.type) != 32;
  return false;
}

int tile_bytes(const Tile *tile) {
  return (int)ceil_divide((int64_t)axes_size(tile->axes) * type_bits(tile->tensor.type), 8);
}

Tile *scratch_create(Context *context, Kernel *kernel, int bytes, int swizzle_bytes) {
  Expr *byte = expr_index(context, format_string(context, "byte%d", kernel->tiles.count),
                          expr_integer(context, bytes));
  Tile *tile = tile_create(context, kernel, "scratch", TYPE_U8, (Exprs){&byte, 1, 1});
  tile->shared = shared_layout(context, tile->axes, bytes, 0, swizzle_bytes);
  return tile;
}

// The hardware's swizzle repeats every eight rows, and TMA writes at multiples of 128 bytes.
int tile_alignment(const Tile *tile) {
  return (int)larger(8 * (int64_t)tile->shared->swizzle_bytes, 128);
}

int tile_stage_bytes(const Tile *tile) {
  return (int)round_up(tile_bytes(tile), tile_alignment(tile));
}

bool statement_has_operands(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_BIND:
  case STATEMENT_TILES: return s->index && s->value;
  case STATEMENT_ASSIGN:
  case STATEMENT_REDUCE: return s->target && s->value;
  case STATEMENT_JOIN: return s->target;
  case STATEMENT_SCAN: return s->target && s->carry && s->index && s->value;
  case STATEMENT_DOT:
    return s->target && s->index && s->value && s->other && tile_read_by(s->value) && tile_read_by(s->other);
  case STATEMENT_STORE: return s->value && s->condition && s->other && s->other->op == OP_READ;
  case STATEMENT_LOOP: return s->index && s->value && s->other;
  case STATEMENT_IF: return s->condition && s->condition->kind == KIND_BOOL;
  case STATEMENT_COPY:
  case STATEMENT_ACQUIRE:
  case STATEMENT_RELEASE: return s->ring;
  default: return true;
  }
}

Statement *block_add(Context *context, Block *block, Statement statement) {
  if (!statement_has_operands(&statement))
    bug(context, "a %s statement lacks an operand", statement_word(statement.kind));
  Statement *added = NEW(context, Statement);
  *added = statement;
  PUSH(context, *block, added);
  return added;
}

Exprs lanes_with(Context *context, const Kernel *kernel, const Expr *e, Exprs more) {
  Exprs lanes = {0};
  EACH (lane, kernel->lanes)
    if ((e && expr_uses(e, *lane)) || exprs_find(more, *lane) >= 0)
      PUSH(context, lanes, *lane);
  return lanes;
}

Exprs lanes_of(Context *context, const Kernel *kernel, const Expr *e) {
  return lanes_with(context, kernel, e, (Exprs){0});
}

Exprs statement_lanes(Context *context, const Kernel *kernel, const Statement *statement) {
  Exprs lanes = lanes_with(context, kernel, statement->value, statement->axes);
  lanes = lanes_with(context, kernel, statement->other, lanes);
  lanes = lanes_with(context, kernel, statement->condition, lanes);
  return statement->target ? lanes_with(context, kernel, statement->target->read, lanes) : lanes;
}

Exprs statement_reads(Context *context, const Statement *statement) {
  Table seen = {0};
  Exprs nodes = {0}, reads = {0};
  Expr *const roots[] = {statement->value, statement->condition, statement->weight, statement->decay};
  for (int i = 0; i < COUNT_OF(roots); i++)
    if (roots[i])
      expr_collect(context, roots[i], &seen, &nodes);
  if (statement->kind == STATEMENT_STORE)
    for (int i = 0; i < statement->other->count; i++)
      expr_collect(context, statement->other->operands[i], &seen, &nodes);
  else if (statement->other)
    expr_collect(context, statement->other, &seen, &nodes);
  EACH (node, nodes)
    if ((*node)->op == OP_READ)
      PUSH(context, reads, *node);
  return reads;
}

bool statement_touches(Context *context, const Statement *statement, const Tile *tile) {
  if (statement->target == tile || statement->carry == tile ||
      exprs_find(statement_reads(context, statement), tile->read) >= 0)
    return true;
  EACH (inner, statement->body)
    if (statement_touches(context, *inner, tile))
      return true;
  return false;
}

int dot_slices(const DotShape *dot, int rows, int columns, Type sum_type) {
  enum { INSTRUCTION_ROWS = 64, MOST_REGISTERS = 200, WIDEST_SWIZZLE = 64 };
  if (!dot->run || dot->unit != UNIT_WGMMA)
    return 1;
  int instructions = rows / dot->row_ways / INSTRUCTION_ROWS;
  columns /= dot->column_ways;
  bool is_tight = instructions * columns / 2 * (1 + type_bits(sum_type) / 32) > MOST_REGISTERS;
  return is_tight && (instructions % 2 == 0 || columns % (2 * WIDEST_SWIZZLE) == 0) ? 2 : 1;
}

bool combines_along(const Statement *s, const Expr *axis) {
  return s->kind == STATEMENT_SCAN ? axis == s->index : exprs_find(s->axes, axis) >= 0;
}

bool spans_blocks(const Kernel *kernel, const Statement *s) {
  const int *knobs = kernel->schedule->knobs;
  bool exchanges =
      s->kind == STATEMENT_SCAN || s->kind == STATEMENT_JOIN || (s->kind == STATEMENT_REDUCE && !s->deferred);
  if (exchanges && knobs[KNOB_BLOCKS] > 1)
    EACH (digit, s->layout->digits)
      if (digit->holder == HOLDER_WARP && combines_along(s, digit->axis) &&
          knobs[KNOB_WARPS] % (digit->step * digit->size))
        return true;
  return false;
}

bool may_defer_store(Context *context, const Statement *store) {
  const Tile *source = tile_read_by(store->value);
  Exprs reads = statement_reads(
      context, &(Statement){STATEMENT_STORE, .other = store->other, .condition = store->condition});
  EACH (read, reads)
    if (tile_read_by(*read))
      return false;
  return store->boxes || (source && source->shared && !source->ring);
}

bool reads_tiles(Context *context, Expr *e) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(context, e, &seen, &nodes);
  EACH (node, nodes)
    if (tile_read_by(*node) && !tile_read_by(*node)->steers)
      return true;
  return false;
}

static void gather(Context *context, Block block, Block *all) {
  EACH (statement, block) {
    PUSH(context, *all, *statement);
    gather(context, (*statement)->body, all);
  }
}

Block all_statements(Context *context, Block block) {
  Block all = {0};
  gather(context, block, &all);
  return all;
}

bool block_holds(Block block, StatementKind kind) {
  EACH (statement, block)
    if ((*statement)->kind == kind || block_holds((*statement)->body, kind))
      return true;
  return false;
}

bool is_zero(const Expr *e) {
  return e->op == OP_CONSTANT && (e->kind == KIND_FLOAT ? e->real == 0 : e->integer == 0);
}

Expr *plain_read(Expr *value) {
  while (value->op == OP_TO_FLOAT || value->op == OP_TO_INTEGER ||
         (value->op == OP_SELECT && is_zero(value->operands[2])))
    value = value->operands[value->op == OP_SELECT];
  return value->op == OP_READ && !tile_read_by(value) ? value : NULL;
}
