// An output that only copies an intermediate, as `P[i] = p[i]` does, can be that intermediate's memory. The
// two are then one piece, which a schedule writes as `store p P`.
#ifndef TESSEL_PASSES_FUSE_COPIES_H
#define TESSEL_PASSES_FUSE_COPIES_H

#include "passes/fuse/fusion.h"

// From each such intermediate to its output, and back; but not where the choices keep them apart.
Table pair_copies(Context *context, const Program *program, const FusionChoices *choices);

#endif
