// Stray reads: those that are out of range, have no `else`, and are selected on the way to a result.
//
// Each tensor gets a list of the ways in which one of its points can rest on such a read. For
//
//   x[n,d] = Table[Id[n], d]
//   Y[d]   = sum[n if n < Len] x[n,d]
//
// x strays where Id[n] is outside Table, and Y where any[n if n < Len] of those is. What the index algebra
// proves in range, under the conditions of the read and of all its readers, is in no list.
#ifndef TESSEL_PASSES_SIMPLIFY_STRAYS_H
#define TESSEL_PASSES_SIMPLIFY_STRAYS_H

#include "ir/index/algebra.h"
#include "ir/loop/program.h"

// The read strays where the guards and the test all hold.
typedef struct {
  const Tensor *tensor; // NULL where this stands for reads of several tensors
  Expr *read;           // as it is written, or NULL where this stands for several reads
  int axis;
  Exprs guards;
  Expr *test;
  Expr *subscript; // if set, the test is that this lies outside the axis
  bool is_dear;    // the test visits all the points of a reduction or a recurrence again
  // The first sum of floats on its way that needed no points visited, if any, and where that sum strays.
  Expr *sum, *sum_strays;
} Stray;
typedef VECTOR(Stray) Strays;

// Of a patch, over its indices. Its tensor has no list: like an output, it holds a NaN or the launch fails,
// and its readers take what it holds.
typedef struct {
  Strays position, value;
} PatchStrays;

typedef struct {
  Context *context;
  Program *program;
  const Facts *facts;
  Table definitions, strays; // of each tensor
  Table patches;             // from a tensor to its PatchStrays
  Table fates;               // of each node and tensor: what becomes of it on its ways to the outputs
} StrayMap;

// May add definitions of bools, which the tests read and nothing else does.
StrayMap *find_strays(Context *context, Program *program);
// Over the indices of the tensor's definition.
Strays strays_of(const StrayMap *map, const Tensor *tensor);
// Takes from `strays` those that are of the same tensor as the first, and if `by_read`, of the same read and
// axis.
Strays take_alike(Context *context, Strays *strays, bool by_read);
// What a user is told of a read of this tensor, which may be NULL.
const char *stray_message(Context *context, const Tensor *tensor);

// stray_points.c

// Where `condition` holds too. The test is false if the read cannot stray there.
Stray stray_under(const StrayMap *map, Expr *condition, Stray stray);
// Adds to `found` what says that the read strays at some value of `indices`.
void stray_somewhere(const StrayMap *map, Exprs indices, Stray stray, Strays *found);
Expr *stray_condition(Context *context, const Stray *stray);
// Whether any of them happens.
Expr *strays_condition(Context *context, Strays strays);
// Those of `strays` that can happen where none of `seen` does.
Strays strays_beyond(Context *context, Strays strays, Strays seen);
// The others of a definition's strays, once those that sizes alone decide are requirements of the program.
Strays require_no_strays(const StrayMap *map, const Definition *definition, Strays strays);

// stray_values.c

void find_fates(StrayMap *map);
// Whether it reaches a comparison or an integer.
bool is_hidden(const StrayMap *map, const Expr *read);
// Whether a NaN from this read or sum, which may be NULL, would reach just what depends on it, and slow
// nothing.
bool may_give_nan(const StrayMap *map, const Expr *e);
Expr *nan_where(Context *context, Expr *condition, Expr *value);
void rewrite_program(Context *context, Program *program, Rewriting *rewriting);

#endif
