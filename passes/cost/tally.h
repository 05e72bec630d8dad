// What the parts of count.h share.
#ifndef TESSEL_PASSES_COST_TALLY_H
#define TESSEL_PASSES_COST_TALLY_H

#include "passes/cost/flow.h"
#include "passes/cost/work.h"

// liveness.c
// Only `context` needs to be set. A value is any pointer.
typedef struct {
  Context *context;
  VECTOR(double) registers; // that are in use after each statement so far
  Table lives;
  VECTOR(struct Life *) all;
} Liveness;

// Each statement says what it reads, then what it writes, and then ends.
void value_read(Liveness *liveness, const void *value, double registers);
void value_written(Liveness *liveness, const void *value, double registers);
// `own` registers hold something until the next statement only.
void statement_ended(Liveness *liveness, double own);
// `start` is the count of `registers` when the loop's body began.
void loop_ended(Liveness *liveness, int start);
double most_live(const Liveness *liveness);

// pattern.c
typedef struct {
  double elements;     // distinct ones, of a thread
  double instructions; // of a thread
  double vector_bytes; // that one of those moves
  double lines;        // of the cache, that one instruction of a warp touches
  double sectors;      // likewise
  double tile_bytes;   // that the tile touches within the tensor, in whole sectors
  double first_byte;   // of the first element
  bool is_gather;
} Pattern;

// `layout` is NULL for TMA. A load may take whole vectors of which it needs only part.
Pattern probe_access(Flow *flow, Expr *access, const Layout *layout, bool is_load);

typedef struct {
  Expr *read;
  const Layout *layout;
  Pattern pattern;
} Load;

// One block of statements. What it has loaded stays in registers for the blocks inside it.
typedef struct Region {
  struct Region *outer;
  double runs;
  Work *work;
  int statements;
  VECTOR(Load) loads;
  double waits[3];      // of the loads since its warps last met: for the cache, for memory, for an address
  double loading_words; // of those
} Region;

typedef struct {
  Context *context;
  const Kernel *kernel;
  Features *features;
  Flow flow;
  Liveness liveness;
  Region *region;
  void *visit;          // stands for this visit to a statement; a rotated loop has some twice
  Table seen;           // for each node, the visit that last counted it
  Table loaded;         // the tensors that the tile has read
  Block flights;        // the dots that are running
  double between_total; // instructions between dots, of which `overlapped` is a share
  Table draws;          // the region that last made each
} Tally;

// The registers of a layout that hold distinct values of `e`.
double values_held(const Layout *layout, const Expr *e);
// Adds what a statement of the region does each time that it runs.
void count_work(Tally *tally, Work work);

// transfers.c
void count_load(Tally *tally, Expr *read, const Layout *layout);
// The region's warps wait here for the loads that they have issued.
void await_loads(Tally *tally);
void count_shared_access(Tally *tally, const Expr *read, const Layout *layout);
void count_copy(Tally *tally, const Statement *s);
void count_store(Tally *tally, const Statement *s);

#endif
