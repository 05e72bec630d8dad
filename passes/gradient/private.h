// What the files of differentiation share. See gradient.h for the method.
#ifndef TESSEL_PASSES_GRADIENT_PRIVATE_H
#define TESSEL_PASSES_GRADIENT_PRIVATE_H

#include "ir/index/algebra.h"
#include "ir/loop/program.h"
#include "ir/loop/recurrence.h"
#include "passes/normal/canonical.h"
#include "passes/normal/terms.h"

// Searches that follow paths, not nodes, need a bound.
enum { MOST_VISITED = 64 };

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
  Table sources;     // by tensor: the types that it is computed from
  Table slopes;      // from a seed or a named slope to the definition that it is the slope of
  Table originals;   // from a value that is computed again to the tensor that holds it rounded
  Table finite;      // from a logsumexp to the definition that has 0 in place of its infinities
  Table reaches;     // the TestKinds of the tensors that say where a slope arrives
  IndexPool pool;    // of canonical indices
} Gradient;

// The pass of slopes through one definition.
typedef struct {
  Gradient *gradient;
  Context *context;
  const Definition *definition;
  Table activity; // what gradient_is_active has found
  Table waiting;  // from a node to its Slopes
  Exprs queue;    // of those nodes: the youngest last
  Table frozen;   // from a stand-in that passes no slope to its Definition, which is in no program
} Backward;

// product.c

// coefficient * numerators / divisors
typedef struct {
  double coefficient;
  Exprs numerators, divisors;
} Product;

// Opens only the first few products, so that the cost is bounded.
Product factors_of(Context *context, Expr *e);
Expr *factors_product(Context *context, Product factors);
// Removes it once, if it is there.
bool remove_factor(Exprs *list, const Expr *factor);
// a + b, with their common factors outside.
Expr *slope_plus(Context *context, Expr *a, Expr *b);

// slope.c

// Whether `e` reads nothing out of range, wherever it is evaluated.
bool gradient_is_safe(Gradient *gradient, Expr *e);
// Sums over `dropped` too; at once, for those that the condition does not use.
Slope slope_summed(Context *context, Slope slope, Exprs dropped);
// One slope with no open sum. It is 0 outside `reach`, which is valid to test only where its condition holds.
// If `must_be_exact`, the reach fails wherever all parts were left out, even where the sizes alone did that.
typedef struct {
  Slope slope;
  Expr *reach;
} Merged;
Merged slopes_merged(Gradient *gradient, Slopes slopes, bool must_be_exact);
// The slope of `sum`, with a condition that can be a mask on its factors. Other tests go into the value.
Slope slope_for_sum(Gradient *gradient, Merged merged, Expr *sum);
// The slope, with its reach as part of its condition.
Slope slope_within_reach(Context *context, Merged merged);
Expr *slope_or_zero(Context *context, Slope slope);

// hoist.c

// Adds an intermediate to the program.
Definition *gradient_define(Gradient *gradient, const char *name, Exprs indices, Expr *value, Place place);
// A read of a definition that holds `e`, shared between expressions that differ only in their indices.
// `order` says which of its free indices come first. Returns `e` if it has too many.
Expr *gradient_hoist(Gradient *gradient, Expr *e, Exprs order, const char *name, Place place);
// Adds a forward definition or recurrence to the program, after those that it needs for its reductions.
void add_forward_group(Gradient *gradient, Definitions group);

// reach.c

typedef struct {
  bool is_derived;   // a reach, as opposed to a test that the op wrote
  bool reads_data;   // a tensor
  bool tests_floats; // of any origin
  bool tests_slopes; // values that have a slope
} TestKinds;

TestKinds test_kinds(Gradient *gradient, Expr *condition);
// Whether the condition holds for some values of `indices`.
Expr *any_point(Gradient *gradient, Exprs indices, Expr *condition, bool must_be_exact);
Expr *either_reach(Context *context, Expr *a, Expr *b);
// Whether its cases along one index leave no point out, as the slices of an axis may not.
bool reaches_all_points(Gradient *gradient, Expr *reach);
// For each member of a recurrence, which of its points lead to one that the readers reach. Those are
// `direct`, which is like the result at each member's own indices.
Exprs reach_of_steps(Gradient *gradient, Definitions members, Exprs direct);
// Moves `reach` from the condition to the factor of `carried`, which is 0 outside it. That keeps a recurrence
// linear in what it carries.
Slope with_reach_in_factor(Context *context, Slope slope, Expr *reach, Expr *carried);
// `reach` is that of the slope of `forward`, at `indices`.
Expr *named_if_deep(Gradient *gradient, Expr *reach, const Definition *forward, Exprs indices);
bool is_worth_a_mask(Gradient *gradient, Expr *conjunct);
// The condition of a slope that passes to the terms of a reduction.
Expr *condition_within(Context *context, Expr *condition, Expr *reduction);
// An ExprMap, given the Gradient, that puts an `any` in the form that costs least.
Expr *spell_any(Context *context, Expr *e, void *state);

// recurrences.c

// The slope of a recurrence is a recurrence that runs the other way.
void reverse_recurrence(Gradient *gradient, Definitions members);

// gradient.c

const char *slope_name(Gradient *gradient, const Tensor *tensor);
// Gathers the slope of the tensor and passes it on. Returns the slope's definition, if it needed one.
Definition *reverse_definition(Gradient *gradient, const Definition *forward);

// weights.c

// Exponentials are never subnormal, and shifted ones never huge. So a weight may take the reciprocal of their
// sum, although the gradient only reads it.
void note_normalisers(Gradient *gradient);
void define_finite_logsumexps(Gradient *gradient);
// An ExprMap, given the Gradient, that makes weights exp(s - l) 0 where the logsumexp l is -inf.
Expr *guard_weights(Context *context, Expr *e, void *state);
// Call it last: it changes definitions that slopes are derived from.
void finish_logsumexps(Gradient *gradient);

// reuse.c

// Call it for each forward definition or recurrence in order, and again once it is known which are active.
void note_sources(Gradient *gradient, Definitions group);
// Whether it is a float whose declared type is narrower than the op's.
bool is_rounded(const Gradient *gradient, const Tensor *tensor);
// A bit for each float type that `e` is computed from.
unsigned source_types(Gradient *gradient, Expr *e);
// Whether the tensor, as it is stored, is as good as its definition's value.
bool stored_value_is_exact(const Gradient *gradient, const Definition *definition);
// Whether those who see the value before it is stored need it computed again.
bool output_loses_too_much(Gradient *gradient, const Definition *definition);
// What a read stands for, before any rounding; NULL for an input, a recurrence or any other node.
Expr *opened_read(Gradient *gradient, Expr *e);
// Whether `part` is made of reductions of the scores in the terms of `sum`, and those pass their slopes only
// to contractions.
bool normalises(Backward *backward, Expr *part, Expr *sum);
// Whether a tanh or sigmoid of `x` may be coarse, as `x` comes from a narrow type, although it also comes
// from a more precise one. Its distance from 1 then cannot be found by subtracting.
bool may_be_too_coarse(Backward *backward, Expr *x);
// These give `e`, or a read of the definition in hand if that serves in its place.
Expr *exact_value(const Backward *backward, Expr *e);
Expr *value_of_function(Backward *backward, Expr *e);
Expr *value_of_quotient(Backward *backward, Expr *e, Expr *divisor);
// For the slope of a normaliser, which `term` lacks. NULL if only a rounded value is at hand, and does not
// serve.
Expr *value_of_mean(Backward *backward, Expr *e, Expr *term);

// half.c

// In the contractions of the definitions from `first` on, if all the `seeded` outputs are f16.
void round_f16_slopes(Gradient *gradient, Tensors seeded, int first);

// cancel.c

// Whether adding any amounts to the tensor defined at `position` leaves all the outputs as they are.
// `last_needed` has for each tensor that they depend on the position of its last reader among such
// definitions. That of an output is past the end.
bool shift_cancels(Gradient *gradient, int position, const Table *last_needed);

// rules.c

bool gradient_is_active(Backward *backward, Expr *e);
// Passes the slope of a definition's tensor on to what it reads.
void pass_backward(Gradient *gradient, const Definition *definition, Slope slope);

// scale.c

// `part` changes the logarithm of every term by `rate` for each unit.
typedef struct {
  Expr *part, *rate;
} Scaling;
typedef VECTOR(Scaling) Scalings;

// A weighted mean that loses random terms is scaled back up, inside its sum or outside. Only inside is the
// output the sum's own value, from which its normaliser's slope follows without another pass.
void move_scales_into_dropped_sums(Context *context, Program *forward);
// The sum's term, in which its normalisers are frozen and added to `scalings`.
Expr *freeze_scalings(Backward *backward, Expr *sum, Scalings *scalings);
Expr *thaw(Backward *backward, Expr *e);

// gather.c

// New indices for the axes of a tensor, named as those that it was read with.
Exprs gather_indices(Gradient *gradient, const Tensor *tensor);
// The slope of tensor[indices], from all that has arrived at it.
Merged gather_slope(Gradient *gradient, const Tensor *tensor, Exprs indices);

// positions.c

// Prepares a program for differentiation: no selection of floats is left.
void gather_selections(Context *context, Program *forward);

// stray_slopes.c

// Where slopes must be NaN, since they rest on a stray read.
typedef struct {
  Table seeds; // from an output to a condition on the indices of its definition
  Expr *lost;  // a seed was lost on its way, which spoils the slopes of all inputs throughout
} Spoiled;

// Prepares a program for differentiation. Its outputs keep their values wherever no read strays.
Spoiled catch_stray_slopes(Context *context, Program *forward, Tensors outputs);

#endif
