// Turns a condition on the points of a tile into conditions on the tile: loop bounds, a test that skips it,
// and a test that spares it the mask. Works on tile-level expressions.
#include "passes/normal/domain.h"
#include "passes/tile/tiler.h"

// Far beyond any index, yet safe to add to one.
#define FAR ((int64_t)1 << 50)

// Ends included; both NULL if unknown.
typedef struct {
  Expr *low, *high;
} Interval;

static bool is_uniform(const Bounder *bounder, const Expr *e) {
  return !expr_uses_any(e, bounder->kernel->axes);
}

Expr *extreme_over_tile(Bounder *bounder, Expr *e, Reducer reducer) {
  Context *context = bounder->context;
  Range range = range_of(context, bounder->kernel->memory->facts, e);
  Type type = range.low >= INT32_MIN && range.high <= INT32_MAX ? TYPE_I32 : TYPE_I64;
  Tile *tile =
      tile_create(context, bounder->kernel, reducer == REDUCE_MIN ? "least" : "most", type, (Exprs){0});
  tile->is_control = true;
  // Points beyond the edge read zeros, which would stretch the range of a ragged tile over everything.
  Exprs axes = free_axes(context, bounder->kernel, e);
  EACH (test, bounder->edges)
    if (expr_uses_any(*test, axes))
      e = expr_select(context, *test, e,
                      expr_integer(context, reducer == REDUCE_MIN ? range.high : range.low));
  ReduceStatement extreme = {e, free_axes(context, bounder->kernel, e), .reducer = reducer};
  block_add(context, bounder->outside, (Statement){STATEMENT_REDUCE, .target = tile, .reduce = extreme});
  return tile->read;
}

static Interval interval_from_data(Bounder *bounder, Expr *e) {
  Context *context = bounder->context;
  if (is_uniform(bounder, e))
    return (Interval){e, e};
  if (!expr_uses_any(e, bounder->counters) &&
      axes_size(free_axes(context, bounder->kernel, e)) <= MOST_CONTROL_POINTS) {
    Expr *low = extreme_over_tile(bounder, e, REDUCE_MIN);
    return (Interval){low, extreme_over_tile(bounder, e, REDUCE_MAX)};
  }
  Range range = range_of(context, bounder->kernel->memory->facts, e);
  if (range.low < -FAR || range.high > FAR)
    return (Interval){0};
  return (Interval){expr_integer(context, range.low), expr_integer(context, range.high)};
}

static Interval interval_of(Bounder *bounder, Expr *e);

static Interval interval_of_atom(Bounder *bounder, Expr *atom) {
  Context *context = bounder->context;
  if (is_uniform(bounder, atom))
    return (Interval){atom, atom};
  if (expr_is_index(atom))
    return (Interval){expr_integer(context, 0), expr_integer(context, axis_size(atom) - 1)};
  bool is_monotone = atom->op == OP_MIN || atom->op == OP_MAX ||
                     (atom->op == OP_FLOOR_DIVIDE && is_uniform(bounder, atom->operands[1]) &&
                      range_of(context, bounder->kernel->memory->facts, atom->operands[1]).low >= 0);
  if (!is_monotone)
    return (Interval){0};
  Interval a = interval_of(bounder, atom->operands[0]), b = interval_of(bounder, atom->operands[1]);
  if (!a.low || !b.low)
    return (Interval){0};
  return (Interval){expr_binary(context, atom->op, a.low, b.low),
                    expr_binary(context, atom->op, a.high, b.high)};
}

static Interval interval_of(Bounder *bounder, Expr *e) {
  Context *context = bounder->context;
  Linear form = linear_form(context, e);
  Expr *constant = expr_integer(context, form.constant), *loaded = expr_integer(context, 0);
  Interval sum = {constant, constant};
  EACH (term, form.terms) {
    Interval part = interval_of_atom(bounder, term->atom);
    Expr *scale = expr_integer(context, term->coefficient);
    if (!part.low) {
      loaded = expr_add(context, loaded, expr_multiply(context, scale, term->atom));
      continue;
    }
    sum.low = expr_add(context, sum.low,
                       expr_multiply(context, scale, term->coefficient > 0 ? part.low : part.high));
    sum.high = expr_add(context, sum.high,
                        expr_multiply(context, scale, term->coefficient > 0 ? part.high : part.low));
  }
  Interval rest = interval_from_data(bounder, loaded);
  if (!rest.low)
    return rest;
  return (Interval){expr_add(context, sum.low, rest.low), expr_add(context, sum.high, rest.high)};
}

static Coverage unknown_coverage(Context *context) {
  return (Coverage){expr_bool(context, true), expr_bool(context, false)};
}

static Coverage negated(Context *context, Coverage inner) {
  return (Coverage){expr_not(context, inner.always), expr_not(context, inner.some)};
}

// A word that each step loads anew for its points may be anything, so the other side need not be bounded.
static bool is_loaded_by_steps(const Bounder *bounder, const Expr *e) {
  return e->op == OP_READ && type_bits(e->tensor->type) >= 32 && expr_uses_any(e, bounder->counters) &&
         !is_uniform(bounder, e);
}

static Coverage coverage_of_comparison(Bounder *bounder, Expr *test) {
  Context *context = bounder->context;
  if (is_loaded_by_steps(bounder, test->operands[0]) || is_loaded_by_steps(bounder, test->operands[1]))
    return unknown_coverage(context);
  Interval a = interval_of(bounder, test->operands[0]), b = interval_of(bounder, test->operands[1]);
  if (!a.low || !b.low)
    return unknown_coverage(context);
  if (test->op == OP_LESS || test->op == OP_LESS_EQUAL)
    return (Coverage){expr_binary(context, test->op, a.low, b.high),
                      expr_binary(context, test->op, a.high, b.low)};
  Coverage equal = {
      expr_and(context, expr_at_most(context, a.low, b.high), expr_at_most(context, b.low, a.high)),
      expr_and(context, expr_at_most(context, a.high, b.low), expr_at_most(context, b.high, a.low))};
  return test->op == OP_EQUAL ? equal : negated(context, equal);
}

Coverage coverage_of(Bounder *bounder, Expr *test) {
  Context *context = bounder->context;
  if (reads_tiles(context, test))
    return unknown_coverage(context);
  if (is_uniform(bounder, test))
    return (Coverage){test, test};
  if (test->op == OP_NOT)
    return negated(context, coverage_of(bounder, test->operands[0]));
  if (test->op == OP_AND || test->op == OP_OR) {
    Coverage a = coverage_of(bounder, test->operands[0]), b = coverage_of(bounder, test->operands[1]);
    return (Coverage){expr_binary(context, test->op, a.some, b.some),
                      expr_binary(context, test->op, a.always, b.always)};
  }
  if (test->op >= OP_LESS && test->op <= OP_NOT_EQUAL && test->operands[0]->kind == KIND_INTEGER)
    return coverage_of_comparison(bounder, test);
  return unknown_coverage(context);
}

Expr *any_in_tile(Bounder *bounder, Expr *test) {
  Context *context = bounder->context;
  if (axes_size(free_axes(context, bounder->kernel, test)) > MOST_CONTROL_POINTS)
    return expr_bool(context, true);
  Expr *zero = expr_integer(context, 0), *passes = expr_select(context, test, expr_integer(context, 1), zero);
  return expr_less(context, zero, extreme_over_tile(bounder, passes, REDUCE_MAX));
}

bool tighten_loop(Bounder *bounder, LoopStatement *loop, Expr *some) {
  Context *context = bounder->context;
  Expr *zero = expr_integer(context, 0);
  if (!expr_uses(some, loop->index)) {
    loop->end = expr_select(context, some, loop->end, zero);
    return true;
  }
  Expr *solvable = solvable_inequality(context, bounder->kernel->memory->facts, some);
  Limits limits = {0};
  if (!solvable || !limits_add(context, &limits, loop->index, solvable))
    return false;
  EACH (low, limits.lows)
    loop->first = expr_binary(context, OP_MAX, loop->first,
                              expr_binary(context, OP_MIN, *low, loop->index->symbol->extent));
  EACH (high, limits.highs)
    loop->end = expr_binary(context, OP_MIN, loop->end, expr_binary(context, OP_MAX, *high, zero));
  return true;
}
