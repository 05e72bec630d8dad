// Loop IR: one op as a graph of definitions, each a loop nest over named indices.
// Calls, functions and settings are gone, and sizes fixed with -D are constants.
#ifndef TESSEL_IR_LOOP_PROGRAM_H
#define TESSEL_IR_LOOP_PROGRAM_H

#include "ir/expr/expr.h"

#define MAX_RANK 16

typedef enum {
  TENSOR_INPUT,
  TENSOR_SCALAR, // an input passed by value: read through `symbol`
  TENSOR_OUTPUT,
  TENSOR_INTERMEDIATE,
  TENSOR_TILE, // lives on chip; see tile.h
} TensorRole;

// What passes read here must also be in a kernel's key: see write_tensor in ir/nest/closed.c.
struct Tensor {
  const char *name; // unique in its program
  TensorRole role;
  // An intermediate with no declared type has the program's float type, i64 or bool.
  Type type;
  bool declared;
  // A member of a recurrence, whose members see values that need not fit `type`. Set before building a read.
  bool recurrent;
  bool is_held; // it has no memory: a kernel that loops over its first axis keeps the latest steps on chip
  unsigned
      origins; // of a stored value with no declared type: a bit for each narrow Type it was computed from
  unsigned steep_axes; // of a stored value: a bit for each axis along which it is steep (normal/range.h)
  bool is_steady;      // holds scores that must have the same bits as in another op; see passes/fuse/steady.c
  bool is_moderate;    // each value is 0, or a normal number whose reciprocal is normal too
  bool is_safeguard;   // the compiler added it for unusual data, so a schedule need not know of it
  bool is_apart; // a rewrite has settled that a kernel of its own stores it, unless a schedule says otherwise
  bool is_kept;  // a rewrite has settled that some kernel stores it, unless a schedule says otherwise
  bool is_usual; // a bool that says that the data are usual; see only_as_exception in passes/normal/owners.h
  bool is_updated; // of an input: the op writes it too
  Exprs shape;
  int leading_axes; // of a parameter: how many of its first axes stand for `...`. Only the launch cares
  Expr *symbol, *fallback; // of a scalar: its symbol, and its default or NULL
  // If set, this intermediate is a check: it is computed as an output is, but has no memory and no readers.
  // A point that is true fails the launch with these words. Text does not keep them.
  const char *complaint;
  Place place;
};
typedef VECTOR(Tensor *) Tensors;

// What the points of a scatter or a patch do to the element that they meet.
typedef enum {
  JOIN_ADD,
  JOIN_MAX, // of integers, taken as unsigned; only a scatter
  // Where several points of a patch meet, the last one counts. A scatter that replaces is a permutation: it
  // meets each element just once.
  JOIN_REPLACE,
} Joining;

// tensor[indices] = value, converted to the tensor's type. Index k has extent shape[k].
typedef struct {
  Tensor *tensor;
  Exprs indices;
  Expr *value;
  // Of a member of a recurrence (recurrence.h): the index along which it goes, downward if backward.
  Expr *step;
  bool backward;
  // A scatter, if `targets` is not empty: the tensor starts as zeros, and each point of `indices`, which may
  // then be any, adds `value` at `targets` where `condition` holds and the targets are in range.
  Exprs targets;
  Expr *condition;
  Joining joining;
  Tensor *old; // if set, it is a patch (updates.h): a scatter that starts as this tensor in place of zeros
  Place place;
} Definition;
typedef VECTOR(Definition *) Definitions;

// Holds for sizes alone, and is checked before anything runs.
typedef struct {
  Expr *condition;
  const char *message;
  Place place;
} Requirement;

// size = (extent of the axis - offset) / (scale * factor), where offset and factor are made of sizes earlier
// in the list.
typedef struct {
  Expr *symbol;
  Tensor *tensor; // an output only if no input tells
  int axis;
  int64_t scale;
  Expr *offset;
  Expr *factor; // NULL for 1
} Size;

// scale * factor
Expr *size_divisor(Context *context, const Size *size);

// An output that takes the place of an input, and so is no parameter of its own.
typedef struct {
  Tensor *input, *result;
  int position; // among all outputs, as declared
} Update;

typedef enum { PRECISION_DEFAULT, PRECISION_EXACT, PRECISION_TF32 } Precision;

typedef struct {
  const char *name;
  Type float_type; // f32 or f64
  Precision precision;
  bool deterministic;
  Tensors parameters; // inputs and scalars as declared, then outputs
  VECTOR(Update) updates;
  VECTOR(Size) sizes;
  VECTOR(Requirement) requirements;
  Definitions definitions; // each before its readers, but within a recurrence
} Program;

Tensor *tensor_create(Context *context, const char *name, TensorRole role, Type type, Exprs shape);
Tensor *tensor_copy(Context *context, const Tensor *tensor);
// The type that holds a value of this kind where none is declared.
Type program_type(const Program *program, Kind kind);
Definition *definition_create(Context *context, Tensor *tensor, Exprs indices, Expr *value, Place place);
// Of a new tensor with no declared type, and an axis for each index. The caller adds it to the program.
Definition *define_intermediate(Context *context, const Program *program, const char *name, Exprs indices,
                                Expr *value, Place place);
// A read of its tensor at its own indices.
Expr *definition_read(Context *context, const Definition *definition);
// What a read of its tensor stands for, before any rounding.
Expr *definition_at_read(Context *context, const Definition *definition, const Expr *read);
// The definition that `e` reads, unless that is a recurrence or a scatter; else NULL. The table is by tensor.
const Definition *formula_of(const Table *definitions, const Expr *e);
Exprs index_extents(Context *context, Exprs indices);
// New indices with these extents: i0, i1, and so on.
Exprs indices_over(Context *context, Exprs shape);

// Whether it is computed though nothing reads it.
static inline bool tensor_is_result(const Tensor *tensor) {
  return tensor->role == TENSOR_OUTPUT || tensor->complaint;
}

// Whether a tensor can have an axis for each free symbol of `e`.
static inline bool fits_a_tensor(const Expr *e) {
  return !expr_uses_carry(e) && e->free.count <= MAX_RANK;
}

bool names_a_tensor(const Program *program, const char *name);
// A name that the program does not have yet.
const char *unused_tensor_name(Context *context, const Program *program, const char *stem, const char *word);
// The outputs among its parameters, and then the results of its updates.
Tensors program_outputs(Context *context, const Program *program);
// What the requirements, and the shapes not being negative, say of the sizes.
struct Facts *program_facts(Context *context, const Program *program);
// Every expression of a definition that may read tensors: value, then any condition and targets, and a
// patch's read of the element that it meets.
Exprs definition_roots(Context *context, const Definition *definition);
// Every distinct node of those, operands first.
Exprs definition_nodes(Context *context, const Definition *definition);
// Rewrites its value, condition and targets.
void definition_rewrite(Context *context, Definition *definition, Rewriting *rewriting);
// An ExprMap that reads from another tensor, where the Table `renamed` has one.
Expr *read_renamed(Context *context, Expr *e, void *renamed);
// The set of tensors that those from `first` on read.
Table definitions_reads(Context *context, Definitions definitions, int first);

void program_print(Text *text, const Program *program);
// Reads what program_print wrote. Malformed text is the user's error.
Program *program_parse(Context *context, const Source *source);
// Says what invariant is broken, and at which definition; NULL if none is.
const char *program_fault(Context *context, const Program *program, Place *place);
// Reports a broken invariant as a bug.
void program_verify(Context *context, const Program *program);

#endif
