#include "tests/random/case.h"

#include "cli/stored.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// Stands for a typical size that is the real one, until that is known.
enum { TYPICAL_TRUE = -2 };

static double largest_nest(const Case *test) {
  double largest = 0;
  EACH (scope, test->generator->loops) {
    double points = 1;
    for (int size = 0; size < AXES; size++)
      points *= pow((double)larger(test->sizes[size], 1), scope->loops[size]);
    largest = fmax(largest, points);
  }
  double first_input = 1;
  for (int i = 0; i < test->generator->variables.items[0]->axes.count; i++)
    first_input *= (double)larger(test->sizes[test->generator->size_of[i]], 1);
  return fmax(largest, first_input);
}

// A schedule made for a long axis works through whole tiles, however short the axis really is.
static double worst_padding(const Case *test) {
  double first = 1;
  double second = 1;
  for (int size = 0; size < AXES; size++) {
    if (!test->generator->size_is_used[size] || test->is_fixed[size] || test->typical[size] == TYPICAL_TRUE)
      continue;
    int64_t tile = test->typical[size] < 0 ? 4096 : test->typical[size];
    double ratio =
        (double)smaller(tile, test->generator->is_sparse ? 128 : tile) / (double)larger(test->sizes[size], 1);
    second = fmax(second, fmin(first, ratio));
    first = fmax(first, ratio);
  }
  return first * fmin(second, 8);
}

static bool is_too_large(const Case *test, int64_t work) {
  double points = largest_nest(test);
  return points > 1 && points * fmax(1, worst_padding(test) / 32) > (double)work;
}

// Sizes around the edges of vectors, warps and tiles.
static void choose_sizes(Case *test, Tape *tape, int64_t work) {
  static const int sizes[] = {1,   2,   3,   4,   5,   7,   8,   9,   15,  16,   17,   24,   31,  32,
                              33,  40,  48,  63,  64,  64,  65,  72,  80,  96,   100,  127,  128, 128,
                              129, 136, 176, 200, 255, 256, 257, 264, 520, 1031, 4104, 70001};
  tape->track = TRACK_SIZES;
  int ranks[AXES];
  for (int size = 0; size < AXES; size++) {
    ranks[size] = choose(tape, COUNT_OF(sizes));
    test->sizes[size] = one_in(tape, 60) ? 0 : sizes[ranks[size]];
  }
  for (uint64_t state = tape->seed; is_too_large(test, work);) {
    int size = (int)(next_random(&state) % AXES);
    ranks[size] = ranks[size] * 3 / 4;
    test->sizes[size] = smaller(test->sizes[size], sizes[ranks[size]]);
  }
  for (int size = 0; size < AXES; size++)
    test->typical[size] = test->typical[size] == TYPICAL_TRUE ? test->sizes[size] : test->typical[size];
}

// Few sums, of many terms. Products of bytes pass 2^31 only after 33,025 terms.
static void choose_long_sizes(Case *test, Tape *tape) {
  static const int lengths[] = {2048, 4104, 8192};
  tape->track = TRACK_SIZES;
  for (int size = 0; size < AXES; size++) {
    test->sizes[size] = 1 + choose(tape, 3);
    test->typical[size] = size == LONG_AXIS || !one_in(tape, 4) ? 4096 : 256;
    test->is_fixed[size] = false;
  }
  test->sizes[LONG_AXIS] = test->generator->last->kind == KIND_INTEGER ? 34048 : PICK(tape, lengths);
}

static void choose_options(Case *test, Tape *tape) {
  static const char *const precisions[] = {"default", "default", "default", "default", "exact", "tf32"};
  static const int large[] = {1, 16, 64, 128, 1000, 4096};
  // What the scheduler chooses only at sizes that are too large to simulate.
  static const char *const pins[] = {
      "flatten=1",    "offsets=1", "multicast=2", "blocks=2", "parts=3", "swap=1",    "persistent=1",
      "persistent=2", "centre=1",  "prefetch=1",  "turns=1",  "hoist=1", "balance=1", "persistent=1 defer=1",
      "private=40",   "repack"};
  tape->track = TRACK_OPTIONS;
  test->arch = one_in(tape, 3) ? "sm_80" : "sm_90a";
  test->precision = PICK(tape, precisions);
  test->deterministic = one_in(tape, 5) || test->generator->replaces_twice;
  test->latest = one_in(tape, 2);
  test->hints_layouts = !one_in(tape, 3);
  int rank = choose(tape, 24);
  test->schedule_rank = one_in(tape, 3) ? rank : -1;
  // Most faults of range lie on the paths that only large problems take.
  bool is_tame = test->generator->temper == TEMPER_TAME;
  int typical = is_tame ? choose(tape, 6) : 4 - one_in(tape, 3);
  for (int size = 0; size < AXES; size++) {
    int64_t other = is_tame ? PICK(tape, large) : large[2 + choose(tape, COUNT_OF(large) - 2)];
    test->is_fixed[size] = one_in(tape, 6);
    test->typical[size] = typical < 4 ? TYPICAL_TRUE : other;
    if (typical == 5 && other < 100)
      test->typical[size] = -1;
  }
  bool disables = one_in(tape, 3);
  for (int i = 0; disables && tsl_switch_name(i); i++) {
    if (one_in(tape, 5))
      PUSH(test->context, test->disabled, tsl_switch_name(i));
  }
  const char *pin = PICK(tape, pins);
  test->pin = one_in(tape, 3) ? pin : NULL;
  test->is_listed = one_in(tape, 6);
  test->leading_axes = one_in(tape, 5) ? 1 + choose(tape, 2) : 0;
}

// At small sizes a loop over all pairs is rightly chosen, and no rewrite is tested.
static void choose_sparse_typicals(Case *test, Tape *tape) {
  static const int entries[] = {1 << 14, 1 << 17, 1 << 22}, groups[] = {16, 128, 128, 4096, 1 << 18};
  tape->track = TRACK_SPARSE;
  for (int size = 0; size < AXES && !one_in(tape, 40); size++) {
    if (test->generator->counts_entries[size]) {
      test->typical[size] = PICK(tape, entries);
      test->is_fixed[size] = false;
    } else if (test->generator->counts_groups[size]) {
      test->typical[size] = PICK(tape, groups);
    } else if (test->typical[size] != TYPICAL_TRUE || one_in(tape, 2)) {
      test->typical[size] = 64 << 2 * choose(tape, 2);
    }
  }
}

static Placement choose_placement(Tape *tape, const Array *array, bool may_repeat) {
  enum { DENSE, PADDED = 4, PERMUTED = 7, ODD = 8, FORMS = 10 };
  int form = !array->count ? DENSE : choose(tape, FORMS);
  int rank = array->shape.rank;
  int64_t unit = 128 / type_bits(array->type);
  Placement placement = {.is_dense = form < PADDED, .start = form >= ODD ? choose(tape, 4) : 0};
  int turn = form >= PERMUTED && rank ? choose(tape, rank) : 0;
  int64_t step = form >= ODD && one_in(tape, 4) ? 2 : 1;
  placement.length = placement.start + 1;
  for (int i = rank - 1; i >= 0; i--) {
    int axis = (i + turn) % rank;
    int64_t extent = array->shape.extents[axis];
    placement.strides[axis] =
        form >= ODD && may_repeat && !type_is_packed(array->type) && one_in(tape, 8) ? 0 : step;
    placement.length += (extent - 1) * placement.strides[axis];
    if (form >= ODD && one_in(tape, 5)) {
      placement.start += (extent - 1) * placement.strides[axis];
      placement.strides[axis] *= -1;
    }
    step *= extent;
    if (form >= PADDED)
      step = form < ODD ? round_up(step, unit) : step + choose(tape, 3);
  }
  // A pointer is that of a byte.
  placement.length += placement.start % type_per_byte(array->type);
  placement.start += placement.start % type_per_byte(array->type);
  if (placement.is_dense)
    memcpy(placement.strides, array->strides, sizeof placement.strides);
  return placement;
}

int64_t placed_offset(const Argument *argument, int64_t position) {
  int64_t offset = argument->placement.start;
  for (int axis = argument->array->shape.rank - 1; axis >= 0; axis--) {
    offset += position % argument->array->shape.extents[axis] * argument->placement.strides[axis];
    position /= argument->array->shape.extents[axis];
  }
  return offset;
}

// Makes the dense array say what a tensor with strides of 0 holds.
static void repeat_elements(const Argument *argument) {
  Array *array = argument->array;
  int64_t size = type_bits(array->type) / 8;
  for (int axis = 0; axis < array->shape.rank && !argument->placement.is_dense; axis++) {
    for (int64_t position = 0; !argument->placement.strides[axis] && position < array->count; position++) {
      int64_t index = position / array->strides[axis] % array->shape.extents[axis];
      memmove(array->data + position * size, array->data + (position - index * array->strides[axis]) * size,
              (size_t)size);
    }
  }
}

Array *array_duplicate(Context *context, const char *name, const Array *array) {
  Array *copy = array_create(context, name, array->type, &array->shape, false);
  memcpy(copy->data, array->data, array->bytes);
  return copy;
}

static Argument make_argument(Case *test, Tape *tape, const Variable *variable, const char *prefix,
                              tsl_role role) {
  tape->track = TRACK_LAYOUTS;
  tsl_shape shape = {0};
  if (variable->window)
    shape.extents[shape.rank++] = variable->window;
  for (int i = 0; i < variable->axes.count; i++)
    shape.extents[shape.rank++] = test->sizes[test->generator->size_of[variable->axes.items[i]]];
  if (variable->has_one_more)
    shape.extents[shape.rank - 1]++;
  Argument argument = {.name = format_string(test->context, "%s%s", prefix, variable->name), .role = role};
  argument.array = array_create(test->context, argument.name, variable->type, &shape, false);
  // Equal neighbours would put a finite difference on the corner of a maximum.
  argument.placement =
      choose_placement(tape, argument.array, role == TSL_INPUT && !test->generator->has_gradient);
  uint64_t seed = tape->seed * 1000 + (uint64_t)test->forward.count * 30 + (uint64_t)test->arguments.count;
  if (role == TSL_OUTPUT)
    return argument;
  fill_input(test, tape, variable, argument.array, seed);
  repeat_elements(&argument);
  argument.before =
      role == TSL_UPDATED ? array_duplicate(test->context, argument.name, argument.array) : argument.array;
  return argument;
}

static void add_arguments(Case *test, Tape *tape, Arguments *list, bool of_outputs, const char *prefix,
                          tsl_role role) {
  EACH (item, test->generator->variables) {
    const Variable *variable = *item;
    tsl_role own = variable->is_updated && !test->generator->has_gradient ? TSL_UPDATED : role;
    if ((of_outputs ? variable->is_output : variable->is_input) && (!*prefix || is_differentiated(variable)))
      PUSH(test->context, *list,
           make_argument(test, tape, variable, prefix, variable->is_scalar ? TSL_SCALAR : own));
  }
}

Case *case_create(Context *context, Tape *tape, Wishes wishes, int64_t work) {
  Case *test = NEW(context, Case);
  test->context = context;
  test->generator = generate_program(context, tape, wishes);
  test->text = program_text(test->generator);
  test->op = test->generator->has_gradient ? "g" : "f";
  choose_options(test, tape);
  if (test->generator->is_sparse)
    choose_sparse_typicals(test, tape);
  if (test->generator->temper == TEMPER_LONG)
    choose_long_sizes(test, tape);
  else
    choose_sizes(test, tape, test->generator->has_gradient ? work / 8 + 1 : work);
  add_arguments(test, tape, &test->forward, false, "", TSL_INPUT);
  add_arguments(test, tape, &test->forward, true, "", TSL_OUTPUT);
  EACH (argument, test->forward) {
    PUSH(context, test->arguments, *argument);
    if (test->generator->has_gradient && argument->role == TSL_OUTPUT) {
      LAST(test->arguments).role = TSL_INPUT;
      LAST(test->arguments).before = argument->array;
    }
  }
  if (test->generator->has_gradient) {
    add_arguments(test, tape, &test->arguments, true, "d", TSL_INPUT);
    add_arguments(test, tape, &test->arguments, false, "d", TSL_OUTPUT);
  }
  return test;
}

static const char *name_of_size(const Case *test, int size) {
  return format_string(test->context, "%c", SIZE_NAMES[size]);
}

tsl_options *case_options(const Case *test, const char *op) {
  tsl_options *options = tsl_options_create();
  tsl_options_set_op(options, op);
  tsl_options_set_cache(options, false);
  tsl_options_add_arch(options, test->arch);
  tsl_options_set_precision(options, test->precision);
  tsl_options_set_deterministic(options, test->deterministic);
  for (int size = 0; size < AXES; size++) {
    if (test->generator->size_is_used[size] && test->is_fixed[size])
      tsl_options_define(options, name_of_size(test, size),
                         format_string(test->context, "%" PRId64, test->sizes[size]));
    else if (test->generator->size_is_used[size] && test->typical[size] >= 0)
      tsl_options_add_typical(options, name_of_size(test, size), test->typical[size]);
  }
  EACH (name, test->disabled)
    tsl_options_disable(options, *name);
  return options;
}

static void save_input(const Case *test, const Argument *argument, const char *folder, Text *command) {
  Context *context = test->context;
  if (argument->role == TSL_SCALAR) {
    text_print(command, " --in %s=%s", argument->name, array_value_string(context, argument->array, 0));
    return;
  }
  const char *path = format_string(context, "%s/%s.npy", folder, argument->name);
  PendingFile *file = pending_open(context, path);
  npy_write(context, file, argument->before);
  pending_commit(context, file);
  text_print(command, " --in %s=%s", argument->name, path);
}

static void note_placements(const Case *test, Text *command) {
  EACH (argument, test->arguments) {
    if (!argument->placement.start &&
        !memcmp(argument->placement.strides, argument->array->strides, sizeof argument->array->strides))
      continue;
    tsl_shape strides = {.rank = argument->array->shape.rank};
    memcpy(strides.extents, argument->placement.strides, sizeof strides.extents);
    text_print(command,
               "\n# tslc passes it dense, but here %s had strides %s and started %" PRId64 " elements in",
               argument->name, shape_string(test->context, &strides), argument->placement.start);
  }
}

const char *case_save(const Case *test, const char *folder, const char *device) {
  Context *context = test->context;
  Text command = {.context = context};
  mkdir(folder, 0777);
  write_file(context, format_string(context, "%s/case.tsl", folder), test->text, strlen(test->text));
  text_print(&command, "%stslc run %s/case.tsl --op %s --device %s --arch %s --precision %s --verify%s",
             test->latest ? "TESSEL_SIM_ASYNC=latest " : "", folder, test->op, device, test->arch,
             test->precision, test->deterministic ? " --deterministic" : "");
  Text sizes = {.context = context};
  for (int size = 0; size < AXES; size++) {
    if (!test->generator->size_is_used[size])
      continue;
    text_print(&sizes, " %c=%" PRId64, SIZE_NAMES[size], test->sizes[size]);
    if (test->is_fixed[size])
      text_print(&command, " -D %c=%" PRId64, SIZE_NAMES[size], test->sizes[size]);
    else if (test->typical[size] != test->sizes[size] && test->typical[size] >= 0)
      text_print(&command, " --typical %c=%" PRId64, SIZE_NAMES[size], test->typical[size]);
    else if (test->typical[size] < 0)
      text_print(&sizes, " (no typical value)");
  }
  EACH (name, test->disabled)
    text_print(&command, " --disable %s", *name);
  if (test->schedule) {
    write_file(context, format_string(context, "%s/schedule", folder), test->schedule,
               strlen(test->schedule));
    text_print(&command, " --schedule %s/schedule", folder);
  }
  EACH (argument, test->arguments) {
    if (argument->role != TSL_OUTPUT)
      save_input(test, argument, folder, &command);
  }
  text_print(&command, "\n# sizes:%s", text_string(&sizes));
  note_placements(test, &command);
  if (test->is_listed)
    text_print(&command, "\n# here it ran as the second item of a list");
  const char *respelled = test->leading_axes ? text_with_leading_axes(test) : NULL;
  if (respelled) {
    write_file(context, format_string(context, "%s/leading.tsl", folder), respelled, strlen(respelled));
    text_print(&command, "\n# here the device ran leading.tsl, with --leading-axes %d", test->leading_axes);
  }
  return text_string(&command);
}
