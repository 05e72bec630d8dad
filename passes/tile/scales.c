// Takes scales out of the values of a tile: for a running maximum, and for a dot's operand in f16.
//
// A maximum of x * c, where c is one number for the whole tile, need not multiply every element: if c is
// positive, it is c times the maximum of x, to the bit. Exponentials take c into the product that they make
// anyway. Only the launch knows the sign, so any other c is multiplied in under a branch.
#include "passes/normal/range.h"
#include "passes/normal/terms.h"
#include "passes/tile/contraction.h"
#include "passes/tile/tiler.h"

#include <math.h>

static bool is_one_number(Tiler *tiler, const Fold *fold, Expr *e) {
  return e->op != OP_CONSTANT && !expr_uses_any(e, fold->indices) && !axes_for(tiler, e->free).count &&
         !expr_holds(e, OP_REDUCE) && !expr_holds(e, OP_SCAN);
}

// The scale is the factor if that is positive and finite, and else 1.
static ScaledTerm defer_factor(Tiler *tiler, Scope *scope, Expr *value, Expr *source) {
  Context *context = tiler->context;
  Expr *factor = lower(tiler, scope, source);
  Expr *is_usable = expr_and(context, expr_less(context, expr_float(context, 0), factor),
                             expr_less(context, factor, expr_float(context, INFINITY)));
  Expr *scale = assign_new(tiler, home_of(scope, source)->block, "scale",
                           expr_select(context, is_usable, factor, expr_float(context, 1)));
  Expr *unscaled = assign_new(tiler, scope->block, "unscaled", value);
  Block *if_unusable = emit_if(tiler, scope->block, expr_binary(context, OP_NOT_EQUAL, scale, factor));
  emit_assign(tiler, if_unusable, tile_read_by(unscaled), expr_multiply(context, unscaled, factor));
  return (ScaledTerm){unscaled, scale};
}

ScaledTerm without_scale(Tiler *tiler, Scope *scope, const Fold *fold, Expr *term) {
  for (int side = 0; side < 2 && term->op == OP_MULTIPLY && term->kind == KIND_FLOAT; side++) {
    if (!is_one_number(tiler, fold, term->operands[side]))
      continue;
    Expr *rest = lower(tiler, scope, term->operands[!side]);
    if (tiler->has_dots && reads_tiles(tiler->context, rest))
      return defer_factor(tiler, scope, rest, term->operands[side]);
  }
  return (ScaledTerm){lower(tiler, scope, term), NULL};
}

static ScaledTerm scale_rows(Tiler *tiler, Block *block, Expr *operand, Exprs along) {
  Context *context = tiler->context;
  Expr *wide = tile_read_by(operand) ? operand : assign_new(tiler, block, "wide", operand);
  Exprs rows = exprs_minus(context, free_axes(context, tiler->kernel, wide), along);
  Tile *top = tile_create(context, tiler->kernel, "top", tiler->kernel->float_type, rows);
  ReduceStatement largest = {expr_unary(context, OP_ABS, wide), along, .reducer = REDUCE_MAX};
  emit(tiler, block, (Statement){STATEMENT_REDUCE, .target = top, .reduce = largest});
  Expr *power = assign_new(tiler, block, "power", f16_scale_power(context, top->read));
  Expr *inverse = expr_unary(context, OP_EXP2, expr_negate(context, power));
  return (ScaledTerm){expr_multiply(context, wide, assign_new(tiler, block, "inverse", inverse)),
                      assign_new(tiler, block, "scale", expr_unary(context, OP_EXP2, power))};
}

ScaledTerm scaled_for_f16(Tiler *tiler, Scope *home, Expr *operand, Expr *depth) {
  Context *context = tiler->context;
  Exprs along = exprs_of(context, depth);
  Expr *key = expr_reduce(context, REDUCE_MAX, along, expr_bool(context, true), operand);
  ScaledTerm *scaled = TABLE_RECORD(context, &home->scaled, key, ScaledTerm);
  if (!scaled->value)
    *scaled = scale_rows(tiler, home->block, operand, along);
  return *scaled;
}

void find_peaks(Tiler *tiler) {
  EACH (node, tiler->indices->nodes) {
    const Contraction *found = contraction_of(tiler->setting, tiler->nest, *node);
    for (int side = 0; found && side < 2; side++)
      if (found->peaks[side])
        table_set(tiler->context, &tiler->peaks, found->peaks[side]->operands[0], *node);
  }
}

Expr *lifted_part(Expr *e) {
  for (int side = 0; side < 2 && e->op == OP_MULTIPLY; side++)
    if (is_float_constant(e->operands[side], 1 / PEAK_LIFT) && tile_read_by(e->operands[!side]))
      return e->operands[!side];
  return NULL;
}

Expr *lifted(Tiler *tiler, Scope *home, Expr *operand, Expr *peak) {
  Expr *lowered = lower_in_place(tiler, home, peak);
  if (lifted_part(lowered) && home_of(home, peak) == home)
    return expr_replace(tiler->context, operand, lowered, lifted_part(lowered));
  return scaled(tiler->context, PEAK_LIFT, operand);
}

Expr *with_lift_in_smaller_factor(Tiler *tiler, Expr *e) {
  for (int side = 0; side < 2 && e->op == OP_MULTIPLY; side++) {
    Expr *tile = lifted_part(e->operands[side]), *other = e->operands[!side];
    if (tile && free_axes(tiler->context, tiler->kernel, other).count < tile->count)
      return expr_multiply(tiler->context, tile, scaled(tiler->context, 1 / PEAK_LIFT, other));
  }
  return e;
}
