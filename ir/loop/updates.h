// Updates in loop IR. Each makes a new tensor, a version, so that every tensor still has one value:
//
//   M[n] = 0.9 * M[n] + G[n]      define M_1[n] = 0.9 * M[n] + G[n]              an ordinary definition
//   M[Id[k]] = 0                  update M_new from M_1 for [k] at [Id[k]] = 0   a patch
//
// The versions that lie in an updated input's memory are its tenants. They are the last version, the
// patches that lead to it and what those start from, and the patches that start from the input itself. Any
// other version is an intermediate like all others, so a patch that is no tenant is a changed copy.
#ifndef TESSEL_IR_LOOP_UPDATES_H
#define TESSEL_IR_LOOP_UPDATES_H

#include "ir/loop/program.h"

// Of a tenant.
typedef struct {
  Tensor *memory;   // the input
  Tensor *replaced; // the tenant before it, or the input
} Tenancy;

// From each tenant to its Tenancy.
Table find_tenants(Context *context, const Program *program);

// Turns the patch at this position into an ordinary definition of the same tensor, and may put others before
// it. If `spares_zeros`, an element to which nothing is added keeps its very bits. Returns its new position.
int expand_patch(Context *context, Program *program, int position, bool spares_zeros);
// Expands the patches that are no tenants.
void expand_copies(Context *context, Program *program);
// Afterwards no definition reads a version that an earlier one has replaced: it reads a copy instead.
void copy_replaced_versions(Context *context, Program *program);

// The indices that stand alone in a patch's targets, each on an axis of its own extent, and once.
Exprs spanning_indices(Context *context, const Definition *patch);
// That its condition holds and its targets are in range.
Expr *patch_writes(Context *context, const Definition *patch);
// The number of a point, counted in the order of the indices.
Expr *point_number(Context *context, Exprs indices);
// How many there are.
Expr *point_count(Context *context, Exprs indices);
// Puts a new intermediate at `*position`, which it moves past that. Returns the read of it.
Expr *insert_definition(Context *context, Program *program, int *position, const char *stem, const char *word,
                        Exprs indices, Expr *value);

#endif
