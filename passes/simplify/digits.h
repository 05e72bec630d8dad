// A search for the largest x at which a sum over the terms with `key >= x` is still large enough. It settles
// a few bits of x at a time, the highest first: each round takes one such sum for every value of those bits,
// in one pass over the terms. No sum adds with atomics, so every run finds the same x.
#ifndef TESSEL_PASSES_SIMPLIFY_DIGITS_H
#define TESSEL_PASSES_SIMPLIFY_DIGITS_H

#include "passes/simplify/editor.h"

typedef struct {
  Expr *index, *condition; // of the terms
  Expr *key, *weight;      // the weight is never negative
  bool counts_nan;         // a key of NaN is in every sum, and else in none
  Expr *sum;               // a symbol, which stands for a sum in the test
  Expr *test;              // if it holds for one sum, it holds for all larger ones
} DigitSearch;

// Returns x, by way of new definitions. Where no x passes the test, it is at most the least key.
Expr *search_digits(Editor *editor, DigitSearch search);
// The test, of the sum over the terms for which `chosen` holds.
Expr *digit_test(Editor *editor, const DigitSearch *search, Expr *chosen);

// Rough times in microseconds, at the typical sizes: enough to choose between methods that differ
// severalfold. `rows` are the indices for which the work is repeated.
double search_time(const Editor *editor, Exprs rows, Expr *index, Expr *key);
// Of finding the first `ranks` terms in order.
double selection_time(const Editor *editor, Exprs rows, Expr *index, double ranks);
double launches_time(const Expr *index, double launches);
double instructions_time(double instructions);

#endif
