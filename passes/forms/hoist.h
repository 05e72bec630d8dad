// Moves out of a contraction the factors that change only from block to block of its summed index, such as
// the scales of quantised operands. What stays can then reach the tensor cores as it lies in memory:
//
//   sum[k] X[i,k] * W[j,k] * S[j, k // 128]  =  sum[g] S[j,g] * sum[r < 128] X[i, 128 g + r] * W[j, 128 g +
//   r]
//
// Where two bytes are all that stays, they are summed as integers, and the widening moves out too.
#ifndef TESSEL_PASSES_FORMS_HOIST_H
#define TESSEL_PASSES_FORMS_HOIST_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"

// Needs a nest in normal form. The new indices are named "<name>_outer" and "<name>_inner". Returns NULL if
// nothing can move.
Nest *hoist_nest(const Setting *setting, const Nest *nest);

#endif
