// Conjuncts that compare a key, which is loaded for each point of a reduced index, with a query that other
// indices move: `first[i] <= j` where i is reduced, `Doc[j] == Doc[i]` or `abs(T[j] - T[i]) <= w` where j is.
#ifndef TESSEL_PASSES_NORMAL_KEY_TESTS_H
#define TESSEL_PASSES_NORMAL_KEY_TESTS_H

#include "passes/normal/domain.h"

typedef enum { PASSES_SMALL_KEYS, PASSES_LARGE_KEYS, PASSES_EQUAL_KEYS } Passing;

typedef struct {
  Expr *conjunct;
  Passing passing;
  Expr *key;
  Expr *query; // NULL if the two are not the sides of one comparison
  Exprs movers;
  // Of an inequality, with the symbol `stand_in` for the key: where it may hold, and where it surely does.
  // The second is NULL if that is not known.
  Expr *stand_in, *may_pass, *passes;
  Expr *is_wild; // of a key: arithmetic on it may wrap, so it may pass whatever its size
} KeyTest;
typedef VECTOR(KeyTest) KeyTests;

// Those that a reduction's condition makes of one of its indices. A conjunct may make two.
KeyTests key_tests_of(Context *context, Domain domain, Expr *index);
// Whether they, with the plain bounds of the condition, keep the index between two ends that move.
bool give_two_ends(Context *context, KeyTests tests, Expr *condition, Expr *index);

#endif
