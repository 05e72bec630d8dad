// Shares a long scan between blocks, none of which waits for another.
#ifndef TESSEL_PASSES_FORMS_SPLIT_SCANS_H
#define TESSEL_PASSES_FORMS_SPLIT_SCANS_H

#include "ir/nest/nest.h"

// Cuts `index` into parts, and names them, as split_nest does. Returns three nests: the first sums up each
// part of each scan as one step; the second scans those steps; the third does the nest's writes, starting
// each part from the value before it. Returns none unless every write has the index, no reduction binds it,
// and its scans are associative and do not read one another.
Nests split_scans(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                  int multiple);

#endif
