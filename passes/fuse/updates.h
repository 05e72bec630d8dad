// What updates in place ask of a plan. The tenants of an input (ir/loop/updates.h) are pieces that are
// stored in its memory, one over the other. So the kernel that stores one waits for all others that load the
// version which it replaces; and so that a refused call changes nothing, for the checks too.
//
// The order of the pieces suits that if all of them are stored. A piece that is computed where it is read
// takes its loads along, so the planner's moves may close a circle of waits, and are then refused. Whether a
// kernel can load what it overwrites itself is for its schedule to say (ir/nest/overwrites.h).
#ifndef TESSEL_PASSES_FUSE_UPDATES_H
#define TESSEL_PASSES_FUSE_UPDATES_H

#include "passes/fuse/planner.h"

// Sets `reads_replaced` and `precedes_updates`.
void study_updates(PieceGraph *graph);
// Finishes a kernel that has just been assembled: says what it waits for and what waits for it, puts each
// input in the place of its versions, and leaves out the stores that would change nothing.
void place_updates(const PieceGraph *graph, Fused *fused);

// One kernel of a circle, and the tenant for whose sake it is waited for, if that is the reason.
typedef struct {
  Fused *kernel;
  Piece *replacer;
} Wait;
typedef VECTOR(Wait) Waits;

// Kernels of which each waits for the next, and the last for the first; none if the plan has no such.
Waits find_circle(Planner *planner);
// A piece that the kernel computes from the version which `replacer` replaces, and that could be stored
// before that; or NULL.
Piece *piece_to_store_early(const PieceGraph *graph, const Fused *fused, const Piece *replacer);

#endif
