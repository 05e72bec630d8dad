#include "passes/normal/regroup.h"

#include "passes/normal/products.h"
#include "passes/normal/range.h"
#include "passes/normal/rules.h"

static bool is_running_extreme(const Expr *scan) {
  const Expr *step = scan->operands[0], *carry = scan->operands[2];
  return (step->op == OP_MAX || step->op == OP_MIN) &&
         (step->operands[0] == carry || step->operands[1] == carry);
}

bool depends_on_order(const Expr *e) {
  if (e->kind != KIND_FLOAT)
    return false;
  if (e->op == OP_SCAN)
    return !is_running_extreme(e);
  return e->op == OP_REDUCE && !is_max_or_min(e) && !is_selection(e);
}

bool is_discontinuous(const Expr *e) {
  switch (e->op) {
  case OP_LESS:
  case OP_LESS_EQUAL:
  case OP_EQUAL:
  case OP_NOT_EQUAL:
  case OP_SIGN:
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return e->operands[0]->kind == KIND_FLOAT;
  case OP_BITS: return true;
  case OP_CAST: return type_is_coarse(e->type) && e->operands[0]->kind == KIND_FLOAT;
  case OP_RANKED: return e->operands[1]->kind == KIND_FLOAT;
  default: return false;
  }
}

Table pinned_nodes(Context *context, const Nest *nest) {
  Table pinned = {0};
  Exprs nodes = nest_nodes(context, nest);
  for (int at = nodes.count - 1; at >= 0; at--) {
    Expr *e = nodes.items[at];
    if (is_discontinuous(e) || e->op == OP_AS_WRITTEN || (table_get(&pinned, e) && !depends_on_order(e)))
      for (int k = 0; k < e->count; k++)
        table_set(context, &pinned, e->operands[k], e);
  }
  return pinned;
}

typedef struct {
  Type exact;
  Table pinned, known;
  bool enters_reductions;
  Expr *(*rule)(Context *context, Type type, Expr *e);
} Regrouping;

static Expr *apply_rule(Context *context, Expr *e, void *state) {
  Regrouping *regrouping = state;
  if (!e->count || (e->op == OP_REDUCE && !regrouping->enters_reductions))
    return e;
  Expr *result = table_get(&regrouping->known, e);
  if (result)
    return result;
  result = expr_map_operands(context, e, apply_rule, state);
  if (result->kind == KIND_FLOAT && !table_get(&regrouping->pinned, e))
    result = regrouping->rule(context, regrouping->exact, result);
  table_set(context, &regrouping->known, e, result);
  return result;
}

// An exponential outside the sums becomes the node that a sum holds, so a row on chip takes it only once.
static Expr *share_exponential(Context *context, Type type, Expr *e) {
  if (e->op != OP_EXP && e->op != OP_EXP2)
    return e;
  Exprs reductions = nodes_of_op(context, e, OP_REDUCE);
  Exprs tried = {0};
  for (int at = reductions.count - 1; at >= 0; at--) {
    Domain domain = domain_of(reductions.items[at]);
    if (!is_plain_reduction(reductions.items[at], REDUCE_MAX) || !exprs_within(domain.indices, e->free) ||
        exprs_find(tried, LAST(domain.indices)) >= 0)
      continue;
    PUSH(context, tried, LAST(domain.indices));
    Search peers = peers_of(context, e, domain.indices);
    Shifted shifted;
    if (shift_exponential(&peers, domain, type, (Factor){.value = e}, &shifted) &&
        CONTAINS(reductions, shifted.below->operands[1]))
      return expr_multiply(context, shifted.below, shifted.residual);
  }
  return e;
}

static bool varies_less(const Expr *part, const Expr *whole) {
  return part->free.count < whole->free.count && exprs_within(part->free, whole->free);
}

// By less than 2^8, as most constants do, or by the root of a size. Only a number that is almost subnormal
// then loses some bits.
static bool shrinks_a_little(Type type, const Expr *factor) {
  Magnitude size = magnitude_of(type, factor);
  return size.high <= 0 && size.low >= (factor->op == OP_RSQRT ? -20 : -8);
}

// Where a * b underflows, so does its product with a small x.
static bool may_join(Type type, const Expr *x, const Expr *a, const Expr *b) {
  if (shrinks_a_little(type, a) || shrinks_a_little(type, b))
    return true;
  Magnitude both = magnitude_of_product(magnitude_of(type, a), magnitude_of(type, b));
  return both.high <= largest_exponent(type) &&
         (both.low >= -largest_exponent(type) || magnitude_of(type, x).high <= 0);
}

// (x * a) * b = x * (a * b), where a and b together have fewer indices than x, and cannot leave the range.
static Expr *join_small_factors(Context *context, Type type, Expr *product, Expr *b) {
  for (int k = 0; product->op == OP_MULTIPLY && k < 2; k++) {
    Expr *x = product->operands[k];
    Expr *a = product->operands[!k];
    if (varies_less(a, x) && varies_less(b, x) &&
        (exprs_within(a->free, b->free) || exprs_within(b->free, a->free)) && may_join(type, x, a, b))
      return expr_multiply(context, x, expr_multiply(context, a, b));
  }
  return NULL;
}

// That of a subnormal number is infinite. A sum over one number for all points, such as a score over a
// temperature, takes that number as flushed, which spares the loop around the sum two products for each
// point.
static bool may_take_reciprocal(Type type, Expr *x, const Expr *divisor) {
  return magnitude_of(type, divisor).low >= -largest_exponent(type) ||
         (!divisor->free.count && x->free.count > 1 && expr_holds(x, OP_REDUCE));
}

// The y of 1 / y, which is how a divisor leaves a sum; perhaps under the test that the sum has terms. Else
// NULL.
static Expr *inverted_by(Context *context, Expr *e) {
  if (e->op == OP_SELECT && is_float_constant(e->operands[2], 1)) {
    Expr *divisor = inverted_by(context, e->operands[1]);
    return divisor ? expr_select(context, e->operands[0], divisor, e->operands[2]) : NULL;
  }
  return e->op == OP_DIVIDE && is_float_constant(e->operands[0], 1) ? e->operands[1] : NULL;
}

static Expr *hoist_arithmetic(Context *context, Type type, Expr *e) {
  if (e->op == OP_DIVIDE && varies_less(e->operands[1], e)) {
    // The mean of equal values should be that value.
    if ((e->operands[0]->op == OP_REDUCE && !e->operands[1]->free.count) ||
        !may_take_reciprocal(type, e->operands[0], e->operands[1]))
      return e;
    e = expr_multiply(context, e->operands[0], product_divide(context, NULL, e->operands[1]));
  }
  for (int k = 0; e->op == OP_MULTIPLY && k < 2; k++) {
    Expr *x = e->operands[k], *divisor = inverted_by(context, e->operands[!k]);
    if (divisor && !may_take_reciprocal(type, x, divisor))
      return product_divide(context, x, divisor);
    Expr *joined = join_small_factors(context, type, x, e->operands[!k]);
    if (joined)
      return joined;
  }
  return e;
}

// Where no factor is above 1, each part of the product lies between the whole and 1.
static Expr *guard_product(Context *context, Type type, Expr *e) {
  if (!is_reduction(e, REDUCE_PRODUCT) || magnitude_of(type, reduce_term(e)).high <= 0)
    return e;
  WideProduct product = wide_product(context, domain_of(e), reduce_term(e));
  return expr_binary(context, OP_SCALE, product.mantissa, product.exponent);
}

Nest *regroup_nest(Context *context, const Program *program, const Nest *nest) {
  Regrouping sharing = {.exact = program->float_type, .rule = share_exponential};
  sharing.pinned = pinned_nodes(context, nest);
  Nest *shared = nest_map(context, nest, apply_rule, &sharing);
  Regrouping hoisting = {.exact = program->float_type, .enters_reductions = true, .rule = hoist_arithmetic};
  hoisting.pinned = pinned_nodes(context, shared);
  Regrouping guarding = {.exact = program->float_type, .enters_reductions = true, .rule = guard_product};
  return nest_map(context, nest_map(context, shared, apply_rule, &hoisting), apply_rule, &guarding);
}
