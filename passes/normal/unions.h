// The values of an index that a condition lets in, as a few ranges: `j < 4 or i - 9 < j <= i` gives two.
#ifndef TESSEL_PASSES_NORMAL_UNIONS_H
#define TESSEL_PASSES_NORMAL_UNIONS_H

#include "ir/index/algebra.h"

typedef struct {
  Expr *first, *end; // from 0 to the index's extent, in either order
} IndexRange;

typedef struct {
  VECTOR(IndexRange) ranges; // they may overlap
  bool is_exact;             // else they have more values than the condition lets in
} Union;

// For a disjunction that leaves out some values of the index; else it has no ranges.
Union union_of(Context *context, const Facts *facts, Expr *index, Expr *condition);

#endif
