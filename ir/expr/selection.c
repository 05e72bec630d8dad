#include "ir/expr/selection.h"

#include "ir/index/algebra.h"

// Unlike `-`, `~` serves for the least integer too.
Expr *expr_reversed(Context *context, Expr *e) {
  return expr_unary(context, e->kind == KIND_FLOAT ? OP_NEGATE : OP_BIT_NOT, e);
}

Expr *join_indices(Context *context, Exprs indices, Expr **parts, int count) {
  if (indices.count == 1)
    return indices.items[0];
  Expr *extent = expr_integer(context, 1);
  EACH (index, indices)
    extent = expr_multiply(context, extent, (*index)->symbol->extent);
  Expr *joined = expr_index(context, LAST(indices)->symbol->name, extent), *rest = joined;
  Exprs digits = exprs_joined(context, indices, (Exprs){0});
  for (int i = indices.count - 1; i > 0; i--) {
    digits.items[i] = expr_binary(context, OP_MODULO, rest, indices.items[i]->symbol->extent);
    rest = expr_binary(context, OP_FLOOR_DIVIDE, rest, indices.items[i]->symbol->extent);
  }
  digits.items[0] = rest;
  for (int i = 0; i < count; i++)
    parts[i] = expr_substitute(context, parts[i], indices, digits);
  return joined;
}

Expr *selection_like(Context *context, const Expr *selection, Expr *result, Expr *rank) {
  return expr_selection(context, selection_index(selection), reduce_condition(selection), result,
                        selection_order(selection), rank);
}

Expr *selection_position(Context *context, const Expr *selection, Expr *rank) {
  return expr_binary(context, OP_MAX, selection_like(context, selection, selection_index(selection), rank),
                     expr_integer(context, -1));
}

Expr *positioned_selection(const Expr *e) {
  for (int side = 0; e->op == OP_MAX && side < 2; side++) {
    Expr *selection = e->operands[side];
    if (is_selection(selection) && selection_result(selection) == selection_index(selection) &&
        expr_is_integer(e->operands[1 - side], -1))
      return selection;
  }
  return NULL;
}

Expr *selection_at(Context *context, const Expr *selection, Expr *position) {
  Expr *index = selection_index(selection);
  return expr_select(context, inside_axis(context, position, index->symbol->extent),
                     expr_replace(context, selection_result(selection), index, position),
                     selection_of_nothing(context, selection));
}

Expr *selection_of_nothing(Context *context, const Expr *selection) {
  return reducer_identity(context, REDUCE_RANKED, selection->kind);
}
