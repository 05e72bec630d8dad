// What a kernel takes, by counting its bytes and operations. That needs no schedule, so the planner can ask
// it of every candidate, and keep the cost function for those that have a chance.
#ifndef TESSEL_PASSES_FUSE_ROUGH_H
#define TESSEL_PASSES_FUSE_ROUGH_H

#include "ir/nest/nest.h"
#include "passes/fuse/pieces.h"

// All in microseconds. A value is counted again for each tile of an index that its loop has and it lacks.
typedef struct {
  double least;  // no schedule is faster
  double likely; // without its launch; errs against computing anything twice
  double memory; // to move each tensor once
  double dots;   // for the contractions, at the peak rate
  int contractions;
} Rough;

Rough rough_times(const PieceGraph *graph, const Target *target, const Nest *nest);

#endif
