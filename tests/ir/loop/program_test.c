// Loop IR as text, and typical sizes.
#include "ir/loop/request.h"
#include "tests/ir/fixture.h"

#define HEAD "tessel loop 1\nprogram f f32 default\nsize N = axis 0 of X\ninput X: f32[N]\noutput Y: f32[N]\n"

static const char *const every_form =
    "tessel loop 2\n"
    "program f f64 exact deterministic\n"
    "size N = axis 0 of X\n"
    "size D = axis 1 of X scale 2 offset N + 1\n"
    "input X: bf16[N, 2 * D + N + 1]\n"
    "input Id: u4[N]\n"
    "scalar eps: f32 = 1e-06\n"
    "output Y: f64[N]\n"
    "output Z: i32[]\n"
    "require N % 2 == 0 \"N is \\\"odd\\\"\"\n"
    "define h[i < N]: declared f16 against i = where(i + 1 < N, h[i + 1], -inf) ** (-0.5)\n"
    "scatter s[N]: f64 for [i < N] at [Id[i] >> 1] if not isnan(h[i]) = exp_below(h[i], eps, 2.0)\n"
    "define Y[i < N] = backward_scan(c: f64 = nan, i, c - float(integer(s[i] < 0.0)))\n"
    "define Z[] = argmax[i < N if i != 3] (mean[i'2 < N, d < D] (X[i'2, d] / -f8e4m3(Y[i])))\n";

static void check_round_trip(Context *context, void *text) {
  Text printed = {.context = context};
  program_print(&printed, program_parse(context, source_of(context, text)));
  ck_assert_str_eq(text_string(&printed), text);
}

TEST(every_form_prints_as_it_was_read) {
  succeeds(check_round_trip, every_form);
}

static const char *const faults[][2] = {
    {"", "test.tir:1:1: error: expected the line `tessel loop 2`"},
    {"tessel loop 3", "1:13: error: this is version 3 of loop IR"},
    {HEAD, "5:8: error: Y is never defined"},
    {HEAD "define Y[i < N] = X[j]", "6:21: error: there is no size, scalar or index `j`"},
    {HEAD "define Y[i < N] = X[i, i]", "6:19: error: `X` has rank 1, not 2"},
    {HEAD "define Y[i < N] = X[X[i]]", "6:21: error: expected an integer, found a float"},
    {HEAD "define Y[i < N] = X[i] & 1", "6:24: error: expected an integer, found a float"},
    {HEAD "define Y[i < N] = where(i, 1, 2)", "6:19: error: expected a bool"},
    {HEAD "define Y[i < N] = tahn(X[i])", "6:19: error: there is no function `tahn`"},
    {HEAD "define Y[i < N] = (X[i]", "expected `)`, but the file ends"},
    {HEAD "define Y[i < N] = $1", "$1 is not defined yet"},
    {HEAD "define Y[i < N] = 99999999999999999999", "at most 64 bits"},
    {HEAD "define Y[i < N] = Y[i]", "6:1: error: Y is read before it is defined"},
    {HEAD "define Y[i < N + 1] = 1", "extent is not that of its axis"},
    {HEAD "define Y[i < N] = sum[j < N] (X[j]) + j", "that nothing binds"},
    {HEAD "define Y[i < N] = sum[j < i] (X[j])", "not made of the program's sizes"},
    {HEAD "define X[i < N] = 1", "X is an input"},
    {HEAD "define Y[i < N] = 1\ndefine Y[i < N] = 2", "7:1: error: Y is defined twice"},
};

static void parse_text(Context *context, void *text) {
  program_parse(context, source_of(context, text));
}

TEST_EACH(faulty_text_gets_a_located_error, COUNT_OF(faults)) {
  is_refused(parse_text, faults[_i][0], faults[_i][1]);
}

static void parse_deep_nesting(Context *context, void *argument) {
  (void)argument;
  Text text = {.context = context};
  text_print(&text, HEAD "define Y[i < N] = ");
  for (int i = 0; i < 100000; i++)
    text_print(&text, "exp(");
  parse_text(context, text.bytes);
}

TEST(deep_nesting_is_refused) {
  is_refused(parse_deep_nesting, NULL, "may nest at most");
}

static void check_typical_sizes(Context *context, void *argument) {
  (void)argument;
  const char *text = "tessel loop 1\nprogram f f32 default\n"
                     "size H = axis 0 of X\nsize G = axis 0 of Y\nsize N = axis 1 of X\n"
                     "input X: f32[H, N, N]\noutput Y: f32[G]\nrequire H % G == 0 \"\"\ndefine Y[g < G] = 0";
  Program *program = program_parse(context, source_of(context, text));
  Typical typical = typical_sizes(context, program, &(Request){.typical = (int64_t[]){24, -1, -1}});
  ck_assert_int_eq(typical.values.items[0]->integer, 24);
  ck_assert_int_eq(typical.values.items[1]->integer, 8);
  ck_assert_int_eq(typical.values.items[2]->integer, 2048);
}

TEST(open_sizes_fit_in_memory_and_meet_the_requirements) {
  succeeds(check_typical_sizes, NULL);
}
