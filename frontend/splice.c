// Inlines a called op: copies its program into the caller's, with the caller's sizes, tensors and scalars.
#include "frontend/lower.h"

typedef struct {
  OpFrame *frame;
  const Program *callee;
  Passed *arguments;
  Place place;
  Table exprs, tensors; // from the callee's to the caller's
} Splice;

static Expr *translate(Splice *splice, Expr *e);
static Tensor *tensor_for(Splice *splice, const Tensor *original);

static Exprs translate_all(Splice *splice, Exprs list) {
  Exprs translated = {0};
  EACH (item, list)
    PUSH(splice->frame->context, translated, translate(splice, *item));
  return translated;
}

static Expr *translate(Splice *splice, Expr *e) {
  Context *context = splice->frame->context;
  Expr *result = table_get(&splice->exprs, e);
  if (result || (!e->count && e->op != OP_READ && !expr_is_index(e)))
    return result ? result : e;
  spend_step(splice->frame->lowering, splice->place);
  Exprs operands = translate_all(splice, (Exprs){e->operands, e->count, e->count});
  if (expr_is_index(e)) {
    Symbol symbol = *e->symbol;
    symbol.extent = translate(splice, symbol.extent);
    result = expr_symbol(context, symbol);
  } else if (e->op == OP_READ) {
    result = expr_read(context, tensor_for(splice, e->tensor), operands.items);
  } else {
    result = expr_rebuild(context, e, operands.items);
  }
  if (result->count && !result->place.source)
    result->place = e->place;
  check_growth(splice->frame->lowering, result, splice->place);
  table_set(context, &splice->exprs, e, result);
  return result;
}

static Passed *argument_for(const Splice *splice, const Tensor *parameter) {
  int position = 0;
  while (splice->callee->parameters.items[position] != parameter)
    position++;
  return &splice->arguments[position];
}

static void solve_size(Splice *splice, const Size *size) {
  OpFrame *frame = splice->frame;
  Context *context = frame->context;
  const char *name = size->symbol->symbol->name, *callee = splice->callee->name;
  const Tensor *actual = argument_for(splice, size->tensor)->tensor;
  if (!actual) {
    refuse_value(frame, splice->place,
                 format_string(context, "no input gives the size '%s' of '%s' its value", name, callee),
                 format_string(context, "give it by name: '%s(..., %s = 128)'", callee, name));
    return;
  }
  Expr *value = expr_subtract(context, actual->shape.items[size->axis], translate(splice, size->offset));
  value = expr_binary(context, OP_FLOOR_DIVIDE, value, translate(splice, size_divisor(context, size)));
  table_set(context, &splice->exprs, size->symbol, value);
  require_sizes(frame, expr_binary(context, OP_LESS_EQUAL, expr_integer(context, 0), value), splice->place,
                format_string(context, "the size '%s' of '%s' would be negative: it is %s", name, callee,
                              expr_string(context, value)));
}

// Returns whether the two shapes are written alike.
static bool match_shape(Splice *splice, const Tensor *parameter, const Passed *argument) {
  OpFrame *frame = splice->frame;
  Context *context = frame->context;
  bool is_alike = true;
  for (int axis = 0; axis < parameter->shape.count; axis++) {
    Expr *wanted = translate(splice, parameter->shape.items[axis]),
         *actual = argument->tensor->shape.items[axis];
    if (wanted == actual)
      continue;
    is_alike = false;
    require_equal(frame, actual, wanted, argument->place,
                  format_string(context, "axis %d of '%s' is %s, but for its '%s', '%s' needs %s", axis,
                                argument->tensor->name, expr_string(context, actual), parameter->name,
                                splice->callee->name, expr_string(context, wanted)));
    // A callee that takes N as 2 * D returns 2 * (N // 2), which its caller knows as N.
    if (wanted->count && !table_get(&frame->same_extents, actual))
      table_set(context, &frame->same_extents, wanted, actual);
  }
  return is_alike;
}

static Tensor *intermediate_like(Splice *splice, const Tensor *like, Exprs shape) {
  Tensor *tensor = tensor_create(splice->frame->context, like->name, TENSOR_INTERMEDIATE, like->type, shape);
  tensor->declared = like->declared;
  tensor->recurrent = like->recurrent;
  tensor->place = like->place;
  return tensor;
}

static void connect_tensor(Splice *splice, Tensor *parameter, const Passed *argument) {
  OpFrame *frame = splice->frame;
  Context *context = frame->context;
  Tensor *actual = argument->tensor;
  match_shape(splice, parameter, argument);
  if (actual->declared && parameter->declared && actual->type != parameter->type) {
    if (refuse_at(frame, argument->place, "'%s' is %s, but the input '%s' of '%s' is %s here", actual->name,
                  type_name(actual->type), parameter->name, splice->callee->name, type_name(parameter->type)))
      report_note(context, (Place){0}, "convert it in a definition first: 't[i,j]: %s = %s[i,j]'",
                  type_name(parameter->type), actual->name);
  } else if (parameter->declared ? !actual->declared : type_kind(actual->type) < type_kind(parameter->type)) {
    actual = intermediate_like(splice, parameter, actual->shape);
    define_copy(frame, actual, argument->tensor, argument->place);
  }
  table_set(context, &splice->tensors, parameter, actual);
}

// A launch refuses a scalar that its type cannot hold, and so does a call wherever sizes alone tell.
static void require_fit(Splice *splice, const Tensor *parameter, const Passed *argument) {
  Context *context = splice->frame->context;
  Expr *value = argument->scalar;
  if (!value || !argument->is_from_sizes || !parameter->declared || value->kind != KIND_INTEGER ||
      type_kind(parameter->type) != KIND_INTEGER)
    return;
  Expr *above =
      expr_binary(context, OP_LESS_EQUAL, expr_integer(context, type_lowest(parameter->type)), value);
  Expr *below =
      expr_binary(context, OP_LESS_EQUAL, value, expr_integer(context, type_highest(parameter->type)));
  require_sizes(splice->frame, expr_and(context, above, below), argument->place,
                format_string(context, "the input '%s' of '%s' is %s, which cannot hold %s", parameter->name,
                              splice->callee->name, type_name(parameter->type), expr_string(context, value)));
}

static void connect_scalar(Splice *splice, const Tensor *parameter, const Passed *argument) {
  OpFrame *frame = splice->frame;
  Context *context = frame->context;
  require_fit(splice, parameter, argument);
  Expr *value = argument->scalar ? argument->scalar : translate(splice, parameter->fallback);
  value = convert_for_store(frame, value, parameter->type, parameter->name, argument->place);
  if (value)
    table_set(context, &splice->exprs, parameter->symbol,
              parameter->declared ? expr_cast(context, parameter->type, value) : value);
}

// The callee writes the caller's output itself if that changes nothing.
static void connect_output(Splice *splice, Tensor *parameter, const Passed *argument) {
  Tensor *output = argument->tensor;
  if (output && !output->declared) {
    output->type = parameter->type;
    output->declared = parameter->declared;
  }
  if (!output || !match_shape(splice, parameter, argument) || output->type != parameter->type ||
      output->declared != parameter->declared)
    output = intermediate_like(splice, parameter, translate_all(splice, parameter->shape));
  output->recurrent = parameter->recurrent;
  table_set(splice->frame->context, &splice->tensors, parameter, output);
}

static Tensor *tensor_for(Splice *splice, const Tensor *original) {
  Tensor *tensor = table_get(&splice->tensors, original);
  if (!tensor) {
    tensor = intermediate_like(splice, original, translate_all(splice, original->shape));
    table_set(splice->frame->context, &splice->tensors, original, tensor);
  }
  return tensor;
}

static void copy_definition(Splice *splice, const Definition *original) {
  Tensor *tensor = tensor_for(splice, original->tensor);
  spend_step(splice->frame->lowering, splice->place);
  Exprs indices = translate_all(splice, original->indices);
  Definition *copy =
      add_definition(splice->frame, tensor, indices, translate(splice, original->value), original->place);
  copy->step = original->step ? translate(splice, original->step) : NULL;
  copy->backward = original->backward;
  if (!original->old)
    return;
  copy->old = table_get(&splice->tensors, original->old);
  copy->targets = translate_all(splice, original->targets);
  copy->condition = translate(splice, original->condition);
  copy->joining = original->joining;
}

static void copy_requirement(Splice *splice, const Requirement *requirement) {
  Context *context = splice->frame->context;
  Text message = {.context = context};
  text_print(&message, "in the call of '%s'", splice->callee->name);
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(context, requirement->condition, &seen, &nodes);
  const char *joint = ", where";
  EACH (size, splice->callee->sizes) {
    if (exprs_find(nodes, size->symbol) < 0)
      continue;
    text_print(&message, "%s its %s is %s", joint, size->symbol->symbol->name,
               expr_string(context, translate(splice, size->symbol)));
    joint = " and";
  }
  text_print(&message, ": %s", requirement->message);
  require_sizes(splice->frame, translate(splice, requirement->condition), splice->place,
                text_string(&message));
}

static void connect_parameters(Splice *splice) {
  Tensors parameters = splice->callee->parameters;
  for (int i = 0; i < parameters.count; i++) {
    if (parameters.items[i]->role == TENSOR_INPUT)
      connect_tensor(splice, parameters.items[i], &splice->arguments[i]);
    else if (parameters.items[i]->role == TENSOR_SCALAR)
      connect_scalar(splice, parameters.items[i], &splice->arguments[i]);
    else
      connect_output(splice, parameters.items[i], &splice->arguments[i]);
  }
}

static void hand_back_results(Splice *splice) {
  Tensors parameters = splice->callee->parameters;
  for (int i = 0; i < parameters.count; i++) {
    Passed *argument = &splice->arguments[i];
    if (parameters.items[i]->role != TENSOR_OUTPUT)
      continue;
    Tensor *result = table_get(&splice->tensors, parameters.items[i]);
    if (!argument->tensor)
      argument->tensor = result;
    else if (argument->tensor != result)
      define_copy(splice->frame, argument->tensor, result, argument->place);
  }
}

bool splice_program(OpFrame *frame, const Program *callee, Passed *arguments, Place place) {
  Splice splice = {.frame = frame, .callee = callee, .arguments = arguments, .place = place};
  const int failures = frame->lowering->failures, *now = &frame->lowering->failures;
  for (int i = 0; i < callee->sizes.count && *now == failures; i++)
    solve_size(&splice, &callee->sizes.items[i]);
  if (*now == failures)
    connect_parameters(&splice);
  if (*now > failures)
    return false;
  EACH (requirement, callee->requirements)
    copy_requirement(&splice, requirement);
  EACH (definition, callee->definitions)
    copy_definition(&splice, *definition);
  hand_back_results(&splice);
  return *now == failures;
}
