// Checks a rewrite against the reference evaluator.
#ifndef TESSEL_TESTS_REWRITES_CHECK_H
#define TESSEL_TESTS_REWRITES_CHECK_H

#include "passes/simplify/rewrites.h"

// Runs `work`, and fails the test with the diagnostics unless it succeeds.
void run_checked(void (*work)(Context *, void *), void *argument);
const char *program_text(Context *context, const Program *program);
// Lowers the only op of some TSL.
Program *lower_text(Context *context, const char *source);
// Runs the named pass, or all if `name` is NULL, on a copy of the program. Checks that the result is valid,
// parses back to its own text, and gives the same values at small random sizes, also with infinities and NaN.
Program *rewrite_checked(Context *context, const Program *program, const char *name, const Request *request);
int count_in_program(Context *context, const Program *program, Op op);

#endif
