// Finds the sums that are contractions: those whose factors fall into two sides, each with indices of its
// own.
#ifndef TESSEL_PASSES_TILE_CONTRACTION_H
#define TESSEL_PASSES_TILE_CONTRACTION_H

#include "ir/nest.h"
#include "passes/setting.h"

// Side 0 gives the rows of a dot, which tensor cores can take from registers; side 1 gives the columns.
typedef struct {
  Expr *sides[2];
  Exprs own[2], batch;
  Type types[2]; // that the sides may be held in
  Type sum_type; // of the accumulator
  bool suits_tensor_cores;
  bool is_chained; // side 0 is computed from another sum, so the sides should not be swapped
} Contraction;

// Returns NULL for any other reduction. Each conjunct of the condition depends on the indices of one side
// only.
Contraction *contraction_of(const Setting *setting, const Nest *nest, Expr *reduction);
Contraction contraction_swapped(const Contraction *contraction);

#endif
