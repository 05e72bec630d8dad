// Finds the normalisers of a sum: divisors, or shifts under exp, that are reductions of its own scores. They
// scale every term alike, so their slopes follow from the sum's value, with no second pass over the terms.
//
// Any other such factor takes its slope term by term. That slope may cancel against those of the terms, as a
// gate's does in exp(c[i] - c[j]), and is then right only if both are sums of the very same numbers.
#include "ir/expr/random.h"
#include "passes/gradient/private.h"
#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

#include <math.h>

typedef struct {
  Backward *backward;
  Context *context;
  Expr *sum;
  Domain domain;
  Scalings *scalings;
  int visits;
} NormaliserSearch;

static bool is_uniform(NormaliserSearch *search, Expr *e) {
  return !expr_uses_any(e, search->domain.indices) && e->free.count <= MAX_RANK &&
         gradient_is_safe(search->backward->gradient, e);
}

static bool is_normaliser(NormaliserSearch *search, Expr *e) {
  return is_uniform(search, e) && normalises(search->backward, e, search->sum);
}

// The stand-in is a read of a tensor that has no slope, and the same free indices.
static Expr *freeze(NormaliserSearch *search, Expr *part, Expr *rate) {
  Context *context = search->context;
  PUSH(context, *search->scalings, (Scaling){part, rate});
  Definition *stand_in = define_intermediate(context, search->backward->gradient->program, "frozen",
                                             part->free, part, (Place){0});
  table_set(context, &search->backward->frozen, stand_in->tensor, stand_in);
  return definition_read(context, stand_in);
}

static Expr *freeze_within(NormaliserSearch *search, Expr *e, Expr *rate);

// Only a simple formula is opened, and only if it has a normaliser.
static Expr *freeze_through_read(NormaliserSearch *search, Expr *read, Expr *rate) {
  Expr *value = opened_read(search->backward->gradient, read);
  if (!value || value->op == OP_REDUCE)
    return read;
  if (read->tensor->declared)
    value = expr_cast(search->context, read->tensor->type, value);
  int found = search->scalings->count;
  value = freeze_within(search, value, rate);
  return search->scalings->count > found ? value : read;
}

// `e` is a factor of the term.
static void freeze_in_factor(NormaliserSearch *search, Expr *e, Expr **operands) {
  Context *context = search->context;
  if (e->op == OP_EXP || e->op == OP_EXP2)
    operands[0] = freeze_within(search, operands[0], expr_float(context, e->op == OP_EXP ? 1 : log(2)));
  if (e->op == OP_MULTIPLY || e->op == OP_DIVIDE || e->op == OP_NEGATE || e->op == OP_CAST)
    operands[0] = freeze_within(search, operands[0], NULL);
  if (e->op == OP_MULTIPLY || (e->op == OP_SELECT && is_float_constant(operands[2], 0)))
    operands[1] = freeze_within(search, operands[1], NULL);
  else if (e->op == OP_SELECT && is_float_constant(operands[1], 0))
    operands[2] = freeze_within(search, operands[2], NULL);
  if (e->op != OP_DIVIDE || !gradient_is_active(search->backward, operands[1]) ||
      !is_normaliser(search, operands[1]))
    return;
  // An empty sum is 0 even if its divisor is. Testing the divisor itself would bind it to the same bits in
  // every kernel, and so keep all that it is made of in memory.
  Expr *has_terms = domain_any(context, search->backward->gradient->facts, search->domain, NULL);
  Expr *divisor = expr_select(context, has_terms, operands[1], expr_float(context, 1));
  operands[1] = freeze(search, operands[1], expr_divide(context, expr_float(context, -1), divisor));
}

// `rate * e` is an addend of an exponent.
static void freeze_in_exponent(NormaliserSearch *search, Expr *e, Expr **operands, Expr *rate) {
  Context *context = search->context;
  Expr *negated = expr_negate(context, rate);
  if (e->op == OP_ADD || e->op == OP_SUBTRACT || e->op == OP_NEGATE)
    operands[0] = freeze_within(search, operands[0], e->op == OP_NEGATE ? negated : rate);
  if (e->op == OP_ADD || e->op == OP_SUBTRACT)
    operands[1] = freeze_within(search, operands[1], e->op == OP_ADD ? rate : negated);
  else if ((e->op == OP_MULTIPLY || e->op == OP_DIVIDE) && is_uniform(search, operands[1]))
    operands[0] = freeze_within(search, operands[0], expr_binary(context, e->op, rate, operands[1]));
  else if (e->op == OP_MULTIPLY && is_uniform(search, operands[0]))
    operands[1] = freeze_within(search, operands[1], expr_multiply(context, rate, operands[0]));
  else if (e->op == OP_SELECT && is_float_constant(operands[2], -INFINITY) && rate->op == OP_CONSTANT &&
           rate->real > 0)
    operands[1] = freeze_within(search, operands[1], rate);
}

// With a NULL rate `e` is a factor of the term; else it lies in an exponent.
static Expr *freeze_within(NormaliserSearch *search, Expr *e, Expr *rate) {
  if (++search->visits > MOST_VISITED || !gradient_is_active(search->backward, e))
    return e;
  if (rate && is_normaliser(search, e))
    return freeze(search, e, rate);
  if (e->op == OP_READ)
    return freeze_through_read(search, e, rate);
  if (!e->count || e->op == OP_REDUCE)
    return e;
  Expr **operands = exprs_joined(search->context, expr_operands(e), (Exprs){0}).items;
  if (rate)
    freeze_in_exponent(search, e, operands, rate);
  else
    freeze_in_factor(search, e, operands);
  return expr_rebuild(search->context, e, operands);
}

Expr *freeze_scalings(Backward *backward, Expr *sum, Scalings *scalings) {
  NormaliserSearch search = {backward, backward->context, sum, domain_of(sum), scalings, 0};
  return freeze_within(&search, reduce_term(sum), NULL);
}

static Expr *thaw_node(Context *context, Expr *e, void *state) {
  Backward *backward = state;
  const Definition *part = e->op == OP_READ ? table_get(&backward->frozen, e->tensor) : NULL;
  return part ? thaw(backward, definition_at_read(context, part, e)) : e;
}

Expr *thaw(Backward *backward, Expr *e) {
  return backward->frozen.count ? expr_rewrite(backward->context, e, thaw_node, backward) : e;
}

static bool rests_on_draw(Context *context, const Table *drawn, Expr *e) {
  EACH (read, nodes_of_op(context, e, OP_READ))
    if (table_get(drawn, (*read)->tensor))
      return true;
  return holds_draw(e);
}

// `value` as one sum, if it is a sum, or the read of one, times factors that are the same everywhere; else
// `value`.
static Expr *with_scale_inside(Context *context, const Table *definitions, Expr *value) {
  if (value->op == OP_CAST)
    return expr_cast(context, value->type, with_scale_inside(context, definitions, value->operands[0]));
  if (!is_plain_product(value) || value->kind != KIND_FLOAT)
    return value;
  Expr *scaled = NULL;
  EACH (factor, product_factors(context, value))
    if (factor->value->free.count || expr_holds(factor->value, OP_REDUCE)) {
      if (scaled || factor->divides)
        return value;
      scaled = factor->value;
    }
  const Definition *named = scaled ? formula_of(definitions, scaled) : NULL;
  Expr *sum = named && !named->tensor->declared ? definition_at_read(context, named, scaled) : scaled;
  if (!sum || !is_reduction(sum, REDUCE_SUM))
    return value;
  return expr_reduce(context, REDUCE_SUM, reduce_indices(sum), reduce_condition(sum),
                     product_exchange(context, value, scaled, reduce_term(sum)));
}

void move_scales_into_dropped_sums(Context *context, Program *forward) {
  Table drawn = {0};
  EACH (item, forward->definitions) {
    Definition *definition = *item;
    if (!rests_on_draw(context, &drawn, definition->value))
      continue;
    table_set(context, &drawn, definition->tensor, definition);
    if (definition->tensor->role == TENSOR_OUTPUT && !definition->step)
      definition->value = with_scale_inside(context, &drawn, definition->value);
  }
}
