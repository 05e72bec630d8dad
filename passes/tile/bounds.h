// Turns a condition on the points of a tile into conditions on the tile: loop bounds, a test that skips it,
// and a test that spares it the mask. Works on tile-level expressions.
#ifndef TESSEL_PASSES_TILE_BOUNDS_H
#define TESSEL_PASSES_TILE_BOUNDS_H

#include "ir/tile/tile.h"

typedef struct {
  Context *context;
  Kernel *kernel;
  Exprs counters; // of the loops being bounded
  Exprs edges;    // the tests that the tile's other axes lie within their extents
  Block *outside; // before those loops: takes the reductions that bound loaded data over a tile
} Bounder;

// Both are the same for the whole tile. `some` holds if any point passes, and `always` only if every point
// does.
typedef struct {
  Expr *some, *always;
} Coverage;

Coverage coverage_of(Bounder *bounder, Expr *test);

// Tightens a loop to the steps where `some` holds. False if it is not a bound on that loop.
bool tighten_loop(Bounder *bounder, LoopStatement *loop, Expr *some);

#endif
