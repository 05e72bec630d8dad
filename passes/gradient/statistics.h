// Makes outputs of the small reductions that an op's gradient reads, such as each row's mean. A logsumexp
// becomes two, its maximum and its logarithm (see logsumexp.h).
//
// A gradient reads its op's outputs instead of computing them again. So the gradient of the result skips the
// passes over the data that those reductions took, for memory that is small beside an argument's.
#ifndef TESSEL_PASSES_GRADIENT_STATISTICS_H
#define TESSEL_PASSES_GRADIENT_STATISTICS_H

#include "ir/loop/program.h"

// Appends outputs to `program`, which is as the frontend lowers it for a gradient. `twin` is the same op
// lowered again, and is used up.
void save_statistics(Context *context, Program *program, Program *twin);

#endif
