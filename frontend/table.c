// Constant tables, in an op or at the top of a file. Each becomes a definition, and so is read like any
// tensor.
#include "frontend/lower.h"

#include "ir/expr/lookup.h"

// Returns NULL if failed.
static Expr *lower_entry(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Operand entry = lower_expression(frame, scope, node);
  if (!entry.expr || (entry.known == KNOWN_ALWAYS && entry.expr->op == OP_CONSTANT))
    return entry.expr;
  return refuse_value(frame, node->place,
                      format_string(frame->context, "a table holds constants, and '%s' is none",
                                    place_text(frame->context, node->place)),
                      "an entry is made of numbers and settings; anything else is defined by a formula: 't[i "
                      "< 4] = ...'")
      .expr;
}

// Returns none if failed.
static Exprs lower_entries(OpFrame *frame, NameScope scope, const SyntaxNode *list) {
  if (!list->items.count || list->items.count > MOST_TABLE_ENTRIES) {
    refuse_at(frame, list->place, "a table has 1 to %d entries, not %d", MOST_TABLE_ENTRIES,
              list->items.count);
    return (Exprs){0};
  }
  Exprs entries = {0};
  EACH (item, list->items) {
    Expr *entry = lower_entry(frame, scope, *item);
    if (!entry)
      return (Exprs){0};
    PUSH(frame->context, entries, entry);
  }
  return entries;
}

// Returns NULL if failed.
static Tensor *define_table(OpFrame *frame, NameScope scope, Identifier name, DeclaredType storage,
                            const SyntaxNode *list) {
  Context *context = frame->context;
  Exprs entries = lower_entries(frame, scope, list);
  Kind kind = KIND_BOOL;
  for (int i = 0; i < entries.count; i++) {
    kind = (Kind)larger(kind, entries.items[i]->kind);
    if (storage.declared &&
        !convert_for_store(frame, entries.items[i], storage.type, name.word, list->items.items[i]->place))
      return NULL;
  }
  if (!entries.count)
    return NULL;
  Type type = storage.declared ? storage.type : undeclared_type(kind);
  Tensor *tensor = tensor_create(context, name.word, TENSOR_INTERMEDIATE, type,
                                 exprs_of(context, expr_integer(context, entries.count)));
  tensor->declared = storage.declared;
  tensor->place = name.place;
  Exprs indices = indices_over(context, tensor->shape);
  const Constants *table = constants_create(context, type == TYPE_BOOL ? TYPE_U8 : type, entries);
  add_definition(frame, tensor, indices,
                 expr_cast(context, type, expr_lookup(context, table, indices.items[0])), name.place);
  return tensor;
}

// Returns NULL if failed.
static Tensor *fill_output(OpFrame *frame, Tensor *output, Tensor *table, Place place) {
  if (output->shape.count != 1) {
    refuse_at(frame, place, "the output '%s' has %d axes, but a table has one", output->name,
              output->shape.count);
    return NULL;
  }
  require_equal(frame, output->shape.items[0], table->shape.items[0], place,
                format_string(frame->context, "the length of '%s' is not that of its table", output->name));
  return define_copy(frame, output, table, place) ? output : NULL;
}

void lower_table(OpFrame *frame, const OpStatement *statement) {
  Identifier name = statement->names.items[0];
  Output *output = find_output(frame, name.word);
  if (!check_unused(frame, name) || (statement->adds && !check_is_definition(frame, statement)))
    return;
  DeclaredType storage;
  Tensor *tensor = NULL;
  if ((!output || output->tensor) &&
      lower_stored_type(frame, statement, output ? output->tensor : NULL, &storage))
    tensor = define_table(frame, op_scope(frame), name, storage, statement->value);
  if (output) {
    output->is_defined = true;
    output->tensor = tensor = tensor ? fill_output(frame, output->tensor, tensor, name.place) : NULL;
  }
  bind_name(frame, (NameBinding){.name = name,
                                 .what = "a table",
                                 .kind = tensor ? BOUND_TENSOR : BOUND_FAILED,
                                 .tensor = tensor});
}

const NameBinding *find_file_table(OpFrame *frame, NameScope scope, const char *name) {
  const Declaration *table = file_find(scope.owner, name);
  return table && table->kind == DECLARE_TABLE ? lower_file_table(frame, table) : NULL;
}

const NameBinding *lower_file_table(OpFrame *frame, const Declaration *table) {
  NameBinding *binding = table_get(&frame->file_tables, table);
  if (binding)
    return binding;
  binding = NEW(frame->context, NameBinding);
  *binding = (NameBinding){.name = table->name, .what = "a table"};
  table_set(frame->context, &frame->file_tables, table, binding);
  DeclaredType storage = {table->type.word ? type_named(table->type.word) : TYPE_BOOL,
                          table->type.word != NULL};
  if (storage.type == TYPE_COUNT)
    refuse_at(frame, table->type.place, "unknown type '%s'", table->type.word);
  else
    binding->tensor = define_table(frame, (NameScope){.owner = table}, table->name, storage, table->value);
  binding->kind = binding->tensor ? BOUND_TENSOR : BOUND_FAILED;
  return binding;
}
