#include "passes/schedule/offsets.h"

#include "passes/algebra/terms.h"
#include "passes/tile/indices.h"

// Far beyond any index, yet safe to add to one.
#define FAR ((int64_t)1 << 60)

typedef struct {
  Exprs indices, offsets; // an index has one offset for each extent, which sibling reductions share
} Offsets;

// first <= index < end, and the rest of the condition
typedef struct {
  Expr *first, *end, *rest;
} Span;

static bool reads_memory(Context *context, Expr *e) {
  return nodes_of_op(context, e, OP_READ).count > 0;
}

static bool is_within(const Expr *e, int64_t limit) {
  return e->bounds.low > -limit && e->bounds.high < limit;
}

// The same comparison with sides that cannot wrap when it is solved, or NULL.
static Expr *solvable(Context *context, Expr *test) {
  if ((test->op != OP_LESS && test->op != OP_LESS_EQUAL) || test->operands[0]->kind != KIND_INTEGER)
    return NULL;
  Expr *sides[] = {test->operands[0], test->operands[1]};
  int wide = is_within(sides[0], FAR);
  if (!is_within(sides[1 - wide], FAR))
    return NULL;
  if (!is_within(sides[wide], FAR))
    sides[wide] =
        expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, sides[wide], expr_integer(context, -FAR)),
                    expr_integer(context, FAR));
  return expr_rebuild(context, test, sides);
}

static Span span_of(Context *context, const Expr *reduction, Expr *index) {
  Span span = {.rest = expr_bool(context, true)};
  Exprs conjuncts = expr_conjuncts(context, reduce_condition(reduction));
  EACH (conjunct, conjuncts) {
    int64_t coefficient = 0;
    Expr *rest = NULL, *test = solvable(context, *conjunct);
    bool moves = test && bounds_index(context, test, index, &coefficient, &rest) && rest->free.count &&
                 !expr_uses_any(rest, reduce_indices(reduction)) &&
                 !nodes_of_op(context, rest, OP_REDUCE).count;
    if (moves && coefficient == 1 && !span.first)
      span.first = expr_subtract(context, expr_integer(context, 0), rest);
    else if (moves && coefficient == -1 && !span.end)
      span.end = expr_add(context, rest, expr_integer(context, 1));
    else
      span.rest = expr_and(context, span.rest, *conjunct);
  }
  return span;
}

static Expr *offset_for(Context *context, Offsets *offsets, Expr *index, Expr *extent) {
  for (int i = 0; i < offsets->indices.count; i++)
    if (offsets->indices.items[i] == index && offsets->offsets.items[i]->symbol->extent == extent)
      return offsets->offsets.items[i];
  PUSH(context, offsets->indices, index);
  PUSH(context, offsets->offsets, expr_index(context, "", extent));
  return LAST(offsets->offsets);
}

static Expr *clamped(Context *context, Expr *value, Expr *most) {
  return expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, value, expr_integer(context, 0)), most);
}

typedef struct {
  Expr *offset, *counts;
} Guard;

// A gather costs a sector for each lane, so those past the end of their range are sent out of range.
static Expr *guard_gather(Context *context, Expr *e, void *state) {
  const Guard *guard = state;
  for (int axis = 0; e->op == OP_READ && axis < e->count; axis++)
    if (e->operands[axis]->op == OP_READ && expr_uses(e->operands[axis], guard->offset)) {
      Expr *subscripts[MAX_RANK];
      for (int i = 0; i < e->count; i++)
        subscripts[i] = e->operands[i];
      subscripts[axis] = expr_select(context, guard->counts, subscripts[axis], expr_integer(context, -1));
      return expr_read(context, e->tensor, subscripts);
    }
  return e;
}

static Expr *over_offset(Context *context, Expr *reduction, Expr *index, Expr *offset, Span span,
                         Expr *counts) {
  Expr *position = expr_add(context, span.first, offset);
  Exprs indices = {0}, bound = reduce_indices(reduction);
  EACH (other, bound)
    PUSH(context, indices, *other == index ? offset : *other);
  Expr *term = expr_replace(context, reduce_term(reduction), index, position);
  term = expr_rewrite(context, term, guard_gather, &(Guard){offset, counts});
  Expr *condition = expr_and(context, counts, expr_replace(context, span.rest, index, position));
  return expr_reduce(context, reduction->reducer, indices, condition, term);
}

static Expr *offset_index(Context *context, Offsets *offsets, Expr *reduction, Expr *index) {
  Span span = span_of(context, reduction, index);
  if (!span.first || !span.end)
    return reduction;
  Expr *zero = expr_integer(context, 0), *extent = index->symbol->extent;
  Expr *width = expr_subtract(context, span.end, span.first);
  if (width->op == OP_CONSTANT && width->integer > 0 && width->integer < INT32_MAX && span.first->counts) {
    Expr *offset = offset_for(context, offsets, index, width),
         *position = expr_add(context, span.first, offset);
    Expr *exists = expr_and(context, expr_binary(context, OP_LESS_EQUAL, zero, position),
                            expr_less(context, position, extent));
    return over_offset(context, reduction, index, offset, span, exists);
  }
  if (!reads_memory(context, span.first) || !reads_memory(context, span.end))
    return reduction;
  span.first = clamped(context, span.first, extent);
  span.end = clamped(context, span.end, extent);
  // As one term, so that a tile's loop is bounded by its longest range, not by its first and last points.
  Expr *length = expr_select(context, expr_less(context, span.first, span.end),
                             expr_subtract(context, span.end, span.first), zero);
  Expr *offset = offset_for(context, offsets, index, extent);
  return over_offset(context, reduction, index, offset, span, expr_less(context, offset, length));
}

static Expr *offset_node(Context *context, Expr *e, void *state) {
  Exprs indices = e->op == OP_REDUCE ? reduce_indices(e) : (Exprs){0};
  EACH (index, indices)
    if (e->op == OP_REDUCE && exprs_find(reduce_indices(e), *index) >= 0)
      e = offset_index(context, state, e, *index);
  return e;
}

static Expr *offset_all(Context *context, Expr *e, void *state) {
  return expr_rewrite(context, e, offset_node, state);
}

// A reduction that binds an index of the range's start has got a new one, of the same name.
static void name_apart(Context *context, Exprs all) {
  for (int i = 0; i < all.count; i++) {
    Symbol *symbol = all.items[i]->symbol;
    if (unused_name(context, (Exprs){all.items, i, i}, symbol->name) != symbol->name)
      symbol->name = unused_name(context, all, symbol->name);
  }
}

Nest *offset_nest(Context *context, const Nest *nest) {
  Offsets offsets = {0};
  Nest *result = nest_map(context, nest, offset_all, &offsets);
  if (!offsets.indices.count)
    return NULL;
  Exprs all = nest_indices(context, result);
  for (int i = 0; i < offsets.indices.count; i++) {
    const char *name = offsets.indices.items[i]->symbol->name;
    if (unused_name(context, all, name) != name)
      name = unused_name(context, all, format_string(context, "%s_offset", name));
    offsets.offsets.items[i]->symbol->name = name;
  }
  name_apart(context, all);
  return result;
}
