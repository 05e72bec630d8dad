// Solves an equality in a reduction's condition for some indices.
#ifndef TESSEL_PASSES_SIMPLIFY_EQUALITIES_H
#define TESSEL_PASSES_SIMPLIFY_EQUALITIES_H

#include "passes/simplify/editor.h"

// Values for some indices that make one conjunct true.
typedef struct {
  Expr *conjunct;
  Exprs indices, values;
  Expr *new_index; // that the values run over, if any
  Expr *exists;    // when there is a solution, be it in range or not
  double saving;   // by what factor the points become fewer; 0 for no solution
} SolvedIndices;

// The best way to remove some of `unknowns`. For a scatter they are the indices outside the reduction.
SolvedIndices find_solution(Editor *editor, const OpenReduction *open, Exprs unknowns, bool for_scatter);
// A scatter checks its targets itself, so it needs the range only to guard other conjuncts.
void apply_solution(const Editor *editor, OpenReduction *open, const SolvedIndices *solution,
                    bool for_scatter);

#endif
