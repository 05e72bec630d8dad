// The last step of the normal form: less arithmetic for each point, by doing more of it once for each row,
// wherever that cannot leave the range of a float; and products that are safe in any order.
#ifndef TESSEL_PASSES_NORMAL_REGROUP_H
#define TESSEL_PASSES_NORMAL_REGROUP_H

#include "ir/nest/nest.h"

// Whether `e` adds or multiplies many floats, so that its last bits depend on the schedule.
bool depends_on_order(const Expr *e);
// Whether `e` turns a last bit of a float operand into a large difference.
bool is_discontinuous(const Expr *e);
// The nodes whose last bits reach a discontinuous one, here or in another kernel; they are computed just as
// they are written.
Table pinned_nodes(Context *context, const Nest *nest);

Nest *regroup_nest(Context *context, const Program *program, const Nest *nest);

#endif
