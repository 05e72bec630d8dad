// A span is the range that a reduction's condition gives one of its indices, where both ends move with other
// indices. The segments of a nest are the folds over one index whose span has both ends read from memory.
#ifndef TESSEL_PASSES_FORMS_SEGMENTS_H
#define TESSEL_PASSES_FORMS_SEGMENTS_H

#include "ir/nest/nest.h"

// first <= index < end, and the rest of the condition. An end that does not move is NULL, and is in the rest.
typedef struct {
  Expr *first, *end, *rest;
} Span;

Span span_of(Context *context, const Expr *reduction, Expr *index);
// Whether both ends are read from memory. If so, brings them within the index's extent.
bool clamp_loaded_span(Context *context, Span *span, const Expr *index);

typedef struct {
  Folds folds;
  bool rereads;          // one of the folds waits for another
  Expr *index, *segment; // that is reduced; that counts the segments
  Span span;             // of them all, within the index's extent; each fold has a rest of its own
} Segments;

// Has no folds unless every such reduction has the same range, and lies in no other loop.
Segments find_segments(Context *context, const Nest *nest);
// What a fold's condition asks beside its range.
Expr *segment_filter(Context *context, const Segments *segments, const Fold *fold);
// Whether anything of the folds but their range depends on the index.
bool terms_use(Context *context, const Segments *segments, Expr *index);

#endif
