#include "codegen/promote.h"

PartialSums partial_sums_of(Generator *generator, const Statement *s) {
  Frame frame = frame_for(generator, s->layout);
  return (PartialSums){
      .target = s->target,
      .count = frame.count,
      .weights = s->dot.weight ? evaluate_as(&frame, s->dot.weight, s->target->tensor.type) : NULL,
      .decays = s->dot.decay ? evaluate_as(&frame, s->dot.decay, s->target->tensor.type) : NULL,
      .accumulates = s->dot.accumulates};
}

static LLVMValueRef promoted(Generator *generator, const PartialSums *sums, int r, LLVMValueRef total) {
  Type type = sums->target->tensor.type;
  LLVMValueRef part = sums->values[r], weight = sums->weights ? sums->weights[sums->first + r] : NULL;
  if (type == TYPE_I64)
    part = LLVMBuildSExtOrBitCast(generator->builder, part, generator->emitter->i64, "");
  if (total && sums->decays)
    return multiply_add(generator, KIND_FLOAT, total, sums->decays[sums->first + r],
                        combine_values(generator, REDUCE_PRODUCT, KIND_FLOAT, part, weight));
  return weight ? multiply_add(generator, KIND_FLOAT, part, weight, total)
                : combine_values(generator, REDUCE_SUM, type_kind(type), part, total);
}

void promote(Generator *generator, const PartialSums *sums) {
  int count = 0;
  LLVMValueRef *variables = tile_variables(generator, sums->target, &count) + sums->first;
  for (int r = 0; r < sums->count; r++) {
    LLVMValueRef total = sums->accumulates ? variable_value(generator, variables[r]) : NULL;
    LLVMBuildStore(generator->builder, promoted(generator, sums, r, total), variables[r]);
  }
}
