// A recurrence is a run of definitions, its members, that depend on each other in a cycle. Each has a step,
// and all go one way. They are computed a step at a time, in their order:
//
//   define g[t < T] along t = X[t] + where(0 < t, h[t - 1], 0.0)
//   define h[t < T] along t = tanh(g[t])
//
// A member reads those before it at the same step or an earlier one; itself and those after it, only at
// earlier steps. It sees their values before any rounding. Nothing but the reads says which definitions
// belong together, so a pass that adds or drops some calls regroup_recurrences.
#ifndef TESSEL_IR_LOOP_RECURRENCE_H
#define TESSEL_IR_LOOP_RECURRENCE_H

#include "ir/loop/program.h"

typedef VECTOR(Definitions) DefinitionGroups;

// All the definitions in order, each recurrence as one group and each other definition as another.
DefinitionGroups definition_groups(Context *context, Definitions definitions);
// The definitions that depend on each other, whatever their order and their steps. Each group comes after
// those that it reads, and otherwise the order stays.
DefinitionGroups find_cycles(Context *context, Definitions definitions);
// Whether the group is more than one definition, or reads itself.
bool is_cycle(Context *context, Definitions group);
// Puts the definitions in such an order, and takes the step from those that are in no cycle.
void regroup_recurrences(Context *context, Program *program);

// The position of the member that `e` is a read of, or -1.
int member_read(Definitions members, const Expr *e);
bool reads_members(Context *context, Expr *e, Definitions members);
static inline int step_axis(const Definition *member) {
  return exprs_find(member->indices, member->step);
}
// The few steps by which the subscript `earlier` comes before `later`; -1 if they are many, or vary.
int steps_between(Context *context, Expr *earlier, Expr *later, bool backward);
// The same from a read of the member to the subscript of the step in hand.
int read_lag(Context *context, const Definition *member, const Expr *read, Expr *now);
// The most steps that any member has.
Expr *recurrence_steps(Context *context, Definitions members);

// Axes along which the members never meet, such as a batch: each read of one keeps to the reader's own point.
// For each such axis, the index that each member has for it.
typedef VECTOR(Exprs) MemberAxes;
MemberAxes independent_axes(Context *context, Definitions members);

#endif
