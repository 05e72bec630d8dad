// Tile IR and machine IR as text. A kernel opens with its setting, which is all that passes ask of the world
// around it, so they can run on a kernel that was read back:
//
//   tessel kernel 2
//   kernel example {
//     after "layouts"
//     target sm_80 without "cp-async"
//     floats f32 coarse
//     knobs warps=4 vector=8 stages=2 ...
//     sizes M, N
//     scalar eps: f32
//     input X: bf16[M, N] address X_address stride 0 X_stride0 strides [X_stride0, 1] inner 1 alignment 16
//     intermediate t: f32[M]
//     assume layout [N % 8 == 0, X_address % 16 == 0]
//
// Axes, rings, tiles and statements follow, one to a line; each is a word, then fields named by words.
#ifndef TESSEL_IR_TILE_TEXT_H
#define TESSEL_IR_TILE_TEXT_H

#include "ir/expr/parse.h"
#include "ir/tile/tile.h"

#include <stddef.h>

#define KERNEL_TEXT_VERSION 2

// What follows a field's word. A field that is false, 0, NULL or empty is left out.
typedef enum {
  FIELD_FLAG,    // nothing
  FIELD_COUNT,   // 3
  FIELD_EXPR,    // (i + 1)
  FIELD_INDEX,   // i below(N), which it declares
  FIELD_AXIS,    // i
  FIELD_AXES,    // [i, j]
  FIELD_REDUCER, // sum; never left out
  FIELD_UNIT,    // wgmma 2 1, for a DotShape
  FIELD_TILE,    // its name
  FIELD_TILES,   // a name, and the word again for each further one
  FIELD_RING,    // its number
  FIELD_BOXES,   // their rank, and a layout in shared memory
  FIELD_LAYOUT,  // {register 1 8 j 1, ...}
} FieldKind;

typedef struct {
  const char *word;
  FieldKind kind;
  size_t offset; // in a Statement
} StatementField;

// The fields of a kind of statement, in the order of the text. The last has no word.
const StatementField *statement_fields(StatementKind kind);

typedef VECTOR(Kernel *) Kernels;

// Whether IR text holds kernels, not loop IR.
bool is_kernel_text(Context *context, const Source *source);
// Reads what one or more calls of kernel_print wrote, and verifies it. A fault is the user's error.
Kernels kernels_parse(Context *context, const Source *source);

// The printer is also given the names of all the kernel's symbols.
void print_kernel_setting(Printer *printer, const Kernel *kernel);
void parse_kernel_setting(Parser *parser, Kernel *kernel);

#endif
