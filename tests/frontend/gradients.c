// Gradients against finite differences, and the forms that fusion relies on.
#include "ir/loop/tsl.h"
#include "passes/normal/regroup.h"
#include "tests/frontend/rig.h"

#include <math.h>
#include <string.h>

// The sum of each seeded output times its seed.
static double loss(Context *context, Run forward, Run backward) {
  evaluate_run(context, forward);
  double total = 0;
  EACH (output, forward.program->parameters) {
    const HostTensor *seed = argument_named(backward, format_string(context, "d%s", (*output)->name));
    for (int64_t at = 0; (*output)->role == TENSOR_OUTPUT && seed && at < host_tensor_count(seed); at++)
      total += element(seed, at) * element(argument_named(forward, (*output)->name), at);
  }
  return total;
}

static void expect_slopes(Context *context, const char *source, Run forward, Run backward, const char *name) {
  const double step = 1e-6;
  const HostTensor *input = argument_named(forward, name + 1), *slopes = argument_named(backward, name);
  for (int64_t at = 0; at < host_tensor_count(input); at++) {
    double value = element(input, at), got = element(slopes, at);
    set_element(input, at, value + step);
    double above = loss(context, forward, backward);
    set_element(input, at, value - step);
    double want = (above - loss(context, forward, backward)) / (2 * step);
    set_element(input, at, value);
    if (!(fabs(got - want) <= 1e-5 * (1 + fabs(want)) + 1e-8 * fabs(above)))
      ck_abort_msg("%s at %d is %.9g, not %.9g, in:\n%s", name, (int)at, got, want, source);
  }
}

// `source` defines `op`, and its gradient g.
static void expect_gradient(Context *context, const char *source, const char *op, const char *sizes) {
  Run forward = prepare_run(context, lower_source(context, source, op, "T=f64"), sizes, NULL);
  evaluate_run(context, forward);
  Run backward = prepare_run(context, lower_source(context, source, "g", "T=f64"), sizes, &forward);
  evaluate_run(context, backward);
  expect_same_after_printing(context, backward, sizes);
  EACH (slope, backward.program->parameters) {
    if ((*slope)->role == TENSOR_OUTPUT)
      expect_slopes(context, source, forward, backward, (*slope)->name);
  }
}

#define PARAMETERS "<T = f32>(X: T[M, N], W: T[N], Id: i32[M], k: T)"

// The first derivative, and then the second: that of an op which calls f and its gradient.
static void expect_two_derivatives(Context *context, const char *body, const char *sizes) {
  const char *f = format_string(context, "op f" PARAMETERS " -> (Y: T[M, N]) {\n%s\n}\n", body);
  expect_gradient(context, format_string(context, "%s op g = grad f(X, W, k) -> (Y)", f), "f", sizes);
  const char *second =
      format_string(context,
                    "%s op first = grad f(X, W, k) -> (Y)\n"
                    "op h" PARAMETERS " -> (A: T[M, N], B: T[N], C: T) {\n"
                    "  y = f(X, W, Id, k)  seed[i,j] = cos(X[i,j])  A, B, C = first(X, W, Id, k, y, seed) }\n"
                    "op g = grad h(X, W, k) -> (A, B, C)",
                    f);
  expect_gradient(context, second, "h", sizes);
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a long body takes two lines
static const char *const bodies[] = {
    "Y[i,j] = X[i,j] * W[j] / k - X[i,j] / (2 + W[j]) + 1",
    "Y[i,j] = 1",
    "Y[i,j] = k",
    "Y[i,j] = X[i,j] * X[i,j] * -X[i,j] / X[i,j]",
    "Y[i,j] = sqrt(abs(X[i,j])) + rsqrt(abs(W[j]))",
    "Y[i,j] = log(abs(X[i,j])) + log2(abs(W[j])) + log1p(abs(k))",
    "Y[i,j] = exp(X[i,j]) + exp2(W[j]) + expm1(k) + sin(X[i,j]) * cos(W[j]) + tan(X[i,j])",
    "Y[i,j] = tanh(X[i,j] * W[j])",
    "Y[i,j] = erf(X[i,j]) * sigmoid(W[j]) + atan2(X[i,j], W[j])",
    "Y[i,j] = relu(X[i,j]) * gelu(W[j]) + gelu_tanh(X[i,j]) * silu(k) + softplus(X[i,j])",
    "Y[i,j] = abs(X[i,j]) ** W[j] + 2 ** k + X[i,j] ** 3 + X[i,j] ** Id[i]",
    "Y[i,j] = max(X[i,j], W[j]) * min(X[i,j], k) + clamp(X[i,j], -0.5, 0.9)",
    "Y[i,j] = X[i,j] % W[j] + X[i,j] // k + floor(X[i,j]) * round(W[j]) + sign(k) * i32(X[i,j]) * T(W[j])",
    "Y[i,j] = where(X[i,j] > 0, sqrt(X[i,j]), W[j])",
    "r[i,j] = log(X[i,j])  Y[i,j] = where(X[i,j] > 0, r[i,j] * W[j], 0)",
    "Y[i,j] = sum[a < 2] X[i,j] + sum[b] W[b] * sum[c] X[c,b] * k",
    "Y[i,j] = mean[a] X[a,j] ** 2 * mean[b if b <= j] sin(X[i,b] * W[b])",
    "Y[i,j] = prod[b if b != j] X[i,b] + prod[a, b] (X[a,b] + k)",
    "Y[i,j] = max[b if b <= j] (X[i,b] * W[b]) - min[a, b] X[a,b]",
    "Y[i,j] = (max(j)[b] (X[i,b] * W[b])) * min(1)[a, b if a != i] sin(X[a,b] * k)",
    "at[i, j < N]: i32 = argmin(j)[b] X[i,b]  Y[i,j] = W[at[i,j]] * min(j)[b] X[i,b]",
    "Y[i,j] = min(min(Id[i])[b if b < j] X[i,b], 9) + exp(max(j)[a] (sum[b] X[a,b] * W[b]))",
    "Y[i,j] = max(j)[b] (X[i,b] + k * (Y[i - 1, b] else 0))",
    "Y[i,j] = sum[b if X[i,b] > X[i,j]] exp(X[i,b]) * W[j]",
    "Y[i,j] = max[b < 3] X[i,j] + logsumexp[a if a >= i] (X[a,j] * k)",
    "Y[i,j] = X[i, argmax[b] X[i,b]] * W[Id[i]] + X[Id[i], Id[Id[i]]]",
    "Y[i,j] = sum[a if Id[a] == i] X[a,j] ** 2",
    "Y[i,j] = sum[r < 3] (X[i, j + r - 1] else k) * W[r] + X[M - 1 - i, 2 * j] else W[j]",
    "Y[i,j] = X[i // 2, j % 2] * W[j // (N - 1)] + X[0, 1]",
    "Y[i,j] = sum[a < M, b < N if a == b and a < N] X[a,a] * W[b]",
    "Y[i,j] = sum[b < N if b < j] X[i,j] * exp(W[b] * W[b + 1])",
    "Y[i,j] = sum[b < N if b < j] X[i,j] * sum[a] sin(X[a, b + 1] * W[b])",
    "e[i,j] = exp(X[i,j] * k - max[b] (X[i,b] * k))  Y[i,j] = e[i,j] / sum[b] e[i,b]",
    "m[i] = max[b] X[i,b]  Y[i,j] = sum[b] exp(X[i,b] - m[i]) * W[b]",
    "m[i] = max[b] X[i,b]  Y[i,j] = exp(X[i,j] - m[i]) / sum[a] exp(X[a,j] - m[a])",
    "m[i] = max[b] X[i,b]  Y[i,j] = m[i] + log(sum[b] exp2((X[i,b] - m[i]) * k))",
    "m[i] = max[b] X[i,b]  Y[i,j] = m[i] + log(sum[b] exp(X[i,b] - m[i]) * W[b] ** 2)",
    "l[i] = sum[b if b < i] exp(X[i,b])  p[i,b] = exp(X[i,b]) / l[i]  Y[i,j] = sum[b if b < i] p[i,b] * W[b] "
    "* X[i,j]",
    "l[i] = logsumexp[b] X[i,b]  Y[i,j] = sum[b] where(b != j, exp2((X[i,b] - l[i]) * k + W[j]), 0) / W[j] * "
    "W[b]",
    "Y[i,j] = tanh(W[j] * (Y[i - 1, j] else k) + X[i,j])",
    "h[i,j] = X[i,j] + sum[b] W[b] * sin(h[i + 1, b] else 0)  Y[i,j] = h[i,j] * h[0,j]",
    "Y[i,j] = (X[i,j] - sum[b if b < j] X[i,b] * Y[i,b]) / W[j]",
    "Y[i,j] = max(X[i,j], Y[i, j - 1] else -9)",
    "a[i,j] = X[i,j] + sum[b] W[b] * (Y[i - 1, b] else k)  c[i,j] = sin(a[i,j]) * (c[i - 1, j] else 1) + k\n"
    "Y[i,j] = tanh(c[i,j] * a[i,j])",
    "n[j] = sqrt(1 + sum[a] X[a,j] * X[a,j] * (h[j + 2, a] else 1) ** 2)  h[j,i] = W[j] * X[i,j] / n[j]\n"
    "Y[i,j] = h[j,i] + n[0]",
    "p[i] = argmax[b] (X[i,b] + (h[i - 1, b] else 0))  h[i,j] = X[i,j] * W[p[i]] + (h[i - 1, p[i]] else k)\n"
    "Y[i,j] = where(i <= Id[0], h[i,j], 0)",
    "Y[i,j] = X[i,j] + k * sum[r < 2] Y[i, j - 1 - r] else 0",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST_EACH(each_construct_has_its_derivatives, COUNT_OF(bodies)) {
  expect_two_derivatives(test_context(), bodies[_i], "M=3 N=4");
}

static const char *const examples[][4] = {
    {"attention", "causal", "Q, K, V", "B=1 H=4 G=2 M=4 N=3 D=2 E=2"},
    {"attention", "causal_by_value", "Q, K, V", "B=1 H=1"},
    {"attention_variants", "softcap", "Q, K, V", "B=1 H=2 G=1"},
    {"attention_variants", "window", "Q, K, V", "B=1 H=2 G=1"},
    {"attention_variants", "sinks", "Q, K, V", "B=1 H=2"},
    {"attention_variants", "biased", "Q, K, V, Bias", "B=1 H=2"},
    {"attention_variants", "paged", "Q, K, V", "H=2 G=1 D=2"},
    {"norms", "groupnorm", "X", "B=1 C=16"},
    {"convolution", "max_pool", "X", "N=1 H=5 W=4 C=1"},
    {"convolution", "conv_transpose", "X, F", "N=1 C=2 K=2"},
    {"movement", "rope", "X", ""},
    {"movement", "selective_scan", "X, Step, In, Out", "B=1"},
    {"matmul", "low_rank", "X, A, B", ""},
};

static const char *example_gradient(Context *context, const char *const *example, const char *inputs) {
  return format_string(context, "import \"%s.tsl\" op g = grad %s(%s) -> (%s)", example[0], example[1],
                       inputs, strncmp(example[0], "attention", strlen("attention")) ? "Y" : "O");
}

TEST_EACH(examples_have_their_gradients, COUNT_OF(examples)) {
  Context *context = test_context();
  expect_gradient(context, example_gradient(context, examples[_i], examples[_i][2]), examples[_i][1],
                  examples[_i][3]);
}

static const char *gradient_text(Context *context, const char *source) {
  Text text = {.context = context};
  program_print_tsl(&text, lower_source(context, source, "g", ""));
  return text_string(&text);
}

TEST_EACH(a_normaliser_takes_its_slope_from_the_saved_output, 7) {
  Context *context = test_context();
  const char *text = gradient_text(context, example_gradient(context, examples[_i], "Q, K, V"));
  ck_assert_msg(strstr(text, "dO[b,h,i,d] * O[b,h,i,d]") || strstr(text, "dO[b,h,i,e] * O[b,h,i,e]") ||
                    strstr(text, "dO_2[b,h,d] * O[b,h,d]"),
                "%s", text);
  ck_assert_msg(!strstr(text, "ties"), "a maximum that cancels has a slope:\n%s", text);
}

// A compared float must have the same bits in every kernel, which would force the scores into memory.
TEST_EACH(a_normaliser_adds_no_test_of_floats, 7) {
  Context *context = test_context();
  const Program *program = lower_source(context, example_gradient(context, examples[_i], "Q, K, V"), "g", "");
  EACH (definition, program->definitions) {
    Exprs nodes = definition_nodes(context, *definition);
    EACH (node, nodes)
      ck_assert(!is_discontinuous(*node));
  }
}

TEST(masks_stay_conditions_of_plain_contractions) {
  Context *context = test_context();
  const char *text =
      gradient_text(context, "import \"gradients.tsl\" op g = grad causal_forward(Q, K, V) -> (O)");
  expect_words(text, "sum[j if j <= i] ds[b,h,i,j] * K[b,h,j,d]");
  expect_words(text, "sum[i if j <= i] ds[b,h,i,j] * Q[b,h,i,d]");
  expect_words(text, "ds[b,h,i,j] = exp(s[b,h,i,j] - L_exact[b,h,i]) * (");
  ck_assert(!strstr(strstr(text, "ds["), "where"));
}

typedef struct {
  const char *value;
  double at[3], want[3];
} Corner;

static const Corner corners[] = {
    {"sum[i] relu(X[i])", {-1, 0, 1}, {0, 0, 1}},
    {"sum[i] abs(X[i])", {-1, 0, 1}, {-1, 0, 1}},
    {"sum[i] softplus(X[i])", {-1000, 0, 1000}, {0, 0.5, 1}},
    {"sum[i] max(X[i], 0)", {-1, 0, 1}, {0, 0.5, 1}},
    {"max[i] X[i]", {2, 1, 2}, {0.5, 0, 0.5}},
    {"bf16(min[i] (X[i] / 3)) * 3", {1, 1, 1.001}, {0.5, 0.5, 0}},
    {"max(0)[i] X[i]", {2, 1, 2}, {1, 0, 0}},
    {"min(2)[i] X[i]", {2, 1, 2}, {0, 0, 1}},
    {"max(3)[i] X[i]", {2, 1, 2}, {0, 0, 0}},
    {"max(1)[i] sqrt(X[i])", {0, 1, NAN}, {0, 0.5, 0}},
    {"prod[i] X[i]", {2, 0, 3}, {0, 6, 0}},
    {"prod[i] X[i]", {0, 0, 3}, {0, 0, 0}},
    {"sum[i if i < 2] log(X[i])", {1, 2, NAN}, {1, 0.5, 0}},
    {"sum[j < 3, i if i < j] log(X[i])", {1, 2, 0}, {2, 0.5, 0}},
    {"sum[i if i > N] X[i] / X[0]", {0, 1, 2}, {0, 0, 0}},
    {"logsumexp[i] X[i]", {-INFINITY, 500, 500}, {0, 0.5, 0.5}},
};

TEST_EACH(corners_have_the_promised_slopes, COUNT_OF(corners)) {
  Context *context = test_context();
  const Corner *corner = &corners[_i];
  const char *source =
      format_string(context, "op f(X: f64[N]) -> (Y: f64) { Y = %s } op g = grad f(X) -> (Y)", corner->value);
  Run forward = prepare_run(context, lower_source(context, source, "f", ""), "", NULL);
  for (int i = 0; i < 3; i++)
    set_element(&forward.arguments[0], i, corner->at[i]);
  evaluate_run(context, forward);
  Run backward = prepare_run(context, lower_source(context, source, "g", ""), "", &forward);
  set_element(argument_named(backward, "dY"), 0, 1);
  evaluate_run(context, backward);
  for (int i = 0; i < 3; i++)
    ck_assert_double_eq_tol(element(argument_named(backward, "dX"), i), corner->want[i], 1e-12);
}

typedef struct {
  Text text;
  uint64_t state;
  int tensors; // how many of t0, t1, ... are defined
} Generator;

static int pick(Generator *generator, int count) {
  generator->state = generator->state * 6364136223846793005U + 1442695040888963407U;
  return (int)((generator->state >> 33) % (uint64_t)count);
}

// In a pattern, # is a subexpression, and $ a tensor. Reductions bind i or j again, so both are always in
// sight.
static void generate(Generator *generator, int depth) {
  static const char *const leaves[] = {"$[i,j]",
                                       "$[i,j]",
                                       "W[j]",
                                       "k",
                                       "0.7",
                                       "($[i - 1, j] else 0)",
                                       "$[Id[i], j]",
                                       "($[i, 2 * j] else W[j])",
                                       "$[i // 2, N - 1 - j]",
                                       "$[i, 0]"};
  static const char *const branches[] = {"(# + #)",
                                         "(# - #)",
                                         "(# * #)",
                                         "(# * #)",
                                         "(# / (2 + cos(#)))",
                                         "sin(#)",
                                         "exp(sin(#) - sin(#))",
                                         "where(j <= i, #, #)",
                                         "where(j > 0, sin(W[j - 1] * #), 0)",
                                         "where(X[i,j] > 0, #, #)",
                                         "(sum[j < N] #)",
                                         "(sum[i < M if i >= j] #)",
                                         "(sum[j < N if j < i] #)",
                                         "(sum[j < N if j + 1 < N] W[j + 1] * #)",
                                         "(mean[i < M] #)",
                                         "(logsumexp[j < N if j <= i] #)",
                                         "(sum[j < N] exp(sin(#) - $[i, 0] / 9) * # / (2 + cos($[i, 1])))",
                                         "(max[j < N] (j / 7 + #))",
                                         "(prod[i < M if Id[i] != 1] sin(1 + #))"};
  const char *pattern =
      depth ? branches[pick(generator, COUNT_OF(branches))] : leaves[pick(generator, COUNT_OF(leaves))];
  for (; *pattern; pattern++) {
    if (*pattern == '#')
      generate(generator, pick(generator, depth));
    else if (*pattern == '$')
      text_print(&generator->text, "t%d", pick(generator, generator->tensors));
    else
      text_append(&generator->text, pattern, 1);
  }
}

TEST_EACH(random_programs_have_their_derivatives, 60) {
  Context *context = test_context();
  Generator generator = {
      .text = {.context = context}, .state = (uint64_t)_i * 0x9E3779B97F4A7C15U, .tensors = 1};
  text_print(&generator.text, "t0[i,j] = X[i,j]\n");
  for (; generator.tensors < 4; generator.tensors++) {
    text_print(&generator.text, "t%d[i < M, j < N] = ", generator.tensors);
    if (!pick(&generator, 5))
      text_print(&generator.text, "sin(t%d[i, j + 1] else k) * ", generator.tensors);
    generate(&generator, 3);
    text_print(&generator.text, "\n");
  }
  text_print(&generator.text, "Y[i,j] = t3[i,j] + sin(t2[i,j]) * t1[i,j]");
  expect_two_derivatives(context, text_string(&generator.text), "M=3 N=3");
}
