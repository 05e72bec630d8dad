// Ranges whose ends are read from memory, seen from a point that may lie in them. In
//
//   sum[r if Ptr[r] <= z < Ptr[r + 1]] dY[r]
//
// z is the position, and the r whose range holds it is its owner. Usual data give a position at most one.
#ifndef TESSEL_PASSES_NORMAL_OWNERS_H
#define TESSEL_PASSES_NORMAL_OWNERS_H

#include "ir/loop/request.h"

// begin <= position < end, and the rest of a condition.
typedef struct {
  Expr *owner, *position; // indices
  Expr *begin, *end;      // they use the owner and not the position, and are far from wrapping
  Exprs rest;
} Ownership;

// Finds such a range among the conjuncts, for one of `owners`. A position that is not among those is
// preferred.
bool read_ownership(Context *context, Exprs conjuncts, Exprs owners, Ownership *ownership);
// Whether each range begins where the one before it ends, whatever the data.
bool ranges_adjoin(Context *context, const Ownership *ownership);
// Whether so many rows of a product, in so many groups, gain by tiles that each lie in one (forms/ragged.c).
bool suits_ragged_tiles(double rows, double groups);
// Whether the owner selects one operand of a contraction in `reduction`, and typically has enough positions
// for tiles of their own. `definitions` is by tensor, and may be NULL; the term is followed into those.
bool owns_rows_of_a_product(Context *context, const Typical *typical, const Table *definitions,
                            const Ownership *ownership, Expr *reduction);

// A bound that leaves the index no value where `is_usual`, a read of an intermediate, holds. The cost model
// takes such a loop to be empty.
Expr *only_as_exception(Context *context, Expr *index, Expr *is_usual);
// Whether the end of a loop comes from such a bound.
bool holds_exceptional_end(Context *context, Expr *end);
// The index that a reduction bounds so, or NULL.
Expr *exceptional_index(Context *context, const Expr *reduction);

#endif
