// A store that adds may have a scratch, in which its block sums up the first `count` elements of the tensor
// or of a window, in row-major order. Neighbouring words hold copies of one element's sum, and lanes use
// different copies.
//
// A tensor that is too large for that may still have a few hot places. Then each sum has one copy and a tag,
// which follow all the sums. The first term to reach a free sum claims it for its own element, and a hot
// place is likely to be that one. Terms that find their sum claimed by another element go to memory.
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
