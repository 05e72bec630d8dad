// Ranks, and reductions over the terms that compare with a query: each method against the reference
// evaluator.
#include "tests/harness/harness.h"
#include "tests/passes/simplify/check.h"

#include <string.h>

// The typical sizes choose the method, and the values are then checked at small ones.
static Program *rewritten(Context *context, const char *outputs, const char *body, int64_t length) {
  const char *source =
      format_string(context,
                    "op f(X: f32[B, V], W: f32[B, V], H: bf16[B, V], I: i32[B, V], L: i64[B, V],"
                    "     Keep: bool[B, V], Kept: i32[B], p: f32) -> (%s) { %s }",
                    outputs, body);
  const int64_t typical[] = {64, length};
  return rewrite_checked(context, lower_text(context, source), NULL, &(Request){.typical = typical});
}

static Exprs selections_of(Context *context, const Program *program) {
  Exprs selections = {0};
  EACH (definition, program->definitions)
    EACH (node, nodes_of_op(context, (*definition)->value, OP_REDUCE))
      if (is_selection(*node))
        PUSH(context, selections, *node);
  return selections;
}

static bool has_text(Context *context, const Program *program, const char *text) {
  return strstr(program_text(context, program), text) != NULL;
}

typedef struct {
  const char *rank;
  int64_t length;
  const char *ranks; // how many each selection then finds; NULL if none is left
} RankCase;

static const RankCase rank_cases[] = {
    {"0", 8192, NULL},
    {"r - 1", 8192, "3"},
    {"r", 8192, "4"},
    {"2 * r + 1", 8192, "8"},
    {"5", 8192, "6"},
    {"r // 2", 8192, "2"},
    {"min(Kept[b], 3) - 1", 8192, "3"},
    {"V - 1 - r", 8192, "4"},
    {"V - 1", 8192, NULL},
    {"V - 2", 8192, "2"},
    {"(V - 1) // 2", 8192, NULL},
    {"Kept[b] - 1", 8192, NULL},
    {"Kept[b] + r", 16, "V"},
    {"b", 16, "V"},
};

static void check_rank(Context *context, void *argument) {
  const RankCase *want = argument;
  static const char *const terms[] = {
      "[v] X[b,v]",    "[v] (2 * H[b,v])",        "[v] H[b,v]",         "[v] I[b,v]", "[v] L[b,v]",
      "[v] Keep[b,v]", "[v if Keep[b,v]] X[b,v]", "[v if v > 1] I[b,v]"};
  for (int i = 0; i < 2 * COUNT_OF(terms); i++) {
    const char *reducer = i % 2 ? "min" : "max";
    const char *body = format_string(context, "Y[b,r] = %s(%s)%s  Z[b,r] = arg%s(%s)%s", reducer, want->rank,
                                     terms[i / 2], reducer, want->rank, terms[i / 2]);
    Program *program = rewritten(context, "Y: f32[B, 4], Z: i64[B, 4]", body, want->length);
    Exprs selections = selections_of(context, program);
    EACH (item, selections) {
      Expr *selection = *item, *rank = selection_rank(selection), *result = selection_result(selection);
      ck_assert(expr_is_index(rank) && !expr_uses(selection_order(selection), rank));
      ck_assert(result == selection_order(selection) || result == selection_index(selection));
      if (i == 0)
        ck_assert_str_eq(expr_string(context, rank->symbol->extent), want->ranks);
    }
    ck_assert(i > 0 || (selections.count > 0) == (want->ranks != NULL));
  }
}

TEST_EACH(any_rank_becomes_an_index_or_a_search, COUNT_OF(rank_cases)) {
  run_checked(check_rank, (void *)&rank_cases[_i]);
}

static const char *const binned[] = {
    "Y[b,r] = min(Kept[b])[v if v != 2] X[b,v]",
    "Y[b,r] = max(Kept[b])[v] (L[b,v] << 61)",
    "Y[b,r] = min(Kept[b])[v] I[b,v]",
    "Y[b,r] = (sum[u if H[b,u] >= W[b,r]] Keep[b,u]) > p",
};

static void check_histograms(Context *context, void *argument) {
  ck_assert(has_text(context, rewritten(context, "Y: f32[B, V]", argument, 200000), "scatter"));
}

TEST_EACH(counts_over_long_rows_take_histograms, COUNT_OF(binned)) {
  run_checked(check_histograms, (void *)binned[_i]);
}

static const char *const windowed[] = {
    "Y[b,v] = min(Kept[b])[u if v - 999 < u <= v] X[b,u]",
    "Y[b,v] = argmin(Kept[b])[u if v - Kept[b] <= u <= v + 2] H[b,u]",
    "Y[b,v] = argmax(Kept[b] // 2)[u if Kept[b] - 2 <= u < (Kept[b + 1] else V)] X[0,u]",
};

// Histograms, a running count and a sort in memory would each cover the whole row for every window.
static void check_windows(Context *context, void *argument) {
  Program *program = rewritten(context, "Y: f32[B, V]", argument, 200000);
  ck_assert(has_text(context, program, ".cut"));
  ck_assert(!has_text(context, program, "scatter") && !has_text(context, program, "scan"));
}

TEST_EACH(a_search_in_a_window_visits_only_that, COUNT_OF(windowed)) {
  run_checked(check_windows, (void *)windowed[_i]);
}

static const char *const grouped[] = {
    "Y[b,v] = max(1)[u if u // 4 == v // 4] X[b,u]  Z[b,v] = argmax(1)[u if u // 4 == v // 4] X[b,u]",
    "Y[b,v] = min(Kept[b])[u if (u + 1) // 3 == v] I[b,u]  Z[b,v] = argmin(v % 3)[u if u % 2 == v] I[b,u]",
    "Y[b,v] = max(v)[u if Keep[b,u] and u // B == b] H[b,u]  Z[b,v] = argmax(v)[u if u % 3 == b] Keep[b,u]",
};

static void check_groups(Context *context, void *argument) {
  EACH (selection, selections_of(context, rewritten(context, "Y: f32[B, V], Z: i64[B, V]", argument, 512)))
    ck_assert_str_ne(expr_string(context, selection_index(*selection)->symbol->extent), "V");
}

TEST_EACH(a_selection_within_a_group_visits_only_that, COUNT_OF(grouped)) {
  run_checked(check_groups, (void *)grouped[_i]);
}

static const char *const many_ranks[] = {
    "Y[b,r] = max(r)[v] X[b,v]  Z[b,r] = argmax(r)[v] X[b,v]",
    "Y[b,r] = min(r)[v if I[b,v] > 1] X[b,v]  Z[b,r] = argmin(r)[v if v != b] I[b,v]",
    "Y[b,r] = min(V - 1 - r)[v] X[b,v]  Z[b,r] = argmax(r // 2 - 1)[v] (I[b,v] > 2)",
    "Y[b,r] = max(r)[v] (sum[a] X[a,v] * X[a,b % V])  Z[b,r] = argmax(r)[v] f16(X[b,v])",
};

static void check_finalists(Context *context, void *argument) {
  const char *source = format_string(
      context, "op f(X: f32[B, V], I: i32[B, V], W: f32[K]) -> (Y: f32[B, K], Z: i64[B, K]) { %s }",
      (const char *)argument);
  const int64_t typical[] = {4, 1 << 24, 20000};
  Program *program =
      rewrite_checked(context, lower_text(context, source), NULL, &(Request){.typical = typical});
  Exprs selections = selections_of(context, program);
  ck_assert_int_ge(selections.count, 2);
  EACH (selection, selections)
    ck_assert_str_ne(expr_string(context, selection_index(*selection)->symbol->extent), "V");
}

TEST_EACH(many_of_a_far_longer_row_are_sorted_alone, COUNT_OF(many_ranks)) {
  run_checked(check_finalists, (void *)many_ranks[_i]);
}

static void check_few_terms(Context *context, void *argument) {
  int count = *(const int *)argument;
  static const char *const terms[] = {"] (X[k % 3, k // 3] else (k % 4))",
                                      " if k != b] (I[b, k] else (k * 7 % 11))"};
  for (int i = 0; i < COUNT_OF(terms); i++) {
    const char *body = format_string(context, "Y[b,r] = min(r - 1)[k < %d%s  Z[b,r] = argmax(r - 1)[k < %d%s",
                                     count, terms[i], count, terms[i]);
    const char *outputs = format_string(context, "Y: f32[B, %d], Z: i64[B, %d]", count + 2, count + 2);
    ck_assert_int_eq(count_in_program(context, rewritten(context, outputs, body, 16), OP_REDUCE), 0);
  }
}

TEST_EACH(a_few_terms_are_sorted_by_exchanges, 6) {
  static const int counts[] = {0, 1, 2, 4, 9, 25};
  run_checked(check_few_terms, (void *)&counts[_i]);
}

static void check_sharing(Context *context, void *argument) {
  (void)argument;
  Program *program =
      rewritten(context, "Y: f32[B, 3], Z: i64[B, 9], M: f32[B]",
                "Y[b,r] = max(r)[v] X[b,v]  Z[b,k] = argmax(k)[u] X[b,u]  M[b] = max(6)[v] X[b,v]", 100000);
  Exprs selections = selections_of(context, program);
  ck_assert_int_eq(selections.count, 3);
  EACH (selection, selections)
    ck_assert(expr_is_integer(selection_rank(*selection)->symbol->extent, 9));
}

TEST(selections_among_the_same_terms_find_as_many) {
  run_checked(check_sharing, NULL);
}

static const char *const awkward_ranks[] = {
    "Y[b,v] = min(v // 2)[u if u <= v] X[b,u]",
    "Y[b,v] = max(v)[u if u <= v] X[b,u]",
    "Y[b,v] = min(1)[k < 3] (X[b,v + k - 1] else 0)",
    "Y[b,v] = argmin(v)[u if Keep[b,u]] 0",
    "Y[b,v] = max(v - 1)[u if Keep[b,u]] p + argmin(Kept[b])[u < V if p > 0] Kept[b]",
    "Y[b,v] = max(v)[a, u] X[a,u]",
    "Y[b,v] = sum[r < 4 if r == Kept[b]] max(r)[u] X[b,u]",
    "Y[b,v] = sum[r < 5 if r <= v + 1] max(r)[u] H[b,u]",
    "Y[b,v] = max(argmin(1)[u] W[b,u])[u] X[b,u]",
    "Y[b,v] = min(v)[u] (max(1)[a] X[a,u])",
    "Y[b,v] = max(v)[u] (X[b,u] + (Y[b - 1,u] else 0))",
    "Y[b,v] = max(b)[u] (X[b,u] + (Y[b - 1,u] else 0))",
    "Y[b,v] = max(1)[a < B, u if a < b] (X[b,u] + Y[a,u]) + sum[a < B if a < b] max(1)[u < V] Y[a,u]",
    "z[b,v] = X[b,v] + (Y[b - 1,v] else 0)  Y[b,v] = (sum[u if z[b,u] > z[b,v]] abs(W[b,u])) < p",
    "Y[b,v] = max(v // 2)[u] (X[b,u] + (Y[b - 1,u] else 0))",
};

static void check_awkward(Context *context, void *argument) {
  for (int64_t length = 16; length <= 8192; length *= 512)
    EACH (selection, selections_of(context, rewritten(context, "Y: f32[B, V]", argument, length)))
      ck_assert(expr_is_index(selection_rank(*selection)));
}

TEST_EACH(ranks_mix_with_the_rest_of_the_language, COUNT_OF(awkward_ranks)) {
  run_checked(check_awkward, (void *)awkward_ranks[_i]);
}

static const char *const comparisons[] = {
    "X[b,u] > X[b,v]",
    "X[b,u] >= X[b,v]",
    "X[b,u] < X[b,v]",
    "I[b,v] >= I[b,u]",
    "Keep[b,u] and H[b,u] > H[b,v]",
    "X[b,u] > X[b,v] or (X[b,u] == X[b,v] and u < v)",
    "L[b,u] <= L[b,v] and (L[b,u] != L[b,v] or u >= v)",
    "where(u <= v, X[b,u] <= X[b,v], X[b,u] < X[b,v])",
    "X[b,u] > W[b,v] + 0.5",
    // No threshold serves those from here on.
    "not X[b,u] <= X[b,v]",
    "X[b,u] < X[b,v] and Keep[b,v]",
    "X[b,u] == X[b,v]",
    "X[b,u] == X[b,v] and u < v",
};
enum { WITH_THRESHOLDS = 9 };

static void check_sorted(Context *context, void *argument) {
  static const char *const reductions[][2] = {{"sum", "1"},
                                              {"sum", "W[b,u]"},
                                              {"mean", "W[b,u]"},
                                              {"prod", "W[b,u]"},
                                              {"min", "X[b,u]"},
                                              {"logsumexp", "W[b,u]"},
                                              {"any", "(W[b,u] > 1)"},
                                              {"sum", "W[b,u] * H[b,v]"},
                                              {"sum", "(I[b,u] - 2) * exp(H[b,v] - W[b,u] + 1)"},
                                              {"argmax", "W[b,u]"},
                                              {"argmin", "I[b,u]"}};
  const char *condition = argument;
  bool is_equality = !strncmp(condition, "X[b,u] ==", 9);
  for (int i = 0; i < COUNT_OF(reductions) - 2 * is_equality; i++) {
    const char *body =
        format_string(context, "Y[b,v] = %s[u if %s] %s", reductions[i][0], condition, reductions[i][1]);
    Program *program = rewritten(context, "Y: f32[B, V]", body, 100000);
    ck_assert_msg(selections_of(context, program).count, "%s", body);
    // All that is left to reduce is a segment.
    ck_assert_msg(is_equality ||
                      count_in_program(context, program, OP_REDUCE) == selections_of(context, program).count,
                  "%s", program_text(context, program));
  }
}

TEST_EACH(terms_that_compare_are_sorted_and_scanned, COUNT_OF(comparisons)) {
  run_checked(check_sorted, (void *)comparisons[_i]);
}

static const char *const other_spellings[] = {
    "Y[b,v] = any[u] (X[b,u] > X[b,v] and Keep[b,u])",
    "Y[b,v] = all[u if u < v] (X[b,u] != X[b,v])",
    "Y[b,v] = all[u] (not Keep[b,u] or X[b,u] <= W[b,v])",
    "Y[b,v] = mean[u if Keep[b,u]] (X[b,u] <= X[b,v])",
    "Y[b,v] = sum[u if u < v and I[b,u] == I[b,v]] 1",
    "Y[b,v] = sum[u if Keep[b,u] and I[b,u] == L[b,v]] L[b,u]",
    "Y[b,v] = any[u if u > v] (I[b,u] == I[b,v])",
    "Y[b,v] = sum[u, w if Keep[b,u] and X[b,u] > W[b,w]] H[b,u]",
    "Y[b,v] = max[u, w if X[b,u] < X[b,w]] W[b,u]",
    "Y[b,v] = mean[u, w if Keep[b,u] and not Keep[b,w]] (X[b,u] > X[b,w])",
    "Y[b,v] = mean[u, w if Keep[b,u] and I[b,u] < I[b,w]] W[b,w]",
    "id[b, r < V] = argmax(r)[v] X[b,v]  Y[b,v] = any[r if id[b,r] == v] Keep[b,r]",
    "id[b, r < V] = argmax(r)[v] X[b,v]  Y[b,v] = all[r] (id[b,r] != v or r > Kept[b])",
    "Y[b,v] = sum[r if L[b,r] == v and (sum[q if q < r] I[b,q]) < 3] W[b,r]",
};

static void check_no_pairs(Context *context, void *argument) {
  Program *program = rewritten(context, "Y: f32[B, V]", argument, 100000);
  EACH (definition, program->definitions) {
    Expr *parts[] = {(*definition)->value, (*definition)->condition};
    for (int i = 0; i < 1 + ((*definition)->targets.count > 0); i++) {
      EACH (node, nodes_of_op(context, parts[i], OP_REDUCE))
        ck_assert_msg(is_selection(*node) || (*node)->free.count + reduce_indices(*node).count <= 2, "%s",
                      program_text(context, program));
    }
  }
}

TEST_EACH(other_spellings_visit_no_pairs_of_terms_either, COUNT_OF(other_spellings)) {
  run_checked(check_no_pairs, (void *)other_spellings[_i]);
}

static void check_threshold(Context *context, void *argument) {
  static const char *const tests[][2] = {{"abs(W[b,u])", "s[b,v] < p"},
                                         {"W[b,u] ** 2", "s[b,v] >= p"},
                                         {"abs(W[b,u])", "3 - s[b,v] / 2 >= p"},
                                         {"1", "s[b,v] < Kept[b]"},
                                         {"1", "s[b,v] > 2"},
                                         {"Keep[b,u]", "s[b,v] <= p"}};
  for (int i = 0; i < COUNT_OF(tests); i++) {
    const char *body = format_string(context, "s[b,v] = sum[u if %s] %s  Y[b,v] = %s", (const char *)argument,
                                     tests[i][0], tests[i][1]);
    Program *program = rewritten(context, "Y: bool[B, V]", body, 8192);
    ck_assert_msg(!has_text(context, program, "rank < V"), "%s", body);
    ck_assert_msg(has_text(context, program, ".cut"), "%s", body);
  }
}

TEST_EACH(a_sum_that_is_only_compared_needs_no_sort, WITH_THRESHOLDS) {
  run_checked(check_threshold, (void *)comparisons[_i]);
}

static void check_own_weights(Context *context, void *argument) {
  static const char *const tests[] = {"< p", ">= p"};
  for (int i = 0; i < COUNT_OF(tests); i++) {
    const char *body =
        format_string(context, "Y[b,v] = (sum[u if %s] X[b,u]) %s", (const char *)argument, tests[i]);
    ck_assert(!selections_of(context, rewritten(context, "Y: bool[B, V]", body, 8192)).count);
  }
}

TEST_EACH(keys_of_either_sign_can_be_their_own_weights, 4) {
  static const int of_x[] = {0, 1, 2, 5};
  run_checked(check_own_weights, (void *)comparisons[of_x[_i]]);
}

static void check_choices(Context *context, void *argument) {
  (void)argument;
  const char *compared = "S[b,v] = sum[u if X[b,u] > X[b,v]] abs(W[b,u])  Y[b,v] = S[b,v] < p";
  ck_assert(!has_text(context, rewritten(context, "S: f32[B, V], Y: bool[B, V]", compared, 100000), ".cut"));
  Program *of_short_rows = rewritten(context, "Y: bool[B, V]", compared, 32);
  ck_assert_int_eq(of_short_rows->definitions.count, 2);
  const char *any_sign = "Y[b,v] = (sum[u if X[b,u] > X[b,v]] W[b,u]) < p";
  ck_assert(!has_text(context, rewritten(context, "Y: bool[B, V]", any_sign, 100000), ".cut"));
}

TEST(a_threshold_needs_long_rows_and_a_monotone_sum_that_nothing_else_reads) {
  run_checked(check_choices, NULL);
}

static const char *const counts[] = {
    "sum[u] (X[b,u] > X[b,v] or X[b,u] == X[b,v] and u < v)",
    "sum[u if X[b,u] < X[b,v] or X[b,v] == X[b,u] and u > v] 1",
    "sum[u] (I[b,u] > I[b,v] or I[b,u] == I[b,v] and u <= v)",
    "sum[u] (H[b,u] > H[b,v] or H[b,u] == H[b,v] and v <= u)",
    "sum[u] (X[b,u] > X[b,v])",
    "sum[u] (I[b,u] < I[b,v])",
};

static void check_counted(Context *context, void *argument) {
  static const char *const readers[] = {
      "sum[v if rank[b,v] == r] v",
      "sum[v] (rank[b,v] + 1 == r) * W[b,v] * (r + 2)",
      "min[v if r == rank[b,v] and Keep[b,v]] X[b,v]",
      "all[v if rank[b,v] == 2 * r] Keep[b,v]",
      "sum[v, s < 2 if rank[b,v] == r + s] I[b,v]",
      "mean[v if rank[b,v] == r] W[b,v]",
      "argmax[v] (rank[b,v] == r)",
  };
  for (int i = 0; i < COUNT_OF(readers); i++) {
    const char *body =
        format_string(context, "rank[b,v] = %s  Y[b,r] = %s", (const char *)argument, readers[i]);
    Program *program = rewritten(context, "Y: f32[B, 4]", body, 2048);
    ck_assert_msg(selections_of(context, program).count, "%s", body);
    EACH (selection, selections_of(context, program))
      ck_assert_msg(selection_rank(*selection)->symbol->extent->op == OP_CONSTANT, "%s sorts all", body);
  }
}

TEST_EACH(a_count_of_greater_terms_that_must_be_small_is_a_selection, COUNT_OF(counts)) {
  run_checked(check_counted, (void *)counts[_i]);
}

static void check_counted_among_some(Context *context, void *argument) {
  (void)argument;
  const char *rank = "rank[b,v] = sum[u if Keep[b,u]] (X[b,u] > X[b,v] or X[b,u] == X[b,v] and u < v)";
  for (int keeps = 0; keeps < 2; keeps++) {
    const char *body = format_string(context, "%s  Y[b,r] = sum[v if rank[b,v] == r%s] v", rank,
                                     keeps ? " and Keep[b,v]" : "");
    ck_assert_int_eq(has_text(context, rewritten(context, "Y: f32[B, 4]", body, 128), ".ranked"), keeps);
  }
}

TEST(a_term_that_is_not_counted_shares_its_rank) {
  run_checked(check_counted_among_some, NULL);
}
