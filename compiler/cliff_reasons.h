// Says in plain words why a kernel is far above its floor, and which source line is to blame.
#ifndef TESSEL_COMPILER_CLIFF_REASONS_H
#define TESSEL_COMPILER_CLIFF_REASONS_H

#include "compiler/cliffs.h"
#include "passes/fuse/floor.h"

// One kernel of the fusion plan.
typedef struct {
  Pieces computed; // those that it stores come first
  int stored_count;
  VECTOR(const KernelReport *) launches;
  const KernelReport *longest;
  double predicted_us;
} PlannedKernel;

typedef struct {
  Counter *counter;
  const Request *request;
  const Target *target;
  const PieceGraph *graph;
  const NeededWork *needed;
  PlannedKernel *const *storers; // for each piece, or NULL
  const int *computers;          // for each piece, how many kernels compute it
} Evidence;

// That of the statement from which the piece was cut.
Place piece_place(const Piece *piece);
// Sets the reason and the place; needs the rest.
void explain_cliff(const Evidence *evidence, const PlannedKernel *kernel, Cliff *cliff);

#endif
