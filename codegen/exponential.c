// exp(scale * (x - top)), at one fused multiply-add and one ex2 for each element where that is safe.
#include "codegen/generator.h"

#include <float.h>
#include <math.h>

#define LOG2_E 1.4426950408889634
// Rounding top * scale leaves one factor in all weights of a row. Below this it is so near 1 that a sum of
// them may be saved, and meet weights that are computed again.
#define LARGEST_FOLDED_SHIFT 1024.0
// Elements for each top, from which a branch costs less than the subtractions that it saves.
#define LEAST_SHARING 8

static LLVMValueRef operation(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b) {
  return numbered_operation(generator, op, KIND_FLOAT, (LLVMValueRef[]){a, b}, b ? 2 : 1, (Hints){0});
}

static LLVMValueRef real(const Generator *generator, double value) {
  return LLVMConstReal(generator->emitter->real, value);
}

// The exponent of each element is scale * (factor * x - top).
typedef struct {
  int count;
  LLVMValueRef *xs, *tops;
  LLVMValueRef factor; // one number for all elements, or NULL for 1
  double scale;
} Powers;

static LLVMValueRef times_factor(Generator *generator, const Powers *powers, LLVMValueRef value) {
  return powers->factor ? operation(generator, OP_MULTIPLY, value, powers->factor) : value;
}

static LLVMValueRef or_exceeds(Generator *generator, LLVMValueRef test, LLVMValueRef a, LLVMValueRef b) {
  return numbered_binary(generator, LLVMOr, test, operation(generator, OP_LESS, b, a));
}

// A top is huge, or the factor times the scale leaves the normal numbers.
static LLVMValueRef is_unsafe_to_fold(Generator *generator, const Powers *powers) {
  LLVMValueRef is_unsafe = LLVMConstNull(generator->emitter->i1);
  for (int r = 0; r < powers->count; r++) {
    void **seen = remembered(generator, OP_EXP_BELOW, powers->tops[r], powers->xs[0], NULL);
    if (*seen)
      continue;
    *seen = powers->tops[r];
    is_unsafe = or_exceeds(generator, is_unsafe, operation(generator, OP_ABS, powers->tops[r], NULL),
                           real(generator, LARGEST_FOLDED_SHIFT / powers->scale));
  }
  if (!powers->factor)
    return is_unsafe;
  LLVMValueRef size =
      operation(generator, OP_ABS, times_factor(generator, powers, real(generator, powers->scale)), NULL);
  is_unsafe = or_exceeds(generator, is_unsafe, size, real(generator, FLT_MAX));
  return or_exceeds(generator, is_unsafe, real(generator, FLT_MIN), size);
}

// Where folding is unsafe, works out the differences first, and leaves a top of 0 and a factor of 1.
static void subtract_where_unsafe(Generator *generator, Powers *powers) {
  LLVMValueRef is_unsafe = is_unsafe_to_fold(generator, powers), *xs = powers->xs, *tops = powers->tops;
  LLVMBasicBlockRef blocks[] = {LLVMGetInsertBlock(generator->builder), NULL},
                    after = begin_if(generator, is_unsafe);
  LLVMValueRef *differences = NEW_ARRAY(generator->context, LLVMValueRef, powers->count);
  // An effect keeps this a branch, which is all but never taken.
  effect(generator, "", NULL, 0);
  for (int r = 0; r < powers->count; r++)
    differences[r] = operation(generator, OP_SUBTRACT, times_factor(generator, powers, xs[r]), tops[r]);
  blocks[1] = LLVMGetInsertBlock(generator->builder);
  end_if(generator, after);
  for (int r = 0; r < powers->count; r++) {
    LLVMValueRef incoming[] = {xs[r], differences[r]};
    xs[r] = LLVMBuildPhi(generator->builder, generator->emitter->real, "");
    LLVMAddIncoming(xs[r], incoming, blocks, 2);
  }
  for (int r = 0; r < powers->count; r++)
    tops[r] = numbered_select(generator, is_unsafe, real(generator, 0), tops[r]);
  if (powers->factor)
    powers->factor = numbered_select(generator, is_unsafe, real(generator, 1), powers->factor);
}

// The operand of a product that is one number for all elements, or -1.
static int common_factor(const Generator *generator, const Expr *e) {
  for (int side = 0; side < 2 && e->op == OP_MULTIPLY && e->kind == KIND_FLOAT; side++)
    if (!expr_uses_any(e->operands[side], generator->kernel->axes))
      return side;
  return -1;
}

static LLVMValueRef product_plus(Generator *generator, LLVMValueRef a, LLVMValueRef b, int addend) {
  return multiply_add(generator, KIND_FLOAT, a, b, addend ? real(generator, addend) : NULL);
}

// Gives 2^lift times the exponential.
static void evaluate_lifted(Frame *frame, Expr *e, int lift, Scalar *results) {
  Generator *generator = frame->generator;
  Type type = generator->kernel->float_type;
  Expr *x = e->operands[0];
  int rows = layout_registers(layout_project(generator->context, frame->layout, e->operands[1]->free));
  bool folds = generator->has_dots && type == TYPE_F32 && frame->count >= LEAST_SHARING * rows &&
               x->op != OP_AS_WRITTEN;
  int side = folds ? common_factor(generator, x) : -1;
  Powers powers = {.count = frame->count, .scale = e->operands[2]->real * (type == TYPE_F32 ? LOG2_E : 1)};
  powers.xs = evaluate_as(frame, side < 0 ? x : x->operands[!side], type);
  powers.factor = side < 0 ? NULL : evaluate_as(frame, x->operands[side], type)[0];
  LLVMValueRef *tops = powers.tops = evaluate_as(frame, e->operands[1], type);
  for (int r = 0; r < frame->count; r++)
    tops[r] = numbered_select(generator, operation(generator, OP_IS_INF, tops[r], NULL), real(generator, 0),
                              tops[r]);
  if (folds)
    subtract_where_unsafe(generator, &powers);
  LLVMValueRef scale = times_factor(generator, &powers, real(generator, powers.scale));
  for (int r = 0; r < frame->count; r++) {
    LLVMValueRef power =
        folds
            ? multiply_add(generator, KIND_FLOAT, powers.xs[r], scale,
                           product_plus(generator, tops[r], real(generator, -powers.scale), lift))
            : product_plus(generator, operation(generator, OP_SUBTRACT, powers.xs[r], tops[r]), scale, lift);
    results[r] = scalar_of(generator, operation(generator, type == TYPE_F32 ? OP_EXP2 : OP_EXP, power, NULL));
  }
}

static bool is_power_of_two(const Expr *e) {
  return e->op == OP_CONSTANT && e->real > 0 && e->real == ldexp(1, ilogb(e->real));
}

bool evaluate_exp_below(Frame *frame, Expr *e, Scalar *results) {
  if (e->op == OP_EXP_BELOW) {
    evaluate_lifted(frame, e, 0, results);
    return true;
  }
  for (int side = 0; side < 2 && e->op == OP_MULTIPLY && frame->generator->kernel->float_type == TYPE_F32;
       side++)
    if (e->operands[side]->op == OP_EXP_BELOW && is_power_of_two(e->operands[!side])) {
      evaluate_lifted(frame, e->operands[side], ilogb(e->operands[!side]->real), results);
      return true;
    }
  return false;
}
