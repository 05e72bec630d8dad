#include "codegen/promote.h"

PartialSums partial_sums_of(Generator *generator, const Statement *dot) {
  Frame frame = frame_for(generator, dot->layout);
  return (PartialSums){.target = dot->target,
                       .count = frame.count,
                       .weights =
                           dot->weight ? evaluate_as(&frame, dot->weight, dot->target->tensor.type) : NULL,
                       .accumulates = dot->accumulates};
}

void promote(Generator *generator, const PartialSums *sums) {
  Type type = sums->target->tensor.type;
  int count = 0;
  LLVMValueRef *variables = tile_variables(generator, sums->target, &count) + sums->first;
  for (int r = 0; r < sums->count; r++) {
    LLVMValueRef part = sums->values[r],
                 total = sums->accumulates ? variable_value(generator, variables[r]) : NULL;
    if (type == TYPE_I64)
      part = LLVMBuildSExtOrBitCast(generator->builder, part, generator->emitter->i64, "");
    total = sums->weights ? multiply_add(generator, KIND_FLOAT, part, sums->weights[sums->first + r], total)
                          : combine_values(generator, REDUCE_SUM, type_kind(type), part, total);
    LLVMBuildStore(generator->builder, total, variables[r]);
  }
}
