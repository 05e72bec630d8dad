#include "ir/expr/ops.h"

#include <math.h>

#define BOOLS KIND_BOOL, KIND_BOOL
#define INTEGERS KIND_INTEGER, KIND_INTEGER
#define NUMBERS KIND_INTEGER, KIND_FLOAT
#define FLOATS KIND_FLOAT, KIND_FLOAT
#define CALL .sign = NULL

static const OpInfo ops[OP_COUNT] = {
    [OP_CONSTANT] = {.name = "constant"},
    [OP_SYMBOL] = {.name = "symbol"},
    [OP_READ] = {.name = "read"},
    [OP_REDUCE] = {.name = "reduce"},
    [OP_SCAN] = {.name = "scan"},
    [OP_SELECT] = {.name = "where"},
    [OP_CAST] = {.name = "cast"},
    [OP_BITS] = {.name = "bits"},
    [OP_FROM_BITS] = {.name = "from_bits"},
    [OP_LOOKUP] = {.name = "lookup"},
    [OP_TO_FLOAT] = {"float", 1, NUMBERS, CALL},
    [OP_TO_INTEGER] = {"integer", 1, KIND_BOOL, KIND_INTEGER, CALL},
    [OP_ADD] = {"add", 2, NUMBERS, "+", PRECEDENCE_SUM, .commutes = true},
    [OP_SUBTRACT] = {"subtract", 2, NUMBERS, "-", .precedence = PRECEDENCE_SUM},
    [OP_MULTIPLY] = {"multiply", 2, NUMBERS, "*", PRECEDENCE_PRODUCT, .commutes = true},
    [OP_NEGATE] = {"negate", 1, NUMBERS, "-", .precedence = PRECEDENCE_UNARY},
    [OP_DIVIDE] = {"divide", 2, FLOATS, "/", .precedence = PRECEDENCE_PRODUCT, .is_approximated = true},
    [OP_POWER] = {"power", 2, FLOATS, "**", .precedence = PRECEDENCE_POWER, .is_approximated = true},
    [OP_FLOOR_DIVIDE] = {"floor_divide", 2, NUMBERS, "//", .precedence = PRECEDENCE_PRODUCT},
    [OP_MODULO] = {"modulo", 2, NUMBERS, "%", .precedence = PRECEDENCE_PRODUCT},
    [OP_MAX] = {"max", 2, NUMBERS, CALL, .commutes = true},
    [OP_MIN] = {"min", 2, NUMBERS, CALL, .commutes = true},
    [OP_ABS] = {"abs", 1, NUMBERS, CALL},
    [OP_SIGN] = {"sign", 1, NUMBERS, CALL},
    [OP_BIT_AND] = {"bit_and", 2, INTEGERS, "&", PRECEDENCE_BIT_AND, .commutes = true},
    [OP_BIT_OR] = {"bit_or", 2, INTEGERS, "|", PRECEDENCE_BIT_OR, .commutes = true},
    [OP_BIT_XOR] = {"bit_xor", 2, INTEGERS, "^", PRECEDENCE_BIT_XOR, .commutes = true},
    [OP_BIT_NOT] = {"bit_not", 1, INTEGERS, "~", .precedence = PRECEDENCE_UNARY},
    [OP_SHIFT_LEFT] = {"shift_left", 2, INTEGERS, "<<", .precedence = PRECEDENCE_SHIFT},
    [OP_SHIFT_RIGHT] = {"shift_right", 2, INTEGERS, ">>", .precedence = PRECEDENCE_SHIFT},
    [OP_LESS] = {"less", 2, NUMBERS, "<", PRECEDENCE_COMPARISON, .gives_bool = true},
    [OP_LESS_EQUAL] = {"less_equal", 2, NUMBERS, "<=", PRECEDENCE_COMPARISON, .gives_bool = true},
    [OP_EQUAL] = {"equal", 2, NUMBERS, "==", PRECEDENCE_COMPARISON, .commutes = true, .gives_bool = true},
    [OP_NOT_EQUAL] = {"not_equal", 2, NUMBERS, "!=", PRECEDENCE_COMPARISON, .commutes = true,
                      .gives_bool = true},
    [OP_AND] = {"and", 2, BOOLS, "and", PRECEDENCE_AND, .gives_bool = true},
    [OP_OR] = {"or", 2, BOOLS, "or", PRECEDENCE_OR, .gives_bool = true},
    [OP_NOT] = {"not", 1, BOOLS, "not", PRECEDENCE_NOT, .gives_bool = true},
    [OP_AS_WRITTEN] = {"as_written", 1, FLOATS, CALL},
    [OP_FLOOR] = {"floor", 1, FLOATS, CALL},
    [OP_CEIL] = {"ceil", 1, FLOATS, CALL},
    [OP_ROUND] = {"round", 1, FLOATS, CALL},
    [OP_SQRT] = {"sqrt", 1, FLOATS, CALL, .is_approximated = true},
    [OP_RSQRT] = {"rsqrt", 1, FLOATS, CALL, .is_approximated = true},
    [OP_EXP] = {"exp", 1, FLOATS, CALL, .is_approximated = true},
    [OP_EXP2] = {"exp2", 1, FLOATS, CALL, .is_approximated = true},
    [OP_EXPM1] = {"expm1", 1, FLOATS, CALL, .is_approximated = true},
    [OP_LOG] = {"log", 1, FLOATS, CALL, .is_approximated = true},
    [OP_LOG2] = {"log2", 1, FLOATS, CALL, .is_approximated = true},
    [OP_LOG1P] = {"log1p", 1, FLOATS, CALL, .is_approximated = true},
    [OP_SIN] = {"sin", 1, FLOATS, CALL, .is_approximated = true},
    [OP_COS] = {"cos", 1, FLOATS, CALL, .is_approximated = true},
    [OP_TAN] = {"tan", 1, FLOATS, CALL},
    [OP_ATAN2] = {"atan2", 2, FLOATS, CALL},
    [OP_TANH] = {"tanh", 1, FLOATS, CALL, .is_approximated = true},
    [OP_ERF] = {"erf", 1, FLOATS, CALL, .is_approximated = true},
    [OP_SIGMOID] = {"sigmoid", 1, FLOATS, CALL, .is_approximated = true},
    [OP_MANTISSA] = {"mantissa", 1, FLOATS, CALL},
    [OP_EXPONENT] = {"exponent", 1, FLOATS, CALL},
    [OP_SCALE] = {"scale", 2, FLOATS, CALL},
    [OP_WRAPPED_MULTIPLY] = {"wrapped_multiply", 2, FLOATS, CALL, .commutes = true},
    [OP_IS_NAN] = {"isnan", 1, FLOATS, CALL, .gives_bool = true},
    [OP_IS_INF] = {"isinf", 1, FLOATS, CALL, .gives_bool = true},
    [OP_EXP_BELOW] = {.name = "exp_below"},
    [OP_RANKED] = {.name = "ranked"},
    [OP_RANDOM] = {.name = "random"},
    [OP_NORMAL] = {.name = "normal"},
};

const OpInfo *op_info(Op op) {
  return &ops[op];
}

const char *op_name(Op op) {
  return ops[op].name;
}

const char *reducer_name(Reducer reducer) {
  static const char *const names[] = {"sum",       "prod",   "wrapped_prod", "max", "min", "mean",
                                      "logsumexp", "argmax", "argmin",       "any", "all", "select"};
  return names[reducer];
}

static int64_t apply_to_integers(Op op, int64_t a, int64_t b) {
  uint64_t left = (uint64_t)a, right = (uint64_t)b; // these wrap
  switch (op) {
  case OP_ADD: return (int64_t)(left + right);
  case OP_SUBTRACT: return (int64_t)(left - right);
  case OP_MULTIPLY: return (int64_t)(left * right);
  case OP_NEGATE: return (int64_t)(0 - left);
  case OP_FLOOR_DIVIDE: return floor_divide(a, b);
  case OP_MODULO: return floor_modulo(a, b);
  case OP_MAX: return larger(a, b);
  case OP_MIN: return smaller(a, b);
  case OP_ABS: return a < 0 ? (int64_t)(0 - left) : a;
  case OP_SIGN: return (a > 0) - (a < 0);
  case OP_AND:
  case OP_BIT_AND: return a & b;
  case OP_OR:
  case OP_BIT_OR: return a | b;
  case OP_BIT_XOR: return a ^ b;
  case OP_BIT_NOT: return ~a;
  case OP_SHIFT_LEFT: return right < 64 ? (int64_t)(left << right) : 0;
  case OP_SHIFT_RIGHT: return a >> (right < 64 ? right : 63);
  case OP_LESS: return a < b;
  case OP_LESS_EQUAL: return a <= b;
  case OP_EQUAL: return a == b;
  case OP_NOT_EQUAL: return a != b;
  case OP_NOT: return !a;
  default: return a; // OP_TO_INTEGER
  }
}

static bool test_floats(Op op, double a, double b) {
  switch (op) {
  case OP_LESS: return a < b;
  case OP_LESS_EQUAL: return a <= b;
  case OP_EQUAL: return a == b;
  case OP_NOT_EQUAL: return a != b;
  case OP_IS_NAN: return isnan(a);
  default: return isinf(a);
  }
}

static double float_modulo(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Goes through the remainder, since a / b may round up to a whole number.
static double float_floor_divide(double a, double b) {
  if (b == 0)
    return a / b;
  double rest = fmod(a, b);
  return nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

static int exponent_of(double x) {
  return isfinite(x) && x != 0 ? ilogb(x) : 0;
}

static double wrapped(double x) {
  double limit = ldexp(1, WRAP_EXPONENT);
  return fabs(x) >= limit ? x / limit : fabs(x) < 1 / limit ? x * limit : x;
}

static double apply_to_floats(Op op, double a, double b) {
  switch (op) {
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_NEGATE: return -a;
  case OP_DIVIDE: return a / b;
  case OP_POWER: return pow(a, b);
  case OP_FLOOR_DIVIDE: return float_floor_divide(a, b);
  case OP_MODULO: return float_modulo(a, b);
  case OP_MAX: return a > b || isnan(a) ? a : b;
  case OP_MIN: return a < b || isnan(a) ? a : b;
  case OP_ABS: return fabs(a);
  case OP_SIGN: return isnan(a) ? a : (a > 0) - (a < 0);
  case OP_AS_WRITTEN: return a;
  case OP_FLOOR: return floor(a);
  case OP_CEIL: return ceil(a);
  case OP_ROUND: return nearbyint(a);
  case OP_SQRT: return sqrt(a);
  case OP_RSQRT: return 1 / sqrt(a);
  case OP_EXP: return exp(a);
  case OP_EXP2: return exp2(a);
  case OP_EXPM1: return expm1(a);
  case OP_LOG: return log(a);
  case OP_LOG2: return log2(a);
  case OP_LOG1P: return log1p(a);
  case OP_SIN: return sin(a);
  case OP_COS: return cos(a);
  case OP_TAN: return tan(a);
  case OP_ATAN2: return atan2(a, b);
  case OP_TANH: return tanh(a);
  case OP_ERF: return erf(a);
  case OP_SIGMOID: return 1 / (1 + exp(-a));
  case OP_MANTISSA: return ldexp(a, -exponent_of(a));
  case OP_EXPONENT: return exponent_of(a);
  case OP_SCALE: return ldexp(a, (int)fmin(fmax(b, -4096), 4096));
  case OP_WRAPPED_MULTIPLY: return wrapped(a * b);
  default: return a; // OP_TO_FLOAT
  }
}

Value op_apply(Op op, Kind kind, Value a, Value b) {
  if (kind != KIND_FLOAT && op == OP_TO_FLOAT)
    return (Value){.real = (double)a.integer};
  if (kind != KIND_FLOAT)
    return (Value){.integer = apply_to_integers(op, a.integer, b.integer)};
  if (ops[op].gives_bool)
    return (Value){.integer = test_floats(op, a.real, b.real)};
  return (Value){.real = apply_to_floats(op, a.real, b.real)};
}

static int64_t cut_to_integer(double value) {
  if (isnan(value))
    return 0;
  if (fabs(value) >= 0x1p63)
    return value < 0 ? INT64_MIN : INT64_MAX;
  return (int64_t)value;
}

Value value_convert(Type type, Kind kind, Value value) {
  if (type == TYPE_BOOL)
    return (Value){.integer = kind == KIND_FLOAT ? value.real != 0 : value.integer != 0};
  if (type_kind(type) == KIND_FLOAT)
    return (Value){.real = round_to_type(type, kind == KIND_FLOAT ? value.real : (double)value.integer)};
  int64_t whole = kind == KIND_FLOAT ? cut_to_integer(value.real) : value.integer;
  return (Value){.integer = larger(type_lowest(type), smaller(whole, type_highest(type)))};
}

Value value_from_bits(Type type, uint64_t bits) {
  if (type_kind(type) == KIND_FLOAT)
    return (Value){.real = float_from_bits(type, bits)};
  int64_t integer = integer_from_bits(type, bits);
  return (Value){.integer = type_kind(type) == KIND_BOOL ? integer != 0 : integer};
}

Value conversion_apply(const Expr *e, Value value) {
  switch (e->op) {
  case OP_BITS: return (Value){.integer = (int64_t)float_to_bits(e->type, value.real)};
  case OP_FROM_BITS: return value_from_bits(e->type, (uint64_t)value.integer);
  default: return value_convert(e->type, e->operands[0]->kind, value);
  }
}

double exp_below(double x, double top, double scale) {
  return exp(scale * (x - (isinf(top) ? 0 : top)));
}
