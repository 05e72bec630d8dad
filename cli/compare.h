// Whether two results of one op agree, to the accuracy that the language promises for its types.
#ifndef TESSEL_CLI_COMPARE_H
#define TESSEL_CLI_COMPARE_H

#include "cli/workload.h"

typedef struct {
  const char *fault;     // how `got` is wrong, or NULL
  double relative_error; // root mean square, over that of the wanted values
} Comparison;

// That of the narrowest float among the op's parameters.
double workload_tolerance(const Invocation *call, const Workload *workload);
// Integers must be equal, and floats not finite in the same places. Errors count against the size of the
// wanted values, so zeros never pass.
Comparison compare_arrays(Context *context, const Array *got, const Array *want, double tolerance);

#endif
