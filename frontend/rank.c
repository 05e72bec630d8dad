// Reductions with a rank, `max(r)[v] Z[v]`. All four become the one selection of the IR.
#include "frontend/lower.h"
#include "ir/expr/selection.h"

static bool takes_rank(Reducer reducer) {
  return reducer == REDUCE_MAX || reducer == REDUCE_MIN || reducer == REDUCE_ARGMAX ||
         reducer == REDUCE_ARGMIN;
}

// A name in `node` that means nothing here, but is one of the binders; or NULL.
static const SyntaxNode *use_of_binder(OpFrame *frame, NameScope scope, const SyntaxNode *node,
                                       SyntaxNodes binders) {
  if (!node || node->kind == NODE_REDUCE)
    return NULL;
  if (node->kind == NODE_NAME && !find_local(scope, node->name) && !find_binding(frame, scope, node->name)) {
    EACH (binder, binders)
      if ((*binder)->name == node->name)
        return node;
  }
  const SyntaxNode *use = use_of_binder(frame, scope, node->left, binders);
  use = use ? use : use_of_binder(frame, scope, node->right, binders);
  EACH (item, node->items)
    use = use ? use : use_of_binder(frame, scope, *item, binders);
  return use;
}

static const SyntaxNode *rank_of(OpFrame *frame, const SyntaxNode *reduction) {
  Context *context = frame->context;
  const char *name = reducer_name(reduction->reducer);
  SyntaxNodes given = reduction->rank->items;
  if (!takes_rank(reduction->reducer)) {
    refuse_value(frame, reduction->rank->place, format_string(context, "'%s' takes no rank", name),
                 "only 'max', 'min', 'argmax' and 'argmin' do; the sum of the K largest is "
                 "'sum[r < K] max(r)[v] X[v]'");
    return NULL;
  }
  if (given.count == 1 && given.items[0]->kind != NODE_ARGUMENT)
    return given.items[0];
  refuse_value(frame, reduction->rank->place,
               format_string(context, "'%s' takes one rank, without a name", name),
               format_string(context, "the first K are 'Y[r < K] = %s(r)[v] X[v]'", name));
  return NULL;
}

Expr *lower_rank(OpFrame *frame, NameScope scope, const SyntaxNode *reduction) {
  Context *context = frame->context;
  const SyntaxNode *node = rank_of(frame, reduction);
  const SyntaxNode *use = use_of_binder(frame, scope, node, reduction->items);
  if (use)
    refuse_value(frame, use->place,
                 format_string(context, "a rank cannot use '%s', the index that is reduced", use->name),
                 "the rank says which term to take: 'Y[r < K] = max(r)[v] X[v]'");
  Expr *rank = node && !use ? lower_expression(frame, scope, node).expr : NULL;
  if (rank && rank->kind == KIND_FLOAT)
    return refuse_value(frame, node->place,
                        format_string(context, "a rank must be an integer, but '%s' is a float",
                                      place_text(context, node->place)),
                        "'/' always gives a float: divide integers with '//', or cast with 'i64(...)'")
        .expr;
  return rank ? as_number(context, rank) : NULL;
}

Expr *ranked_reduction(Context *context, Reducer reducer, Exprs indices, Expr *condition, Expr *term,
                       Expr *rank) {
  Expr *parts[] = {condition, term};
  Expr *index = join_indices(context, indices, parts, COUNT_OF(parts));
  bool is_reversed = reducer == REDUCE_MIN || reducer == REDUCE_ARGMIN;
  Expr *order = is_reversed ? expr_reversed(context, parts[1]) : parts[1];
  if (reducer == REDUCE_ARGMAX || reducer == REDUCE_ARGMIN)
    return expr_binary(context, OP_MAX, expr_selection(context, index, parts[0], index, order, rank),
                       expr_integer(context, -1));
  Expr *chosen = expr_selection(context, index, parts[0], order, order, rank);
  return is_reversed ? expr_reversed(context, chosen) : chosen;
}
