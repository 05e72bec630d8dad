// A span is the range that a reduction's condition gives one of its indices, where both ends move with other
// indices. The segments of a nest are the folds over one index whose span has both ends read from memory.
#ifndef TESSEL_PASSES_FORMS_SEGMENTS_H
#define TESSEL_PASSES_FORMS_SEGMENTS_H

#include "ir/nest/nest.h"
#include "passes/forms/forms.h"
#include "passes/normal/fold.h"

// first <= index < end, and the rest of the condition. An end that does not move is NULL, and is in the rest.
typedef struct {
  Expr *first, *end, *rest;
} Span;

Span span_of(Context *context, const Expr *reduction, Expr *index);
// Whether both ends are read from memory. If so, brings them within the index's extent.
bool clamp_loaded_span(Context *context, Span *span, const Expr *index);

typedef struct {
  Folds folds;
  bool have_own_terms;   // more than their range depends on the segment
  bool rereads;          // one of the folds waits for another
  Expr *index, *segment; // that is reduced; that counts the segments
  Expr *start;           // as it is written, so perhaps outside the extent
  Span span;             // of them all, within the index's extent; each fold has a rest of its own
} Segments;

// Has no index unless every such reduction has the same range, and no folds if one lies in another loop.
Segments find_segments(Context *context, const Nest *nest);
// What a fold's condition asks beside its range.
Expr *segment_filter(Context *context, const Segments *segments, const Fold *fold);

// Reductions whose index has a span run over the offset from its start instead, if its ends
// are loaded or lie a fixed distance apart. The offset takes the index's name if that is free, else
// "<name>_offset". Returns NULL if there are none.
Nest *offset_nest(Context *context, const Nest *nest);
// The form that does so.
void offsets_form(const FormRequest *request, const Formed *from, FormedList *list);

#endif
