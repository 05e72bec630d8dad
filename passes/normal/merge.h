// Takes a fold over a part of its points, and puts such parts together. Each list holds one expression for
// each state of the fold, in the order of the states. A part may be empty.
#ifndef TESSEL_PASSES_NORMAL_MERGE_H
#define TESSEL_PASSES_NORMAL_MERGE_H

#include "ir/nest/nest.h"

// The states of the points that `condition` lets in, about pivots of their own.
Exprs fold_part(Context *context, const Fold *fold, Expr *condition);
// The states of all the parts along `index` that `condition` lets in, where `part` reads one of them.
Exprs fold_merge_along(Context *context, const Fold *fold, Exprs part, Expr *index, Expr *condition);
// The states of these parts together.
Exprs fold_merge(Context *context, const Fold *fold, const Exprs *parts, int count);

#endif
