// How the threads of a layout share the evaluations of a draw (ir/expr/random.h).
//
// One evaluation serves a bundle of points. Where a bundle is spread over several lanes, each would make all
// of its values, and drop most. So the draw is made in another layout, in which such a bit of the lane number
// has swapped roles with a bit of the register number, and the lanes then swap their results. For bundles of
// four along the columns of the accumulator in layout.h, cut to 16 by 8:
//
//              rows                          columns
//     held:    lane/4 % 8 + register/2 * 8   register % 2 + lane % 2 * 2 + lane/2 % 2 * 4
//     drawn:   lane/4 % 8 + lane % 2 * 8     register % 2 + register/2 * 2 + lane/2 % 2 * 4
//
// Bundles of eight take two swaps; or three along the rows, as under transposed scores.
#ifndef TESSEL_IR_TILE_BUNDLES_H
#define TESSEL_IR_TILE_BUNDLES_H

#include "ir/index/algebra.h"
#include "ir/tile/layout.h"

enum { MOST_SWAPS = 3 };

typedef struct {
  const Layout *held;                                          // only the draw's axes (see layout_project)
  const Layout *drawn;                                         // the same after the swaps
  int swaps, lane_bits[MOST_SWAPS], register_bits[MOST_SWAPS]; // the values of the two bits in each swap
  double points;                                               // that one evaluation then serves
} Bundles;

Bundles bundles_of(Context *context, const Facts *facts, const Layout *layout, Expr *draw);

// Of a comparison between a `random` and a limit that does not vary along `axes`, the first; else NULL.
// Lanes swap the results of such a test, 32 to a word.
Expr *tested_draw(Exprs axes, const Expr *e);

#endif
