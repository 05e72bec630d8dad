// Sharing, substitution, printing and the limits of expressions.
#include "ir/index/algebra.h"
#include "tests/ir/fixture.h"

#include <string.h>

static void check_sharing(Context *context, void *argument) {
  (void)argument;
  Parser *scope = scope_with(context, "i < N");
  ck_assert_ptr_eq(read_expr(scope, "X[i] * B[i]"), read_expr(scope, "B[i] * X[i]"));
  ck_assert_ptr_ne(read_expr(scope, "X[i] + B[i] + X[0]"), read_expr(scope, "X[i] + (B[i] + X[0])"));
  ck_assert_ptr_ne(read_expr(scope, "0 < i and X[i - 1] < 0"), read_expr(scope, "X[i - 1] < 0 and 0 < i"));
  ck_assert_ptr_ne(read_expr(scope, "not (X[i] < 1)"), read_expr(scope, "1 <= X[i]"));
  ck_assert_int_eq(read_expr(scope, "X[i] * 0")->op, OP_MULTIPLY);
  ck_assert_int_eq(read_expr(scope, "f16(B[i])")->op, OP_CAST);
}

TEST(only_what_is_equal_is_shared) {
  succeeds(check_sharing, NULL);
}

static void check_binders(Context *context, void *argument) {
  (void)argument;
  Parser *scope = scope_with(context, "i < N, j < N");
  Expr *i = read_expr(scope, "i"), *j = read_expr(scope, "j"),
       *sum = read_expr(scope, "sum[j < N] (X[j] * X[i])");
  ck_assert_ptr_eq(expr_replace(context, sum, j, i), sum);
  ck_assert_ptr_eq(expr_replace(context, sum, read_expr(scope, "X[j]"), expr_float(context, 1)), sum);

  Expr *renamed = expr_replace(context, sum, i, j);
  ck_assert(expr_uses(renamed, j));
  ck_assert_int_eq(reduce_term(renamed)->free.count, 2);

  Expr *fixed = expr_replace(context, sum, read_expr(scope, "N"), expr_integer(context, 5));
  ck_assert(expr_is_integer(reduce_indices(fixed).items[0]->symbol->extent, 5));

  Expr *pair[] = {i, j}, *swapped[] = {j, i};
  Expr *both =
      expr_substitute(context, read_expr(scope, "X[i] - X[j]"), (Exprs){pair, 2, 2}, (Exprs){swapped, 2, 2});
  ck_assert_ptr_eq(both, read_expr(scope, "X[j] - X[i]"));
}

TEST(substitution_respects_binders) {
  succeeds(check_binders, NULL);
}

// Each level uses the one below twice, so as a tree this has 2^levels nodes.
static Expr *doubling_chain(Context *context, Expr *e, int levels) {
  for (int level = 0; level < levels; level++)
    e = expr_binary(context, e->kind == KIND_FLOAT ? OP_SUBTRACT : OP_BIT_XOR,
                    expr_multiply(context, e, expr_integer(context, 3)), e);
  return e;
}

static void check_deep(Context *context, void *argument) {
  (void)argument;
  Parser *scope = scope_with(context, "i < N, j < N");
  const char *const seeds[][2] = {{"X[i]", "X[j]"}, {"I[i]", "I[j]"}};
  for (int k = 0; k < COUNT_OF(seeds); k++) {
    int levels = MAX_EXPR_DEPTH / 2 - 2;
    Expr *e = doubling_chain(context, read_expr(scope, seeds[k][0]), levels);
    Expr *moved = expr_replace(context, e, read_expr(scope, "i"), read_expr(scope, "j"));
    ck_assert_ptr_eq(moved, doubling_chain(context, read_expr(scope, seeds[k][1]), levels));
    ck_assert_ptr_eq(simplify(context, NULL, e), e);
    ck_assert_uint_lt(strlen(expr_string(context, e)), 40 * (size_t)levels);
  }
  Expr *e = doubling_chain(context, read_expr(scope, "X[i]"), 200);
  ck_assert_ptr_eq(read_expr(scope, expr_string(context, e)), e);
}

TEST(deep_and_shared_expressions_cost_their_nodes) {
  succeeds(check_deep, NULL);
}

static void build_too_deep(Context *context, void *argument) {
  (void)argument;
  doubling_chain(context, read_expr(scope_with(context, ""), "X[0]"), MAX_EXPR_DEPTH);
}

TEST(too_deep_an_expression_is_refused) {
  is_refused(build_too_deep, NULL, "more than 10000 operations deep");
}

static void check_large_polynomials(Context *context, void *argument) {
  (void)argument;
  Parser *scope = scope_with(context, "");
  Expr *size = read_expr(scope, "N"), *e = size;
  uint64_t value = 3;
  for (uint64_t round = 0; round < 200; round++) {
    e = expr_add(context, expr_multiply(context, e, e),
                 expr_binary(context, OP_FLOOR_DIVIDE, size, expr_integer(context, (int64_t)round + 1)));
    value = value * value + 3 / (round + 1);
  }
  ck_assert(expr_is_integer(expr_replace(context, e, size, expr_integer(context, 3)), (int64_t)value));
}

TEST(polynomials_do_not_explode) {
  succeeds(check_large_polynomials, NULL);
}
