// The forms in which a selection (see expr_selection) gives its values and its positions.
#ifndef TESSEL_IR_EXPR_SELECTION_H
#define TESSEL_IR_EXPR_SELECTION_H

#include "ir/expr/expr.h"

// Turns the order of numbers round, and is its own inverse.
Expr *expr_reversed(Context *context, Expr *e);
// One index that runs over all of these, the last fastest. It takes their place in `parts`.
Expr *join_indices(Context *context, Exprs indices, Expr **parts, int count);

// A selection among the same terms, in the same order.
Expr *selection_like(Context *context, const Expr *selection, Expr *result, Expr *rank);
// Where its term of that rank lies, or -1: an argmax with a rank.
Expr *selection_position(Context *context, const Expr *selection, Expr *rank);
// The selection of which `e` is such a position; else NULL.
Expr *positioned_selection(const Expr *e);
// Its value, given its position.
Expr *selection_at(Context *context, const Expr *selection, Expr *position);
// Its value where it has no term of that rank.
Expr *selection_of_nothing(Context *context, const Expr *selection);

#endif
