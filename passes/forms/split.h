// Shares a long loop between blocks, none of which waits for another, by the merge of its folds.
#ifndef TESSEL_PASSES_FORMS_SPLIT_H
#define TESSEL_PASSES_FORMS_SPLIT_H

#include "passes/normal/merge.h"

// In place of a number of parts: as many as it takes, each of exactly `multiple` points.
enum { PART_PER_TILE = -1 };

// The part becomes its first index.
Write write_in_parts(Context *context, Cut cut, Write write);
// New indices for the parts of one of the nest's, sized and named as below.
Cut cut_index(Context *context, const Nest *nest, Expr *index, int parts, int multiple);
// Adds a write of `value` to the nest, and returns the read of it. The new tensor has an axis for each index,
// loses no precision, and is named for `like` and `word`.
Expr *store_state(Context *context, const Program *program, Nest *nest, const Write *like, const char *word,
                  Exprs indices, Expr *value);
// Only an index of every write can go to the grid. This gives a write more, and does it at their first point.
void widen_write(Context *context, Write *write, Exprs indices);

// Splits the outermost folds over `index` into `parts`: index = part * chunk + inner, where chunk is
// multiple * ceil(extent / (multiple * parts)). Returns nests in launch order, or none if the nest cannot be
// split so. Centre the nest first.
//
// The first writes what each part leaves of every state to new intermediate tensors, and the second merges
// that. Unless the folds are ordered, the first also does the writes along `index` that need none of them,
// and the second does the rest. An ordered fold is read at every point, so a third nest takes each part again
// from where the one before ended, and does all the writes.
//
// Indices keep their identity and names, but for `index`: in the parts the inner index takes its name, and
// the part is named "<name>_part". The part is the first index of each of their writes.
Nests split_nest(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                 int multiple);

#endif
