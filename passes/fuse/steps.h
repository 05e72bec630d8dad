// The two ways to run a loop of a plan.
#ifndef TESSEL_PASSES_FUSE_STEPS_H
#define TESSEL_PASSES_FUSE_STEPS_H

#include "passes/fuse/planner.h"

typedef struct {
  Context *context;
  const PieceGraph *graph;
  PieceLoop *loop;
  Pieces stored;
  Pieces sequel;   // what the kernel that carries the loop stores after it
  int first, end;  // the nests of all those among the plan's
  Table histories; // by tensor
} Stepper;

// Its own pieces that are stored, and then its sequel.
Pieces all_stored(const Stepper *stepper);
// All the plan's nests, with the loop as one of launches.
Nests launched_nests(Stepper *stepper, Nests nests);
// All the plan's nests, with one for the whole loop; none if a step holds a scan, say.
Nests carried_nests(Planner *planner, Stepper stepper, Nests nests);

#endif
