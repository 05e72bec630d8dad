// A step (a comparison, an integer cast, floor, round and the like) turns a last bit into a large difference.
// So what reaches one is computed as written, and a value that is computed twice shows each step the same
// bits; the gradient of a maximum finds the winner in that way. Kernels are simplified one by one, and cannot
// know what another compares, so this is settled for the whole graph first:
//
// - a product, quotient or function whose bits reach a step is marked, so that it is never regrouped,
//   fused with an addition or approximated;
// - a piece whose bits depend on the schedule is fragile, and the planner has it evaluated only once.
#ifndef TESSEL_PASSES_FUSE_COMPARED_H
#define TESSEL_PASSES_FUSE_COMPARED_H

#include "passes/fuse/pieces.h"

// Needs to know which pieces are live.
void settle_compared_values(PieceGraph *graph);

#endif
