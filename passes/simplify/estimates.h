// Rough times in microseconds, at the typical sizes. The rewrites of ranks run before there are kernels to
// price, and choose by these between methods that differ severalfold.
#ifndef TESSEL_PASSES_SIMPLIFY_ESTIMATES_H
#define TESSEL_PASSES_SIMPLIFY_ESTIMATES_H

#include "passes/simplify/digits.h"

typedef struct {
  bool by_histograms;
  int bits;         // of each round; the last may have fewer
  int part_terms;   // that have a histogram of their own
  bool reads_again; // its rounds are in several kernels, or read the row in each
  bool are_apart;   // no two rounds share a kernel
  double us;
} SearchPlan;

// Whether the condition confines the index to a window or a segment that is a small share of its extent.
bool visits_few_terms(const Editor *editor, Expr *index, Expr *condition);
// The fastest way to make the search.
SearchPlan plan_search(const Editor *editor, const DigitSearch *search);
// Of finding the first `ranks` terms in order, for each point of `rows`.
double selection_time(const Editor *editor, Exprs rows, Expr *index, Expr *condition, double ranks);
// Of the same, by that search for the last of them and a sort of those that reach it.
double finalists_time(const Editor *editor, Exprs rows, const DigitSearch *search, double ranks);
// Of sorting for each point of `rows`, placing that many queries, and gathering that many values.
double sorted_time(const Editor *editor, Exprs rows, Expr *index, double queries, double gathers);
// Of visiting every term of a reduction for every result.
double time_as_written(const Editor *editor, const Expr *reduction, Exprs movers);

#endif
