#include "frontend/words.h"

#include "support/hash.h"
#include "support/number.h"

#include <string.h>

enum { LONGEST_COMPARED = 40, LONGEST_LIST = 12 };

typedef struct WordSlot {
  const char *word;
  size_t length;
  uint64_t hash;
} WordSlot;

static WordSlot *find_slot(const Words *words, WordSlot key) {
  for (size_t at = key.hash;; at++) {
    WordSlot *slot = &words->slots[at & (words->capacity - 1)];
    if (!slot->word ||
        (slot->hash == key.hash && slot->length == key.length && !memcmp(slot->word, key.word, key.length)))
      return slot;
  }
}

static void grow(Words *words) {
  Words old = *words;
  words->capacity = old.capacity ? 2 * old.capacity : 64;
  words->slots = NEW_ARRAY(words->context, WordSlot, words->capacity);
  for (size_t i = 0; i < old.capacity; i++) {
    if (old.slots[i].word)
      *find_slot(words, old.slots[i]) = old.slots[i];
  }
}

const char *words_intern_bytes(Words *words, const void *bytes, size_t length) {
  if (2 * words->count >= words->capacity)
    grow(words);
  uint64_t hash = hash_bytes(bytes, length);
  WordSlot key = {bytes, length, hash ^ (hash >> 32)}; // the low bits choose the slot
  WordSlot *slot = find_slot(words, key);
  if (!slot->word) {
    key.word = memcpy(allocate(words->context, length + 1), bytes, length);
    *slot = key;
    words->count++;
  }
  return slot->word;
}

const char *words_intern(Words *words, const char *word) {
  return words_intern_bytes(words, word, strlen(word));
}

static int lower_case(char letter) {
  return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

// Counts insertions, deletions, replacements and swaps of neighbours; case costs nothing.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
  int cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1];
  for (int i = 0; i <= a_length; i++) {
    for (int j = 0; j <= b_length; j++) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      int64_t best = smaller(cost[i - 1][j], cost[i][j - 1]) + 1;
      best = smaller(best, cost[i - 1][j - 1] + (lower_case(a[i - 1]) != lower_case(b[j - 1])));
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = smaller(best, cost[i - 2][j - 2] + 1);
      cost[i][j] = (int)best;
    }
  }
  return cost[a_length][b_length];
}

void nearest_offer(Nearest *nearest, const char *name) {
  int64_t wanted_length = (int64_t)strlen(nearest->wanted), length = (int64_t)strlen(name);
  int64_t allowed = smaller(wanted_length / 3, 3);
  if (larger(wanted_length, length) > LONGEST_COMPARED || length > wanted_length + allowed ||
      length < wanted_length - allowed || !strcmp(name, nearest->wanted))
    return;
  int distance = edit_distance(nearest->wanted, (int)wanted_length, name, (int)length);
  if (distance > allowed || (nearest->count && distance > nearest->distance))
    return;
  if (distance < nearest->distance)
    nearest->count = 0;
  nearest->distance = distance;
  for (int i = 0; i < nearest->count; i++) {
    if (!strcmp(nearest->names[i], name))
      return;
  }
  if (nearest->count < COUNT_OF(nearest->names))
    nearest->names[nearest->count++] = name;
}

bool nearest_report(Context *context, const Nearest *nearest) {
  if (nearest->count)
    report_note(context, (Place){0}, "did you mean %s?",
                words_list(context, nearest->names, nearest->count, "or"));
  return nearest->count > 0;
}

const char *words_list(Context *context, const char *const *names, int count, const char *joint) {
  Text text = {.context = context};
  for (int i = 0; i < count && i < LONGEST_LIST; i++) {
    if (i > 0 && i == count - 1)
      text_print(&text, " %s ", joint);
    else if (i > 0)
      text_print(&text, ", ");
    text_print(&text, "'%s'", names[i]);
  }
  if (count > LONGEST_LIST)
    text_print(&text, " %s %d more", joint, count - LONGEST_LIST);
  return text_string(&text);
}
