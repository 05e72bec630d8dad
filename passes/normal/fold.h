// Reductions, selections, scans and recurrences are one thing, a fold: states that begin at initial values, a
// step that takes points in, and perhaps a merge (merge.h). Needs a nest in normal form (see normal.h).
#ifndef TESSEL_PASSES_NORMAL_FOLD_H
#define TESSEL_PASSES_NORMAL_FOLD_H

#include "ir/index/algebra.h"
#include "ir/nest/nest.h"

// How a state over some points is found from the states over parts of them.
typedef enum {
  MERGE_NONE,       // it cannot be
  MERGE_BY_REDUCER, // the parts' values are repaired and joined, in any order
  MERGE_IN_ORDER,   // each part is one step, whose factor is the product of the part's
  MERGE_LISTS,      // the parts' lists are laid end to end, and selected from again
} Merge;

// One tensor of a fold's tuple. A step makes it reducer(what it was, term), after any repair or factor. In an
// ordered fold, a state without a merge simply becomes its term.
typedef struct {
  Expr *node; // what has its value in the nest: a reduction, a scan, or the read of a held tensor
  Exprs axes; // its own, whose points a step may mix: the ranks of a selection, the axes of a held tensor
  Expr *initial;
  Expr *running; // a carry: the value so far
  Expr *before;  // a carry: the value when this step began
  Expr *term;    // with the `running` of pivots where it read them
  Reducer reducer;
  Merge merge;
  // A pivot is read inside the loop, reads no other state, and is never repaired.
  bool is_pivot;
  // What the value so far becomes when the pivots move, or NULL if it stays: made of the pivots' `running`
  // and any state's `before`. It distributes over the reducer, so it may be applied to partial results.
  Expr *repair;
  Expr *factor; // in an ordered sum, what multiplies the value so far at each point; or NULL
  // A held tensor is read in place of carries, up to so many steps back. These selects take such a read, or
  // else the initial value.
  int lags;
  Exprs fallbacks;
} State;

// States that share one loop. Unless it is ordered, a step takes any set of points: it updates the pivots,
// then repairs the other states, then joins their terms in.
typedef struct {
  Exprs indices;
  Expr *condition;      // other points change nothing
  VECTOR(State) states; // pivots first
  // An ordered fold has one index, takes its points in order, and is read at each of them.
  bool is_ordered, backward;
} Fold;
typedef VECTOR(Fold *) Folds;

// One for each state.
Exprs fold_nodes(Context *context, const Fold *fold);
bool fold_has_merge(const Fold *fold);

// Partitions reductions that can all be evaluated in one scope into folds, each of which needs only the
// results of earlier ones. The list must also hold the reductions that lie inside its items and do not depend
// on the indices bound around them. Any reduction left in a state's term is either such an earlier result or
// varies with the fold's indices. States of one fold may have different free indices.
Folds derive_folds(Context *context, Exprs reductions);
// With the one state, which has no carries: whatever its term reads is known beforehand.
Fold *fold_of_reduction(Context *context, Expr *reduction);

// Adds a state for `reduction`, which has the fold's indices and condition, and any others that its repair
// needs. Returns false, and leaves the fold as it was, if it reads a state in a way that has no repair.
bool fold_admit(Context *context, Fold *fold, Expr *reduction);

// The same nest, with polynomial factors (c - r)^n under reductions over any of `looped` centred on running
// pivots, so that derive_folds can give those reductions the loop that finds r. Indices keep their identity.
Nest *centre_nest(Context *context, const Nest *nest, Exprs looped);

// ordered.c
State state_of_scan(Context *context, Expr *scan);
// Of those of `nodes` that are scans along the index. It has no states if there are none.
Fold *fold_of_scans(Context *context, Exprs nodes, Expr *index);
// Of the tensors that a nest holds, in the order of their writes.
Fold *fold_of_recurrence(Context *context, const Facts *facts, const Nest *nest);
// The state that `e` reads, if it is a read of a tensor that this fold holds; else NULL.
State *state_read_by(const Fold *fold, const Expr *e);
// How many steps back that read goes. After the loop, the last step lies one back.
int lag_of(Context *context, const Fold *fold, const Expr *read);
// That it does not go back beyond the first step.
Expr *has_begun(Context *context, const Expr *read);
// Its subscripts along the state's axes.
Exprs point_of(const Expr *read);
// An ordered state with a merge, whose step changes nothing unless the test holds.
State state_only_where(Context *context, State state, Expr *test);

#endif
