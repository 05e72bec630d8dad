// The schedule of one kernel, and the text form that schedule files use (docs/research.md).
// Passes are deterministic functions of a nest and its schedule, and no schedule changes a result.
#ifndef TESSEL_IR_NEST_SCHEDULE_H
#define TESSEL_IR_NEST_SCHEDULE_H

#include "ir/loop/program.h"

#define SCHEDULE_VERSION 1

typedef enum {
  WALK_GRID,  // tiles of an output index go to different blocks; where a reduction binds it, they are looped
              // over
  WALK_LOOP,  // one block loops over the tiles
  WALK_WHOLE, // one tile holds the index; a guard checks that unless the extent is constant
} Walk;

typedef struct {
  Expr *index;
  int size;
  Walk walk;
} Tiling;

typedef enum {
  PERSISTENT_NOT,     // one tile to a block
  PERSISTENT_IN_TURN, // each block takes tile after tile, in a fixed order
  PERSISTENT_QUEUED,  // each block takes the next tile that none has taken
} Persistence;

typedef enum {
  KNOB_WARPS,      // that compute; those that only copy come on top
  KNOB_VECTOR,     // consecutive elements to a thread
  KNOB_STAGES,     // buffers for each tile that is copied ahead
  KNOB_RESIDENT,   // blocks that must fit on one multiprocessor
  KNOB_PERSISTENT, // a Persistence
  KNOB_GROUP,      // tiles of the other indices that are visited for each tile of the sweep index
  KNOB_SWAP,       // 1: the sides of dots change places
  KNOB_OVERLAP,    // 1: a loop's last dots run beside the next step's elementwise work
  KNOB_TURNS,      // 1: groups of warps take turns at the dots of a loop
  KNOB_PREFETCH,   // 1: the computing warps make their own copies, and so have all the registers
  KNOB_LAZY,       // 1: a warp rescales a dot's sums only in the steps where one of its factors is not 1
  KNOB_CENTRE,     // 1: polynomial terms are centred on running pivots, to share a loop
  KNOB_FLATTEN,    // 1: dots read copies in their own types: scaled, or with the summed indices as one
  KNOB_OFFSETS,    // 1: a range with two moving ends is walked by the offset from its start
  KNOB_HOIST,      // 1: factors that change only between blocks of a summed index leave a sum over each block
  KNOB_PARTS,      // blocks among which the split index is divided
  KNOB_BLOCKS,     // that share each tile, as a cluster: their warps divide it as those of one block would
  KNOB_MULTICAST,  // blocks, as a cluster, that take neighbouring tiles of the sweep and share their copies
  KNOB_EVICT,      // 1: what is read once from a tensor too large for the cache is the first to leave it
  KNOB_DEFER,      // 1: a tile's result leaves a piece at a time, in the steps of the next tile's loop
  KNOB_BALANCE,    // 1: a first kernel reduces the stretches that lie wholly inside ranges read from memory
  KNOB_PRIVATE,    // elements of a scatter's target that each block sums up in shared memory first
  KNOB_COUNT
} Knob;

// A tensor that is copied before the kernel reads it, with this axis innermost.
typedef struct {
  Tensor *tensor;
  int axis;
} Repack;
typedef VECTOR(Repack) Repacks;

typedef struct {
  VECTOR(Tiling) tilings;
  int knobs[KNOB_COUNT];
  Expr *sweep; // the grid index that consecutive blocks run along, or NULL
  Expr *split; // the reduced or scanned index that is divided into parts, or NULL
  Repacks repacks;
} Schedule;

typedef struct {
  const char *name;
  int low, high;
} KnobInfo;

const KnobInfo *knob_info(Knob knob);
const Tiling *schedule_tiling(const Schedule *schedule, const Expr *index);
// The computing warps among which a tile is divided.
static inline int tile_warps(const Schedule *schedule) {
  return schedule->knobs[KNOB_WARPS] * schedule->knobs[KNOB_BLOCKS];
}
static inline int cluster_blocks(const Schedule *schedule) {
  return schedule->knobs[KNOB_BLOCKS] * schedule->knobs[KNOB_MULTICAST];
}
// One line: `kernel 0 grid i=128 loop j=128 whole d=64 sweep=i warps=8 ...`.
void schedule_print(Text *text, int kernel, const Schedule *schedule);

// What a schedule file fixes of one kernel. The scheduler fills in the rest.
typedef struct {
  const char *index;
  int size;
  Walk walk;
  Place place;
} TilingPin;

typedef struct {
  const char *tensor;
  int axis;
  Place place;
} RepackPin;

typedef struct {
  int kernel;
  VECTOR(TilingPin) tilings;
  VECTOR(RepackPin) repacks;
  int knobs[KNOB_COUNT]; // -1 where open
  const char *sweep, *split;
  Place place;
} Pins;

// A line that is not a kernel's: the fusion plan gives it meaning.
typedef struct {
  VECTOR(const char *) words;
  Place place;
} PlanLine;

typedef struct {
  VECTOR(PlanLine) plan;
  VECTOR(Pins) kernels;
} ScheduleFile;

// Fails with a located message.
ScheduleFile schedule_parse(Context *context, const Source *source);

#endif
