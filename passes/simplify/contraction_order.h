// The cheapest order in which to multiply factors and sum over indices, knowing only which factor uses which.
#ifndef TESSEL_PASSES_SIMPLIFY_CONTRACTION_ORDER_H
#define TESSEL_PASSES_SIMPLIFY_CONTRACTION_ORDER_H

#include "support/context.h"

enum { MAX_NETWORK = 64 }; // factors, and indices

// Bit k of a set stands for index k, or for factor k.
typedef struct {
  int factor_count;
  uint64_t uses[MAX_NETWORK]; // the indices of each factor
  double extents[MAX_NETWORK];
  uint64_t kept; // the indices that cannot be summed before the end
} Network;

// One factor, or the product of two groups; summed over the indices that nothing else uses.
typedef struct Group {
  const struct Group *left, *right; // NULL for one factor
  uint64_t factors;
  uint64_t summed, indices; // those summed here, and those left
  double cost;              // in multiplications, of all the work in it
} Group;

// The best order for a few factors; for more, the cheapest pairs are joined first.
const Group *order_network(Context *context, const Network *network);
// What it costs to write a tensor of so many elements and read it back, in multiplications.
double storing_cost(double elements);

#endif
