// The terms of a reduction, each with the result that it goes to. Every scatter of those terms starts here.
#ifndef TESSEL_PASSES_SIMPLIFY_TARGETS_H
#define TESSEL_PASSES_SIMPLIFY_TARGETS_H

#include "passes/simplify/editor.h"

// For `Y[b,v,d] = sum[n if Id[b,n] == v] X[b,n,d]`, the axes are b, v, d; the targets b, Id[b,n], d; and the
// indices b, n, d.
typedef struct {
  Editor *editor;
  Exprs axes, targets;
  Exprs indices, reduced; // of the terms; those of them that the reduction bound
  Expr *condition, *term;
  int first_solved; // among the axes
  double places;    // how many points the solved axes typically have; 0 if none is solved
} AimedTerms;

AimedTerms aim_terms(Editor *editor, OpenReduction open);
// Adds a scatter of `value` for those terms. Returns a read of it at the axes.
Expr *define_scatter(const AimedTerms *terms, const char *word, Joining joining, Expr *value);
// `e`, which is a function of the axes, for each term.
Expr *at_targets(const AimedTerms *terms, Expr *e);
// The term for several scatters to read. One whose last bits depend on the schedule gets a definition.
Expr *shared_term(const AimedTerms *terms);

#endif
