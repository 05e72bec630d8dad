// Where a value matters: the conditions that are written as conditions, and those that hide in values, as in
// `where(c, s, -inf)` or `c * x`, also behind names. Each answer is a list of conjuncts, for counting points.
#ifndef TESSEL_IR_LOOP_SUPPORT_H
#define TESSEL_IR_LOOP_SUPPORT_H

#include "ir/loop/count.h"

// Starts zeroed, but for the counter.
typedef struct {
  Counter *counter;
  Table definitions, known;
} Supports;

// Lets reads of its tensor be seen through. Add each definition before its readers.
void supports_add(Supports *supports, const Definition *definition);

// The conjuncts of a condition, with named integers and bools written out.
Exprs guards_of(Supports *supports, Expr *condition);
// Where operand 1 or 2 of a select is chosen. Data that decide element by element, as in a ReLU or a dropout,
// leave no work out, and are no guards.
Exprs branch_guards(Supports *supports, Expr *select, int branch);
// Where a term changes the result of its reduction.
Exprs terms_that_count(Supports *supports, Expr *reduction);

#endif
