// Integers are 64-bit in the language, and a GPU's are 32-bit words. Work is done in words where the ranges
// show that they hold its values, signed or unsigned, and where nothing but its low bits is demanded. In
//
//     (x ^ x >> 16) * 0x45D9F3B & 0xFFFFFFFF
//
// the mask leaves a word, and the low word of a product takes only those of its factors. If x is such a value
// too, then its shift is that of an unsigned word, and no 64-bit instruction is left.
#ifndef TESSEL_CODEGEN_WORDS_H
#define TESSEL_CODEGEN_WORDS_H

#include "codegen/generator.h"

// False, unless `e` takes or gives an integer beyond the signed words and can be worked out in words.
bool evaluate_in_words(Frame *frame, int count, Expr *e, Scalar *results);
// The low word of an integer, as the i64 that stands for a u32.
LLVMValueRef *evaluate_as_unsigned(Frame *frame, Expr *e);
// The high word of the product of two words.
LLVMValueRef high_product(Generator *generator, bool is_signed, LLVMValueRef a, LLVMValueRef b);

#endif
