#include "passes/normal/magnitude.h"

#include "passes/normal/terms.h"

#include <math.h>

// Shared nodes can make a tree exponentially larger than its graph.
enum { MAX_DEPTH = 8 };

static const Magnitude unknown = {-INFINITY, INFINITY};

double largest_magnitude(Type float_type) {
  return float_type == TYPE_F64 ? 1022 : 126;
}

Magnitude magnitude_of_product(Magnitude a, Magnitude b) {
  return (Magnitude){a.low + b.low, a.high + b.high};
}

static Magnitude inverse(Magnitude a) {
  return (Magnitude){-a.high, -a.low};
}

static Magnitude either(Magnitude a, Magnitude b) {
  return (Magnitude){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static Magnitude of_type(Type type) {
  switch (type) {
  case TYPE_F16: return (Magnitude){-24, 16};
  case TYPE_F8E4M3: return (Magnitude){-9, 9};
  case TYPE_F8E5M2: return (Magnitude){-16, 16};
  default: return unknown;
  }
}

static Magnitude within(Type type, const Expr *e, int depth);

// The root halves the exponent of even the most extreme number.
static Magnitude of_root(Type type, Magnitude a) {
  double beyond = largest_magnitude(type) + (type == TYPE_F64 ? 52 : 23);
  return (Magnitude){fmax(a.low, -beyond) / 2, fmin(a.high, largest_magnitude(type) + 2) / 2};
}

// Terms of either sign may cancel down to a last bit. A constant term is never 0.
static Magnitude of_addition(Type type, const Expr *e, int depth) {
  Magnitude terms[] = {within(type, e->operands[0], depth), within(type, e->operands[1], depth)};
  Magnitude sum = either(terms[0], terms[1]);
  for (int k = 0; k < 2; k++)
    sum.low = e->operands[k]->op == OP_CONSTANT && e->operands[k]->real != 0 ? terms[k].low : sum.low;
  double cancelled = never_negative(e) ? 0 : type == TYPE_F64 ? 54 : 25;
  return (Magnitude){sum.low - cancelled, sum.high + 1};
}

static Magnitude of_reduction(Type type, const Expr *e, int depth) {
  const Expr *term = reduce_term(e);
  Magnitude each = within(type, term, depth);
  if (e->reducer == REDUCE_MAX || e->reducer == REDUCE_MIN)
    return each;
  if (e->reducer != REDUCE_SUM)
    return unknown;
  const Expr *top = term->op == OP_EXP_BELOW ? term->operands[1] : term;
  bool holds_one = term->op == OP_EXP_BELOW && is_reduction(top, REDUCE_MAX) &&
                   reduce_term(top) == term->operands[0] && reduce_condition(top) == reduce_condition(e) &&
                   same_exprs(reduce_indices(top), reduce_indices(e));
  return (Magnitude){holds_one              ? -1
                     : never_negative(term) ? each.low
                                            : -INFINITY,
                     each.high + log2(SIZE_LIMIT)};
}

// As does what is left of a shift, once the exponential has been shifted by its own maximum.
static bool cancels(const Expr *e) {
  if (e->op == OP_MULTIPLY)
    return cancels(e->operands[e->operands[0]->op == OP_CONSTANT]);
  return e->op == OP_SUBTRACT && e->operands[0] == e->operands[1];
}

static Magnitude within(Type type, const Expr *e, int depth) {
  if (e->kind != KIND_FLOAT)
    return (Magnitude){0, log2(fmax(1, fmax(-(double)e->bounds.low, (double)e->bounds.high)))};
  if (e->op == OP_CONSTANT)
    return isnormal(e->real) ? (Magnitude){log2(fabs(e->real)), log2(fabs(e->real))}
           : e->real == 0    ? (Magnitude){0, 0}
                             : unknown;
  if (depth-- == 0)
    return unknown;
  Expr *const *operands = e->operands;
  // The short exponential gives no subnormal numbers.
  double least_exponential = type == TYPE_F32 ? -largest_magnitude(type) : -INFINITY;
  switch (e->op) {
  case OP_READ:
    if (e->tensor->is_moderate)
      return (Magnitude){-largest_magnitude(type), largest_magnitude(type)};
    return e->tensor->role == TENSOR_INPUT ? of_type(e->tensor->type) : unknown;
  case OP_CAST: return of_type(e->type);
  case OP_REDUCE: return of_reduction(type, e, depth);
  case OP_TO_FLOAT:
  case OP_NEGATE:
  case OP_ABS: return within(type, operands[0], depth);
  case OP_SELECT:
  case OP_MAX:
  case OP_MIN:
    return either(within(type, operands[e->count - 2], depth), within(type, operands[e->count - 1], depth));
  case OP_ADD:
  case OP_SUBTRACT: return of_addition(type, e, depth);
  case OP_MULTIPLY:
    return magnitude_of_product(within(type, operands[0], depth), within(type, operands[1], depth));
  case OP_DIVIDE:
    return magnitude_of_product(within(type, operands[0], depth), inverse(within(type, operands[1], depth)));
  case OP_SQRT: return of_root(type, within(type, operands[0], depth));
  case OP_RSQRT: return inverse(of_root(type, within(type, operands[0], depth)));
  case OP_EXP:
  case OP_EXP2: return cancels(operands[0]) ? (Magnitude){0, 0} : (Magnitude){least_exponential, INFINITY};
  case OP_EXP_BELOW:
  case OP_SIGMOID: return (Magnitude){least_exponential, 0};
  case OP_TANH:
  case OP_ERF: return (Magnitude){-INFINITY, 0};
  default: return unknown;
  }
}

Magnitude magnitude_of(Type float_type, const Expr *e) {
  return within(float_type, e, MAX_DEPTH);
}
