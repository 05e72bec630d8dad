// Takes float products and sums apart, and puts them together again as they were grouped. Keeping the
// written grouping is what lets a value that two reductions share stay one node.
#ifndef TESSEL_PASSES_NORMAL_TERMS_H
#define TESSEL_PASSES_NORMAL_TERMS_H

#include "ir/expr/expr.h"

// Shared nodes can make a tree exponentially larger than its graph. A walk that follows paths, not nodes,
// opens no more after this many steps.
enum { MOST_PATH_STEPS = 256 };

// Asks, with a memory, whether expressions contain any of `nodes`.
typedef struct {
  Context *context;
  Exprs nodes;
  Table known;
} Search;

bool search_finds(Search *search, Expr *e);
bool is_reduction(const Expr *e, Reducer reducer);
bool is_max_or_min(const Expr *e); // a reduction
// The position of x in select(c, x, filler) or select(c, filler, x); else 0.
int live_branch(const Expr *e, double filler);
// Whether x is where its maximum or minimum lies. If any term is NaN the extreme is, and only those match.
Expr *matches_extreme(Context *context, Expr *x, Expr *extreme);
bool same_exprs(Exprs a, Exprs b);
bool same_extents(Exprs a, Exprs b);
bool exprs_within(Exprs some, Exprs all);
// `name`, with underscores added until none of `indices` has it.
const char *unused_name(Context *context, Exprs indices, const char *name);
// Whether two conditions have the same conjuncts, in any order.
bool same_condition(Context *context, Expr *a, Expr *b);
// Whether the form of `e` shows that it is never below 0.
bool never_negative(const Expr *e);

// The reductions in `term` that do not vary with `bound` and that run over the same extents: those that
// might share a loop with a reduction of `term` over `bound`.
Search peers_of(Context *context, Expr *term, Exprs bound);

// In products NULL stands for 1, and in sums for 0.
Expr *product_join(Context *context, Expr *a, Expr *b);
Expr *product_divide(Context *context, Expr *a, Expr *b);
Expr *product_value(Context *context, Expr *product);
Expr *sum_join(Context *context, Op op, Expr *a, Expr *b); // adds or subtracts
Expr *sum_select(Context *context, Expr *condition, Expr *a, Expr *b);

typedef struct {
  Expr *value;
  bool divides;
  bool gated; // lies in the first branch of select(c, x, 0)
} Factor;
typedef VECTOR(Factor) Factors;

Expr *apply_factor(Context *context, Expr *product, Factor factor);

typedef struct {
  Context *context;
  // Whether to look inside a product, quotient, negation, small whole power, float cast or select(c, x, 0);
  // or inside as_written, which a factor that changes then loses. If NULL, only the first three open.
  bool (*opens)(Expr *e, void *state);
  // Returns what takes the factor's place. If NULL, all stay.
  Expr *(*visit)(Factor factor, void *state);
  void *state;
  Expr *gate;  // comes back as the conditions of the selects in which a factor changed, or NULL
  Factors met; // comes back as the factors, in order
  int visits;
} ProductWalk;

Expr *product_map(ProductWalk *walk, Expr *product);
bool is_plain_product(const Expr *e);
// The factors of a tree of multiplications, quotients and negations.
Factors product_factors(Context *context, Expr *product);
// With `to` in place of the factor `from`; NULL unless it multiplies by that just once.
Expr *product_exchange(Context *context, Expr *product, Expr *from, Expr *to);
// Those of a float sum that vary with its indices; none if `e` is anything else.
Factors varying_factors(Context *context, Expr *e);
// Whether each has an index that the other lacks, so that a sum of their products uses each many times.
bool indices_cross(const Expr *a, const Expr *b);
bool crosses_another(Factors factors, const Expr *e);
// Whether two such factors vary with `indices`.
bool factors_cross(Factors factors, Exprs indices);
// Whether `e` is a float sum with such factors along its indices: a contraction.
bool has_crossing_factors(Context *context, Expr *e);
// Returns y and multiplies `scale` by k, where e = k * y and k is a positive constant.
Expr *strip_scale(Context *context, Expr *e, double *scale);
Expr *scaled(Context *context, double scale, Expr *e);

typedef struct {
  double weight;
  Expr *atom;
} Addend;
typedef VECTOR(Addend) Addends;

// Joins the weights of equal atoms; what cancels stays in the list with weight 0.
void addends_add(Context *context, Addends *addends, double weight, Expr *atom);
Expr *addends_value(Context *context, Addends addends);

// e = rest + offset, where the offset takes the addends that contain a peer and do not vary with `bound`.
typedef struct {
  Expr *rest;
  Addends offset;
} Separation;

// Looks through casts to `exact`, the type in which floats are held anyway.
Separation separate_offset(Search *peers, Exprs bound, Type exact, Expr *e);

#endif
