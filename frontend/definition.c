// Statements that define one name by an expression.
#include "frontend/lower.h"

#include <string.h>

// A definition without brackets or reads is substituted where it is used, while it is this shallow.
enum { DEEPEST_SUBSTITUTED = 32 };

// The float type is known only when every call is lowered. Until then it is the widest, so no cast is
// dropped.
Type undeclared_type(Kind kind) {
  return kind == KIND_FLOAT ? TYPE_F64 : kind == KIND_INTEGER ? TYPE_I64 : TYPE_BOOL;
}

Definition *add_definition(OpFrame *frame, Tensor *tensor, Exprs indices, Expr *value, Place place) {
  Definition *definition = NEW(frame->context, Definition);
  *definition = (Definition){.tensor = tensor, .indices = indices, .value = value, .place = place};
  PUSH(frame->context, frame->program->definitions, definition);
  return definition;
}

bool define_copy(OpFrame *frame, Tensor *tensor, Tensor *source, Place place) {
  Context *context = frame->context;
  Exprs indices = indices_over(context, tensor->shape);
  if (!tensor->declared)
    tensor->type = undeclared_type((Kind)larger(type_kind(source->type), type_kind(tensor->type)));
  Expr *value =
      convert_for_store(frame, expr_read(context, source, indices.items), tensor->type, tensor->name, place);
  if (value)
    add_definition(frame, tensor, indices, value, place);
  return value != NULL;
}

bool lower_stored_type(OpFrame *frame, const OpStatement *statement, const Tensor *output,
                       DeclaredType *storage) {
  *storage = output ? (DeclaredType){output->type, output->declared} : (DeclaredType){TYPE_BOOL, false};
  DeclaredType written;
  if (!statement->type.word)
    return true;
  if (!lower_type(frame, statement->type, &written))
    return false;
  if (output && output->declared && written.type != output->type) {
    if (refuse_at(frame, statement->type.place, "the output '%s' is %s, not %s", output->name,
                  type_name(output->type), type_name(written.type)))
      report_note(frame->context, output->place,
                  "it is declared here; to round its value first, write a cast");
    return false;
  }
  *storage = written;
  return true;
}

static void fit_to_output(OpFrame *frame, Index *index, const Tensor *output, int axis) {
  Context *context = frame->context;
  Symbol *symbol = index->symbol->symbol;
  Expr *size = output->shape.items[axis];
  index->is_output_axis = true;
  take_extent(frame, index, size, output->name, index->binder->place);
  if (!same_extent(frame, symbol->extent, size))
    require_equal(frame, symbol->extent, size, index->binder->left->place,
                  format_string(context, "the extent of '%s', %s, differs from axis %d of '%s', %s",
                                symbol->name, expr_string(context, symbol->extent), axis, output->name,
                                expr_string(context, size)));
  symbol->extent = size;
}

static Tensor *create_tensor(OpFrame *frame, const NameBinding *binding, const Tensor *output,
                             DeclaredType storage, Exprs shape) {
  Tensor *tensor = tensor_create(frame->context, binding->name.word,
                                 output ? TENSOR_OUTPUT : TENSOR_INTERMEDIATE, storage.type, shape);
  tensor->declared = storage.declared;
  tensor->place = output ? output->place : binding->name.place;
  return tensor;
}

static Exprs extents_of(Context *context, Indices indices) {
  Exprs extents = {0};
  EACH (index, indices)
    PUSH(context, extents, (*index)->symbol->symbol->extent);
  return extents;
}

// A recurrence reads its tensor before its extents and its kind are known. It starts with stand-in extents,
// and as a bool, which every operation accepts; and it is lowered again until both have settled.
static Operand lower_value(OpFrame *frame, NameScope scope, const SyntaxNode *node, NameBinding *binding,
                           Indices indices) {
  int failures = frame->lowering->failures;
  for (;;) {
    frame->defining = binding->tensor;
    frame->expansions = (Table){0};
    Operand value = lower_expression(frame, scope, node);
    Tensor *tensor = binding->tensor;
    if (!value.expr || frame->lowering->failures > failures)
      return (Operand){0};
    take_later_extents(frame, indices);
    Exprs shape = extents_of(frame->context, indices);
    bool is_settled = !shape.count || !memcmp((void *)shape.items, (void *)tensor->shape.items,
                                              sizeof(Expr *) * (size_t)shape.count);
    DeclaredType storage = {tensor->type, tensor->declared};
    if (!tensor->declared && value.expr->kind > type_kind(tensor->type)) {
      storage.type = undeclared_type(value.expr->kind);
      is_settled = false;
    }
    if (!is_settled)
      binding->tensor =
          create_tensor(frame, binding, tensor->role == TENSOR_OUTPUT ? tensor : NULL, storage, shape);
    if (is_settled || !tensor->recurrent)
      return value;
  }
}

static bool check_rank(OpFrame *frame, const OpStatement *statement, const Tensor *output) {
  Identifier name = statement->names.items[0];
  int rank = statement->binders.count;
  if (rank > MAX_RANK) {
    refuse_at(frame, name.place, "'%s' has %d axes; the limit is rank %d", name.word, rank, MAX_RANK);
    return false;
  }
  if (!output || rank == output->shape.count)
    return true;
  if (refuse_at(frame, name.place, "the output '%s' has %d ax%s, but is defined with %d ind%s", name.word,
                output->shape.count, output->shape.count == 1 ? "is" : "es", rank, rank == 1 ? "ex" : "ices"))
    report_note(frame->context, output->place, "it is declared here");
  return false;
}

static bool becomes_value(OpFrame *frame, NameBinding *binding, Operand value) {
  const Tensor *tensor = binding->tensor;
  if (tensor->shape.count || value.known == KNOWN_PER_ELEMENT)
    return false;
  bool is_size = value.known <= KNOWN_FROM_SIZES && value.expr->kind != KIND_FLOAT;
  if (!is_size && value.expr->depth > DEEPEST_SUBSTITUTED)
    return false;
  if (tensor->role == TENSOR_OUTPUT)
    return false;
  binding->kind = BOUND_VALUE;
  binding->what = is_size ? "a size" : "a scalar";
  binding->value = value;
  if (tensor->declared) {
    binding->value.expr = expr_cast(frame->context, tensor->type, value.expr);
    binding->value.stored = (DeclaredType){tensor->type, true};
  }
  binding->tensor = NULL;
  return true;
}

// Returns false if failed.
static bool define(OpFrame *frame, const OpStatement *statement, NameBinding *binding, Tensor *output,
                   DeclaredType storage) {
  Context *context = frame->context;
  int failures = frame->lowering->failures;
  NameScope scope = op_scope(frame);
  scope.op_names--;
  binding->kind = BOUND_FAILED;
  Indices indices = open_indices(frame, &scope, statement->binders);
  for (int axis = 0; output && axis < indices.count; axis++)
    fit_to_output(frame, indices.items[axis], output, axis);
  storage.type = storage.declared ? storage.type : TYPE_BOOL;
  binding->kind = BOUND_TENSOR;
  binding->tensor = output && output->declared
                        ? output
                        : create_tensor(frame, binding, output, storage, extents_of(context, indices));
  Operand value = lower_value(frame, scope, statement->value, binding, indices);
  if (!close_indices(frame, indices, failures) || !value.expr)
    return false;
  Exprs symbols = settle_indices(context, indices, &value.expr, 1);
  Tensor *tensor = binding->tensor;
  value.expr = convert_for_store(frame, value.expr, tensor->type, tensor->name, statement->value->place);
  if (!value.expr || becomes_value(frame, binding, value))
    return value.expr != NULL;
  Definition *definition = add_definition(frame, tensor, symbols, value.expr, binding->name.place);
  if (is_within_forward_read(frame, binding->name.word))
    tensor->recurrent = true;
  else if (tensor->recurrent && expr_reads(context, value.expr, tensor))
    order_recurrence(frame, (Definitions){&definition, 1, 1});
  require_reads_in_range(frame, definition);
  return true;
}

void lower_definition(OpFrame *frame, const OpStatement *statement) {
  Identifier name = statement->names.items[0];
  Output *output = find_output(frame, name.word);
  bool is_definition = check_is_definition(frame, statement);
  if (!check_unused(frame, name))
    return;
  bind_name(frame, (NameBinding){.name = name, .what = statement->binders.count ? "a tensor" : "a scalar"});
  NameBinding *binding = LAST(frame->bindings);
  Tensor *declared = output ? output->tensor : NULL;
  DeclaredType storage;
  bool is_sound = is_definition && (!output || declared) && check_rank(frame, statement, declared) &&
                  lower_stored_type(frame, statement, declared, &storage) &&
                  define(frame, statement, binding, declared, storage);
  if (!is_sound) {
    binding->kind = BOUND_FAILED;
    binding->tensor = NULL;
  }
  if (output) {
    output->is_defined = true;
    output->tensor = binding->tensor;
  }
  frame->defining = NULL;
}
