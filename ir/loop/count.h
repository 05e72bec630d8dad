// Counts points at the typical sizes: those that conditions let in, and the elements that a read reaches.
// Where it cannot tell, it errs low.
//
// Of data it takes this much on trust. The groups of `Id[n] == v` and the ranges of `Ptr[r] <= z < Ptr[r +
// 1]` divide their points among them. Subscripts that are read from memory are in range, and spread at
// random. Any other condition on data is a mask, which may let in nothing or everything.
#ifndef TESSEL_IR_LOOP_COUNT_H
#define TESSEL_IR_LOOP_COUNT_H

#include "ir/loop/request.h"

typedef struct {
  Context *context;
  Typical typical;  // and the defaults of scalars
  bool opens_masks; // they let in everything; else nothing
  bool met_mask;    // set once an answer has rested on that
  Table extents, data;
} Counter;

Counter counter_create(Context *context, const Program *program, const Request *request);

// Whether `e` depends on more than sizes, indices and scalars that have defaults.
bool holds_data(Counter *counter, Expr *e);
// The value of an extent, which is kept for the next time.
int64_t count_length(Counter *counter, Expr *extent);
// The product of the extents. Symbols that are no indices count as 1.
double count_points(Counter *counter, Exprs indices);
// The share of all points at which every conjunct holds: for `j <= i`, a half.
double share_passing(Counter *counter, Exprs conjuncts);
// The share of the points of `kept` at which they hold for some value of the other indices.
double share_reached(Counter *counter, Exprs conjuncts, Exprs kept);

// Subscripts lie from `low` to `high`, and differ by multiples of `stride`.
typedef struct {
  double count; // of distinct values
  int64_t low, high, stride;
} SubscriptSpread;

typedef struct {
  double share; // of the tensor's elements
  int rank;
  SubscriptSpread *axes;
} ReadElements;

// What a read reaches, if it is made wherever the conjuncts hold.
ReadElements footprint_of(Counter *counter, Expr *read, Exprs conjuncts);
bool footprints_are_apart(ReadElements a, ReadElements b);

#endif
