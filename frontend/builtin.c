// The built-in functions and constants. Those that the IR lacks are expanded.
#include "frontend/lower.h"
#include "ir/expr/random.h"

#include <math.h>
#include <string.h>

static const double PI = 3.14159265358979323846;

static Expr *expand_where(OpFrame *frame, Expr *const *arguments) {
  return expr_select(frame->context, arguments[0], arguments[1], arguments[2]);
}

static Expr *expand_clamp(OpFrame *frame, Expr *const *arguments) {
  Context *context = frame->context;
  return expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, arguments[0], arguments[1]), arguments[2]);
}

// max is the cheaper form, but at 0 it would pass half the gradient, where none is promised.
static Expr *expand_relu(OpFrame *frame, Expr *const *arguments) {
  Context *context = frame->context;
  Expr *x = arguments[0], *zero = expr_zero(context, x->kind);
  if (frame->lowering->differentiations && x->kind == KIND_FLOAT)
    return expr_select(context, expr_binary(context, OP_LESS_EQUAL, x, zero), zero, x);
  return expr_binary(context, OP_MAX, x, zero);
}

static Expr *scaled(OpFrame *frame, double factor, Expr *x) {
  return expr_multiply(frame->context, float_literal(frame, factor), x);
}

// x / 2 * (1 + step)
static Expr *gated(OpFrame *frame, Expr *x, Expr *step) {
  Expr *gate = expr_add(frame->context, float_literal(frame, 1), step);
  return expr_multiply(frame->context, scaled(frame, 0.5, x), gate);
}

static Expr *expand_gelu(OpFrame *frame, Expr *const *arguments) {
  Expr *x = arguments[0];
  return gated(frame, x,
               expr_unary(frame->context, OP_ERF,
                          expr_multiply(frame->context, x, expr_float(frame->context, sqrt(0.5)))));
}

static Expr *expand_gelu_tanh(OpFrame *frame, Expr *const *arguments) {
  Context *context = frame->context;
  Expr *x = arguments[0], *cube = expr_binary(context, OP_POWER, x, float_literal(frame, 3));
  Expr *inner = expr_add(context, x, scaled(frame, 0.044715, cube));
  return gated(
      frame, x,
      expr_unary(context, OP_TANH, expr_multiply(context, inner, expr_float(context, sqrt(2 / PI)))));
}

static Expr *expand_silu(OpFrame *frame, Expr *const *arguments) {
  return expr_multiply(frame->context, arguments[0], expr_unary(frame->context, OP_SIGMOID, arguments[0]));
}

// Under a gradient each side of 0 is written out, so that every derivative is right at 0 too.
static Expr *expand_softplus(OpFrame *frame, Expr *const *arguments) {
  Context *context = frame->context;
  Expr *x = arguments[0], *zero = expr_zero(context, KIND_FLOAT);
  Expr *ramp = expr_binary(context, OP_MAX, x, zero);
  Expr *below = expr_unary(context, OP_NEGATE, expr_unary(context, OP_ABS, x));
  if (frame->lowering->differentiations) {
    Expr *is_negative = expr_less(context, x, zero);
    ramp = expr_select(context, is_negative, zero, x);
    below = expr_select(context, is_negative, x, expr_unary(context, OP_NEGATE, x));
  }
  return expr_add(context, ramp, expr_unary(context, OP_LOG1P, expr_unary(context, OP_EXP, below)));
}

typedef struct {
  const char *name;
  int arity;
  Kind least; // narrower arguments are widened to this
  Op op;      // unless it expands
  Expr *(*expand)(OpFrame *frame, Expr *const *arguments);
} Builtin;

static const Builtin builtins[] = {
    {"abs", 1, KIND_INTEGER, OP_ABS, NULL},
    {"sign", 1, KIND_INTEGER, OP_SIGN, NULL},
    {"max", 2, KIND_INTEGER, OP_MAX, NULL},
    {"min", 2, KIND_INTEGER, OP_MIN, NULL},
    {"floor", 1, KIND_FLOAT, OP_FLOOR, NULL},
    {"ceil", 1, KIND_FLOAT, OP_CEIL, NULL},
    {"round", 1, KIND_FLOAT, OP_ROUND, NULL},
    {"sqrt", 1, KIND_FLOAT, OP_SQRT, NULL},
    {"rsqrt", 1, KIND_FLOAT, OP_RSQRT, NULL},
    {"exp", 1, KIND_FLOAT, OP_EXP, NULL},
    {"exp2", 1, KIND_FLOAT, OP_EXP2, NULL},
    {"expm1", 1, KIND_FLOAT, OP_EXPM1, NULL},
    {"log", 1, KIND_FLOAT, OP_LOG, NULL},
    {"log2", 1, KIND_FLOAT, OP_LOG2, NULL},
    {"log1p", 1, KIND_FLOAT, OP_LOG1P, NULL},
    {"sin", 1, KIND_FLOAT, OP_SIN, NULL},
    {"cos", 1, KIND_FLOAT, OP_COS, NULL},
    {"tan", 1, KIND_FLOAT, OP_TAN, NULL},
    {"atan2", 2, KIND_FLOAT, OP_ATAN2, NULL},
    {"tanh", 1, KIND_FLOAT, OP_TANH, NULL},
    {"erf", 1, KIND_FLOAT, OP_ERF, NULL},
    {"sigmoid", 1, KIND_FLOAT, OP_SIGMOID, NULL},
    {"isnan", 1, KIND_FLOAT, OP_IS_NAN, NULL},
    {"isinf", 1, KIND_FLOAT, OP_IS_INF, NULL},
    {"random", FEWEST_DRAW_ARGUMENTS, KIND_INTEGER, OP_RANDOM, NULL},
    {"normal", FEWEST_DRAW_ARGUMENTS, KIND_INTEGER, OP_NORMAL, NULL},
    {"where", 3, KIND_BOOL, OP_COUNT, expand_where},
    {"clamp", 3, KIND_INTEGER, OP_COUNT, expand_clamp},
    {"relu", 1, KIND_INTEGER, OP_COUNT, expand_relu},
    {"gelu", 1, KIND_FLOAT, OP_COUNT, expand_gelu},
    {"gelu_tanh", 1, KIND_FLOAT, OP_COUNT, expand_gelu_tanh},
    {"silu", 1, KIND_FLOAT, OP_COUNT, expand_silu},
    {"softplus", 1, KIND_FLOAT, OP_COUNT, expand_softplus},
};

static const Builtin *find_builtin(const char *name) {
  for (int i = 0; i < COUNT_OF(builtins); i++) {
    if (!strcmp(builtins[i].name, name))
      return &builtins[i];
  }
  return NULL;
}

int builtin_arity(const char *name) {
  const Builtin *builtin = find_builtin(name);
  return builtin ? builtin->arity : 0;
}

Expr *builtin_apply(OpFrame *frame, const char *name, Expr *const *arguments) {
  const Builtin *builtin = find_builtin(name);
  Expr *widened[3] = {0};
  for (int i = 0; i < builtin->arity; i++)
    widened[i] = expr_widen(frame->context, (Kind)larger(builtin->least, arguments[i]->kind), arguments[i]);
  if (builtin->expand)
    return builtin->expand(frame, widened);
  if (builtin->arity == 1)
    return expr_unary(frame->context, builtin->op, widened[0]);
  return expr_binary(frame->context, builtin->op, widened[0], widened[1]);
}

Expr *builtin_constant(OpFrame *frame, const char *name) {
  if (!strcmp(name, "inf"))
    return expr_float(frame->context, INFINITY);
  if (!strcmp(name, "nan"))
    return expr_float(frame->context, NAN);
  return strcmp(name, "pi") ? NULL : expr_float(frame->context, PI);
}

void builtin_offer(Nearest *nearest) {
  nearest_offer(nearest, "bits");
  nearest_offer(nearest, "from_bits");
  for (int i = 0; i < COUNT_OF(builtins); i++)
    nearest_offer(nearest, builtins[i].name);
}
