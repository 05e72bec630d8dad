// Takes a fold over parts of its points, and puts the parts together. A list of values holds one for each
// state of the fold, in the order of the states. A part may be empty.
#ifndef TESSEL_PASSES_NORMAL_MERGE_H
#define TESSEL_PASSES_NORMAL_MERGE_H

#include "passes/normal/fold.h"

// position = part * (the extent of inner) + inner, which stands for the index
typedef struct {
  Expr *index, *part, *inner, *position;
} Cut;

Cut cut_into(Context *context, Expr *index, Expr *part, Expr *inner);
// The condition at a position, which must also lie within the index's extent.
Expr *condition_in_part(Context *context, Cut cut, Expr *condition);
// The same fold over the points of one part.
Fold *fold_in_part(Context *context, const Fold *fold, Cut cut);
// The values of the points that `condition` lets in, about pivots of their own. Those of an ordered fold are
// scans.
Exprs fold_values(Context *context, const Fold *fold, Expr *condition);

// Where all states merge by their reducers, values are all that a part leaves.

// The values of all the parts along `index` that `condition` lets in, where `part` reads those of one.
Exprs fold_merge_along(Context *context, const Fold *fold, Exprs part, Expr *index, Expr *condition);
// The values of these parts together.
Exprs fold_merge(Context *context, const Fold *fold, const Exprs *parts, int count);

// The rest serves any fold with a merge.

// What a part leaves of one state. Those that its merge does not need are NULL.
enum {
  SUMMARY_THIRD,  // of a product of floats (products.h), the factor that is applied twice before the rest
  SUMMARY_FACTOR, // the product of the state's factors
  SUMMARY_VALUE,  // for a selection, the orders; if it uses the inner index, it is wanted at the last point
  SUMMARY_POSITIONS,
  SUMMARY_COUNT
};
typedef struct {
  Expr *items[SUMMARY_COUNT];
} Summary;

// What the merges of a nest's folds share.
typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Cut cut;
  Expr *has_part; // if not NULL, only the parts that pass this test are merged; the fold is not ordered
  Table entries;  // for each index of ranks, the one that runs over the lists of all the parts
  // The merge of an ordered fold takes a part in so many steps, and is a scan along `phase`.
  int phases;
  Expr *phase;
} Merger;

// One for each state of a fold in a part.
Summary *fold_summaries(const Merger *merger, const Fold *part);
// The values of all the parts, where the summaries read those of one.
Exprs fold_merge_summaries(Merger *merger, const Fold *fold, const Summary *summaries);
// An ordered fold in a part, which goes on from where the part before ended. `ends` reads its merged values.
Fold *fold_continued(const Merger *merger, const Fold *part, Exprs ends);

#endif
