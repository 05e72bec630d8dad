#include "cli/compare.h"

#include <math.h>
#include <string.h>

double workload_tolerance(const Invocation *call, const Workload *workload) {
  static const double tolerances[TYPE_COUNT] = {
      [TYPE_F64] = 1e-12, [TYPE_F32] = 2e-5,    [TYPE_F16] = 1.5e-3,
      [TYPE_BF16] = 1e-2, [TYPE_F8E4M3] = 5e-2, [TYPE_F8E5M2] = 1e-1};
  // tf32 has the significand of f16.
  bool allows_tf32 = call->flags.precision && !strcmp(call->flags.precision, "tf32");
  double tolerance = allows_tf32 ? tolerances[TYPE_F16] : 0;
  for (int i = 0; i < workload->count; i++)
    tolerance = fmax(tolerance, tolerances[workload_parameter(workload, i)->type]);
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

static Comparison compare_floats(Context *context, const Array *got, const Array *want, double tolerance) {
  const double *table = decoding_table(context, want->type);
  long double error_squares = 0, value_squares = 0;
  double worst_excess = -INFINITY;
  int64_t worst = 0, finite_count = 0;
  for (int64_t position = 0; position < want->count; position++) {
    double wanted = decode(table, want, position), value = decode(table, got, position);
    if (!isfinite(wanted) != !isfinite(value))
      return (Comparison){describe(context, got, want, position), INFINITY};
    if (!isfinite(wanted))
      continue;
    double error = fabs(value - wanted), excess = error - 4 * tolerance * fabs(wanted);
    error_squares += (long double)error * error;
    value_squares += (long double)wanted * wanted;
    finite_count++;
    if (excess > worst_excess) {
      worst_excess = excess;
      worst = position;
    }
  }
  if (error_squares == 0)
    return (Comparison){0};
  double relative_error = (double)sqrtl(error_squares / value_squares);
  bool agrees =
      relative_error <= tolerance && worst_excess <= 8 * tolerance * sqrtl(value_squares / finite_count);
  return (Comparison){agrees ? NULL : describe(context, got, want, worst), relative_error};
}

Comparison compare_arrays(Context *context, const Array *got, const Array *want, double tolerance) {
  if (!memcmp(got->data, want->data, want->bytes))
    return (Comparison){0};
  return type_kind(want->type) == KIND_FLOAT ? compare_floats(context, got, want, tolerance)
                                             : compare_integers(context, got, want);
}
