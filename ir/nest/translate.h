// Carries a closed nest into another context, and what was found for it to any nest with the same key.
#ifndef TESSEL_IR_NEST_TRANSLATE_H
#define TESSEL_IR_NEST_TRANSLATE_H

#include "ir/nest/closed.h"

// A copy in `context`, with the same names and a Setting of its own that knows only what the key holds. Nodes
// are made in their old order, since later passes break ties by it. The original is only read.
Closed *closed_open(Context *context, const Closed *closed);

typedef struct {
  Context *context; // of `to`, and of all that is made
  const Closed *from, *to;
  Table images;
} Translation;

// The two have one key, and lie in different contexts.
Translation translation_between(const Closed *from, const Closed *to);

// Parameters become those of the other nest. Any further tensor or index is made anew, and named as it would
// have been for that nest: `a.part0` becomes `b.part0`, and `k_part` becomes `e_part`. NULL stays NULL.
Expr *translate_expr(Translation *translation, Expr *e);
Exprs translate_exprs(Translation *translation, Exprs list);
Tensor *translate_tensor(Translation *translation, Tensor *tensor);
Tensors translate_tensors(Translation *translation, Tensors tensors);
const Nest *translate_nest(Translation *translation, const Nest *nest);
Schedule translate_schedule(Translation *translation, const Schedule *schedule);
// Only copies it.
const char *translate_text(const Translation *translation, const char *text);

#endif
