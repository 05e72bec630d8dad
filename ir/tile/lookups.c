#include "ir/tile/lookups.h"

// More would crowd out the stages of a dot.
#define MOST_SHARED_TABLE_BYTES (32 << 10)

LookupMethod lookup_method(const Expr *lookup, Type float_type) {
  const Expr *position = lookup->operands[0];
  if (position->counts || !position->free.count)
    return LOOKUP_MEMORY;
  if (lookup->table->count <= WARP_SIZE)
    return LOOKUP_LANES;
  return table_bytes(lookup->table, float_type) <= MOST_SHARED_TABLE_BYTES ? LOOKUP_SHARED : LOOKUP_MEMORY;
}

int table_bytes(const Constants *table, Type float_type) {
  return (int)round_up((int64_t)table->count * type_whole_bytes(constants_storage(table, float_type)),
                       VECTOR_BYTES);
}

Exprs lookups_by(Context *context, Exprs nodes, Type float_type, LookupMethod method) {
  Exprs found = {0};
  EACH (lookup, exprs_with_op(context, nodes, OP_LOOKUP)) {
    bool is_new = lookup_method(*lookup, float_type) == method;
    EACH (other, found)
      is_new = is_new && !constants_equal((*other)->table, (*lookup)->table);
    if (is_new)
      PUSH(context, found, *lookup);
  }
  return found;
}

int shared_table_bytes(Context *context, Exprs nodes, Type float_type) {
  int bytes = 0;
  EACH (lookup, lookups_by(context, nodes, float_type, LOOKUP_SHARED))
    bytes += table_bytes((*lookup)->table, float_type);
  return bytes;
}

Exprs kernel_lookups(Context *context, const Kernel *kernel) {
  Table seen = {0};
  Exprs lookups = {0};
  for (int role = 0; role < 2; role++)
    EACH (s, all_statements(context, role ? kernel->copier : kernel->body))
      EACH (slot, statement_expressions(*s))
        expr_collect_op(context, **slot, OP_LOOKUP, &seen, &lookups);
  return lookups;
}
