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

// Like PUSH, but the item goes before the one at `position`.
#define INSERT(context, vector, position, ...)                                                               \
  do {                                                                                                       \
    PUSH(context, vector, __VA_ARGS__);                                                                      \
    for (int moved_to = (vector).count - 1; moved_to > (position); moved_to--) {                             \
      __typeof__(*(vector).items) moved_item = (vector).items[moved_to];                                     \
      (vector).items[moved_to] = (vector).items[moved_to - 1];                                               \
      (vector).items[moved_to - 1] = moved_item;                                                             \
    }                                                                                                        \
  } while (0)

// `item` points at each element in turn. `vector` is evaluated once, so it may be a call, and the loop sees
// no element that is added meanwhile. The outer `for` only holds that value.
#define EACH(item, vector)                                                                                   \
  for (__typeof__(vector) item##_list = (vector), *item##_in = &item##_list; item##_in; item##_in = NULL)    \
    for (__typeof__(*item##_list.items) *item = item##_list.items;                                           \
         item && item < item##_list.items + item##_list.count; item++)

// Appends the elements of another vector.
#define PUSH_ALL(context, vector, more)                                                                      \
  do {                                                                                                       \
    EACH (pushed, more)                                                                                      \
      PUSH(context, vector, *pushed);                                                                        \
  } while (0)

// Whether a vector of pointers has this one.
#define CONTAINS(vector, pointer) pointers_contain((vector).items, (vector).count, pointer)
bool pointers_contain(const void *items, int count, const void *pointer);

#define LAST(vector) ((vector).items[(vector).count - 1])

#endif
