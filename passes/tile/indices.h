// What a nest's indices are used for, which bounds how they may be tiled. Needs a nest in normal form.
#ifndef TESSEL_PASSES_TILE_INDICES_H
#define TESSEL_PASSES_TILE_INDICES_H

#include "ir/nest/setting.h"
#include "passes/normal/fold.h"

// A fold whose loop can also do the writes that run along the same indices, so that what both need is loaded
// or computed once. Its riders are the writes that list its indices. Each lists them all, needs no result of
// a fold over them, and writes only where the fold's condition holds.
typedef struct {
  Expr *reduction; // one of the fold's
  Exprs indices;
  Exprs uses; // what the fold's results vary along
} SharedLoop;
typedef VECTOR(SharedLoop) SharedLoops;

typedef struct {
  Exprs nodes; // every node of the nest, operands first
  Exprs all;   // those that vary fastest in memory first
  Exprs written, reduced, scanned;
  Exprs held;     // those of what a carried recurrence holds, but for its step; no loop may walk them
  Exprs inside;   // cannot go to the grid: scanned, or not shared by all writes
  Exprs whole;    // must be held whole: ranks, or reduced with a scan that depends on them; or mixed by a
                  // recurrence
  Exprs single;   // must have tiles of 1: of an ordered fold without a merge
  Exprs windowed; // share a subscript with another index, are read at several offsets, or choose among a few
                  // cases
  Expr *uneven;   // a written index along which a reduction's range changes in length, or NULL
  bool lengthens; // with rising values of `uneven`
  // A schedule takes the first that has a loop over some of its `indices` and over none of its `uses`.
  SharedLoops shared_loops;
  const Fold *recurrence; // that the nest carries, or NULL
} Indices;

Indices *indices_of(const Setting *setting, const Nest *nest);

double tensor_typical_bytes(const Setting *setting, const Tensor *tensor);
int64_t typical_length(const Setting *setting, const Expr *index);
// Those of `indices` that share a subscript of the read with another, in such a way that many of their points
// meet one element: `i - j` or `Bucket[i,j]`, but not `128 * i + j`.
Exprs tangled_indices(Context *context, const Expr *read, Exprs indices);

#endif
