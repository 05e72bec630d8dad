// Finds the reductions that one scope can evaluate, which is the list that derive_folds needs.
#ifndef TESSEL_PASSES_NORMAL_READY_H
#define TESSEL_PASSES_NORMAL_READY_H

#include "ir/nest/nest.h"

typedef struct {
  bool (*has_value)(void *state, Expr *e);     // the scope has evaluated it already; NULL if it has none
  bool (*is_looped)(void *state, Expr *index); // NULL if every index is
  void *state;
} ScopeFacts;

// The reductions under `roots` that need a loop, have no value yet, and use neither a symbol of `unbound` nor
// one that a loop around them binds. Inner ones come first.
Exprs ready_reductions(Context *context, Exprs roots, Exprs unbound, ScopeFacts scope);
// Those that need nothing but the indices of their write.
Exprs nest_outer_reductions(Context *context, const Nest *nest);

#endif
