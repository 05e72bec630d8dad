#include "passes/normal/narrow.h"

#include "passes/normal/terms.h"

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
