// Keeps what rests on a stray read from looking like a result. The first of these that applies does it:
//
//   sizes alone decide     a requirement, so the call fails and the kernels stay as they are
//   the test is dear       the read gives NaN, or else the first sum of it, if nothing would hide that or
//                          be slowed
//   the output is a float  it is NaN where the test holds; operands stay plain reads
//   else                   a check, which fails the launch
#include "ir/loop/updates.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/strays.h"

typedef struct {
  const StrayMap *map;
  Table spoiled; // from a read that gives NaN to itself, and from such a sum to where it does
  Table renamed; // from an output to the intermediate that its readers now read
  Rewriting spoiling;
} Exposure;

// Returns the strays that no NaN on the way sees to.
static Strays spoil_on_the_way(Exposure *exposure, Strays strays) {
  Context *context = exposure->map->context;
  EACH (stray, strays)
    if (stray->is_dear && may_give_nan(exposure->map, stray->read))
      table_set(context, &exposure->spoiled, stray->read, stray->read);
  Strays seen = {0}, others = {0};
  EACH (stray, strays) {
    bool by_read = stray->read && table_get(&exposure->spoiled, stray->read);
    bool by_sum = !by_read && stray->is_dear && may_give_nan(exposure->map, stray->sum);
    if (by_sum) {
      Expr *earlier = table_get(&exposure->spoiled, stray->sum);
      table_set(context, &exposure->spoiled, stray->sum,
                earlier ? expr_or(context, earlier, stray->sum_strays) : stray->sum_strays);
    }
    PUSH(context, *(by_read || by_sum ? &seen : &others), *stray);
  }
  return strays_beyond(context, others, seen);
}

static Expr *spoiled_node(Context *context, Expr *e, void *state) {
  const Exposure *exposure = state;
  Expr *original = exposure->spoiling.original, *strays = table_get(&exposure->spoiled, original);
  if (!strays)
    return e;
  if (original->op == OP_READ)
    return nan_where(context, expr_not(context, read_in_range(context, e->tensor, e->operands)), e);
  // As a factor, which leaves a constant scale in sight of the algebra.
  return expr_multiply(context, e, nan_where(context, strays, expr_float(context, 1)));
}

// An output's readers go on seeing its plain value, which the algebra of reductions may need to see through.
static void spoil_output(Exposure *exposure, Tensor *output, Exprs indices, Expr *strays) {
  Context *context = exposure->map->context;
  Program *program = exposure->map->program;
  Definition **item = program->definitions.items;
  while ((*item)->tensor != output)
    item++;
  Definition *definition = *item;
  Expr *value = definition->value;
  Table read = definitions_reads(context, program->definitions, 0);
  if (definition->targets.count || table_get(&read, output)) {
    Tensor *plain = tensor_copy(context, output);
    plain->name = unused_tensor_name(context, program, output->name, "plain");
    plain->role = TENSOR_INTERMEDIATE;
    definition->tensor = plain;
    table_set(context, &exposure->renamed, output, plain);
    value = expr_read(context, plain, indices.items);
    output->recurrent = false;
  } else {
    // It moves to the end, behind the definitions that the test reads.
    for (; item < &LAST(program->definitions); item++)
      item[0] = item[1];
    program->definitions.count--;
  }
  value = nan_where(context, strays, value);
  PUSH(context, program->definitions, definition_create(context, output, indices, value, definition->place));
}

static void add_check(const StrayMap *map, const Definition *definition, Strays strays) {
  Context *context = map->context;
  Exprs axes = exprs_common(context, definition->indices, strays_condition(context, strays)->free);
  Strays anywhere = {0};
  EACH (stray, strays)
    stray_somewhere(map, exprs_minus(context, definition->indices, axes), *stray, &anywhere);
  const char *name = unused_tensor_name(context, map->program, definition->tensor->name, "check");
  Definition *check = define_intermediate(context, map->program, name, axes,
                                          strays_condition(context, anywhere), definition->place);
  check->tensor->complaint = stray_message(context, strays.items[0].tensor);
  PUSH(context, map->program->definitions, check);
}

// One check for each tensor that is read, so that each has its name to give.
static void add_checks(const StrayMap *map, const Definition *definition, Strays strays) {
  while (strays.count)
    add_check(map, definition, take_alike(map->context, &strays, false));
}

// Returns where the definition's value must be NaN.
static Expr *expose(Exposure *exposure, const Definition *definition, Strays strays) {
  const StrayMap *map = exposure->map;
  strays = spoil_on_the_way(exposure, require_no_strays(map, definition, strays));
  if (type_has_nan(definition->tensor->type))
    return strays_condition(map->context, strays);
  add_checks(map, definition, strays);
  return expr_bool(map->context, false);
}

// No NaN could show that a point has gone to the wrong place. Returns the patch's new position.
static int expose_patch(Exposure *exposure, int position) {
  const StrayMap *map = exposure->map;
  Context *context = map->context;
  Definition *patch = map->program->definitions.items[position];
  const PatchStrays *strays = table_get(&map->patches, patch->tensor);
  add_checks(map, patch, require_no_strays(map, patch, strays->position));
  patch->value = nan_where(context, expose(exposure, patch, strays->value), patch->value);
  if (!strays_of(map, patch->old).count)
    return position;
  const Definition *old = table_get(&map->definitions, patch->old);
  Expr *start =
      nan_where(context, expose(exposure, old, strays_of(map, patch->old)), definition_read(context, old));
  patch->old =
      insert_definition(context, map->program, &position, patch->tensor->name, "start", old->indices, start)
          ->tensor;
  patch->old->type = old->tensor->type;
  patch->old->declared = old->tensor->declared;
  return position;
}

void expose_strays(Context *context, Program *program, const Request *request) {
  (void)request;
  const StrayMap *map = find_strays(context, program);
  Exposure exposure = {.map = map};
  for (int at = 0; at < program->definitions.count; at++)
    if (program->definitions.items[at]->old)
      at = expose_patch(&exposure, at);
  EACH (output, program_outputs(context, program)) {
    const Definition *definition = table_get(&map->definitions, *output);
    Expr *strays = expose(&exposure, definition, strays_of(map, *output));
    if (!expr_is_false(strays))
      spoil_output(&exposure, *output, definition->indices, strays);
  }
  exposure.spoiling = (Rewriting){spoiled_node, .state = &exposure};
  rewrite_program(context, program, &exposure.spoiling);
  rewrite_program(context, program, &(Rewriting){read_renamed, .state = &exposure.renamed});
}
