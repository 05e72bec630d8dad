// Tile IR and machine IR: one structure with two verifiers.
//
// A kernel is a tree of statements over tiles. A tile is a small array whose axes are lanes: indices with
// constant extents. Expressions read it as `name[lanes]`, broadcast by naming fewer lanes, and read memory
// directly, with zeros out of range. Tiles are variables, which loops update in place.
//
// Tile IR says nothing of threads. Machine IR adds a layout or a place in shared memory for each tile, a unit
// for each dot, and the statements from COPY on.
#ifndef TESSEL_IR_TILE_TILE_H
#define TESSEL_IR_TILE_TILE_H

#include "ir/nest/memory.h"
#include "ir/nest/schedule.h"
#include "ir/tile/launch.h"
#include "ir/tile/layout.h"
#include "target/target.h"

typedef struct Statement Statement;
typedef VECTOR(Statement *) Block;
typedef struct Ring Ring;

typedef struct {
  Tensor tensor; // first, so that a read leads back to its tile
  Exprs axes;
  Expr *read;
  bool steers; // decides loop bounds, so each warp works it out alone

  Layout *layout; // in registers, or else
  SharedLayout *shared;
  bool packed; // computed in its layout, then kept as the fragments that the tensor cores take
  Ring *ring;
  int offset; // in shared memory, of the first stage
} Tile;
typedef VECTOR(Tile *) Tiles;

// Stages of some tiles, which the copying warps fill and the computing warps drain, in order.
struct Ring {
  int number, stages;
  bool uses_tma;     // else every copying thread takes part
  bool is_multicast; // the blocks of a cluster need the same data, so they take turns to fetch it for all
  int offset;        // of a full and an empty barrier for each stage
};

// X(constant, word in the text form)
#define STATEMENT_KINDS(X)                                                                                   \
  X(STATEMENT_BIND, "bind")     /* index = value, the same for all lanes */                                  \
  X(STATEMENT_ASSIGN, "assign") /* target = value */                                                         \
  X(STATEMENT_REDUCE,                                                                                        \
    "reduce")               /* target = the reducer over `axes` of value, and target if it accumulates */    \
  X(STATEMENT_JOIN, "join") /* completes the deferred reductions into target */                              \
  X(STATEMENT_SCAN,                                                                                          \
    "scan")               /* target = other * previous + value, or reducer(previous, value), along index */  \
  X(STATEMENT_DOT, "dot") /* target = the sum over index of value * other, and target if it accumulates */   \
  X(STATEMENT_STORE, "store")     /* the read `other` becomes value, or adds it, where condition holds */    \
  X(STATEMENT_LOOP, "loop")       /* body, for index from value up to other */                               \
  X(STATEMENT_IF, "if")           /* body, if condition, which is the same for all lanes */                  \
  X(STATEMENT_TILES, "tiles")     /* body, for each index below value that falls to this block */            \
  X(STATEMENT_COPY, "copy")       /* fills the next stage of ring with the assignments in body */            \
  X(STATEMENT_ACQUIRE, "acquire") /* waits for the next stage of ring */                                     \
  X(STATEMENT_RELEASE,                                                                                       \
    "release")              /* gives the oldest stage back; if deferred, only when over `count` are held */  \
  X(STATEMENT_SEND, "send") /* the next piece of the deferred store, if any is left */                       \
  X(STATEMENT_FLUSH, "flush") /* all that are left; the end of the kernel does so too */                     \
  X(STATEMENT_WAIT, "wait")   /* until at most `count` dots are in flight, which completes `tiles` */        \
  X(STATEMENT_TAKE_TURN, "take_turn") /* waits until the group of warps before this one has passed it on */  \
  X(STATEMENT_PASS_TURN, "pass_turn") /* to the next group, in a circle */                                   \
  X(STATEMENT_BARRIER, "barrier")     /* orders shared memory among the computing warps */

typedef enum {
#define X(constant, word) constant,
  STATEMENT_KINDS(X)
#undef X
} StatementKind;

typedef enum { UNIT_FMA, UNIT_MMA, UNIT_WGMMA } DotUnit;

// The axes of a dot, each list with the fastest first, and how the warps divide them.
typedef struct {
  Exprs rows, columns, batch;
  DotUnit unit;
  int row_ways, column_ways; // of warps; of groups of warps for wgmma
  // If not 0, the unit sums at most this many terms, in registers of their own. Each such partial sum
  // is then promoted: added to the target by ordinary arithmetic.
  int run;
} DotShape;

struct Statement {
  StatementKind kind;
  Place place;
  Tile *target;
  Expr *index, *value, *other, *condition;
  Exprs axes;
  Reducer reducer;
  bool accumulates;
  // Of a reduction: each thread keeps its own share until a JOIN. Of a store: later SENDs and FLUSHes do it.
  bool deferred;
  bool narrows;  // of a dot: its operands suit the tensor cores; of a store: its private sums have 32 bits
  bool backward; // of a scan
  Expr *decay;   // of a dot that promotes: what the target is multiplied by first, or NULL
  Expr *weight;  // of a dot that promotes: what each partial sum is multiplied by, or NULL
  Tile *carry;   // of a scan: `previous` at the start, and the last value afterwards
  DotShape dot;
  Block body;

  Layout *layout; // in which the expressions are evaluated
  bool repeats;   // may run more than once in a block
  Ring *ring;
  int count; // of a store through TMA, its buffers for each warp; of one that adds, its private sums
  Tiles tiles;
  Tile *scratch;       // shared memory of the statement's own
  SharedLayout *boxes; // of a transfer by TMA: the first `box_rank` runs go at once
  int box_rank;
};

typedef struct {
  const char *name;
  const char *last_pass; // of the table of kernel passes; NULL before the first
  Type float_type;
  bool coarse; // tanh and sigmoid may be approximate
  Memory *memory;
  const Target *target;
  const Schedule *schedule;
  Expr *step;  // of a loop of launches, or NULL
  Exprs lanes; // those that vary fastest in memory first
  Exprs windowed;
  Tensors streamed; // whose data should be the first to leave the cache
  Tiles tiles;
  Block body; // one TILES statement

  Block copier; // what the copying warps run, if there are any
  VECTOR(Ring *) rings;
  int copy_warps, shared_bytes;
  int compute_registers, copy_registers; // for each thread after the handover; 0 for none
} Kernel;

#define BARRIER_BYTES 8
// Of a scratch, in which one warp trades the bytes of four words.
#define TRADE_BYTES 512
// The end of shared memory, through which the warps of a block learn its next tile from the queue.
#define QUEUE_BYTES 32

// A loop of launches has no chance to reset the queue, so its blocks take their tiles in turn.
static inline bool kernel_has_queue(const Kernel *kernel) {
  return kernel->schedule->knobs[KNOB_PERSISTENT] == PERSISTENT_QUEUED && !kernel->step;
}

// The warps that fill the rings.
static inline int filling_warps(const Kernel *kernel) {
  return kernel->copy_warps ? kernel->copy_warps : kernel->schedule->knobs[KNOB_WARPS];
}

// Whether it is a store whose block sums up in its scratch first, and the bytes of each such sum.
static inline bool has_private_sums(const Statement *s) {
  return s->kind == STATEMENT_STORE && s->accumulates && s->scratch;
}
static inline int private_sum_bytes(const Statement *s) {
  return s->narrows ? 4 : type_bits(s->other->tensor->type) / 8;
}

// A wgmma dot that promotes takes its sums in one slice, or in two where partial sums of all its registers
// would not fit beside the totals. `rows` counts those of every batch.
int dot_slices(const DotShape *dot, int rows, int columns, Type sum_type);

bool is_streamed(const Kernel *kernel, const Tensor *tensor);

const char *statement_word(StatementKind kind);

Tile *tile_create(Context *context, Kernel *kernel, const char *name, Type type, Exprs axes);
// The tile that an expression reads, if it is just that; else NULL.
Tile *tile_read_by(const Expr *e);
// Shared memory with no structure, for one statement's own use.
Tile *scratch_create(Context *context, Kernel *kernel, int bytes, int swizzle_bytes);
// Whether a packed tile is computed in a layout from which lanes must trade parts of their words.
bool needs_trade(const Tile *tile);
int tile_bytes(const Tile *tile);
// Of a tile in shared memory: what its address must be a multiple of, and the distance between its stages.
int tile_alignment(const Tile *tile);
int tile_stage_bytes(const Tile *tile);
bool statement_has_operands(const Statement *s);
// Checks the statement's operands, and appends a copy of it.
Statement *block_add(Context *context, Block *block, Statement statement);

// The kernel's lanes that are free in `e`, or in `e` or among `more`, in the kernel's order.
Exprs lanes_of(Context *context, const Kernel *kernel, const Expr *e);
Exprs lanes_with(Context *context, const Kernel *kernel, const Expr *e, Exprs more);
// The lanes over which a statement evaluates its expressions.
Exprs statement_lanes(Context *context, const Kernel *kernel, const Statement *statement);
// The distinct reads, of tiles and of memory, in the statement's own expressions.
Exprs statement_reads(Context *context, const Statement *statement);
// Whether the statement, or one inside it, reads or writes the tile.
bool statement_touches(Context *context, const Statement *statement, const Tile *tile);
// Of a reduction, join or scan: whether it runs along the axis, and whether its warps lie in several blocks.
bool combines_along(const Statement *s, const Expr *axis);
bool spans_blocks(const Kernel *kernel, const Statement *s);
// Whether the store could happen later: it goes by TMA or from a tile of its own in shared memory, to a place
// that no tile decides.
bool may_defer_store(Context *context, const Statement *store);
bool reads_tiles(Context *context, Expr *e);
// Every statement, each before those inside it.
Block all_statements(Context *context, Block block);
bool block_holds(Block block, StatementKind kind);

bool is_zero(const Expr *e);
// For a value that is a read of memory, perhaps widened, perhaps zero under a condition: that read; else
// NULL.
Expr *plain_read(Expr *value);

void kernel_print(Text *text, const Kernel *kernel);
// Both report a broken invariant as a bug.
void verify_tile_ir(Context *context, const Kernel *kernel);
void verify_machine_ir(Context *context, const Kernel *kernel);
// Reports one as the user's error, at the statement's place.
void verify_parsed_ir(Context *context, const Kernel *kernel, bool is_machine);

#endif
