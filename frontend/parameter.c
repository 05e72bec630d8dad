// An op's interface: its settings, its sizes and its parameters.
#include "frontend/lower.h"

NameBinding *find_given(NameBindings given, const char *name) {
  for (int i = given.count - 1; i >= 0; i--) {
    if (given.items[i]->name.word == name)
      return given.items[i];
  }
  return NULL;
}

// Float settings keep all their digits until the op's float type is known.
static void bind_setting(OpFrame *frame, int position, const NameBinding *given) {
  const Assignment *setting = &frame->op->settings.items[position];
  NameBinding binding = {.name = setting->name, .what = "a setting"};
  if (setting_is_type(frame->op, position)) {
    binding.kind = BOUND_TYPE;
    if (given)
      binding.storage = given->storage;
    else if (!find_type(frame, op_scope(frame), setting->value->name, &binding.storage))
      binding.kind = BOUND_FAILED;
  } else {
    binding.value = given ? given->value : lower_expression(frame, op_scope(frame), setting->value);
    binding.kind = binding.value.expr ? BOUND_VALUE : BOUND_FAILED;
  }
  if (check_unused(frame, setting->name))
    bind_name(frame, binding);
}

static bool has_f64_tensor(const OpFrame *frame, Parameters parameters, bool all_are_tensors) {
  DeclaredType storage;
  EACH (parameter, parameters) {
    if ((parameter->is_tensor || all_are_tensors) &&
        find_type(frame, op_scope(frame), parameter->type.word, &storage) && storage.declared &&
        storage.type == TYPE_F64)
      return true;
  }
  return false;
}

static void bind_settings(OpFrame *frame, NameBindings given) {
  const Declaration *op = frame->op;
  bool caller_is_wide = frame->is_wide;
  frame->is_wide = true;
  for (int i = 0; i < op->settings.count; i++)
    bind_setting(frame, i, find_given(given, op->settings.items[i].name.word));
  frame->is_wide =
      caller_is_wide || has_f64_tensor(frame, op->inputs, false) || has_f64_tensor(frame, op->outputs, true);
  frame->lowering->is_wide |= frame->is_wide;
  EACH (binding, frame->bindings) {
    Expr **value = &(*binding)->value.expr;
    if (*value && (*value)->op == OP_CONSTANT && (*value)->kind == KIND_FLOAT)
      *value = float_literal(frame, (*value)->real);
  }
}

// Returns the symbols of those that are left to the launch.
static Exprs bind_sizes(OpFrame *frame, Identifiers sizes, NameBindings given) {
  Context *context = frame->context;
  Exprs symbols = {0};
  EACH (size, sizes) {
    const NameBinding *fixed = find_given(given, size->word);
    Symbol symbol = {.role = SYMBOL_SIZE, .name = size->word, .type = TYPE_I64, .place = size->place};
    Operand value = {.expr = fixed ? fixed->value.expr : expr_symbol(context, symbol),
                     .known = KNOWN_FROM_SIZES};
    if (!fixed)
      PUSH(context, symbols, value.expr);
    bind_name(frame, (NameBinding){.name = *size, .what = "a size", .kind = BOUND_VALUE, .value = value});
  }
  return symbols;
}

static const SyntaxNode *find_name(const SyntaxNode *node, Parameters among) {
  if (!node || (node->kind == NODE_NAME && parameters_find(among, node->name) >= 0))
    return node;
  const SyntaxNode *found = find_name(node->left, among);
  EACH (item, node->items)
    found = found ? found : find_name(*item, among);
  return found ? found : find_name(node->right, among);
}

static Expr *lower_axis(OpFrame *frame, const SyntaxNode *node) {
  const SyntaxNode *input = find_name(node, frame->op->inputs);
  if (!input)
    return lower_size(frame, op_scope(frame), node, "an axis");
  return refuse_value(
             frame, input->place,
             format_string(frame->context, "'%s' is an input, and cannot be a size", input->name),
             "a shape is made of sizes and settings; sizes need no declaration, only names of their own")
      .expr;
}

static void require_axes(OpFrame *frame, const OpParameter *parameter, const Tensor *tensor) {
  Context *context = frame->context;
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    Expr *size = tensor->shape.items[axis];
    Place place = parameter->shape.items[axis]->place;
    if (size->op == OP_CONSTANT && size->integer > SIZE_LIMIT)
      refuse_at(frame, place, "axis %d of '%s' is longer than 2^40", axis, tensor->name);
    else if (size->op != OP_SYMBOL)
      require_sizes(frame, expr_binary(context, OP_LESS_EQUAL, expr_integer(context, 0), size), place,
                    format_string(context, "axis %d of '%s', '%s', is negative", axis, tensor->name,
                                  place_text(context, place)));
  }
}

// Returns NULL if failed.
static Tensor *create_parameter(OpFrame *frame, const OpParameter *parameter, TensorRole role) {
  int failures = frame->lowering->failures;
  const char *name = parameter->name.word;
  DeclaredType storage;
  lower_type(frame, parameter->type, &storage);
  if (parameter->shape.count > MAX_RANK)
    refuse_at(frame, parameter->name.place, "'%s' has %d axes; the limit is rank %d", name,
              parameter->shape.count, MAX_RANK);
  if (parameter->fallback && role != TENSOR_SCALAR)
    refuse_at(frame, parameter->fallback->place, "'%s' cannot have a default: only scalar inputs do", name);
  Exprs shape = {0};
  EACH (axis, parameter->shape)
    PUSH(frame->context, shape, lower_axis(frame, *axis));
  if (frame->lowering->failures > failures)
    return NULL;
  Tensor *tensor = tensor_create(frame->context, name, role, storage.type, shape);
  tensor->declared = storage.declared;
  tensor->place = parameter->name.place;
  require_axes(frame, parameter, tensor);
  return tensor;
}

static Expr *lower_default(OpFrame *frame, const OpParameter *parameter, Type type) {
  Context *context = frame->context;
  const SyntaxNode *node = parameter->fallback;
  bool was_wide = frame->is_wide;
  frame->is_wide = true;
  Expr *value = lower_expression(frame, op_scope(frame), node).expr;
  frame->is_wide = was_wide;
  value = value ? convert_for_store(frame, value, type, parameter->name.word, node->place) : NULL;
  if (!value)
    return NULL;
  // Only a call can make a setting of sizes, and a call needs no constant here.
  if (value->op != OP_CONSTANT && (!frame->lowering->calls.count || node->kind != NODE_NAME))
    refuse_at(frame, node->place, "a default must be a constant");
  else if (value->op == OP_CONSTANT && value->kind == KIND_INTEGER &&
           (value->integer < type_lowest(type) || value->integer > type_highest(type)))
    refuse_at(frame, node->place, "%s does not fit in %s", place_text(context, node->place), type_name(type));
  return expr_cast(context, type, value);
}

static void bind_input(OpFrame *frame, const OpParameter *parameter, NameBindings given) {
  Context *context = frame->context;
  Tensor *tensor = create_parameter(frame, parameter, parameter->is_tensor ? TENSOR_INPUT : TENSOR_SCALAR);
  NameBinding binding = {.name = parameter->name, .what = "an input"};
  const NameBinding *argument = find_given(given, parameter->name.word);
  if (tensor && !tensor->declared && argument)
    tensor->type = argument->storage.type;
  if (tensor && parameter->is_tensor) {
    binding.kind = BOUND_TENSOR;
    binding.tensor = tensor;
  } else if (tensor) {
    tensor->fallback = parameter->fallback ? lower_default(frame, parameter, tensor->type) : NULL;
    binding.kind = BOUND_VALUE;
    binding.value =
        stored_value(frame, tensor->symbol, KNOWN_AT_LAUNCH, (DeclaredType){tensor->type, tensor->declared});
  }
  if (tensor)
    PUSH(context, frame->program->parameters, tensor);
  if (check_unused(frame, parameter->name))
    bind_name(frame, binding);
}

static void declare_outputs(OpFrame *frame, const Table *waiting) {
  Context *context = frame->context;
  const Declaration *op = frame->op;
  if (!op->outputs.count)
    refuse_at(frame, op->name.place, "'%s' has no output", op->name.word);
  Output *outputs = NEW_ARRAY(context, Output, op->outputs.count + 1);
  for (int i = 0; i < op->outputs.count; i++) {
    const OpParameter *parameter = &op->outputs.items[i];
    const char *name = parameter->name.word;
    outputs[i] = (Output){.parameter = parameter, .waits = table_get(waiting, name) != NULL};
    if (parameter->is_updated)
      outputs[i].tensor = ((NameBinding *)table_get(&frame->names, name))->tensor;
    else if (!outputs[i].waits)
      outputs[i].tensor = create_parameter(frame, parameter, TENSOR_OUTPUT);
    outputs[i].is_defined = true;
    if (table_get(&frame->output_names, name))
      refuse_at(frame, parameter->name.place, "'%s' has two outputs named '%s'", op->name.word, name);
    else if (parameter->is_updated || check_unused(frame, parameter->name)) {
      outputs[i].is_defined = false;
      table_set(context, &frame->output_names, name, &outputs[i]);
    }
  }
  frame->outputs.items = outputs;
  frame->outputs.count = frame->outputs.capacity = op->outputs.count;
}

Output *find_output(OpFrame *frame, const char *name) {
  Output *output = table_get(&frame->output_names, name);
  if (output && output->waits) {
    output->waits = false;
    output->tensor = create_parameter(frame, output->parameter, TENSOR_OUTPUT);
  }
  return output;
}

Exprs lower_interface(OpFrame *frame, NameBindings given) {
  Table waiting = {0};
  bind_settings(frame, given);
  Identifiers sizes = op_sizes(frame->context, frame->op, &waiting);
  if (sizes.count > PARAMETER_LIMIT)
    fail(frame->context, frame->op->name.place, "'%s' has more than %d sizes", frame->op->name.word,
         PARAMETER_LIMIT);
  Exprs symbols = bind_sizes(frame, sizes, given);
  EACH (input, frame->op->inputs)
    bind_input(frame, input, given);
  declare_outputs(frame, &waiting);
  return symbols;
}
