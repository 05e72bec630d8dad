// What the host must do to run a compiled op, in expressions that it can evaluate: those made of sizes,
// strides, addresses, the processor count and a launch's step. codegen/ turns this into a module's plan.
#ifndef TESSEL_IR_TILE_LAUNCH_H
#define TESSEL_IR_TILE_LAUNCH_H

#include "ir/loop/program.h"

#define MAX_BOX_RANK 5

// A tiled tensor map, innermost axis first. Out of range reads give zeros.
typedef struct {
  int rank;
  Expr *extents[MAX_BOX_RANK]; // at least 1
  Expr *strides[MAX_BOX_RANK]; // in bytes; the first is unused
  int box[MAX_BOX_RANK];
  int element_bytes;
  int swizzle_bytes; // 0, 32, 64 or 128
  int margin_axis;   // if not 0, it starts before its tensor by the whole length of this axis (cutoff.h)
} TensorMap;

typedef enum {
  ARGUMENT_POINTER,    // to `tensor`
  ARGUMENT_INTEGER,    // `value`, as 64 bits
  ARGUMENT_SCALAR,     // `tensor`, rounded to its type, as 64 bits: a double or an integer
  ARGUMENT_TENSOR_MAP, // `map` over `tensor`, 128 bytes by value
} ArgumentKind;

typedef struct {
  ArgumentKind kind;
  Tensor *tensor;
  Expr *value;
  TensorMap *map;
} Argument;

typedef struct {
  const char *name;
  const char *ptx; // a whole PTX module that holds this one entry
  int threads, shared_bytes;
  int cluster;   // blocks to a cluster, which the entry itself declares; 1 for none
  Expr *blocks;  // along x; the launch is skipped if there are none
  Expr *step;    // if set, an index: launch once for each of its values, in rising order
  Tensor *queue; // if set, workspace that counts the tiles taken; empty where each has a block of its own
  // It may start while the launch before it runs, and waits for that one before it touches memory.
  bool starts_early;
  bool invites_next; // to do so as soon as all its own blocks have started
  VECTOR(Argument) arguments;
  bool serves_list; // it takes them from a table with a row for each item,
  int rows;         // which holds this many
  // Set to zero bytes first. An output here is dense, which the guard sees to; an intermediate fills its
  // buffer.
  Tensors zeroed;
} Launch;

// Room in the workspace, aligned to 256 bytes, that intermediate tensors take in turn.
typedef struct {
  Tensors tenants;
  Expr *bytes;
} Buffer;

typedef struct {
  Exprs guard; // all must hold
  VECTOR(Buffer) workspace;
  VECTOR(Launch *) launches;
} Variant;

// The code for one target and one set of typical sizes. The first variant whose guard holds runs.
typedef struct {
  const Program *rewritten; // whose passes may have added requirements, the same in every build; or NULL
  const char *arch;
  int64_t *typical;           // one for each of the program's sizes
  VECTOR(Variant *) variants; // the last has no guard
} Build;

#endif
