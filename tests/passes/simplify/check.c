#include "tests/passes/simplify/check.h"

#include "frontend/frontend.h"
#include "ir/eval/eval.h"
#include "tests/harness/harness.h"

#include <math.h>
#include <string.h>

enum { TRIALS = 40, MAX_ATTEMPTS = 2000 };

void run_checked(void (*work)(Context *, void *), void *argument) {
  Context *context = context_create();
  Outcome outcome = context_try(context, work, argument);
  ck_assert_msg(outcome == OUTCOME_OK, "%s", diagnostics_text(context, false));
  context_destroy(context);
}

const char *program_text(Context *context, const Program *program) {
  Text text = {.context = context};
  program_print(&text, program);
  return text_string(&text);
}

Program *lower_text(Context *context, const char *source) {
  Unit *unit = unit_load_text(context, "test.tsl", source, strlen(source), (LoadOptions){0});
  return unit_lower(context, unit, unit_entry(context, unit, NULL), (FixedSettings){0});
}

int count_in_program(Context *context, const Program *program, Op op) {
  int count = 0;
  EACH (definition, program->definitions) {
    Exprs nodes = definition_nodes(context, *definition);
    EACH (node, nodes)
      count += (*node)->op == op;
  }
  return count;
}

static Program *parse_back(Context *context, const Program *program) {
  const char *text = program_text(context, program);
  Source *source = NEW(context, Source);
  *source = (Source){"printed.tir", text, strlen(text)};
  Program *copy = program_parse(context, source);
  ck_assert_str_eq(program_text(context, copy), text);
  return copy;
}

static int64_t draw(uint64_t *state, int64_t low, int64_t high) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)((*state >> 33) % (uint64_t)(high - low + 1));
}

static bool sizes_are_valid(Context *context, const Program *program, const int64_t *sizes) {
  bool valid = true;
  EACH (requirement, program->requirements)
    valid &= evaluate_size(context, program, sizes, requirement->condition) != 0;
  EACH (parameter, program->parameters) {
    EACH (extent, (*parameter)->shape)
      valid &= evaluate_size(context, program, sizes, *extent) >= 0;
  }
  return valid;
}

// Few distinct values, so that there are ties, and exact ones, so that the order of a sum does not show.
static void fill_randomly(const HostTensor *tensor, uint64_t *state, bool with_specials) {
  static const double specials[] = {NAN, INFINITY, -INFINITY, -INFINITY};
  for (int64_t i = 0; i < host_tensor_count(tensor); i++) {
    Value value = {.integer = tensor->type == TYPE_BOOL ? draw(state, 0, 1) : draw(state, -2, 6)};
    Kind kind = type_kind(tensor->type);
    if (kind == KIND_FLOAT)
      value.real =
          with_specials && !draw(state, 0, 5) ? specials[draw(state, 0, 3)] : (double)draw(state, -4, 4) / 2;
    host_tensor_store(tensor, i, kind, value);
  }
}

static HostTensor *evaluate_with(Context *context, const Program *program, const int64_t *sizes,
                                 uint64_t seed, bool with_specials) {
  HostTensor *arguments = NEW_ARRAY(context, HostTensor, program->parameters.count);
  for (int i = 0; i < program->parameters.count; i++) {
    arguments[i] = host_tensor_for(context, program, sizes, program->parameters.items[i]);
    fill_randomly(&arguments[i], &seed, with_specials);
  }
  evaluate_program(context, program, arguments, (EvalOptions){.zero_out_of_range = true});
  return arguments;
}

// Skipping a product with a factor of 0 may turn NaN into a number; nothing else may change what is finite.
static bool agree(Type type, Value want, Value got, bool may_skip_zeros) {
  if (type_kind(type) != KIND_FLOAT)
    return want.integer == got.integer;
  if (!isfinite(want.real))
    return may_skip_zeros || !isfinite(got.real);
  return fabs(want.real - got.real) <= 1e-6 * (1 + fabs(want.real));
}

static void compare_values(Context *context, const Program *before, const Program *after,
                           const int64_t *sizes, int trial) {
  // Factors known to be 0 are bools, and sums of nothing.
  bool has_zero_factor = count_in_program(context, before, OP_TO_INTEGER) > 0;
  for (int i = 0; i < before->sizes.count; i++)
    has_zero_factor |= sizes[i] == 0 && count_in_program(context, before, OP_REDUCE) > 1;
  bool with_specials = trial % 4 == 3, may_skip_zeros = with_specials && has_zero_factor;
  HostTensor *want = evaluate_with(context, before, sizes, (uint64_t)trial, with_specials);
  HostTensor *got = evaluate_with(context, after, sizes, (uint64_t)trial, with_specials);
  for (int i = 0; i < before->parameters.count; i++) {
    for (int64_t at = 0; at < host_tensor_count(&want[i]); at++) {
      if (!agree(want[i].type, host_tensor_load(&want[i], at), host_tensor_load(&got[i], at), may_skip_zeros))
        ck_abort_msg("%s differs at %d in trial %d, after\n%s", before->parameters.items[i]->name, (int)at,
                     trial, program_text(context, after));
    }
  }
}

Program *rewrite_checked(Context *context, const Program *program, const char *name, const Request *request) {
  Program *rewritten = parse_back(context, program);
  // That pass gives a read out of range its value, so what is compared has been through it too.
  Program *exposed = parse_back(context, program);
  if (!name || !strcmp(name, "expose-strays"))
    expose_strays(context, exposed, request);
  int passes_run = 0;
  for (int i = 0; i < program_pass_count; i++) {
    if (name && strcmp(name, program_passes[i].name) != 0)
      continue;
    program_passes[i].run(context, rewritten, request);
    program_verify(context, rewritten);
    passes_run++;
  }
  ck_assert_int_gt(passes_run, 0);
  parse_back(context, rewritten);
  uint64_t state = 1;
  int64_t *sizes = NEW_ARRAY(context, int64_t, program->sizes.count);
  int trial = 0;
  for (int attempt = 0; attempt < MAX_ATTEMPTS && trial < TRIALS; attempt++) {
    for (int i = 0; i < program->sizes.count; i++)
      sizes[i] = draw(&state, trial % 3 ? 1 : 0, program->sizes.count > 5 ? 3 : 6);
    if (sizes_are_valid(context, rewritten, sizes))
      compare_values(context, exposed, rewritten, sizes, trial++);
  }
  ck_assert_int_eq(trial, TRIALS);
  return rewritten;
}
