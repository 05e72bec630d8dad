// Plans a program's fusion and runs the nests on the reference evaluator, beside the program itself.
#ifndef TESSEL_TESTS_FUSION_TRIAL_H
#define TESSEL_TESTS_FUSION_TRIAL_H

#include "ir/eval/eval.h"
#include "passes/fuse/fusion.h"
#include "passes/normal/fold.h"

typedef struct {
  const char *source; // a path, or TSL text
  const char *op;
  const char *fixed, *typical, *sizes; // as "M=3 N=65"; sizes that are left out are 5
  const char *schedule, *disabled;
  bool counts_kernels; // the cost model sees nothing else, and so would fuse all that it may
} Setting;

typedef struct {
  Context *context;
  Setting setting;
  Program *written, *program; // before and after the program-level rewrites
  Typical typical;
  FusionPlan plan;
  int estimates; // calls of the cost model
  HostTensor *arguments;
} Trial;

// The plan comes from a rough model of a GPU, so that these tests do not follow the scheduler's tuning.
// Inputs are seeded random.
Trial *trial_start(Setting setting);
// The diagnostics of a setting that must be refused.
const char *trial_refusal(Setting setting);
// Repeats `values` to fill an input.
void trial_fill(Trial *trial, const char *input, const double *values, int count);
// Fails the test unless the nests give the program's outputs.
void trial_check(Trial *trial, Nests nests);
// The same for the plan as it is, centred, and split in several ways along each index.
void trial_check_all_forms(Trial *trial);

// Fails the test unless each fold gives its results when its points come in `steps` seeded subsets, and when
// two lanes each repair their own partial sums.
void trial_check_steps(Trial *trial, int steps, int seed);

// The folds of the reductions that need only their write's indices, with every index looped.
Folds trial_folds(Trial *trial, int nest);
double trial_workspace(Trial *trial);
int count_nodes(Context *context, const Nest *nest, Op op);
const char *nests_string(Context *context, Nests nests);

#endif
