// The words that a draw rests on (ir/expr/random.h), for each register of a frame.
#ifndef TESSEL_CODEGEN_PHILOX_H
#define TESSEL_CODEGEN_PHILOX_H

#include "codegen/generator.h"

// Makes a bundle's four values from its four words, in place.
typedef void QuartetMap(Generator *generator, LLVMValueRef words[4]);

// Each point's word; or with a map, its value. Points of one bundle share their evaluation.
LLVMValueRef *drawn_words(Frame *frame, Expr *draw, QuartetMap *map);

#endif
