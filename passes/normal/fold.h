// Dependent reductions that share one loop. Needs the expressions of a nest in normal form (see normal.h).
#ifndef TESSEL_PASSES_NORMAL_FOLD_H
#define TESSEL_PASSES_NORMAL_FOLD_H

#include "ir/nest/nest.h"

// Partitions reductions that can all be evaluated in one scope into folds, each of which needs only the
// results of earlier ones. The list must also hold the reductions that lie inside its items and do not depend
// on the indices bound around them. Any reduction left in a state's term is either such an earlier result or
// varies with the fold's indices. States of one fold may have different free indices.
Folds derive_folds(Context *context, Exprs reductions);

// Adds a state for `reduction`, which has the fold's indices and condition, and any others that its repair
// needs. Returns false, and leaves the fold as it was, if it reads a state in a way that has no repair.
bool fold_admit(Context *context, Fold *fold, Expr *reduction);

// The same nest, with polynomial factors (c - r)^n under reductions over any of `looped` centred on running
// pivots, so that derive_folds can give those reductions the loop that finds r. Indices keep their identity.
Nest *centre_nest(Context *context, const Nest *nest, Exprs looped);

// These take a fold over a part of its points, and put such parts together. Each list holds one expression
// for each state of the fold, in the order of the states. A part may be empty.

// The states of the points that `condition` lets in, about pivots of their own.
Exprs fold_part(Context *context, const Fold *fold, Expr *condition);
// The states of all the parts along `index` that `condition` lets in, where `part` reads one of them.
Exprs fold_merge_along(Context *context, const Fold *fold, Exprs part, Expr *index, Expr *condition);
// The states of these parts together.
Exprs fold_merge(Context *context, const Fold *fold, const Exprs *parts, int count);

#endif
