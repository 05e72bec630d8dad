// Builds the nest that stores some pieces, computing inside it all that they read and that is not stored.
#ifndef TESSEL_PASSES_FUSE_ASSEMBLE_H
#define TESSEL_PASSES_FUSE_ASSEMBLE_H

#include "ir/nest/nest.h"
#include "passes/fuse/pieces.h"
#include "passes/normal/canonical.h"

typedef struct {
  int nodes, reductions, indices, loop_depth;
} Bulk;

typedef struct {
  Pieces members;  // what it stores, in the graph's order
  Pieces computed; // once for each distinct read, the members included
  Pieces loaded;
  Tensors touched; // all that it reads or writes
  Piece *misfit;   // holds a scan that cannot run here; there is then no nest
  Nest *nest;      // not yet in normal form
  IndexPool pool;
  Bulk bulk;
} Assembly;

// Needs members that can share a kernel (alignment.h).
Assembly *assemble(const PieceGraph *graph, Pieces members);

#endif
