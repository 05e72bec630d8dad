// Differentiates a program definition by definition, from the last to the first.
#include "passes/gradient/gradient.h"

#include "passes/gradient/private.h"
#include "passes/gradient/stray_slopes.h"

static const char *slope_name(Gradient *gradient, const Tensor *tensor) {
  const Tensor *original = table_get(&gradient->originals, tensor);
  return format_string(gradient->context, "d%s", (original ? original : tensor)->name);
}

static Tensor *add_slope_parameter(Gradient *gradient, const Tensor *of, TensorRole role) {
  Tensor *tensor = tensor_create(gradient->context, slope_name(gradient, of), role, of->type, of->shape);
  tensor->declared = of->declared;
  tensor->place = of->place;
  PUSH(gradient->context, gradient->program->parameters, tensor);
  return tensor;
}

static void seed_output(Gradient *gradient, const StraySlopes *strays, Tensor *output) {
  Context *context = gradient->context;
  Tensor *seed = add_slope_parameter(gradient, output, TENSOR_INPUT);
  table_set(context, &gradient->slopes, seed, table_get(&gradient->definitions, output));
  Exprs indices = gather_indices(gradient, output);
  Slope slope = {indices, expr_bool(context, true),
                 spoil_seed(strays, output, expr_read(context, seed, indices.items))};
  Arrivals *arrivals = NEW(context, Arrivals);
  PUSH(context, *arrivals, (Arrival){expr_read(context, output, indices.items), slope});
  table_set(context, &gradient->arrivals, output, arrivals);
}

// Maps each tensor that `roots` depend on to the position of the last definition that needs it.
static Table last_needed(Gradient *gradient, Tensors roots) {
  Context *context = gradient->context;
  Table needed = {0};
  int count = gradient->program->definitions.count, *positions = NEW_ARRAY(context, int, count + 1);
  EACH (root, roots)
    table_set(context, &needed, *root, &positions[count]);
  for (int at = count - 1; at >= 0; at--) {
    const Definition *definition = gradient->program->definitions.items[at];
    positions[at] = at;
    if (!table_get(&needed, definition->tensor) || definition->tensor->role == TENSOR_INPUT)
      continue;
    Exprs nodes = definition_nodes(context, definition);
    EACH (node, nodes) {
      if ((*node)->op == OP_READ && !table_get(&needed, (*node)->tensor))
        table_set(context, &needed, (*node)->tensor, &positions[at]);
    }
  }
  positions[count] = count - 1;
  return needed;
}

// Only a shift that is chosen, as a maximum is, is worth the search.
static bool may_be_shift(Context *context, const Definition *definition) {
  Exprs nodes = definition_nodes(context, definition);
  bool chooses = definition->value->op == OP_SELECT;
  EACH (node, nodes) {
    const Expr *e = *node;
    chooses |= e->kind == KIND_FLOAT &&
               (e->op == OP_MAX || e->op == OP_MIN ||
                (e->op == OP_REDUCE && (e->reducer == REDUCE_MAX || e->reducer == REDUCE_MIN)));
  }
  return chooses;
}

static void find_active(Gradient *gradient, Tensors inputs, Tensors outputs) {
  Context *context = gradient->context;
  Table needed = last_needed(gradient, outputs);
  EACH (input, inputs)
    table_set(context, &gradient->active, *input, *input);
  for (int at = 0; at < gradient->program->definitions.count; at++) {
    const Definition *definition = gradient->program->definitions.items[at];
    Backward probe = {.gradient = gradient, .context = context};
    if (table_get(&needed, definition->tensor) && gradient_is_active(&probe, definition->value) &&
        !(may_be_shift(context, definition) && shift_cancels(gradient, at, outputs, &needed)))
      table_set(context, &gradient->active, definition->tensor, definition->tensor);
    note_sources(gradient, definition);
  }
}

// The slope of a recurrence is a recurrence that runs the other way.
static void reverse_recurrence(Gradient *gradient, const Definition *forward) {
  Context *context = gradient->context;
  Exprs indices = gather_indices(gradient, forward->tensor);
  Tensor *tensor = gradient_tensor(gradient, slope_name(gradient, forward->tensor), KIND_FLOAT, indices);
  tensor->recurrent = true;
  tensor->place = forward->place;
  const Arrivals *arrivals = table_get(&gradient->arrivals, forward->tensor);
  int from_others = arrivals->count;
  Slope direct = slope_within_reach(context, gather_slope(gradient, forward->tensor, indices));
  Expr *reach = reach_of_steps(gradient, forward, indices, direct.condition);
  Expr *carried = expr_read(context, tensor, forward->indices.items);
  pass_backward(gradient, forward, (Slope){.condition = reach, .value = carried});
  for (int i = from_others; i < arrivals->count; i++)
    arrivals->items[i].slope = with_reach_in_factor(context, arrivals->items[i].slope, reach, carried);
  Expr *value = slope_or_zero(context, gather_slope(gradient, forward->tensor, indices).slope);
  Definition *definition = gradient_define(gradient, tensor, indices, value, forward->place);
  tensor->recurrent = arrivals->count > from_others;
  if (tensor->recurrent) {
    definition->step = indices.items[exprs_find(forward->indices, forward->step)];
    definition->backward = !forward->backward;
  }
}

static bool is_plain_read(const Expr *e) {
  return e->depth <= 2 && (e->op == OP_READ || !e->count);
}

// The condition stays with the slope's readers, so its own definition has it only to keep reads in range.
static void reverse_definition(Gradient *gradient, const Definition *forward) {
  Context *context = gradient->context;
  Exprs indices = gather_indices(gradient, forward->tensor);
  Merged merged = gather_slope(gradient, forward->tensor, indices);
  if (expr_is_false(merged.slope.condition))
    return;
  merged.reach = named_if_deep(gradient, merged.reach, forward, indices);
  Expr *whole = expr_substitute(context, forward->value, forward->indices, indices);
  Slope slope = whole->op == OP_REDUCE && whole->reducer == REDUCE_SUM
                    ? slope_for_sum(gradient, merged, whole)
                    : slope_within_reach(context, merged);
  if (!is_plain_read(slope.value)) {
    Tensor *tensor = gradient_tensor(gradient, slope_name(gradient, forward->tensor), KIND_FLOAT, indices);
    tensor->place = forward->place;
    table_set(context, &gradient->slopes, tensor, (void *)forward);
    Expr *value = gradient_is_safe(gradient, slope.value) ? slope.value : slope_or_zero(context, slope);
    gradient_define(gradient, tensor, indices, value, forward->place);
    slope.value = expr_read(context, tensor, indices.items);
  }
  slope.condition = expr_substitute(context, slope.condition, indices, forward->indices);
  slope.value = expr_substitute(context, slope.value, indices, forward->indices);
  pass_backward(gradient, forward, slope);
}

static Tensors define_input_slopes(Gradient *gradient, const StraySlopes *strays, Tensors inputs) {
  Tensors slopes = {0};
  EACH (input, inputs) {
    Tensor *tensor = add_slope_parameter(gradient, *input, TENSOR_OUTPUT);
    Exprs indices = gather_indices(gradient, *input);
    Expr *value = slope_or_zero(gradient->context, gather_slope(gradient, *input, indices).slope);
    gradient_define(gradient, tensor, indices, spoil_slope(strays, value), (*input)->place);
    PUSH(gradient->context, slopes, tensor);
  }
  return slopes;
}

static Exprs fresh_indices(Context *context, Exprs indices) {
  Exprs fresh = {0};
  EACH (index, indices)
    PUSH(context, fresh, expr_symbol(context, *(*index)->symbol));
  return fresh;
}

static Expr *bind_afresh(Context *context, Expr *e, void *state) {
  (void)state;
  if (e->op != OP_REDUCE)
    return e;
  Exprs old = reduce_indices(e), fresh = fresh_indices(context, old);
  Expr *result =
      expr_reduce(context, e->reducer, fresh, expr_substitute(context, reduce_condition(e), old, fresh),
                  expr_substitute(context, reduce_term(e), old, fresh));
  result->place = e->place;
  return result;
}

// As in a lowered program, no two definitions or reductions then bind the same index.
static void give_own_indices(Context *context, Definition *definition) {
  Exprs fresh = fresh_indices(context, definition->indices);
  Expr *value = expr_rewrite(context, definition->value, bind_afresh, NULL);
  definition->value = expr_substitute(context, value, definition->indices, fresh);
  if (definition->step)
    definition->step = fresh.items[exprs_find(definition->indices, definition->step)];
  definition->indices = fresh;
}

static void finish_definitions(Gradient *gradient) {
  EACH (definition, gradient->program->definitions)
    (*definition)->value =
        with_reaches_spelled_out(gradient, with_finite_weights(gradient, (*definition)->value));
}

static void keep_needed(Gradient *gradient, Tensors results) {
  Program *program = gradient->program;
  Table needed = last_needed(gradient, results);
  int kept = 0;
  EACH (item, program->definitions) {
    Definition *definition = *item;
    if (!table_get(&needed, definition->tensor) || definition->tensor->role == TENSOR_INPUT)
      continue;
    give_own_indices(gradient->context, definition);
    program->definitions.items[kept++] = definition;
  }
  program->definitions.count = kept;
}

static Expr *read_twin(Context *context, Expr *e, void *twins) {
  Tensor *twin = e->op == OP_READ ? table_get(twins, e->tensor) : NULL;
  return twin ? expr_read(context, twin, e->operands) : e;
}

// Moves the value to an intermediate, its twin, of which the tensor becomes a copy. A recurrence sees its own
// values unrounded, and all readers see a logsumexp in its two parts; they read the twin.
static void add_twin(Gradient *gradient, Definition *definition, Table *twins) {
  Context *context = gradient->context;
  Tensor *tensor = definition->tensor;
  Definition *moved = NEW(context, Definition);
  *moved = *definition;
  const char *name = format_string(context, "%s_exact", tensor->name);
  moved->tensor = gradient_tensor(gradient, name, KIND_FLOAT, definition->indices);
  moved->tensor->place = tensor->place;
  moved->tensor->recurrent = tensor->recurrent;
  Table own = {0};
  table_set(context, definition->step ? &own : twins, tensor, moved->tensor);
  moved->value = expr_rewrite(context, moved->value, read_twin, &own);
  add_forward_definition(gradient, moved);
  table_set(context, &gradient->originals, moved->tensor, tensor);
  tensor->recurrent = false;
  definition->step = NULL;
  definition->backward = false;
  definition->value = expr_read(context, moved->tensor, definition->indices.items);
}

// The tensors whose own values a gradient may want: those that are read, and those that are one reduction.
static Table values_in_use(Context *context, const Program *forward) {
  Table used = {0};
  EACH (definition, forward->definitions) {
    Exprs nodes = definition_nodes(context, *definition);
    EACH (node, nodes)
      if ((*node)->op == OP_READ)
        table_set(context, &used, (*node)->tensor, *node);
    if ((*definition)->value->op == OP_REDUCE)
      table_set(context, &used, (*definition)->tensor, *definition);
  }
  return used;
}

static void add_forward_definitions(Gradient *gradient, const Program *forward) {
  Context *context = gradient->context;
  Table twins = {0}, used = values_in_use(context, forward);
  EACH (item, forward->definitions) {
    Definition *definition = *item;
    ENSURE(context, !definition->targets.count);
    if (twins.count)
      definition->value = expr_rewrite(context, definition->value, read_twin, &twins);
    if (table_get(&used, definition->tensor) && output_loses_too_much(gradient, definition))
      add_twin(gradient, definition, &twins);
    add_forward_definition(gradient, definition);
  }
}

static void take_outputs_as_inputs(Program *program) {
  EACH (parameter, program->parameters) {
    if ((*parameter)->role == TENSOR_OUTPUT) {
      (*parameter)->role = TENSOR_INPUT;
      (*parameter)->recurrent = false;
    }
  }
}

Program *differentiate_program(Context *context, Program *forward, Tensors inputs, Tensors outputs) {
  const StraySlopes *strays = catch_stray_slopes(context, forward, outputs);
  Program *program = NEW(context, Program);
  *program = *forward;
  program->definitions = (__typeof__(program->definitions)){0};
  Gradient gradient = {.context = context, .program = program, .facts = program_facts(context, forward)};
  add_forward_definitions(&gradient, forward);
  find_active(&gradient, inputs, outputs);
  take_outputs_as_inputs(program);
  note_normalisers(&gradient);
  define_finite_logsumexps(&gradient);
  int forward_count = program->definitions.count;
  EACH (output, outputs)
    seed_output(&gradient, strays, *output);
  for (int at = program->definitions.count - 1; at >= 0; at--) {
    const Definition *definition = program->definitions.items[at];
    if (table_get(&gradient.active, definition->tensor) && table_get(&gradient.arrivals, definition->tensor))
      (definition->step ? reverse_recurrence : reverse_definition)(&gradient, definition);
  }
  Tensors results = define_input_slopes(&gradient, strays, inputs);
  finish_definitions(&gradient);
  round_f16_slopes(&gradient, outputs, forward_count);
  finish_logsumexps(&gradient);
  keep_needed(&gradient, results);
  return program;
}
