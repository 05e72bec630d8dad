// What has been assumed, and the bounds that follow from it.
#include "ir/expr/private.h"

#include <math.h>

Facts *facts_create(Context *context, const Facts *base) {
  Facts *facts = NEW(context, Facts);
  if (!base) {
    facts->cache = NEW(context, FactsCache);
    return facts;
  }
  // The lists only grow, so they can be shared until then; the cache is dropped by whichever learns more.
  *facts = *base;
  facts->truths.capacity = facts->truths.count;
  facts->known.capacity = facts->known.count;
  facts->inequalities.capacity = facts->inequalities.count;
  return facts;
}

Facts *facts_with(Context *context, const Facts *base, Expr *condition) {
  Facts *facts = facts_create(context, base);
  facts_assume(context, facts, condition);
  return facts;
}

Exprs facts_assumed(const Facts *facts) {
  return facts ? (Exprs){facts->truths.items, facts->truths.count, facts->truths.count} : (Exprs){0};
}

static void forget_conclusions(Context *context, Facts *facts) {
  facts->cache = NEW(context, FactsCache);
}

static Bounds intersect(Bounds a, Bounds b) {
  Bounds both = {larger(a.low, b.low), smaller(a.high, b.high), 0, fmin(a.magnitude, b.magnitude)};
  if (a.multiple && b.multiple) {
    both.multiple = a.multiple / common_divisor(a.multiple, b.multiple) * b.multiple;
    if (both.multiple > (int64_t)1 << 30)
      both.multiple = larger(a.multiple, b.multiple);
    if (both.low > INT64_MIN + both.multiple && both.high > INT64_MIN + both.multiple &&
        both.low < INT64_MAX - both.multiple) {
      both.low = round_up(both.low, both.multiple);
      both.high -= floor_modulo(both.high, both.multiple);
    }
  }
  // Contradictory facts describe code that never runs, where any answer will do.
  if (both.low > both.high)
    return a;
  both.magnitude = fmin(both.magnitude, fmax(fabs((double)both.low), fabs((double)both.high)));
  return both;
}

static Bounds anything(void) {
  return (Bounds){INT64_MIN, INT64_MAX, 1, INFINITY};
}

// What coefficient * x + rest >= 0 says of x, where rest is at most `most`.
static Bounds solve_bound(int64_t coefficient, Wide most) {
  Bounds bounds = anything();
  if (most <= INT64_MIN || most >= INT64_MAX || coefficient == INT64_MIN)
    return bounds;
  if (coefficient > 0)
    bounds.low = -floor_divide((int64_t)most, coefficient);
  else
    bounds.high = floor_divide((int64_t)most, -coefficient);
  return bounds;
}

static Bounds bounds_from_inequality(Context *context, const Facts *facts, const Linear *inequality,
                                     Expr *e) {
  int64_t coefficient = 0;
  EACH (term, inequality->terms)
    coefficient = term->atom == e ? term->coefficient : coefficient;
  if (!coefficient)
    return anything();
  Sum *rest = NEW(context, Sum); // not on the stack, since a chain of facts recurses through here
  sum_start(rest, inequality->constant);
  EACH (term, inequality->terms)
    sum_add_term(rest, term->atom == e ? 0 : term->coefficient, term->atom);
  return solve_bound(coefficient, sum_span(context, facts, rest).high);
}

// Narrows the value. A sum that may wrap stays one, since its terms need not add up to that value.
static void narrow(const Expr *e, Bounds *bounds, Bounds more) {
  double magnitude = bounds->magnitude;
  bool wraps = may_wrap(*bounds) && (e->op == OP_ADD || e->op == OP_MULTIPLY);
  *bounds = intersect(*bounds, more);
  if (wraps)
    bounds->magnitude = magnitude;
}

Bounds bounds_of(Context *context, const Facts *facts, Expr *e) {
  if (!facts || !facts->truths.count || e->op == OP_CONSTANT || e->depth > MAX_REASONING_DEPTH)
    return e->bounds;
  Bounds *bounds = table_get(&facts->cache->bounds, e);
  if (bounds)
    return *bounds;
  // Cached first and narrowed in place, so that facts which refer to each other end.
  bounds = NEW(context, Bounds);
  *bounds = e->bounds;
  table_set(context, &facts->cache->bounds, e, bounds);
  *bounds = intersect(*bounds, derive_bounds(context, facts, e));
  EACH (known, facts->known) {
    if (known->subject == e)
      narrow(e, bounds, known->bounds);
  }
  EACH (inequality, facts->inequalities)
    narrow(e, bounds, bounds_from_inequality(context, facts, inequality, e));
  return *bounds;
}

static void learn_bounds(Context *context, Facts *facts, Expr *subject, Bounds bounds) {
  PUSH(context, facts->known, (KnownBounds){subject, bounds});
  forget_conclusions(context, facts);
}

static void learn_multiple(Context *context, Facts *facts, Expr *subject, int64_t multiple) {
  Bounds bounds = anything();
  bounds.multiple = multiple > (int64_t)1 << 30 ? common_divisor(multiple, (int64_t)1 << 30) : multiple;
  if (bounds.multiple > 1)
    learn_bounds(context, facts, subject, bounds);
}

static void difference(Context *context, const Facts *facts, Sum *sum, Expr *a, int64_t gap, Expr *b) {
  sum_start(sum, -gap);
  sum_add_exact(context, facts, sum, 1, b);
  sum_add_exact(context, facts, sum, -1, a);
}

// Learns that a + gap <= b.
static void learn_gap(Context *context, Facts *facts, Expr *a, int64_t gap, Expr *b) {
  if (a->op == OP_MAX || b->op == OP_MIN) {
    for (int side = 0; side < 2 && a->depth + b->depth < 16; side++) {
      learn_gap(context, facts, a->op == OP_MAX ? a->operands[side] : a, gap,
                a->op == OP_MAX ? b : b->operands[side]);
    }
  }
  Sum sum;
  difference(context, facts, &sum, a, gap, b);
  if (sum.too_large || sum.wrapped || !sum.count)
    return;
  if (sum.count == 1) {
    learn_bounds(context, facts, sum.terms[0].atom, solve_bound(sum.terms[0].coefficient, sum.constant));
    // A bound on a compound atom also helps to bound what it is made of.
    if (!sum.terms[0].atom->count)
      return;
  }
  Linear inequality = {.constant = sum.constant};
  for (int i = 0; i < sum.count; i++)
    PUSH(context, inequality.terms, sum.terms[i]);
  PUSH(context, facts->inequalities, inequality);
  forget_conclusions(context, facts);
}

static void learn_divisibility(Context *context, Facts *facts, Expr *a, Expr *b) {
  if (b->op == OP_CONSTANT) {
    learn_multiple(context, facts, a, common_divisor(b->integer, 0));
    if (a->op != OP_ADD)
      return;
  }
  bool between_sizes = a->counts && b->counts && !a->free.count && !b->free.count;
  if (!between_sizes && !proves_positive(context, facts, b, a))
    return;
  Expr *whole = expr_multiply(context, b, expr_binary(context, OP_FLOOR_DIVIDE, a, b));
  learn_gap(context, facts, a, 0, whole);
  learn_gap(context, facts, whole, 0, a);
}

static void learn_equality(Context *context, Facts *facts, Expr *a, Expr *b) {
  Sum sum;
  difference(context, facts, &sum, a, 0, b);
  learn_gap(context, facts, a, 0, b);
  learn_gap(context, facts, b, 0, a);
  if (sum.too_large || sum.wrapped)
    return;
  if (sum.count == 1 && !sum.constant && sum.terms[0].atom->op == OP_MODULO)
    learn_divisibility(context, facts, sum.terms[0].atom->operands[0], sum.terms[0].atom->operands[1]);
  for (int i = 0; i < sum.count; i++) {
    Term term = sum.terms[i];
    if (term.coefficient != 1 && term.coefficient != -1)
      continue;
    Sum rest = sum;
    sum_add_term(&rest, -term.coefficient, term.atom);
    int64_t step = rest.count ? sum_span(context, facts, &rest).step : 0;
    learn_multiple(context, facts, term.atom, common_divisor(step, rest.constant));
  }
}

static void learn_comparison(Context *context, Facts *facts, Op op, Expr *a, Expr *b) {
  if (op == OP_EQUAL)
    learn_equality(context, facts, a, b);
  else if (op != OP_NOT_EQUAL)
    learn_gap(context, facts, a, op == OP_LESS, b);
  else if (proves_gap(context, facts, a, 0, b, EFFORT_BUILDER))
    learn_gap(context, facts, a, 1, b);
  else if (proves_gap(context, facts, b, 0, a, EFFORT_BUILDER))
    learn_gap(context, facts, b, 1, a);
}

void facts_assume(Context *context, Facts *facts, Expr *condition) {
  ENSURE(context, condition->kind == KIND_BOOL);
  Exprs conjuncts = expr_conjuncts(context, condition);
  EACH (conjunct, conjuncts) {
    Expr *e = *conjunct;
    if (exprs_find(facts->truths, e) >= 0)
      continue;
    PUSH(context, facts->truths, e);
    forget_conclusions(context, facts);
    if (e->depth > MAX_REASONING_DEPTH)
      continue;
    if (e->op == OP_NOT && e->operands[0]->op == OP_OR) {
      facts_assume(context, facts, expr_unary(context, OP_NOT, e->operands[0]->operands[0]));
      facts_assume(context, facts, expr_unary(context, OP_NOT, e->operands[0]->operands[1]));
    } else if (op_info(e->op)->precedence == PRECEDENCE_COMPARISON && e->operands[0]->kind == KIND_INTEGER) {
      learn_comparison(context, facts, e->op, e->operands[0], e->operands[1]);
    }
  }
}
