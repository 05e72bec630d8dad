// Finds the segments of a nest: the folds over one index whose range has both ends read from memory.
#ifndef TESSEL_PASSES_FORMS_SEGMENTS_H
#define TESSEL_PASSES_FORMS_SEGMENTS_H

#include "ir/nest/nest.h"
#include "passes/forms/span.h"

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
bool terms_use(Context *context, const Segments *segments, const Expr *index);

#endif
