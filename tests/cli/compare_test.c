// `tslc run --verify` and the tuner are only as good as this comparison.
#include "cli/compare.h"
#include "tests/harness/harness.h"

#include <math.h>
#include <string.h>

enum { LENGTH = 1000 };

// All but the last element equal `rest`.
static Array *row(Context *context, double rest, double last) {
  Array *array = array_create(context, "row", TYPE_BF16, &(tsl_shape){1, {LENGTH}}, false);
  for (int i = 0; i < LENGTH; i++)
    array_set_bits(array, i, float_to_bits(TYPE_BF16, i + 1 < LENGTH ? rest : last));
  return array;
}

static const struct {
  double got_rest, got_last, want_rest, want_last;
  const char *fault;
} cases[] = {
    {1, 1.0078125, 1, 1, NULL},
    {1, NAN, 1, -NAN, NULL},
    {1, 1.25, 1, 1, "at [999] it is 1.25, not 1"},
    {1.03125, 1, 1, 1, "at [0] it is 1.03125, not 1"},
    {0, 0, 0x1p-40, 0, "at [0] it is 0, not 9.09495e-13"},
    {0, 1, 0, 0, "at [999] it is 1, not 0"},
    {1, INFINITY, 1, 1, "at [999] it is inf, not 1"},
    {1, 1, 1, -INFINITY, "at [999] it is 1, not -inf"},
};

TEST(a_fault_is_found_in_any_slice_of_a_long_array) {
  enum { LONG = 1000003 };
  Context *context = context_create();
  Array *arrays[2];
  for (int i = 0; i < 2; i++) {
    arrays[i] = array_create(context, "row", TYPE_F32, &(tsl_shape){1, {LONG}}, false);
    array_randomise(context, arrays[i], 7, 0);
  }
  ck_assert_ptr_null(compare_arrays(context, arrays[0], arrays[1], 1e-5).fault);
  for (int position = LONG - 1; position > 0; position -= 250000) {
    uint64_t bits = float_to_bits(TYPE_F32, array_real(arrays[1], position));
    array_set_bits(arrays[0], position, float_to_bits(TYPE_F32, 9));
    const char *fault = compare_arrays(context, arrays[0], arrays[1], 1e-5).fault;
    ck_assert_ptr_nonnull(strstr(fault, format_string(context, "at [%d] it is 9,", position)));
    array_set_bits(arrays[0], position, bits);
  }
  context_destroy(context);
}

TEST_EACH(rounding_passes_and_faults_are_located, COUNT_OF(cases)) {
  Context *context = context_create();
  Comparison comparison = compare_arrays(context, row(context, cases[_i].got_rest, cases[_i].got_last),
                                         row(context, cases[_i].want_rest, cases[_i].want_last), 1e-2);
  ck_assert_pstr_eq(comparison.fault, cases[_i].fault);
  context_destroy(context);
}
