// Finds the sums that are contractions: those whose factors fall into two sides, each with indices of its
// own.
#ifndef TESSEL_PASSES_TILE_CONTRACTION_H
#define TESSEL_PASSES_TILE_CONTRACTION_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"

// Side 0 gives the rows of a dot, which tensor cores can take from registers; side 1 gives the columns.
typedef struct {
  Expr *sides[2];
  Exprs own[2], batch;
  Type types[2]; // that the sides may be held in
  // The side goes to f16 although its range is not known, so each row along the sum is first scaled by a
  // power of two that brings its largest value near the top of f16's range.
  bool is_scaled[2];
  // Where the side goes to f16 and is an exponential that peaks at 1: that exponential, else NULL. It needs
  // no search for its scale.
  Expr *peaks[2];
  Type sum_type; // of the accumulator
  int run;       // the most terms that the tensor cores may sum before the accumulator takes them; 0 for all
  Expr *guard;   // what `sum_type` needs of the sizes, or NULL
  bool suits_tensor_cores;
  bool is_chained; // side 0 is computed from another sum, so the sides should not be swapped
} Contraction;

// Returns NULL for any other node. Each conjunct of the condition depends on the indices of one side only.
Contraction *contraction_of(const Setting *setting, const Nest *nest, Expr *reduction);
void swap_sides(Contraction *contraction);
// What the contractions of a nest need of the sizes.
Expr *contractions_guard(const Setting *setting, const Nest *nest);

// dot_types.c
// Needs the sides. Sets `types`, `is_scaled`, `peaks`, `sum_type`, `run`, `guard` and `suits_tensor_cores`.
void choose_dot_types(const Setting *setting, Expr *reduction, Contraction *contraction);
// DotShape.run for one dot of the contraction, which sums `depth` terms, in a loop or alone.
int promoted_run(const Contraction *contraction, int depth, bool is_looped);
// Those that a side must have, if it is to be zeroed where a test of the reduction fails. It need not have a
// summed index that only the condition uses, since a dot takes one value of that at a time.
Exprs indices_to_mask(Context *context, const Expr *reduction, const Expr *test);

#endif
