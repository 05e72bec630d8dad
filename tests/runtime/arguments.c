// What a launch accepts, and the words in which it refuses the rest.
#include "tests/runtime/mock.h"

#define PRODUCT "op f(A: f32[M, K], B: f32[K, N]) -> (C: f32[M, N]) { C[i,j] = sum[k] A[i,k] * B[k,j] }"
#define COPY "op f(X: f32[M, N]) -> (Y: f32[M, N]) { Y[i,j] = X[i,j] }"
#define SCALED "op f(X: f32[N], a: f16 = 0.1, n: i8) -> (Y: f32[N]) { Y[i] = X[i] * a * n }"
#define INTEGER(value) ((tsl_argument){TSL_ARGUMENT_INTEGER, .integer = (value)})
#define REAL(value) ((tsl_argument){TSL_ARGUMENT_REAL, .real = (value)})

enum { A = 1 << 20, B = 2 << 20, C = 3 << 20 };

// An empty message means that the launch must go ahead.
static void expect(const char *text, const char *message, const tsl_argument *arguments, int count) {
  Mock mock;
  mock_start(&mock);
  tsl_device *device = mock_device(&mock, 0);
  tsl_module *module = plain_module(text);
  tsl_error error = {0};
  tsl_status status = tsl_module_launch(module, device, arguments, count, NULL, 0, NULL, &error);
  ck_assert_str_eq(error.message, message);
  ck_assert_int_eq(status, *message ? TSL_ERROR_ARGUMENT : TSL_OK);
  ck_assert_int_eq(mock.launches, !*message);
  ck_assert_int_eq(tsl_module_launch(module, device, arguments, count, NULL, 0, NULL, NULL), status);
  tsl_module_free(module);
  tsl_device_close(device);
}

TEST(a_mismatch_names_the_argument_and_both_sizes) {
  expect(PRODUCT, "", ARGUMENTS(FLOATS(A, 2, 3), FLOATS(B, 3, 4), FLOATS(C, 2, 4)));
  expect(PRODUCT, "f: axis 0 of B has size 5, but must be K = 3 (from axis 1 of A)",
         ARGUMENTS(FLOATS(A, 2, 3), FLOATS(B, 5, 4), FLOATS(C, 2, 4)));
  expect(PRODUCT, "f: axis 1 of C has size 9, but must be N = 4 (from axis 1 of B)",
         ARGUMENTS(FLOATS(A, 2, 3), FLOATS(B, 3, 4), FLOATS(C, 2, 9)));
  expect("op f(X: f32[8]) -> (Y: f32[8]) { Y[i] = X[i] }", "f: axis 0 of X has size 7, but must be 8",
         ARGUMENTS(FLOATS(A, 7), FLOATS(B, 8)));
}

TEST(types_ranks_and_counts_are_checked) {
  expect(COPY, "f: X has type bf16, but must have type f32",
         ARGUMENTS(STRIDED(A, TSL_BF16, NULL, 2, 3), FLOATS(B, 2, 3)));
  expect(COPY, "f: X has type unknown, but must have type f32",
         ARGUMENTS(STRIDED(A, TSL_UNKNOWN_TYPE, NULL, 2, 3), FLOATS(B, 2, 3)));
  expect(COPY, "f: Y has rank 1, but must have rank 2 (M, N)", ARGUMENTS(FLOATS(A, 2, 3), FLOATS(B, 6)));
  expect(COPY, "f: expected 2 arguments, outputs included, but got 1", ARGUMENTS(FLOATS(A, 2, 3)));
  expect(COPY, "f: the input X is missing", ARGUMENTS(ABSENT, FLOATS(B, 2, 3)));
  expect(COPY, "f: the output Y is missing", ARGUMENTS(FLOATS(A, 2, 3), ABSENT));
  expect(COPY, "f: X must be a tensor, not a number", ARGUMENTS(REAL(1), FLOATS(B, 2, 3)));
}

TEST(sizes_and_pointers_are_checked) {
  const int64_t limit = (int64_t)1 << 40;
  expect(COPY, "f: axis 1 of X has size -3, but a size must be from 0 to 2^40",
         ARGUMENTS(FLOATS(A, 2, -3), FLOATS(B, 2, -3)));
  expect(COPY, "f: axis 0 of X has size 1099511627777, but a size must be from 0 to 2^40",
         ARGUMENTS(FLOATS(A, limit + 1, 0), FLOATS(B, limit + 1, 0)));
  expect(COPY, "f: the shape and strides of X span more than any memory",
         ARGUMENTS(FLOATS(A, limit, limit), FLOATS(B, limit, limit)));
  expect(COPY, "f: the shape and strides of X span more than any memory",
         ARGUMENTS(STRIDED(A, TSL_F32, LONGS(INT64_MIN, 1), 2, 3), FLOATS(B, 2, 3)));
  expect(COPY, "f: X has no device memory: its pointer is NULL", ARGUMENTS(FLOATS(0, 2, 3), FLOATS(B, 2, 3)));
  expect(COPY, "f: X is at address 0x100002, but f32 elements must be aligned to 4 bytes",
         ARGUMENTS(FLOATS(A + 2, 2, 3), FLOATS(B, 2, 3)));
  expect(PRODUCT, "", ARGUMENTS(FLOATS(0, 2, 0), FLOATS(0, 0, 4), FLOATS(C, 2, 4)));
}

TEST(a_size_is_solved_from_a_linear_axis) {
  const char *text = "op f(X: f32[2 * D + 4]) -> (Y: f32[D]) { Y[i] = X[2 * i] }";
  expect(text, "", ARGUMENTS(FLOATS(A, 10), FLOATS(B, 3)));
  expect(text, "f: axis 0 of X has size 9, which is not 2 * D + 4 for any whole D",
         ARGUMENTS(FLOATS(A, 9), FLOATS(B, 3)));
  expect(text, "f: axis 0 of X has size 2 and must be 2 * D + 4, which makes D = -1, a negative size",
         ARGUMENTS(FLOATS(A, 2), FLOATS(B, 3)));
}

TEST(a_requirement_shows_its_sizes) {
  const char *text = "op f(X: f32[H, G, Z]) -> (Y: f32[H]) { require H % G == 0  Y[i] = sum[j, k] X[i,j,k] }";
  expect(text, "", ARGUMENTS(FLOATS(A, 8, 4, 1), FLOATS(B, 8)));
  expect(text, "f: the requirement 'H % G == 0' does not hold; here H = 6, G = 4",
         ARGUMENTS(FLOATS(A, 6, 4, 1), FLOATS(B, 6)));
}

TEST(scalars_are_checked) {
  expect(SCALED, "", ARGUMENTS(FLOATS(A, 2), INTEGER(2), INTEGER(-128), FLOATS(B, 2)));
  expect(SCALED, "f: n is 128, which its type i8 cannot hold",
         ARGUMENTS(FLOATS(A, 2), ABSENT, INTEGER(128), FLOATS(B, 2)));
  expect(SCALED, "f: n has type i8, so it must be an integer, not a float",
         ARGUMENTS(FLOATS(A, 2), ABSENT, REAL(1), FLOATS(B, 2)));
  expect(SCALED, "f: the scalar n is missing, and has no default",
         ARGUMENTS(FLOATS(A, 2), ABSENT, ABSENT, FLOATS(B, 2)));
  expect(SCALED, "f: a must be a number, not a tensor",
         ARGUMENTS(FLOATS(A, 2), FLOATS(C, 1), INTEGER(1), FLOATS(B, 2)));
}

TEST(only_real_overlap_is_refused) {
  const char *overlaps = "f: the output Y overlaps X; give it memory of its own";
  expect(COPY, overlaps, ARGUMENTS(FLOATS(A, 2, 3), FLOATS(A, 2, 3)));
  expect(COPY, overlaps, ARGUMENTS(FLOATS(A, 2, 3), FLOATS(A + 20, 2, 3)));
  expect(COPY, "", ARGUMENTS(FLOATS(A, 2, 3), FLOATS(A + 24, 2, 3)));
  expect(COPY, overlaps, ARGUMENTS(STRIDED(A + 24, TSL_F32, LONGS(-3, -1), 2, 3), FLOATS(A - 16, 2, 3)));
  expect(COPY, "",
         ARGUMENTS(STRIDED(A, TSL_F32, LONGS(512, 1), 1 << 24, 256),
                   STRIDED(A + 1024, TSL_F32, LONGS(512, 1), 1 << 24, 256)));
  expect(COPY, "f: the output Y overlaps itself: its strides give two elements one address",
         ARGUMENTS(FLOATS(A, 2, 3), STRIDED(B, TSL_F32, LONGS(0, 1), 2, 3)));
  expect(PRODUCT, "", ARGUMENTS(FLOATS(A, 3, 3), STRIDED(A, TSL_F32, LONGS(0, 0), 3, 3), FLOATS(C, 3, 3)));
}

TEST(a_module_describes_its_signature) {
  tsl_module *module = plain_module(SCALED);
  ck_assert_str_eq(tsl_module_name(module), "f");
  ck_assert_int_eq(tsl_module_parameter_count(module), 4);
  const tsl_parameter *a = tsl_module_parameter(module, 1), *y = tsl_module_parameter(module, 3);
  ck_assert(a->role == TSL_SCALAR && a->type == TSL_F16 && a->has_default);
  ck_assert_double_eq_tol(a->default_real, 0.1, 1e-4);
  ck_assert(y->role == TSL_OUTPUT && y->rank == 1 && strcmp(y->axes[0], "N") == 0);
  ck_assert(!tsl_module_parameter(module, 4) && !tsl_module_parameter(module, -1) &&
            !tsl_module_size(module, 1));
  ck_assert_str_eq(tsl_module_size(module, 0)->name, "N");
  ck_assert(!tsl_module_uses_workspace(module));
  tsl_module_free(module);
}

TEST(a_size_found_only_in_an_output_needs_that_output) {
  tsl_module *module = plain_module("op f(X: f32[N]) -> (Y: f32[V], Z: f32[V + N]) { Y[v] = v  Z[i] = i }");
  tsl_shape shapes[2];
  tsl_error error;
  ck_assert_int_eq(
      tsl_module_output_shapes(module, ARGUMENTS(FLOATS(0, 3), FLOATS(0, 5), ABSENT), shapes, &error),
      TSL_OK);
  ck_assert(shapes[1].rank == 1 && shapes[1].extents[0] == 8);
  ck_assert_int_eq(tsl_module_output_shapes(module, ARGUMENTS(FLOATS(0, 3), ABSENT, ABSENT), shapes, &error),
                   TSL_ERROR_ARGUMENT);
  ck_assert_str_eq(error.message, "f: no input gives the size V; pass the output Y, or fix V when compiling");
  tsl_module_free(module);
}

// Each is an output's extent, at M = 7 and N = 3.
static const struct {
  const char *text;
  int64_t value;
} extents[] = {
    {"M * N + 1", 22},
    {"(N - M) // N + 9", 7},
    {"(N - M - 1) // 4 + 9", 7},
    {"(N - M - 1) % 4", 3},
    {"M % (N - 5) + 9", 8},
    {"M // (N - 3)", 0},
    {"max(M, N) + min(M, 2 * N)", 13},
    {"abs(N - M) + sign(N - M)", 3},
    {"(M & N) + (M | 8) + (M ^ N) + (~N & 15)", 34},
    {"(M << N) + (M >> 1) + (M << 30 * N)", 59},
    {"where(M > N and not (M == 9 or N != 3), M, N)", 7},
    {"(M >= N) + (M <= N)", 1},
    {"u8(100 * M) + i8(-100 * M)", 127},
    {"i64(ceil(M / N)) + i64(floor(M / N)) + i64(round(M / 2))", 9},
    {"i64(sqrt(M * M + 1)) + i64(exp2(N)) + i64(log2(M + 1))", 18},
    {"i64(bf16(100 * M + 1))", 700},
    {"i64(abs(N - M / 2) * 10 + sign(N - M / 2))", 4},
    {"i64(100 * sigmoid(N)) + isnan(sqrt(N - M)) + isinf(M / (N - 3))", 97},
};

TEST_EACH(the_host_evaluates_every_operation, COUNT_OF(extents)) {
  Context *context = context_create();
  tsl_module *module = plain_module(
      format_string(context, "op f(X: f32[M, N]) -> (Y: f32[%s]) { Y[i] = i }", extents[_i].text));
  tsl_shape shape;
  ck_assert_int_eq(tsl_module_parameter_shape(module, 1, LONGS(7, 3), &shape, NULL), TSL_OK);
  ck_assert_int_eq(shape.extents[0], extents[_i].value);
  tsl_module_free(module);
  context_destroy(context);
}

TEST(a_plan_too_large_for_the_stack_still_runs) {
  enum { COUNT = 300 };
  Text text = {.context = context_create()};
  const tsl_argument input = FLOATS(A, 4), output = FLOATS(B, 4);
  tsl_argument arguments[COUNT + 1] = {[COUNT] = output};
  text_print(&text, "op f(");
  for (int k = 0; k < COUNT; k++) {
    text_print(&text, "X%d: f32[N], ", k);
    arguments[k] = input;
  }
  text_print(&text, ") -> (Y: f32[N]) { Y[i] = X0[i] }");
  expect(text_string(&text), "", arguments, COUNT + 1);
  context_destroy(text.context);
}
