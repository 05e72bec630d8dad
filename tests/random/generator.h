// Writes a random valid program. Values stay near 1, and nothing that jumps (a comparison, a rounding to
// integers, an argmax) is applied to a value that compiled code may compute differently.
#ifndef TESSEL_TESTS_RANDOM_GENERATOR_H
#define TESSEL_TESTS_RANDOM_GENERATOR_H

#include "support/number.h"
#include "support/text.h"
#include "support/vector.h"
#include "tests/random/tape.h"

// A program has these axes. Each has an index named for it and runs over a size, which axes may share.
enum { AXES = 6, NO_AXIS = -1 };
#define INDEX_NAMES "ijkuvw"
#define SIZE_NAMES "MNKUVW"

// These enclose a value that may carry a rounding error. See program_text.
#define INEXACT "\1"
#define END_INEXACT "\2"

typedef struct {
  int count;
  int items[AXES];
} Axes;

// What an input holds. The last three refer to the size of its `bound` axis.
typedef enum { DATA_ANY, DATA_INSIDE, DATA_AROUND, DATA_RISING } Data;

typedef struct {
  const char *name;
  Kind kind;
  Type type; // TYPE_COUNT for an intermediate that declares none
  Axes axes;
  int window; // the extent of one more axis at the front, or 0
  bool is_input, is_scalar, is_output;
  bool is_exact; // compiled code gets the same bits as the reference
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
  bool has_gradient;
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

Generator *generate_program(Context *context, Tape *tape);
// The ops `f` and, with a gradient, `g`. If `noise` is not 0, each value that may carry a rounding error is
// disturbed by about that much, in a way that `pattern` varies. That shows how far a right result may stray.
const char *program_text(const Generator *generator, double noise, int pattern);
bool is_differentiated(const Variable *variable);

// ---- expressions.c

#define FORMAT(...) format_string(generator->context, __VA_ARGS__)

bool axes_have(Axes axes, int axis);
Axes axes_with(Axes axes, int axis);
Axes axes_without(Axes axes, int axis);
Axes shuffled(Generator *generator, Axes axes);
// Each of the scope's axes with an even chance.
Axes some_axes(Generator *generator, const Scope *scope);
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
// A condition that involves the axis.
const char *condition_on(Generator *generator, const Scope *scope, int axis);
// Fills the holes of a pattern: $f a float, $x an exact float, $n an integer, $b a bool, $a an index,
// $k a small positive integer, $r a real constant, $l the last definition. The first $f reads that too.
const char *expand(Generator *generator, const Scope *scope, int depth, const char *pattern);

#endif
