// What the parts of the code generator share.
//
// An expression is evaluated in a frame, once for each register of the frame's layout. Integers are kept as a
// run-time base plus a constant, and equal instructions are made only once. So the registers of one vector
// end up with the same base and the same bounds test, and that is how vectors are found.
#ifndef TESSEL_CODEGEN_GENERATOR_H
#define TESSEL_CODEGEN_GENERATOR_H

#include "codegen/kernel.h"
#include "codegen/scalar.h"

enum { WORD_BITS = 32 };

// A float or bool is its `base`. An integer is base + offset, where a NULL base is 0.
typedef struct {
  LLVMValueRef base;
  int64_t offset;
  int64_t multiple; // a power of two that divides the base
  int64_t limit;    // if not 0, 0 <= base < limit
  bool wide;        // 64 bits, not 32
} Scalar;

typedef struct {
  LLVMValueRef next, phase, current; // variables: the stage to take next, its parity, the stage in use
  LLVMValueRef previous, is_held;    // for a deferred release
} RingState;

typedef struct {
  struct Numbered *entries;
  int count, capacity, generation;
} Numbering;

typedef struct DeferredStore DeferredStore;

typedef struct {
  Context *context;
  Emitter *emitter;
  LLVMBuilderRef builder;
  const Kernel *kernel;
  Launch *launch;
  LLVMBasicBlockRef entry;            // takes variables and arguments
  VECTOR(LLVMValueRef) placeholders;  // one for each of the launch's arguments
  LLVMValueRef own_block, own_blocks; // and for those two, in a kernel that serves a list
  Table arguments, bindings, registers, maps, rounds;
  Table partial_sums; // for each tile, those of its dot in flight
  VECTOR(struct KeptTable *) tables;
  Numbering numbering;
  RingState *rings, *fillings; // a role that does both is further on in filling than in reading
  Scalar lane, warp;           // the warp counts from the first of its role, through all the blocks of a tile
  Scalar shared;               // the address of shared memory
  DeferredStore *deferred;     // where a deferred store waits, if there is one
  LLVMValueRef has_met;        // a variable: whether the cluster's other blocks are known to be ready
  LLVMValueRef evict_first;    // a cache policy, once one is needed
  int warps;                   // of the role being generated, in one block
  int blocks;                  // that share a tile
  int bit_selects;             // how many have been made; see bit_tiles.c
  bool has_dots, has_wgmma;
  bool leads; // the role runs ahead of any other
} Generator;

typedef struct Frame {
  Generator *generator;
  const Layout *layout;
  int count;
  Table values, low_words;
  Table shifts;              // a Scalar to add to an axis, where the layout covers only a portion of it
  const struct Frame *outer; // inside a branch, the frame whose values were found before it
} Frame;

// values.c: numbered instructions, and integer arithmetic
// Call where earlier instructions may no longer dominate.
void forget_values(Generator *generator);
// The place that remembers the result of an operation on these operands; NULL in it if there is none yet.
// It is valid until the next call.
void **remembered(Generator *generator, int64_t operation, const void *a, const void *b, const void *c);
LLVMValueRef word_constant(const Generator *generator, int64_t value);
LLVMValueRef numbered_binary(Generator *generator, LLVMOpcode opcode, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef numbered_select(Generator *generator, LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b);
// (high:low << count) >> 32, for words.
LLVMValueRef numbered_funnel(Generator *generator, LLVMValueRef high, LLVMValueRef low, LLVMValueRef count);
LLVMValueRef numbered_operation(Generator *generator, Op op, Kind kind, LLVMValueRef *operands, int count,
                                Hints hints);
// Of one float, or of two, with no hints.
LLVMValueRef numbered_float(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b);
Scalar scalar_constant(int64_t value);
Scalar scalar_of(const Generator *generator, LLVMValueRef value);
LLVMValueRef scalar_value(Generator *generator, Scalar a);
Scalar scalar_resized(Generator *generator, Scalar a, bool wide);
Scalar scalar_add(Generator *generator, Scalar a, Scalar b);
Scalar scalar_scaled(Generator *generator, Scalar a, int64_t factor);
Scalar scalar_multiply(Generator *generator, Scalar a, Scalar b);
// For a positive divisor that is a power of two, or any if `a` has a limit.
Scalar scalar_divide(Generator *generator, Scalar a, int64_t divisor);
Scalar scalar_modulo(Generator *generator, Scalar a, int64_t divisor);
LLVMValueRef scalar_is_negative(Generator *generator, Scalar a);
// (number / step) % size
Scalar scalar_digit(Generator *generator, Scalar number, int step, int size);

// control.c: variables, branches, arguments and inline PTX
LLVMValueRef new_variable(Generator *generator, LLVMTypeRef type, LLVMValueRef initial);
LLVMValueRef variable_value(Generator *generator, LLVMValueRef variable);
void bind_index(Generator *generator, const Expr *index, Scalar value);
// Starts code that runs only if the condition holds, up to end_if.
LLVMBasicBlockRef begin_if(Generator *generator, LLVMValueRef condition);
void end_if(Generator *generator, LLVMBasicBlockRef after);
typedef struct {
  LLVMValueRef variable, counter;
  LLVMBasicBlockRef test, after;
} Loop;
Loop begin_loop(Generator *generator, LLVMValueRef first, LLVMValueRef end);
void end_loop(Generator *generator, Loop loop, LLVMValueRef step);
// A loop with no counter, which ends where `loop_while` finds its condition false.
Loop begin_while(Generator *generator);
void loop_while(Generator *generator, Loop *loop, LLVMValueRef condition);
void end_while(Generator *generator, Loop loop);
// The kernel's argument for `key`, added on first use.
LLVMValueRef argument_for(Generator *generator, const void *key, Argument argument);
// A statement of PTX with effects and no result. Each operand's constraint follows from its type.
void effect(Generator *generator, const char *text, LLVMValueRef *operands, int count);
// PTX whose first `result_count` operands are results of one type; with `tied`, they are read too.
void inline_ptx(Generator *generator, const char *text, LLVMTypeRef type, LLVMValueRef *results,
                int result_count, bool tied, LLVMValueRef *operands, int count, bool has_effects);
// "{$first, ...}"
const char *operand_list(Generator *generator, int first, int count);
void barrier_among_warps(Generator *generator);
void barrier_among_lanes(Generator *generator);
// One value of 32 or 64 bits. The predicate may be NULL.
LLVMValueRef load_shared(Generator *generator, Scalar address, LLVMTypeRef type);
void store_shared(Generator *generator, Scalar address, LLVMValueRef value, LLVMValueRef predicate);
// Among the threads of its role.
Scalar thread_number(Generator *generator);
LLVMValueRef special_register(Generator *generator, const char *name);
LLVMValueRef is_first_lane(Generator *generator);
LLVMValueRef warp_is_below(Generator *generator, int count);

// evaluate.c
Frame frame_for(Generator *generator, const Layout *layout);
Scalar *evaluate(Frame *frame, Expr *e);
Scalar evaluate_uniform(Generator *generator, Expr *e);
// The values of `e` as a tile of this type holds them unpacked.
LLVMValueRef *evaluate_as(Frame *frame, Expr *e, Type type);
// The part of a coordinate that comes from the lane or from the warp.
Scalar holder_coordinate(Generator *generator, const Layout *layout, Holder holder, const Expr *axis);
// Whether the host can work it out, once for all threads.
bool is_for_host(const Generator *generator, const Expr *e);
bool needs_64_bits(const Generator *generator, Expr *e);
LLVMTypeRef register_type(const Generator *generator, Type type);
// The variables that hold a tile in registers, and their values.
LLVMValueRef *tile_variables(Generator *generator, const Tile *tile, int *count);
LLVMValueRef *tile_values(Generator *generator, const Tile *tile, int *count);
void set_tile(Generator *generator, const Tile *tile, const LLVMValueRef *values);

// exponential.c
// False unless `e` is such an exponential, or one times a power of two, which costs no more.
bool evaluate_exp_below(Frame *frame, Expr *e, Scalar *results);

// address.c. Addresses count bytes, or half bytes for 4-bit types.
typedef struct {
  Scalar address;
  LLVMValueRef predicate;
} Access;
Access *global_accesses(Frame *frame, Expr *read, Expr *condition);
Access *shared_accesses(Frame *frame, const Expr *read);
// Where the stage in use begins, in bytes.
Scalar stage_address(Generator *generator, const Tile *tile);
// From the start of a tile to a point, whose coordinates are those of `axes`.
Scalar shared_offset(Generator *generator, const SharedLayout *layout, Type type, Exprs axes,
                     const Scalar *point);
Scalar swizzled(Generator *generator, const SharedLayout *layout, Type type, Scalar offset);
// Whether this thread is the first of those that hold the same points.
LLVMValueRef is_first_holder(Generator *generator, const Layout *layout);

// transfer.c
typedef struct {
  Access *accesses;
  int count;
  Type type;
  bool is_shared;
  bool is_fresh;       // the launch before may still have been writing it when this one started
  bool is_overwritten; // this launch stores to the tensor too
  int widest;          // in bytes
  LLVMValueRef policy; // for the cache, or NULL
  // A load of narrow integers may give each plus `addend`, as a float.
  bool gives_floats;
  int addend;
  bool fills_with_nan; // what a load of floats gives where its predicate fails, in place of 0
} Transfer;
// The operand of a cache hint for reads of the tensor, or NULL if they take none.
LLVMValueRef cache_policy(Generator *generator, const Tensor *tensor);
Transfer global_transfer(Frame *frame, Expr *read, Expr *condition);
Transfer shared_transfer(Frame *frame, const Expr *read);
void load_elements(Generator *generator, Transfer transfer, Scalar *results);
void store_elements(Generator *generator, Transfer transfer, Kind kind, const LLVMValueRef *values);
void add_elements(Generator *generator, Transfer transfer, const LLVMValueRef *values);
// Atomically too, for integers taken as unsigned.
void raise_elements(Generator *generator, Transfer transfer, const LLVMValueRef *values);
// False, with nothing emitted, if the vectors are too narrow for cp.async.
bool copy_asynchronously(Generator *generator, Transfer from, Transfer to);

// statements
void generate_assign(Generator *generator, const Statement *s);
void generate_store(Generator *generator, const Statement *s);
void generate_reduce(Generator *generator, const Statement *s);
void generate_join(Generator *generator, const Statement *s);
void generate_scan(Generator *generator, const Statement *s);
void generate_sort(Generator *generator, const Statement *s);
void generate_sieve(Generator *generator, const Statement *s);
void generate_counting_sort(Generator *generator, const Statement *s);
void generate_dot(Generator *generator, const Statement *s);
void generate_wait(Generator *generator, const Statement *s);
void generate_copy(Generator *generator, const Statement *s);
void generate_acquire(Generator *generator, const Statement *s);
void generate_release(Generator *generator, const Statement *s);

// queue.c
void initialise_queue(Generator *generator, int reading_warps);
// Each warp calls this after each tile. `phase` is a variable that starts at 0.
LLVMValueRef next_from_queue(Generator *generator, LLVMValueRef phase, LLVMValueRef tiles);

// ping_pong.c
void start_ping_pong(Generator *generator);
void ping_pong_wait(Generator *generator);
void ping_pong_signal(Generator *generator);
void end_ping_pong(Generator *generator);

// rings.c
void initialise_barrier(Generator *generator, LLVMValueRef barrier, int arrivals);
void wait_for_barrier(Generator *generator, LLVMValueRef barrier, LLVMValueRef parity);
void arrive_at_barrier(Generator *generator, LLVMValueRef barrier, LLVMValueRef condition);
void initialise_barriers(Generator *generator);
void start_rings(Generator *generator);
// assign.c: an assignment to shared memory; it may complete asynchronously if its tile has a ring.
void fill_shared(Generator *generator, const Statement *s);
// assign.c: a store from shared memory, a few vectors of each thread at a time.
int count_store_portions(Context *context, const Statement *s);
void store_one_portion(Generator *generator, const Statement *s, LLVMValueRef number);

// exchange.c: values between threads
LLVMValueRef combine_values(Generator *generator, Reducer reducer, Kind kind, LLVMValueRef a, LLVMValueRef b);
// a * b + c, for floats or integers.
LLVMValueRef multiply_add(Generator *generator, Kind kind, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c);
// `mode` is that of shfl.sync: "bfly", "idx" or "up".
LLVMValueRef shuffle(Generator *generator, const char *mode, LLVMValueRef value, LLVMValueRef lane);
// Of unsigned words; `operation` is that of redux.sync, such as "add".
LLVMValueRef reduce_in_warp(Generator *generator, const char *operation, LLVMValueRef value);
// Each warp leaves `count` values in the statement's scratch, for the warps that differ from it only along
// the axes that it combines.
typedef struct {
  Generator *generator;
  const Statement *statement;
  int ways;
  Scalar first; // the address of value 0 of the first such warp
  int warp_bytes, value_bytes;
  LLVMTypeRef type;
} Exchange;
Exchange exchange_values(Generator *generator, const Statement *s, const LLVMValueRef *values, int count,
                         LLVMValueRef is_writer);
LLVMValueRef exchanged_value(const Exchange *exchange, Scalar way, int number);

#endif
