// Canonical indices (see ir/nest/nest.h): the n-th index of an extent is one symbol throughout a nest.
#ifndef TESSEL_PASSES_NORMAL_CANONICAL_H
#define TESSEL_PASSES_NORMAL_CANONICAL_H

#include "ir/expr/expr.h"

// A zeroed pool is empty.
typedef struct {
  Exprs indices;
  Expr *reserved; // an index whose name no other may take, or NULL
  Exprs unbound;  // those that no reduction may bind
} IndexPool;

// The first index of this extent that is not `taken`. A new one gets `name`, numbered if that is in use.
Expr *pool_index(Context *context, IndexPool *pool, const char *name, Expr *extent, Exprs taken);

typedef struct {
  Context *context;
  IndexPool *pool;
  // If set, builds each node but a reduction or a leaf from its new operands, in place of expr_rebuild.
  Expr *(*build)(Expr *like, Expr **operands, void *state);
  void *state;
  Table reductions;
} Renaming;

// `e` with each index of `from` replaced by the same item of `to`, and with canonical indices bound.
Expr *canonical_expr(Renaming *renaming, Expr *e, Exprs from, Exprs to);

// The same node for all tensors `[axes] = value` that differ only in the symbols of their indices.
Expr *canonical_key(Context *context, IndexPool *pool, Exprs axes, Expr *value);

#endif
