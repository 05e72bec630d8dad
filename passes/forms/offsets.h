// Lets each point of a tile walk a range of its own. A loop over an index visits the union of the ranges of a
// tile's points, which wastes most of its work where they barely overlap.
#ifndef TESSEL_PASSES_FORMS_OFFSETS_H
#define TESSEL_PASSES_FORMS_OFFSETS_H

#include "ir/nest/nest.h"

// Reductions whose index has two moving bounds run over the offset from the lower one instead, if the bounds
// are loaded or lie a fixed distance apart. The offset takes the index's name if that is free, else
// "<name>_offset". Returns NULL if there are none.
Nest *offset_nest(Context *context, const Nest *nest);

#endif
