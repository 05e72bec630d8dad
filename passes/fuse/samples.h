// To read one step of a scan or a loop, or every few, store those alone rather than all of them.
#ifndef TESSEL_PASSES_FUSE_SAMPLES_H
#define TESSEL_PASSES_FUSE_SAMPLES_H

#include "passes/fuse/pieces.h"

typedef struct {
  Definition definition; // goes over all the points of the source, and stores some; it has no tensor yet
  Exprs axes;            // indices that give that tensor's shape
  Exprs subscripts;      // at which the read finds its value there, if it is in range
} Sample;

// False unless that would serve this read of the piece, and pay.
bool find_sample(const PieceGraph *graph, const Piece *source, Expr *read, Sample *sample);

#endif
