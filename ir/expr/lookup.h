// Constant tables. A lookup holds its table's entries, so it needs no memory and no tensor.
#ifndef TESSEL_IR_EXPR_LOOKUP_H
#define TESSEL_IR_EXPR_LOOKUP_H

#include "ir/expr/ops.h"

#define MOST_TABLE_ENTRIES (1 << 16)

struct Constants {
  Type type; // as declared, which the entries are values of; else f64 or i64
  int count;
  Value *entries;
  int64_t low, high; // of integers
  uint64_t hash;
  const Context *owner;
};

// Of one or more constant numbers, which it converts to `type`.
const Constants *constants_create(Context *context, Type type, Exprs entries);
bool constants_equal(const Constants *a, const Constants *b);
// A position outside the table gives one of its entries, no matter which.
Value constants_at(const Constants *table, int64_t position);
// The narrowest type of whole bytes that holds each entry as a program in this float type sees it.
Type constants_storage(const Constants *table, Type float_type);

Expr *expr_lookup(Context *context, const Constants *table, Expr *position);

#endif
