// How a running value is corrected when the running values that its terms read have moved.
#ifndef TESSEL_PASSES_NORMAL_REPAIR_H
#define TESSEL_PASSES_NORMAL_REPAIR_H

#include "ir/nest/nest.h"

// Adds a state for `reduction`, which has the fold's indices and condition, and any others that its repair
// needs. Returns false, and leaves the fold as it was, if it reads a state in a way that has no repair.
bool fold_admit(Context *context, Fold *fold, Expr *reduction);

#endif
