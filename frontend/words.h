// Interned words, so that equal names are one pointer and can key a Table; and the search for a near name.
#ifndef TESSEL_FRONTEND_WORDS_H
#define TESSEL_FRONTEND_WORDS_H

#include "support/text.h"

// Start with `Words words = {.context = context};`.
typedef struct {
  Context *context;
  struct WordSlot *slots;
  size_t count, capacity;
} Words;

// The bytes need not be text. The result ends with an added zero byte.
const char *words_intern_bytes(Words *words, const void *bytes, size_t length);
const char *words_intern(Words *words, const char *word);

// Start with `Nearest nearest = {.wanted = name};` and offer it every name that would do.
typedef struct {
  const char *wanted;
  const char *names[3];
  int count, distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *name);
// Adds the note "did you mean ...?", if any name was near enough, and tells whether it did.
bool nearest_report(Context *context, const Nearest *nearest);

// "'a', 'b' and 'c'", with the given last joint; a long list is cut short.
const char *words_list(Context *context, const char *const *names, int count, const char *joint);

static inline const char *plural_ending(int count) {
  return count == 1 ? "" : "s";
}

#endif
