// Floats that are whole numbers over a power of two compare as those numbers do. Any other comparison stays,
// and passes its limit down to the whole numbers inside it: `abs(j - x) / 2 <= r` gives `j <= x + 2 * r`.
#include "passes/normal/implied.h"
#include "passes/normal/terms.h"

#include <math.h>

enum { LARGEST_DENOMINATOR = 1 << 12, DEEPEST_MAGNITUDE = 12 };
// Of a limit: more than a few operations on floats can lose.
#define SLACK 0x1p-18

// The numerator is NULL for a float that is no such fraction.
typedef struct {
  Expr *numerator;
  int64_t denominator;
} Fraction;

static Expr *unmarked(Expr *e) {
  return e->op == OP_AS_WRITTEN ? e->operands[0] : e;
}

static bool is_from_integer(const Expr *e) {
  return e->op == OP_TO_FLOAT || (e->op == OP_CAST && (e->type == TYPE_F32 || e->type == TYPE_F64) &&
                                  e->operands[0]->kind != KIND_FLOAT);
}

static bool is_square(const Expr *e) {
  return e->op == OP_POWER ? is_float_constant(e->operands[1], 2)
                           : e->op == OP_MULTIPLY && e->operands[0] == e->operands[1];
}

// Never negative, also as a square or an absolute value.
static bool is_a_magnitude(Expr *e) {
  e = unmarked(e);
  if (is_square(e) || e->op == OP_ABS || never_negative(e) ||
      (is_from_integer(e) && e->operands[0]->bounds.low >= 0))
    return true;
  return (e->op == OP_ADD || e->op == OP_MULTIPLY || e->op == OP_DIVIDE) && e->depth <= DEEPEST_MAGNITUDE &&
         is_a_magnitude(e->operands[0]) && is_a_magnitude(e->operands[1]);
}

static Fraction fraction_of_constant(Context *context, double value) {
  for (int64_t denominator = 1; denominator <= LARGEST_DENOMINATOR && fabs(value) < 0x1p31; denominator *= 2)
    if (value * (double)denominator == floor(value * (double)denominator))
      return (Fraction){expr_integer(context, (int64_t)(value * (double)denominator)), denominator};
  return (Fraction){0};
}

static Fraction fraction_product(Context *context, Fraction a, Fraction b) {
  return (Fraction){expr_multiply(context, a.numerator, b.numerator), a.denominator * b.denominator};
}

static Fraction joined_fractions(Context *context, Op op, Fraction a, Fraction b) {
  int64_t common = larger(a.denominator, b.denominator);
  return (Fraction){expr_binary(context, op, expr_times(context, common / a.denominator, a.numerator),
                                expr_times(context, common / b.denominator, b.numerator)),
                    common};
}

static Fraction fraction_of(Context *context, Expr *e, int *steps);

static Fraction fraction_of_operation(Context *context, Expr *e, int *steps) {
  Expr *last = e->operands[e->count - 1];
  Fraction a = fraction_of(context, e->operands[0], steps), b = a;
  if (e->op == OP_DIVIDE)
    b = last->op == OP_CONSTANT ? fraction_of_constant(context, 1 / last->real) : (Fraction){0};
  else if (e->count == 2 && e->op != OP_POWER)
    b = fraction_of(context, last, steps);
  if (!a.numerator || !b.numerator)
    return (Fraction){0};
  switch (e->op) {
  case OP_NEGATE:
  case OP_ABS: return (Fraction){expr_unary(context, e->op, a.numerator), a.denominator};
  case OP_FLOOR:
    return (Fraction){
        expr_binary(context, OP_FLOOR_DIVIDE, a.numerator, expr_integer(context, a.denominator)), 1};
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MAX:
  case OP_MIN: return joined_fractions(context, e->op, a, b);
  case OP_POWER: return is_float_constant(last, 2) ? fraction_product(context, a, a) : (Fraction){0};
  case OP_MULTIPLY:
  case OP_DIVIDE: return fraction_product(context, a, b);
  default: return (Fraction){0};
  }
}

// Floats do not wrap, so their numerators must not. Small multiples of the product of two indices are
// trusted.
static bool stays_whole(Context *context, Expr *integer) {
  EACH (term, linear_form(context, integer).terms) {
    const Expr *atom = term->atom;
    bool is_product =
        atom->op == OP_MULTIPLY && expr_is_index(atom->operands[0]) && expr_is_index(atom->operands[1]);
    if (fabs((double)term->coefficient) * (is_product ? (double)SIZE_LIMIT : atom->bounds.magnitude) >=
        0x1p56)
      return false;
  }
  return true;
}

// Only what indices and sizes make is sure to be small enough for a float to hold.
static Fraction fraction_of(Context *context, Expr *e, int *steps) {
  e = unmarked(e);
  if (e->op == OP_CONSTANT)
    return fraction_of_constant(context, e->real);
  if (++*steps > MOST_PATH_STEPS || expr_holds(e, OP_READ) || !e->count)
    return (Fraction){0};
  Fraction fraction = {0};
  if (is_from_integer(e))
    fraction = (Fraction){expr_widen(context, KIND_INTEGER, e->operands[0]), 1};
  else if (e->count <= 2 && e->operands[0]->kind == KIND_FLOAT && e->op != OP_REDUCE)
    fraction = fraction_of_operation(context, e, steps);
  return fraction.numerator && fraction.denominator <= LARGEST_DENOMINATOR &&
                 stays_whole(context, fraction.numerator)
             ? fraction
             : (Fraction){0};
}

Expr *whole_limit(Context *context, Expr *limit) {
  Expr *far = expr_float(context, (double)FAR_LIMIT);
  Expr *slack = expr_multiply(context, expr_unary(context, OP_ABS, limit), expr_float(context, SLACK));
  limit = expr_add(context, expr_add(context, limit, slack),
                   expr_float(context, limit->op == OP_CONSTANT ? SLACK : 0.5));
  Expr *whole = expr_cast(
      context, TYPE_I64,
      expr_unary(context, OP_FLOOR, expr_select(context, expr_less(context, limit, far), limit, far)));
  return expr_clamp(context, whole, expr_integer(context, -FAR_LIMIT), expr_integer(context, FAR_LIMIT));
}

// Says that `sign * e <= limit`, or if the sign is 0, that `abs(e) <= limit`.
typedef struct {
  Expr *e, *limit;
  int sign;
} Limit;

static Expr *bounds_within(Implier *implier, Limit limit);

static Expr *both_within(Implier *implier, Limit a, Limit b) {
  Expr *first = bounds_within(implier, a);
  return expr_and(implier->context, first, bounds_within(implier, b));
}

// The conjuncts of a test of integers that are bounds.
static Expr *bounds_of_fraction(Implier *implier, Fraction fraction, Limit limit) {
  Context *context = implier->context;
  Expr *size = limit.sign ? expr_times(context, limit.sign, fraction.numerator)
                          : expr_unary(context, OP_ABS, fraction.numerator);
  Expr *most = whole_limit(
      context, expr_multiply(context, limit.limit, expr_float(context, (double)fraction.denominator)));
  Expr *test =
      with_bounds_shown(context, implier->facts, implier->indices, expr_at_most(context, size, most));
  Expr *bounds = expr_bool(context, true);
  EACH (conjunct, expr_conjuncts(context, test))
    EACH (index, implier->indices)
      if (bound_slope(context, *conjunct, *index))
        bounds = expr_and(context, bounds, *conjunct);
  return bounds;
}

static Expr *bounds_of_sum(Implier *implier, Limit limit) {
  Context *context = implier->context;
  Expr *const *parts = limit.e->operands, *bounds = expr_bool(context, true);
  if (!limit.sign)
    return both_within(implier, (Limit){limit.e, limit.limit, 1}, (Limit){limit.e, limit.limit, -1});
  int signs[] = {limit.sign, limit.e->op == OP_ADD ? limit.sign : -limit.sign};
  for (int own = 0; own < 2; own++) {
    Expr *other = parts[!own], *left = NULL;
    if (!expr_uses_any(other, implier->indices))
      left = expr_binary(context, signs[!own] > 0 ? OP_SUBTRACT : OP_ADD, limit.limit, other);
    else if (signs[!own] > 0 && is_a_magnitude(other))
      left = limit.limit;
    if (left)
      bounds = expr_and(context, bounds, bounds_within(implier, (Limit){parts[own], left, signs[own]}));
  }
  return bounds;
}

static Expr *bounds_of_product(Implier *implier, Limit limit) {
  Context *context = implier->context;
  Expr *const *parts = limit.e->operands;
  if (is_square(limit.e) && limit.sign >= 0)
    return bounds_within(implier, (Limit){parts[0], expr_unary(context, OP_SQRT, limit.limit), 0});
  int own = !expr_uses_any(parts[0], implier->indices);
  Expr *factor = parts[!own];
  bool is_negative = factor->op == OP_CONSTANT && factor->real < 0;
  if (limit.e->op == OP_POWER || expr_uses_any(factor, implier->indices) ||
      (own && limit.e->op == OP_DIVIDE) || (limit.sign && !is_negative && !is_a_magnitude(factor)))
    return expr_bool(context, true);
  Expr *left = expr_binary(context, limit.e->op == OP_DIVIDE ? OP_MULTIPLY : OP_DIVIDE, limit.limit,
                           expr_unary(context, OP_ABS, factor));
  return bounds_within(implier, (Limit){parts[own], left, is_negative ? -limit.sign : limit.sign});
}

static Expr *bounds_within(Implier *implier, Limit limit) {
  Context *context = implier->context;
  Expr *e = limit.e = unmarked(limit.e);
  if (e->kind != KIND_FLOAT || !moves_with_index(implier, e) || implier->cases_left-- <= 0)
    return expr_bool(context, true);
  Fraction fraction = fraction_of(context, e, &(int){0});
  if (is_from_integer(e) && e->operands[0]->kind == KIND_INTEGER)
    fraction = (Fraction){e->operands[0], 1};
  Expr *bounds = fraction.numerator ? bounds_of_fraction(implier, fraction, limit) : expr_bool(context, true);
  if (!expr_is_true(bounds))
    return bounds;
  Limit inner = {e->operands[0], limit.limit, limit.sign};
  switch (e->op) {
  case OP_NEGATE: return bounds_within(implier, (Limit){inner.e, limit.limit, -limit.sign});
  case OP_ABS: return limit.sign < 0 ? bounds : bounds_within(implier, (Limit){inner.e, limit.limit, 0});
  case OP_SQRT:
    inner = (Limit){inner.e, expr_multiply(context, limit.limit, limit.limit), 1};
    return limit.sign < 0 ? bounds : bounds_within(implier, inner);
  case OP_MAX:
  case OP_MIN:
    return limit.sign == (e->op == OP_MAX ? 1 : -1)
               ? both_within(implier, inner, (Limit){e->operands[1], limit.limit, limit.sign})
               : bounds;
  case OP_ADD:
  case OP_SUBTRACT: return bounds_of_sum(implier, limit);
  case OP_POWER:
  case OP_MULTIPLY:
  case OP_DIVIDE: return bounds_of_product(implier, limit);
  default: return bounds;
  }
}

// The same test of integers, or NULL.
static Expr *in_integers(Context *context, const Expr *comparison) {
  Fraction sides[2];
  for (int side = 0; side < 2; side++)
    sides[side] = fraction_of(context, comparison->operands[side], &(int){0});
  for (int side = 0; side < 2; side++) {
    const Expr *own = comparison->operands[side];
    Fraction other = sides[!side];
    double scaled = own->op == OP_CONSTANT && other.numerator ? own->real * (double)other.denominator : NAN;
    if (fabs(scaled) < 0x1p40) {
      bool rounds_up = (comparison->op == OP_LESS) == side;
      sides[side] = (Fraction){expr_integer(context, (int64_t)(rounds_up ? ceil(scaled) : floor(scaled))),
                               other.denominator};
    }
  }
  if (!sides[0].numerator || !sides[1].numerator)
    return NULL;
  Expr *test = joined_fractions(context, comparison->op, sides[0], sides[1]).numerator;
  EACH (symbol, nodes_of_op(context, test, OP_SYMBOL))
    if ((*symbol)->symbol->role == SYMBOL_SCALAR)
      return NULL;
  return test;
}

// A choice between two constants, compared with a third, is the test that makes it.
static Expr *by_its_choice(Context *context, Expr *comparison) {
  for (int side = 0; side < 2; side++) {
    Expr *choice = comparison->operands[side];
    if (choice->op == OP_SELECT && comparison->operands[!side]->op == OP_CONSTANT &&
        choice->operands[1]->op == OP_CONSTANT && choice->operands[2]->op == OP_CONSTANT)
      return expr_select(context, choice->operands[0],
                         expr_replace(context, comparison, choice, choice->operands[1]),
                         expr_replace(context, comparison, choice, choice->operands[2]));
  }
  return NULL;
}

Expr *with_floats_bounded(Implier *implier, Expr *comparison) {
  Context *context = implier->context;
  Expr *exact = in_integers(context, comparison), *bounds = expr_bool(context, true);
  exact = exact ? exact : by_its_choice(context, comparison);
  if (exact)
    return with_bounds_shown(context, implier->facts, implier->indices, exact);
  for (int side = 0; side < 2; side++) {
    Expr *other = comparison->operands[!side];
    if (!expr_uses_any(other, implier->indices) && !expr_holds(other, OP_REDUCE) &&
        !expr_holds(comparison->operands[side], OP_REDUCE))
      bounds = bounds_within(implier, (Limit){comparison->operands[side],
                                              side ? expr_negate(context, other) : other, side ? -1 : 1});
  }
  return expr_and(context, bounds, comparison);
}
