// Growable arrays in a context's arena. A zeroed vector is empty.
#ifndef TESSEL_SUPPORT_VECTOR_H
#define TESSEL_SUPPORT_VECTOR_H

#include "support/context.h"

#define VECTOR(type)                                                                                         \
  struct {                                                                                                   \
    type *items;                                                                                             \
    int count, capacity;                                                                                     \
  }

// Returns `items`, or a larger copy, with room for one more.
void *vector_grow(Context *context, void *items, int count, int *capacity, size_t item_size);

// `item` is evaluated before the vector grows, so it may itself push to the vector.
#define PUSH(context, vector, ...)                                                                           \
  do {                                                                                                       \
    __typeof__(*(vector).items) pushed_item = (__VA_ARGS__);                                                 \
    (vector).items =                                                                                         \
        vector_grow(context, (vector).items, (vector).count, &(vector).capacity, sizeof pushed_item);        \
    (vector).items[(vector).count++] = pushed_item;                                                          \
  } while (0)

// `item` points at each element in turn. The vector must not grow meanwhile.
#define EACH(item, vector)                                                                                   \
  for (__typeof__(*(vector).items) *item = (vector).items; item && item < (vector).items + (vector).count;   \
       item++)

// Appends the elements of another vector.
#define PUSH_ALL(context, vector, more)                                                                      \
  do {                                                                                                       \
    __typeof__(more) pushed_items = (more);                                                                  \
    EACH (pushed, pushed_items)                                                                              \
      PUSH(context, vector, *pushed);                                                                        \
  } while (0)

// Whether a vector of pointers has this one.
#define CONTAINS(vector, pointer) pointers_contain((vector).items, (vector).count, pointer)
bool pointers_contain(const void *items, int count, const void *pointer);

#define LAST(vector) ((vector).items[(vector).count - 1])

#endif
