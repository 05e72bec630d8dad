// `random` and `normal`, and tests of a `random` against a limit, which need no float.
#ifndef TESSEL_CODEGEN_DRAWS_H
#define TESSEL_CODEGEN_DRAWS_H

#include "codegen/generator.h"

// False for any other expression.
bool evaluate_draw(Frame *frame, Expr *e, Scalar *results);

// The words of a test that uses all the frame's axes, as a tile of bits holds them.
LLVMValueRef *evaluate_bits(Frame *frame, Expr *test);

#endif
