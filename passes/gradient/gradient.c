// Differentiates a program definition by definition, from the last to the first.
#include "passes/gradient/gradient.h"

#include "ir/loop/updates.h"
#include "passes/gradient/private.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/strays.h"

const char *slope_name(Gradient *gradient, const Tensor *tensor) {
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

static void seed_output(Gradient *gradient, Tensor *output, Expr *strays) {
  Context *context = gradient->context;
  Definition *definition = table_get(&gradient->definitions, output);
  Tensor *seed = add_slope_parameter(gradient, output, TENSOR_INPUT);
  table_set(context, &gradient->slopes, seed, definition);
  Exprs indices = gather_indices(gradient, output);
  strays = expr_substitute(context, strays, definition->indices, indices);
  Slope slope = {indices, expr_bool(context, true),
                 nan_where(context, strays, expr_read(context, seed, indices.items))};
  Arrivals *arrivals = TABLE_RECORD(context, &gradient->arrivals, output, Arrivals);
  PUSH(context, *arrivals, (Arrival){expr_read(context, output, indices.items), slope});
}

// See shift_cancels. The members of a recurrence are all needed if one is.
static Table last_needed(Context *context, Definitions definitions, Tensors outputs) {
  Table needed = {0};
  EACH (output, outputs)
    *TABLE_RECORD(context, &needed, *output, int) = definitions.count;
  DefinitionGroups groups = definition_groups(context, definitions);
  for (Definitions *group = groups.items + groups.count; group-- > groups.items;) {
    bool is_needed = false;
    EACH (member, *group)
      is_needed |= table_get(&needed, (*member)->tensor) != NULL;
    for (int at = group->count - 1; at >= 0 && is_needed; at--)
      EACH (read, nodes_of_op(context, group->items[at]->value, OP_READ))
        if (!table_get(&needed, (*read)->tensor))
          *TABLE_RECORD(context, &needed, (*read)->tensor, int) =
              (int)(group->items - definitions.items) + at;
  }
  return needed;
}

// Only a shift that is chosen, as a maximum is, is worth the search.
static bool may_be_shift(Context *context, const Definition *definition) {
  EACH (node, definition_nodes(context, definition))
    if ((*node)->kind == KIND_FLOAT &&
        ((*node)->op == OP_MAX || (*node)->op == OP_MIN || is_max_or_min(*node)))
      return true;
  return definition->value->op == OP_SELECT;
}

// Returns whether it has become active.
static bool activate(Gradient *gradient, const Table *needed, int at) {
  const Definition *definition = gradient->program->definitions.items[at];
  Backward probe = {.gradient = gradient, .context = gradient->context};
  return table_get(needed, definition->tensor) && gradient_is_active(&probe, definition->value) &&
         !(may_be_shift(gradient->context, definition) && shift_cancels(gradient, at, needed)) &&
         table_add(gradient->context, &gradient->active, definition->tensor);
}

static void find_active(Gradient *gradient, Tensors inputs, Tensors outputs) {
  Context *context = gradient->context;
  Definitions definitions = gradient->program->definitions;
  Table needed = last_needed(context, definitions, outputs);
  EACH (input, inputs)
    table_add(context, &gradient->active, *input);
  EACH (group, definition_groups(context, definitions)) {
    for (bool spreads = true; spreads;) {
      spreads = false;
      EACH (member, *group)
        spreads |= activate(gradient, &needed, (int)(member - definitions.items)) && group->count > 1;
    }
    note_sources(gradient, *group);
  }
}

static bool is_plain_read(const Expr *e) {
  return e->depth <= 2 && (e->op == OP_READ || !e->count);
}

// The condition stays with the slope's readers, so its own definition has it only to keep reads in range.
Definition *reverse_definition(Gradient *gradient, const Definition *forward) {
  Context *context = gradient->context;
  Exprs indices = gather_indices(gradient, forward->tensor);
  Merged merged = gather_slope(gradient, forward->tensor, indices);
  if (expr_is_false(merged.slope.condition))
    return NULL;
  merged.reach = named_if_deep(gradient, merged.reach, forward, indices);
  Expr *whole = expr_substitute(context, forward->value, forward->indices, indices);
  Slope slope = is_reduction(whole, REDUCE_SUM) ? slope_for_sum(gradient, merged, whole)
                                                : slope_within_reach(context, merged);
  Definition *named = NULL;
  if (!is_plain_read(slope.value)) {
    Expr *value = gradient_is_safe(gradient, slope.value) ? slope.value : slope_or_zero(context, slope);
    named = gradient_define(gradient, slope_name(gradient, forward->tensor), indices, value, forward->place);
    table_set(context, &gradient->slopes, named->tensor, (void *)forward);
    slope.value = definition_read(context, named);
  }
  slope.condition = expr_substitute(context, slope.condition, indices, forward->indices);
  slope.value = expr_substitute(context, slope.value, indices, forward->indices);
  pass_backward(gradient, forward, slope);
  return named;
}

static void define_input_slope(Gradient *gradient, const Tensor *input, Expr *lost) {
  Context *context = gradient->context;
  Tensor *tensor = add_slope_parameter(gradient, input, TENSOR_OUTPUT);
  Exprs indices = gather_indices(gradient, input);
  Expr *value =
      nan_where(context, lost, slope_or_zero(context, gather_slope(gradient, input, indices).slope));
  PUSH(context, gradient->program->definitions,
       definition_create(context, tensor, indices, value, input->place));
}

static Expr *bind_afresh(Context *context, Expr *e, void *state) {
  (void)state;
  if (e->op != OP_REDUCE)
    return e;
  Exprs old = reduce_indices(e), fresh = exprs_fresh(context, old), operands = {0};
  EACH (operand, expr_operands(e))
    PUSH(context, operands, expr_substitute(context, *operand, old, fresh));
  return expr_rebuild(context, e, operands.items);
}

// As in a lowered program, no two definitions or reductions then bind the same index.
static void give_own_indices(Context *context, Definition *definition) {
  Exprs fresh = exprs_fresh(context, definition->indices);
  Expr *value = expr_rewrite(context, definition->value, bind_afresh, NULL);
  definition->value = expr_substitute(context, value, definition->indices, fresh);
  if (definition->step)
    definition->step = fresh.items[exprs_find(definition->indices, definition->step)];
  definition->indices = fresh;
}

// Moves the value to an intermediate, its twin, of which the tensor becomes a copy. A recurrence sees its own
// values unrounded, and all readers see a logsumexp in its two parts; they read the twin.
static Definition *make_twin(Gradient *gradient, Definition *definition, Table *twins) {
  Context *context = gradient->context;
  Tensor *tensor = definition->tensor;
  Definition *moved = NEW(context, Definition);
  *moved = *definition;
  const char *name = format_string(context, "%s_exact", tensor->name);
  moved->tensor =
      tensor_create(context, name, TENSOR_INTERMEDIATE, gradient->program->float_type, tensor->shape);
  moved->tensor->place = tensor->place;
  moved->tensor->recurrent = tensor->recurrent;
  table_set(context, twins, tensor, moved->tensor);
  table_set(context, &gradient->originals, moved->tensor, tensor);
  tensor->recurrent = false;
  definition->step = NULL;
  definition->backward = false;
  definition->value = definition_read(context, moved);
  return moved;
}

// Where one member of a recurrence needs a twin, all that are rounded get one.
static void add_with_twins(Gradient *gradient, Definitions group, Table *twins) {
  Context *context = gradient->context;
  Definitions exact = {0}, copies = {0};
  Table own = {0};
  bool recurs = group.items[0]->step;
  EACH (member, group) {
    bool has_twin = !recurs || is_rounded(gradient, (*member)->tensor);
    PUSH(context, exact, has_twin ? make_twin(gradient, *member, recurs ? &own : twins) : *member);
    if (has_twin)
      PUSH(context, copies, *member);
  }
  EACH (member, exact)
    (*member)->value = expr_rewrite(context, (*member)->value, read_renamed, &own);
  add_forward_group(gradient, exact);
  EACH (copy, copies)
    add_forward_group(gradient, (Definitions){copy, 1, 1});
}

static void add_forward_definitions(Gradient *gradient, const Program *forward) {
  Context *context = gradient->context;
  Table twins = {0}, read = definitions_reads(context, forward->definitions, 0);
  EACH (group, definition_groups(context, forward->definitions)) {
    bool loses = false;
    EACH (member, *group) {
      ENSURE(context, !(*member)->targets.count);
      if (twins.count)
        (*member)->value = expr_rewrite(context, (*member)->value, read_renamed, &twins);
    }
    if (group->count > 1)
      note_sources(gradient, *group);
    // A gradient may want the values of the tensors that are read, and of those that are one reduction.
    EACH (member, *group)
      loses |= (table_get(&read, (*member)->tensor) || (*member)->value->op == OP_REDUCE) &&
               output_loses_too_much(gradient, *member);
    if (loses)
      add_with_twins(gradient, *group, &twins);
    else
      add_forward_group(gradient, *group);
  }
}

Program *differentiate_program(Context *context, Program *forward, Tensors inputs, Tensors outputs) {
  expand_copies(context, forward);
  gather_selections(context, forward);
  move_scales_into_dropped_sums(context, forward);
  Spoiled spoiled = catch_stray_slopes(context, forward, outputs);
  Program *program = NEW(context, Program);
  *program = *forward;
  program->definitions = (Definitions){0};
  Gradient gradient = {.context = context, .program = program, .facts = program_facts(context, forward)};
  add_forward_definitions(&gradient, forward);
  find_active(&gradient, inputs, outputs);
  EACH (parameter, program->parameters) {
    if ((*parameter)->role == TENSOR_OUTPUT)
      (*parameter)->role = TENSOR_INPUT;
    (*parameter)->recurrent = false;
  }
  note_normalisers(&gradient);
  define_finite_logsumexps(&gradient);
  int forward_count = program->definitions.count;
  EACH (output, outputs)
    seed_output(&gradient, *output, table_get(&spoiled.seeds, *output));
  DefinitionGroups groups = definition_groups(context, program->definitions);
  for (int at = groups.count - 1; at >= 0; at--) {
    const Definition *first = groups.items[at].items[0];
    if (first->step)
      reverse_recurrence(&gradient, groups.items[at]);
    else if (table_get(&gradient.active, first->tensor) && table_get(&gradient.arrivals, first->tensor))
      reverse_definition(&gradient, first);
  }
  EACH (input, inputs)
    define_input_slope(&gradient, *input, spoiled.lost);
  rewrite_program(context, program, &(Rewriting){guard_weights, .state = &gradient});
  rewrite_program(context, program, &(Rewriting){spell_any, .state = &gradient});
  round_f16_slopes(&gradient, outputs, forward_count);
  finish_logsumexps(&gradient);
  drop_dead_definitions(context, program, NULL);
  EACH (definition, program->definitions)
    give_own_indices(context, *definition);
  return program;
}
