#include "passes/normal/narrow.h"

#include "ir/expr/lookup.h"
#include "passes/normal/terms.h"

#include <math.h>

// A power of two scales without error.
static unsigned origin_of_type(Type type) {
  return type_info(type)->fraction_bits && type_bits(type) <= 16 ? 1U << type : 0;
}

static unsigned gather_origins(Context *context, Expr *e, Table *seen) {
  if (e->kind != KIND_FLOAT || !table_add(context, seen, e))
    return 0;
  if (e->op == OP_READ)
    return origin_of_type(e->tensor->type) | e->tensor->origins;
  if (e->op == OP_CAST || e->op == OP_FROM_BITS)
    return origin_of_type(e->type);
  if (e->op == OP_LOOKUP)
    return origin_of_type(e->table->type);
  unsigned origins = 0;
  for (int k = 0; k < e->count; k++)
    origins |= gather_origins(context, e->operands[k], seen);
  return origins;
}

unsigned narrow_origins(Context *context, Expr *e) {
  return gather_origins(context, e, &(Table){0});
}

static bool is_already_narrow(const Expr *e) {
  if (live_branch(e, 0) == 1)
    return is_already_narrow(e->operands[1]);
  return (e->op == OP_READ && origin_of_type(e->tensor->type)) ||
         ((e->op == OP_CAST || e->op == OP_FROM_BITS) && origin_of_type(e->type));
}

// Of a power of two, 1.
static int constant_bits(double value) {
  int bits = 1, exponent = 0;
  for (value = isfinite(value) ? 2 * frexp(value, &exponent) : 0; value != trunc(value); bits++)
    value *= 2;
  return bits;
}

static int significant_bits(const Expr *e, int depth) {
  enum { UNKNOWN = 64 };
  if (e->kind != KIND_FLOAT) // the least, a power of two, takes no more than the largest
    return UNKNOWN - __builtin_clzll((uint64_t)larger(larger(e->bounds.high, ~e->bounds.low), 1));
  int bits = type_info(float_type_of(e))->fraction_bits + 1;
  if (depth == 0)
    return bits;
  switch (e->op) {
  case OP_CONSTANT: return constant_bits(e->real);
  case OP_LOOKUP:
    bits = 1;
    for (int i = 0; i < e->table->count; i++)
      bits = (int)larger(bits, constant_bits(e->table->entries[i].real));
    return bits;
  case OP_TO_FLOAT:
  case OP_NEGATE:
  case OP_AS_WRITTEN: return significant_bits(e->operands[0], depth - 1);
  case OP_SELECT:
    return (int)larger(significant_bits(e->operands[1], depth - 1),
                       significant_bits(e->operands[2], depth - 1));
  case OP_MULTIPLY: {
    int a = significant_bits(e->operands[0], depth - 1), b = significant_bits(e->operands[1], depth - 1);
    return a + b - (a == 1 || b == 1);
  }
  default: return bits;
  }
}

bool has_precision_of(Type type, const Expr *e) {
  enum { DEPTH = 4 };
  return significant_bits(e, DEPTH) <= type_info(type)->fraction_bits + 1;
}

Type narrow_type(Context *context, const Program *program, Expr *factor) {
  if (program->float_type == TYPE_F64 ||
      (program->precision == PRECISION_EXACT && !is_already_narrow(factor)))
    return program->float_type;
  unsigned origins = narrow_origins(context, factor);
  bool from_f16 = origins & origin_of_type(TYPE_F16);
  if (!origins || (from_f16 && (origins & origin_of_type(TYPE_BF16))))
    return program->float_type;
  return from_f16 ? TYPE_F16 : TYPE_BF16;
}
