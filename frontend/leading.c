// Finds which of an op's tensors have leading axes, and names their size.
#include "frontend/leading.h"

#include <string.h>

static void mark(Context *context, Table *table, const char *name) {
  if (name)
    table_set(context, table, name, table);
}

bool parameter_leads(const OpParameter *parameter) {
  return parameter->leads || (parameter->shape.count && parameter->shape.items[0]->kind == NODE_LEADING);
}

LeadingAxes *leading_of(const Declaration *op) {
  while (op && op->kind == DECLARE_GRADIENT)
    op = op->base_op;
  return op ? op->leading : NULL;
}

const char *leading_size_name(const Declaration *op) {
  const LeadingAxes *leading = leading_of(op);
  return leading && leading->size->kind == NODE_NAME ? leading->size->name : NULL;
}

const char *leading_alias(const Declaration *op, const char *name) {
  return !strcmp(name, LEADING_AXES) && leading_size_name(op) ? leading_size_name(op) : name;
}

const char *leading_fresh_name(Context *context, const LeadingAxes *leading, const char *stem) {
  const char *name = words_intern(leading->words, stem);
  while (table_get(&leading->taken, name))
    name = words_intern(leading->words, format_string(context, "%s_", name));
  return name;
}

const SyntaxNode *passed_name(const SyntaxNode *call, const Declaration *callee, int input) {
  for (int i = 0; i < call->items.count; i++) {
    SyntaxNode *item = call->items.items[i];
    bool is_named = item->kind == NODE_ARGUMENT;
    if (is_named ? item->name != callee->inputs.items[input].name.word : i != input)
      continue;
    item = node_ungrouped(is_named ? item->left : item);
    return item->kind == NODE_NAME ? item : NULL;
  }
  return NULL;
}

static void take_node(Context *context, Table *taken, const SyntaxNode *node) {
  if (!node)
    return;
  if (node->kind == NODE_NAME || node->kind == NODE_READ || node->kind == NODE_CALL ||
      node->kind == NODE_BINDER)
    mark(context, taken, node->name);
  take_node(context, taken, node->left);
  take_node(context, taken, node->right);
  take_node(context, taken, node->rank);
  EACH (item, node->items)
    take_node(context, taken, *item);
}

static void take_parameters(Context *context, Table *taken, Parameters parameters) {
  EACH (parameter, parameters) {
    mark(context, taken, parameter->name.word);
    EACH (axis, parameter->shape)
      take_node(context, taken, *axis);
  }
}

static void take_names(Context *context, Table *taken, const Declaration *declaration) {
  mark(context, taken, declaration->name.word);
  EACH (name, declaration->names)
    mark(context, taken, name->word);
  take_node(context, taken, declaration->value);
  EACH (setting, declaration->settings)
    mark(context, taken, setting->name.word);
  take_parameters(context, taken, declaration->inputs);
  take_parameters(context, taken, declaration->outputs);
  EACH (item, declaration->body) {
    const OpStatement *statement = *item;
    EACH (name, statement->names)
      mark(context, taken, name->word);
    EACH (subscript, statement->subscripts)
      take_node(context, taken, *subscript);
    take_node(context, taken, statement->condition);
    take_node(context, taken, statement->value);
    if (statement->function)
      take_names(context, taken, statement->function);
  }
}

static void mark_values(Context *context, Table *values, const Declaration *op) {
  take_parameters(context, values, op->inputs);
  take_parameters(context, values, op->outputs);
  EACH (setting, op->settings)
    mark(context, values, setting->name.word);
  EACH (statement, op->body)
    for (int i = 0; i < (*statement)->names.count && !(*statement)->subscripts.count; i++)
      mark(context, values, (*statement)->names.items[i].word);
}

static bool is_same_size(const SyntaxNode *a, const SyntaxNode *b) {
  return a->kind == b->kind && (a->kind == NODE_NAME ? a->name == b->name : a->integer == b->integer);
}

static void take_size(Context *context, LeadingAxes *leading, SyntaxNode *size) {
  stop_if_flooded(context);
  if (size->kind == NODE_GROUP) {
    report_error(context, size->place, "in a shape, only a name or a number may follow '...'");
  } else if (!leading->size) {
    leading->size = size;
  } else if (!is_same_size(size, leading->size)) {
    report_error(context, size->place,
                 "the leading axes are the same in every parameter, so they have one size");
    report_note(context, leading->size->place, "here it is '%s'", place_text(context, leading->size->place));
  }
}

static void list_leading_axes(Context *context, LeadingAxes *leading, Parameters parameters,
                              SyntaxNodes *axes) {
  EACH (parameter, parameters) {
    if (!parameter_leads(parameter))
      continue;
    mark(context, &leading->tensors, parameter->name.word);
    PUSH(context, *axes, parameter->shape.items[0]);
    if (LAST(*axes)->left)
      take_size(context, leading, LAST(*axes)->left);
  }
}

// Every `...` of a shape gets the size, so that it is found like any other. Returns false if there is none.
static bool name_size(Context *context, LeadingAxes *leading, const Declaration *op) {
  SyntaxNodes axes = {0};
  list_leading_axes(context, leading, op->inputs, &axes);
  list_leading_axes(context, leading, op->outputs, &axes);
  if (axes.count && !leading->size) {
    const char *name = leading_fresh_name(context, leading, "Leading");
    leading->size =
        node_create(context, (SyntaxNode){NODE_NAME, .place = axes.items[0]->place, .name = name});
  }
  EACH (axis, axes)
    (*axis)->left = leading->size;
  return axes.count > 0;
}

// A callee's results have the caller's leading axes if its arguments do.
static void mark_results(Context *context, const Declaration *op, const OpStatement *statement) {
  const Declaration *callee = file_find(op, statement->value->name);
  bool is_led = false;
  for (int i = 0; callee && i < callee->inputs.count; i++) {
    const SyntaxNode *argument = passed_name(statement->value, callee, i);
    is_led |= argument && parameter_leads(&callee->inputs.items[i]) &&
              table_get(&op->leading->tensors, argument->name);
  }
  for (int i = 0; is_led && i < smaller(callee->outputs.count, statement->names.count); i++) {
    const char *name = statement->names.items[i].word;
    if (parameter_leads(&callee->outputs.items[i]) && parameters_find(op->outputs, name) < 0)
      mark(context, &op->leading->tensors, name);
  }
}

static void mark_definitions(Context *context, const Declaration *op) {
  EACH (item, op->body) {
    const OpStatement *statement = *item;
    if (statement->kind != STATEMENT_DEFINE)
      continue;
    const char *name = statement->names.items[0].word;
    bool is_declared = parameters_find(op->inputs, name) >= 0 || parameters_find(op->outputs, name) >= 0;
    if (!statement->binders.count && statement->value->kind == NODE_CALL)
      mark_results(context, op, statement);
    else if (!is_declared && statement->binders.count && statement->binders.items[0]->kind == NODE_LEADING)
      mark(context, &op->leading->tensors, name);
  }
}

void leading_declare(Context *context, Words *words, Declaration *op) {
  if (!op->first_ellipsis.source || op->kind == DECLARE_EXPORT)
    return;
  stop_if_flooded(context);
  if (!declares_op(op)) {
    report_error(context, op->first_ellipsis, "a function outside an op has no leading axes");
    report_note(context, (Place){0},
                "give it an ordinary parameter; passing '...' for that gives their position");
    return;
  }
  LeadingAxes *leading = NEW(context, LeadingAxes);
  leading->words = words;
  take_names(context, &leading->taken, op);
  mark_values(context, &leading->values, op);
  int errors = error_count(context);
  if (!name_size(context, leading, op)) {
    report_error(context, op->first_ellipsis,
                 "'...' stands for leading axes, but no parameter of '%s' has any", op->name.word);
    report_note(context, (Place){0}, "they come first in a shape, as in 'X: f32[..., N]'");
  }
  if (error_count(context) > errors)
    return;
  op->leading = leading;
  mark_definitions(context, op);
  // No misuse depends on the number of axes, so this finds them all.
  spell_out(context, op, 1);
}
