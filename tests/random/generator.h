// Writes a random valid program. On tame data its values stay near 1. Nothing that jumps (a comparison, a
// rounding to integers, an argmax) is applied to a value that compiled code may compute differently.
#ifndef TESSEL_TESTS_RANDOM_GENERATOR_H
#define TESSEL_TESTS_RANDOM_GENERATOR_H

#include "support/number.h"
#include "support/text.h"
#include "support/vector.h"
#include "tests/random/tape.h"

// A program has these axes. Each has an index named for it and runs over a size, which axes may share.
enum { AXES = 6, NO_AXIS = -1, LONG_AXIS = 1 };
#define INDEX_NAMES "ijkuvw"
#define SIZE_NAMES "MNKUVW"

typedef struct {
  int count;
  int items[AXES];
} Axes;

typedef enum {
  TEMPER_TAME,    // floats are standard normal
  TEMPER_HOSTILE, // each input has values of its own kind: tiny, huge, far from 0, mostly 0, ...
  TEMPER_LONG, // one sum along LONG_AXIS, of many terms with one sign, scheduled as if all sizes were large
  TEMPER_ANY
} Temper;

typedef struct {
  Temper temper;
  bool only_sparse;
} Wishes;

// What an input holds.
typedef enum {
  DATA_ANY,
  DATA_GAIN,    // all tiny or all huge
  DATA_MASK,    // 0 or the lowest float
  DATA_FACTORS, // whose running product along the `bound` axis stays in range, though other products do not
  DATA_INSIDE,  // this and the rest are positions on the `bound` axis
  DATA_AROUND,
  DATA_RISING,
  DATA_KEYS,    // even, skewed, sorted or equal; some may be far out of range
  DATA_OFFSETS, // along the last axis; they may start or end anywhere, and fall
  DATA_LENGTHS  // of such ranges
} Data;

typedef struct {
  const char *name;
  Kind kind;
  Type type; // TYPE_COUNT for an intermediate that declares none
  Axes axes;
  int window; // the extent of one more axis at the front, or 0
  bool is_input, is_scalar, is_output, is_updated;
  bool has_one_more; // its last axis is one longer than its size, as offsets are
  bool is_copy;      // of an updated input, as a caller gets it
  bool gives_extent; // to an index of an update, which nothing else may give one
  bool is_exact;     // compiled code gets the same bits as the reference
  Data data;
  int bound;
} Variable;

// The subscript that stands for each axis, or NULL; and how often each size is looped over here.
typedef struct {
  const char *indices[AXES];
  int loops[AXES];
} Scope;

typedef struct {
  Context *context;
  Tape *tape;
  Type type; // of most float tensors
  Temper temper;
  bool has_gradient;
  bool is_sparse; // most statements and conditions are those of sparse.c
  bool counts_entries[AXES],
      counts_groups[AXES]; // of each size: it is typically large, so that sorts and searches pay
  bool quantises;          // the last statement turns rounded arithmetic into integers
  bool replaces_twice;     // several points of an update may write one element
  bool has_f16;            // so factors may be rounded to a type of short range
  int size_of[AXES];
  bool size_is_used[AXES];
  VECTOR(Variable *) variables;
  Variable *last; // what the next statement builds on
  bool last_is_read;
  VECTOR(Scope) loops; // each nest of loops, to bound the work
  Text body;
  int name_count;
  double roundoff; // the largest relative error of a rounding that the program allows
} Generator;

// ---- statements.c

Generator *generate_program(Context *context, Tape *tape, Wishes wishes);
bool is_differentiated(const Variable *variable);

typedef struct {
  Variable *variable;
  Scope scope;
  const char *left;
} Statement;

// Starts a definition over these axes.
Statement begin_statement(Generator *generator, Axes axes);
Variable *finish_statement(Generator *generator, Statement statement, const char *value);
Variable *finish_exact(Generator *generator, Statement statement, Kind kind, const char *value);
// One of the last definition's. Its last is the simplest choice.
int old_axis(Generator *generator);
int new_axis(Generator *generator, Axes taken);
const char *last_as_float(Generator *generator, const Scope *scope);
// What a reduction of nothing gives is made finite, so that it can go into a product.
const char *finite_reduction(Generator *generator, const char *binders, const char *body);
// Replaces each letter of `names` after a backquote by the matching piece.
const char *substitute(Generator *generator, const char *pattern, const char *names,
                       const char *const *pieces);

// ---- sparse.c

void add_sparse_statement(Generator *generator);
// Ties the axis to another of the scope.
const char *sparse_condition(Generator *generator, const Scope *scope, int axis, int other);

// ---- text.c

// The ops `f` and, with a gradient, `g`. Then `f` updates nothing, but returns changed copies.
const char *program_text(const Generator *generator);

// ---- expressions.c

#define FORMAT(...) format_string(generator->context, __VA_ARGS__)

bool axes_have(Axes axes, int axis);
Axes axes_with(Axes axes, int axis);
Axes axes_without(Axes axes, int axis);
Axes shuffled(Generator *generator, Axes axes);
// Each of the scope's axes with an even chance.
Axes some_axes(Generator *generator, const Scope *scope);
// NO_AXIS if the scope has no other.
int any_axis(Generator *generator, const Scope *scope, int except);
const char *size_name(Generator *generator, int axis);
// Gives the axis an index in the scope, a new one if it has one already, and returns the binder: `j < N`.
const char *bind_axis(Generator *generator, Scope *scope, int axis);
Variable *add_input(Generator *generator, Type type, Axes axes);
Type float_type(Generator *generator);
void allow_rounding(Generator *generator, Type type);
// Reads it at the scope's indices, which must cover its axes.
const char *plain_read(Generator *generator, const Scope *scope, const Variable *variable);
// The same as a float. It may be shifted, flipped or gathered, and needs no axis to be in scope.
const char *float_read(Generator *generator, const Scope *scope, Variable *variable);
// A subscript for the axis that is not just its index. Sets `may_miss` if it can be out of range.
const char *odd_subscript(Generator *generator, const Scope *scope, int axis, bool *may_miss);
// A condition that involves the axis.
const char *condition_on(Generator *generator, const Scope *scope, int axis);
// Fills the holes of a pattern: $f a float, $x an exact float, $n an integer, $b a bool, $a an index,
// $k a small positive integer, $r a real constant, $d the arguments of a draw, $l the last definition. The
// first $f reads that too.
const char *expand(Generator *generator, const Scope *scope, int depth, const char *pattern);

#endif
