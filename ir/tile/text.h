// Tile IR and machine IR as text. A kernel opens with its setting, which is all that passes ask of the world
// around it, so they can run on a kernel that was read back:
//
//   tessel kernel 1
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
// Lanes, rings, tiles and statements follow, one to a line; each is a word, then fields named by words.
#ifndef TESSEL_IR_TILE_TEXT_H
#define TESSEL_IR_TILE_TEXT_H

#include "ir/expr/parse.h"
#include "ir/tile/tile.h"

#define KERNEL_TEXT_VERSION 1

typedef VECTOR(Kernel *) Kernels;

// Whether IR text holds kernels, not loop IR.
bool is_kernel_text(Context *context, const Source *source);
// Reads what one or more calls of kernel_print wrote, and verifies it. A fault is the user's error.
Kernels kernels_parse(Context *context, const Source *source);

// The printer is also given the names of all the kernel's symbols.
void print_kernel_setting(Printer *printer, const Kernel *kernel);
void parse_kernel_setting(Parser *parser, Kernel *kernel);

#endif
