// Tile IR and machine IR: one structure with two verifiers.
//
// A kernel is a tree of statements over tiles. A tile is a small array whose axes are indices with
// constant extents. Expressions read it as `name[axes]`, broadcast by naming fewer axes, and read memory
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
  bool is_control; // it decides loop bounds, so each warp works it out alone

  Layout *layout; // in registers, or else
  SharedLayout *shared;
  bool packed;     // computed in its layout, then kept as the fragments that the tensor cores take
  bool holds_bits; // it takes a test of a `random` (bundles.h), with the bools of 32 registers in one
  Ring *ring;
  int offset; // in shared memory, of the first stage
} Tile;
typedef VECTOR(Tile *) Tiles;

// Stages of some tiles, which the copying warps fill and the computing warps drain, in order.
struct Ring {
  int number, stages;
  bool uses_tma;     // else every copying thread takes part
  bool is_multicast; // the blocks of a cluster need the same data, so they fetch it for all, round robin
  int offset;        // of a full and an empty barrier for each stage
};

// X(constant, word in the text form). The structs below say what those with operands do.
#define STATEMENT_KINDS(X)                                                                                   \
  X(STATEMENT_BIND, "bind")                                                                                  \
  X(STATEMENT_ASSIGN, "assign")                                                                              \
  X(STATEMENT_REDUCE, "reduce")                                                                              \
  X(STATEMENT_JOIN, "join")                                                                                  \
  X(STATEMENT_SCAN, "scan")                                                                                  \
  X(STATEMENT_SORT, "sort")                                                                                  \
  X(STATEMENT_SIEVE, "sieve")                                                                                \
  X(STATEMENT_COUNTING_SORT, "counting_sort")                                                                \
  X(STATEMENT_DOT, "dot")                                                                                    \
  X(STATEMENT_STORE, "store")                                                                                \
  X(STATEMENT_LOOP, "loop")                                                                                  \
  X(STATEMENT_IF, "if")                                                                                      \
  X(STATEMENT_TILES, "tiles")                                                                                \
  X(STATEMENT_COPY, "copy")       /* fills the next stage of a ring, by the assignments in its body */       \
  X(STATEMENT_ACQUIRE, "acquire") /* waits for the next stage of a ring */                                   \
  X(STATEMENT_RELEASE, "release")                                                                            \
  X(STATEMENT_WAIT, "wait")                                                                                  \
  X(STATEMENT_SEND, "send")                     /* the next portion of the deferred store, if any is left */ \
  X(STATEMENT_FLUSH, "flush")                   /* all that are left; the end of the kernel does so too */   \
  X(STATEMENT_PING_PONG_WAIT, "ping_pong_wait") /* for the signal of the group of warps before this one */   \
  X(STATEMENT_PING_PONG_SIGNAL, "ping_pong_signal") /* to the next group, in a circle */                     \
  X(STATEMENT_BARRIER, "barrier")                   /* orders shared memory among the computing warps */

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

// How TMA moves a tile: the first `rank` runs of the layout go at once.
typedef struct {
  SharedLayout *layout;
  int rank;
} Boxes;

// index = value, which is the same for the whole tile. It holds to the end of the block.
typedef struct {
  Expr *index, *value;
} BindStatement;

// target = value
typedef struct {
  Expr *value;
  Boxes *boxes; // if TMA does it
  bool is_lazy; // it has a rescaling_factor, and a warp whose factors are all 1 skips it
} AssignStatement;

// target = the reducer of `term` over `axes`
typedef struct {
  Expr *term;
  Exprs axes;
  Reducer reducer;
  bool accumulates; // the target's old value is one more term
  bool deferred;    // each thread keeps its own share until a JOIN
} ReduceStatement;

// Completes the deferred reductions into the target.
typedef struct {
  Exprs axes;
  Reducer reducer;
} JoinStatement;

// Along `axis`, target = factor * previous + term; with no factor, reducer(previous, term).
typedef struct {
  Expr *axis, *term, *factor;
  Reducer reducer;
  bool backward;
  Tile *carry; // `previous` at the start, and the last value afterwards
} ScanStatement;

// Of the two parts of a key (selection.h); each has 32 or 64.
typedef struct {
  int order, position;
  bool is_float; // the order
} KeyBits;

// A SORT takes the terms of each row that pass the condition. Along the axis of their ranks, the target gets
// the largest orders, and the second target their positions, or -1 where the terms run out.
// A SIEVE takes such terms in each step of a loop, and keeps in its target the candidates: all that may be
// among the largest. A SORT then takes those, and has no terms of its own.
typedef struct {
  Exprs axes;  // of the terms
  Expr *along; // the one of them that a row runs along, or NULL
  Expr *order, *position, *condition;
  Expr *wanted; // so many ranks are read: at least 1, and few enough that pruning makes room
  KeyBits bits;
  Tile *candidates; // that a SORT takes, or NULL
  int capacity;     // for the candidates of a row
} SelectStatement;

// Each target gets one of the results at all points of `along`, in falling and stable order.
typedef struct {
  Expr *along, *order; // from 0 up to `bins`
  Expr *results[2];    // the second may be NULL
  int bins;
} CountingSortStatement;

// target = the sum over the axis `depth` of operands[0] * operands[1]
typedef struct {
  Expr *operands[2]; // reads of tiles: the first has the rows, and the second the columns
  Expr *depth;
  DotShape shape;
  bool accumulates;        // the target's old value is one more term
  bool suits_tensor_cores; // by the types of its operands
  Expr *weight;            // if it promotes: what each partial sum is multiplied by, or NULL
  Expr *decay;             // if it promotes: what the target is multiplied by first, or NULL
  Expr *used_rows;         // if set, an index: no store needs the later rows of its one axis of rows
} DotStatement;

// destination = value, at the points of `axes` where the condition holds
typedef struct {
  Expr *destination; // a read of memory
  Expr *value, *condition;
  Exprs axes;
  bool adds;            // to what is there, atomically
  bool keeps_largest;   // of the two, in place of their sum; they are unsigned
  bool saturates;       // its sums of i32 may overflow. No term is negative
  bool deferred;        // later SENDs and FLUSHes do it
  Boxes *boxes;         // if TMA does it
  bool by_lanes;        // in place of TMA, the lanes of each warp take its boxes from the scratch to memory
  int box_buffers;      // in the scratch, for each warp
  int private_sums;     // so many of the first elements are summed up in the scratch
  int fixed_subscripts; // if not 0, those are the first of a window: the elements that share so many
                        // subscripts, which are the same for the whole tile. It is summed up for each tile
                        // anew
  bool has_tags;        // they are not the first, but whichever come first; a tag tells each
  bool has_short_sums;  // those sums are of integers, and cannot overflow 32 bits
} StoreStatement;

// The body, for first <= index < end.
typedef struct {
  Expr *index, *first, *end;
  bool is_serial; // its steps are those of a recurrence, so nothing hides the wait for what one loads
} LoopStatement;

// The body, if the condition holds. That is the same for the whole tile.
typedef struct {
  Expr *condition;
  // Or NULL. It ends the body of a loop, and also fails at all the later steps before this one.
  Expr *resumption;
} IfStatement;

// The body, for each index below `count` that falls to this block.
typedef struct {
  Expr *index, *count;
} TilesStatement;

typedef struct {
  Ring *ring;
} RingStatement;

// Gives the current stage of a ring back.
typedef struct {
  Ring *ring;
  bool is_late;       // it gives back the stage that an earlier release has held, if any
  bool holds_current; // for the next late release
} ReleaseStatement;

// Waits until at most so many dots are in flight.
typedef struct {
  int in_flight;
  Tiles completed; // the targets of the others
} WaitStatement;

struct Statement {
  StatementKind kind;
  Place place;
  Tile *target;        // the tile that it writes; NULL unless its kind is from ASSIGN to DOT
  Tile *second_target; // of a sort or a counting sort, or NULL
  Block body;          // empty unless it is a loop, if, tiles or copy

  Layout *layout; // in which its expressions are evaluated
  Tile *scratch;  // shared memory of its own
  bool repeats;   // may run more than once in a block

  union { // only the member for its kind may be read
    BindStatement bind;
    AssignStatement assign;
    ReduceStatement reduce;
    JoinStatement join;
    ScanStatement scan;
    SelectStatement select;
    CountingSortStatement counting_sort;
    DotStatement dot;
    StoreStatement store;
    LoopStatement loop;
    IfStatement branch;
    TilesStatement tiles;
    RingStatement copy, acquire;
    ReleaseStatement release;
    WaitStatement wait;
  };
};

typedef struct {
  const char *name;
  const char *last_pass; // of the table of kernel passes; NULL before the first
  Type float_type;
  bool coarse; // tanh and sigmoid may be approximate
  Memory *memory;
  const Target *target;
  const Schedule *schedule;
  Expr *step; // of a loop of launches, or NULL
  Exprs axes; // those that vary fastest in memory first
  Exprs windowed;
  Table origins; // for each axis, and each symbol that numbers tiles, the index of the nest; not kept in text
  Tensors streamed; // whose data should be the first to leave the cache
  Tiles tiles;
  Block body; // one TILES statement

  Block copier; // what the copying warps run, if there are any
  VECTOR(Ring *) rings;
  int table_bytes; // of shared memory, just before the queue's: see lookups.h
  int copy_warps, shared_bytes;
  int compute_registers, copy_registers; // for each thread after the handover; 0 for none
} Kernel;

#define BARRIER_BYTES 8
// Of a scratch, in which one warp trades the bytes of four words.
#define TRADE_BYTES 512
// The end of shared memory, through which the warps of a block learn its next tile from the queue.
#define QUEUE_BYTES 32

// A loop of launches has no chance to reset the queue, so its blocks take their tiles round robin.
static inline bool kernel_has_queue(const Kernel *kernel) {
  return kernel->schedule->with.persistent == PERSISTENT_QUEUED && !kernel->step;
}

// The warps that fill the rings.
static inline int filling_warps(const Kernel *kernel) {
  return kernel->copy_warps ? kernel->copy_warps : kernel->schedule->with.warps;
}

// Only such a dot runs on after its statement, until a WAIT.
static inline bool is_wgmma(const Statement *s) {
  return s->kind == STATEMENT_DOT && s->dot.shape.unit == UNIT_WGMMA;
}

static inline bool is_selecting(const Statement *s) {
  return s->kind == STATEMENT_SORT || s->kind == STATEMENT_SIEVE || s->kind == STATEMENT_COUNTING_SORT;
}

// Whether it is a store whose block sums up in its scratch first, and the bytes of each such sum.
static inline bool has_private_sums(const Statement *s) {
  return s->kind == STATEMENT_STORE && s->store.adds && s->scratch;
}
static inline Type private_sum_type(const Statement *s) {
  return s->store.has_short_sums ? TYPE_I32
         : s->store.saturates    ? TYPE_I64
                                 : s->store.destination->tensor->type;
}
static inline int private_sum_bytes(const Statement *s) {
  return type_bits(private_sum_type(s)) / 8;
}
#define TAG_BYTES 4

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

// Where a statement keeps its expressions, for walkers that treat all kinds alike. None of them is NULL. A
// store's destination is among them; an index that it binds, or an axis that it runs along, is not.
typedef struct {
  Expr **items[4];
  int count;
} Slots;
Slots statement_expressions(const Statement *s);
// These give NULL for a statement that has no such thing.
Expr *statement_bound_index(const Statement *s);
Ring *statement_ring(const Statement *s);
const Boxes *statement_boxes(const Statement *s);
// For an assignment to shared memory, the plain_read of its value.
Expr *copied_read(const Statement *s);
// For an assignment that multiplies its target by a tile, both of floats in registers: that tile.
Tile *rescaling_factor(const Statement *s);

bool statement_has_operands(const Statement *s);
// Checks the statement's operands, and appends a copy of it.
Statement *block_add(Context *context, Block *block, Statement statement);

// The kernel's axes that are free in `e`, or in `e` or among `more`, in the kernel's order.
Exprs free_axes(Context *context, const Kernel *kernel, const Expr *e);
Exprs free_axes_with(Context *context, const Kernel *kernel, const Expr *e, Exprs more);
// The axes over which a statement evaluates its expressions.
Exprs statement_axes(Context *context, const Kernel *kernel, const Statement *statement);
// The distinct reads, of tiles and of memory, in the statement's own expressions. A destination is no read.
Exprs statement_reads(Context *context, const Statement *statement);
// Whether the statement, or one inside it, reads or writes the tile.
bool statement_touches(Context *context, const Statement *statement, const Tile *tile);
// Whether threads combine their values in it: a scan, a join, or a reduction that is not deferred.
bool combines_threads(const Statement *s);
// Of machine IR: whether one statement alone reads the tensor, in a layout where no two threads hold one
// point.
bool is_loaded_by_one_thread(Context *context, const Kernel *kernel, const Tensor *tensor);
// Of a reduction, join, scan or selection: whether it runs along the axis, and whether its warps lie in
// several blocks.
bool combines_along(const Statement *s, const Expr *axis);
int combined_ways(const Statement *s, Holder holder); // so many lanes or warps take part in each result
bool spans_blocks(const Kernel *kernel, const Statement *s);
// Whether the store could happen later: it goes by TMA or from a tile of its own in shared memory, to a place
// that no tile decides.
bool may_defer_store(Context *context, const Statement *store);
bool reads_tiles(Context *context, Expr *e);
// Every statement, each before those inside it.
Block all_statements(Context *context, Block block);
bool block_holds(Block block, StatementKind kind);

bool is_zero(const Expr *e);
// A subscript that lies outside its axis unless the guard holds, so that nothing is loaded.
Expr *guarded_subscript(Context *context, Expr *guard, Expr *subscript);
// Its two parts. Any other subscript has the guard NULL, and is its own.
Expr *subscript_guard(const Expr *subscript);
Expr *unguarded_subscript(Expr *subscript);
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
