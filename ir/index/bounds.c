// Interval arithmetic, with divisibility and a watch on wrapping.
#include "ir/expr/private.h"

#include <math.h>

#define MAX_MULTIPLE ((int64_t)1 << 30)
// What a product of sizes, strides and distinct indices is trusted to stay under.
#define COUNT_LIMIT 0x1p44
// Just under 2^63, to allow for the rounding of magnitudes.
#define WRAP_LIMIT 9.2e18

bool may_wrap(Bounds bounds) {
  return bounds.magnitude >= WRAP_LIMIT;
}

static int64_t clamp(Wide value) {
  return value < INT64_MIN ? INT64_MIN : value > INT64_MAX ? INT64_MAX : (int64_t)value;
}

static int64_t cap_multiple(int64_t multiple) {
  return multiple > MAX_MULTIPLE ? common_divisor(multiple, MAX_MULTIPLE) : multiple;
}

static Bounds between(Wide low, Wide high) {
  Bounds bounds = {clamp(low), clamp(high), 1, fmax(fabs((double)low), fabs((double)high))};
  if (low == high)
    bounds.multiple = cap_multiple(common_divisor(bounds.low, 0));
  return bounds;
}

static Bounds of_type(Type type) {
  return between(type_lowest(type), type_highest(type));
}

// For a result no larger than `magnitude`.
static Bounds within(Bounds bounds, double magnitude) {
  bounds.magnitude = fmin(bounds.magnitude, magnitude);
  return bounds;
}

// Only the powers of two in a divisor survive wrapping.
static Bounds after_wrapping(Bounds bounds, int64_t multiple) {
  if (may_wrap(bounds))
    return (Bounds){INT64_MIN, INT64_MAX, common_divisor(multiple, MAX_MULTIPLE), 0x1p63};
  if (bounds.low != bounds.high)
    bounds.multiple = cap_multiple(multiple);
  return bounds;
}

static Bounds add_bounds(Bounds a, Bounds b) {
  Bounds sum = between((Wide)a.low + b.low, (Wide)a.high + b.high);
  if (may_wrap(a) || may_wrap(b))
    sum.magnitude = 0x1p63;
  return after_wrapping(within(sum, a.magnitude + b.magnitude), common_divisor(a.multiple, b.multiple));
}

static Bounds hull(const Wide corners[4]) {
  Wide low = corners[0], high = corners[0];
  for (int i = 1; i < 4; i++) {
    low = corners[i] < low ? corners[i] : low;
    high = corners[i] > high ? corners[i] : high;
  }
  return between(low, high);
}

static bool is_product_of_counts(const Expr *e) {
  const Expr *a = e->operands[0], *b = e->operands[1];
  return a->counts && b->counts && a->op != OP_CONSTANT && b->op != OP_CONSTANT && !expr_uses_any(a, b->free);
}

static Bounds multiply_bounds(const Expr *e, Bounds a, Bounds b) {
  Wide corners[] = {(Wide)a.low * b.low, (Wide)a.low * b.high, (Wide)a.high * b.low, (Wide)a.high * b.high};
  Bounds product = within(hull(corners), a.magnitude * b.magnitude);
  if (is_product_of_counts(e))
    product = within(product, COUNT_LIMIT);
  return after_wrapping(product, a.multiple * b.multiple);
}

static Bounds divide_bounds(Bounds a, Bounds b) {
  if (b.low < 0) {
    Wide most = -(Wide)a.low > a.high ? -(Wide)a.low : a.high;
    return after_wrapping(within(between(-most, most), a.magnitude), 1);
  }
  int64_t least = larger(b.low, 1), most = larger(b.high, 1);
  int64_t low = floor_divide(a.low, a.low < 0 ? least : most),
          high = floor_divide(a.high, a.high < 0 ? most : least);
  if (b.low == 0)
    return within(between(smaller(low, 0), larger(high, 0)), a.magnitude);
  Bounds quotient = within(between(low, high), a.magnitude / (double)least + 1);
  if (low != high && least == most && a.multiple % least == 0)
    quotient.multiple = a.multiple / least;
  return quotient;
}

static Bounds modulo_bounds(Bounds a, Bounds b) {
  int64_t step = larger(common_divisor(a.multiple, b.multiple), 1);
  int64_t high = b.high > 0 ? b.high - 1 : 0;
  if (a.low >= 0)
    high = smaller(high, a.high);
  Bounds rest = within(between(b.low < 0 ? b.low + 1 : 0, high - high % step), b.magnitude);
  if (rest.low != rest.high)
    rest.multiple = step;
  return rest;
}

// The bounds of one of two values, which lies from `low` to `high`.
static Bounds either(Bounds a, Bounds b, int64_t low, int64_t high) {
  Bounds bounds = within(between(low, high), fmax(a.magnitude, b.magnitude));
  if (low != high)
    bounds.multiple = common_divisor(a.multiple, b.multiple);
  return bounds;
}

static Bounds bitwise_bounds(Op op, Bounds a, Bounds b) {
  if (op == OP_BIT_AND && (a.low >= 0 || b.low >= 0))
    return between(0, smaller(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX));
  int64_t most = larger(larger(a.high, b.high), larger(~a.low, ~b.low)), mask = 0;
  while (mask < most)
    mask = mask * 2 + 1;
  Bounds bounds = between(a.low < 0 || b.low < 0 ? ~mask : 0, mask);
  if (mask)
    bounds.multiple = common_divisor(common_divisor(a.multiple, b.multiple), MAX_MULTIPLE);
  return bounds;
}

static Bounds shift_bounds(Op op, Bounds a, Bounds b) {
  bool in_range = b.low >= 0 && b.high < 63;
  if (op == OP_SHIFT_RIGHT && in_range)
    return between(smaller(a.low >> b.low, a.low >> b.high), larger(a.high >> b.low, a.high >> b.high));
  if (op == OP_SHIFT_RIGHT)
    return between(smaller(a.low, 0), larger(a.high, 0));
  if (!in_range)
    return of_type(TYPE_I64);
  Wide least = (Wide)1 << b.low, most = (Wide)1 << b.high;
  Wide corners[] = {a.low * least, a.low * most, a.high * least, a.high * most};
  return after_wrapping(hull(corners), a.multiple);
}

static Bounds symbol_bounds(Context *context, const Facts *facts, const Symbol *symbol) {
  switch (symbol->role) {
  case SYMBOL_SIZE: return between(0, SIZE_LIMIT);
  case SYMBOL_STRIDE: return between(-SIZE_LIMIT, SIZE_LIMIT);
  case SYMBOL_ADDRESS: return between(0, (int64_t)1 << 60);
  case SYMBOL_PROCESSORS: return between(1, 1 << 12);
  case SYMBOL_SCALAR: return of_type(symbol->type);
  case SYMBOL_CARRY: return of_type(TYPE_I64);
  default: break;
  }
  Bounds extent = bounds_of(context, facts, symbol->extent);
  // Whatever its extent says, no loop runs long enough for its index to be near wrapping.
  return within(between(0, larger(extent.high, 1) - 1), fmin(extent.magnitude, COUNT_LIMIT));
}

static Bounds reduction_bounds(const Expr *e) {
  if (e->reducer == REDUCE_ARGMAX || e->reducer == REDUCE_ARGMIN)
    return between(-1, e->operands[2]->bounds.high);
  Bounds term = reduce_term(e)->bounds;
  if (e->reducer == REDUCE_MAX || e->reducer == REDUCE_RANKED)
    return between(INT64_MIN, term.high);
  if (e->reducer == REDUCE_MIN)
    return between(term.low, INT64_MAX);
  double points = 1;
  for (int i = 2; i < e->count; i++)
    points = fmin(points * ((double)e->operands[i]->bounds.high + 1), COUNT_LIMIT);
  if (e->reducer != REDUCE_SUM)
    return of_type(TYPE_I64);
  return after_wrapping(between((Wide)points * smaller(term.low, 0), (Wide)points * larger(term.high, 0)), 1);
}

static Bounds unary_bounds(const Expr *e, Bounds a) {
  switch (e->op) {
  case OP_ABS:
    return after_wrapping(
        within(between(larger(a.low, 0), -(Wide)a.low > a.high ? -(Wide)a.low : a.high), a.magnitude),
        a.multiple);
  case OP_SIGN: return between((a.low > 0) - (a.low < 0), (a.high > 0) - (a.high < 0));
  case OP_BIT_NOT: return between(~a.high, ~a.low);
  case OP_CAST: {
    Value low = value_convert(e->type, KIND_INTEGER, (Value){.integer = a.low});
    return between(low.integer, value_convert(e->type, KIND_INTEGER, (Value){.integer = a.high}).integer);
  }
  default: return between(0, 1); // OP_TO_INTEGER
  }
}

static Bounds binary_bounds(const Expr *e, Bounds a, Bounds b) {
  switch (e->op) {
  case OP_ADD: return add_bounds(a, b);
  case OP_MULTIPLY: return multiply_bounds(e, a, b);
  case OP_FLOOR_DIVIDE: return divide_bounds(a, b);
  case OP_MODULO: return modulo_bounds(a, b);
  case OP_MAX: return either(a, b, larger(a.low, b.low), larger(a.high, b.high));
  case OP_MIN: return either(a, b, smaller(a.low, b.low), smaller(a.high, b.high));
  case OP_SELECT: return either(a, b, smaller(a.low, b.low), larger(a.high, b.high));
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return shift_bounds(e->op, a, b);
  default: return bitwise_bounds(e->op, a, b);
  }
}

Bounds derive_bounds(Context *context, const Facts *facts, const Expr *e) {
  if (e->op == OP_CONSTANT)
    return between(e->integer, e->integer);
  if (e->kind == KIND_BOOL)
    return between(0, 1);
  switch (e->op) {
  case OP_SYMBOL: return symbol_bounds(context, facts, e->symbol);
  case OP_READ: return of_type(e->tensor->recurrent ? TYPE_I64 : e->tensor->type);
  case OP_REDUCE: return reduction_bounds(e);
  case OP_SCAN: return of_type(TYPE_I64);
  case OP_LOOKUP: return between(e->table->low, e->table->high);
  case OP_BITS:
    return type_bits(e->type) == 64 ? of_type(TYPE_I64) : between(0, ((Wide)1 << type_bits(e->type)) - 1);
  case OP_RANKED: return bounds_of(context, facts, e->operands[0]);
  default: break;
  }
  if (e->op == OP_CAST && e->operands[0]->kind == KIND_FLOAT)
    return of_type(e->type);
  Bounds last = bounds_of(context, facts, e->operands[e->count - 1]);
  return e->count == 1 ? unary_bounds(e, last)
                       : binary_bounds(e, bounds_of(context, facts, e->operands[e->count - 2]), last);
}

bool derive_counts(const Expr *e) {
  if (e->kind != KIND_INTEGER || e->bounds.magnitude > 0x1p56)
    return false;
  switch (e->op) {
  case OP_CONSTANT: return true;
  case OP_SYMBOL: return e->symbol->role != SYMBOL_SCALAR && e->symbol->role != SYMBOL_CARRY;
  case OP_ADD:
  case OP_MULTIPLY:
  case OP_FLOOR_DIVIDE:
  case OP_MODULO:
  case OP_MAX:
  case OP_MIN: return e->operands[0]->counts && e->operands[1]->counts;
  default: return false;
  }
}

SumBounds sum_span(Context *context, const Facts *facts, const Sum *sum) {
  // Far outside 64 bits, and far from the ends of 128.
  const Wide huge = (Wide)1 << 100;
  const SumBounds unknown = {-huge, huge, 1};
  if (sum->too_large || sum->wrapped)
    return unknown;
  SumBounds span = {sum->constant, sum->constant, 0};
  bool no_low = false, no_high = false;
  for (int i = 0; i < sum->count; i++) {
    Bounds atom = bounds_of(context, facts, sum->terms[i].atom);
    int64_t coefficient = sum->terms[i].coefficient, step;
    Wide low = (Wide)coefficient * (coefficient > 0 ? atom.low : atom.high);
    Wide high = (Wide)coefficient * (coefficient > 0 ? atom.high : atom.low);
    if (low > huge || high < -huge)
      return unknown;
    no_low |= low < -huge;
    no_high |= high > huge;
    span.low += low < -huge ? 0 : low;
    span.high += high > huge ? 0 : high;
    span.step = common_divisor(
        span.step, __builtin_mul_overflow(coefficient, atom.multiple, &step) ? coefficient : step);
  }
  return (SumBounds){no_low ? -huge : span.low, no_high ? huge : span.high, larger(span.step, 1)};
}
