// The reference evaluator, against values worked out from the language's rules.
#include "ir/eval/eval.h"
#include "tests/ir/fixture.h"

#include <math.h>

enum { LENGTH = 4 };

typedef struct {
  const char *definitions;
  double x[LENGTH], y[LENGTH];
  EvalOptions options;
} Case;

#define Y "define Y[i < N] = "

static const Case cases[] = {
    {Y "sum[j < N if j < i] (X[j])", {1, 2, 3, NAN}, .y = {0, 1, 3, 6}},
    {Y "prod[j < N if j < i] (X[j])", {2, 3, 4, 5}, .y = {1, 2, 6, 24}},
    {Y "mean[j < N if j < i] (X[j])", {2, 4, 9, 5}, .y = {NAN, 2, 3, 5}},
    {Y "max[j < N if j < i] (X[j])", {2, NAN, 9, 5}, .y = {-INFINITY, 2, NAN, NAN}},
    {Y "argmax[j < N if j < i] (X[j])", {-INFINITY, 7, 7, 9}, .y = {-1, 0, 1, 1}},
    {Y "argmin[j < N if j <= i] (X[j])", {1, NAN, 0, NAN}, .y = {0, 1, 1, 1}},
    {Y "logsumexp[j < N if j <= i] (X[j])",
     {-INFINITY, 1000, 1000, INFINITY},
     .y = {-INFINITY, 1000, 1000.6931471805599, INFINITY}},
    {Y "all[j < N if j < i] (0 < X[j])", {1, 1, 0, 1}, .y = {1, 1, 1, 0}},
    {Y "X[i] / sum[i < N] (X[i]) + X[i]", {1, 1, 2, 4}, .y = {1.125, 1.125, 2.25, 4.5}},
    {Y "X[i] // -2 + X[i] % -2 / 8", {7, -7, 4, 0.5}, .y = {-4.125, 2.875, -2, -1.1875}},
    {Y "i8(X[i])", {2.5, -3.5, 1000, NAN}, .y = {2, -3, 127, 0}},
    {Y "exp_below(X[i], X[0], 2.0)", {-INFINITY, -INFINITY, 0, 0}, .y = {0, 0, 1, 1}},
    {Y "scan(c: f64 = 1.0, i, 2 * c + X[i])", {1, 0, 0, 1}, .y = {3, 6, 12, 25}},
    {Y "backward_scan(c: f64 = 0.0, i, c + scan(d: f64 = 0.0, i, d + X[i]))",
     {1, 1, 1, 1},
     .y = {10, 9, 7, 4}},
    {Y "where(0 < i and 0 < X[i - 1], X[i - 1], 9)", {1, 0, 3, 4}, .y = {9, 1, 9, 3}},
    {Y "X[i + 1]", {1, 2, 3, 4}, {2, 3, 4, 0}, {.zero_out_of_range = true}},
    {Y "bf16(X[i])", {257, 259, 1, 1}, .y = {256, 260, 1, 1}},
    {Y "bf16(X[i])", {257, 259, 1, 1}, {257, 259, 1, 1}, {.no_rounding = true}},
    {"define h[i < N]: declared bf16 along i = X[i] + where(0 < i, h[i - 1], 0)\n" Y "h[i]",
     {256, 1, 1, 1},
     .y = {256, 256, 258, 260}},
    {"scatter Y[N] for [j < N] at [i64(X[j])] if true = j + 1", {2, -1, 2, 0}, .y = {4, 0, 4, 0}},
};

static Program *program_of(Context *context, const char *definitions) {
  const char *head =
      "tessel loop 1\nprogram f f64 default\nsize N = axis 0 of X\ninput X: f64[N]\noutput Y: f64[N]\n";
  return program_parse(context, source_of(context, format_string(context, "%s%s", head, definitions)));
}

static void check_case(Context *context, void *argument) {
  Case test = *(const Case *)argument;
  // The output runs backward through memory, over every other element.
  double memory[2 * LENGTH] = {0};
  HostTensor arguments[] = {{test.x, TYPE_F64, 1, {LENGTH}, {1}},
                            {&memory[2 * LENGTH - 2], TYPE_F64, 1, {LENGTH}, {-2}}};
  evaluate_program(context, program_of(context, test.definitions), arguments, test.options);
  for (int i = 0; i < LENGTH; i++) {
    double got = memory[2 * LENGTH - 2 - 2 * i], want = test.y[i];
    ck_assert_msg(got == want || (isnan(got) && isnan(want)) || fabs(got - want) < 1e-12,
                  "%s: Y[%d] is %g, not %g", test.definitions, i, got, want);
  }
}

TEST_EACH(evaluates, COUNT_OF(cases)) {
  succeeds(check_case, &cases[_i]);
}

TEST(a_read_out_of_range_is_reported_with_its_indices) {
  is_refused(check_case, &(Case){.definitions = Y "X[2 * i]"},
             "6:19: error: X[4] is out of range of the shape [4], at i = 2");
}

// Walked as a tree, or with the inner sums done again at each point, these would never end.
static void check_sharing(Context *context, void *argument) {
  (void)argument;
  Program *program = program_of(context, Y "X[i]");
  Definition *definition = program->definitions.items[0];
  Expr *index = definition->indices.items[0], *e = definition->value;
  for (int level = 0; level < MAX_EXPR_DEPTH / 2 - 100; level++)
    e = expr_binary(context, OP_SUBTRACT, expr_multiply(context, e, expr_float(context, 2)), e);
  for (int level = 0; level < 40; level++) {
    Expr *inner = index;
    index = expr_index(context, "k", inner->symbol->extent);
    e = expr_reduce(context, REDUCE_MAX, (Exprs){&inner, 1, 1},
                    expr_binary(context, OP_LESS_EQUAL, inner, index), e);
    e = expr_binary(context, OP_MAX, e,
                    expr_reduce(context, REDUCE_MIN, (Exprs){&index, 1, 1}, expr_bool(context, true), e));
  }
  definition->indices.items[0] = index;
  definition->value = e;
  double x[LENGTH] = {2, 1, 5, 3}, y[LENGTH];
  HostTensor arguments[] = {{x, TYPE_F64, 1, {LENGTH}, {1}}, {y, TYPE_F64, 1, {LENGTH}, {1}}};
  evaluate_program(context, program, arguments, (EvalOptions){0});
  ck_assert(y[0] == 2 && y[1] == 2 && y[2] == 5 && y[3] == 5);
}

TEST(shared_parts_are_evaluated_once) {
  succeeds(check_sharing, NULL);
}

TEST(nibbles_are_signed_and_low_first) {
  uint8_t bytes[] = {0x9F, 0x07};
  HostTensor tensor = {bytes, TYPE_I4, 1, {4}, {1}};
  ck_assert_int_eq(host_tensor_load(&tensor, 0).integer, -1);
  ck_assert_int_eq(host_tensor_load(&tensor, 1).integer, -7);
  host_tensor_store(&tensor, 3, KIND_INTEGER, (Value){.integer = -100});
  ck_assert_int_eq(bytes[1], 0x87);
  tensor.type = TYPE_U4;
  ck_assert_int_eq(host_tensor_load(&tensor, 0).integer, 15);
}

typedef struct {
  int64_t a, b;
  const char *words;
} Shapes;

static void solve(Context *context, void *argument) {
  const Shapes *shapes = argument;
  Program *program =
      program_parse(context, source_of(context, "tessel loop 1\nprogram f f32 default\nsize N = axis 0 of A "
                                                "scale 2 offset 1\ninput A: f32[2 * N + 1]\n"
                                                "input B: f32[N]\noutput Y: f32[N - 1]\nrequire N != 5 "
                                                "\"five will not do\"\ndefine Y[i < N - 1] = 0"));
  HostTensor arguments[] = {{.rank = shapes->a < 0 ? -1 : 1, .shape = {shapes->a}},
                            {.rank = 1, .shape = {shapes->b}},
                            {.rank = -1}};
  int64_t size = -1;
  solve_sizes(context, program, arguments, &size);
  ck_assert_int_eq(size, shapes->b);
}

TEST(sizes_come_from_whichever_shape_is_known) {
  succeeds(solve, &(Shapes){.a = 7, .b = 3});
  succeeds(solve, &(Shapes){.a = -1, .b = 3});
}

static const Shapes wrong_shapes[] = {
    {7, 2, "axis 0 of `B` has size 2, but must be N = 3\nnote: N = 3, from axis 0 of `A`"},
    {8, 2, "axis 0 of `A` has size 8, which is not 2 * N + 1 for any size N"},
    {1, 0, "axis 0 of `Y` would have the negative size N - 1 = -1"},
    {11, 5, "7:1: error: five will not do"},
};

TEST_EACH(wrong_shapes_are_named, COUNT_OF(wrong_shapes)) {
  is_refused(solve, &wrong_shapes[_i], wrong_shapes[_i].words);
}
