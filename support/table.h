// A hash table from pointers to pointers. It cannot be iterated, so addresses never decide an order.
#ifndef TESSEL_SUPPORT_TABLE_H
#define TESSEL_SUPPORT_TABLE_H

#include "support/context.h"

// A zeroed table is empty.
typedef struct {
  struct TableEntry *entries;
  int count, capacity;
} Table;

// Keys are never NULL. Returns NULL for an absent key.
void *table_get(const Table *table, const void *key);
void table_set(Context *context, Table *table, const void *key, void *value);
// For a table that serves as a set. Returns whether the key is new.
bool table_add(Context *context, Table *table, const void *key);
// The value of `key`, which is first set to a new, zeroed `type` if it is absent.
#define TABLE_RECORD(context, table, key, type) ((type *)table_record(context, table, key, sizeof(type)))
void *table_record(Context *context, Table *table, const void *key, size_t bytes);

#endif
