// exp(scale * (x - top)), at one fused multiply-add and one ex2 for each element where that is safe.
#include "codegen/generator.h"

#define LOG2_E 1.4426950408889634
// Below this, rounding top * scale costs no more than rounding the scores did.
#define LARGEST_FOLDED_SHIFT 1048576.0
// Elements for each top, from which a branch costs less than the subtractions that it saves.
#define LEAST_SHARING 8

static LLVMValueRef operation(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b) {
  return numbered_operation(generator, op, KIND_FLOAT, (LLVMValueRef[]){a, b}, b ? 2 : 1, (Hints){0});
}

static LLVMValueRef real(const Generator *generator, double value) {
  return LLVMConstReal(generator->emitter->real, value);
}

// Where a top is huge, subtracts it from the elements first and leaves 0 in its place.
static void subtract_huge_tops(Generator *generator, int count, LLVMValueRef *xs, LLVMValueRef *tops,
                               double scale) {
  LLVMValueRef is_huge = LLVMConstNull(generator->emitter->i1);
  for (int r = 0; r < count; r++) {
    void **seen = remembered(generator, OP_EXP_BELOW, tops[r], NULL, NULL);
    if (*seen)
      continue;
    *seen = tops[r];
    LLVMValueRef size = operation(generator, OP_ABS, tops[r], NULL);
    is_huge =
        numbered_binary(generator, LLVMOr, is_huge,
                        operation(generator, OP_LESS, real(generator, LARGEST_FOLDED_SHIFT / scale), size));
  }
  LLVMBasicBlockRef blocks[] = {LLVMGetInsertBlock(generator->builder), NULL},
                    after = begin_if(generator, is_huge);
  LLVMValueRef *differences = NEW_ARRAY(generator->context, LLVMValueRef, count);
  // An effect keeps this a branch, which is all but never taken.
  effect(generator, "", NULL, 0);
  for (int r = 0; r < count; r++)
    differences[r] = operation(generator, OP_SUBTRACT, xs[r], tops[r]);
  blocks[1] = LLVMGetInsertBlock(generator->builder);
  end_if(generator, after);
  for (int r = 0; r < count; r++) {
    LLVMValueRef incoming[] = {xs[r], differences[r]};
    xs[r] = LLVMBuildPhi(generator->builder, generator->emitter->real, "");
    LLVMAddIncoming(xs[r], incoming, blocks, 2);
  }
  for (int r = 0; r < count; r++)
    tops[r] = numbered_select(generator, is_huge, real(generator, 0), tops[r]);
}

void evaluate_exp_below(Frame *frame, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  Type type = generator->kernel->float_type;
  LLVMValueRef *xs = evaluate_as(frame, e->operands[0], type),
               *tops = evaluate_as(frame, e->operands[1], type);
  for (int r = 0; r < frame->count; r++)
    tops[r] = numbered_select(generator, operation(generator, OP_IS_INF, tops[r], NULL), real(generator, 0),
                              tops[r]);
  int rows = layout_registers(layout_project(generator->context, frame->layout, e->operands[1]->free));
  bool folds = generator->has_dots && type == TYPE_F32 && frame->count >= LEAST_SHARING * rows;
  double scale = e->operands[2]->real * (type == TYPE_F32 ? LOG2_E : 1);
  if (folds)
    subtract_huge_tops(generator, frame->count, xs, tops, scale);
  for (int r = 0; r < frame->count; r++) {
    LLVMValueRef power =
        folds ? multiply_add(generator, KIND_FLOAT, xs[r], real(generator, scale),
                             operation(generator, OP_MULTIPLY, tops[r], real(generator, -scale)))
              : operation(generator, OP_MULTIPLY, operation(generator, OP_SUBTRACT, xs[r], tops[r]),
                          real(generator, scale));
    results[r] = scalar_of(generator, operation(generator, type == TYPE_F32 ? OP_EXP2 : OP_EXP, power, NULL));
  }
}
