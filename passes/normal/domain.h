// The points that a reduction runs over: whether there are any, and how many.
#ifndef TESSEL_PASSES_NORMAL_DOMAIN_H
#define TESSEL_PASSES_NORMAL_DOMAIN_H

#include "ir/index/algebra.h"

typedef struct {
  Exprs indices;
  Expr *condition;
} Domain;

Domain domain_of(const Expr *reduction);
Expr *domain_reduce(Context *context, Domain domain, Reducer reducer, Expr *term);
// Both answers are in closed form where the conditions only bound the indices, and else are a reduction that
// can share a loop with others over the domain. `test` may be NULL.
Expr *domain_any(Context *context, const Facts *facts, Domain domain, Expr *test);
Expr *domain_count(Context *context, const Facts *facts, Domain domain);

// An index is at least every `low` and below every `high`.
typedef struct {
  Exprs lows, highs;
} Limits;

// 0 and its extent, which stay first in the lists.
Limits limits_of(Context *context, const Expr *index);
// Returns false if the conjunct is no bound on the index.
bool limits_add(Context *context, Limits *limits, Expr *index, Expr *conjunct);
Expr *limits_first(Context *context, Limits limits);
Expr *limits_end(Context *context, Limits limits);

#endif
