// Finds the folds whose loops can also do the writes that run along the same indices, so that what both need
// is loaded or computed once. The cost model and the tiler go by this one list. Needs a nest in normal form.
#ifndef TESSEL_PASSES_TILE_SHARED_LOOPS_H
#define TESSEL_PASSES_TILE_SHARED_LOOPS_H

#include "ir/nest/nest.h"

// Its riders are the writes that list its indices. Each lists them all, needs no result of a fold over them,
// and writes only where the fold's condition holds.
typedef struct {
  Expr *reduction; // one of the fold's
  Exprs indices;
  Exprs uses; // what the fold's results vary along
} SharedLoop;
typedef VECTOR(SharedLoop) SharedLoops;

// A schedule takes the first that has a loop over some of its `indices` and over none of its `uses`.
// `free_to_loop` are the written indices that neither go to the grid nor are scanned.
SharedLoops find_shared_loops(Context *context, const Nest *nest, Exprs free_to_loop);
bool rides_in(const Write *write, const SharedLoop *loop);

#endif
