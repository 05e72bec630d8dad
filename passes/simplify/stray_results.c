// Keeps what rests on a stray read from looking like a result. The first of these that applies does it:
//
//   sizes alone decide     a requirement, so the call fails and the kernels stay as they are
//   the test is dear       the read gives NaN, or else the first sum of it, if nothing would hide that or be
//   slowed the output is a float  it is NaN where the test holds; operands stay plain reads else a check,
//   which fails the launch
#include "passes/simplify/rewrites.h"
#include "passes/simplify/strays.h"

typedef struct {
  Context *context;
  Program *program;
  const Fates *fates;
  Table spoiled; // from a read that gives NaN to itself, and from such a sum to where it does
  Table renamed; // from an output to the intermediate that its readers now read
} Exposure;

static bool is_spoiled(const Exposure *exposure, const Stray *stray) {
  return stray->read && table_get(&exposure->spoiled, stray->read);
}

static void spoil_sum(Exposure *exposure, const Stray *stray) {
  Expr *earlier = table_get(&exposure->spoiled, stray->sum), *strays = stray->sum_strays;
  table_set(exposure->context, &exposure->spoiled, stray->sum,
            earlier ? expr_binary(exposure->context, OP_OR, earlier, strays) : strays);
}

// Returns the strays that no NaN on the way sees to.
static Strays spoil_on_the_way(Exposure *exposure, Strays strays) {
  Context *context = exposure->context;
  EACH (stray, strays)
    if ((*stray)->is_dear && may_give_nan(exposure->fates, (*stray)->read))
      table_set(context, &exposure->spoiled, (*stray)->read, (*stray)->read);
  Strays seen = {0}, others = {0};
  EACH (stray, strays) {
    bool by_sum =
        !is_spoiled(exposure, *stray) && (*stray)->is_dear && may_give_nan(exposure->fates, (*stray)->sum);
    if (by_sum)
      spoil_sum(exposure, *stray);
    Strays *list = by_sum || is_spoiled(exposure, *stray) ? &seen : &others;
    PUSH(context, *list, *stray);
  }
  return strays_beyond(context, others, seen);
}

static Expr *renamed_node(Context *context, Expr *like, Expr **operands, void *state) {
  Tensor *renamed = like->op == OP_READ ? table_get(&((Exposure *)state)->renamed, like->tensor) : NULL;
  return renamed ? expr_read(context, renamed, operands) : expr_rebuild(context, like, operands);
}

static Expr *spoiled_node(Context *context, Expr *like, Expr **operands, void *state) {
  Expr *e = expr_rebuild(context, like, operands), *strays = table_get(&((Exposure *)state)->spoiled, like);
  if (!strays)
    return e;
  if (like->op == OP_READ)
    return nan_where(context, expr_unary(context, OP_NOT, read_in_range(context, like->tensor, operands)), e);
  // As a factor, which leaves a constant scale in sight of the algebra.
  return expr_multiply(context, e, nan_where(context, strays, expr_float(context, 1)));
}

static void append(Exposure *exposure, Tensor *tensor, Exprs indices, Expr *value, Place place) {
  Definition *definition = NEW(exposure->context, Definition);
  *definition = (Definition){.tensor = tensor, .indices = indices, .value = value, .place = place};
  PUSH(exposure->context, exposure->program->definitions, definition);
}

static Definition *find_definition(const Program *program, const Tensor *tensor) {
  int at = 0;
  while (program->definitions.items[at]->tensor != tensor)
    at++;
  return program->definitions.items[at];
}

static bool is_read(Context *context, const Program *program, const Tensor *tensor) {
  EACH (definition, program->definitions) {
    Exprs nodes = definition_nodes(context, *definition);
    EACH (node, nodes)
      if ((*node)->op == OP_READ && (*node)->tensor == tensor)
        return true;
  }
  return false;
}

// An output's readers go on seeing its plain value, which the algebra of reductions may need to see through.
static void spoil_output(Exposure *exposure, Tensor *output, Exprs indices, Expr *strays) {
  Context *context = exposure->context;
  Program *program = exposure->program;
  Definition *definition = find_definition(program, output);
  Expr *value = definition->value;
  if (definition->targets.count || is_read(context, program, output)) {
    Tensor *plain = NEW(context, Tensor);
    *plain = *output;
    plain->name = unused_tensor_name(context, program, output->name, "plain");
    plain->role = TENSOR_INTERMEDIATE;
    definition->tensor = plain;
    table_set(context, &exposure->renamed, output, plain);
    value = expr_read(context, plain, indices.items);
    output->recurrent = false;
  } else {
    // It moves to the end, behind the definitions that the test reads.
    Definition **item = program->definitions.items;
    while (*item != definition)
      item++;
    for (program->definitions.count--; item < program->definitions.items + program->definitions.count; item++)
      item[0] = item[1];
  }
  append(exposure, output, indices, nan_where(context, strays, value), definition->place);
}

static void add_check(Exposure *exposure, const StrayMap *map, const Definition *definition, Strays strays) {
  Context *context = exposure->context;
  Expr *condition = strays_condition(context, strays);
  Exprs axes = {0}, unused = {0}, shape = {0};
  EACH (index, definition->indices)
    exprs_add_once(context, expr_uses(condition, *index) ? &axes : &unused, *index);
  EACH (index, axes)
    PUSH(context, shape, (*index)->symbol->extent);
  Strays anywhere = {0};
  EACH (stray, strays)
    stray_somewhere(map, unused, **stray, &anywhere);
  const Tensor *read = strays.items[0]->tensor;
  Tensor *check = tensor_create(
      context, unused_tensor_name(context, exposure->program, definition->tensor->name, "check"),
      TENSOR_INTERMEDIATE, TYPE_BOOL, shape);
  check->complaint = stray_message(context, read);
  check->place = definition->place;
  append(exposure, check, axes, strays_condition(context, anywhere), definition->place);
}

// One for each tensor that is read, so that each has its name to give.
static void add_checks(Exposure *exposure, const StrayMap *map, const Definition *definition, Strays strays) {
  while (strays.count) {
    Strays alike = {0}, others = {0};
    EACH (stray, strays) {
      Strays *list = (*stray)->tensor == strays.items[0]->tensor ? &alike : &others;
      PUSH(exposure->context, *list, *stray);
    }
    add_check(exposure, map, definition, alike);
    strays = others;
  }
}

void expose_strays(Context *context, Program *program, const Request *request) {
  (void)request;
  Exposure exposure = {.context = context, .program = program, .fates = find_fates(context, program)};
  const StrayMap *map = find_strays(context, program);
  EACH (output, program->parameters) {
    Strays strays = strays_of(map, *output);
    if (!strays.count)
      continue;
    const Definition *definition = table_get(&map->definitions, *output);
    strays = spoil_on_the_way(&exposure, require_no_strays(map, definition, strays));
    if (strays.count && type_kind((*output)->type) == KIND_FLOAT)
      spoil_output(&exposure, *output, definition->indices, strays_condition(context, strays));
    else
      add_checks(&exposure, map, definition, strays);
  }
  rebuild_program(context, program, spoiled_node, &exposure);
  rebuild_program(context, program, renamed_node, &exposure);
}
