// Lowers whole ops and gradients, and checks whole files.
#include "frontend/lower.h"

// What setting up a called op costs, in the steps that EXPANSION_LIMIT counts.
enum { STEPS_PER_OP = 40, STEPS_PER_PARAMETER = 4 };

static const Declaration *called_op(const OpFrame *frame, const OpStatement *statement) {
  const SyntaxNode *value = statement->value;
  if (value->kind != NODE_CALL)
    return NULL;
  const NameBinding *own = table_get(&frame->names, value->name);
  const Declaration *callee = file_find(frame->op, value->name);
  if (!callee || !declares_op(callee) || (own && (own->function || own->kind == BOUND_TYPE)))
    return NULL;
  // With indices on the left, a name that an op shares with a built-in can only mean the built-in.
  return (statement->subscripts.count || statement->adds) && builtin_arity(value->name) ? NULL : callee;
}

static void lower_require(OpFrame *frame, const SyntaxNode *node) {
  Operand value = lower_condition(frame, op_scope(frame), node);
  if (value.expr && value.known > KNOWN_FROM_SIZES)
    refuse_value(frame, node->place, "a requirement is made of sizes and settings only",
                 "it is checked before anything runs, so it cannot read scalars or tensors");
  else if (value.expr)
    require_sizes(frame, value.expr, node->place,
                  format_string(frame->context, "the requirement '%s' does not hold",
                                place_text(frame->context, node->place)));
}

static void refuse_several_names(OpFrame *frame, const OpStatement *statement) {
  const SyntaxNode *value = statement->value;
  if (value->kind == NODE_CALL && !builtin_arity(value->name) && !file_find(frame->op, value->name) &&
      !table_get(&frame->names, value->name))
    refuse_unknown(frame, op_scope(frame), value);
  else
    refuse_at(frame, statement->names.items[1].place, "only a call of an op defines several names");
  EACH (name, statement->names) {
    Output *output = table_get(&frame->output_names, name->word);
    if (output)
      output->is_defined = true;
    if (!table_get(&frame->names, name->word))
      bind_name(frame, (NameBinding){.name = *name, .what = "a tensor"});
  }
}

static void lower_statement(OpFrame *frame, const OpStatement *statement) {
  frame->expansions = (Table){0};
  if (statement->kind == STATEMENT_REQUIRE) {
    lower_require(frame, statement->value);
  } else if (statement->kind == STATEMENT_FUNCTION) {
    const Declaration *function = statement->function;
    if (check_unused(frame, function->name))
      bind_name(frame, (NameBinding){.name = function->name,
                                     .what = "a function",
                                     .kind = BOUND_FUNCTION,
                                     .function = function});
  } else if (called_op(frame, statement)) {
    lower_op_call(frame, statement, called_op(frame, statement));
  } else if (statement->names.count > 1) {
    refuse_several_names(frame, statement);
  } else if (find_updated(frame, statement->names.items[0].word)) {
    lower_update(frame, statement, find_updated(frame, statement->names.items[0].word));
  } else if (statement->value->kind == NODE_LIST) {
    lower_table(frame, statement);
  } else {
    lower_definition(frame, statement);
  }
}

static void add_output(OpFrame *frame, const Output *output) {
  Identifier name = output->parameter->name;
  if (output->is_defined) {
    PUSH(frame->context, frame->program->parameters, output->tensor);
    return;
  }
  if (!refuse_at(frame, name.place, "the output '%s' is never defined", name.word))
    return;
  Nearest nearest = {.wanted = name.word};
  EACH (binding, frame->bindings) {
    if ((*binding)->tensor && (*binding)->tensor->role == TENSOR_INTERMEDIATE)
      nearest_offer(&nearest, (*binding)->name.word);
  }
  if (nearest.count)
    report_note(frame->context, (Place){0}, "is '%s' meant to be '%s'?", nearest.names[0], name.word);
  else
    report_note(frame->context, (Place){0}, "define it in the body: '%s = ...'",
                example_element(frame, name.word, output->parameter->shape.count));
}

static OpFrame frame_for(Lowering *lowering, const Declaration *declaration, bool is_wide) {
  Context *context = lowering->context;
  OpFrame frame = {.context = context,
                   .lowering = lowering,
                   .op = declaration,
                   .program = NEW(context, Program),
                   .is_wide = is_wide,
                   .facts = facts_create(context, NULL),
                   .call_keys = {.context = context}};
  frame.program->name = declaration->name.word;
  return frame;
}

static void lower_statements(OpFrame *frame, NameBindings given) {
  Lowering *lowering = frame->lowering;
  const Declaration *op = frame->op;
  lowering->steps +=
      STEPS_PER_OP + STEPS_PER_PARAMETER * (op->settings.count + op->inputs.count + op->outputs.count);
  frame->sizes = lower_interface(frame, given);
  require_leading_size(frame);
  EACH (statement, op->body) {
    lower_statement(frame, *statement);
    if (lowering->tried && lowering->failures && !lowering->is_muted)
      return;
  }
}

// Returns the last trial (forward.c).
static const OpFrame *lower_in_trials(Lowering *lowering, const Declaration *op, NameBindings given,
                                      bool is_wide) {
  const Lowering before = *lowering;
  const OpFrame *last = NULL;
  lowering->is_muted = true;
  // A trial that changes anything settles an axis or widens a kind.
  for (int trials = 0; !last || (!stand_ins_have_settled(last) && trials <= MAX_RANK + op->body.count);
       trials++) {
    OpFrame *trial = NEW(lowering->context, OpFrame);
    *trial = frame_for(lowering, op, is_wide);
    trial->is_trial = true;
    trial->last_trial = last;
    lower_statements(trial, given);
    last = trial;
  }
  lowering->is_muted = before.is_muted;
  lowering->failures = before.failures;
  lowering->two_way.count = before.two_way.count;
  return last;
}

static Program *lower_body(Lowering *lowering, const Declaration *op, NameBindings given, bool is_wide) {
  int failures = lowering->failures;
  OpFrame frame = frame_for(lowering, op, is_wide);
  if (may_read_forward(lowering->context, op))
    frame.last_trial = lower_in_trials(lowering, op, given, is_wide);
  lower_statements(&frame, given);
  if (lowering->tried && lowering->failures > failures)
    return NULL;
  if (frame.stand_ins.count && lowering->failures == failures)
    resolve_forward_reads(&frame);
  EACH (binding, frame.bindings) {
    if ((*binding)->function)
      check_function(&frame, (NameScope){op, (*binding)->position, NULL}, (*binding)->function);
  }
  EACH (output, frame.outputs)
    if (output->parameter->is_updated && find_output(&frame, output->parameter->name.word) == output)
      finish_update(&frame, output);
    else
      add_output(&frame, output);
  if (lowering->failures == failures)
    find_size_axes(&frame, frame.sizes);
  frame.program->float_type = frame.is_wide ? TYPE_F64 : TYPE_F32;
  return lowering->failures == failures ? frame.program : NULL;
}

// `offset` is where `among` starts in the program's parameters.
static Tensors named_floats(OpFrame *frame, const Program *forward, Identifiers names, Parameters among,
                            int offset) {
  Tensors tensors = {0};
  EACH (name, names) {
    Tensor *tensor = forward->parameters.items[offset + parameters_find(among, name->word)];
    bool is_float = type_kind(tensor->type) == KIND_FLOAT;
    if ((!is_float || !type_info(tensor->type)->is_signed) &&
        refuse_at(frame, name->place, "'%s' is %s, %s", name->word, type_name(tensor->type),
                  is_float ? "which has no sign and cannot hold a gradient"
                           : "and only floats have gradients"))
      report_note(frame->context, tensor->place, "it is declared here");
    PUSH(frame->context, tensors, tensor);
  }
  return tensors;
}

static Program *lower_gradient(Lowering *lowering, const Declaration *gradient, NameBindings given,
                               bool is_wide) {
  Context *context = lowering->context;
  const Declaration *op = gradient->base_op;
  if (++lowering->differentiations > NESTING_LIMIT)
    fail(context, gradient->name.place, "gradients are nested more than %d deep", NESTING_LIMIT);
  Program *forward = lower_op(lowering, op, given, is_wide);
  lowering->differentiations--;
  if (!forward)
    return NULL;
  int failures = lowering->failures;
  OpFrame frame = frame_for(lowering, gradient, is_wide);
  Tensors inputs = named_floats(&frame, forward, gradient->names, op->inputs, 0);
  Tensors outputs = named_floats(&frame, forward, gradient->results, op->outputs, op->inputs.count);
  if (!lowering->unit->options.differentiate)
    refuse_at(&frame, gradient->name.place, "gradients are not available here");
  if (lowering->failures > failures)
    return NULL;
  forward->precision = lowering->precision;
  forward->updates.count = 0;
  Program *program = lowering->unit->options.differentiate(context, forward, inputs, outputs);
  program->name = gradient->name.word;
  return program;
}

Program *lower_op(Lowering *lowering, const Declaration *op, NameBindings given, bool is_wide) {
  return (op->kind == DECLARE_GRADIENT ? lower_gradient : lower_body)(lowering, op, given, is_wide);
}

// Inlining brings together tensors of one name; all but the first get a number.
static void make_names_unique(Context *context, Words *words, Program *program) {
  Table taken = {0}, last_number = {0};
  EACH (parameter, program->parameters)
    table_set(context, &taken, words_intern(words, (*parameter)->name), *parameter);
  EACH (size, program->sizes)
    table_set(context, &taken, words_intern(words, size->symbol->symbol->name), size);
  EACH (definition, program->definitions) {
    Tensor *tensor = (*definition)->tensor;
    if (tensor->role != TENSOR_INTERMEDIATE)
      continue;
    const char *stem = words_intern(words, tensor->name), *name = stem;
    int *number = table_get(&last_number, stem);
    number = number ? number : NEW(context, int);
    table_set(context, &last_number, stem, number);
    while (table_get(&taken, name))
      name = words_intern(words, format_string(context, "%s_%d", stem, ++*number + 1));
    table_set(context, &taken, name, tensor);
    tensor->name = name;
  }
}

static Lowering start_lowering(Context *context, const Unit *unit, Table *reported, bool is_checking) {
  const Expr *newest = expr_index(context, "", expr_integer(context, 0));
  return (Lowering){.context = context,
                    .unit = unit,
                    .reported = reported,
                    .newest_id = newest->id,
                    .is_checking = is_checking};
}

// Reports each operation of the op that would be valid inside the reduction before it, too.
static bool has_one_reading(Lowering *lowering, const Declaration *op, NameBindings given) {
  OpFrame frame = frame_for(lowering, op, false);
  int failures = lowering->failures;
  EACH (node, lowering->two_way) {
    Lowering trial = start_lowering(lowering->context, lowering->unit, NULL, lowering->is_checking);
    trial.tried = *node;
    if (lower_op(&trial, op, given, false))
      refuse_two_way(&frame, *node);
  }
  return lowering->failures == failures;
}

// Returns NULL if failed.
static Program *lower_entry(Lowering *lowering, const Entry *entry, FixedSettings choices) {
  NameBindings given = {0};
  lowering->precision = entry->precision;
  const Declaration *op = lower_choices(lowering->context, lowering->unit, entry, choices, &given);
  Program *program = op ? lower_op(lowering, op, given, false) : NULL;
  if (!program || !has_one_reading(lowering, op, given))
    return NULL;
  program->name = entry->name;
  program->precision = entry->precision;
  program->float_type = lowering->is_wide ? TYPE_F64 : TYPE_F32;
  EACH (definition, program->definitions) {
    Tensor *tensor = (*definition)->tensor;
    if (!tensor->declared && type_kind(tensor->type) == KIND_FLOAT)
      tensor->type = program->float_type;
  }
  mark_leading_axes(op, program);
  make_names_unique(lowering->context, lowering->unit->words, program);
  take_updates_once(program);
  return program;
}

static Program *lower_or_stop(Context *context, const Unit *unit, const Entry *entry, FixedSettings choices,
                              int differentiations) {
  Table reported = {0};
  Lowering lowering = start_lowering(context, unit, &reported, false);
  lowering.differentiations = differentiations;
  Program *program = lower_entry(&lowering, entry, choices);
  if (!program)
    stop(context);
  return program;
}

Program *unit_lower(Context *context, const Unit *unit, const Entry *entry, FixedSettings choices) {
  return lower_or_stop(context, unit, entry, choices, 0);
}

Program *unit_lower_for_gradient(Context *context, const Unit *unit, const Entry *entry,
                                 FixedSettings choices) {
  return lower_or_stop(context, unit, entry, choices, 1);
}

void unit_check(Context *context, const Unit *unit) {
  Table reported = {0};
  int errors = error_count(context);
  EACH (declaration, unit->root->declarations) {
    if ((*declaration)->kind != DECLARE_FUNCTION && (*declaration)->kind != DECLARE_TABLE)
      continue;
    Lowering lowering = start_lowering(context, unit, &reported, true);
    OpFrame frame = frame_for(&lowering, *declaration, false);
    if ((*declaration)->kind == DECLARE_TABLE)
      lower_file_table(&frame, *declaration);
    else
      check_function(&frame, (NameScope){.owner = *declaration}, *declaration);
  }
  EACH (entry, unit->entries) {
    Lowering lowering = start_lowering(context, unit, &reported, !entry->is_export);
    if (!entry->is_imported)
      lower_entry(&lowering, entry, (FixedSettings){0});
  }
  if (error_count(context) > errors)
    stop(context);
}
