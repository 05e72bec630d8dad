// Which indices can be told from the values of some subscripts. Those of `Cache[b, Pos[b] + t, Id[n]]` give
// b, and then t, but not n: two points that differ in b or t never meet one element.
#ifndef TESSEL_IR_INDEX_INJECTIVE_H
#define TESSEL_IR_INDEX_INJECTIVE_H

#include "ir/index/algebra.h"

// Those of `indices` in which two points with equal subscripts might differ. Any other symbol counts as the
// same for both points.
Exprs ambiguous_indices(Context *context, const Facts *facts, Exprs subscripts, Exprs indices);

#endif
