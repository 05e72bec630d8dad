// A nest may read an updated input that it also writes, and then sees the old values. So no element may be
// stored before all its loads. Points that differ in an index are no danger to each other if the read and the
// write have the same subscript for it, as they have for `i` but not for `j` in
//
//   X[i,j] = X[i,j] / sum[k] X[i,k]
//
// Along any other index one block must do all the work, and load first (passes/machine/updates.c).
#ifndef TESSEL_IR_NEST_OVERWRITES_H
#define TESSEL_IR_NEST_OVERWRITES_H

#include "ir/index/algebra.h"
#include "ir/nest/nest.h"

typedef struct {
  Exprs in_one_block; // the written indices along which one point may load what another stores
  Exprs in_one_tile;  // those of them whose loads cannot all be done before a loop of stores
} Overwrites;

Overwrites find_overwrites(Context *context, const Facts *facts, const Nest *nest);
// Whether `reader` reads an updated input that `writer` writes.
bool reads_update_of(Context *context, const Nest *reader, const Nest *writer);

#endif
