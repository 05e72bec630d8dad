// The builders of operations: they check kinds, fold constants and drop what does nothing.
#include "ir/expr/private.h"
#include "ir/expr/random.h"

#include <math.h>

static Expr *intern_unary(Context *context, Op op, Kind kind, Expr *operand) {
  return intern(context, &(Expr){.op = op, .kind = kind, .count = 1, .operands = &operand});
}

Expr *expr_widen(Context *context, Kind kind, Expr *operand) {
  ENSURE(context, operand->kind <= kind);
  if (operand->kind == kind)
    return operand;
  if (operand->op == OP_CONSTANT)
    return kind == KIND_FLOAT ? expr_float(context, (double)operand->integer)
                              : expr_integer(context, operand->integer);
  if (operand->kind == KIND_BOOL)
    operand = intern_unary(context, OP_TO_INTEGER, KIND_INTEGER, operand);
  return kind == KIND_FLOAT ? intern_unary(context, OP_TO_FLOAT, KIND_FLOAT, operand) : operand;
}

Expr *expr_unwidened(Expr *e) {
  return e->op == OP_TO_FLOAT || e->op == OP_TO_INTEGER ? expr_unwidened(e->operands[0]) : e;
}

static Kind operand_kind(Context *context, Op op, int arity, Kind given) {
  const OpInfo *info = op_info(op);
  if (info->arity != arity || given > info->most)
    bug(context, "%s was given the wrong operands", info->name);
  return given > info->least ? given : info->least;
}

static Expr *negate_condition(Context *context, Expr *e) {
  if (e->op == OP_NOT)
    return e->operands[0];
  if (e->op == OP_EQUAL || e->op == OP_NOT_EQUAL)
    return expr_binary(context, e->op == OP_EQUAL ? OP_NOT_EQUAL : OP_EQUAL, e->operands[0], e->operands[1]);
  // With NaN, floats are neither below nor above each other.
  if ((e->op == OP_LESS || e->op == OP_LESS_EQUAL) && e->operands[0]->kind == KIND_INTEGER)
    return expr_binary(context, e->op == OP_LESS ? OP_LESS_EQUAL : OP_LESS, e->operands[1], e->operands[0]);
  return intern_unary(context, OP_NOT, KIND_BOOL, e);
}

Expr *expr_unary(Context *context, Op op, Expr *operand) {
  if (op == OP_BIT_NOT && operand->kind == KIND_BOOL)
    op = OP_NOT;
  Kind kind = operand_kind(context, op, 1, operand->kind);
  if (op == OP_TO_FLOAT || op == OP_TO_INTEGER)
    return expr_widen(context, op == OP_TO_FLOAT ? KIND_FLOAT : KIND_INTEGER, operand);
  operand = expr_widen(context, kind, operand);
  Kind result = op_info(op)->gives_bool ? KIND_BOOL : kind;
  if (operand->op == OP_CONSTANT)
    return expr_constant(context, result, op_apply(op, kind, constant_value(operand), (Value){0}));
  if (op == OP_NOT)
    return negate_condition(context, operand);
  if (op == OP_NEGATE && kind == KIND_INTEGER)
    return integer_add(context, expr_integer(context, 0), -1, operand);
  if ((op == OP_NEGATE || op == OP_BIT_NOT) && operand->op == op)
    return operand->operands[0];
  if (op == OP_ABS && (operand->op == OP_ABS || (kind == KIND_INTEGER && operand->bounds.low >= 0)))
    return operand;
  return intern_unary(context, op, result, operand);
}

static Expr *build_logical(Context *context, Op op, Expr *a, Expr *b) {
  bool deciding = op == OP_OR;
  if (a->op == OP_CONSTANT)
    return a->integer == deciding ? a : b;
  if (b->op == OP_CONSTANT)
    return b->integer == deciding ? b : a;
  if (a == b || (a->op == op && (a->operands[0] == b || a->operands[1] == b)))
    return a;
  return intern_binary(context, op, KIND_BOOL, a, b);
}

static Expr *build_float(Context *context, Op op, Expr *a, Expr *b) {
  if ((op == OP_ADD && is_float_constant(a, 0)) || (op == OP_MULTIPLY && is_float_constant(a, 1)))
    return b;
  if ((op == OP_ADD || op == OP_SUBTRACT) && is_float_constant(b, 0))
    return a;
  if ((op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_POWER) && is_float_constant(b, 1))
    return a;
  if ((op == OP_MAX || op == OP_MIN) && a == b)
    return a;
  return intern_binary(context, op, op_info(op)->gives_bool ? KIND_BOOL : KIND_FLOAT, a, b);
}

// `a ^ bit`, as the bits above that one, its opposite, and those below it.
static Expr *with_bit_flipped(Context *context, Expr *a, int64_t bit) {
  Expr *place = expr_integer(context, bit), *next = expr_integer(context, 2 * bit);
  Expr *above = integer_multiply(context, integer_divide(context, NULL, OP_FLOOR_DIVIDE, a, next), next);
  Expr *own =
      integer_divide(context, NULL, OP_MODULO, integer_divide(context, NULL, OP_FLOOR_DIVIDE, a, place),
                     expr_integer(context, 2));
  Expr *others = integer_add(context, above, 1, integer_divide(context, NULL, OP_MODULO, a, place));
  return integer_add(context, integer_add(context, others, 1, place), -bit, own);
}

// Shifts, masks and flips of indices become arithmetic, which the algebra understands. Those of data stay.
static Expr *bitwise_as_arithmetic(Context *context, Op op, Expr *a, int64_t constant) {
  if (op == OP_BIT_AND && constant > 0 && constant < SIZE_LIMIT && !(constant & (constant + 1)))
    return integer_divide(context, NULL, OP_MODULO, a, expr_integer(context, constant + 1));
  if (op == OP_BIT_XOR && constant > 0 && constant < SIZE_LIMIT && !(constant & (constant - 1)))
    return with_bit_flipped(context, a, constant);
  if ((op != OP_SHIFT_LEFT && op != OP_SHIFT_RIGHT) || constant < 0 || constant > 40)
    return NULL;
  Expr *power = expr_integer(context, (int64_t)1 << constant);
  return op == OP_SHIFT_LEFT ? integer_multiply(context, a, power)
                             : integer_divide(context, NULL, OP_FLOOR_DIVIDE, a, power);
}

static Expr *build_bitwise(Context *context, Op op, Expr *a, Expr *b) {
  if (op_info(op)->commutes && a->op == OP_CONSTANT)
    return build_bitwise(context, op, b, a);
  if (expr_is_integer(b, 0))
    return op == OP_BIT_AND ? b : a;
  if (a == b && op_info(op)->commutes)
    return op == OP_BIT_XOR ? expr_integer(context, 0) : a;
  Expr *arithmetic =
      a->counts && b->op == OP_CONSTANT ? bitwise_as_arithmetic(context, op, a, b->integer) : NULL;
  return arithmetic ? arithmetic : intern_binary(context, op, KIND_INTEGER, a, b);
}

static Expr *build_integer(Context *context, Op op, Expr *a, Expr *b) {
  switch (op) {
  case OP_ADD: return integer_add(context, a, 1, b);
  case OP_SUBTRACT: return integer_add(context, a, -1, b);
  case OP_MULTIPLY: return integer_multiply(context, a, b);
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return integer_divide(context, NULL, op, a, b);
  case OP_MAX:
  case OP_MIN: return integer_extreme(context, NULL, op, a, b);
  default:
    return op_info(op)->gives_bool ? integer_compare(context, NULL, op, a, b)
                                   : build_bitwise(context, op, a, b);
  }
}

static Expr *integer_power(Context *context, Expr *base, int64_t exponent) {
  Expr *result = expr_integer(context, 1);
  for (; exponent; exponent /= 2) {
    if (exponent % 2)
      result = expr_multiply(context, result, base);
    if (exponent > 1)
      base = expr_multiply(context, base, base);
  }
  return result;
}

static Op as_logical(Op op) {
  switch (op) {
  case OP_BIT_AND: return OP_AND;
  case OP_BIT_OR: return OP_OR;
  case OP_BIT_XOR: return OP_NOT_EQUAL;
  default: return op;
  }
}

Expr *expr_binary(Context *context, Op op, Expr *left, Expr *right) {
  Kind given = left->kind > right->kind ? left->kind : right->kind;
  if (op == OP_POWER && given == KIND_INTEGER && right->kind == KIND_INTEGER && right->op == OP_CONSTANT &&
      right->integer >= 0)
    return integer_power(context, left, right->integer);
  if (given == KIND_BOOL)
    op = as_logical(op);
  Kind kind = operand_kind(context, op, 2, given);
  Expr *a = expr_widen(context, kind, left), *b = expr_widen(context, kind, right);
  if (a->op == OP_CONSTANT && b->op == OP_CONSTANT) {
    Value value = op_apply(op, kind, constant_value(a), constant_value(b));
    return expr_constant(context, op_info(op)->gives_bool ? KIND_BOOL : kind, value);
  }
  if (kind == KIND_BOOL)
    return build_logical(context, op, a, b);
  return kind == KIND_FLOAT ? build_float(context, op, a, b) : build_integer(context, op, a, b);
}

Expr *expr_select(Context *context, Expr *condition, Expr *then, Expr *otherwise) {
  ENSURE(context, condition->kind == KIND_BOOL);
  Kind kind = then->kind > otherwise->kind ? then->kind : otherwise->kind;
  then = expr_widen(context, kind, then);
  otherwise = expr_widen(context, kind, otherwise);
  if (condition->op == OP_CONSTANT)
    return condition->integer ? then : otherwise;
  if (condition->op == OP_NOT)
    return expr_select(context, condition->operands[0], otherwise, then);
  if (then->op == OP_SELECT && then->operands[0] == condition)
    then = then->operands[1];
  if (otherwise->op == OP_SELECT && otherwise->operands[0] == condition)
    otherwise = otherwise->operands[2];
  if (then == otherwise)
    return then;
  if (expr_is_false(otherwise))
    return expr_and(context, condition, then);
  if (expr_is_true(then))
    return expr_binary(context, OP_OR, condition, otherwise);
  Expr *operands[] = {condition, then, otherwise};
  return intern(context, &(Expr){.op = OP_SELECT, .kind = kind, .count = 3, .operands = operands});
}

Type float_type_of(const Expr *e) {
  if (e->op == OP_CAST || e->op == OP_FROM_BITS)
    return e->type;
  if (e->op == OP_LOOKUP)
    return e->table->type;
  if (e->op == OP_SYMBOL && e->symbol->role == SYMBOL_SCALAR)
    return e->symbol->type;
  if (e->op != OP_READ || e->tensor->recurrent)
    return TYPE_F64;
  return e->tensor->declared || e->tensor->role != TENSOR_INTERMEDIATE ? e->tensor->type : TYPE_F64;
}

static bool cast_changes_nothing(Type type, const Expr *e) {
  if (e->kind != type_kind(type))
    return false;
  if (e->kind == KIND_INTEGER)
    return e->bounds.low >= type_lowest(type) && e->bounds.high <= type_highest(type);
  return type_holds(type, float_type_of(e));
}

static Expr *intern_conversion(Context *context, Op op, Kind kind, Type type, Expr *operand) {
  return intern(context, &(Expr){.op = op, .kind = kind, .count = 1, .operands = &operand, .type = type});
}

Expr *expr_cast(Context *context, Type type, Expr *operand) {
  if (operand->kind == KIND_BOOL && type_has_zero(type))
    return expr_widen(context, type_kind(type), operand);
  if (operand->kind == KIND_BOOL)
    operand = expr_widen(context, KIND_FLOAT, operand);
  if (type == TYPE_BOOL)
    return expr_binary(context, OP_NOT_EQUAL, operand, expr_zero(context, operand->kind));
  if (operand->op == OP_CONSTANT)
    return expr_constant(context, type_kind(type),
                         value_convert(type, operand->kind, constant_value(operand)));
  if (cast_changes_nothing(type, operand))
    return operand;
  return intern_conversion(context, OP_CAST, type_kind(type), type, operand);
}

static Expr *low_bits(Context *context, Type type, Expr *e) {
  if (type_bits(type) == 64)
    return e;
  int64_t mask = ((int64_t)1 << type_bits(type)) - 1;
  return e->bounds.low >= 0 && e->bounds.high <= mask
             ? e
             : expr_binary(context, OP_BIT_AND, e, expr_integer(context, mask));
}

Expr *expr_bits(Context *context, Type type, Expr *operand) {
  if (type_kind(type) != KIND_FLOAT)
    return low_bits(context, type, expr_widen(context, KIND_INTEGER, expr_cast(context, type, operand)));
  if (operand->op == OP_FROM_BITS && operand->type == type)
    return low_bits(context, type, operand->operands[0]);
  // Choosing among integers keeps the bits of a NaN that is read with a fallback.
  if (operand->op == OP_SELECT && operand->operands[1]->op == OP_READ && operand->kind == KIND_FLOAT)
    return expr_select(context, operand->operands[0], expr_bits(context, type, operand->operands[1]),
                       expr_bits(context, type, operand->operands[2]));
  if (type_info(type)->saturates) // or an infinity would keep its bits
    operand = expr_cast(context, type, operand);
  else if (operand->op == OP_CAST && operand->type == type)
    operand = operand->operands[0];
  operand = expr_widen(context, KIND_FLOAT, operand);
  if (operand->op == OP_CONSTANT)
    return expr_integer(context, (int64_t)float_to_bits(type, operand->real));
  return intern_conversion(context, OP_BITS, KIND_INTEGER, type, operand);
}

Expr *expr_from_bits(Context *context, Type type, Expr *operand) {
  operand = expr_widen(context, KIND_INTEGER, operand);
  // All constant NaNs are one node, which would lose the bits.
  if (operand->op == OP_CONSTANT &&
      (type_kind(type) != KIND_FLOAT || !isnan(float_from_bits(type, (uint64_t)operand->integer))))
    return expr_constant(context, type_kind(type), value_from_bits(type, (uint64_t)operand->integer));
  if (type_kind(type) == KIND_FLOAT)
    return intern_conversion(context, OP_FROM_BITS, KIND_FLOAT, type, operand);
  if (!type_info(type)->is_signed || type_bits(type) == 64)
    return expr_cast(context, type, low_bits(context, type, operand));
  Expr *sign = expr_integer(context, -type_lowest(type));
  return expr_subtract(context, expr_binary(context, OP_BIT_XOR, low_bits(context, type, operand), sign),
                       sign);
}

static Expr *build_like(Context *context, Expr *like, Expr *const *operands) {
  switch (like->op) {
  case OP_READ: return expr_read(context, like->tensor, operands);
  case OP_REDUCE: {
    Exprs indices = {(Expr **)operands + 2, like->count - 2, like->count - 2};
    return expr_reduce(context, like->reducer, indices, operands[1], operands[0]);
  }
  case OP_SCAN: return expr_scan(context, operands[0], operands[1], operands[2], operands[3], like->backward);
  case OP_SELECT: return expr_select(context, operands[0], operands[1], operands[2]);
  case OP_CAST: return expr_cast(context, like->type, operands[0]);
  case OP_BITS: return expr_bits(context, like->type, operands[0]);
  case OP_FROM_BITS: return expr_from_bits(context, like->type, operands[0]);
  case OP_LOOKUP: return expr_lookup(context, like->table, operands[0]);
  case OP_EXP_BELOW: return expr_exp_below(context, operands[0], operands[1], operands[2]->real);
  case OP_RANDOM:
  case OP_NORMAL: return expr_draw(context, like->op, (Exprs){(Expr **)operands, like->count, like->count});
  case OP_RANKED: return expr_ranked(context, operands[0], operands[1], operands[2]);
  default: break;
  }
  return like->count == 1 ? expr_unary(context, like->op, operands[0])
                          : expr_binary(context, like->op, operands[0], operands[1]);
}

Expr *expr_rebuild(Context *context, Expr *like, Expr *const *operands) {
  int same = 0;
  while (same < like->count && operands[same] == like->operands[same])
    same++;
  if (same == like->count)
    return like;
  Expr *e = build_like(context, like, operands);
  if (!e->place.source && e->count)
    e->place = like->place;
  return e;
}

Expr *expr_add(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_ADD, a, b);
}

Expr *expr_plus(Context *context, Expr *e, int64_t constant) {
  return expr_add(context, e, expr_integer(context, constant));
}

Expr *expr_subtract(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_SUBTRACT, a, b);
}

Expr *expr_multiply(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_MULTIPLY, a, b);
}

Expr *expr_times(Context *context, int64_t factor, Expr *e) {
  return expr_multiply(context, expr_integer(context, factor), e);
}

Expr *expr_divide(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_DIVIDE, a, b);
}

Expr *expr_less(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_LESS, a, b);
}

Expr *expr_at_most(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_LESS_EQUAL, a, b);
}

Expr *expr_equal(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_EQUAL, a, b);
}

Expr *expr_and(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_AND, a, b);
}

Expr *expr_or(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_OR, a, b);
}

Expr *expr_not(Context *context, Expr *a) {
  return expr_unary(context, OP_NOT, a);
}

Expr *expr_negate(Context *context, Expr *a) {
  return expr_unary(context, OP_NEGATE, a);
}

Expr *expr_clamp(Context *context, Expr *x, Expr *least, Expr *most) {
  return expr_binary(context, OP_MIN, expr_binary(context, OP_MAX, x, least), most);
}
