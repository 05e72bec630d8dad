// A framework's autograd holds the slope of a product of f16 tensors in f16, and those who train so scale
// their loss to suit. Rounding the same values here spares the contractions that read them a search for their
// range. The casts are written out, so that no later pass rounds some other grouping of the factors.
#include "passes/gradient/private.h"
#include "passes/normal/range.h"

static Expr *opened(Gradient *gradient, Expr *e) {
  Expr *value = e->op == OP_READ && !e->tensor->declared ? opened_read(gradient, e) : NULL;
  return value ? opened(gradient, value) : e;
}

// A sigmoid, or an exponential whose shift has fewer indices than its scores. Other values of the forward op
// may be far beyond f16, as its own kernels allow, so they keep their range here too.
static bool is_weight(Gradient *gradient, Expr *e) {
  e = opened(gradient, e);
  if (e->op != OP_EXP && e->op != OP_EXP2)
    return e->op == OP_SIGMOID;
  const Expr *power = opened(gradient, e->operands[0]);
  return power->op == OP_SUBTRACT && power->operands[1]->free.count > 0 &&
         power->operands[1]->free.count < power->operands[0]->free.count;
}

// Sums of anything else may be far beyond f16, and their slopes as far below it.
static bool takes_f16_and_weights(Gradient *gradient, Expr *sum) {
  EACH (factor, product_factors(gradient->context, reduce_term(sum))) {
    Expr *value = factor->value;
    bool varies = expr_uses_any(value, reduce_indices(sum));
    if (varies ? !fits_f16(gradient->context, opened(gradient, value)) && !is_weight(gradient, value)
               : !factor->divides && source_types(gradient, value) & ~(1U << TYPE_F16))
      return false;
  }
  return true;
}

// Whether that holds for all the sums that `e` is elementwise work on.
static bool has_f16_sums(Gradient *gradient, Expr *e, Table *seen) {
  if (!table_add(gradient->context, seen, e))
    return true;
  const Definition *named = e->op == OP_READ ? table_get(&gradient->definitions, e->tensor) : NULL;
  if (named && !e->tensor->declared)
    return has_f16_sums(gradient, named->value, seen);
  if (e->op == OP_REDUCE)
    return e->reducer != REDUCE_SUM || takes_f16_and_weights(gradient, e);
  for (int k = 0; k < e->count; k++)
    if (!has_f16_sums(gradient, e->operands[k], seen))
      return false;
  return true;
}

static bool is_f16_slope(Gradient *gradient, Expr *e) {
  const Definition *forward = e->op == OP_READ ? table_get(&gradient->slopes, e->tensor) : NULL;
  return forward && source_types(gradient, forward->value) & 1U << TYPE_F16 &&
         has_f16_sums(gradient, forward->value, &(Table){0});
}

// The slope of a weighted sum by its values has one weight, perhaps over a normaliser, and nothing else that
// varies. Those two are rounded as one.
static Expr *with_rounded_weights(Gradient *gradient, Expr *term, Factors factors, const Factor *slope) {
  Context *context = gradient->context;
  Expr *weight = NULL, *normaliser = NULL, *one = expr_float(context, 1);
  EACH (factor, factors) {
    if (factor == slope)
      continue;
    Expr *e = factor->value, **place = factor->divides ? &normaliser : &weight;
    bool suits = factor->divides ? e->op == OP_READ && table_get(&gradient->definitions, e->tensor)
                                 : is_weight(gradient, e);
    if (*place || !suits)
      return term;
    *place = e;
  }
  if (!weight || (normaliser && !exprs_within(normaliser->free, weight->free)))
    return term;
  Expr *weights = product_divide(context, weight, normaliser);
  if (!indices_cross(weights, slope->value) || !(source_types(gradient, weights) & 1U << TYPE_F16))
    return term;
  Expr *from[] = {slope->value, weight, normaliser ? normaliser : one}, *to[] = {slope->value, one, one};
  Expr *rest = expr_substitute(context, term, (Exprs){from, 3, 3}, (Exprs){to, 3, 3});
  return expr_multiply(context, expr_cast(context, TYPE_F16, weights), rest);
}

// The slope of a row with no terms may be huge, as 1 / (0 + eps) is. As an infinity it would reach the sum.
static Expr *rounded_slope(Gradient *gradient, Expr *sum, Expr *slope) {
  Context *context = gradient->context;
  Exprs others = exprs_minus(context, reduce_condition(sum)->free, slope->free);
  if (others.count && slope->tensor->type != TYPE_F16) {
    Expr *has_terms =
        expr_rewrite(context, any_point(gradient, others, reduce_condition(sum), true), spell_any, gradient);
    slope = expr_select(context, has_terms, slope, expr_float(context, 0));
  }
  return expr_cast(context, TYPE_F16, slope);
}

static Expr *round_operands(Context *context, Expr *e, void *state) {
  Gradient *gradient = state;
  Factors factors = varying_factors(context, e);
  EACH (slope, factors) {
    if (!is_f16_slope(gradient, slope->value) || !crosses_another(factors, slope->value))
      continue;
    Expr *term = with_rounded_weights(gradient, reduce_term(e), factors, slope);
    term = expr_replace(context, term, slope->value, rounded_slope(gradient, e, slope->value));
    return expr_rebuild(context, e, exprs_with_item(context, expr_operands(e), 0, term).items);
  }
  return e;
}

void round_f16_slopes(Gradient *gradient, Tensors seeded, int first) {
  Program *program = gradient->program;
  bool applies = program->precision != PRECISION_EXACT && program->float_type == TYPE_F32;
  EACH (output, seeded)
    applies = applies && (*output)->type == TYPE_F16;
  for (int at = first; applies && at < program->definitions.count; at++) {
    Definition *definition = program->definitions.items[at];
    definition->value = expr_rewrite(gradient->context, definition->value, round_operands, gradient);
  }
}
