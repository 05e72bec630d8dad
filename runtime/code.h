// The arithmetic of a launch plan: straight-line code over an array of 64-bit values.
//
// A slot names a value. Slot -1 - k is the code's constant k. Slots from 0 are the inputs, which the runtime
// fills in (see plan.h), and the result of each instruction follows them in order. A bool is 0 or 1, and a
// float is the bits of a double. No instruction can trap, so both arms of a select are simply computed.
#ifndef TESSEL_RUNTIME_CODE_H
#define TESSEL_RUNTIME_CODE_H

#include <stdbool.h>
#include <stdint.h>

#define LIST(type)                                                                                           \
  struct {                                                                                                   \
    type *items;                                                                                             \
    int32_t count;                                                                                           \
  }
#define EACH_ITEM(item, list)                                                                                \
  for (__typeof__(&*(list).items) item = (list).items; item && item < (list).items + (list).count; item++)

typedef int32_t Slot;

// These numbers are part of the module format: add only at the end.
typedef enum {
  CODE_ADD,
  CODE_MULTIPLY,
  CODE_FLOOR_DIVIDE,
  CODE_MODULO,
  CODE_MAX,
  CODE_MIN,
  CODE_AND,
  CODE_OR,
  CODE_XOR,
  CODE_SHIFT_LEFT,
  CODE_SHIFT_RIGHT,
  CODE_LESS,
  CODE_LESS_EQUAL,
  CODE_EQUAL,
  CODE_NOT_EQUAL,
  CODE_SELECT,
  CODE_TO_FLOAT,
  CODE_FLOAT_TO_INTEGER, // cuts toward 0, saturates, and maps NaN to 0
  CODE_FLOAT_TO_TYPE,    // rounds to the float type whose tsl_type is the second operand
  CODE_FLOAT_ADD,
  CODE_FLOAT_SUBTRACT,
  CODE_FLOAT_MULTIPLY,
  CODE_FLOAT_DIVIDE,
  CODE_FLOAT_POWER,
  CODE_FLOAT_MODULO,
  CODE_FLOAT_MAX,
  CODE_FLOAT_MIN,
  CODE_FLOAT_ATAN2,
  CODE_FLOAT_LESS,
  CODE_FLOAT_LESS_EQUAL,
  CODE_FLOAT_EQUAL,
  CODE_FLOAT_FLOOR,
  CODE_FLOAT_CEIL,
  CODE_FLOAT_ROUND,
  CODE_FLOAT_SQRT,
  CODE_FLOAT_EXP,
  CODE_FLOAT_EXP2,
  CODE_FLOAT_EXPM1,
  CODE_FLOAT_LOG,
  CODE_FLOAT_LOG2,
  CODE_FLOAT_LOG1P,
  CODE_FLOAT_SIN,
  CODE_FLOAT_COS,
  CODE_FLOAT_TAN,
  CODE_FLOAT_TANH,
  CODE_FLOAT_ERF,
  CODE_COUNT
} Opcode;

// Operands that the opcode does not use are slot 0.
typedef struct {
  int32_t opcode;
  Slot operands[3];
} CodeInstruction;

typedef struct {
  LIST(int64_t) constants;
  LIST(CodeInstruction) instructions;
} Code;

// Runs one Code at a time, only as far as it is asked to.
typedef struct {
  int64_t *values; // slot 0, with room below for the constants and above for the results
  int32_t inputs;  // how many slots come before the first result
  const Code *code;
  Slot next;    // the first result not yet computed
  bool wrapped; // whether a sum or product has overflowed since this was cleared
} CodeEvaluator;

void evaluator_start(CodeEvaluator *evaluator, const Code *code);
// Computes the results from slot `first` to just before `end`, whether or not they are known already.
void evaluator_run(CodeEvaluator *evaluator, Slot first, Slot end);

static inline int64_t evaluator_value(CodeEvaluator *evaluator, Slot slot) {
  if (slot >= evaluator->next) {
    evaluator_run(evaluator, evaluator->next, slot + 1);
    evaluator->next = slot + 1;
  }
  return evaluator->values[slot];
}

#endif
