// Shares a long loop between blocks, by the same merge that joins one step of a fold to the next.
#ifndef TESSEL_PASSES_FORMS_SPLIT_H
#define TESSEL_PASSES_FORMS_SPLIT_H

#include "ir/nest/nest.h"

// position = part * (the extent of inner) + inner, which stands for the index
typedef struct {
  Expr *index, *part, *inner, *position;
} Cut;

// In place of a number of parts: as many as it takes, each of exactly `multiple` points.
enum { PART_PER_TILE = -1 };

Cut cut_into(Context *context, Expr *index, Expr *part, Expr *inner);
// The condition at a position, which must also lie within the index's extent.
Expr *condition_in_part(Context *context, Cut cut, Expr *condition);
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
// multiple * ceil(extent / (multiple * parts)). `partial` writes every state to new intermediate tensors,
// whose first axis is the part, and does the writes along `index` that need none of them. `final` merges the
// states and does the other writes. Centre the nest first. Returns false if the nest cannot be split so.
//
// Indices keep their identity and names in both nests, but for `index`: in `partial` the inner index takes
// its name, and the part is named "<name>_part". The part is the first index of each of its writes.
bool split_nest(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                int multiple, Nest **partial, Nest **final);

// Cuts `index` into parts, and names them, as split_nest does. Returns three nests: the first sums up each
// part of each scan as one step; the second scans those steps; the third does the nest's writes, starting
// each part from the value before it. Returns none unless every write has the index, no reduction binds it,
// and its scans are associative and do not read one another.
Nests split_scans(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                  int multiple);

#endif
