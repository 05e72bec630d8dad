// The work that a program needs, whatever the plan: each piece once, at only those points that reach a result
// through the conditions on the way. Counts are at the typical sizes, and err low (see ir/loop/count.h).
#ifndef TESSEL_PASSES_FUSE_FLOOR_H
#define TESSEL_PASSES_FUSE_FLOOR_H

#include "passes/fuse/pieces.h"

#define FLOAT_MACS 128 // of one multiprocessor in one cycle, without tensor cores

typedef struct {
  Expr *read;
  double bytes;
} Reading;

typedef struct {
  double tensor_us, thread_us; // at the peak rates of the tensor cores, and of the other units
  double operations;           // a multiply-add is two
  double dense_operations;     // the same, if no condition left any point out
  bool gathers;                // a factor of its contraction is gathered
  VECTOR(Reading) readings;
  double updated_bytes; // of a tenant: what it must write
} PieceWork;

typedef struct {
  PieceWork *pieces;     // by their numbers
  double argument_bytes; // each element that is needed, once
} NeededWork;

NeededWork count_needed_work(Counter *counter, const PieceGraph *graph, const Target *target);

#endif
