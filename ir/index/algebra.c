// The questions that passes ask of the index algebra.
#include "ir/expr/private.h"

static const Facts *or_empty(Context *context, const Facts *facts) {
  if (facts)
    return facts;
  Facts **empty = empty_facts_slot(context);
  if (!*empty)
    *empty = facts_create(context, NULL);
  return *empty;
}

// The best lower bound of sign * e that a short search finds; at least `known`.
static Wide tighten(Context *context, const Facts *facts, Expr *e, int64_t sign, Wide known) {
  Sum sum;
  sum_start(&sum, 0);
  sum_add_exact(context, facts, &sum, sign, e);
  Wide found = search_lower_bound(context, facts, &sum, (Wide)1 << 64, EFFORT_RANGE);
  return found > known && found <= INT64_MAX ? found : known;
}

Range range_of(Context *context, const Facts *facts, Expr *integer) {
  ENSURE(context, integer->kind != KIND_FLOAT);
  if (integer->op == OP_CONSTANT || integer->kind == KIND_BOOL)
    return (Range){integer->bounds.low, integer->bounds.high};
  facts = or_empty(context, facts);
  Range *range = table_get(&facts->cache->ranges, integer);
  if (range)
    return *range;
  Bounds bounds = bounds_of(context, facts, integer);
  range = NEW(context, Range);
  range->low = (int64_t)tighten(context, facts, integer, 1, bounds.low);
  range->high = (int64_t)-tighten(context, facts, integer, -1, -(Wide)bounds.high);
  if (range->low > range->high)
    *range = (Range){bounds.low, bounds.high};
  table_set(context, &facts->cache->ranges, integer, range);
  return *range;
}

bool stays_within(Context *context, const Facts *facts, Expr *integer, int64_t limit) {
  Range range = range_of(context, facts, integer);
  return range.low > -limit && range.high < limit;
}

int64_t known_multiple(Context *context, const Facts *facts, Expr *integer) {
  ENSURE(context, integer->kind != KIND_FLOAT);
  int64_t multiple = bounds_of(context, facts, integer).multiple;
  return multiple ? multiple : (int64_t)1 << 30;
}

static bool compares_integers(const Expr *e) {
  return op_info(e->op)->precedence == PRECEDENCE_COMPARISON && e->operands[0]->kind == KIND_INTEGER;
}

typedef struct {
  Context *context;
  int cases_left; // a condition may share its parts, and so be huge as a tree
} Proof;

static bool prove(Proof *proof, const Facts *facts, Expr *condition, bool wanted);

static bool prove_either(Proof *proof, const Facts *facts, Expr *a, Expr *b, bool wanted) {
  if (prove(proof, facts, a, wanted))
    return true;
  Facts *otherwise = facts_with(proof->context, facts, wanted ? expr_not(proof->context, a) : a);
  return prove(proof, otherwise, b, wanted);
}

static bool prove_comparison(Context *context, const Facts *facts, Expr *e) {
  Expr *a = e->operands[0], *b = e->operands[1];
  if (e->op == OP_LESS || e->op == OP_LESS_EQUAL) {
    if (proves_gap(context, facts, a, e->op == OP_LESS, b, EFFORT_PROOF))
      return true;
    if (!facts->truths.count)
      return false;
  }
  return expr_is_true(simplify(context, facts, e));
}

static bool prove(Proof *proof, const Facts *facts, Expr *condition, bool wanted) {
  Context *context = proof->context;
  if (condition->op == OP_NOT)
    return prove(proof, facts, condition->operands[0], !wanted);
  Expr *claim = wanted ? condition : expr_unary(context, OP_NOT, condition);
  if (expr_is_true(claim) || exprs_find(facts->truths, claim) >= 0)
    return true;
  if (proof->cases_left-- <= 0)
    return false;
  if (condition->op == (wanted ? OP_AND : OP_OR))
    return prove(proof, facts, condition->operands[0], wanted) &&
           prove(proof, facts, condition->operands[1], wanted);
  if (condition->op == (wanted ? OP_OR : OP_AND))
    return prove_either(proof, facts, condition->operands[0], condition->operands[1], wanted);
  return compares_integers(claim) && prove_comparison(context, facts, claim);
}

bool proves(Context *context, const Facts *facts, Expr *condition) {
  ENSURE(context, condition->kind == KIND_BOOL);
  Proof proof = {context, 256};
  return prove(&proof, or_empty(context, facts), condition, true);
}

typedef struct {
  Context *context;
  const Facts *facts;
  Table done;
} Simplifier;

static Expr *simplify_node(Simplifier *simplifier, Expr *e);

// What is known of an index says nothing of it where it is bound again.
static Simplifier *under_binder(Simplifier *outer, Exprs bound) {
  bool hidden = false;
  EACH (truth, outer->facts->truths)
    hidden |= expr_uses_any(*truth, bound);
  if (!hidden)
    return outer;
  Facts *facts = facts_create(outer->context, NULL);
  EACH (truth, outer->facts->truths) {
    if (!expr_uses_any(*truth, bound))
      facts_assume(outer->context, facts, *truth);
  }
  Simplifier *inner = NEW(outer->context, Simplifier);
  *inner = (Simplifier){.context = outer->context, .facts = facts};
  return inner;
}

static Expr *apply_facts(Context *context, const Facts *facts, Expr *e) {
  if (compares_integers(e))
    return integer_compare(context, facts, e->op, e->operands[0], e->operands[1]);
  if (e->kind != KIND_INTEGER)
    return e;
  if (e->op == OP_MAX || e->op == OP_MIN)
    return integer_extreme(context, facts, e->op, e->operands[0], e->operands[1]);
  if (e->op != OP_FLOOR_DIVIDE && e->op != OP_MODULO)
    return e;
  Bounds bounds = bounds_of(context, facts, e);
  if (bounds.low == bounds.high)
    return expr_integer(context, bounds.low);
  return integer_divide(context, facts, e->op, e->operands[0], e->operands[1]);
}

static Expr *assumed_value(Context *context, const Facts *facts, Expr *e) {
  if (e->kind != KIND_BOOL || !facts->truths.count)
    return NULL;
  if (exprs_find(facts->truths, e) >= 0)
    return expr_bool(context, true);
  return exprs_find(facts->truths, expr_unary(context, OP_NOT, e)) >= 0 ? expr_bool(context, false) : NULL;
}

static Expr *simplify_operands(Simplifier *simplifier, Expr *e) {
  Exprs bound = expr_bound(e);
  // A scan's step is evaluated at every value of its index.
  if (e->op == OP_SCAN)
    bound.count = 2;
  Simplifier *inner = bound.count ? under_binder(simplifier, bound) : simplifier;
  Expr *few[3];
  Expr **operands = e->count <= COUNT_OF(few) ? few : NEW_ARRAY(simplifier->context, Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    operands[i] = simplify_node(inner, e->operands[i]);
  return expr_rebuild(simplifier->context, e, operands);
}

static Expr *simplify_node(Simplifier *simplifier, Expr *e) {
  Expr *result = assumed_value(simplifier->context, simplifier->facts, e);
  if (result || !e->count)
    return result ? result : e;
  result = table_get(&simplifier->done, e);
  if (!result) {
    result = apply_facts(simplifier->context, simplifier->facts, simplify_operands(simplifier, e));
    table_set(simplifier->context, &simplifier->done, e, result);
  }
  return result;
}

Expr *simplify(Context *context, const Facts *facts, Expr *e) {
  Simplifier simplifier = {.context = context, .facts = or_empty(context, facts)};
  return simplify_node(&simplifier, e);
}

Expr *inside_axis(Context *context, Expr *subscript, Expr *extent) {
  return expr_and(context, expr_at_most(context, expr_integer(context, 0), subscript),
                  expr_less(context, subscript, extent));
}

Expr *read_in_range(Context *context, Tensor *tensor, Expr *const *subscripts) {
  Expr *inside = expr_bool(context, true), *zero = expr_integer(context, 0);
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    inside = expr_and(context, inside, expr_binary(context, OP_LESS_EQUAL, zero, subscripts[axis]));
    inside = expr_and(context, inside, expr_less(context, subscripts[axis], tensor->shape.items[axis]));
  }
  return inside;
}

Expr *expr_ceil_divide(Context *context, Expr *a, Expr *b) {
  Expr *padded = expr_add(context, a, expr_subtract(context, b, expr_integer(context, 1)));
  return expr_binary(context, OP_FLOOR_DIVIDE, padded, b);
}

Expr *solvable_inequality(Context *context, const Facts *facts, Expr *test) {
  const int64_t far = (int64_t)1 << 60; // far beyond any index, yet safe to add to one
  if ((test->op != OP_LESS && test->op != OP_LESS_EQUAL) || test->operands[0]->kind != KIND_INTEGER)
    return NULL;
  Expr *sides[] = {test->operands[0], test->operands[1]};
  int wide = stays_within(context, facts, sides[0], far);
  if (!stays_within(context, facts, sides[1 - wide], far))
    return NULL;
  if (!stays_within(context, facts, sides[wide], far))
    sides[wide] = expr_clamp(context, sides[wide], expr_integer(context, -far), expr_integer(context, far));
  return expr_rebuild(context, test, sides);
}
