// The words that a draw rests on (ir/expr/random.h), for each register of a frame.
#ifndef TESSEL_CODEGEN_PHILOX_H
#define TESSEL_CODEGEN_PHILOX_H

#include "codegen/generator.h"
#include "ir/expr/random.h"

typedef struct {
  Generator *generator;
  const Expr *draw;
  int count; // of registers
  const Scalar *arguments[MOST_DRAW_ARGUMENTS];
  bool are_words[MOST_DRAW_ARGUMENTS];
  // If not NULL, it turns the four words of an evaluation into the values of their points.
  void (*convert)(Generator *generator, LLVMValueRef words[4]);
} Drawing;

// Evaluates the arguments.
Drawing drawing_of(Frame *frame, const Expr *draw);

// Where a point's bits are: in one of four words, or for a `random` in one of their eight halves.
typedef struct {
  LLVMValueRef word;
  Scalar half; // 0 for the low one
} Drawn;

// Points of one bundle share their evaluation.
Drawn drawn_at(const Drawing *drawing, Stream stream, int r);
// Of a `random`: a word whose high half is the lead; and the one whose low half is also the trail.
LLVMValueRef lead_word(const Drawing *drawing, int r);
LLVMValueRef random_word(const Drawing *drawing, int r);

#endif
