// Where a kernel keeps its constant tables.
#ifndef TESSEL_IR_TILE_LOOKUPS_H
#define TESSEL_IR_TILE_LOOKUPS_H

#include "ir/expr/lookup.h"
#include "ir/tile/tile.h"

typedef enum {
  LOOKUP_MEMORY, // for positions that indices decide, which neighbouring lanes find side by side; or if huge
  LOOKUP_LANES,  // each lane holds one entry, and a shuffle fetches it
  LOOKUP_SHARED, // each block copies the table to shared memory when it starts
} LookupMethod;

LookupMethod lookup_method(const Expr *lookup, Type float_type);
// In whole vectors.
int table_bytes(const Constants *table, Type float_type);
// The lookups among `nodes` that use a method, but only one for each table.
Exprs lookups_by(Context *context, Exprs nodes, Type float_type, LookupMethod method);
int shared_table_bytes(Context *context, Exprs nodes, Type float_type);
// Those of both roles.
Exprs kernel_lookups(Context *context, const Kernel *kernel);

#endif
