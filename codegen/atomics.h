// Stores that add to memory, or keep the largest. Atomics on one place are served one after another, so terms
// for the same place are joined on the way: with their neighbours, and in private sums.
#ifndef TESSEL_CODEGEN_ATOMICS_H
#define TESSEL_CODEGEN_ATOMICS_H

#include "codegen/generator.h"

// The lanes in which the test holds, as bits.
LLVMValueRef lanes_where(Generator *generator, LLVMValueRef test);
// Two terms of the store as one.
LLVMValueRef join_terms(Generator *generator, const Statement *s, LLVMValueRef a, LLVMValueRef b);
// The terms have the transfer's type.
void join_in_shared(Generator *generator, const Statement *s, Transfer to, const LLVMValueRef *terms);
void join_in_memory(Generator *generator, const Statement *s, Transfer to, const LLVMValueRef *terms);
// `instruction` has a result of the first operand's type, which is 0 where the access is not made.
LLVMValueRef fetch_atomically(Generator *generator, const char *instruction, Access access,
                              const LLVMValueRef *operands, int count);

#endif
