// Dependent reductions share a loop, and any partition of their points gives the same result.
#include "tests/harness/harness.h"
#include "tests/passes/fuse/trial.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  const char *body;
  int folds;
} Stream;

// Every one runs over rows of which the first are empty, if it has a condition.
static const Stream streams[] = {
    {"Y[i] = logsumexp[j] X[i,j]", 1},
    {"Y[i] = logsumexp[j if j < 3 * i] (X[i,j] * -0.5)", 1},
    {"Y[i] = sum[j] exp(X[i,j] - max[k] X[i,k])", 1},
    {"Y[i] = sum[j] exp2(3 * (X[i,j] - max[k] X[i,k])) * W[j]", 1},
    {"Y[i] = sum[j] exp((X[i,j] - max[k] X[i,k]) / t) * W[j]", 1},
    {"Y[i] = sum[j] exp(min[k] X[i,k] - X[i,j]) * W[j]", 1},
    {"Y[i] = sum[j] exp(X[i,j] - logsumexp[k] X[i,k]) ** 2", 1},
    {"Y[i] = sum[j if j < 3 * i] exp(X[i,j] - logsumexp[k if k < 3 * i] X[i,k]) * W[j]", 1},
    {"Y[i] = sum[j if Keep[i,j]] exp(X[i,j] - logsumexp[k if Keep[i,k]] X[i,k]) * W[j]", 1},
    {"Y[i] = sum[j] where(Keep[i,j], exp(X[i,j] - logsumexp[k] X[i,k]), 0) * W[j]", 1},
    {"Y[i] = sum[j] where(Keep[i,j], 0, exp(X[i,j] - logsumexp[k] X[i,k])) * W[j]", 1},
    {"Y[i] = sum[j] Keep[i,j] * exp(X[i,j] - logsumexp[k] X[i,k]) * W[j]", 1},
    {"Y[i] = sum[j] exp(X[i,j] - max(1, max[k] X[i,k])) * W[j]", 1},
    {"Y[i] = sum[j] exp(X[i,j] - mean[k] X[i,k]) * W[j]", 1},
    {"l[i] = logsumexp[k] X[i,k]  Y[i] = sum[j] exp(X[i,j] - l[i]) * (X[i,j] - l[i])", 1},
    {"l[i] = logsumexp[k] X[i,k]  Y[i] = sum[j] exp(X[i,j] - l[i]) * (X[i,j] - l[i]) ** 2", 1},
    {"e[i,j] = exp(X[i,j] - max[k] X[i,k])  p[i,j] = e[i,j] / sum[k] e[i,k]  Y[i] = -sum[j] p[i,j] * "
     "log(p[i,j])",
     1},
    {"a[i,j] = X[i,j] - logsumexp[k] X[i,k]  b[j] = W[j] - logsumexp[k] W[k]"
     "  Y[i] = sum[j] exp(a[i,j]) * (a[i,j] - b[j])",
     1},
    {"Y[i] = mean[j] (X[i,j] - mean[k] X[i,k]) ** 2", 1},
    {"Y[i] = mean[j] (mean[k] X[i,k] - X[i,j]) ** 3", 1},
    {"Y[i] = sum[j if Keep[i,j]] (X[i,j] - mean[k if Keep[i,k]] X[i,k]) ** 4", 1},
    {"Y[i] = sum[j if j < 3 * i] (X[i,j] - mean[k if k < 3 * i] X[i,k]) ** 2", 1},
    {"Y[i] = sum[j] (X[i,j] - mean[k] X[i,k]) * (W[j] - mean[k] W[k])", 1},
    {"Y[i] = sum[j] (X[i,j] - mean[k] X[i,k]) * W[j]", 1},
    {"Y[i] = sum[j] (X[i,j] - max[k] X[i,k]) ** 2", 1},
    {"Y[i] = sum[j] X[i,j] / (sum[k] X[i,k] ** 2) * W[j]", 1},
    {"Y[i] = argmax[j] X[i,j]", 1},
    {"Y[i] = argmin[j if j < 3 * i] round(X[i,j])", 1},
    {"Y[i] = argmax[j] Keep[i,j]", 1},
    {"Y[i] = any[j] Keep[i,j] + all[j] (X[i,j] < 1) + prod[j] X[i,j]", 1},
    // These have no repair, or none that keeps their precision.
    {"Y[i] = sum[j] abs(X[i,j] - mean[k] X[i,k])", 2},
    {"Y[i] = sum[j] (X[i,j] == max[k] X[i,k])", 2},
    {"Y[i] = max[j] (X[i,j] / sum[k] X[i,k] ** 2)", 2},
    {"Y[i] = sum[j] (X[i,j] - mean[k] X[i,k]) ** 5", 2},
    {"Y[i] = sum[j] W[j] ** 2 * (X[i,j] - sum[k] W[k] * X[i,k]) ** 2", 2},
    {"Y[i] = sum[j] bf16(exp(X[i,j] - max[k] X[i,k]))", 2},
    {"Y[i] = sum[j] W[j] / exp(X[i,j] - max[k] X[i,k])", 2},
    {"Y[i] = sum[j if j != i] exp(X[i,j] - max[k] X[i,k])", 2},
};

static Trial *start(const Stream *stream, const char *sizes) {
  static char source[1024];
  (void)snprintf(source, sizeof source,
                 "op f(X: f32[M, N], W: f32[N], Keep: bool[M, N], t: f32 = -1.5) -> (Y: f32[M]) { %s }",
                 stream->body);
  return trial_start((Setting){source, .sizes = sizes, .schedule = "complete\n"});
}

static void check_every_way(Trial *trial) {
  trial_check_all_forms(trial);
  for (int seed = 0; seed < 3; seed++)
    trial_check_steps(trial, 2 + seed, seed);
}

TEST_EACH(streams_share_a_loop, COUNT_OF(streams)) {
  Trial *trial = start(&streams[_i], "");
  ck_assert_int_eq(trial->plan.nests.count, 1);
  ck_assert_msg(trial_folds(trial, 0).count == streams[_i].folds, "%s\n%s", streams[_i].body,
                nests_string(trial->context, trial->plan.nests));
}

TEST_EACH(any_partition_gives_the_same_result, COUNT_OF(streams)) {
  check_every_way(start(&streams[_i], "M=4 N=11"));
}

TEST_EACH(no_points_and_one_point, COUNT_OF(streams)) {
  check_every_way(start(&streams[_i], "M=2 N=0"));
  check_every_way(start(&streams[_i], "M=2 N=1"));
}

TEST_EACH(a_mask_may_leave_nothing, COUNT_OF(streams)) {
  Trial *trial = start(&streams[_i], "M=2 N=4");
  trial_fill(trial, "Keep", (double[]){0}, 1);
  trial_fill(trial, "X", (double[]){1, 2, NAN, 3, 1, -1, 2, 0}, 8);
  if (!strstr(streams[_i].body, "Keep[i,j] *")) // a factor of 0 need not stop a NaN
    check_every_way(trial);
}

TEST_EACH(parts_may_hold_only_minus_infinity, 4) {
  const Stream *chosen[] = {&streams[0], &streams[2], &streams[3], &streams[26]};
  Trial *trial = start(chosen[_i], "M=3 N=6");
  const double none = -INFINITY;
  trial_fill(trial, "X",
             (double[]){none, none, none, none, none, 700, none, none, none, none, none, none, -900, none,
                        none, none, none, -901},
             18);
  check_every_way(trial);
}

TEST(the_first_nan_is_the_position) {
  Trial *trial = start(&(Stream){"Y[i] = argmax[j] X[i,j] + 10 * argmin[j] X[i,j]", 1}, "M=2 N=6");
  trial_fill(trial, "X", (double[]){6, 9, NAN, -8, NAN, 1, 2, 7, 7, 2, 7, 2}, 12);
  check_every_way(trial);
}

// Here the powers of the data, were they expanded, would cancel even in doubles.
TEST(moments_do_not_cancel_far_from_zero) {
  Trial *trial = start(&(Stream){"Y[i] = mean[j] (X[i,j] - mean[k] X[i,k]) ** 4", 1}, "M=1 N=12");
  trial_fill(trial, "X", (double[]){4e6, 4e6 + 1, 4e6 + 2, 4e6 + 5}, 4);
  check_every_way(trial);
}
