#include "tests/passes/fuse/trial.h"

#include "frontend/frontend.h"
#include "passes/forms/split.h"
#include "passes/gradient/gradient.h"
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/simplify/rewrites.h"

#include <check.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FixedSettings parse_pairs(Context *context, const char *text) {
  FixedSettings pairs = {0};
  char *rest = (char *)format_string(context, "%s", text ? text : "");
  for (char *word = strtok_r(rest, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
    char *equals = strchr(word, '=');
    *equals = 0;
    PUSH(context, pairs, (FixedSetting){word, equals + 1});
  }
  return pairs;
}

static int64_t *size_values(Context *context, const Program *program, const char *text, int64_t otherwise) {
  FixedSettings pairs = parse_pairs(context, text);
  int64_t *values = NEW_ARRAY(context, int64_t, program->sizes.count + 1);
  for (int k = 0; k < program->sizes.count; k++) {
    values[k] = otherwise;
    EACH (pair, pairs)
      if (strcmp(pair->name, program->sizes.items[k].symbol->symbol->name) == 0)
        values[k] = strtoll(pair->value, NULL, 10);
  }
  return values;
}

static double extent_of(Trial *trial, const Expr *index) {
  return (double)typical_value(trial->context, &trial->typical, index->symbol->extent);
}

static double bytes_of(Trial *trial, const Tensor *tensor) {
  double bytes = type_bits(tensor->type) / 8.0;
  EACH (extent, tensor->shape)
    bytes *= (double)typical_value(trial->context, &trial->typical, *extent);
  return bytes;
}

// A value is computed again for each tile of 128 of an index in scope that it does not use.
static double work_in(Trial *trial, Expr *e, Exprs scope, Table *seen) {
  if (!e->count || table_get(seen, e))
    return 0;
  table_set(trial->context, seen, e, e);
  Exprs inner = {0};
  double points = 1;
  EACH (index, scope) {
    points *= expr_uses(e, *index) ? extent_of(trial, *index) : ceil(extent_of(trial, *index) / 128);
    PUSH(trial->context, inner, *index);
  }
  double work = e->kind == KIND_FLOAT && e->op != OP_MULTIPLY && e->op != OP_REDUCE ? points / 2e7 : 0;
  if (e->op == OP_REDUCE) {
    for (int k = 2; k < e->count; k++) {
      points *= extent_of(trial, e->operands[k]);
      exprs_add_once(trial->context, &inner, e->operands[k]);
    }
    work = points / 3e8;
  }
  for (int k = 0; k < e->count; k++)
    work += work_in(trial, e->operands[k], inner, seen);
  return work;
}

static double rough_cost(Nest *nest, void *state) {
  Trial *trial = state;
  Context *context = trial->context;
  trial->estimates++;
  nest_verify(context, nest);
  if (trial->setting.counts_kernels)
    return 1e6;
  Table seen = {0};
  double bytes = 0;
  double work = 0;
  Exprs scope = {0};
  EACH (write, nest->writes)
    scope = write->indices.count > scope.count ? write->indices : scope;
  Exprs outer = nest_outer_reductions(context, nest);
  EACH (reduction, outer)
    work += work_in(trial, *reduction, scope, &seen);
  EACH (write, nest->writes) {
    bytes += bytes_of(trial, write->tensor);
    work += work_in(trial, write->value, scope, &seen);
  }
  Exprs nodes = nest_nodes(context, nest);
  EACH (node, nodes)
    if ((*node)->op == OP_READ && !table_get(&seen, (*node)->tensor)) {
      table_set(context, &seen, (*node)->tensor, *node);
      bytes += bytes_of(trial, (*node)->tensor);
    }
  return 3 + bytes / 3e6 + work;
}

static Program *lower(Context *context, Setting setting) {
  const char *source = setting.source;
  LoadOptions options = {.differentiate = differentiate_program};
  Unit *unit = strchr(source, '{')
                   ? unit_load_text(context, "examples/trial.tsl", source, strlen(source), options)
                   : unit_load_file(context, source, options);
  return unit_lower(context, unit, unit_entry(context, unit, setting.op),
                    parse_pairs(context, setting.fixed));
}

static const char *no_forms(int number) {
  (void)number;
  return NULL;
}

static void plan(Context *context, void *state) {
  Trial *trial = state;
  Setting setting = trial->setting;
  trial->written = lower(context, setting);
  Request request = {.typical = size_values(context, trial->written, setting.typical, -1)};
  expose_strays(context, trial->written, &request); // the evaluator would report them
  if (setting.disabled)
    PUSH(context, request.disabled, setting.disabled);
  // Kernels that take turns are no definitions; tests/passes/fuse/test_chunks.py runs those.
  PUSH(context, request.disabled, "chunks");
  trial->program = lower(context, setting);
  for (int k = 0; k < program_pass_count; k++)
    program_passes[k].run(context, trial->program, &request);
  trial->typical = typical_sizes(context, trial->program, &request);
  Source *text = NEW(context, Source);
  *text = (Source){"trial.schedule",
                   format_string(context, "tessel-schedule %d\n%s", SCHEDULE_VERSION,
                                 setting.schedule ? setting.schedule : ""),
                   0};
  text->length = strlen(text->text);
  ScheduleFile file = schedule_parse(context, text, no_forms);
  FusionChoices choices = fusion_choices_read(context, &file);
  trial->plan = plan_fusion(context, trial->program, &request, &choices, rough_cost, trial);
}

static void fill_randomly(const HostTensor *tensor, uint64_t *seed) {
  for (int64_t at = 0; at < host_tensor_count(tensor); at++) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    double uniform = (double)(*seed >> 40) / (1 << 24);
    Kind kind = type_kind(tensor->type);
    double value = kind == KIND_FLOAT ? 4 * uniform - 2 : floor(uniform * (kind == KIND_BOOL ? 2 : 4));
    host_tensor_store(tensor, at, KIND_FLOAT, (Value){.real = value});
  }
}

static void make_arguments(Context *context, void *state) {
  Trial *trial = state;
  const Program *program = trial->written;
  int64_t *sizes = size_values(context, program, trial->setting.sizes, 5);
  trial->arguments = NEW_ARRAY(context, HostTensor, program->parameters.count);
  uint64_t seed = 1;
  for (int k = 0; k < program->parameters.count; k++) {
    Tensor *parameter = program->parameters.items[k];
    trial->arguments[k] = host_tensor_for(context, program, sizes, parameter);
    if (parameter->fallback)
      trial->arguments[k].data = NULL;
    else
      fill_randomly(&trial->arguments[k], &seed);
  }
}

// Tests run in processes of their own, which end before the memory matters.
static Trial *new_trial(Setting setting) {
  static Context *owner;
  static Context **contexts;
  static int count, capacity;
  owner = owner ? owner : context_create();
  Context *context = context_create();
  contexts = vector_grow(owner, contexts, count, &capacity, sizeof(Context *));
  contexts[count++] = context;
  Trial *trial = NEW(context, Trial);
  *trial = (Trial){context, setting, .estimates = 0};
  return trial;
}

static void must(Trial *trial, void (*work)(Context *, void *), void *state) {
  Outcome outcome = context_try(trial->context, work, state);
  ck_assert_msg(outcome == OUTCOME_OK, "%.900s", diagnostics_text(trial->context, false));
}

Trial *trial_start(Setting setting) {
  Trial *trial = new_trial(setting);
  must(trial, plan, trial);
  must(trial, make_arguments, trial);
  if (getenv("TESSEL_TEST_SHOW_NESTS"))
    printf("%s, %d estimates\n%s", trial->program->name, trial->estimates,
           nests_string(trial->context, trial->plan.nests));
  return trial;
}

const char *trial_refusal(Setting setting) {
  Trial *trial = new_trial(setting);
  ck_assert_int_eq(context_try(trial->context, plan, trial), OUTCOME_USER_ERROR);
  return diagnostics_text(trial->context, false);
}

void trial_fill(Trial *trial, const char *input, const double *values, int count) {
  for (int k = 0; k < trial->written->parameters.count; k++)
    if (strcmp(trial->written->parameters.items[k]->name, input) == 0) {
      for (int64_t at = 0; at < host_tensor_count(&trial->arguments[k]); at++)
        host_tensor_store(&trial->arguments[k], at, KIND_FLOAT, (Value){.real = values[at % count]});
      return;
    }
  ck_abort_msg("no input %s", input);
}

// Defines each element as the sum of the points that write it, so that a point too few or too many shows.
static void sum_over_writers(Context *context, const Write *write, Definition *definition) {
  Expr *condition = write->condition;
  definition->indices = (Exprs){0};
  for (int axis = 0; axis < write->subscripts.count; axis++) {
    Expr *subscript = write->subscripts.items[axis], *index = subscript;
    if (exprs_find(write->indices, subscript) < 0) {
      index = expr_index(context, "axis", write->tensor->shape.items[axis]);
      condition = expr_and(context, condition, expr_binary(context, OP_EQUAL, index, subscript));
    }
    PUSH(context, definition->indices, index);
  }
  Exprs others = {0};
  EACH (index, write->indices)
    if (exprs_find(definition->indices, *index) < 0)
      PUSH(context, others, *index);
  definition->value = expr_reduce(context, REDUCE_SUM, others, condition, write->value);
}

// Gives the write an index for each axis again, by solving its subscripts for the nest's own.
static Definition *as_definition(Context *context, const Nest *nest, const Write *write) {
  Definition *definition = NEW(context, Definition);
  *definition = (Definition){write->tensor, write->indices, write->value, .place = write->place};
  if (write->adds) {
    definition->joining = write->keeps_largest ? JOIN_MAX : JOIN_ADD;
    definition->targets = write->subscripts;
    definition->condition = write->condition;
    return definition;
  }
  if (!expr_is_true(write->condition)) {
    sum_over_writers(context, write, definition);
    return definition;
  }
  definition->indices = (Exprs){0};
  Exprs from = {0};
  Exprs to = {0};
  for (int axis = 0; axis < write->subscripts.count; axis++) {
    Expr *subscript = write->subscripts.items[axis];
    Expr *index = expr_index(context, "axis", write->tensor->shape.items[axis]);
    PUSH(context, definition->indices, index);
    EACH (part, subscript->free)
      PUSH(context, from, *part);
    if (subscript->free.count == 2) {
      PUSH(context, to, expr_binary(context, OP_FLOOR_DIVIDE, index, LAST(from)->symbol->extent));
      PUSH(context, to, expr_binary(context, OP_MODULO, index, LAST(from)->symbol->extent));
    } else if (subscript->free.count == 1) {
      PUSH(context, to, expr_replace(context, subscript, LAST(from), index));
    }
    if (nest->step && expr_uses(subscript, nest->step)) {
      definition->step = index;
      definition->backward = subscript != nest->step;
    }
  }
  definition->value = expr_substitute(context, write->value, from, to);
  return definition;
}

static Program *as_program(Context *context, const Program *like, Nests nests) {
  Program *program = NEW(context, Program);
  *program = *like;
  memset(&program->definitions, 0, sizeof program->definitions);
  EACH (nest, nests) {
    nest_verify(context, *nest);
    EACH (write, (*nest)->writes)
      PUSH(context, program->definitions, as_definition(context, *nest, write));
  }
  return program;
}

// Outputs come back as doubles, and nothing is rounded, so that the algebra can be held to a tight tolerance.
static HostTensor *run(Trial *trial, const Program *program) {
  HostTensor *arguments = NEW_ARRAY(trial->context, HostTensor, program->parameters.count);
  for (int k = 0; k < program->parameters.count; k++) {
    arguments[k] = trial->arguments[k];
    if (program->parameters.items[k]->role == TENSOR_OUTPUT)
      arguments[k] = host_tensor_create(trial->context, TYPE_F64, arguments[k].rank, arguments[k].shape);
  }
  evaluate_program(trial->context, program, arguments,
                   (EvalOptions){.no_rounding = true, .zero_out_of_range = true});
  return arguments;
}

typedef struct {
  Trial *trial;
  Nests nests;
} Comparison;

static bool agree(double got, double want) {
  if (!isfinite(want))
    return isnan(want) ? !isfinite(got) : got == want;
  return fabs(got - want) <= 1e-7 * (1 + fabs(want));
}

static void compare(Context *context, void *state) {
  Comparison *comparison = state;
  Trial *trial = comparison->trial;
  HostTensor *wanted = run(trial, trial->written);
  HostTensor *found = run(trial, as_program(context, trial->program, comparison->nests));
  for (int k = 0; k < trial->written->parameters.count; k++) {
    const Tensor *output = trial->written->parameters.items[k];
    for (int64_t at = 0; output->role == TENSOR_OUTPUT && at < host_tensor_count(&wanted[k]); at++) {
      double want = host_tensor_load(&wanted[k], at).real;
      double got = host_tensor_load(&found[k], at).real;
      if (!agree(got, want))
        ck_abort_msg("%s: %s[%d] is %.9g, not %.9g\n%.1700s", trial->program->name, output->name, (int)at,
                     got, want, nests_string(context, comparison->nests));
    }
  }
}

void trial_check(Trial *trial, Nests nests) {
  must(trial, compare, &(Comparison){trial, nests});
}

static Nests replacing(Context *context, Nests nests, int at, Nests others) {
  Nests changed = {0};
  for (int k = 0; k < nests.count; k++)
    if (k == at)
      PUSH_ALL(context, changed, others);
    else
      PUSH(context, changed, nests.items[k]);
  return changed;
}

static void check_forms_of(Trial *trial, int at) {
  Context *context = trial->context;
  Nests nests = trial->plan.nests;
  Exprs indices = nest_indices(context, nests.items[at]);
  Nest *centred = centre_nest(context, nests.items[at], indices);
  trial_check(trial, replacing(context, nests, at, (Nests){&centred, 1, 1}));
  // The second leaves some parts empty.
  const int parts[] = {2, 7, PART_PER_TILE};
  const int multiples[] = {1, 2, 2};
  EACH (index, indices)
    for (int way = 0; way < COUNT_OF(parts); way++) {
      Nests split = split_nest(context, trial->program, centred, *index, parts[way], multiples[way]);
      if (!centred->step && split.count)
        trial_check(trial, replacing(context, nests, at, split));
    }
}

static void check_forms(Context *context, void *state) {
  (void)context;
  Trial *trial = state;
  trial_check(trial, trial->plan.nests);
  for (int at = 0; at < trial->plan.nests.count; at++)
    check_forms_of(trial, at);
}

void trial_check_all_forms(Trial *trial) {
  must(trial, check_forms, trial);
}

Folds trial_folds(Trial *trial, int nest) {
  Context *context = trial->context;
  Nest *plain = trial->plan.nests.items[nest];
  return derive_folds(
      context, nest_outer_reductions(context, centre_nest(context, plain, nest_indices(context, plain))));
}

double trial_workspace(Trial *trial) {
  double bytes = 0;
  EACH (nest, trial->plan.nests)
    EACH (write, (*nest)->writes)
      bytes += write->tensor->role == TENSOR_INTERMEDIATE ? bytes_of(trial, write->tensor) : 0;
  return bytes;
}

int count_nodes(Context *context, const Nest *nest, Op op) {
  Exprs nodes = nest_nodes(context, nest);
  int count = 0;
  EACH (node, nodes)
    count += (*node)->op == op;
  return count;
}

const char *nests_string(Context *context, Nests nests) {
  Text text = {.context = context};
  EACH (nest, nests)
    nest_print(&text, *nest);
  return text_string(&text);
}
