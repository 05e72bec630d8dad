#include "codegen/plan_code.h"

#include "ir/expr/lookup.h"

#include <math.h>
#include <string.h>

// For the ops that are one instruction. CODE_ADD is 0, so that one is told apart by its op.
static const Opcode integer_opcodes[OP_COUNT] = {
    [OP_ADD] = CODE_ADD,
    [OP_MULTIPLY] = CODE_MULTIPLY,
    [OP_FLOOR_DIVIDE] = CODE_FLOOR_DIVIDE,
    [OP_MODULO] = CODE_MODULO,
    [OP_MAX] = CODE_MAX,
    [OP_MIN] = CODE_MIN,
    [OP_BIT_AND] = CODE_AND,
    [OP_BIT_OR] = CODE_OR,
    [OP_BIT_XOR] = CODE_XOR,
    [OP_SHIFT_LEFT] = CODE_SHIFT_LEFT,
    [OP_SHIFT_RIGHT] = CODE_SHIFT_RIGHT,
    [OP_LESS] = CODE_LESS,
    [OP_LESS_EQUAL] = CODE_LESS_EQUAL,
    [OP_EQUAL] = CODE_EQUAL,
    [OP_NOT_EQUAL] = CODE_NOT_EQUAL,
    [OP_AND] = CODE_AND,
    [OP_OR] = CODE_OR,
    [OP_TO_FLOAT] = CODE_TO_FLOAT,
};

static const Opcode float_opcodes[OP_COUNT] = {
    [OP_ADD] = CODE_FLOAT_ADD,           [OP_SUBTRACT] = CODE_FLOAT_SUBTRACT,
    [OP_MULTIPLY] = CODE_FLOAT_MULTIPLY, [OP_DIVIDE] = CODE_FLOAT_DIVIDE,
    [OP_POWER] = CODE_FLOAT_POWER,       [OP_MODULO] = CODE_FLOAT_MODULO,
    [OP_MAX] = CODE_FLOAT_MAX,           [OP_MIN] = CODE_FLOAT_MIN,
    [OP_LESS] = CODE_FLOAT_LESS,         [OP_LESS_EQUAL] = CODE_FLOAT_LESS_EQUAL,
    [OP_EQUAL] = CODE_FLOAT_EQUAL,       [OP_FLOOR] = CODE_FLOAT_FLOOR,
    [OP_CEIL] = CODE_FLOAT_CEIL,         [OP_ROUND] = CODE_FLOAT_ROUND,
    [OP_SQRT] = CODE_FLOAT_SQRT,         [OP_EXP] = CODE_FLOAT_EXP,
    [OP_EXP2] = CODE_FLOAT_EXP2,         [OP_EXPM1] = CODE_FLOAT_EXPM1,
    [OP_LOG] = CODE_FLOAT_LOG,           [OP_LOG2] = CODE_FLOAT_LOG2,
    [OP_LOG1P] = CODE_FLOAT_LOG1P,       [OP_SIN] = CODE_FLOAT_SIN,
    [OP_COS] = CODE_FLOAT_COS,           [OP_TAN] = CODE_FLOAT_TAN,
    [OP_ATAN2] = CODE_FLOAT_ATAN2,       [OP_TANH] = CODE_FLOAT_TANH,
    [OP_ERF] = CODE_FLOAT_ERF,
};

static Slot first_slot_of(const Program *program, int position) {
  Slot slot = SLOT_FIRST_SIZE + program->sizes.count;
  for (int k = 0; k < position; k++)
    slot += 1 + program->parameters.items[k]->shape.count;
  return slot;
}

CodeWriter code_writer(Context *context, const Program *program) {
  return (CodeWriter){
      .context = context, .program = program, .inputs = first_slot_of(program, program->parameters.count)};
}

void code_set_step(CodeWriter *writer, Expr *step) {
  writer->step = step;
  writer->step_slots = (Table){0};
}

int parameter_position(const Program *program, const Tensor *tensor) {
  if (tensor->role == TENSOR_INTERMEDIATE || tensor->role == TENSOR_TILE)
    return -1;
  for (int k = 0; k < program->parameters.count; k++)
    if (strcmp(program->parameters.items[k]->name, tensor->name) == 0)
      return k;
  return -1;
}

Slot parameter_slot(const CodeWriter *writer, const Tensor *tensor) {
  int position = parameter_position(writer->program, tensor);
  if (position < 0)
    bug(writer->context, "a launch plan treats %s as a parameter", tensor->name);
  return first_slot_of(writer->program, position);
}

Slot code_constant(CodeWriter *writer, int64_t value) {
  for (int k = 0; k < writer->constants.count; k++)
    if (writer->constants.items[k] == value)
      return -1 - k;
  PUSH(writer->context, writer->constants, value);
  return -writer->constants.count;
}

Slot code_end(const CodeWriter *writer) {
  return writer->inputs + writer->instructions.count;
}

Code code_finish(const CodeWriter *writer) {
  return (Code){{writer->constants.items, writer->constants.count},
                {writer->instructions.items, writer->instructions.count}};
}

static Slot real_constant(CodeWriter *writer, double value) {
  return code_constant(writer, (int64_t)float_to_bits(TYPE_F64, value));
}

static Slot append(CodeWriter *writer, Opcode opcode, Slot a, Slot b) {
  PUSH(writer->context, writer->instructions, (CodeInstruction){opcode, {a, b, 0}});
  return code_end(writer) - 1;
}

static Slot append_select(CodeWriter *writer, Slot condition, Slot then, Slot otherwise) {
  PUSH(writer->context, writer->instructions, (CodeInstruction){CODE_SELECT, {condition, then, otherwise}});
  return code_end(writer) - 1;
}

static Slot append_not(CodeWriter *writer, Slot condition) {
  return append(writer, CODE_XOR, condition, code_constant(writer, 1));
}

static _Noreturn void refuse_expression(const CodeWriter *writer, const Expr *e) {
  bug(writer->context, "the host cannot evaluate %s", expr_string(writer->context, e));
}

static Slot symbol_slot(CodeWriter *writer, Expr *e) {
  const Symbol *symbol = e->symbol;
  switch (symbol->role) {
  case SYMBOL_PROCESSORS: return SLOT_PROCESSORS;
  case SYMBOL_SCALAR:
  case SYMBOL_ADDRESS: return parameter_slot(writer, symbol->tensor);
  case SYMBOL_STRIDE: return parameter_slot(writer, symbol->tensor) + 1 + symbol->axis;
  case SYMBOL_SIZE:
    for (int k = 0; k < writer->program->sizes.count; k++)
      if (strcmp(writer->program->sizes.items[k].symbol->symbol->name, symbol->name) == 0)
        return SLOT_FIRST_SIZE + k;
    break;
  default:
    if (e == writer->step)
      return SLOT_STEP;
  }
  refuse_expression(writer, e);
}

static Slot translate_cast(CodeWriter *writer, Type type, Kind from, Slot value) {
  if (type_kind(type) == KIND_FLOAT) {
    Slot real = from == KIND_FLOAT ? value : append(writer, CODE_TO_FLOAT, value, 0);
    return append(writer, CODE_FLOAT_TO_TYPE, real, code_constant(writer, type));
  }
  if (type == TYPE_BOOL)
    return append_not(writer, append(writer, from == KIND_FLOAT ? CODE_FLOAT_EQUAL : CODE_EQUAL, value,
                                     code_constant(writer, 0)));
  Slot whole = from == KIND_FLOAT ? append(writer, CODE_FLOAT_TO_INTEGER, value, 0) : value;
  Slot raised = append(writer, CODE_MAX, whole, code_constant(writer, type_lowest(type)));
  return append(writer, CODE_MIN, raised, code_constant(writer, type_highest(type)));
}

static Slot translate_integer(CodeWriter *writer, Expr *e, Slot a, Slot b) {
  // Guards and grids mostly divide by powers of two, and a division is the slowest thing that a launch does.
  int64_t divisor = b < 0 ? writer->constants.items[-1 - b] : 0;
  bool by_power_of_two = divisor > 0 && (divisor & (divisor - 1)) == 0;
  if (e->op == OP_MODULO && by_power_of_two)
    return append(writer, CODE_AND, a, code_constant(writer, divisor - 1));
  if (e->op == OP_FLOOR_DIVIDE && by_power_of_two)
    return append(writer, CODE_SHIFT_RIGHT, a, code_constant(writer, __builtin_ctzll((uint64_t)divisor)));
  if (e->op == OP_ADD || integer_opcodes[e->op])
    return append(writer, integer_opcodes[e->op], a, b);
  if (e->op == OP_TO_INTEGER)
    return a;
  if (e->op == OP_NOT)
    return append_not(writer, a);
  Slot minus_one = code_constant(writer, -1);
  switch (e->op) {
  case OP_BIT_NOT: return append(writer, CODE_XOR, a, minus_one);
  case OP_NEGATE: return append(writer, CODE_MULTIPLY, a, minus_one);
  case OP_SUBTRACT: return append(writer, CODE_ADD, a, append(writer, CODE_MULTIPLY, b, minus_one));
  case OP_ABS: return append(writer, CODE_MAX, a, append(writer, CODE_MULTIPLY, a, minus_one));
  case OP_SIGN: {
    Slot raised = append(writer, CODE_MAX, a, minus_one);
    return append(writer, CODE_MIN, raised, code_constant(writer, 1));
  }
  default: refuse_expression(writer, e);
  }
}

static Slot float_magnitude(CodeWriter *writer, Slot a) {
  return append(writer, CODE_AND, a, code_constant(writer, INT64_MAX));
}

static Slot float_negation(CodeWriter *writer, Slot a) {
  return append(writer, CODE_XOR, a, code_constant(writer, INT64_MIN));
}

static Slot float_reciprocal(CodeWriter *writer, Slot a) {
  return append(writer, CODE_FLOAT_DIVIDE, real_constant(writer, 1), a);
}

static Slot float_sign(CodeWriter *writer, Slot a) {
  Slot zero = real_constant(writer, 0), one = real_constant(writer, 1), minus_one = real_constant(writer, -1);
  Slot unless_negative = append_select(writer, append(writer, CODE_FLOAT_LESS, zero, a), one, a);
  return append_select(writer, append(writer, CODE_FLOAT_LESS, a, zero), minus_one, unless_negative);
}

static Slot translate_float(CodeWriter *writer, Expr *e, Slot a, Slot b) {
  if (float_opcodes[e->op])
    return append(writer, float_opcodes[e->op], a, b);
  switch (e->op) {
  case OP_AS_WRITTEN: return a;
  case OP_NEGATE: return float_negation(writer, a);
  case OP_ABS: return float_magnitude(writer, a);
  case OP_SIGN: return float_sign(writer, a);
  case OP_FLOOR_DIVIDE: return append(writer, CODE_FLOAT_FLOOR, append(writer, CODE_FLOAT_DIVIDE, a, b), 0);
  case OP_NOT_EQUAL: return append_not(writer, append(writer, CODE_FLOAT_EQUAL, a, b));
  case OP_RSQRT: return float_reciprocal(writer, append(writer, CODE_FLOAT_SQRT, a, 0));
  case OP_IS_NAN: return append_not(writer, append(writer, CODE_FLOAT_EQUAL, a, a));
  case OP_IS_INF: {
    Slot magnitude = float_magnitude(writer, a);
    return append(writer, CODE_FLOAT_EQUAL, magnitude, real_constant(writer, INFINITY));
  }
  case OP_SIGMOID: {
    Slot decay = append(writer, CODE_FLOAT_EXP, float_negation(writer, a), 0);
    return float_reciprocal(writer, append(writer, CODE_FLOAT_ADD, decay, real_constant(writer, 1)));
  }
  default: refuse_expression(writer, e);
  }
}

static Slot translate_lookup(CodeWriter *writer, const Constants *table, Slot position) {
  Slot entry = code_constant(writer, table->entries[0].integer);
  for (int i = 1; i < table->count; i++)
    entry = append_select(writer, append(writer, CODE_EQUAL, position, code_constant(writer, i)),
                          code_constant(writer, table->entries[i].integer), entry);
  return entry;
}

static Slot translate(CodeWriter *writer, Expr *e) {
  if (e->op == OP_CONSTANT)
    return e->kind == KIND_FLOAT ? real_constant(writer, e->real) : code_constant(writer, e->integer);
  if (e->op == OP_SYMBOL)
    return symbol_slot(writer, e);
  if (e->op == OP_READ || e->op == OP_REDUCE || e->op == OP_SCAN || e->count > 3)
    refuse_expression(writer, e);
  Slot operands[3] = {0};
  for (int k = 0; k < e->count; k++)
    operands[k] = code_slot(writer, e->operands[k]);
  if (e->op == OP_SELECT)
    return append_select(writer, operands[0], operands[1], operands[2]);
  if (e->op == OP_LOOKUP)
    return translate_lookup(writer, e->table, operands[0]);
  if (e->op == OP_CAST)
    return translate_cast(writer, e->type, e->operands[0]->kind, operands[0]);
  if (e->operands[0]->kind == KIND_FLOAT)
    return translate_float(writer, e, operands[0], operands[1]);
  return translate_integer(writer, e, operands[0], operands[1]);
}

Slot code_slot(CodeWriter *writer, Expr *e) {
  Table *table = e->free.count > 0 ? &writer->step_slots : &writer->slots;
  Slot *slot = table_get(table, e);
  if (!slot) {
    slot = NEW(writer->context, Slot);
    *slot = translate(writer, e);
    table_set(writer->context, table, e, slot);
  }
  return *slot;
}

Slot code_own_slot(CodeWriter *writer, Expr *e) {
  return append(writer, CODE_XOR, code_slot(writer, e), code_constant(writer, 0));
}
