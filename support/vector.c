#include "support/vector.h"

#include "support/context_private.h"

#include <limits.h>
#include <string.h>

void *vector_grow(Context *context, void *items, int count, int *capacity, size_t item_size) {
  if (count < *capacity)
    return items;
  if (count > INT_MAX / 2)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  *capacity = count < 2 ? 4 : 2 * count;
  void *grown = allocate(context, (size_t)*capacity * item_size);
  if (count)
    memcpy(grown, items, (size_t)count * item_size);
  return grown;
}

bool pointers_contain(const void *items, int count, const void *pointer) {
  for (int i = 0; i < count; i++)
    if (memcmp((const char *)items + i * sizeof pointer, &pointer, sizeof pointer) == 0)
      return true;
  return false;
}
