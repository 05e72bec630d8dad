// One op with arguments in host memory, made from --in, --size and --seed: what run, bench and tune launch.
#ifndef TESSEL_CLI_WORKLOAD_H
#define TESSEL_CLI_WORKLOAD_H

#include "cli/array.h"
#include "cli/command.h"

typedef struct {
  const tsl_source *source;
  tsl_options *options; // scheduling for these arguments, unless --typical says otherwise
  const tsl_module *signature;
  const int64_t *sizes;
  // If an input or a flag gives the leading axes: as the arguments have them, and as the signature does.
  bool has_leading_shape;
  tsl_shape leading, walked;
  int count;               // of parameters
  Array **arrays;          // one for each parameter; NULL for a scalar
  tsl_argument *arguments; // point into the arrays
} Workload;

// The arguments have passed the op's checks. Outputs are zeroed.
Workload workload_create(Invocation *call);
// More options like its own.
tsl_options *workload_options(Invocation *call, const Workload *workload);
// The same inputs, with new outputs.
Workload workload_with_new_outputs(Context *context, const Workload *workload);

const tsl_parameter *workload_parameter(const Workload *workload, int index);
// An updated input is both.
bool workload_is_input(const Workload *workload, int index);
bool workload_is_output(const Workload *workload, int index);
// The index of an output (or else of an input or scalar). Fails with the names there are.
int workload_find(Invocation *call, const Workload *workload, const char *name, bool is_output);

// Finds the leading axes from the inputs given, else from the flags. It compiles another signature if their
// strides need more axes than one.
void find_leading_shape(Invocation *call, Workload *workload);
// The first parameter that has leading axes, or NULL.
const tsl_parameter *first_leading_parameter(const Workload *workload);
// One value for each size of the signature, from the arrays that are not NULL and from the flags.
int64_t *solve_given_sizes(Invocation *call, const Workload *workload);

#endif
