#include "passes/normal/range.h"

#include "ir/expr/lookup.h"
#include "ir/expr/random.h"
#include "passes/normal/terms.h"

#include <math.h>

// Shared nodes can make a tree exponentially larger than its graph.
enum { MAX_DEPTH = 8 };

// Each finite value is a whole multiple of `grain`, and no larger than `most`.
typedef struct {
  double grain, most;
} Granularity;

static const Granularity ANY_SPAN = {0, INFINITY};

// A type with the range of an f32 bounds nothing.
static Granularity span_of_type(Type type) {
  return type_holds(TYPE_F16, type) ? (Granularity){type_smallest(type), type_largest(type)} : ANY_SPAN;
}

static const Magnitude unknown = {-INFINITY, INFINITY};

double largest_exponent(Type float_type) {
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
  Granularity span = span_of_type(type);
  return (Magnitude){log2(span.grain), ceil(log2(span.most))};
}

static Magnitude within(Type type, const Expr *e, int depth);

// The root halves the exponent of even the most extreme number.
static Magnitude of_root(Type type, Magnitude a) {
  double beyond = largest_exponent(type) + (type == TYPE_F64 ? 52 : 23);
  return (Magnitude){fmax(a.low, -beyond) / 2, fmin(a.high, largest_exponent(type) + 2) / 2};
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
  if (is_max_or_min(e))
    return each;
  if (e->reducer != REDUCE_SUM)
    return unknown;
  const Expr *top = term->op == OP_EXP_BELOW ? term->operands[1] : term;
  bool holds_one = term->op == OP_EXP_BELOW && is_reduction(top, REDUCE_MAX) &&
                   reduce_term(top) == term->operands[0] && reduce_condition(top) == reduce_condition(e) &&
                   same_exprs(reduce_indices(top), reduce_indices(e));
  double low = never_negative(term) ? each.low : -INFINITY;
  return (Magnitude){holds_one ? -1 : low, each.high + log2(SIZE_LIMIT)};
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
  double least_exponential = type == TYPE_F32 ? -largest_exponent(type) : -INFINITY;
  switch (e->op) {
  case OP_READ:
    if (e->tensor->is_moderate)
      return (Magnitude){-largest_exponent(type), largest_exponent(type)};
    return e->tensor->role == TENSOR_INPUT ? of_type(e->tensor->type) : unknown;
  case OP_FROM_BITS:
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
  case OP_RANDOM: return (Magnitude){-RANDOM_BITS, 0};
  case OP_NORMAL: return (Magnitude){-INFINITY, 3};
  case OP_TANH:
  case OP_ERF: return (Magnitude){-INFINITY, 0};
  default: return unknown;
  }
}

Magnitude magnitude_of(Type float_type, const Expr *e) {
  return within(float_type, e, MAX_DEPTH);
}

static Granularity span_of_constant(double value) {
  if (value == 0 || !isfinite(value))
    return (Granularity){1, 0};
  double grain = ldexp(1, ilogb(value));
  while (fmod(value, grain) != 0)
    grain /= 2;
  return (Granularity){grain, fabs(value)};
}

static Granularity span_of_table(const Constants *table) {
  Granularity span = {INFINITY, 0};
  for (int i = 0; i < table->count; i++) {
    Granularity entry = span_of_constant(table->entries[i].real);
    span = (Granularity){fmin(span.grain, entry.grain), fmax(span.most, entry.most)};
  }
  return span;
}

static Granularity span_of(Context *context, Expr *e, Table *known);

static Granularity span_of_pair(Context *context, const Expr *e, Table *known) {
  Granularity a = span_of(context, e->operands[e->count - 2], known),
              b = span_of(context, e->operands[e->count - 1], known);
  if (e->op == OP_MULTIPLY)
    return isfinite(a.most + b.most) ? (Granularity){a.grain * b.grain, a.most * b.most} : ANY_SPAN;
  bool adds = e->op == OP_ADD || e->op == OP_SUBTRACT;
  return (Granularity){fmin(a.grain, b.grain), adds ? a.most + b.most : fmax(a.most, b.most)};
}

static Granularity span_of_float(Context *context, Expr *e, Table *known) {
  switch (e->op) {
  case OP_CONSTANT: return span_of_constant(e->real);
  case OP_READ: return span_of_type(e->tensor->type);
  case OP_FROM_BITS:
  case OP_CAST: return span_of_type(e->type);
  case OP_LOOKUP: return span_of_table(e->table);
  case OP_SIGN: return (Granularity){1, 1};
  case OP_RANDOM: return (Granularity){ldexp(1, -RANDOM_BITS), 1};
  case OP_TO_FLOAT:
  case OP_NEGATE:
  case OP_ABS:
  case OP_AS_WRITTEN: return span_of(context, e->operands[0], known);
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND: return (Granularity){1, ceil(span_of(context, e->operands[0], known).most)};
  case OP_REDUCE: return is_max_or_min(e) ? span_of(context, reduce_term(e), known) : ANY_SPAN;
  case OP_SELECT:
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
  case OP_MAX:
  case OP_MIN: return span_of_pair(context, e, known);
  default: return ANY_SPAN;
  }
}

static Granularity span_of(Context *context, Expr *e, Table *known) {
  if (e->kind != KIND_FLOAT)
    return (Granularity){1, fmax(-(double)e->bounds.low, (double)e->bounds.high)};
  Granularity *span = table_get(known, e);
  if (!span) {
    span = TABLE_RECORD(context, known, e, Granularity);
    *span = span_of_float(context, e, known);
  }
  return *span;
}

bool fits_f16(Context *context, Expr *e) {
  Granularity span = span_of(context, e, &(Table){0});
  return span.grain >= type_smallest(TYPE_F16) && span.most <= type_largest(TYPE_F16);
}

static bool only_masks(Context *context, Expr *factor) {
  Granularity span = span_of(context, factor, &(Table){0});
  return span.grain >= 1 && span.most <= 1;
}

Expr *peak_of_one(Context *context, Expr *e, Exprs summed) {
  if (live_branch(e, 0))
    return peak_of_one(context, e->operands[live_branch(e, 0)], summed);
  for (int side = 0; e->op == OP_MULTIPLY && side < 2; side++)
    if (only_masks(context, e->operands[side]))
      return peak_of_one(context, e->operands[!side], summed);
  if (e->op != OP_EXP_BELOW)
    return NULL;
  Expr *top = e->operands[1];
  bool is_own = is_reduction(top, REDUCE_MAX) && reduce_term(top) == e->operands[0];
  return is_own && exprs_within(summed, reduce_indices(top)) ? e : NULL;
}

Expr *f16_scale_power(Context *context, Expr *top) {
  enum { TOP_POWER = 14, LEAST_POWER = -126, MOST_POWER = 126 };
  Expr *binade = expr_unary(context, OP_FLOOR, expr_unary(context, OP_LOG2, top));
  Expr *power = expr_subtract(context, binade, expr_float(context, TOP_POWER));
  return expr_clamp(context, power, expr_float(context, LEAST_POWER), expr_float(context, MOST_POWER));
}

// The part of a node that makes it steep along all its indices, or NULL.
static const Expr *steep_part(const Expr *e) {
  switch (e->op) {
  case OP_EXP:
  case OP_EXP2:
  case OP_EXPM1:
  case OP_RSQRT:
  case OP_TAN:
  case OP_SCAN: return e;
  case OP_DIVIDE: return e->operands[1];
  case OP_POWER: return is_float_constant(e->operands[1], 2) ? NULL : e;
  case OP_REDUCE: return e->reducer == REDUCE_PRODUCT ? e : NULL;
  default: return NULL;
  }
}

// These bound their operand, however steep it is.
static bool flattens(const Expr *e) {
  return e->kind != KIND_FLOAT || e->op == OP_EXP_BELOW || e->op == OP_SIGMOID || e->op == OP_TANH ||
         e->op == OP_ERF || e->op == OP_SIN || e->op == OP_COS || e->op == OP_LOG || e->op == OP_LOG2 ||
         e->op == OP_LOG1P;
}

static Exprs steep_under(Context *context, Expr *e, Table *known) {
  Exprs *steep = table_get(known, e);
  if (steep || flattens(e))
    return steep ? *steep : (Exprs){0};
  steep = TABLE_RECORD(context, known, e, Exprs);
  if (steep_part(e))
    exprs_add_all(context, steep, steep_part(e)->free);
  for (int k = 0; k < e->count; k++) {
    if (e->op == OP_READ && (e->tensor->recurrent || e->tensor->steep_axes >> k & 1))
      exprs_add_all(context, steep, e->operands[k]->free);
    exprs_add_all(context, steep,
                  exprs_common(context, steep_under(context, e->operands[k], known), e->free));
  }
  return *steep;
}

Exprs steep_indices(Context *context, Expr *e) {
  return steep_under(context, e, &(Table){0});
}

unsigned steep_axes(Context *context, Expr *value, Exprs subscripts) {
  Exprs steep = steep_indices(context, value);
  unsigned axes = 0;
  for (int axis = 0; axis < subscripts.count; axis++)
    axes |= (unsigned)expr_uses_any(subscripts.items[axis], steep) << axis;
  return axes;
}
