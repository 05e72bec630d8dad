// Finds the conditions that tie a reduced index to others, and yet do not narrow its loop, as
// `X[j] * X[i] > 1` does not. The kernel then passes over the whole box of those indices, however few of its
// points count. This goes by the form of the condition, so it needs no guess at what data lets in.
#ifndef TESSEL_COMPILER_WHOLE_BOXES_H
#define TESSEL_COMPILER_WHOLE_BOXES_H

#include "compiler/cliff_reasons.h"
#include "ir/loop/support.h"

// Pieces give the lines and the words, and nests the truth: the normal form and the forms may have bounded
// what a piece leaves loose.
typedef struct {
  Counter *counter;
  Supports of_pieces, of_nests;
  double largest_argument; // its elements
  const PieceGraph *graph;
} BoxFinder;

BoxFinder box_finder_create(Counter *counter, const PieceGraph *graph);
WholeBoxes find_whole_boxes(BoxFinder *finder, const PlannedKernel *kernel);

#endif
