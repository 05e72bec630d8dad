// Adds what the tensor cores summed in registers of their own to a dot's target (DotShape.run).
#ifndef TESSEL_CODEGEN_PROMOTE_H
#define TESSEL_CODEGEN_PROMOTE_H

#include "codegen/generator.h"

typedef struct {
  const Tile *target;
  LLVMValueRef *values;
  int first, count;               // the registers of the target that they go to
  LLVMValueRef *weights, *decays; // for all registers of the target, or NULL
  bool accumulates;               // else they replace what it held
} PartialSums;

// For all the dot's registers, with no values yet. Its weights and decays are read now, since its wait may
// come much later.
PartialSums partial_sums_of(Generator *generator, const Statement *s);
void promote(Generator *generator, const PartialSums *sums);

#endif
