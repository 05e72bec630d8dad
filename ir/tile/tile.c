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

static Slots those_present(Slots all) {
  Slots present = {0};
  for (int i = 0; i < COUNT_OF(all.items); i++)
    if (all.items[i] && *all.items[i])
      present.items[present.count++] = all.items[i];
  return present;
}

#define SLOTS(...) those_present((Slots){.items = {__VA_ARGS__}})

// As with strchr, it is for the caller to know whether the result may be written through.
Slots statement_expressions(const Statement *statement) {
  Statement *s = (Statement *)statement;
  switch (s->kind) {
  case STATEMENT_BIND: return SLOTS(&s->bind.value);
  case STATEMENT_ASSIGN: return SLOTS(&s->assign.value);
  case STATEMENT_REDUCE: return SLOTS(&s->reduce.term);
  case STATEMENT_SCAN: return SLOTS(&s->scan.term, &s->scan.factor);
  case STATEMENT_SORT:
  case STATEMENT_SIEVE:
    return SLOTS(&s->select.order, &s->select.position, &s->select.condition, &s->select.wanted);
  case STATEMENT_COUNTING_SORT:
    return SLOTS(&s->counting_sort.order, &s->counting_sort.results[0], &s->counting_sort.results[1]);
  case STATEMENT_DOT: return SLOTS(&s->dot.operands[0], &s->dot.operands[1], &s->dot.weight, &s->dot.decay);
  case STATEMENT_STORE: return SLOTS(&s->store.value, &s->store.destination, &s->store.condition);
  case STATEMENT_LOOP: return SLOTS(&s->loop.first, &s->loop.end);
  case STATEMENT_IF: return SLOTS(&s->branch.condition, &s->branch.resumption);
  case STATEMENT_TILES: return SLOTS(&s->tiles.count);
  default: return (Slots){0};
  }
}

Expr *statement_bound_index(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_BIND: return s->bind.index;
  case STATEMENT_LOOP: return s->loop.index;
  case STATEMENT_TILES: return s->tiles.index;
  default: return NULL;
  }
}

Ring *statement_ring(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_COPY: return s->copy.ring;
  case STATEMENT_ACQUIRE: return s->acquire.ring;
  case STATEMENT_RELEASE: return s->release.ring;
  default: return NULL;
  }
}

const Boxes *statement_boxes(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_ASSIGN: return s->assign.boxes;
  case STATEMENT_STORE: return s->store.by_lanes ? NULL : s->store.boxes;
  default: return NULL;
  }
}

Expr *copied_read(const Statement *s) {
  return s->kind == STATEMENT_ASSIGN && s->target->shared ? plain_read(s->assign.value) : NULL;
}

Tile *rescaling_factor(const Statement *s) {
  const Expr *value = s->kind == STATEMENT_ASSIGN && s->target->layout ? s->assign.value : NULL;
  if (!value || value->op != OP_MULTIPLY || value->kind != KIND_FLOAT)
    return NULL;
  for (int side = 0; side < 2; side++) {
    Tile *factor = tile_read_by(value->operands[!side]);
    if (value->operands[side] == s->target->read && factor && factor->layout)
      return factor;
  }
  return NULL;
}

static bool reads_a_tile(const Expr *e) {
  return e && tile_read_by(e);
}

static bool has_terms(const SelectStatement *select) {
  return select->order && select->position && select->condition;
}

bool statement_has_operands(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_BIND: return s->bind.index && s->bind.value;
  case STATEMENT_ASSIGN: return s->target && s->assign.value;
  case STATEMENT_REDUCE: return s->target && s->reduce.term;
  case STATEMENT_JOIN: return s->target;
  case STATEMENT_SCAN: return s->target && s->scan.carry && s->scan.axis && s->scan.term;
  case STATEMENT_SORT:
    return s->target && s->second_target && s->select.wanted &&
           (s->select.candidates || has_terms(&s->select));
  case STATEMENT_SIEVE: return s->target && s->select.wanted && has_terms(&s->select);
  case STATEMENT_COUNTING_SORT:
    return s->target && s->counting_sort.along && s->counting_sort.order && s->counting_sort.results[0] &&
           !s->second_target == !s->counting_sort.results[1];
  case STATEMENT_DOT:
    return s->target && s->dot.depth && reads_a_tile(s->dot.operands[0]) && reads_a_tile(s->dot.operands[1]);
  case STATEMENT_STORE:
    return s->store.value && s->store.condition && s->store.destination &&
           s->store.destination->op == OP_READ;
  case STATEMENT_LOOP: return s->loop.index && s->loop.first && s->loop.end;
  case STATEMENT_IF: return s->branch.condition && s->branch.condition->kind == KIND_BOOL;
  case STATEMENT_TILES: return s->tiles.index && s->tiles.count;
  case STATEMENT_COPY:
  case STATEMENT_ACQUIRE:
  case STATEMENT_RELEASE: return statement_ring(s);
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

Exprs free_axes_with(Context *context, const Kernel *kernel, const Expr *e, Exprs more) {
  Exprs axes = {0};
  EACH (axis, kernel->axes)
    if ((e && expr_uses(e, *axis)) || exprs_find(more, *axis) >= 0)
      PUSH(context, axes, *axis);
  return axes;
}

Exprs free_axes(Context *context, const Kernel *kernel, const Expr *e) {
  return free_axes_with(context, kernel, e, (Exprs){0});
}

static Exprs named_axes(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_REDUCE: return s->reduce.axes;
  case STATEMENT_JOIN: return s->join.axes;
  case STATEMENT_SORT:
  case STATEMENT_SIEVE: return s->select.axes;
  case STATEMENT_COUNTING_SORT: return (Exprs){(Expr **)&s->counting_sort.along, 1, 1};
  case STATEMENT_STORE: return s->store.axes;
  default: return (Exprs){0};
  }
}

Exprs statement_axes(Context *context, const Kernel *kernel, const Statement *s) {
  Expr *result = s->target && !is_selecting(s) ? s->target->read : NULL;
  Exprs axes = free_axes_with(context, kernel, result, named_axes(s));
  Slots slots = statement_expressions(s);
  EACH (slot, slots)
    axes = free_axes_with(context, kernel, **slot, axes);
  return axes;
}

Exprs statement_reads(Context *context, const Statement *s) {
  Table seen = {0};
  Exprs reads = {0};
  Expr *const *destination = s->kind == STATEMENT_STORE ? &s->store.destination : NULL;
  Slots slots = statement_expressions(s);
  EACH (slot, slots)
    if (*slot != destination)
      expr_collect_op(context, **slot, OP_READ, &seen, &reads);
  for (int i = 0; destination && i < (*destination)->count; i++)
    expr_collect_op(context, (*destination)->operands[i], OP_READ, &seen, &reads);
  return reads;
}

bool statement_touches(Context *context, const Statement *statement, const Tile *tile) {
  if (statement->target == tile || statement->second_target == tile ||
      (statement->kind == STATEMENT_SCAN && statement->scan.carry == tile))
    return true;
  EACH (read, statement_reads(context, statement))
    if (tile_read_by(*read) == tile)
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

bool combines_threads(const Statement *s) {
  return s->kind == STATEMENT_SCAN || s->kind == STATEMENT_JOIN ||
         (s->kind == STATEMENT_REDUCE && !s->reduce.deferred);
}

static int count_reads(Context *context, Block block, const Tensor *tensor, const Statement **reader) {
  int count = 0;
  Block statements = all_statements(context, block);
  EACH (s, statements) {
    Exprs reads = statement_reads(context, *s);
    EACH (read, reads)
      if ((*read)->tensor == tensor) {
        count++;
        *reader = *s;
      }
  }
  return count;
}

bool is_loaded_by_one_thread(Context *context, const Kernel *kernel, const Tensor *tensor) {
  const Statement *reader = NULL;
  if (count_reads(context, kernel->copier, tensor, &reader) ||
      count_reads(context, kernel->body, tensor, &reader) != 1 || !reader->layout)
    return false;
  return layout_threads(reader->layout) == WARP_SIZE * tile_warps(kernel->schedule);
}

bool combines_along(const Statement *s, const Expr *axis) {
  if (s->kind == STATEMENT_SORT || s->kind == STATEMENT_SIEVE)
    return axis == s->select.along;
  return s->kind == STATEMENT_SCAN ? axis == s->scan.axis : exprs_find(named_axes(s), axis) >= 0;
}

int combined_ways(const Statement *s, Holder holder) {
  int ways = 1;
  EACH (digit, s->layout->digits)
    ways *= digit->holder == holder && combines_along(s, digit->axis) ? digit->size : 1;
  return ways;
}

bool spans_blocks(const Kernel *kernel, const Statement *s) {
  const Parameters *with = &kernel->schedule->with;
  if (combines_threads(s) && with->blocks > 1)
    EACH (digit, s->layout->digits)
      if (digit->holder == HOLDER_WARP && combines_along(s, digit->axis) &&
          with->warps % (digit->step * digit->size))
        return true;
  return false;
}

bool may_defer_store(Context *context, const Statement *s) {
  const StoreStatement *store = &s->store;
  const Tile *source = tile_read_by(store->value);
  Exprs reads =
      statement_reads(context, &(Statement){STATEMENT_STORE, .store = {.destination = store->destination,
                                                                       .condition = store->condition}});
  EACH (read, reads)
    if (tile_read_by(*read))
      return false;
  return store->boxes || (source && source->shared && !source->ring);
}

bool reads_tiles(Context *context, Expr *e) {
  EACH (node, nodes_of_op(context, e, OP_READ))
    if (tile_read_by(*node) && !tile_read_by(*node)->is_control)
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

Expr *guarded_subscript(Context *context, Expr *guard, Expr *subscript) {
  return expr_select(context, guard, subscript, expr_integer(context, -1));
}

Expr *subscript_guard(const Expr *subscript) {
  return subscript->op == OP_SELECT && expr_is_integer(subscript->operands[2], -1) ? subscript->operands[0]
                                                                                   : NULL;
}

Expr *unguarded_subscript(Expr *subscript) {
  return subscript_guard(subscript) ? subscript->operands[1] : subscript;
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
