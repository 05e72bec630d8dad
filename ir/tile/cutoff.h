// TMA gives zeros beyond the ends of a tensor, but knows of no other mask. A copy that is zero from some row
// on, as the last step of a segment is, can still use it. Its tensor map has two axes for the rows, with one
// stride: the first is as long as a box, and the box slides off the end of that.
//
// With boxes of 4 rows, the map starts 4 rows before the tensor. The 3 rows from row 10 are then at 1, 2 and
// 3 along the first axis and at 13 along the second, and the box's last row is at 4, which is outside.
#ifndef TESSEL_IR_TILE_CUTOFF_H
#define TESSEL_IR_TILE_CUTOFF_H

#include "ir/tile/tile.h"

typedef struct {
  Expr *axis;   // of the tile; NULL if there is no cutoff
  int position; // of the subscript that runs along it
  Expr *rows;   // so many are copied, from 0 to all; none of them lies outside the tensor
} Cutoff;

// Of a value `where(axis < count, read, 0)`, whose count is read from memory and the same for the whole tile.
Cutoff cutoff_of(Context *context, const Kernel *kernel, Expr *value);

#endif
