#include "passes/forms/span.h"

#include "passes/normal/terms.h"
#include "passes/tile/indices.h"

// Far beyond any index, yet safe to add to one.
#define FAR ((int64_t)1 << 60)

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

Span span_of(Context *context, const Expr *reduction, Expr *index) {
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

static Expr *clamped(Context *context, Expr *value, Expr *most) {
  return expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, value, expr_integer(context, 0)), most);
}

static bool reads_memory(Context *context, Expr *e) {
  return e && nodes_of_op(context, e, OP_READ).count > 0;
}

bool clamp_loaded_span(Context *context, Span *span, const Expr *index) {
  if (!reads_memory(context, span->first) || !reads_memory(context, span->end))
    return false;
  span->first = clamped(context, span->first, index->symbol->extent);
  span->end = clamped(context, span->end, index->symbol->extent);
  return true;
}
