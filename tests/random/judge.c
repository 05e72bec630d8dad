// Decides whether a device's results are right.
//
// Most lie within a few roundings of the reference's. For the rest, the reference runs again on disturbed
// programs, in which each operation errs as the language allows. A result is right if it strays no further
// than one of those does. So a program that cancels, or that overflows as it is written, raises no alarm; but
// nothing excuses an infinity or a zero that comes from a narrower type or from another order.
#include "frontend/frontend.h"
#include "ir/eval/eval.h"
#include "passes/gradient/gradient.h"
#include "tests/random/case.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The patterns of disturbance. One only rounds each operation, which makes ties that noise does not. Those
// that are not named only add noise, each in its own way.
enum { PATTERN_FLUSH = 2, PATTERN_INFINITY, PATTERN_NAN, PATTERN_AS_WRITTEN, PATTERNS = 17 };

// How many times as far as a disturbed program a result may stray.
#define LEEWAY 4

typedef struct {
  const Case *test;
  int pattern;
  Table known;
} Disturber;

// ---- What the language allows

// The relative error of one operation. Elementary functions are worth several roundings.
static double least_roundoff(const Case *test) {
  return test->generator->type == TYPE_F64 ? 1e-14 : 2e-6;
}

// That of what may be a factor of a contraction.
static double narrow_roundoff(const Case *test) {
  bool allows_tf32 = strcmp(test->precision, "tf32") == 0 && test->generator->type != TYPE_F64;
  return fmax(test->generator->roundoff, allows_tf32 ? 0x1p-10 : least_roundoff(test));
}

static bool has_f16_slopes(const Case *test) {
  return test->generator->has_f16 && test->generator->has_gradient;
}

static bool is_sum(const Expr *e) {
  return e->op == OP_REDUCE && (e->reducer == REDUCE_SUM || e->reducer == REDUCE_MEAN);
}

static bool is_input(const Expr *e) {
  return e->op == OP_READ && e->tensor->role == TENSOR_INPUT;
}

// Inputs are disturbed too: a result that is right for inputs one rounding away is right.
static double relative_error(const Case *test, const Expr *e) {
  switch (e->op) {
  case OP_READ: return is_input(e) ? least_roundoff(test) : 0;
  case OP_REDUCE:
    if (is_sum(e))
      return is_input(reduce_term(e)) ? least_roundoff(test) : narrow_roundoff(test);
    return e->reducer == REDUCE_PRODUCT ? least_roundoff(test) : 0;
  case OP_CAST: return e->type == TYPE_BF16 ? narrow_roundoff(test) : 0;
  case OP_MULTIPLY:
  case OP_DIVIDE:
  case OP_TANH:
  case OP_SIGMOID: return narrow_roundoff(test);
  case OP_CONSTANT:
  case OP_SYMBOL:
  case OP_RANDOM:
  case OP_SELECT:
  case OP_NEGATE:
  case OP_MAX:
  case OP_MIN:
  case OP_ABS:
  case OP_SIGN:
  case OP_FLOOR:
  case OP_CEIL:
  case OP_RANKED:
  case OP_ROUND: return 0;
  default: return least_roundoff(test);
  }
}

// Functions err absolutely around their zeros. Weights of at most 1 may be f16, and so may slopes.
static double absolute_error(const Case *test, const Expr *e) {
  if (e->op == OP_SIN || e->op == OP_COS || e->op == OP_LOG || e->op == OP_LOG2 || e->op == OP_NORMAL ||
      (e->op == OP_REDUCE && e->reducer == REDUCE_LOGSUMEXP))
    return least_roundoff(test) / 2;
  bool may_be_f16 = e->op == OP_EXP || (has_f16_slopes(test) && (e->op == OP_MULTIPLY || is_sum(e)));
  return test->generator->has_f16 && may_be_f16 ? 0x1p-24 : 0;
}

// Beyond this a value is near enough to the limit for the order of operations to matter. A mask may be added.
static double largest_safe(const Case *test, const Expr *e) {
  if (e->op == OP_READ || e->op == OP_ADD || e->op == OP_SUBTRACT || relative_error(test, e) == 0)
    return INFINITY;
  return has_f16_slopes(test) ? 0x1p15 : 0x1p115;
}

// ---- Disturbed programs

static Expr *times(Context *context, Expr *x, double factor) {
  return expr_multiply(context, x, expr_float(context, factor));
}

// From -2 to 2: the bits that an f32 drops from a multiple of x. Equal values get equal noise, as they do on
// a device. It is not finite where x overflows an f32.
static Expr *noise_for(Context *context, Expr *x, int pattern) {
  double slope = 0.05 + 0.4 * fmod((pattern + 1) * M_SQRT2, 1);
  Expr *mixed =
      expr_add(context, times(context, x, slope), times(context, expr_unary(context, OP_ABS, x), 0.5));
  // The reference would keep what a cast drops from a logsumexp, but does not see one through `abs`.
  mixed = expr_unary(context, OP_ABS, expr_add(context, mixed, expr_float(context, slope * 1e-36)));
  Expr *dropped = expr_subtract(context, expr_cast(context, TYPE_F32, mixed), mixed);
  return times(context, expr_binary(context, OP_DIVIDE, dropped, mixed), 0x1p25);
}

static Expr *with_noise(Context *context, Expr *x, double relative, double absolute, int pattern) {
  Expr *size = expr_add(context, times(context, x, relative), expr_float(context, absolute));
  Expr *noisy = expr_add(context, x, expr_multiply(context, size, noise_for(context, x, pattern)));
  return expr_select(context, expr_unary(context, OP_IS_INF, x), x, noisy);
}

static Expr *with_short_range(const Disturber *disturber, const Expr *written, Expr *x) {
  Context *context = disturber->test->context;
  Expr *size = expr_unary(context, OP_ABS, x);
  if (disturber->pattern == PATTERN_FLUSH)
    return expr_select(context, expr_less(context, size, expr_float(context, 0x1p-115)),
                       expr_float(context, 0), x);
  if (disturber->pattern != PATTERN_INFINITY && disturber->pattern != PATTERN_NAN)
    return x;
  Expr *overflows = expr_less(context, expr_float(context, largest_safe(disturber->test, written)), size);
  return expr_select(context, overflows,
                     times(context, x, disturber->pattern == PATTERN_NAN ? NAN : INFINITY), x);
}

// The reference adds any logarithm exactly, but a device does so only for that of a sum. The others are
// disguised, so that a mask may absorb them.
static bool is_plain_logarithm(const Expr *e) {
  return (e->op == OP_LOG || e->op == OP_LOG2 || e->op == OP_LOG1P) && e->operands[0]->op != OP_READ &&
         e->operands[0]->op != OP_REDUCE;
}

// A logsumexp must not round before its maximum has cancelled, nor may what only hands it on.
static bool is_kept_whole(const Expr *e) {
  return e->op == OP_READ || e->op == OP_SELECT || e->op == OP_RANKED ||
         (e->op == OP_REDUCE && e->reducer == REDUCE_LOGSUMEXP);
}

// `x` is `written` with disturbed operands.
static Expr *with_error(const Disturber *disturber, const Expr *written, Expr *x) {
  const Case *test = disturber->test;
  Context *context = test->context;
  if (disturber->pattern == PATTERN_AS_WRITTEN)
    return is_kept_whole(written)
               ? x
               : expr_cast(context, test->generator->type == TYPE_F64 ? TYPE_F64 : TYPE_F32, x);
  double relative = relative_error(test, written), absolute = absolute_error(test, written);
  if (relative == 0 && absolute == 0)
    return x;
  if (is_plain_logarithm(written))
    x = expr_multiply(context, expr_unary(context, OP_SIGN, x), expr_unary(context, OP_ABS, x));
  // Two sums of the same terms may add them in different orders.
  int pattern = disturber->pattern + (is_sum(written) ? PATTERNS * written->id : 0);
  return with_short_range(disturber, written, with_noise(context, x, relative, absolute, pattern));
}

// A product that is fused with an addition is not rounded as an equal one is, so the two need not cancel.
static bool may_fuse(const Expr *e, const Expr *operand) {
  return e->kind == KIND_FLOAT && (e->op == OP_ADD || e->op == OP_SUBTRACT) && operand->op == OP_MULTIPLY;
}

static Expr *disturb(Disturber *disturber, Expr *e) {
  Context *context = disturber->test->context;
  Expr *result = e->count ? table_get(&disturber->known, e) : e;
  if (result)
    return result;
  Expr **operands = NEW_ARRAY(context, Expr *, e->count);
  for (int k = 0; k < e->count; k++) {
    operands[k] = disturb(disturber, e->operands[k]);
    if (may_fuse(e, e->operands[k]) && disturber->pattern != PATTERN_AS_WRITTEN)
      operands[k] =
          with_noise(context, operands[k], least_roundoff(disturber->test), 0, disturber->pattern + PATTERNS);
  }
  result = expr_rebuild(context, e, operands);
  result = e->kind == KIND_FLOAT ? with_error(disturber, e, result) : result;
  table_set(context, &disturber->known, e, result);
  return result;
}

static HostTensor host_tensor_of(const Array *array) {
  HostTensor tensor = {.data = array->data, .type = array->type, .rank = array->shape.rank};
  memcpy(tensor.shape, array->shape.extents, (size_t)tensor.rank * sizeof *tensor.shape);
  memcpy(tensor.strides, array->strides, (size_t)tensor.rank * sizeof *tensor.strides);
  return tensor;
}

// Returns the outputs, at the places of their arguments.
static Array **evaluate_disturbed(const Case *test, int pattern) {
  Context *context = test->context;
  Unit *unit = unit_load_text(context, "case.tsl", test->text, strlen(test->text),
                              (LoadOptions){.differentiate = differentiate_program});
  Program *program = unit_lower(context, unit, unit_entry(context, unit, test->op), (FixedSettings){0});
  Disturber disturber = {.test = test, .pattern = pattern};
  EACH (definition, program->definitions)
    (*definition)->value = disturb(&disturber, (*definition)->value);
  Array **arrays = NEW_ARRAY(context, Array *, test->arguments.count);
  HostTensor *tensors = NEW_ARRAY(context, HostTensor, test->arguments.count);
  for (int i = 0; i < test->arguments.count; i++) {
    const Argument *argument = &test->arguments.items[i];
    arrays[i] =
        argument->role == TSL_INPUT
            ? argument->array
            : array_duplicate(context, argument->name, argument->before ? argument->before : argument->array);
    tensors[i] = host_tensor_of(arrays[i]);
  }
  evaluate_program(context, program, tensors, (EvalOptions){0});
  return arrays;
}

// ---- Comparing

typedef struct {
  const Case *test;
  Array **strays[PATTERNS]; // each made when it is first needed
} Judge;

static double root_mean_square(const Array *array, const Array *minus) {
  double squares = 0;
  for (int64_t at = 0; at < array->count; at++) {
    double value = array_real(array, at) - (minus ? array_real(minus, at) : 0);
    squares += isfinite(value) ? value * value : 0;
  }
  return sqrt(squares / (double)larger(array->count, 1));
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// On hostile data it is the lower quartile of what is not 0, so that large values hide no error in small
// ones.
static double typical_size(const Case *test, const Array *array) {
  if (test->generator->temper == TEMPER_TAME)
    return root_mean_square(array, NULL) + (test->generator->has_gradient ? 0.5 : 0.05);
  double *sizes = NEW_ARRAY(test->context, double, array->count + 1);
  size_t count = 0;
  for (int64_t at = 0; at < array->count; at++) {
    if (isnormal(array_real(array, at)))
      sizes[count++] = fabs(array_real(array, at));
  }
  qsort(sizes, count, sizeof *sizes, compare_doubles);
  return sizes[count / 4];
}

// An infinity counts as the next number after the largest, which a result just below that may round to.
static double distance(Type type, double value, double wanted) {
  double limit = type == TYPE_F16 ? 0x1p16 : 0x1p128;
  return fabs((isinf(value) && type != TYPE_F64 ? copysign(limit, value) : value) - wanted);
}

static bool is_excused(Judge *judge, int index, int64_t at, double excess) {
  double wanted = array_real(judge->test->arguments.items[index].array, at);
  for (int pattern = 0; pattern < PATTERNS; pattern++) {
    if (!judge->strays[pattern])
      judge->strays[pattern] = evaluate_disturbed(judge->test, pattern);
    double stray = array_real(judge->strays[pattern][index], at);
    if (!isfinite(stray) || excess <= LEEWAY * fabs(stray - wanted))
      return true;
  }
  return false;
}

// Returns -1 if there is none. Hostile data may overflow where a device may skip a product with 0.
static int64_t first_wrong_float(Judge *judge, int index, const Array *got) {
  const Case *test = judge->test;
  const Array *want = test->arguments.items[index].array;
  double typical = typical_size(test, want), last_bit = want->type == TYPE_F16 ? 0x1p-24 : 0x1p-126;
  for (int64_t at = 0; at < want->count; at++) {
    double wanted = array_real(want, at), value = array_real(got, at);
    double allowed = 4 * narrow_roundoff(test) * (typical + fabs(wanted)) + last_bit;
    double excess = distance(want->type, value, wanted) - allowed;
    if (isfinite(wanted) ? !(excess <= 0) && !is_excused(judge, index, at, excess)
                         : isfinite(value) && test->generator->temper == TEMPER_TAME)
      return at;
  }
  return -1;
}

static int64_t first_wrong_integer(const Array *got, const Array *want) {
  for (int64_t at = 0; at < want->count; at++) {
    if (array_integer(got, at) != array_integer(want, at))
      return at;
  }
  return -1;
}

const char *judge_outputs(const Case *test, Array *const *outputs) {
  Context *context = test->context;
  Judge judge = {.test = test};
  for (int i = 0; i < test->arguments.count; i++) {
    const Array *got = outputs[i], *want = test->arguments.items[i].array;
    if (!got)
      continue;
    if (test->generator->quantises && i == test->arguments.count - 1)
      want = evaluate_disturbed(test, PATTERN_AS_WRITTEN)[i];
    int64_t at = type_kind(want->type) == KIND_FLOAT ? first_wrong_float(&judge, i, got)
                                                     : first_wrong_integer(got, want);
    if (at >= 0)
      return format_string(context, "%s%s is %s, not %s; errors are near %.2g on values near %.2g",
                           test->arguments.items[i].name, position_string(context, &got->shape, false, at),
                           array_value_string(context, got, at), array_value_string(context, want, at),
                           root_mean_square(got, want), root_mean_square(want, NULL));
  }
  return NULL;
}
