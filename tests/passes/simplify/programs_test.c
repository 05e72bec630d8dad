// All the rewrites together, on programs written in TSL.
#include "tests/harness/harness.h"
#include "tests/passes/simplify/check.h"

#include <string.h>

static const char *const reducers[] = {"sum",       "prod",   "mean",   "max", "min",
                                       "logsumexp", "argmax", "argmin", "any", "all"};

static const char *const moving_bounds[] = {
    "j <= i",
    "j < i",
    "j >= i",
    "j > i",
    "j <= i + 2",
    "j >= i - 2",
    "j <= i + N - M",
    "j + 3 < i",
    "2 * j < i",
    "3 * j >= M - i",
    "j < Len[i]",
    "j >= Len[i]",
    "j <= i and Keep[j]",
    "Keep[j] and i < j",
};

static void check_prefixes(Context *context, void *argument) {
  const char *reducer = argument;
  bool of_bools = !strcmp(reducer, "any") || !strcmp(reducer, "all");
  for (int i = 0; i < COUNT_OF(moving_bounds); i++) {
    const char *source = format_string(
        context,
        "op f(X: f32[N], I: i32[N], Keep: bool[N], Len: i64[M]) -> (Y: f32[M], Z: f32[M]) {"
        "  Y[i] = %s[j if %s] (X[j] %s)  Z[i] = %s[j if %s] (I[j] %s) }",
        reducer, moving_bounds[i], of_bools ? "> 0" : "", reducer, moving_bounds[i], of_bools ? "!= 2" : "");
    Program *program = rewrite_checked(context, lower_text(context, source), NULL, NULL);
    ck_assert_msg(!count_in_program(context, program, OP_REDUCE), "%s", program_text(context, program));
    EACH (definition, program->definitions) {
      Program alone = {.definitions = {definition, 1, 1}};
      ck_assert_int_eq(count_in_program(context, &alone, OP_SCAN), (*definition)->value->op == OP_SCAN);
    }
  }
}

TEST_EACH(every_reducer_scans_every_moving_bound, COUNT_OF(reducers)) {
  run_checked(check_prefixes, (void *)reducers[_i]);
}

typedef struct {
  const char *body;
  int bound_indices, scans, scatters, recurrences; // left in the whole program
} Case;

static const Case cases[] = {
    // Equalities.
    {"Y[i] = sum[j if j == i + 1] X[j]", 0, 0, 0, 0},
    {"Y[i] = max[j if 2 * j == i] X[j]", 0, 0, 0, 0},
    {"Y[i] = mean[j, k if j + k == i] A[j,k]", 1, 0, 0, 0},
    {"Y[i] = logsumexp[j, k if 3 * j - 2 * k == i - 1] A[j,k]", 1, 0, 0, 0},
    {"Y[i] = sum[j, k if j == k and k == i] A[j,k]", 0, 0, 0, 0},
    {"Y[i] = sum[j, k if N * j + k == i] A[j,k]", 0, 0, 0, 0},
    {"Y[i] = sum[j, r < 2 if 2 * j + r == i] X[j] * (r + 1)", 0, 0, 0, 0},
    {"Y[i] = sum[j if j // 3 == i] X[j]", 1, 0, 0, 0},
    {"Y[i] = sum[j if (j + 1) // 2 == i - 1] X[j]", 1, 0, 0, 0},
    {"Y[i] = sum[j if j % 4 == i] X[j]", 1, 0, 0, 0},
    {"Y[i] = sum[j if j // (N // M) == i] X[j]", 1, 0, 0, 0},
    {"require N % M == 0  Y[i] = sum[j if j // (N // M) == i] X[j]", 1, 0, 0, 0},
    {"Y[i] = sum[j if j // 4 == i // 2 and j % 4 == i % 2] X[j]", 0, 0, 0, 0},
    {"Y[i] = sum[j] (j == Id[i] else 0) * X[j]", 0, 0, 0, 0},
    {"Y[i] = argmax[j if j // 3 == i] X[j]", 1, 0, 0, 0},
    {"Y[i] = argmin[j if j % 4 == i and j > 1] X[j]", 1, 0, 0, 0},
    {"Y[i] = argmax[j if 2 * j == i + 1] X[j]", 0, 0, 0, 0},
    // Scatters.
    {"Y[i] = sum[j if Id[j] == i] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j] where(Id[j] == i, X[j], 0)", 0, 0, 1, 0},
    {"Y[i] = sum[j] where(Id[j] != i, 0, X[j]) / 2", 0, 0, 1, 0},
    {"Y[i] = sum[j] (Id[j] == i) * X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j] (Id[j] == i)", 0, 0, 1, 0},
    {"hot[j, i < M] = Id[j] == i  Y[i] = sum[j] hot[j,i] * X[j]", 0, 0, 1, 0},
    {"hot[j, i < M]: bf16 = Id[j] == i  Y[i] = sum[j] hot[j,i] * X[j]", 0, 0, 1, 0},
    {"Y[i] = 1 + mean[j if Id[j] == i] X[j]", 0, 0, 2, 0},
    {"Y[i] = sum[j if Id[j] == 2 * i and X[j] > i] X[j] * i", 0, 0, 1, 0},
    {"Y[i] = sum[j, r < 3 if Id[j] + r == i] X[j]", 0, 0, 1, 0},
    {"h[a < M, b < M] = sum[j if Id[j] == a and Id[N - 1 - j] == b] X[j]  Y[i] = h[i, M - 1 - i]", 0, 0, 1,
     0},
    {"Y[i] = max[j if Id[j] == i] X[j]", 0, 0, 1, 0},
    {"Y[i] = min[j if Id[j] == i] Id[N - 1 - j] + W[i]", 0, 0, 1, 0},
    {"Y[i] = max[j] (Id[N - 1 - j] + where(Id[j] == i, 0, -inf))", 0, 0, 1, 0},
    {"Y[i] = sum[j if i <= Id[j] < i + 1] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j if 2 * i - 1 < Id[j] <= 2 * i + 1] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j if (N - 3) * i <= Id[j] < (N - 3) * (i + 1)] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j if i - 1 <= 3 * X[j] < i] 1", 0, 0, 1, 0},
    {"Y[i] = sum[j if i < X[j] <= i + 1] 1", 0, 0, 1, 0},
    {"Y[i] = sum[j if Id[j] == i or Id[N - 1 - j] == i] X[j]", 0, 0, 1, 0},
    {"Y[i] = argmax[j if Id[j] == i and j > 1 or i == Id[j] // 2 or Id[j] % 3 == i] X[j]", 0, 0, 1, 0},
    {"Y[i] = max[j] where(Id[j] == i, X[j], -1)", 0, 0, 2, 0},
    {"s[i < M, j] = where(Id[j] == i, X[j], -inf)  Y[i] = sum[j] (s[i,j] == W[i])", 0, 0, 2, 0},
    {"Y[i] = sum[j if 2 * j <= (Id[i + 1] else 3) < 2 * j + 2] X[j]", 0, 0, 0, 0},
    {"Y[i] = max[j if Id[j] == i // 2] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j if i % 3 == Id[j]] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j if floor(X[j] * 3) == i] X[j]", 0, 0, 1, 0},
    {"Y[i] = sum[j] (i - 1 == X[j])", 0, 0, 1, 0},
    {"Y[i] = max[j if i / 2 - 1 < X[j] <= (i + 1) / 2 - 1] Id[j]", 2, 0, 1, 0},
    {"Y[i] = sum[j if (W[0] else 1) * i <= X[j] < (W[0] else 1) * (i + 1)] X[j]", 2, 0, 1, 0},
    {"Y[i] = argmin[j if Id[j] == i and j > 0] X[j]", 0, 0, 1, 0},
    {"Y[i] = logsumexp[j if Id[j] == i] (X[j] * W[i])", 0, 0, 2, 0},
    {"Y[i] = all[j if Id[j] == i] (X[j] < 1)", 0, 0, 1, 0},
    {"h[a < M, b < N] = sum[j if Id[j] == a * N + b] X[j]  Y[i] = h[i, 0] else 0", 0, 0, 1, 0},
    {"h[a < 4, n < N] = sum[j if j < n] (Id[j] == a)  Y[i] = h[i % 4, i + 1] else 0", 0, 1, 0, 0},
    // Prefixes.
    {"Y[i] = sum[j] where(j <= i, X[j], 0)", 0, 1, 0, 0},
    {"Y[i] = max[j] where(j > i, -inf, X[j])", 0, 1, 0, 0},
    {"Y[i] = sum[j if j < i] X[j] / i", 0, 1, 0, 0},
    {"Y[i] = sum[j, k if j <= i] A[j,k]", 1, 1, 0, 0},
    {"t[a < N, b < N] = sum[j, k if j <= a and k <= b] A[j,k]  Y[i] = t[i,i] else 0", 0, 2, 0, 0},
    {"Y[i] = sum[j if i - 2 <= j <= i] X[j]", 1, 0, 0, 0},
    {"Y[i] = sum[j if j <= i] exp(X[j] * i)", 1, 0, 0, 0},
    // Recurrences.
    {"Y[i] = W[i] * (Y[i - 1] else 0) + 1", 0, 1, 0, 0},
    {"Y[i] = max(Y[i + 1] else -inf, W[i])", 0, 1, 0, 0},
    {"Y[i] = where(i == 0, W[0], (W[i] - Y[i - 1]) / 4)", 0, 1, 0, 0},
    {"Y[i] = tanh(Y[i - 1] else 1) + (Y[i - 1] else 2) * W[i]", 0, 1, 0, 0},
    {"Y[i] = where(W[i] > 0, 0, Y[i - 1] else 0) + W[i]", 0, 1, 0, 0},
    {"h[j]: i8 = 3 * (h[j - 1] else 1) - Id[j]  Y[i] = h[i] else 0", 0, 1, 0, 0},
    {"Y[i] = (Y[i - 1] else 1) + (Y[i - 2] else 0)", 0, 0, 0, 1},
    {"Y[i] = W[i] + sum[k < M if k < i] Y[k]", 1, 0, 0, 1},
    // Contractions.
    {"Y[i] = sum[j, k] B[i,j] * A[j,k] * X[k]", 2, 0, 0, 0},
    {"Y[i] = sum[j, k] B[i,j] * A[j,k] * X[k] / N", 2, 0, 0, 0},
    {"Y[i] = sum[j, k if j > i] B[i,j] * A[j,k] / (X[k] * X[k] + 1)", 2, 0, 0, 0},
    {"Y[i] = sum[j, k] B[i,j] * Id[k] * Id[j]", 2, 0, 0, 0},
};

static void check_case(Context *context, void *argument) {
  const Case *want = argument;
  const char *source = format_string(
      context, "op f(X: f32[N], Id: i32[N], A: f32[N, N], W: f32[M], B: f32[M, N]) -> (Y: f32[M]) { %s }",
      want->body);
  Program *program = rewrite_checked(context, lower_text(context, source), NULL, NULL);
  Case got = {.scans = count_in_program(context, program, OP_SCAN)};
  EACH (definition, program->definitions) {
    got.scatters += (*definition)->targets.count > 0;
    got.recurrences += (*definition)->step != NULL;
    Exprs nodes = definition_nodes(context, *definition);
    EACH (node, nodes)
      got.bound_indices += (*node)->op == OP_REDUCE ? reduce_indices(*node).count : 0;
  }
  ck_assert_msg(got.bound_indices == want->bound_indices && got.scans == want->scans &&
                    got.scatters == want->scatters && got.recurrences == want->recurrences,
                "%s became\n%s", want->body, program_text(context, program));
}

TEST_EACH(rewrites_keep_values_and_cut_work, COUNT_OF(cases)) {
  run_checked(check_case, (void *)&cases[_i]);
}

static void check_long_product(Context *context, void *argument) {
  (void)argument;
  Text indices = {.context = context}, factors = {.context = context};
  for (int i = 0; i < 10; i++) {
    text_print(&indices, "%sk%d", i ? ", " : "", i);
    text_print(&factors, " * A[k%d, k%d]", i, (i + 1) % 10);
  }
  const char *source =
      format_string(context, "op f(A: i32[N // 3, N // 3], X: i32[N]) -> (Y: i64) { Y = sum[%s] 1%s }",
                    text_string(&indices), text_string(&factors));
  Program *program = rewrite_checked(context, lower_text(context, source), NULL, NULL);
  EACH (definition, program->definitions)
    ck_assert_int_le((*definition)->indices.count, 2);
  ck_assert_int_gt(program->definitions.count, 4);
}

TEST(a_long_product_is_summed_in_pairs) {
  run_checked(check_long_product, NULL);
}
