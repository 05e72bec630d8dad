// Which running integers a word can hold.
#include "passes/normal/domain.h"
#include "passes/tile/tiler.h"

#include <math.h>

static Range range_in(Tiler *tiler, Expr *e) {
  return range_of(tiler->context, tiler->kernel->memory->facts, e);
}

static double largest_size(Tiler *tiler, Expr *e) {
  Range range = range_in(tiler, e);
  return fmax((double)range.high, -(double)range.low);
}

bool sum_fits_a_word(Tiler *tiler, const Fold *fold, const State *state) {
  if (state->node->kind != KIND_INTEGER || state->reducer != REDUCE_SUM || state->merge == MERGE_NONE ||
      state->repair || state->factor || state->is_pivot)
    return false;
  double most = largest_size(tiler, state->term);
  EACH (index, fold->indices)
    most *= largest_size(tiler, (*index)->symbol->extent);
  return most + largest_size(tiler, state->initial) < INT32_MAX;
}

WordExtreme word_extreme(Tiler *tiler, const Fold *fold, const State *state) {
  if (state->node->kind != KIND_INTEGER || state->reducer < REDUCE_MAX || state->is_pivot)
    return (WordExtreme){0};
  Range range = range_in(tiler, reduce_term(state->node));
  if (range.low > INT32_MIN && range.high < INT32_MAX)
    return (WordExtreme){.fits = true};
  int64_t bias = range.high > INT32_MAX ? -(int64_t)INT32_MIN : 0;
  if (state->repair || range.low < INT32_MIN + bias || range.high > INT32_MAX + bias)
    return (WordExtreme){0};
  Expr *has_terms = domain_any(tiler->context, tiler->kernel->memory->facts,
                               (Domain){fold->indices, fold->condition}, NULL);
  return expr_holds(has_terms, OP_REDUCE) ? (WordExtreme){0} : (WordExtreme){true, bias, has_terms};
}
