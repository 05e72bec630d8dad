// What the builders simplify, and what the index algebra can and cannot prove.
#include "ir/index/algebra.h"
#include "tests/ir/fixture.h"

typedef struct {
  const char *binders, *facts, *given, *want;
} Case;

// With no facts, the builders alone must get there.
static const Case simplifications[] = {
    {"t < N, l < 128", NULL, "(128 * t + l) // 128", "t"},
    {"t < N, l < 128", NULL, "(128 * t + l) % 128", "l"},
    {"t < N, l < 16", NULL, "(16 * t + l) // 128", "t // 8"},
    {"t < N, l < 16", NULL, "(16 * t + l) % 128", "l + 16 * (t % 8)"},
    {"g < G, r < H // G", NULL, "(g * (H // G) + r) // (H // G)", "g"},
    {"g < G, r < S", NULL, "(g * S + r) % S", "r"},
    {"y < M, x < max(N - 2, 0)", NULL, "(y * (N - 2) + x) // (N - 2)", "y"},
    {"i < N", NULL, "i // 4 // 8", "i // 32"},
    {"i < N", NULL, "i % 32 % 8", "i % 8"},
    {"i < N", NULL, "i // 8 * 8 + i % 8", "i"},
    {"j < C * S", NULL, "j // S * S + j % S", "j"},
    {"i < N", NULL, "(i >> 3) + (i & 7)", "i // 8 + i % 8"},
    {"i < N", NULL, "i < N", "true"},
    {"i < N", NULL, "N <= i", "false"},
    {"i < N", NULL, "2 * i == 2 * N + 1", "false"},
    {"i < N", NULL, "min(i, N - 1) + max(i, 0)", "2 * i"},
    {"i < N, j < M", NULL, "not (i < j)", "j <= i"},
    {"i < N, j < M", NULL, "i * M + j < N * M", "true"},
    {"j < C * S", NULL, "j // S < C and j % S < S", "true"},
    {"y < max(N - 2, 0), r < 3", NULL, "y + r < N", "true"},
    {"i < N", NULL, "(i + 1) * (i - 1) - i * i", "-1"},
    {"i < N", NULL, "X[i] * 1 + 0", "X[i]"},
    {"i < N", NULL, "where(1 < 2, X[i], 3)", "X[i]"},
    {"i < N", NULL, "bf16(B[i]) + bf16(bf16(X[i]))", "B[i] + bf16(X[i])"},
    {"i < N", NULL, "i32(I[i]) < 2147483648", "true"},
    {"", NULL, "0.1 + 0.2", "0.30000000000000004"},
    {"", NULL, "9223372036854775807 + 1", "-9223372036854775808"},
    {"", "N % 8 == 0", "(N + 7) // 8 + N % 4", "N // 8"},
    {"i < N", "N <= 64", "min(i, 100) + i // 64", "i"},
    {"i < N", "X[i] < 1.0", "where(X[i] < 1.0, 1, 2)", "1"},
    {"i < N", "i < 4", "sum[i < N if i < 4] (X[i])", "sum[i < N if i < 4] (X[i])"},
};

static Facts *facts_of(Parser *scope, const char *text) {
  Facts *facts = text ? facts_create(scope->context, NULL) : NULL;
  if (text)
    facts_assume(scope->context, facts, read_expr(scope, text));
  return facts;
}

static void check_simplification(Context *context, void *argument) {
  const Case *test = argument;
  Parser *scope = scope_with(context, test->binders);
  Expr *e = read_expr(scope, test->given);
  if (test->facts)
    e = simplify(context, facts_of(scope, test->facts), e);
  ck_assert_msg(e == read_expr(scope, test->want), "%s gave %s", test->given, expr_string(context, e));
}

TEST_EACH(simplifies, COUNT_OF(simplifications)) {
  succeeds(check_simplification, &simplifications[_i]);
}

static const Case proofs[] = {
    {"t < (N + 127) // 128, l < 128", "N % 128 == 0", "128 * t + l < N", "yes"},
    {"l < 128, t < (N + 127) // 128", "N % 256 == 0", "128 * t + l < N", "yes"},
    {"l < 176, t < (N + 175) // 176", "N == 176 * C", "176 * t + l < N", "yes"},
    {"t < (128 * C + 63) // 64, l < 64", NULL, "64 * t + l < 128 * C", "yes"},
    {"t < (N + 127) // 128", NULL, "128 * t < N", "yes"},
    {"t < N // 128, l < 128", NULL, "128 * t + l < N", "yes"},
    {"t < N, l < 8", "N % 8 == 0 and 8 * t < N", "8 * t + l < N", "yes"},
    {"l < 128, t < N", "128 * t + 128 <= N", "128 * t + l < N", "yes"},
    {"t < (N + 127) // 128, l < 128", "N % 64 == 0", "128 * t + l < N", "no"},
    {"h < H", "H % G == 0", "h // (H // G) < G", "yes"},
    {"h < H", "H % G == 0", "h % (H // G) < H // G", "yes"},
    {"g < G, r < H // G", NULL, "g * (H // G) + r < H", "yes"},
    {"h < H", NULL, "h // (H // G) < G", "no"},
    {"c < N", "N % 8 == 0", "c // (N // 8) < 8", "yes"},
    {"i < N", "N <= 128 * C", "i // 128 < C", "yes"},
    {"i < N", NULL, "i % S < S", "no"},
    {"i < M, j < N, k < N", "j <= i and k < j", "k + 1 <= i", "yes"},
    {"i < M, j < N", "j <= i + N - M", "j < i", "no"},
    {"y < (N + 1) // 2", NULL, "2 * y < N", "yes"},
    {"y < max((N - S) // 2 + 1, 0), r < S", NULL, "2 * y + r < N", "yes"},
    {"d < 2 * C", "not (d < C)", "0 <= d - C and d - C < C", "yes"},
    {"i < N", "i != 0", "0 <= i - 1", "yes"},
    {"i < N", NULL, "i < 3 or 2 < i", "yes"},
    {"i < N, j < M", "j < I[i] and I[i] <= C", "j < C", "yes"},
    {"i < N", "(2 * stride) % 16 == 0", "(i * stride) % 8 == 0", "yes"},
    // These hold for whole numbers, but not for ones that wrap.
    {"i < N", NULL, "L[i] < L[i] + 1", "no"},
    {"i < N", NULL, "(4 * L[i]) // 4 == L[i]", "no"},
    {"i < N", NULL, "(3 * L[i]) % 3 == 0", "no"},
    {"i < N", NULL, "0 <= i * 6364136223846793005", "no"},
    {"i < N", NULL, "0 <= i * i * i * i", "no"},
};

static void check_proof(Context *context, void *argument) {
  const Case *test = argument;
  Parser *scope = scope_with(context, test->binders);
  bool proved = proves(context, facts_of(scope, test->facts), read_expr(scope, test->given));
  ck_assert_msg(proved == (test->want[0] == 'y'), "%s: wanted %s", test->given, test->want);
}

TEST_EACH(proves_what_holds, COUNT_OF(proofs)) {
  succeeds(check_proof, &proofs[_i]);
}

static const Case ranges[] = {
    {"t < (N + 127) // 128, l < 128", "N <= 4096", "128 * t + l", "0..4095 by 1"},
    {"i < N", "N <= 4096", "N - i", "1..4096 by 1"},
    {"i < N, j < M", "N * M <= 1000000", "i * M + j", "0..999999 by 1"},
    {"i < N", "N <= 100 and 0 <= stride and stride <= 1000 and stride % 8 == 0", "2 * i * stride",
     "0..198000 by 16"},
    {"i < N", "0 <= I[i] and I[i] < M and M <= 50", "I[i]", "0..49 by 1"},
    {"i < N", NULL, "((I[i] >> 4) & 15) - 8", "-8..7 by 1"},
    {"i < N", NULL, "4 * (i % 8) + 64", "64..92 by 4"},
    {"", NULL, "0", "0..0 by 1073741824"},
};

static void check_range(Context *context, void *argument) {
  const Case *test = argument;
  Parser *scope = scope_with(context, test->binders);
  Facts *facts = facts_of(scope, test->facts);
  Expr *e = read_expr(scope, test->given);
  Range range = range_of(context, facts, e);
  ck_assert_str_eq(format_string(context, "%lld..%lld by %lld", (long long)range.low, (long long)range.high,
                                 (long long)known_multiple(context, facts, e)),
                   test->want);
}

TEST_EACH(ranges_are_tight, COUNT_OF(ranges)) {
  succeeds(check_range, &ranges[_i]);
}

static void check_copied_facts(Context *context, void *argument) {
  (void)argument;
  Parser *scope = scope_with(context, "");
  Expr *size = read_expr(scope, "N");
  Facts *base = facts_of(scope, "N <= 100"), *copy = facts_create(context, base);
  ck_assert_int_eq(range_of(context, copy, size).high, 100);
  facts_assume(context, copy, read_expr(scope, "N <= 10"));
  facts_assume(context, base, read_expr(scope, "N <= 50"));
  ck_assert_int_eq(range_of(context, copy, size).high, 10);
  ck_assert_int_eq(range_of(context, base, size).high, 50);
}

TEST(copied_facts_grow_apart) {
  succeeds(check_copied_facts, NULL);
}
