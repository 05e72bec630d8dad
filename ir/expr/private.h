// What the files behind expr.h and algebra.h share. Nothing else may include this.
#ifndef TESSEL_IR_EXPR_PRIVATE_H
#define TESSEL_IR_EXPR_PRIVATE_H

#include "ir/expr/lookup.h"
#include "ir/index/algebra.h"
#include "ir/loop/program.h"

__extension__ typedef __int128 Wide;

// The node like `model`, of which only op, kind, count, operands and the union are read. Nothing is checked
// or simplified.
Expr *intern(Context *context, const Expr *model);
Expr *intern_binary(Context *context, Op op, Kind kind, Expr *a, Expr *b);
// Returns NULL if there is no such node yet.
Expr *find_binary(Context *context, Op op, Kind kind, Expr *a, Expr *b);
// The context's stand-in for NULL facts.
Facts **empty_facts_slot(Context *context);

// A linear form that lives on the stack, since the builders make and drop many.
enum { MAX_TERMS = 64, MAX_FACTORS = 16 };
typedef struct {
  int count;
  bool too_large; // terms were lost
  bool wrapped;   // a coefficient is right only modulo 2^64
  int64_t constant;
  Term terms[MAX_TERMS];
} Sum;

void sum_start(Sum *sum, int64_t constant);
// A NULL atom stands for 1, here and in the other functions on atoms.
void sum_add_term(Sum *sum, int64_t coefficient, Expr *atom);
void sum_add(Sum *sum, int64_t coefficient, Expr *e);
// Adds `e` so that the sum equals its value as a whole number: as one atom, if it might wrap.
void sum_add_exact(Context *context, const Facts *facts, Sum *sum, int64_t coefficient, Expr *e);
void sum_add_product(Context *context, Sum *sum, Term factor, const Sum *other);
Expr *sum_expr(Context *context, const Sum *sum);
// Writes at most MAX_FACTORS, by rising id, and returns how many.
int atom_factors(Expr *atom, Expr **factors);
bool atom_divide(Context *context, Expr *atom, Expr *divisor, Expr **quotient);

// Builders for two integers, which use the facts as well as what always holds.
Expr *integer_add(Context *context, Expr *a, int64_t coefficient, Expr *b);
Expr *integer_multiply(Context *context, Expr *a, Expr *b);
Expr *integer_divide(Context *context, const Facts *facts, Op op, Expr *a, Expr *b);
Expr *integer_extreme(Context *context, const Facts *facts, Op op, Expr *a, Expr *b);
Expr *integer_compare(Context *context, const Facts *facts, Op op, Expr *a, Expr *b);

// Interval arithmetic: a node's bounds from those of its operands (of its extent, for an index).
Bounds derive_bounds(Context *context, const Facts *facts, const Expr *e);
bool derive_counts(const Expr *e);
// Quick, and looser than range_of.
Bounds bounds_of(Context *context, const Facts *facts, Expr *e);
bool may_wrap(Bounds bounds);
// The bounds of a sum as a whole number, and what divides all its terms but the constant.
typedef struct {
  Wide low, high;
  int64_t step;
} SumBounds;
SumBounds sum_span(Context *context, const Facts *facts, const Sum *sum);

// Deeper integers are known only by the bounds in their nodes, which limits the algebra's recursion. A
// bisection must fit, or it would count in 64 bits.
enum { MAX_REASONING_DEPTH = 384 };

typedef struct {
  Expr *subject;
  Bounds bounds;
} KnownBounds;

typedef struct {
  Table bounds, ranges;
} FactsCache;

struct Facts {
  Exprs truths;                // every conjunct assumed
  VECTOR(KnownBounds) known;   // of single nodes
  VECTOR(Linear) inequalities; // each is at least 0
  FactsCache *cache;
};

// How many steps a search for a proof may take.
typedef enum { EFFORT_BUILDER = 24, EFFORT_RANGE = 64, EFFORT_PROOF = 400 } Effort;

// A lower bound of the sum. The search ends once it reaches `goal`.
Wide search_lower_bound(Context *context, const Facts *facts, const Sum *sum, Wide goal, Effort effort);
// Whether a + gap <= b.
bool proves_gap(Context *context, const Facts *facts, Expr *a, int64_t gap, Expr *b, Effort effort);
// Whether e > 0 wherever `witness` can be evaluated, which shows that its indices have values.
bool proves_positive(Context *context, const Facts *facts, Expr *e, const Expr *witness);

#endif
