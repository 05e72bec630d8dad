#include "ir/expr/lookup.h"

#include "ir/expr/private.h"
#include "support/hash.h"

#include <math.h>
#include <string.h>

const Constants *constants_create(Context *context, Type type, Exprs entries) {
  ENSURE(context, entries.count > 0 && type_kind(type) != KIND_BOOL);
  Constants *table = NEW(context, Constants);
  *table = (Constants){type, entries.count, NEW_ARRAY(context, Value, entries.count), INT64_MAX, INT64_MIN,
                       type, context};
  for (int i = 0; i < entries.count; i++) {
    Expr *entry = expr_cast(context, type, entries.items[i]);
    ENSURE(context, entry->op == OP_CONSTANT);
    table->entries[i] = constant_value(entry);
    table->low = smaller(table->low, entry->integer);
    table->high = larger(table->high, entry->integer);
    table->hash = hash_mix(table->hash, (uint64_t)entry->integer);
  }
  return table;
}

bool constants_equal(const Constants *a, const Constants *b) {
  return a == b || (a->type == b->type && a->count == b->count &&
                    !memcmp(a->entries, b->entries, sizeof(Value) * (size_t)a->count));
}

Value constants_at(const Constants *table, int64_t position) {
  return table->entries[(uint64_t)position < (uint64_t)table->count ? position : 0];
}

static bool holds_entries(Type type, const Constants *table, Type float_type) {
  if (type_kind(type) == KIND_INTEGER)
    return type_lowest(type) <= table->low && table->high <= type_highest(type);
  for (int i = 0; i < table->count; i++) {
    double entry = round_to_type(float_type, table->entries[i].real);
    if (round_to_type(type, entry) != entry && !isnan(entry))
      return false;
  }
  return true;
}

// Floats of one byte would take longer to widen than they save.
Type constants_storage(const Constants *table, Type float_type) {
  Kind kind = type_kind(table->type);
  Type best = kind == KIND_FLOAT ? float_type : TYPE_I64;
  for (Type type = 0; type < TYPE_COUNT; type++)
    if (type_kind(type) == kind && type_bits(type) < type_bits(best) &&
        type_bits(type) >= (kind == KIND_FLOAT ? 16 : 8) && holds_entries(type, table, float_type))
      best = type;
  return best;
}

// A kernel's context may be freed before the one that takes its expressions.
static const Constants *owned(Context *context, const Constants *table) {
  if (table->owner == context)
    return table;
  Constants *copy = NEW(context, Constants);
  *copy = *table;
  copy->owner = context;
  copy->entries =
      memcpy(NEW_ARRAY(context, Value, table->count), table->entries, sizeof(Value) * (size_t)table->count);
  return copy;
}

Expr *expr_lookup(Context *context, const Constants *table, Expr *position) {
  Kind kind = type_kind(table->type);
  position = expr_widen(context, KIND_INTEGER, position);
  if (position->op == OP_CONSTANT || table->low == table->high)
    return expr_constant(context, kind,
                         constants_at(table, position->op == OP_CONSTANT ? position->integer : 0));
  return intern(
      context,
      &(Expr){
          .op = OP_LOOKUP, .kind = kind, .count = 1, .operands = &position, .table = owned(context, table)});
}
