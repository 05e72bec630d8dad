// A maximum of scores that one kernel stores must match, bit for bit, the scores that another computes again:
// at 1e9 the last bit is 64, which leaves exp(s - m) nothing or overflows it. Gradients do this with what the
// forward op saved, so the two kernels need not even be of one program.
//
// A dot adds its terms in one order whatever its tiles, but a plain sum or a split one does not. So such
// scores are steady: the cost model has them computed by dots, on tensor cores if their type suits those.
// Scores that no dot can make, such as those of a scan, are loose: the planner has them evaluated only once,
// where they are few enough to store.
#ifndef TESSEL_PASSES_FUSE_STEADY_H
#define TESSEL_PASSES_FUSE_STEADY_H

#include "ir/nest/nest.h"
#include "passes/fuse/pieces.h"

// Sets `is_steady` on the tensors of the scores whose maximum is an argument, for the case that they are
// stored.
void mark_steady_pieces(PieceGraph *graph);
// Sets `is_loose_score`. Needs the sizes of the pieces.
void mark_loose_scores(PieceGraph *graph);
// Whether the nest stores a maximum of sums, shifts sums by one that it loads, or stores steady sums.
bool has_steady_scores(Context *context, const Nest *nest);

#endif
