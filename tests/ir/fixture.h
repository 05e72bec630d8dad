// Expressions for tests, written as IR text.
#ifndef TESSEL_TESTS_IR_FIXTURE_H
#define TESSEL_TESTS_IR_FIXTURE_H

#include "ir/expr/parse.h"
#include "tests/harness/harness.h"

// Runs `work`, and fails the test with the diagnostics unless it succeeds.
void succeeds(void (*work)(Context *, void *), const void *argument);
// Runs `work`, and fails the test unless it ends in a user's error that holds `words`.
void is_refused(void (*work)(Context *, void *), const void *argument, const char *words);
const Source *source_of(Context *context, const char *text);

// Knows the sizes N, M, H, G, C, S; X: f32[N], B: bf16[N], I: i32[N], L: i64[N]; a stride `stride`; and the
// indices given as `i < N, j < M`.
Parser *scope_with(Context *context, const char *binders);
Expr *read_expr(Parser *scope, const char *text);

#endif
