#include "codegen/detours.h"

#include "ir/expr/detours.h"

bool evaluate_detour(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  if (!is_detour(generator->context, e))
    return false;
  bool wide = needs_64_bits(generator, e);
  const Scalar *tests = evaluate(frame, e->operands[0]), *others = evaluate(frame, e->operands[2]);
  LLVMValueRef *variables = NEW_ARRAY(generator->context, LLVMValueRef, count), is_needed = tests[0].base;
  for (int r = 0; r < count; r++) {
    LLVMValueRef other = scalar_value(generator, scalar_resized(generator, others[r], wide));
    variables[r] = new_variable(generator, LLVMTypeOf(other), other);
    if (r > 0 && tests[r].base != tests[r - 1].base)
      is_needed = numbered_binary(generator, LLVMOr, is_needed, tests[r].base);
  }
  LLVMBasicBlockRef after = begin_if(generator, is_needed);
  Frame inner = {generator, frame->layout, frame->count, .shifts = frame->shifts, .outer = frame};
  const Scalar *chosen = evaluate(&inner, e->operands[1]);
  for (int r = 0; r < count; r++) {
    LLVMValueRef value = scalar_value(generator, scalar_resized(generator, chosen[r], wide));
    LLVMBuildStore(generator->builder,
                   numbered_select(generator, tests[r].base, value, variable_value(generator, variables[r])),
                   variables[r]);
  }
  end_if(generator, after);
  for (int r = 0; r < count; r++)
    results[r] = scalar_of(generator, variable_value(generator, variables[r]));
  return true;
}
