// A search for the largest x at which a sum over the terms with `key >= x` is still large enough. It settles
// a few bits of x in each round, the highest first, in one pass over the terms. The pass takes one such sum
// for every value of those bits, or if the weights are integers, perhaps a histogram. No float is added with
// atomics, so every run finds the same x.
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

// The search for the order of the term at that rank.
DigitSearch search_for_rank(const Editor *editor, const Expr *selection, Expr *rank);
// Returns x, by way of new definitions. It is NaN if the NaNs alone pass the test, or if they do not count
// and no float passes. Where no x passes, it is otherwise at most the least key.
Expr *search_digits(Editor *editor, DigitSearch search);
// The test, of the sum over the terms for which `chosen` holds.
Expr *digit_test(Editor *editor, const DigitSearch *search, Expr *chosen);
// Whether the weight is the key, a float, or its negative.
bool weighs_by_key(Context *context, const DigitSearch *search);
// How many bits tell the values of a key apart.
int key_bits(const Editor *editor, const Expr *key);

#endif
