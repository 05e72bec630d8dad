// What the machine passes share: how a read or store meets memory, and small edits of statements.
#ifndef TESSEL_PASSES_MACHINE_ACCESS_H
#define TESSEL_PASSES_MACHINE_ACCESS_H

#include "ir/tile/tile.h"

// Memory is read and written in sectors of this many bytes.
#define SECTOR_BYTES 32
#define LINE_BYTES 128 // of the caches

// The axis along which the access is contiguous, or NULL.
Expr *contiguous_axis(Kernel *kernel, Expr *access);
// A copy of `axes` with `first`, if it is among them, in front.
Exprs axes_led_by(Context *context, Exprs axes, Expr *first);
// The widest swizzle that divides a row of so many bytes; 0 if none does.
int swizzle_for(int row_bytes);
// A swizzled layout that runs along the first of `axes`, and that TMA can fill.
SharedLayout *rows_along(Context *context, Exprs axes, Type type);
// A tile in shared memory that threads write along one axis and read along another.
Tile *transposed_tile(Context *context, Kernel *kernel, Exprs axes, Expr *along, Type type,
                      int rows_per_thread);
// A layout of `axes` in which so many warps make the access along its contiguous axis.
Layout *coalesced_layout(Context *context, Kernel *kernel, Expr *access, Exprs axes, int warps);
// The elements in the widest vector of the access.
int access_vector(Kernel *kernel, Expr *access);

// Of the first `rank` runs.
int box_points(Boxes boxes);
// How TMA moves `access` to or from shared memory laid out so; NULL if it cannot.
Boxes *plan_boxes(Context *context, Kernel *kernel, Expr *access, const SharedLayout *layout);

Statement *block_insert(Context *context, Block *block, int position, Statement statement);
// Inserts just before or after `anchor`, which may lie at any depth. NULL if it is not there.
Statement *insert_beside(Context *context, Block *block, const Statement *anchor, bool after,
                         Statement added);
// The first statement, at any depth, whose target is the tile; or NULL.
Statement *first_writer(Block block, const Tile *tile);
// At how many places, at any depth, the statement stands. A rotated loop shares its own with its first step.
int count_places(Block block, const Statement *s);
// Replaces a node in a statement's own expressions.
void statement_replace(Context *context, Statement *s, Expr *from, Expr *to);
// The reads of memory in a statement that are not part of another read's subscripts. One that is both
// comes after that other.
Exprs outer_reads(Context *context, const Statement *s);
// Whether it needs the very bits of a narrow float, which a tile in registers would not keep for a NaN.
bool takes_bits_of(Context *context, const Statement *s, const Expr *read);

#endif
