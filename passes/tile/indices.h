// What a nest's indices are used for, which bounds how they may be tiled. Needs a nest in normal form.
#ifndef TESSEL_PASSES_TILE_INDICES_H
#define TESSEL_PASSES_TILE_INDICES_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"
#include "passes/tile/shared_loops.h"

typedef struct {
  Exprs nodes; // every node of the nest, operands first
  Exprs all;   // those that vary fastest in memory first
  Exprs written, reduced, scanned;
  Exprs inside;   // cannot go to the grid: scanned, or not shared by all writes
  Exprs whole;    // must be held whole: reduced, with a scan that depends on them
  Exprs single;   // must have tiles of 1: sporadic, or scanned by a step that is not associative
  Exprs windowed; // share a subscript with another index, are read at several offsets, or choose among a few
                  // cases
  Expr *uneven;   // a written index along which a reduction's range changes in length, or NULL
  bool lengthens; // with rising values of `uneven`
  SharedLoops shared_loops;
} Indices;

Indices *indices_of(const Setting *setting, const Nest *nest);

// A scan's step as factor * carry + term, or, where factor is NULL, as reducer(carry, term).
typedef struct {
  Expr *factor, *term;
  Reducer reducer;
} ScanStep;

bool scan_is_associative(Context *context, const Expr *scan, ScanStep *step);

double tensor_typical_bytes(const Setting *setting, const Tensor *tensor);
// Those of `indices` that share a subscript of the read with another, in such a way that many of their points
// meet one element: `i - j` or `Bucket[i,j]`, but not `128 * i + j`.
Exprs tangled_indices(Context *context, const Expr *read, Exprs indices);

#endif
