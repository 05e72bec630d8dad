// What the planner stores, what it refuses, and how it grows.
#include "passes/normal/narrow.h"
#include "tests/harness/harness.h"
#include "tests/passes/fuse/trial.h"

#include <string.h>

static Trial *checked(Setting setting) {
  Trial *trial = trial_start(setting);
  trial_check_all_forms(trial);
  return trial;
}

static const Tensor *stored(const Trial *trial, const char *name) {
  EACH (nest, trial->plan.nests)
    EACH (write, (*nest)->writes)
      if (strcmp(write->tensor->name, name) == 0)
        return write->tensor;
  return NULL;
}

static bool noted(const Trial *trial, const char *words) {
  EACH (note, trial->plan.notes)
    if (strstr(note->text, words) && note->place.source)
      return true;
  return false;
}

static const char *const odd_programs[] = {
    "op f(S: f32[B, I, J], V: f32[B, J]) -> (O: f32[B, I]) { p[b,i,j] = exp(S[b,i,j] - max[c] S[c,i,j])"
    "  O[b,i] = sum[j] p[b,i,j] / (sum[c] p[c,i,j]) * V[b,j] }",
    "op f(X: f32[N]) -> (P: f32[N], L: f32) { P[j] = exp(X[j] - max[k] X[k])  L = sum[j] P[j] }",
    "op f(X: bf16[N]) -> (Y: bf16[N], Count: i32) { Y[i] = X[i] / 3  Count = sum[i] (Y[i] == max[j] Y[j]) }",
    "op f(X: bf16[N]) -> (Y: bf16[N], Z: bf16) { Y[t] = X[t] + Y[t - 1] else 0  Z = Y[N - 1] }",
    "op f(L: f32[N, N], B: f32[N]) -> (X: bf16[N]) { X[i] = (B[i] - sum[j if j < i] L[i,j] * X[j]) / L[i,i] "
    "}",
    "op f(X: f32[N, D]) -> (Y: f32[N, D]) { Y[t,d] = tanh(X[t,d] + (Y[t + 1, D - 1 - d] else 1)) }",
    "op f(Id: i32[N]) -> (Last: i32[2], Small: i8[N]) { Last[v] = max[n if Id[n] == v] n  Small[k] = 100 * k "
    "}",
    "op f(X: i32[N]) -> (Back: i32[N], Before: i32[N], Top: i32[N]) { Back[i] = sum[j if j >= i] X[j]"
    "  Before[i] = prod[j if j < i] X[j]  Top[i] = max[j if j <= i] X[j] }",
    "op f(X: f32[N, N]) -> (Y: f32[N]) { c[i, j < N] = sum[k if k <= j] X[i,k]  Y[i] = c[i,i] + sum[j] "
    "c[i,j] }",
    "op f(X: f32[N]) -> (Y: f32[N]) { a[i < N] = sum[k if k <= i] X[k]  Y[i] = sum[k if k >= i] a[k] * X[k] "
    "}",
    "op f(X: f32[N], Id: i32[M]) -> (Y: f32[M]) { t[i] = X[i] + 1  Y[m] = t[3 * Id[m] - 2] }",
    "op f(X: f32[N]) -> (Y: f32[N]) { t[i] = X[i] + 1  Y[i] = (t[i - 1] else 7) + t[i + 1] else t[0] }",
    "op f(X: f32[N, N], V: f32[N, N]) -> (Y: f32[N, N]) { Y[i,e] = sum[j] exp(X[i,j] - logsumexp[k] X[i,k]) "
    "* V[j,e] }",
    "op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = mean[j if i - 2 <= 2 * j <= i + 1 and i != 3] X[j] + sum[j < N "
    "if j > i] X[i] }",
    "op f(X: f32[N], Id: i32[N]) -> (Y: bool[4], C: i32[4]) { Y[v] = any[n if Id[n] == v] (X[n] > 0)  C[v] = "
    "sum[n if Id[n] == v] 1 }",
    "op f(A: f32[M, K], B: f32[K, N]) -> (Y: f32[M, N], Z: f32[N, M]) { Y[i,j] = 1 + sum[k] A[i,k] * B[k,j]"
    "  Z[j,i] = 2 + sum[k] A[i,k] * B[k,j] }",
    "op f(X: f32[D]) -> (Y: f32[16 * D]) { Y[i] = X[i // 16] + i % 16 }",
};

TEST_EACH(odd_programs_keep_their_values, COUNT_OF(odd_programs)) {
  checked((Setting){odd_programs[_i], .sizes = "M=3 K=2"});
  checked((Setting){.source = odd_programs[_i], .disabled = "fusion"});
}

TEST(equal_extents_do_not_part_siblings) {
  Trial *trial = checked((Setting){"examples/attention.tsl", "attention", "M=4 N=4 D=4 E=4",
                                   .sizes = "B=1 H=1 G=1", .schedule = "complete\n"});
  ck_assert_int_eq(trial_folds(trial, 0).count, 1);
  ck_assert_int_eq(count_nodes(trial->context, trial->plan.nests.items[0], OP_REDUCE), 4);
}

TEST(the_last_state_of_a_scan_needs_no_room_for_the_others) {
  const char *source = "op f(X: f32[B, L, D], Len: i32[B]) -> (Y: f32[B, D], Z: f32[B, D]) {"
                       "  h[b,t,d] = X[b,t,d] + 0.5 * h[b,t - 1,d] else 0"
                       "  Y[b,d] = h[b,L - 1,d] else 3  Z[b,d] = h[b,Len[b] - 1,d] else 0 }";
  ck_assert(trial_workspace(checked((Setting){source, .typical = "B=8 L=65536 D=512"})) <= 2 * 8 * 512 * 4);
  checked((Setting){source, .sizes = "L=0"});
}

TEST(a_sum_of_contractions_is_parted) {
  const char *complex = "op f(A: f32[M, K], B: f32[K, N], C: f32[M, K], D: f32[K, N]) -> (Y: f32[M, N]) {"
                        "  Y[i,j] = sum[k] (A[i,k] * B[k,j] - C[i,k] * D[k,j]) / 2 }";
  ck_assert_int_eq(trial_folds(checked((Setting){.source = complex}), 0).items[0]->states.count, 2);
  const char *distance = "op f(A: f32[M, K], B: f32[N, K]) -> (Y: f32[M, N]) {"
                         "  Y[i,j] = sum[k] (A[i,k] - B[j,k]) * (A[i,k] - B[j,k]) }";
  ck_assert_int_eq(trial_folds(checked((Setting){.source = distance}), 0).items[0]->states.count, 1);
}

TEST(rounded_weights_of_a_contraction_may_take_any_shift) {
  const char *source =
      "op f(S: bf16[M, N], V: bf16[N, E]) -> (Y: f32[M, E]) {"
      "  p[i,j]: bf16 = exp(S[i,j] - max[k] S[i,k])  Y[i,e] = (sum[j] p[i,j] * V[j,e]) / sum[j] p[i,j] }";
  ck_assert_int_eq(trial_folds(checked((Setting){source, .schedule = "complete\n"}), 0).count, 1);
}

TEST(a_row_takes_its_exponential_once) {
  Trial *trial = trial_start((Setting){"examples/norms.tsl", "softmax", .schedule = "complete\n"});
  Exprs nodes = nest_nodes(trial->context, trial->plan.nests.items[0]);
  int costly = 0;
  EACH (node, nodes)
    costly += (*node)->free.count == 2 &&
              ((*node)->op == OP_EXP || (*node)->op == OP_EXP_BELOW || (*node)->op == OP_DIVIDE);
  ck_assert_int_eq(costly, 1);
}

TEST(a_quotient_that_is_rounded_stays_a_quotient) {
  Trial *trial = checked(
      (Setting){"op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = floor(49 * i / 49) + X[i] }", .sizes = "N=50"});
  ck_assert_int_eq(count_nodes(trial->context, trial->plan.nests.items[0], OP_DIVIDE), 1);
}

TEST(a_shared_sine_has_neither_head_nor_half) {
  Trial *trial = trial_start((Setting){"examples/movement.tsl", "rope", "D=64", .schedule = "complete\n"});
  Nest *nest = trial->plan.nests.items[0];
  ck_assert_int_eq(nest->writes.items[0].indices.count, 4);
  Exprs nodes = nest_nodes(trial->context, nest);
  EACH (node, nodes)
    if ((*node)->op == OP_SIN)
      ck_assert_int_eq((*node)->free.count, 2);
}

TEST(comparisons_see_one_computation_of_a_sum) {
  const char *rank = "op f(X: bf16[M, K], W: bf16[N, K], Label: i32[M]) -> (Rank: i32[M]) {"
                     "  z[i,v] = sum[k] X[i,k] * W[v,k]  Rank[i] = sum[v] (z[i,v] > z[i,Label[i]]) }";
  Trial *trial = checked((Setting){rank, .typical = "M=8192 N=65536 K=64"});
  ck_assert_int_eq(stored(trial, "z")->type, TYPE_F32);
  ck_assert(noted(trial, "same bits"));
  ck_assert_ptr_nonnull(strstr(trial_refusal((Setting){rank, .schedule = "inline z\n"}), "same bits"));
}

typedef struct {
  const char *inputs, *hidden, *more;
  Type type, factor;
} Narrowing;

static const Narrowing narrowings[] = {
    {"X: bf16[M, K], A: bf16[K, R], B: bf16[R, N]", "", "0", TYPE_BF16, TYPE_BF16},
    {"X: f16[M, K], A: f16[K, R], B: f16[R, N]", "", "0", TYPE_F32, TYPE_F16},
    {"X: f8e4m3[M, K], A: f8e4m3[K, R], B: bf16[R, N]", "", "0", TYPE_BF16, TYPE_BF16},
    {"X: f16[M, K], A: bf16[K, R], B: bf16[R, N]", "", "0", TYPE_F32, TYPE_F32},
    {"X: f32[M, K], A: f32[K, R], B: bf16[R, N]", "", "0", TYPE_F32, TYPE_F32},
    {"X: bf16[M, K], A: bf16[K, R], B: bf16[R, N]", ": f32", "0", TYPE_F32, TYPE_F32},
    {"X: bf16[M, K], A: bf16[K, R], B: bf16[R, N]", "", "t[i,0]", TYPE_F32, TYPE_BF16},
};

TEST_EACH(only_factors_of_contractions_are_stored_narrow, COUNT_OF(narrowings)) {
  const Narrowing *narrowing = &narrowings[_i];
  Context *context = context_create();
  const char *source = format_string(context,
                                     "op f(%s) -> (Y: f32[M, N]) { t[i,r]%s = tanh(sum[k] X[i,k] * A[k,r])"
                                     "  Y[i,j] = sum[r] t[i,r] * B[r,j] + %s }",
                                     narrowing->inputs, narrowing->hidden, narrowing->more);
  Trial *trial = trial_start((Setting){source, .schedule = "store t\ncomplete\n"});
  Write *write = &trial->plan.nests.items[0]->writes.items[0];
  ck_assert_int_eq(write->tensor->type, narrowing->type);
  // One that is stored wide for the sake of its range or another reader may still be narrowed as a factor.
  Type factor = narrow_type(trial->context, trial->program,
                            expr_read(trial->context, write->tensor, write->subscripts.items));
  ck_assert_int_eq(factor, narrowing->factor);
  context_destroy(context);
}

typedef struct {
  const char *schedule, *words;
} Refusal;

static const Refusal refusals[] = {
    {"store nothing\n", "no value named `nothing`"},
    {"store a\ninline a\n", "`a` twice"},
    {"inline Y\n", "an output"},
    {"store Y Z\n", "cannot share a kernel"},
    {"store a Y\nstore b\n", "any order"},
    {"fuse a b\n", "expected `store"},
};

TEST_EACH(an_illegal_plan_is_refused, COUNT_OF(refusals)) {
  const char *source = "op f(X: f32[N], W: f32[M]) -> (Y: f32[N], Z: f32[M]) {"
                       "  a[i] = X[i] + 1  b[i] = a[i] * 2  Y[i] = b[i] + a[i]  Z[m] = W[m] }";
  const char *message = trial_refusal((Setting){source, .schedule = refusals[_i].schedule});
  ck_assert_msg(strstr(message, refusals[_i].words) && strstr(message, "trial.schedule:2"), "%s", message);
}

TEST(a_partial_plan_is_completed) {
  Trial *trial = checked((Setting){"examples/block.tsl", "feed_forward", .typical = "M=4096 D=2048 F=8192",
                                   .schedule = "store update\n"});
  ck_assert_ptr_nonnull(stored(trial, "update"));
  ck_assert_ptr_nonnull(stored(trial, "hidden"));
}

TEST(notes_say_what_was_fused_and_how) {
  Trial *trial = trial_start(
      (Setting){"examples/attention.tsl", "causal", "D=128 E=128", .typical = "B=4 H=16 G=16 M=4096 N=4096"});
  ck_assert(noted(trial, "`s` is fused into the kernel of `O`"));
  ck_assert(noted(trial, "one loop over `j` finds max, sum, sum; sums are rescaled"));
  ck_assert(trial_workspace(trial) == 0);
}

static const char *const statements[] = {
    "x%d[i,j] = tanh(x%d[i,j]) + x%d[i,j] * 0.5",
    "x%d[i,j] = ((x%d[i - 1,j] else 0) + x%d[i,j]) * 0.5",
    "x%d[i,j] = x%d[i,j] - mean[k] x%d[i,k]",
    "x%d[i,j] = tanh(sum[k] x%d[i,k] * x%d[k,j])",
};

static const char *repeated(Context *context, const char *statement, int length) {
  Text text = {.context = context};
  text_print(&text, "op f(x0: f32[N, N]) -> (Y: f32[N, N]) {\n");
  for (int k = 1; k <= length; k++) {
    text_print(&text, statement, k, k - 1, k - 1);
    text_print(&text, "\n");
  }
  text_print(&text, "Y[i,j] = x%d[i,j] }", length);
  return text_string(&text);
}

TEST_EACH(estimates_grow_as_the_program_does, COUNT_OF(statements)) {
  enum { LENGTH = 120 };
  Context *context = context_create();
  Trial *trial =
      trial_start((Setting){repeated(context, statements[_i], LENGTH), .typical = "N=4096", .sizes = "N=2"});
  ck_assert_int_le(trial->estimates, 8 * LENGTH);
  EACH (nest, trial->plan.nests)
    ck_assert_int_le(nest_nodes(trial->context, *nest).count, 1000);
  trial_check(trial, trial->plan.nests);
  Trial *longer = trial_start((Setting){repeated(context, statements[_i], 4 * LENGTH), .typical = "N=4096"});
  ck_assert_int_le(longer->estimates, 5 * trial->estimates + 20);
  context_destroy(context);
}

static const char *const contractions[] = {
    "x%d[i,j] = tanh(sum[k] x%d[i,k] * x0[k,j])",
    "x%d[i < N,j] = max(sum[k,r < 3] (x%d[i + r - 1,k] else 0) * (x0[k + r,j] else 0), 0)",
    "x%d[i,j] = tanh(sum[k] x%d[i,k] * x0[k,j]) + x%d[i,j]",
};

TEST_EACH(no_cost_model_gets_a_contraction_computed_inside_the_next, COUNT_OF(contractions)) {
  enum { LENGTH = 30 };
  Context *context = context_create();
  Trial *trial = trial_start(
      (Setting){repeated(context, contractions[_i], LENGTH), .typical = "N=4096", .counts_kernels = true});
  int sums = 0;
  EACH (nest, trial->plan.nests)
    sums += count_nodes(trial->context, *nest, OP_REDUCE);
  ck_assert_int_eq(sums, LENGTH);
  ck_assert_int_eq(trial->plan.nests.count, LENGTH);
  context_destroy(context);
}

TEST(a_long_chain_is_cut_into_few_kernels) {
  enum { LENGTH = 1000 };
  Text text = {.context = context_create()};
  text_print(&text, "op f(x0: f32[N]) -> (Y: f32[N]) {\n");
  for (int k = 1; k <= LENGTH; k++)
    text_print(&text, "x%d[i] = x%d[i] * 0.5 + sin(x0[i] + %d)\n", k, k - 1, k);
  text_print(&text, "Y[i] = x%d[i] }", LENGTH);
  ck_assert_int_le(trial_start((Setting){text_string(&text), .typical = "N=4096"})->plan.nests.count,
                   LENGTH / 50);
  context_destroy(text.context);
}
