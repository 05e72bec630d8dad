// Makes a fold over ranges that are read from memory cost what its terms need, whatever else its tiles hold.
#ifndef TESSEL_PASSES_TILE_SEGMENTS_H
#define TESSEL_PASSES_TILE_SEGMENTS_H

#include "passes/tile/tiler.h"

// The ranges of a tile's rows along a fold's one index. All but `index` and `filters` are lowered.
typedef struct {
  Tiler *tiler;
  Expr *index;
  Expr *first, *end; // within the extent; NULL unless they are read from memory
  Exprs filters;     // the other conjuncts of the fold's condition
  Exprs rows;        // the axes along which both ends move, if few enough for each warp to visit at each step
  Exprs edges;       // that those lie within their extents
} Ranges;

Ranges loaded_ranges(Tiler *tiler, Scope *outside, const Fold *fold);
// The extreme of `value` among the ranges that have points and pass the test, or `otherwise` if there is
// none, by a statement in the block. Neither is negative.
Expr *extreme_of_ranges(const Ranges *ranges, Block *block, Reducer reducer, Expr *test, Expr *value,
                        Expr *otherwise);

// In a flat walk, the rows of a tile take the same points together: `size` in each step, from `origin` on.
typedef struct {
  Statement *loop;
  Expr *origin, *axis;
  int size;
} FlatWalk;

// Has each step of the finished loop first find the next point that any row needs, and resume there. The
// statements of `loaders` then load only from there to the last such point of the step.
void leap_over_gaps(const Ranges *ranges, FlatWalk walk, Masks masks, Block loaders);
// Keeps these statements from loading for points that the ranges mask.
void guard_loads(const Ranges *ranges, Expr *position, Masks masks, Block loaders);
// Has the finished loop take what it reads for the ends of its rows from registers: no later step of
// compilation would move a load out of it.
void hoist_row_reads(const Ranges *ranges, Block *outside, const Statement *loop);

// staged_terms.c
// A flat walk that leaves the terms of each step in shared memory, and inside it a loop in which each row
// takes its own.
typedef struct {
  Ranges ranges;
  FlatWalk walk;
  Block stagings;
  Statement inner;
  Scope *scope; // of that
  Masks masks;
} StagedLoops;

// NULL unless the nest asks for it and the tile has several rows.
StagedLoops *open_staged_loops(Tiler *tiler, Scope *outside, const Fold *fold, Exprs terms);
// Once the fold's step is in the scope. Returns the outer loop, which is yet to be emitted.
Statement *close_staged_loops(StagedLoops *loops);

#endif
