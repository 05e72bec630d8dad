// What programs mean. Each is also printed as TSL, and must mean the same again.
#include "tests/frontend/rig.h"

#include <math.h>

typedef struct {
  const char *before, *body; // of an op f(X: f32[N]) -> (Y: f32[N]), where X is 1, 2, 3, 4
  double want[4];
} Meaning;

static const Meaning meanings[] = {
    {"", "Y[i] = 1 + 2 * X[i] ** 2", {3, 9, 19, 33}},
    {"", "Y[i] = -X[i] ** 2 + 2 ** 3 ** 2 + 2 ** -1", {511.5, 508.5, 503.5, 496.5}},
    {"", "Y[i] = 1 << i + 1 | 1", {3, 5, 9, 17}},
    {"", "Y[i] = (i - 2) // 2 + (i - 2) % 2 * 10 + i // 0", {-1, 9, 0, 10}},
    {"", "Y[i] = 0 < i < 3", {0, 1, 1, 0}},
    {"", "Y[i] = not i == 1 and i != 2 or false", {1, 0, 0, 1}},
    {"", "Y[i] = (i > 0) + (i > 1) - ((i > 0) & (i < 2))", {0, 0, 2, 2}},
    {"", "Y[i] = 0xF + .5 + 2. + 1e1 + (0xFFFFFFFFFFFFFFFF + 1)", {27.5, 27.5, 27.5, 27.5}},
    {"", "Y[i] = 2 * sum[j] X[j] * X[i] / 2 + 1", {11, 21, 31, 41}},
    {"", "Y[j] = X[j] / sum[j] X[j]", {0.1, 0.2, 0.3, 0.4}},
    {"", "Y[i] = max[j if j < i] X[j] + min[j < 2] j", {-INFINITY, 1, 2, 3}},
    {"", "Y[i] = mean[j < N if j <= i] j + argmin[j] (X[j] - X[i]) ** 2", {0, 1.5, 3, 4.5}},
    {"", "Y[i] = sum[j < i4(-9) + N] 1 + max[j] (X[j] > i + 2)", {1, 1, 0, 0}},
    {"", "Y[i] = max(i - 1)[j] X[j]", {-INFINITY, 4, 3, 2}},
    {"", "Y[i] = min(i)[j if j != 1] X[j] + max(0, 1)", {2, 4, 5, INFINITY}},
    {"", "Y[j] = argmax(j)[j] (X[j] % 2) + 10 * argmin(j + 1)[j] (X[j] > 1)", {10, 22, 31, -7}},
    {"", "Y[i] = argmin(i)[j] sqrt(2.5 - X[j])", {2, 3, 1, 0}},
    {"",
     "Y[i] = min(i > 1)[j < 2, k] (X[k] * (j + 2)) + (min(i + 3)[j < N] (0x8000000000000000 + j)) % 8",
     {5, 9, 10, 10}},
    {"", "Y[i] = X[i - 1] else -X[i + 3] else 7", {-4, 1, 2, 3}},
    {"", "Y[i] = sum[j < 2 * N] X[j] else 1", {14, 14, 14, 14}},
    {"", "d[i < N - 1] = X[i + 1] - X[i]  Y[i] = d[i] else 9", {1, 1, 1, 9}},
    {"", "H = N // 2  h[a < H] = X[2 * a]  Y[i] = h[i % H]", {1, 3, 1, 3}},
    {"", "X2[X] = X[X] * 2  Y[i4] = X2[i4]", {2, 4, 6, 8}},
    {"", "q[i]: bf16 = X[i] + 256  Y[i] = q[i] + i8(-1.9)", {255, 257, 259, 259}},
    {"", "Y[i] = clamp(X[i], 2, 3) + relu(1 - i) + (X[i] / 10 == 0.1)", {3, 2, 3, 3}},
    {"", "Y[i] = gelu(X[i]) + softplus(-X[i])", {1.1546064, 2.0814278, 3.0445377, 4.0180232}},
    {"", "Y[i] = gelu_tanh(X[i]) - silu(X[i])", {0.1101334, 0.1930035, 0.1386402, 0.0718746}},
    {"fn twice(j) = 2 * j", "fn at(j) = sum[i] X[i] * (i == j)  Y[i] = twice(at(i))", {2, 4, 6, 8}},
    {"fn exp(x) = x + 1", "Y[i] = exp(X[i])", {2, 3, 4, 5}},
    {"", "fn either(c, x) = where(c, x, 0)  Y[i] = either(i > 0, X[i - 1])", {0, 1, 2, 3}},
    {"", "h[t] = X[t] + h[t - 1] else 0  Y[i] = h[i]", {1, 3, 6, 10}},
    {"", "c[t < N] = (c[t + 1] else 1) * 2  Y[i] = X[c[i] % 4] + c[i]", {17, 9, 5, 5}},
    {"", "b[t] = X[t] == 2 or b[t - 1] else false  Y[i] = where(b[i], 1, 0)", {0, 1, 1, 1}},
    {"", "fn before(t) = Y[t - 1] else 1  Y[t] = before(t) * X[t]", {1, 2, 6, 24}},
    {"", "Y[t] = 1 + sum[k < 2] Y[t - 1 - k] else 0", {1, 2, 4, 7}},
    {"", "Y[t] = where(t > 0, Y[t // 2] + 1, 0)", {0, 1, 2, 2}},
    {"op g<S = 2>(A: f32[M], k: f32 = 1) -> (B: f32[M]) { B[i] = S * A[i] + k }",
     "t = g(X)  Y = g(k = t[0], A = t, S = N)",
     {15, 23, 31, 39}},
    {"op g(A: f32[2 * D]) -> (B: f32[2 * D], S: f32) { B[i] = A[(i + D) % (2 * D)]  S = D }",
     "r, s = g(X)  Y[i] = r[i] * X[i] + s",
     {5, 10, 5, 10}},
    {"op g(A: f32[M]) -> (B: f32[P]) { B[p] = A[p] else P }",
     "t = g(X, P = 6)  Y[i] = t[i + 2]",
     {3, 4, 6, 6}},
    {"op g(A: f32[M]) -> (B: f32[P]) { B[p] = P + p }", "Y = g(X)", {4, 5, 6, 7}},
    {"op g<T = bf16>(A: T[M]) -> (B: T[M]) { B[i] = T(A[i] + 256) }",
     "t[i] = X[i]  Y = g(t)",
     {257, 258, 259, 260}},
    {"op g(A: bf16[M]) -> (B: f32[M]) { B[i] = A[i] }", "t[i] = X[i] + 256  Y = g(t)", {256, 258, 260, 260}},
    {"op g<T = bf16>(A: T[M]) -> (B: T[M]) { B[i] = A[M - 1 - i] }",
     "k[i < N] = i  r = g(k)  Y[i] = X[r[i]]",
     {4, 3, 2, 1}},
    {"op g(A: f32[H * D], W: f32[H]) -> (B: f32[D]) { B[d] = sum[h] A[h * D + d] * W[h] }",
     "w[h < 2] = h + 1  r = g(X, w)  Y[i] = r[i] else 0",
     {7, 10, 0, 0}},
    {"op g(A: f32[M]) -> (B: f32[R]) { R = M // 2  B[i] = A[2 * i] }",
     "r = g(X)  Y[i] = r[i] else 0",
     {1, 3, 0, 0}},
    {"import \"norms.tsl\" import \"block.tsl\";",
     "m, v, = variance(X,);; Y[i,] = m + v",
     {3.75, 3.75, 3.75, 3.75}},
    {"\xEF\xBB\xBF# gr\xC3\xB6\xC3\x9F"
     "e\r",
     "Y[i] = X[i] // 2 # half\r\n\t+ 1",
     {1, 2, 2, 3}},
    {"", "a = N // 2 b[i] = X[i] // a Y[i] = b[i]", {0, 1, 1, 2}},
};

TEST_EACH(programs_have_their_meaning, COUNT_OF(meanings)) {
  Context *context = test_context();
  const Meaning *meaning = &meanings[_i];
  const char *source =
      format_string(context, "%s op f(X: f32[N]) -> (Y: f32[N]) { %s }", meaning->before, meaning->body);
  load_source(context, source);
  Run run = prepare_run(context, lower_source(context, source, "f", ""), "N=4", NULL);
  for (int i = 0; i < 4; i++)
    set_element(&run.arguments[0], i, i + 1);
  evaluate_run(context, run);
  for (int i = 0; i < 4; i++) {
    double got = element(&run.arguments[1], i), want = meaning->want[i];
    ck_assert_msg(got == want || fabs(got - want) < 1e-6, "%s: Y[%d] is %.9g, not %.9g", meaning->body, i,
                  got, want);
  }
  expect_same_after_printing(context, run, "N=4");
}

TEST(a_size_may_be_a_factor_of_an_axis) {
  Context *context = test_context();
  const char *source =
      "op f(X: f32[H * D], W: f32[H]) -> (Y: f32[D]) { Y[d] = D + sum[h] X[h * D + d] * 0 * W[h] }";
  Run run = prepare_run(context, lower_source(context, source, "f", ""), "H=2 D=5", NULL);
  evaluate_run(context, run);
  ck_assert_double_eq(element(argument_named(run, "Y"), 4), 5);
}

TEST(literals_are_f64_only_in_an_op_with_an_f64_tensor) {
  Context *context = test_context();
  const char *source = "op f<T = f32>(X: T[N], k: f64 = 1) -> (Y: bool) { Y = f64(0.1) == f32(0.1) }";
  ck_assert(expr_is_true(lower_source(context, source, "f", "")->definitions.items[0]->value));
  ck_assert(expr_is_false(lower_source(context, source, "f", "T=f64")->definitions.items[0]->value));
}

static const char *const example_files[] = {
    "attention", "attention_variants", "block", "convolution", "gradients",
    "matmul",    "movement",           "norms", "streaming"};

TEST_EACH(examples_print_as_source_that_lowers_again, COUNT_OF(example_files)) {
  Context *context = test_context();
  const char *source = format_string(context, "import \"%s.tsl\"", example_files[_i]);
  Entries entries = unit_entries(load_source(context, source));
  ck_assert_int_gt(entries.count, 0);
  EACH (entry, entries) {
    const Program *program = lower_source(context, source, entry->name, "");
    bool has_groups = program->requirements.count && program->sizes.count == 3;
    const char *sizes = has_groups ? "C=8" : "";
    Run run = prepare_run(context, program, sizes, NULL);
    evaluate_run(context, run);
    expect_same_after_printing(context, run, sizes);
  }
}
