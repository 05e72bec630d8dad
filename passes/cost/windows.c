#include "passes/cost/windows.h"

#include "passes/normal/terms.h"
#include "passes/tile/indices.h"

#include <math.h>

// Of a document among others, say. It is long enough for the largest tiles.
#define LONGEST_WINDOW 2048.0
// Segments are seldom shorter. The ends of so many are seldom computed, but for their adjoining.
enum { SHORTEST_SEGMENT = 4, MANY_RANGES = 2048 };

double window_share(double extent, double share) {
  return fmin(share / 4, LONGEST_WINDOW / extent);
}

// Whether a product has rows along the index on one side, and along a mover on the other.
static bool pairs_rows(Context *context, const Fold *fold, Expr *index, Exprs movers) {
  EACH (state, fold->states)
    EACH (sum, nodes_of_op(context, state->node, OP_REDUCE)) {
      Factors factors = varying_factors(context, *sum);
      EACH (keys, factors)
        EACH (queries, factors)
          if (expr_uses(keys->value, index) && !exprs_within(movers, keys->value->free) &&
              exprs_within(movers, queries->value->free) && indices_cross(keys->value, queries->value))
            return true;
    }
  return false;
}

// Whether an end is looked up for the mover, or has been, rather than listed.
static bool is_looked_up(Context *context, Expr *end, double ranges) {
  EACH (read, nodes_of_op(context, end, OP_READ)) {
    bool is_derived = (*read)->tensor->role == TENSOR_INTERMEDIATE && ranges >= MANY_RANGES;
    EACH (subscript, expr_operands(*read))
      is_derived |= expr_holds(*subscript, OP_READ);
    if (is_derived)
      return true;
  }
  return false;
}

bool are_windows(const Setting *setting, const Fold *fold, Expr *index, Expr *minus_first, Expr *last) {
  Context *context = setting->context;
  Expr *first = expr_negate(context, minus_first), *end = expr_add(context, last, expr_integer(context, 1));
  Exprs movers = exprs_common(context, first->free, end->free);
  double ranges = 1;
  EACH (mover, movers) {
    // Ends that a scan gives are running totals, which adjoin too.
    if (!expr_is_index(*mover) || expr_holds(first, OP_SCAN) ||
        expr_replace(context, first, *mover, expr_add(context, *mover, expr_integer(context, 1))) == end)
      return false;
    ranges = fmax(ranges, (double)typical_length(setting, *mover));
  }
  return pairs_rows(context, fold, index, movers) &&
         ((double)typical_length(setting, index) < SHORTEST_SEGMENT * ranges ||
          is_looked_up(context, first, ranges));
}
