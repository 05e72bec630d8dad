// The range that a reduction's condition gives one of its indices, where both ends move with other indices.
#ifndef TESSEL_PASSES_FORMS_SPAN_H
#define TESSEL_PASSES_FORMS_SPAN_H

#include "ir/expr/expr.h"

// first <= index < end, and the rest of the condition. An end that does not move is NULL, and is in the rest.
typedef struct {
  Expr *first, *end, *rest;
} Span;

Span span_of(Context *context, const Expr *reduction, Expr *index);
// Whether both ends are read from memory. If so, brings them within the index's extent.
bool clamp_loaded_span(Context *context, Span *span, const Expr *index);

#endif
