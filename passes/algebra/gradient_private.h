// What the files of differentiation share. See gradient.h for the method.
#ifndef TESSEL_PASSES_ALGEBRA_GRADIENT_PRIVATE_H
#define TESSEL_PASSES_ALGEBRA_GRADIENT_PRIVATE_H

#include "ir/algebra.h"
#include "ir/program.h"

// A part of a slope: the sum of `value` over `indices` where `condition` holds. The sum is left open so that
// later factors go inside it, and are never evaluated where the forward op left them out.
typedef struct {
  Exprs indices;
  Expr *condition, *value;
} Slope;
typedef VECTOR(Slope) Slopes;

// A slope that has reached a read, or a scalar. Its indices include those of the subscripts.
typedef struct {
  Expr *read;
  Slope slope;
} Arrival;
typedef VECTOR(Arrival) Arrivals;

typedef struct {
  Context *context;
  Program *program; // the result; forward and backward definitions are added as they are made
  Facts *facts;
  Table definitions; // of the forward op, by tensor
  Table active;      // the tensors through which a slope is wanted
  Table arrivals;    // by tensor
  Table safe;        // what gradient_is_safe has found
  Table hoisted;     // from a canonical expression to its tensor
  Table canonical;   // from an extent to its canonical indices
} Gradient;

// The pass of slopes through one definition.
typedef struct {
  Gradient *gradient;
  Context *context;
  const Definition *definition;
  Table activity; // what gradient_is_active has found
  Table waiting;  // from a node to its Slopes
  Exprs queue;    // of those nodes: a heap, with the youngest on top
  Table frozen;   // from a stand-in that passes no slope to what it stands for
} Backward;

// gradient_product.c

// coefficient * numerators / divisors
typedef struct {
  double coefficient;
  Exprs numerators, divisors;
} Factors;

// Opens only the first few products, so that the cost is bounded.
Factors factors_of(Context *context, Expr *e);
Expr *factors_product(Context *context, Factors factors);
Expr *slope_times(Context *context, Expr *a, Expr *b);
Expr *slope_over(Context *context, Expr *a, Expr *b);
// a + b, with their common factors outside.
Expr *slope_plus(Context *context, Expr *a, Expr *b);

// gradient_slope.c

// Whether `e` reads nothing out of range, wherever it is evaluated.
bool gradient_is_safe(Gradient *gradient, Expr *e);
// Sums over `dropped` too; at once, for those that the condition does not use.
Slope slope_summed(Context *context, Slope slope, Exprs dropped);
// One slope with no open sum. If `guard`, its condition fails wherever all the parts were left out.
Slope slopes_merged(Gradient *gradient, Slopes slopes, bool guard);
// Moves tests of floats from the condition into the value: they skip no work, and would spoil a contraction.
Slope slope_with_plain_condition(Gradient *gradient, Slope slope);
Expr *slope_or_zero(Context *context, Slope slope);

// gradient_hoist.c

Definition *gradient_define(Gradient *gradient, Tensor *tensor, Exprs indices, Expr *value, Place place);
Tensor *gradient_tensor(Gradient *gradient, const char *name, Kind kind, Exprs indices);
// A read of a definition that holds `e`, shared between expressions that differ only in their indices.
// `order` says which of its free indices come first. Returns `e` if it has too many.
Expr *gradient_hoist(Gradient *gradient, Expr *e, Exprs order, const char *name, Place place);
// Gives each float reduction inside a forward definition a definition of its own, where that is safe.
void hoist_reductions(Gradient *gradient, Definition *definition);
// Whether the tensor, as it is stored, may stand for its definition's value in a derivative.
bool stored_value_serves(const Gradient *gradient, const Definition *definition);

// gradient_cancel.c

// Whether adding any amounts to the tensor defined at `position` leaves all the `outputs` as they are.
// `last_needed` maps each tensor that they depend on to its last reader among such definitions, or its own.
bool shift_cancels(Gradient *gradient, int position, Tensors outputs, const Table *last_needed);

// gradient_rules.c

bool gradient_is_active(Backward *backward, Expr *e);
// Passes the slope of a definition's tensor on to what it reads.
void pass_backward(Gradient *gradient, const Definition *definition, Slope slope);

// gradient_scale.c

// `part` changes the logarithm of every term by `rate` for each unit.
typedef struct {
  Expr *part, *rate;
} Scaling;
typedef VECTOR(Scaling) Scalings;

// The sum's term, in which what scales all terms alike is frozen and added to `scalings`.
Expr *freeze_scalings(Backward *backward, Expr *sum, Scalings *scalings);
Expr *thaw(Backward *backward, Expr *e);

// gradient_gather.c

// New indices for the axes of a tensor, named as those that it was read with.
Exprs gather_indices(Gradient *gradient, const Tensor *tensor);
// The slope of tensor[indices], from all that has arrived at it.
Slope gather_slope(Gradient *gradient, const Tensor *tensor, Exprs indices);

#endif
