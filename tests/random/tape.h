// The random choices behind one case. A seed fills the tape and everything else reads it, so a failing case
// can be made smaller by lowering entries: 0 is always the simplest choice. Each part of a case has a track
// of its own, so that a change to one part leaves the others as they were.
#ifndef TESSEL_TESTS_RANDOM_TAPE_H
#define TESSEL_TESTS_RANDOM_TAPE_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_STATEMENTS = 6, TRACK_LENGTH = 192 };
enum {
  TRACK_OPTIONS,
  TRACK_LAYOUTS,
  TRACK_VALUES,
  TRACK_PROGRAM,
  TRACK_STATEMENTS,
  TRACK_SIZES = TRACK_STATEMENTS + MOST_STATEMENTS,
  TRACK_SPARSE,
  TRACK_COUNT
};

typedef struct {
  uint64_t seed;
  uint16_t entries[TRACK_COUNT][TRACK_LENGTH];
  int used[TRACK_COUNT];
  int track; // that is being read
} Tape;

// SplitMix64.
static inline uint64_t next_random(uint64_t *state) {
  uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
  return bits ^ bits >> 31;
}

static inline Tape tape_from_seed(uint64_t seed) {
  Tape tape = {.seed = seed};
  uint64_t state = next_random(&seed);
  for (int track = 0; track < TRACK_COUNT; track++) {
    for (int i = 0; i < TRACK_LENGTH; i++)
      tape.entries[track][i] = (uint16_t)next_random(&state);
  }
  return tape;
}

// From 0 up to `count`. Past the end of a track, 0.
static inline int choose(Tape *tape, int count) {
  if (tape->used[tape->track] == TRACK_LENGTH)
    return 0;
  uint16_t *entry = &tape->entries[tape->track][tape->used[tape->track]++];
  *entry = (uint16_t)(*entry % count);
  return *entry;
}

static inline bool one_in(Tape *tape, int count) {
  return choose(tape, count) == count - 1;
}

#define PICK(tape, array) ((array)[choose(tape, COUNT_OF(array))])

#endif
