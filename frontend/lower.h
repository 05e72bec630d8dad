// Checking and lowering are one walk over the syntax tree; these are its parts.
//
// A fault is reported where it is found, and the walk goes on with a failed Operand, which silences whatever
// would follow from it. A called op is lowered to a Program of its own, which is then spliced into the
// caller.
#ifndef TESSEL_FRONTEND_LOWER_H
#define TESSEL_FRONTEND_LOWER_H

#include "frontend/unit.h"
#include "ir/index/algebra.h"
#include "ir/loop/recurrence.h"

// When a value is known, going by how it is written.
typedef enum { KNOWN_ALWAYS, KNOWN_FROM_SIZES, KNOWN_AT_LAUNCH, KNOWN_PER_ELEMENT } Known;

// An index whose binder is being lowered. Its symbol has a stand-in extent until one is found.
typedef struct {
  Expr *symbol;
  const SyntaxNode *binder;
  bool is_stated;
  Place first_use;         // where it took its extent from an axis
  const char *first_owner; // the tensor of that axis; NULL while it has no extent
  bool is_output_axis;     // so that it can have no other extent
  // The first axis of another size where it stands alone, if any, and the shortest of all its axes.
  Place other_use;
  const char *other_owner;
  Expr *other_extent, *least_extent;
  // The first extent that was offered to it.
  const char *later_owner;
  Expr *later_extent;
} Index;

// Where a type is meant. A call leaves a setting undeclared if only undeclared tensors meet it.
typedef struct {
  Type type;
  bool declared;
} DeclaredType;

typedef struct {
  Expr *expr; // NULL if failed
  Known known;
  Index *lone;         // if it is an index and nothing more, in parentheses or passed through functions
  DeclaredType stored; // whose bits it has; declared only if it is a read, a scalar input or a cast
} Operand;

typedef enum { BOUND_FAILED, BOUND_TYPE, BOUND_VALUE, BOUND_TENSOR, BOUND_FUNCTION } BoundTo;

// A name that an op defines; also a setting or size that its caller gives it.
typedef struct {
  Identifier name;
  const char *what; // "a size", "an input"
  BoundTo kind;
  int position;
  DeclaredType storage;
  Operand value;
  Tensor *tensor;
  const Declaration *function;
} NameBinding;
typedef VECTOR(NameBinding *) NameBindings;

// An index, or a function's parameter.
typedef struct Local {
  const char *name;
  Operand value;
  const struct Local *outer;
} Local;

typedef struct {
  const Declaration *owner; // the op, or the function outside any op, whose text this is
  int op_names;             // how many of the op's names are in sight; its tensors always are
  const Local *locals;
} NameScope;

// One lowering, across all the ops that it calls.
typedef struct {
  Context *context;
  const Unit *unit;
  Table *reported;     // places that already have an error
  VECTOR(Place) calls; // of the functions and ops being expanded
  int depth, open_indices, steps, newest_id;
  int failures;                       // counts each failed value that is met, reported or not
  bool is_checking;                   // sizes that only -D could give are then no fault
  bool is_muted;                      // within a trial (forward.c), whose faults are not reported
  bool is_wide;                       // some op has asked for f64
  Precision precision;                // of the entry; it decides what a gradient may reuse
  int differentiations;               // how many gradients the op being lowered lies under
  VECTOR(const SyntaxNode *) two_way; // the operations that come straight after a reduction
  const SyntaxNode *tried; // the one that is being read the other way, to see if that fails; or NULL
} Lowering;

typedef struct {
  const OpParameter *parameter;
  Tensor *tensor; // NULL if failed, or if its shape waits for names of the body
  bool waits, is_defined;
} Output;

// One op being lowered.
typedef struct OpFrame {
  Context *context;
  Lowering *lowering;
  const Declaration *op;
  Program *program;
  bool is_wide;
  Table names; // to Binding
  NameBindings bindings;
  VECTOR(Output) outputs;
  Table output_names; // to Output
  Facts *facts;
  Table required;     // conditions already checked
  Table same_extents; // from a callee's way to write an extent to the caller's
  Table called;       // functions of the op that were expanded
  Table file_tables;  // from the declaration of each that it reads to a NameBinding
  Words call_keys;
  Exprs sizes; // those left to solve

  // See forward.c.
  NameBindings stand_ins;
  const struct OpFrame *last_trial; // or NULL
  bool is_trial;                    // an index may then go without an extent

  // Of the statement being lowered.
  Table expansions;             // from a call's key to its Operand
  Tensor *defining;             // which a recurrence reads
  const SyntaxNode *comparison; // the innermost that is being lowered, or NULL
} OpFrame;

// scope.c: names and errors.

// Counts a failure, and reports it unless that place already has an error. Returns whether notes may follow.
bool refuse_at(OpFrame *frame, Place place, const char *format, ...) PRINTF_LIKE(3);
// The same with one note, which may be NULL.
Operand refuse_value(OpFrame *frame, Place place, const char *message, const char *note);
Operand failed_value(OpFrame *frame);
// For a note: how an element of the tensor is written, as "X[i,j]". `rank` counts the axes as spelled out.
const char *example_element(const OpFrame *frame, const char *name, int rank);
// Counts work against EXPANSION_LIMIT.
void spend_step(Lowering *lowering, Place place);
void enter_call(Lowering *lowering, Place place);
// Counts the nodes made since the last call as work, and fails if `e` is deeper than DEPTH_LIMIT.
void check_growth(Lowering *lowering, const Expr *e, Place place);
_Noreturn void refuse_depth(const Lowering *lowering, Place place);
const char *kind_phrase(Kind kind);

NameScope op_scope(const OpFrame *frame);
const Local *find_local(NameScope scope, const char *name);
NameBinding *find_binding(const OpFrame *frame, NameScope scope, const char *name);
// Reports a name that is taken, and then returns false.
bool check_unused(OpFrame *frame, Identifier name);
void bind_name(OpFrame *frame, NameBinding binding);
// Looks among settings, then built-in types.
bool find_type(const OpFrame *frame, NameScope scope, const char *name, DeclaredType *storage);
bool lower_type(OpFrame *frame, Identifier name, DeclaredType *storage);
Operand lower_name(OpFrame *frame, NameScope scope, const SyntaxNode *node);
// `node` is a name, a read or a call.
Operand refuse_unknown(OpFrame *frame, NameScope scope, const SyntaxNode *node);

// expression.c

Operand lower_expression(OpFrame *frame, NameScope scope, const SyntaxNode *node);
Operand lower_condition(OpFrame *frame, NameScope scope, const SyntaxNode *node);
Operand check_condition(OpFrame *frame, Operand value, const SyntaxNode *node);
// An integer made of sizes and settings; NULL if failed. `what` is "an axis", "an extent".
Expr *lower_size(OpFrame *frame, NameScope scope, const SyntaxNode *node, const char *what);
Expr *float_literal(OpFrame *frame, double value);
// A bool as 0 or 1; anything else as it is.
Expr *as_number(Context *context, Expr *e);
// Reports a kind that the type cannot hold without a cast; else widens to the type's kind. NULL if failed.
Expr *convert_for_store(OpFrame *frame, Expr *e, Type type, const char *name, Place place);

// readings.c: comparisons and operations on bits that come straight after a reduction.

// Adds the operation, or the last link of a chain, to `two_way` if it is such.
void note_if_two_way(Lowering *lowering, const SyntaxNode *node);
// What stands in its place if the reduction takes it in.
const SyntaxNode *other_reading(Context *context, const SyntaxNode *node);
void refuse_two_way(OpFrame *frame, const SyntaxNode *node);

// function.c: calls inside expressions.

Operand lower_call(OpFrame *frame, NameScope scope, const SyntaxNode *node);
// Checks what can be checked without arguments.
void check_function(OpFrame *frame, NameScope home, const Declaration *function);

// bits.c

// `e` as a value of this type, or of the op's own type for its kind if none is declared.
Operand stored_value(const OpFrame *frame, Expr *e, Known known, DeclaredType storage);
// Each is given a call with the right number of arguments.
Operand lower_bits(OpFrame *frame, NameScope scope, const SyntaxNode *node);
Operand lower_from_bits(OpFrame *frame, NameScope scope, const SyntaxNode *node);

// builtin.c

// Returns 0 if there is no such function.
int builtin_arity(const char *name);
Expr *builtin_apply(OpFrame *frame, const char *name, Expr *const *arguments);
// NULL unless the name is inf, nan or pi.
Expr *builtin_constant(OpFrame *frame, const char *name);
void builtin_offer(Nearest *nearest);

// index.c: binders, reads and reductions.

typedef VECTOR(Index *) Indices;
// Adds the indices to `scope`.
Indices open_indices(OpFrame *frame, NameScope *scope, SyntaxNodes binders);
// Returns false if one has two extents, or none, which is reported unless failures have grown since
// `failures`.
bool close_indices(OpFrame *frame, Indices indices, int failures);
// Makes the indices' final symbols, with the extents that were found, and puts them into `roots`.
Exprs settle_indices(Context *context, Indices indices, Expr **roots, int count);
void take_extent(OpFrame *frame, Index *index, Expr *extent, const char *owner, Place place);
// Below 0 counts as 0. NULL stays so.
Expr *as_extent(OpFrame *frame, Expr *extent);
// It serves only if no axis gives one: a later tensor's axis, the count of several leading axes, or a bound
// in an update's condition.
void offer_extent(OpFrame *frame, Index *index, Expr *extent, const char *owner);
// Gives those that have no extent yet the one that was offered, if any was.
void take_later_extents(OpFrame *frame, Indices indices);
Expr *unknown_extent(Context *context, Place place);
// Whether it is made of such a stand-in.
bool is_unknown_extent(Context *context, Expr *extent);
bool same_extent(OpFrame *frame, Expr *a, Expr *b);
Operand lower_read(OpFrame *frame, NameScope scope, const SyntaxNode *node);
Operand lower_reduction(OpFrame *frame, NameScope scope, const SyntaxNode *node);

// rank.c

// The rank of a reduction that has one, in the scope outside it. NULL if failed.
Expr *lower_rank(OpFrame *frame, NameScope scope, const SyntaxNode *reduction);
Expr *ranked_reduction(Context *context, Reducer reducer, Exprs indices, Expr *condition, Expr *term,
                       Expr *rank);

// requirement.c: what must hold of the sizes.

// Drops what is known, reports what can never hold, and leaves the rest to the launch.
void require_sizes(OpFrame *frame, Expr *condition, Place place, const char *message);
void require_equal(OpFrame *frame, Expr *a, Expr *b, Place place, const char *message);
// Requires the unconditional, linear reads of a definition to be in range.
void require_reads_in_range(OpFrame *frame, const Definition *definition);

// recurrence.c

// Sets the step and direction of definitions that read each other in a cycle, or reports that there is none.
void order_recurrence(OpFrame *frame, Definitions members);

// forward.c: reads of tensors that are defined later.

// Going by the syntax alone.
bool may_read_forward(Context *context, const Declaration *op);
// The stand-in for the later tensor that this reads, or NULL if there is none.
const NameBinding *find_forward(OpFrame *frame, NameScope scope, const SyntaxNode *read);
bool is_stand_in(const OpFrame *frame, const Tensor *tensor);
// Whether the definition of this name lies between a read and the later definition that it reads, or is that.
bool is_within_forward_read(const OpFrame *frame, const char *defining);
// At the end of a trial: whether the next would see the same.
bool stand_ins_have_settled(const OpFrame *frame);
// At the end of the op. Puts the definitions in order, and reports the reads that belong to no recurrence.
void resolve_forward_reads(OpFrame *frame);

// parameter.c: an op's settings, sizes and parameters.

// Binds them all, with `given` in place of defaults and of launch sizes. Returns the sizes left to solve.
Exprs lower_interface(OpFrame *frame, NameBindings given);
// Finds the output of that name, and makes its tensor if its shape was waiting. NULL if there is none.
Output *find_output(OpFrame *frame, const char *name);
// The last of that name, or NULL. A call also gives the types of its tensors, under the inputs' names.
NameBinding *find_given(NameBindings given, const char *name);

// size.c

// Fills in the program's sizes from the shapes of its parameters.
void find_size_axes(OpFrame *frame, Exprs symbols);

// definition.c

void lower_definition(OpFrame *frame, const OpStatement *statement);
// The type that a statement gives its name, which may be that of `output`. Returns false if failed.
bool lower_stored_type(OpFrame *frame, const OpStatement *statement, const Tensor *output,
                       DeclaredType *storage);
Type undeclared_type(Kind kind);
// Adds `tensor[indices] = value` to the program.
Definition *add_definition(OpFrame *frame, Tensor *tensor, Exprs indices, Expr *value, Place place);
// Defines `tensor` as a copy of `source`, which has its shape. Returns false if the kinds do not allow it.
bool define_copy(OpFrame *frame, Tensor *tensor, Tensor *source, Place place);

// table.c

void lower_table(OpFrame *frame, const OpStatement *statement);
// A table at the top of a file is defined in each op when that first reads it.
const NameBinding *lower_file_table(OpFrame *frame, const Declaration *table);
// NULL unless the name is that of such a table.
const NameBinding *find_file_table(OpFrame *frame, NameScope scope, const char *name);

// update.c

// The binding of an input that this op updates, whose tensor is the latest version; else NULL.
NameBinding *find_updated(const OpFrame *frame, const char *name);
void lower_update(OpFrame *frame, const OpStatement *statement, NameBinding *binding);
// Reports what only an update may have, and then returns false.
bool check_is_definition(OpFrame *frame, const OpStatement *statement);
// Updates the whole input with a call's result, which may be NULL if failed. That may be a version of it
// already.
void update_from(OpFrame *frame, NameBinding *binding, Tensor *source, bool is_version, Place place);
// Makes the last version an output like any other, as calls and gradients need it.
void finish_update(OpFrame *frame, Output *output);
// For an op that is launched: takes those outputs from its parameters again.
void take_updates_once(Program *program);

// call.c: statements that call an op.

void lower_op_call(OpFrame *frame, const OpStatement *statement, const Declaration *callee);

// leading_call.c

// The callee, spelled out for the leading axes that the call's tensors have. NULL if failed.
const Declaration *spell_callee(OpFrame *frame, const OpStatement *statement, const Declaration *callee);
// Where the size of the leading axes is fixed but is no axis, requires their product to equal it.
void require_leading_size(OpFrame *frame);
// Tells the program's parameters which of their axes stand for `...`.
void mark_leading_axes(const Declaration *op, Program *program);

// splice.c

// What a call puts in place of one of the callee's parameters.
typedef struct {
  Tensor *tensor; // for an output: the caller's own output that it defines, if any
  Expr *scalar;
  bool is_from_sizes; // of the scalar
  Place place;
} Passed;

// Adds the callee's definitions and requirements to the caller's program. There is one argument for each of
// its parameters; those of outputs come back holding the results. Returns false if failed.
bool splice_program(OpFrame *frame, const Program *callee, Passed *arguments, Place place);

// choice.c

// Returns the entry's op, spelled out for its leading axes; or NULL after reporting faults.
const Declaration *lower_choices(Context *context, const Unit *unit, const Entry *entry,
                                 FixedSettings choices, NameBindings *given);
// Adds a note with the nearest of the known names, or else with all of them.
void note_choices(Context *context, const char *wanted, Names known);

// lower.c

// Returns NULL if failed.
Program *lower_op(Lowering *lowering, const Declaration *op, NameBindings given, bool is_wide);

#endif
