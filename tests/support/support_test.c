#include "support/number.h"
#include "support/table.h"
#include "support/text.h"
#include "support/vector.h"
#include "tests/harness/harness.h"

#include <math.h>
#include <string.h>

static const Type narrow_types[] = {TYPE_F16, TYPE_BF16, TYPE_F8E4M3, TYPE_F8E5M2};

TEST_EACH(narrow_floats_round_to_nearest_even, COUNT_OF(narrow_types)) {
  Type type = narrow_types[_i];
  uint64_t sign = (uint64_t)1 << (type_bits(type) - 1);
  for (uint64_t bits = 0; isfinite(float_from_bits(type, bits + 1)); bits++) {
    double value = float_from_bits(type, bits), middle = (value + float_from_bits(type, bits + 1)) / 2;
    if (float_to_bits(type, -value) != (bits | sign) || float_to_bits(type, middle) != bits + bits % 2 ||
        float_to_bits(type, nextafter(middle, 0)) != bits ||
        float_to_bits(type, nextafter(middle, INFINITY)) != bits + 1)
      ck_abort_msg("%s is wrong near %g", type_name(type), value);
  }
  ck_assert(isnan(round_to_type(type, NAN)));
}

TEST(the_ends_of_the_float_types) {
  ck_assert(round_to_type(TYPE_F16, 65519) == 65504 && isinf(round_to_type(TYPE_F16, 65520)));
  ck_assert(float_from_bits(TYPE_F16, 1) == 0x1p-24 && float_from_bits(TYPE_F8E4M3, 1) == 0x1p-9);
  ck_assert(round_to_type(TYPE_F8E4M3, INFINITY) == 448 && round_to_type(TYPE_F8E5M2, -1e9) == -57344);
  ck_assert(isinf(round_to_type(TYPE_BF16, 1e300)));
}

TEST(division_rounds_down_and_never_traps) {
  ck_assert(floor_divide(-1, 2) == -1 && floor_modulo(-1, 2) == 1);
  ck_assert(floor_divide(7, -2) == -4 && floor_modulo(7, -2) == -1);
  ck_assert(floor_divide(5, 0) == 0 && floor_modulo(5, 0) == 0);
  ck_assert(floor_divide(INT64_MIN, -1) == INT64_MIN && floor_modulo(INT64_MIN, -1) == 0);
}

static void fill_containers(Context *context, void *argument) {
  (void)argument;
  static char keys[1000];
  Table table = {0};
  VECTOR(char *) list = {0};
  for (int i = 1; i < COUNT_OF(keys); i++) {
    table_set(context, &table, &keys[i], &keys[i - 1]);
    PUSH(context, list, &keys[i]);
  }
  ck_assert_int_eq(list.count, 999);
  EACH (key, list)
    ck_assert_ptr_eq(table_get(&table, *key), *key - 1);
  ck_assert_ptr_null(table_get(&table, keys));
  ck_assert_uint_eq(strlen(format_string(context, "%1000d", 1)), 1000);
  ck_assert_str_eq(format_float(context, 0.1), "0.1");
  ck_assert_str_eq(format_float(context, -3), "-3.0");
}

TEST(containers_grow) {
  Context *context = context_create();
  ck_assert_int_eq(context_try(context, fill_containers, NULL), OUTCOME_OK);
  context_destroy(context);
}

static void ask_too_much(Context *context, void *argument) {
  (void)argument;
  allocate(context, SIZE_MAX);
}

static void fail_after_inner_failure(Context *context, void *source) {
  ck_assert_int_eq(context_try(context, ask_too_much, NULL), OUTCOME_OUT_OF_MEMORY);
  report_note(context, (Place){0}, "nowhere");
  fail(context, (Place){source, 11, 3}, "no %s", "good");
}

TEST(errors_unwind_and_point_at_characters) {
  const char *text = "\xEF\xBB\xBF"
                     "a\r\n\t\xC3\xA9= bad\r\n";
  Source source = {"f.tsl", text, strlen(text)};
  Context *context = context_create();
  ck_assert_int_eq(context_try(context, fail_after_inner_failure, &source), OUTCOME_USER_ERROR);
  ck_assert_int_eq(error_count(context), 1);
  ck_assert_str_eq(diagnostics_text(context, false),
                   "note: nowhere\nf.tsl:2:5: error: no good\n    2 | \t\xC3\xA9= bad\n      | \t   ^~~\n");
  context_destroy(context);
}
