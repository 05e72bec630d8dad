// A store that adds may have a scratch, in which its block sums up the first `count` elements of the tensor
// or of a window, in row-major order. Neighbouring words hold copies of one element's sum, and lanes use
// different copies.
#ifndef TESSEL_CODEGEN_PRIVATE_SUMS_H
#define TESSEL_CODEGEN_PRIVATE_SUMS_H

#include "codegen/generator.h"

// The computing warps call these first and last, with all their statements.
void clear_private_sums(Generator *generator, Block statements);
void flush_private_sums(Generator *generator, Block statements);
// Call after each store.
void flush_window(Generator *generator, const Statement *s);
// `to` is where the values would go in memory.
void add_privately(Frame *frame, const Statement *s, Transfer to, const LLVMValueRef *values);

#endif
