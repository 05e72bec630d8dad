// Translates host expressions into the straight-line code of a plan. Equal expressions share a slot.
#ifndef TESSEL_CODEGEN_PLAN_CODE_H
#define TESSEL_CODEGEN_PLAN_CODE_H

#include "ir/loop/program.h"
#include "runtime/plan.h"

typedef struct {
  Context *context;
  const Program *program;
  int32_t inputs;
  VECTOR(int64_t) constants;
  VECTOR(CodeInstruction) instructions;
  Table slots;
  // The index that the step's slot stands for, if any, and the slots of what depends on it.
  Expr *step;
  Table step_slots;
} CodeWriter;

CodeWriter code_writer(Context *context, const Program *program);
// What depends on `step`, which may be NULL, is translated anew from here on.
void code_set_step(CodeWriter *writer, Expr *step);
Slot code_slot(CodeWriter *writer, Expr *e);
Slot code_constant(CodeWriter *writer, int64_t value);
// A slot with the value of `e` that nothing else shares.
Slot code_own_slot(CodeWriter *writer, Expr *e);
// The slot that the next result will take.
Slot code_end(const CodeWriter *writer);
Code code_finish(const CodeWriter *writer);

// The position of a parameter, or -1 for another tensor; and the slot of a parameter's address or value.
int parameter_position(const Program *program, const Tensor *tensor);
Slot parameter_slot(const CodeWriter *writer, const Tensor *tensor);

#endif
