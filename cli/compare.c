#include "cli/compare.h"

#include "cli/parallel.h"

#include <math.h>
#include <string.h>

double workload_tolerance(const Invocation *call, const Workload *workload) {
  // tf32 has the significand of f16.
  bool allows_tf32 = call->flags.precision && !strcmp(call->flags.precision, "tf32");
  double tolerance = allows_tf32 ? type_info(TYPE_F16)->tolerance : 0;
  for (int i = 0; i < workload->count; i++)
    tolerance = fmax(tolerance, type_info((Type)workload_parameter(workload, i)->type)->tolerance);
  return tolerance;
}

static const char *describe(Context *context, const Array *got, const Array *want, int64_t position) {
  return format_string(
      context, "at %s it is %s, not %s", position_string(context, &want->shape, false, position),
      array_value_string(context, got, position), array_value_string(context, want, position));
}

static Comparison compare_integers(Context *context, const Array *got, const Array *want) {
  for (int64_t position = 0; position < want->count; position++)
    if (array_integer(got, position) != array_integer(want, position))
      return (Comparison){describe(context, got, want, position), INFINITY};
  return (Comparison){0};
}

// Decoding a narrow float takes far longer than looking it up, and the tuner compares many millions.
static const double *decoding_table(Context *context, Type type) {
  if (type_bits(type) != 16)
    return NULL;
  double *table = NEW_ARRAY(context, double, UINT16_MAX + 1);
  for (int bits = 0; bits <= UINT16_MAX; bits++)
    table[bits] = float_from_bits(type, (uint64_t)bits);
  return table;
}

static double decode(const double *table, const Array *array, int64_t position) {
  return table ? table[((const uint16_t *)array->data)[position]] : array_real(array, position);
}

typedef struct {
  long double error_squares, value_squares;
  // Of an error over its own value's allowance; infinite if only one of the two is finite.
  double worst_excess;
  int64_t worst, finite_count;
} Errors;

typedef struct {
  const Array *got, *want;
  const double *table;
  double tolerance;
  Errors errors[MOST_SLICES];
} Comparer;

static void add_errors(Errors *total, Errors more) {
  total->error_squares += more.error_squares;
  total->value_squares += more.value_squares;
  total->finite_count += more.finite_count;
  if (more.worst_excess > total->worst_excess) {
    total->worst_excess = more.worst_excess;
    total->worst = more.worst;
  }
}

static void measure_errors(void *state, Slice slice) {
  Comparer *comparer = state;
  Errors total = {.worst_excess = -INFINITY};
  for (int64_t position = slice.first; position < slice.end; position++) {
    double wanted = decode(comparer->table, comparer->want, position),
           value = decode(comparer->table, comparer->got, position), error = fabs(value - wanted);
    if (!isfinite(wanted) != !isfinite(value))
      add_errors(&total, (Errors){.worst_excess = INFINITY, .worst = position});
    else if (isfinite(wanted))
      add_errors(&total, (Errors){(long double)error * error, (long double)wanted * wanted,
                                  error - 4 * comparer->tolerance * fabs(wanted), position, 1});
  }
  comparer->errors[slice.number] = total;
}

static Comparison compare_floats(Context *context, const Array *got, const Array *want, double tolerance) {
  Comparer comparer = {got, want, decoding_table(context, want->type), .tolerance = tolerance};
  Errors total = {.worst_excess = -INFINITY};
  int slices = for_each_slice(0, want->count, measure_errors, &comparer);
  for (int i = 0; i < slices; i++)
    add_errors(&total, comparer.errors[i]);
  if (total.worst_excess == INFINITY)
    return (Comparison){describe(context, got, want, total.worst), INFINITY};
  if (total.error_squares == 0)
    return (Comparison){0};
  double relative_error = (double)sqrtl(total.error_squares / total.value_squares);
  bool agrees = relative_error <= tolerance &&
                total.worst_excess <= 8 * tolerance * sqrtl(total.value_squares / total.finite_count);
  return (Comparison){agrees ? NULL : describe(context, got, want, total.worst), relative_error};
}

Comparison compare_arrays(Context *context, const Array *got, const Array *want, double tolerance) {
  if (!memcmp(got->data, want->data, want->bytes))
    return (Comparison){0};
  return type_kind(want->type) == KIND_FLOAT ? compare_floats(context, got, want, tolerance)
                                             : compare_integers(context, got, want);
}
