// Bools that are kept 32 to a word: that of register r is bit r % 32 of word r / 32.
#ifndef TESSEL_CODEGEN_BIT_TILES_H
#define TESSEL_CODEGEN_BIT_TILES_H

#include "codegen/generator.h"

static inline int words_for_bits(int count) {
  return (count + WORD_BITS - 1) / WORD_BITS;
}

LLVMValueRef *unpack_bits(Generator *generator, const LLVMValueRef *words, int count);
// False unless `e` chooses between floats by a tile of bits, or makes floats of one.
bool evaluate_select_by_bits(Frame *frame, Expr *e, Scalar *results);
// False unless `e` adds a product to something where a tile of bits says so.
bool evaluate_sum_by_bits(Frame *frame, Expr *e, Scalar *results);
// Joins a thread's terms to `results`. False unless the statement asks whether any of a tile's bits is set.
bool reduce_bits(Generator *generator, const Statement *s, LLVMValueRef *results, int count);

#endif
