#include "passes/normal/range.h"

#include "passes/normal/terms.h"

#include <math.h>

// Each finite value is a whole multiple of `grain`, and no larger than `most`.
typedef struct {
  double grain, most;
} Granularity;

static const Granularity ANY_SPAN = {0, INFINITY}, F16_SPAN = {0x1p-24, 65504};

static Granularity span_of_type(Type type) {
  switch (type) {
  case TYPE_F16: return F16_SPAN;
  case TYPE_F8E4M3: return (Granularity){0x1p-9, 448};
  case TYPE_F8E5M2: return (Granularity){0x1p-16, 57344};
  default: return ANY_SPAN;
  }
}

static Granularity span_of_constant(double value) {
  if (value == 0 || !isfinite(value))
    return (Granularity){1, 0};
  double grain = ldexp(1, ilogb(value));
  while (fmod(value, grain) != 0)
    grain /= 2;
  return (Granularity){grain, fabs(value)};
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
  case OP_CAST: return span_of_type(e->type);
  case OP_SIGN: return (Granularity){1, 1};
  case OP_TO_FLOAT:
  case OP_NEGATE:
  case OP_ABS:
  case OP_AS_WRITTEN: return span_of(context, e->operands[0], known);
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND: return (Granularity){1, ceil(span_of(context, e->operands[0], known).most)};
  case OP_REDUCE:
    return e->reducer == REDUCE_MAX || e->reducer == REDUCE_MIN ? span_of(context, reduce_term(e), known)
                                                                : ANY_SPAN;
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
    span = NEW(context, Granularity);
    *span = span_of_float(context, e, known);
    table_set(context, known, e, span);
  }
  return *span;
}

bool fits_f16(Context *context, Expr *e) {
  Granularity span = span_of(context, e, &(Table){0});
  return span.grain >= F16_SPAN.grain && span.most <= F16_SPAN.most;
}

static bool only_masks(Context *context, Expr *factor) {
  Granularity span = span_of(context, factor, &(Table){0});
  return span.grain >= 1 && span.most <= 1;
}

Expr *peak_of_one(Context *context, Expr *e, Exprs summed) {
  if (e->op == OP_SELECT && is_float_constant(e->operands[2], 0))
    return peak_of_one(context, e->operands[1], summed);
  if (e->op == OP_SELECT && is_float_constant(e->operands[1], 0))
    return peak_of_one(context, e->operands[2], summed);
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
  return expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, power, expr_float(context, LEAST_POWER)),
                     expr_float(context, MOST_POWER));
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

static void add_indices(Context *context, Exprs *indices, const Expr *e) {
  EACH (index, e->free)
    exprs_add_once(context, indices, *index);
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
  steep = NEW(context, Exprs);
  if (steep_part(e))
    add_indices(context, steep, steep_part(e));
  for (int k = 0; k < e->count; k++) {
    if (e->op == OP_READ && (e->tensor->recurrent || e->tensor->steep_axes >> k & 1))
      add_indices(context, steep, e->operands[k]);
    Exprs inner = steep_under(context, e->operands[k], known);
    EACH (index, inner)
      if (expr_uses(e, *index))
        exprs_add_once(context, steep, *index);
  }
  table_set(context, known, e, steep);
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
