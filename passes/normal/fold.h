// Dependent reductions that share one loop. Needs the expressions of a nest in normal form (see normal.h).
#ifndef TESSEL_PASSES_NORMAL_FOLD_H
#define TESSEL_PASSES_NORMAL_FOLD_H

#include "ir/nest/nest.h"

// Partitions reductions that can all be evaluated in one scope into folds, each of which needs only the
// results of earlier ones. The list must also hold the reductions that lie inside its items and do not depend
// on the indices bound around them. Any reduction left in a state's term is either such an earlier result or
// varies with the fold's indices. States of one fold may have different free indices.
Folds derive_folds(Context *context, Exprs reductions);

// The same nest, with polynomial factors (c - r)^n under reductions over any of `looped` centred on running
// pivots, so that derive_folds can give those reductions the loop that finds r. Indices keep their identity.
Nest *centre_nest(Context *context, const Nest *nest, Exprs looped);

#endif
