#include "support/table.h"

#include "support/hash.h"

typedef struct TableEntry {
  const void *key; // NULL in a free entry
  void *value;
} TableEntry;

// The entry that holds `key`, or the free one where it belongs.
static TableEntry *find_entry(const Table *table, const void *key) {
  size_t mask = (size_t)table->capacity - 1;
  size_t at = (size_t)(hash_mix(0, (uintptr_t)key) >> 32) & mask;
  while (table->entries[at].key && table->entries[at].key != key)
    at = (at + 1) & mask;
  return &table->entries[at];
}

void *table_get(const Table *table, const void *key) {
  return table->count ? find_entry(table, key)->value : NULL;
}

static void grow(Context *context, Table *table) {
  Table grown = {.count = table->count, .capacity = table->capacity ? 2 * table->capacity : 16};
  grown.entries = NEW_ARRAY(context, TableEntry, grown.capacity);
  for (int i = 0; i < table->capacity; i++) {
    if (table->entries[i].key)
      *find_entry(&grown, table->entries[i].key) = table->entries[i];
  }
  *table = grown;
}

void table_set(Context *context, Table *table, const void *key, void *value) {
  if (4 * (int64_t)(table->count + 1) > 3 * (int64_t)table->capacity)
    grow(context, table);
  TableEntry *entry = find_entry(table, key);
  table->count += !entry->key;
  *entry = (TableEntry){key, value};
}

bool table_add(Context *context, Table *table, const void *key) {
  if (table_get(table, key))
    return false;
  table_set(context, table, key, (void *)key);
  return true;
}

void *table_record(Context *context, Table *table, const void *key, size_t bytes) {
  void *record = table_get(table, key);
  if (!record) {
    record = allocate(context, bytes);
    table_set(context, table, key, record);
  }
  return record;
}
