#include "passes/normal/products.h"

#include "passes/normal/range.h"

// The unit of a logarithm. Each is off by a few of them at worst, and their sum may be off by half a wrap, so
// that takes over 10^8 factors that all err one way. The roundings of an f32 product may then be larger
// still.
#define LOGARITHM_UNITS ((int64_t)1 << 24)

static Expr *whole_exponent(Context *context, Expr *x) {
  return expr_cast(context, TYPE_I32, expr_unary(context, OP_EXPONENT, x));
}

static Expr *rough_logarithm(Context *context, Expr *mantissa) {
  Expr *logarithm = expr_unary(context, OP_LOG2, expr_unary(context, OP_ABS, mantissa));
  return expr_cast(context, TYPE_I32,
                   expr_multiply(context, logarithm, expr_integer(context, LOGARITHM_UNITS)));
}

WideProduct wide_product(Context *context, Domain domain, Expr *term) {
  Expr *mantissa = expr_unary(context, OP_MANTISSA, term);
  Expr *wrapped = domain_reduce(context, domain, REDUCE_WRAPPED_PRODUCT, mantissa);
  Expr *exponents = domain_reduce(context, domain, REDUCE_SUM, whole_exponent(context, term));
  Expr *logarithms = domain_reduce(context, domain, REDUCE_SUM, rough_logarithm(context, mantissa));
  Expr *lost = expr_subtract(context, logarithms, rough_logarithm(context, wrapped));
  int64_t wrap = WRAP_EXPONENT * LOGARITHM_UNITS;
  Expr *wraps =
      expr_binary(context, OP_FLOOR_DIVIDE, expr_add(context, lost, expr_integer(context, wrap / 2)),
                  expr_integer(context, wrap));
  return (WideProduct){
      wrapped,
      expr_add(context, exponents, expr_multiply(context, wraps, expr_integer(context, WRAP_EXPONENT)))};
}

Thirds thirds_of(Context *context, Type float_type, WideProduct product) {
  int64_t most = 3 * (int64_t)(largest_exponent(float_type) - 2);
  Expr *exponent = expr_add(context, product.exponent, whole_exponent(context, product.mantissa));
  // The exponent of 0 or inf means nothing, and must not make the other of the two on the way.
  Expr *is_special =
      expr_equal(context, expr_add(context, product.mantissa, product.mantissa), product.mantissa);
  exponent = expr_select(context, is_special, expr_integer(context, 0), exponent);
  exponent = expr_clamp(context, exponent, expr_integer(context, -most), expr_integer(context, most));
  Expr *third = expr_binary(context, OP_FLOOR_DIVIDE, exponent, expr_integer(context, 3));
  Expr *rest = expr_subtract(context, exponent, expr_add(context, third, third));
  return (Thirds){expr_binary(context, OP_SCALE, expr_float(context, 1), third),
                  expr_binary(context, OP_SCALE, expr_unary(context, OP_MANTISSA, product.mantissa), rest)};
}
