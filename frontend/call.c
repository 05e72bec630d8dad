// Statements that call an op: matching arguments to its parameters, settings and sizes, and naming its
// results.
#include "frontend/lower.h"

typedef struct {
  OpFrame *frame;
  const OpStatement *statement;
  const Declaration *callee;
  Place place;
  Passed *arguments; // for the inputs, then the outputs
  NameBindings given;
  NameBinding *
      *updated; // for each input that the callee updates: the caller's own updated input, if it is one
} OpCall;

static NameBinding *give(OpCall *call, NameBinding binding) {
  NameBinding *copy = NEW(call->frame->context, NameBinding);
  *copy = binding;
  PUSH(call->frame->context, call->given, copy);
  return copy;
}

// Returns NULL if failed.
static Tensor *lower_tensor_argument(OpFrame *frame, const OpParameter *parameter, SyntaxNode *written) {
  Context *context = frame->context;
  const SyntaxNode *node = node_ungrouped(written);
  const NameBinding *binding = node->kind == NODE_NAME ? table_get(&frame->names, node->name) : NULL;
  if (!binding && node->kind == NODE_NAME)
    binding = find_file_table(frame, op_scope(frame), node->name);
  if (binding && binding->kind == BOUND_TENSOR)
    return binding->tensor;
  if (parameter->shape.count && (node->kind != NODE_NAME || (binding && binding->kind != BOUND_FAILED))) {
    refuse_value(
        frame, node->place,
        format_string(context, "the input '%s' takes the name of a whole tensor", parameter->name.word),
        "define the argument first, as in 't[i,j] = ...', and pass 't'");
    return NULL;
  }
  if (parameter->shape.count && !binding) {
    refuse_unknown(frame, op_scope(frame),
                   &(SyntaxNode){.kind = NODE_READ, .name = node->name, .place = node->place});
    return NULL;
  }
  Expr *value = lower_expression(frame, op_scope(frame), node).expr;
  if (!value)
    return NULL;
  Tensor *tensor = tensor_create(context, parameter->name.word, TENSOR_INTERMEDIATE,
                                 undeclared_type(value->kind), (Exprs){0});
  tensor->declared = false;
  require_reads_in_range(frame, add_definition(frame, tensor, (Exprs){0}, value, node->place));
  return tensor;
}

static void pass_for_update(OpCall *call, int position, const SyntaxNode *name) {
  NameBinding *own = find_updated(call->frame, name->name);
  for (int other = 0; own && other < call->callee->inputs.count; other++)
    if (call->updated[other] == own)
      refuse_at(call->frame, name->place, "'%s' is passed for two inputs that '%s' updates", name->name,
                call->callee->name.word);
  call->updated[position] = own;
}

static void pass_input(OpCall *call, int position, SyntaxNode *node) {
  OpFrame *frame = call->frame;
  const OpParameter *parameter = &call->callee->inputs.items[position];
  Passed *argument = &call->arguments[position];
  if (argument->place.source) {
    refuse_at(frame, node->place, "the input '%s' is given twice", parameter->name.word);
    return;
  }
  argument->place = node->place;
  if (!parameter->is_tensor) {
    Operand value = lower_expression(frame, op_scope(frame), node);
    argument->scalar = value.expr;
    argument->is_from_sizes = value.known <= KNOWN_FROM_SIZES;
    if (argument->scalar)
      require_reads_in_range(frame, &(Definition){.value = argument->scalar, .place = node->place});
    return;
  }
  argument->tensor = lower_tensor_argument(frame, parameter, node);
  if (parameter->is_updated && node_ungrouped(node)->kind == NODE_NAME)
    pass_for_update(call, position, node_ungrouped(node));
  int rank = argument->tensor ? argument->tensor->shape.count : parameter->shape.count;
  if (rank != parameter->shape.count &&
      refuse_at(frame, node->place, "'%s' has rank %d, but the input '%s' of '%s' has rank %d",
                argument->tensor->name, rank, parameter->name.word, call->callee->name.word,
                parameter->shape.count))
    report_note(frame->context, parameter->name.place, "it is declared here");
}

static void pass_setting(OpCall *call, int position, const SyntaxNode *named) {
  OpFrame *frame = call->frame;
  const SyntaxNode *node = named->left;
  NameBinding *binding = give(call, (NameBinding){.name = {named->name, node->place}});
  if (!setting_is_type(call->callee, position)) {
    binding->value = lower_expression(frame, op_scope(frame), node);
    if (binding->value.expr && binding->value.known > KNOWN_FROM_SIZES)
      refuse_at(frame, node->place, "the setting '%s' takes a value made of settings and sizes", named->name);
  } else if (node->kind == NODE_NAME) {
    lower_type(frame, (Identifier){node->name, node->place}, &binding->storage);
  } else {
    refuse_at(frame, node->place, "the setting '%s' takes a type", named->name);
  }
}

static void pass_size(OpCall *call, const SyntaxNode *named) {
  OpFrame *frame = call->frame;
  Context *context = frame->context;
  Expr *size = lower_size(frame, op_scope(frame), named->left, "a size");
  give(call, (NameBinding){.name = {named->name, named->place}, .value = {.expr = size}});
  if (size)
    require_sizes(frame, expr_binary(context, OP_LESS_EQUAL, expr_integer(context, 0), size), named->place,
                  format_string(context, "the size '%s' is negative", place_text(context, named->place)));
}

static void pass_by_name(OpCall *call, const SyntaxNode *named) {
  OpFrame *frame = call->frame;
  const Declaration *callee = call->callee;
  int input = parameters_find(callee->inputs, named->name);
  if (input >= 0) {
    pass_input(call, input, named->left);
    return;
  }
  if (find_given(call->given, named->name)) {
    refuse_at(frame, named->place, "'%s' is given twice", named->name);
    return;
  }
  Names known = {0};
  for (int i = 0; i < callee->settings.count; i++) {
    PUSH(frame->context, known, callee->settings.items[i].name.word);
    if (LAST(known) == named->name) {
      pass_setting(call, i, named);
      return;
    }
  }
  Identifiers sizes = op_sizes(frame->context, callee, NULL);
  EACH (size, sizes) {
    PUSH(frame->context, known, size->word);
    if (size->word == named->name) {
      pass_size(call, named);
      return;
    }
  }
  EACH (parameter, callee->inputs)
    PUSH(frame->context, known, parameter->name.word);
  if (refuse_at(frame, named->place, "'%s' has no input, setting or size named '%s'", callee->name.word,
                named->name))
    note_choices(frame->context, named->name, known);
}

static void pass_arguments(OpCall *call) {
  OpFrame *frame = call->frame;
  const Declaration *callee = call->callee;
  SyntaxNodes items = call->statement->value->items;
  int failures = frame->lowering->failures, count = callee->inputs.count;
  for (int i = 0; i < items.count; i++) {
    if (items.items[i]->kind == NODE_ARGUMENT)
      pass_by_name(call, items.items[i]);
    else if (i < count)
      pass_input(call, i, items.items[i]);
    else if (i == count && refuse_at(frame, items.items[i]->place, "'%s' has only %d input%s",
                                     callee->name.word, count, plural_ending(count)))
      report_note(frame->context, callee->name.place, "it is defined here; settings and sizes go by name");
  }
  for (int i = 0; i < count && frame->lowering->failures == failures; i++) {
    Identifier name = callee->inputs.items[i].name;
    if (!call->arguments[i].place.source && !callee->inputs.items[i].fallback &&
        refuse_at(frame, call->place, "this call lacks the input '%s' of '%s'", name.word, callee->name.word))
      report_note(frame->context, name.place, "it is declared here");
  }
}

static bool is_type_setting(const Declaration *op, const char *name) {
  for (int i = 0; i < op->settings.count; i++) {
    if (op->settings.items[i].name.word == name)
      return setting_is_type(op, i);
  }
  return false;
}

// Tensors with declared types go first, and the rest leave a setting undeclared.
static void infer_types(OpCall *call) {
  const Declaration *callee = call->callee;
  for (int declared = 1; declared >= 0; declared--) {
    for (int i = 0; i < callee->inputs.count; i++) {
      const OpParameter *parameter = &callee->inputs.items[i];
      const Passed *argument = &call->arguments[i];
      const Tensor *tensor = argument->tensor;
      if (!tensor || tensor->declared != declared)
        continue;
      DeclaredType storage = {tensor->type, tensor->declared};
      give(call, (NameBinding){.name = parameter->name, .storage = storage});
      if (!is_type_setting(callee, parameter->type.word))
        continue;
      NameBinding *setting = find_given(call->given, parameter->type.word);
      if (!setting)
        give(call, (NameBinding){.name = parameter->type, .storage = storage});
      else if (!setting->storage.declared &&
               (declared || type_kind(tensor->type) > type_kind(setting->storage.type)))
        setting->storage = storage;
    }
  }
}

static void check_results(OpCall *call) {
  OpFrame *frame = call->frame;
  const OpStatement *statement = call->statement;
  const Declaration *callee = call->callee;
  int count = callee->outputs.count;
  if (statement->subscripts.count || statement->condition || statement->adds)
    refuse_value(frame, statement->subscripts.count ? statement->subscripts.items[0]->place : call->place,
                 statement->adds ? "an op defines whole tensors, so its results take no '+='"
                                 : "an op defines whole tensors, so its results take no indices",
                 format_string(frame->context, "write '%s = %s(...)'", statement->names.items[0].word,
                               callee->name.word));
  else if (statement->names.count != count &&
           refuse_at(frame, statement->names.items[0].place, "'%s' has %d output%s, but this names %d",
                     callee->name.word, count, plural_ending(count), statement->names.count))
    report_note(frame->context, callee->name.place, "it is defined here");
  for (int i = 0; i < statement->names.count && i < count; i++) {
    const Output *output = find_output(frame, statement->names.items[i].word);
    Passed *result = &call->arguments[callee->inputs.count + i];
    bool is_written = output && !output->parameter->is_updated;
    *result =
        (Passed){.tensor = is_written ? output->tensor : NULL, .place = statement->names.items[i].place};
    if (output && !output->tensor)
      failed_value(frame);
    else if (output && output->tensor->shape.count != callee->outputs.items[i].shape.count)
      refuse_at(frame, result->place, "the output '%s' has rank %d, but this result of '%s' has rank %d",
                output->tensor->name, output->tensor->shape.count, callee->name.word,
                callee->outputs.items[i].shape.count);
  }
}

// Returns NULL if failed.
static Tensor *store_result(OpCall *call, Tensor *result, Identifier name) {
  OpFrame *frame = call->frame;
  const Output *output = find_output(frame, name.word);
  DeclaredType storage;
  if (!lower_stored_type(frame, call->statement, output ? output->tensor : NULL, &storage))
    return NULL;
  if (output)
    return result;
  result->name = name.word;
  if (!storage.declared || (result->declared && result->type == storage.type))
    return result;
  Tensor *stored = tensor_create(frame->context, name.word, TENSOR_INTERMEDIATE, storage.type, result->shape);
  stored->declared = true;
  stored->place = name.place;
  return define_copy(frame, stored, result, name.place) ? stored : NULL;
}

static bool inline_call(OpCall *call) {
  Lowering *lowering = call->frame->lowering;
  int failures = lowering->failures;
  const Declaration *spelled = spell_callee(call->frame, call->statement, call->callee);
  if (!spelled)
    return false;
  call->callee = spelled;
  pass_arguments(call);
  check_results(call);
  EACH (name, call->statement->names)
    if (!find_updated(call->frame, name->word))
      check_unused(call->frame, *name);
  if (lowering->failures > failures)
    return false;
  infer_types(call);
  enter_call(lowering, call->place);
  const Program *program = lower_op(lowering, call->callee, call->given, call->frame->is_wide);
  lowering->calls.count--;
  return program && splice_program(call->frame, program, call->arguments, call->place);
}

// The caller's own updated inputs take the callee's updates, whatever the results are named.
static void update_arguments(OpCall *call, bool is_sound) {
  const Declaration *callee = call->callee;
  for (int i = 0; i < callee->inputs.count; i++) {
    if (!call->updated[i])
      continue;
    int result = callee->inputs.count + parameters_find(callee->outputs, callee->inputs.items[i].name.word);
    Tensor *version = is_sound ? call->arguments[result].tensor : NULL;
    update_from(call->frame, call->updated[i], version, version && version->role != TENSOR_OUTPUT,
                call->place);
  }
}

void lower_op_call(OpFrame *frame, const OpStatement *statement, const Declaration *callee) {
  OpCall call = {.frame = frame, .statement = statement, .callee = callee, .place = statement->value->place};
  call.arguments = NEW_ARRAY(frame->context, Passed, callee->inputs.count + callee->outputs.count + 1);
  call.updated = NEW_ARRAY(frame->context, NameBinding *, callee->inputs.count + 1);
  bool is_sound = inline_call(&call);
  update_arguments(&call, is_sound);
  for (int i = 0; i < statement->names.count; i++) {
    Identifier name = statement->names.items[i];
    NameBinding *updated = find_updated(frame, name.word);
    if (!updated && !check_unused(frame, name))
      continue;
    Tensor *tensor =
        is_sound ? store_result(&call, call.arguments[callee->inputs.count + i].tensor, name) : NULL;
    if (updated) {
      update_from(frame, updated, tensor, false, name.place);
      continue;
    }
    bind_name(frame, (NameBinding){.name = name,
                                   .what = "a tensor",
                                   .kind = tensor ? BOUND_TENSOR : BOUND_FAILED,
                                   .tensor = tensor});
    Output *output = find_output(frame, name.word);
    if (output)
      output->is_defined = true;
  }
}
