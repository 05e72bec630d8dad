// Compares a `random` with a limit that is the same throughout a frame. That needs no float, and as a rule
// only the lead (ir/expr/random.h).
#ifndef TESSEL_CODEGEN_RANDOM_TESTS_H
#define TESSEL_CODEGEN_RANDOM_TESTS_H

#include "codegen/generator.h"

// The results, packed as in bit_tiles.h. It ends the basic block.
LLVMValueRef *test_draws(Frame *frame, Expr *test);

#endif
