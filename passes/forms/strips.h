// Hands long segments over to kernels of their own, whose tiles all have about as much to do.
//
// The reduced index is cut into strips of one length. A segment that is longer than a strip owns those whose
// first points it holds, so a strip has at most one owner, which a search of the starts finds. The owner's
// first strip also takes the points before it. With strips of 4 and Start = [0, 1, 11, 13, 16]:
//
//   strip            0       1                2         3
//   first point in   0       1                1         2
//   owner            none    1                1         none      segments 0 and 2 are short
//   its terms                1 2 3 4 5 6 7    8 9 10
//
// One kernel finds the owners, and the next reduces each strip to its totals. An owner then merges those in
// place of its terms. Where the starts do not rise, a long segment may find that it does
// not own all its strips; it then stays with the nest.
#ifndef TESSEL_PASSES_FORMS_STRIPS_H
#define TESSEL_PASSES_FORMS_STRIPS_H

#include "passes/forms/forms.h"
#include "passes/forms/segments.h"

typedef struct {
  const Setting *setting;
  const Nest *nest; // as it is without offsets
  Segments segments;
  int64_t length; // of a strip
  int64_t run;    // so many of its points are loaded at once. It divides the length
  // If not 0, so many totals are the terms of a strip of a second level, which leaves few to merge however
  // long an owner is. The lists of a selection have no second level.
  int64_t fan;
  // The nest leaves the owners empty, and a last kernel does their writes again. So the nest needs no room
  // for further states, and lists can merge.
  bool merges_apart;
  bool joins_levels; // otherwise, it takes both in one loop, which costs less to skip but loads from both
  bool are_typical;  // typical segments are longer than a strip
} Strips;

bool can_merge_apart(const Strips *strips);

// The new nest has the indices of the old.
Kernels cut_into_strips(Strips strips);

#endif
