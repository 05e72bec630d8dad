// Arithmetic on two 16-bit floats at once.
#ifndef TESSEL_CODEGEN_PAIRS_H
#define TESSEL_CODEGEN_PAIRS_H

#include "codegen/generator.h"

// The values of `e`, rounded to `type` and packed into words; NULL unless that can be done in pairs with the
// same result.
LLVMValueRef *evaluate_in_pairs(Frame *frame, Expr *e, Type type);

#endif
