// A maximum of x * c, where c is one number for the whole tile, need not multiply every element: if c is
// positive, it is c times the maximum of x, to the bit. Exponentials take c into the product that they make
// anyway. Only the launch knows the sign, so any other c is multiplied in under a branch.
#include "passes/algebra/terms.h"
#include "passes/tile/tiler.h"

#include <math.h>

static bool is_one_number(Tiler *tiler, const Fold *fold, Expr *e) {
  return e->op != OP_CONSTANT && !expr_uses_any(e, fold->indices) && !lanes_for(tiler, e->free).count &&
         !nodes_of_op(tiler->context, e, OP_REDUCE).count && !nodes_of_op(tiler->context, e, OP_SCAN).count;
}

static Expr *is_positive_and_finite(Context *context, Expr *e) {
  return expr_and(context, expr_less(context, expr_float(context, 0), e),
                  expr_less(context, e, expr_float(context, INFINITY)));
}

ScaledTerm without_scale(Tiler *tiler, Scope *scope, const Fold *fold, Expr *term) {
  Context *context = tiler->context;
  for (int side = 0; side < 2 && term->op == OP_MULTIPLY && term->kind == KIND_FLOAT; side++) {
    if (!is_one_number(tiler, fold, term->operands[side]))
      continue;
    Expr *rest = lower(tiler, scope, term->operands[!side]);
    if (!tiler->has_dots || !reads_tiles(context, rest))
      break;
    Expr *factor = lower(tiler, scope, term->operands[side]);
    Expr *is_usual = is_positive_and_finite(context, factor);
    Tile *tile = assign_new(tiler, scope->block, "unscaled", type_for(tiler, KIND_FLOAT), rest);
    Statement *unusual = emit(tiler, scope->block,
                              (Statement){STATEMENT_IF, .condition = expr_unary(context, OP_NOT, is_usual)});
    emit(tiler, &unusual->body,
         (Statement){STATEMENT_ASSIGN, .target = tile, .value = expr_multiply(context, tile->read, factor)});
    return (ScaledTerm){tile->read, expr_select(context, is_usual, factor, expr_float(context, 1))};
  }
  return (ScaledTerm){lower(tiler, scope, term), NULL};
}
