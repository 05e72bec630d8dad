// Turns a computed operand into the words that the tensor cores take from registers.
#ifndef TESSEL_CODEGEN_FRAGMENTS_H
#define TESSEL_CODEGEN_FRAGMENTS_H

#include "codegen/generator.h"

// `values` are those of the packed tile's layout, one for each register.
LLVMValueRef *pack_fragments(Generator *generator, const Statement *s, const LLVMValueRef *values);

#endif
