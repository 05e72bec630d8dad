// What mma and wgmma share. Both take 32 bytes along the summed axis, and hold a warp's 16 rows alike.
#ifndef TESSEL_RUNTIME_SIM_MATRIX_H
#define TESSEL_RUNTIME_SIM_MATRIX_H

#include "runtime/sim/machine.h"

enum { DEPTH_BYTES = 32, WARP_ROWS = 16, TILE_COLUMNS = 8, MOST_COLUMNS = 256 };

// Widens `count` elements, a multiple of 8. Floats hold 8-bit integers, and sums of 32 products of them,
// exactly.
void matrix_widen(PtxType type, const uint8_t *bytes, int count, float *values);
// Reads a warp's rows of the left factor from two or four registers.
void matrix_left_from_registers(const Warp *warp, const Operand *registers, int count, PtxType type,
                                float left[WARP_ROWS][DEPTH_BYTES]);

// Sixteen rows by eight columns of a product. Row r starts at 8r, so lane l holds elements 2l and 2l + 1 of
// each half.
typedef struct {
  float values[WARP_ROWS * TILE_COLUMNS];
} ProductTile;

// Row k of the right factor starts at `right + k * pitch`.
void matrix_multiply(float left[WARP_ROWS][DEPTH_BYTES], const float *right, int pitch, int depth,
                     ProductTile *product);
// Sets four registers `to` (two for f16) to the product plus `from`, or plus nothing if that is NULL.
void matrix_accumulate(Warp *warp, const Instruction *instruction, const ProductTile *product,
                       const Operand *to, const Operand *from);
// The two above in one, for wgmma on f8 factors with f32 sums. Its accumulator is short: see the definition.
void matrix_accumulate_short(Warp *warp, const Instruction *instruction, float left[WARP_ROWS][DEPTH_BYTES],
                             const float *right, int pitch, const Operand *sums, bool accumulates);

#endif
