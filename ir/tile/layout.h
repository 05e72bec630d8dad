// Layouts say where each element of a tile lives. A tile's axes are indices with constant extents.
//
// In registers, a layout is a list of mixed-radix digits. Each digit takes one digit of the register, lane or
// warp number, (number / step) % size, and adds `stride` times it to the coordinate along its axis. Parts of
// the lane and warp numbers that no digit takes hold copies. A 16 by 24 tensor-core accumulator is
//
//     rows:    lane/4 % 8 * 1  +  register/2 % 2 * 8
//     columns: register % 2 * 1  +  lane % 4 * 2  +  register/4 % 3 * 8
//
// so register 7 of lane 5 holds row 1 + 8 = 9 and column 1 + 2 + 8 = 11. Dropping the digits of an axis gives
// the layout of a reduction over it, and of whatever is broadcast along it.
//
// In shared memory, a layout lists runs from the innermost outwards, and an XOR swizzle of 16-byte chunks.
#ifndef TESSEL_IR_TILE_LAYOUT_H
#define TESSEL_IR_TILE_LAYOUT_H

#include "ir/expr/print.h"

typedef enum { HOLDER_REGISTER, HOLDER_LANE, HOLDER_WARP, HOLDER_COUNT } Holder;

typedef struct {
  Holder holder;
  int step, size;
  Expr *axis;
  int stride;
} Digit;

typedef struct {
  VECTOR(Digit) digits;
} Layout;

static inline int axis_size(const Expr *axis) {
  return (int)axis->symbol->extent->integer;
}
int axes_size(Exprs axes);

// Deals out the points of some axes, taken as one number whose first axis varies fastest.
typedef struct {
  Context *context;
  Layout *layout;
  Exprs axes;
  int axis, taken; // `taken` points of that axis are dealt
} Dealer;

// How many ways are still to be dealt.
int dealer_left(const Dealer *dealer);
// Gives the next `size` ways to a holder, at `step`. False if the axes do not divide so.
bool deal(Dealer *dealer, Holder holder, int step, int size);
// The same at the step that follows all the digits which the holder has so far.
bool deal_next(Dealer *dealer, Holder holder, int size);

int layout_registers(const Layout *layout);
// Those that hold points of their own, not copies.
int layout_threads(const Layout *layout);
// What one register, lane or warp number adds to the coordinate along an axis.
int layout_coordinate(const Layout *layout, Holder holder, int number, const Expr *axis);
// Among how many registers, lanes or warps an axis is divided.
int layout_ways(const Layout *layout, Holder holder, const Expr *axis);
bool layout_covers(const Layout *layout, Exprs axes);
// Only the digits of some axes, with the registers numbered afresh in the same order.
Layout *layout_project(Context *context, const Layout *layout, Exprs axes);
// Whether every thread holds the same points of these axes in both.
bool layouts_agree(const Layout *a, const Layout *b, Exprs axes);
// The register of `to` that holds the point in register `number` of `from`; the two must agree.
int layout_matching_register(const Layout *from, int number, const Layout *to);
void layout_print(Printer *printer, const Layout *layout);

// How a blocked layout treats one axis.
typedef struct {
  int size;
  bool is_serial;              // reduced or scanned, so threads come to it last
  bool is_windowed;            // read at neighbouring points, so a thread gets a run of them
  bool is_scanned;             // a thread gets a run of it too, which it scans alone
  int ways[HOLDER_COUNT], run; // the answer; `run` of the register ways are consecutive points
} Spread;

// Spreads axes, innermost in memory first, over the threads so that accesses coalesce.
void spread_threads(Spread *axes, int count, int warps, int vector);
Layout *layout_blocked(Context *context, Exprs axes, const Spread *spreads);

typedef struct {
  Expr *axis;
  int size;
} Run;

typedef struct {
  VECTOR(Run) runs;
  int swizzle_bytes; // 0, 32, 64 or 128: the width within which chunks are permuted
  int swizzle_shift; // the lowest address bit that chooses the permutation; the hardware's is 7
} SharedLayout;

#define HARDWARE_SWIZZLE_SHIFT 7

// The first axis in runs of `width` elements; then `inside` of the other axes; then the rest of the first.
SharedLayout *shared_layout(Context *context, Exprs axes, int width, int inside, int swizzle_bytes);
bool shared_layouts_equal(const SharedLayout *a, const SharedLayout *b);
void shared_layout_print(Printer *printer, const SharedLayout *layout);

#endif
