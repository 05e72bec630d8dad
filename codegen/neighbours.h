// Where a scatter's targets are sorted, neighbouring terms go to one element. They are joined in registers,
// first within each thread and then across the lanes of a warp, so that one atomic serves a whole run.
#ifndef TESSEL_CODEGEN_NEIGHBOURS_H
#define TESSEL_CODEGEN_NEIGHBOURS_H

#include "codegen/generator.h"

// Joins each run of terms for one element into its last, and turns off the others' accesses. Every lane of
// the warp must come here. The elements of a vector keep one predicate.
void join_neighbours(Frame *frame, const Statement *s, const Scalar *elements, Access *accesses,
                     LLVMValueRef *terms);

#endif
