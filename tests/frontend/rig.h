// Lowers source text and runs it on the reference evaluator, with every tensor held as doubles.
#ifndef TESSEL_TESTS_FRONTEND_RIG_H
#define TESSEL_TESTS_FRONTEND_RIG_H

#include "frontend/frontend.h"
#include "ir/eval/eval.h"
#include "tests/harness/harness.h"

// A fresh context for the test, which is freed when it ends.
Context *test_context(void);
// These fail the test if the source is refused. Imports are found in examples/.
Unit *load_source(Context *context, const char *source);
// `choices` is like "T=f16 N=4".
Program *lower_source(Context *context, const char *source, const char *op, const char *choices);
// The diagnostics of checking every op, or with `op` of lowering that one; fails the test if there are none.
const char *refusal_of(Context *context, const char *source, const char *op, const char *choices);
void expect_words(const char *text, const char *words);

// Random values: floats from 0.25 to 1.25 or their negatives, integers from 0 to 2. Sizes are given as in
// "N=3 M=4", and are otherwise 3. Inputs that `earlier` has too, as inputs or outputs, are shared with it.
typedef struct {
  const Program *program;
  HostTensor *arguments;
} Run;
Run prepare_run(Context *context, const Program *program, const char *sizes, const Run *earlier);
void evaluate_run(Context *context, Run run);
HostTensor *argument_named(Run run, const char *name);
double element(const HostTensor *tensor, int64_t position);
void set_element(const HostTensor *tensor, int64_t position, double value);

// Prints the program as TSL, and expects that to give the outputs that `run` holds.
void expect_same_after_printing(Context *context, Run run, const char *sizes);

#endif
