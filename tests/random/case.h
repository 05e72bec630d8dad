// One random case: a program, its sizes and data, how the data lies in memory, and how to compile it.
#ifndef TESSEL_TESTS_RANDOM_CASE_H
#define TESSEL_TESTS_RANDOM_CASE_H

#include "cli/array.h"
#include "tessel/compiler.h"
#include "tests/random/generator.h"

// Where a tensor's elements lie in its allocation, in elements.
typedef struct {
  int64_t strides[TSL_MAX_RANK];
  int64_t start, length;
  bool is_dense;
} Placement;

typedef struct {
  const char *name;
  tsl_role role;
  Array *array;  // dense. For an output or an updated input, what the reference gives.
  Array *before; // what the call is given; NULL for an output
  Placement placement;
} Argument;

typedef VECTOR(Argument) Arguments;

typedef struct {
  Context *context;
  Generator *generator;
  const char *text, *op;
  int64_t sizes[AXES];
  Arguments forward;   // of `f`
  Arguments arguments; // of the op under test
  const char *arch, *precision, *schedule;
  bool deterministic, latest, hints_layouts;
  bool is_listed;    // it runs as the second item of a list
  int leading_axes;  // as how many the device walks M, which is respelled as `...`; or 0
  int schedule_rank; // -1 to leave the schedule to the compiler
  const char *pin;   // what the first kernel is made to do, if it can; or NULL
  bool is_fixed[AXES];
  int64_t typical[AXES]; // -1 for none
  VECTOR(const char *) disabled;
} Case;

// No loop nest of the case has more than about `work` points.
Case *case_create(Context *context, Tape *tape, Wishes wishes, int64_t work);
// The caller frees them.
tsl_options *case_options(const Case *test, const char *op);
Array *array_duplicate(Context *context, const char *name, const Array *array);
// The offset in its allocation of the element at a row-major position.
int64_t placed_offset(const Argument *argument, int64_t position);
// Writes the source, inputs and schedule into a folder, and returns the tslc command that runs them.
const char *case_save(const Case *test, const char *folder, const char *device);

// ---- data.c

void fill_input(const Case *test, Tape *tape, const Variable *variable, Array *array, uint64_t seed);

// ---- leading.c

// NULL if no tensor can have them.
const char *text_with_leading_axes(const Case *test);
// The same elements, with the first axis parted in two.
tsl_tensor with_two_leading_axes(Context *context, tsl_tensor tensor);

// ---- judge.c

// Says what is wrong with the results, which lie at the places of their arguments; or returns NULL.
const char *judge_outputs(const Case *test, Array *const *outputs);

// ---- trial.c

typedef enum {
  VERDICT_PASSED,
  VERDICT_SKIPPED, // the reference refused the data, as it does a gather from an empty tensor
  VERDICT_INVALID, // the program was refused
  VERDICT_COMPILE,
  VERDICT_LAUNCH,
  VERDICT_VALUES,
  VERDICT_SLOPES,
  VERDICT_CRASH,
  VERDICT_TIME,
  VERDICT_COUNT
} Verdict;

typedef struct {
  Verdict verdict;
  char message[1536];
} Finding;

// Runs the case on the GPU, or with none on a new simulator, and compares it with the reference.
void case_try(Case *test, tsl_device *gpu, Finding *finding);

#endif
