// Keeps what rests on a stray read from looking like a result. The first of these that applies does it:
//
//   sizes alone decide     a requirement, so the call fails and the kernels stay as they are
//   the test is dear       the read gives NaN, or else the first sum of it, if nothing would hide that or
//                          be slowed
//   the output is a float  it is NaN where the test holds; operands stay plain reads
//   else                   a check, which fails the launch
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

void expose_strays(Context *context, Program *program, const Request *request) {
  (void)request;
  const StrayMap *map = find_strays(context, program);
  Exposure exposure = {.map = map};
  EACH (output, program->parameters) {
    Strays strays = strays_of(map, *output);
    if (!strays.count)
      continue;
    const Definition *definition = table_get(&map->definitions, *output);
    strays = spoil_on_the_way(&exposure, require_no_strays(map, definition, strays));
    bool has_nan = type_has_nan((*output)->type);
    if (has_nan && strays.count)
      spoil_output(&exposure, *output, definition->indices, strays_condition(context, strays));
    // One check for each tensor that is read, so that each has its name to give.
    while (!has_nan && strays.count)
      add_check(map, definition, take_alike(context, &strays, false));
  }
  exposure.spoiling = (Rewriting){spoiled_node, .state = &exposure};
  rewrite_program(context, program, &exposure.spoiling);
  rewrite_program(context, program, &(Rewriting){read_renamed, .state = &exposure.renamed});
}
