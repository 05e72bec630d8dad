// Builds the first kernel of a balanced nest (balance.h), which finds the owner of each stretch and reduces
// it.
#ifndef TESSEL_PASSES_FORMS_STRETCHES_H
#define TESSEL_PASSES_FORMS_STRETCHES_H

#include "ir/nest/setting.h"
#include "passes/forms/segments.h"

typedef struct {
  const Setting *setting;
  Context *context;
  Segments segments;
  Expr *length, *stretch; // of each; the index that counts them

  // Set by build_totals.
  Nest *totals;
  Expr *owner;   // the read of the segment that covers a stretch, or of -1
  Exprs *states; // for each fold, the reads of its states in a stretch
} Balancer;

// Its tensors are named after `like`. With `only_if_alone`, a stretch has no owner if the segment before
// reaches into it too.
void build_totals(Balancer *balancer, const Write *like, bool only_if_alone);

Expr *start_of(const Balancer *balancer, Expr *stretch);
Expr *stretch_at(const Balancer *balancer, Expr *position);
Expr *owner_of(const Balancer *balancer, Expr *stretch);
Expr *is_owned(const Balancer *balancer, Expr *position);
// What `e` is for that segment.
Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment);

Expr *in_range(Context *context, Expr *first, Expr *index, Expr *end);
// A range of the reduced index where the condition holds, and else an empty one that widens no tile's.
Expr *range_if(const Balancer *balancer, Expr *condition, Expr *first, Expr *end);
// The fold's states over that range in place of its own.
Exprs terms_where(const Balancer *balancer, const Fold *fold, Expr *range);

#endif
