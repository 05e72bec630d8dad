#include "runtime/code.h"

#include "support/number.h"

#include <math.h>

static int64_t integer_from_real(double value) {
  if (isnan(value))
    return 0;
  if (value >= 0x1p63)
    return INT64_MAX;
  return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static double real_modulo(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_result(Opcode opcode, double a, double b) {
  switch (opcode) {
  case CODE_FLOAT_ADD: return a + b;
  case CODE_FLOAT_SUBTRACT: return a - b;
  case CODE_FLOAT_MULTIPLY: return a * b;
  case CODE_FLOAT_DIVIDE: return a / b;
  case CODE_FLOAT_POWER: return pow(a, b);
  case CODE_FLOAT_MODULO: return real_modulo(a, b);
  case CODE_FLOAT_MAX: return isnan(a) || a > b ? a : b;
  case CODE_FLOAT_MIN: return isnan(a) || a < b ? a : b;
  case CODE_FLOAT_ATAN2: return atan2(a, b);
  case CODE_FLOAT_FLOOR: return floor(a);
  case CODE_FLOAT_CEIL: return ceil(a);
  case CODE_FLOAT_ROUND: return nearbyint(a);
  case CODE_FLOAT_SQRT: return sqrt(a);
  case CODE_FLOAT_EXP: return exp(a);
  case CODE_FLOAT_EXP2: return exp2(a);
  case CODE_FLOAT_EXPM1: return expm1(a);
  case CODE_FLOAT_LOG: return log(a);
  case CODE_FLOAT_LOG2: return log2(a);
  case CODE_FLOAT_LOG1P: return log1p(a);
  case CODE_FLOAT_SIN: return sin(a);
  case CODE_FLOAT_COS: return cos(a);
  case CODE_FLOAT_TAN: return tan(a);
  case CODE_FLOAT_TANH: return tanh(a);
  default: return erf(a);
  }
}

static int64_t bits_of_real(double value) {
  return (int64_t)float_to_bits(TYPE_F64, value);
}

// Floats are rare in a plan, so they stay out of the integers' loop.
__attribute__((noinline)) static int64_t run_float(Opcode opcode, int64_t first, int64_t second) {
  double a = float_from_bits(TYPE_F64, (uint64_t)first), b = float_from_bits(TYPE_F64, (uint64_t)second);
  switch (opcode) {
  case CODE_TO_FLOAT: return bits_of_real((double)first);
  case CODE_FLOAT_TO_INTEGER: return integer_from_real(a);
  case CODE_FLOAT_TO_TYPE:
    return (uint64_t)second < TYPE_COUNT && type_kind((Type)second) == KIND_FLOAT
               ? bits_of_real(round_to_type((Type)second, a))
               : first;
  case CODE_FLOAT_LESS: return a < b;
  case CODE_FLOAT_LESS_EQUAL: return a <= b;
  case CODE_FLOAT_EQUAL: return a == b;
  default: return bits_of_real(real_result(opcode, a, b));
  }
}

static inline int64_t run_instruction(const CodeInstruction *instruction, const int64_t *values,
                                      bool *wrapped) {
  int64_t a = values[instruction->operands[0]], b = values[instruction->operands[1]], result;
  switch (instruction->opcode) {
  case CODE_ADD: *wrapped |= __builtin_add_overflow(a, b, &result); return result;
  case CODE_MULTIPLY: *wrapped |= __builtin_mul_overflow(a, b, &result); return result;
  case CODE_FLOOR_DIVIDE: return floor_divide(a, b);
  case CODE_MODULO: return floor_modulo(a, b);
  case CODE_MAX: return larger(a, b);
  case CODE_MIN: return smaller(a, b);
  case CODE_AND: return a & b;
  case CODE_OR: return a | b;
  case CODE_XOR: return a ^ b;
  case CODE_SHIFT_LEFT: return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
  case CODE_SHIFT_RIGHT: return a >> ((uint64_t)b < 64 ? b : 63);
  case CODE_LESS: return a < b;
  case CODE_LESS_EQUAL: return a <= b;
  case CODE_EQUAL: return a == b;
  case CODE_NOT_EQUAL: return a != b;
  case CODE_SELECT: return a ? b : values[instruction->operands[2]];
  default: return run_float((Opcode)instruction->opcode, a, b);
  }
}

void evaluator_start(CodeEvaluator *evaluator, const Code *code) {
  for (int32_t k = 0; k < code->constants.count; k++)
    evaluator->values[-1 - k] = code->constants.items[k];
  evaluator->code = code;
  evaluator->next = evaluator->inputs;
}

void evaluator_run(CodeEvaluator *evaluator, Slot first, Slot end) {
  const CodeInstruction *instructions = evaluator->code->instructions.items;
  int64_t *values = evaluator->values;
  int32_t inputs = evaluator->inputs;
  bool wrapped = false;
  for (Slot slot = first; slot < end; slot++)
    values[slot] = run_instruction(&instructions[slot - inputs], values, &wrapped);
  evaluator->wrapped |= wrapped;
}
