// The schedule of one kernel, and the text form that schedule files use (docs/research.md).
// Passes are deterministic functions of a nest and its schedule, and no schedule changes a result.
#ifndef TESSEL_IR_NEST_SCHEDULE_H
#define TESSEL_IR_NEST_SCHEDULE_H

#include "ir/loop/program.h"

#define SCHEDULE_VERSION 2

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
  PERSISTENT_NOT,         // one tile to a block
  PERSISTENT_ROUND_ROBIN, // each block takes tile after tile, in a fixed order
  PERSISTENT_QUEUED,      // each block takes the next tile that none has taken
} Persistence;

// X(constant, type, field, word in the text form, lowest, highest)
#define PARAMETERS(X)                                                                                        \
  X(WARPS, int, warps, "warps", 1, 32)          /* that compute; those that only copy come on top */         \
  X(VECTOR, int, vector, "vector", 1, 32)       /* consecutive elements to a thread */                       \
  X(STAGES, int, stages, "stages", 1, 16)       /* buffers for each tile that is copied ahead */             \
  X(RESIDENT, int, resident, "resident", 1, 32) /* blocks that must fit on one multiprocessor */             \
  X(PERSISTENT, Persistence, persistent, "persistent", 0, PERSISTENT_QUEUED)                                 \
  X(GROUP, int, group, "group", 1, 4096)        /* tiles of the other indices for each tile of the sweep */  \
  X(SWAP, bool, swap, "swap", 0, 1)             /* the sides of dots change places */                        \
  X(OVERLAP, bool, overlap, "overlap", 0, 1)    /* a loop's last dots run beside the next step's work */     \
  X(TURNS, bool, turns, "turns", 0, 1)          /* ping-pong: groups of warps alternate at the dots */       \
  X(PREFETCH, bool, prefetch, "prefetch", 0, 1) /* the computing warps make their own copies */              \
  X(LAZY, bool, lazy, "lazy", 0, 1)             /* a warp rescales a dot's sums only if a factor is not 1 */ \
  X(BLOCKS, int, blocks, "blocks", 1, 8)        /* that share each tile, as a cluster */                     \
  X(MULTICAST, int, multicast, "multicast", 1, 2) /* blocks along the sweep that share their copies */       \
  X(EVICT, bool, evict, "evict", 0, 1)            /* what is read once is the first to leave the cache */    \
  X(DEFER, bool, defer, "defer", 0, 1)            /* a tile's result leaves during the next tile's loop */   \
  X(PRIVATE, int, private_sums, "private", 0, 65536) /* elements of a scatter in shared memory */

typedef struct {
#define X(constant, type, field, word, low, high) type field;
  PARAMETERS(X)
#undef X
} Parameters;

typedef enum {
#define X(constant, type, field, word, low, high) PARAMETER_##constant,
  PARAMETERS(X)
#undef X
      PARAMETER_COUNT
} Parameter;

typedef unsigned ParameterSet;
static inline bool has_parameter(ParameterSet set, Parameter parameter) {
  return set >> parameter & 1;
}

typedef struct {
  const char *name;
  int low, high;
} ParameterInfo;

const ParameterInfo *parameter_info(Parameter parameter);
int parameter_value(const Parameters *parameters, Parameter parameter);
void set_parameter(Parameters *parameters, Parameter parameter, int value);
Parameters lowest_parameters(void);

// What a schedule says of a form (passes/forms/forms.h): NAME=NUMBER, NAME=INDEX or NAME TENSOR=NUMBER.
typedef struct {
  const char *name; // a constant
  int number;
  Expr *index;
  Tensor *tensor;
} FormUse;
typedef VECTOR(FormUse) FormUses;

typedef struct {
  FormUses forms; // that gave its nest; no later pass reads them
  VECTOR(Tiling) tilings;
  Expr *sweep; // the grid index that consecutive blocks run along, or NULL
  Parameters with;
} Schedule;

// NULL if there is none of this name.
const FormUse *form_use(FormUses uses, const char *name);
const Tiling *schedule_tiling(const Schedule *schedule, const Expr *index);
// The computing warps among which a tile is divided.
static inline int tile_warps(const Schedule *schedule) {
  return schedule->with.warps * schedule->with.blocks;
}
static inline int cluster_blocks(const Schedule *schedule) {
  return schedule->with.blocks * schedule->with.multicast;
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

// As a FormUse. Only the form knows what its value must be.
typedef struct {
  const char *name, *value;
  const char *tensor; // or NULL
  Place place;
} FormPin;

typedef struct {
  int kernel;
  VECTOR(FormPin) forms;
  VECTOR(TilingPin) tilings;
  const char *sweep;
  Parameters with;
  ParameterSet given;
  Place place;
} Pins;

// The last of this name, or NULL. `pins` may be NULL.
const FormPin *form_pin(const Pins *pins, const char *name);
// Fails unless its value is a whole number in this range.
int pinned_number(Context *context, const FormPin *pin, int low, int high);

// A line that is not a kernel's: the fusion plan gives it meaning.
typedef struct {
  VECTOR(const char *) words;
  Place place;
} PlanLine;

typedef struct {
  int version;
  VECTOR(PlanLine) plan;
  VECTOR(Pins) kernels;
} ScheduleFile;

// The forms that are listed as NAME TENSOR=NUMBER; NULL after the last.
typedef const char *(*FormNames)(int number);

// Fails with a located message.
ScheduleFile schedule_parse(Context *context, const Source *source, FormNames form_name);

#endif
