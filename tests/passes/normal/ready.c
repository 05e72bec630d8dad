// Which reductions a scope can evaluate, and what it costs to find them.
#include "passes/normal/ready.h"
#include "tests/harness/harness.h"

enum { LENGTH = 16 };

static bool count_question(void *questions, Expr *e) {
  (void)e;
  ++*(int *)questions;
  return false;
}

// Each link takes from a row its maximum, and so reads the link before both inside a reduction and outside.
TEST(a_chain_of_reductions_is_searched_in_linear_time) {
  Context *context = context_create();
  Expr *extent = expr_integer(context, 100), *row = expr_index(context, "i", extent);
  Expr *value = row, *links[LENGTH];
  for (int k = 0; k < LENGTH; k++) {
    Expr *column = expr_index(context, "j", extent);
    links[k] = expr_reduce(context, REDUCE_MAX, (Exprs){&column, 1, 1}, expr_bool(context, true),
                           expr_multiply(context, value, column));
    value = expr_subtract(context, value, links[k]);
  }
  int questions = 0;
  ScopeFacts scope = {count_question, NULL, &questions};
  Exprs found = ready_reductions(context, (Exprs){&value, 1, 1}, (Exprs){0}, scope);
  ck_assert_int_eq(found.count, LENGTH);
  for (int k = 0; k < LENGTH; k++)
    ck_assert_int_ge(exprs_find(found, links[k]), 0);
  ck_assert_int_le(questions, 10 * LENGTH);
  ck_assert_int_eq(ready_reductions(context, (Exprs){&value, 1, 1}, (Exprs){&row, 1, 1}, scope).count, 0);
  context_destroy(context);
}
