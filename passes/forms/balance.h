// Shares very long segments among blocks. A segment is a reduction's range whose ends are read from memory,
// so one may hold most of the work while the grid has a tile for every few.
//
// The reduced index is cut into stretches of a fixed length. A first kernel looks for the segment that covers
// each stretch whole, and reduces the stretch only if it finds one, so short segments cost it almost nothing.
// The nest then merges those totals in place of the stretches' terms. The search assumes that segments start
// in order. Where they do not, they are reduced term by term, which is still right.
#ifndef TESSEL_PASSES_FORMS_BALANCE_H
#define TESSEL_PASSES_FORMS_BALANCE_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"

typedef struct {
  Nest *totals, *nest; // both NULL if this way is not open
  Nest *owners;        // runs last, or is NULL
  int granule;         // if not 0, tiles of the reduced index must divide it
} Balancing;

typedef struct {
  Balancing within; // the nest merges the totals itself
  // A dot's sums and buffers leave no room for that. So the nest leaves out the segments that have totals,
  // and a last kernel writes their results.
  Balancing apart;
  bool rereads; // neither is open, because a second pass over a segment needs the result of the first
} Balanced;

// The new nests have the indices of `nest`, or of offset_nest's result if `by_offsets`. Unless `is_wanted`,
// segments count only where there is typically enough data for one to hold up the rest.
Balanced balance_nest(const Setting *setting, const Nest *nest, bool by_offsets, bool is_wanted,
                      bool has_dots);

#endif
