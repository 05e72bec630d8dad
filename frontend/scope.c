// Names, and the reporting of faults.
#include "frontend/leading.h"
#include "frontend/lower.h"

#include <string.h>

Operand failed_value(OpFrame *frame) {
  frame->lowering->failures++;
  return (Operand){0};
}

const char *example_element(const OpFrame *frame, const char *name, int rank) {
  const LeadingAxes *leading = frame->op ? leading_of(frame->op) : NULL;
  bool leads = leading && table_get(&leading->tensors, name);
  Text text = {.context = frame->context};
  text_print(&text, "%s%s", name, leads ? "[..." : rank ? "[" : "");
  for (int axis = 0; axis < rank - (leads ? frame->op->leading_rank : 0); axis++)
    text_print(&text, "%s%c", axis ? "," : leads ? ", " : "", 'i' + axis);
  text_print(&text, "%s", leads || rank ? "]" : "");
  return text_string(&text);
}

bool refuse_at(OpFrame *frame, Place place, const char *format, ...) {
  Lowering *lowering = frame->lowering;
  lowering->failures++;
  if (lowering->tried || lowering->is_muted)
    return false;
  if (place.source) {
    const char *key = place.source->text + place.offset;
    if (table_get(lowering->reported, key))
      return false;
    table_set(frame->context, lowering->reported, key, lowering);
  }
  stop_if_flooded(frame->context);
  Text message = {.context = frame->context};
  va_list arguments;
  va_start(arguments, format);
  text_print_list(&message, format, arguments);
  va_end(arguments);
  report_error(frame->context, place, "%s", text_string(&message));
  if (lowering->calls.count)
    report_note(frame->context, lowering->calls.items[0], "in this call");
  return true;
}

Operand refuse_value(OpFrame *frame, Place place, const char *message, const char *note) {
  if (refuse_at(frame, place, "%s", message) && note)
    report_note(frame->context, (Place){0}, "%s", note);
  return (Operand){0};
}

void spend_step(Lowering *lowering, Place place) {
  if (++lowering->steps > EXPANSION_LIMIT)
    fail(lowering->context, lowering->calls.count ? lowering->calls.items[0] : place,
         "this op expands to more than %d operations", EXPANSION_LIMIT);
}

void enter_call(Lowering *lowering, Place place) {
  if (lowering->calls.count >= NESTING_LIMIT)
    fail(lowering->context, lowering->calls.items[0], "calls are nested more than %d deep", NESTING_LIMIT);
  PUSH(lowering->context, lowering->calls, place);
}

void check_growth(Lowering *lowering, const Expr *e, Place place) {
  // The builders may make many nodes from one that is written, as when they multiply out.
  if (e->id > lowering->newest_id + 1)
    lowering->steps += e->id - lowering->newest_id - 1;
  lowering->newest_id = (int)larger(lowering->newest_id, e->id);
  if (e->depth > DEPTH_LIMIT)
    refuse_depth(lowering, place);
}

void refuse_depth(const Lowering *lowering, Place place) {
  fail(lowering->context, lowering->calls.count ? lowering->calls.items[0] : place,
       "this expands to an expression more than %d operations deep; split it into definitions", DEPTH_LIMIT);
}

const char *kind_phrase(Kind kind) {
  return kind == KIND_FLOAT ? "a float" : kind == KIND_INTEGER ? "an integer" : "a bool";
}

NameScope op_scope(const OpFrame *frame) {
  return (NameScope){.owner = frame->op, .op_names = frame->bindings.count};
}

const Local *find_local(NameScope scope, const char *name) {
  const Local *local = scope.locals;
  while (local && local->name != name)
    local = local->outer;
  return local;
}

// A function sees tensors defined after it, so that it can name a step of a recurrence.
NameBinding *find_binding(const OpFrame *frame, NameScope scope, const char *name) {
  NameBinding *binding = scope.owner->kind == DECLARE_OP ? table_get(&frame->names, name) : NULL;
  if (!binding)
    return NULL;
  bool is_tensor = binding->kind == BOUND_TENSOR || binding->kind == BOUND_FAILED;
  return is_tensor || binding->position < scope.op_names ? binding : NULL;
}

bool check_unused(OpFrame *frame, Identifier name) {
  const NameBinding *earlier = table_get(&frame->names, name.word);
  if (!earlier)
    return true;
  Context *context = frame->context;
  bool is_input = !strcmp(earlier->what, "an input") && frame->outputs.count;
  if (is_input && refuse_at(frame, name.place, "'%s' is an input that this op does not update", name.word))
    report_note(
        context, (Place){0},
        "give the new value a name of its own, such as '%s2'; or update it, by its bare name among the "
        "outputs: '-> (%s)'",
        name.word, name.word);
  else if (!is_input && refuse_at(frame, name.place, "'%s' is defined twice", name.word))
    report_note(context, earlier->name.place, "here it is %s; every name is defined once", earlier->what);
  return false;
}

void bind_name(OpFrame *frame, NameBinding binding) {
  NameBinding *copy = NEW(frame->context, NameBinding);
  *copy = binding;
  copy->position = frame->bindings.count;
  PUSH(frame->context, frame->bindings, copy);
  table_set(frame->context, &frame->names, binding.name.word, copy);
}

bool find_type(const OpFrame *frame, NameScope scope, const char *name, DeclaredType *storage) {
  const NameBinding *binding = find_binding(frame, scope, name);
  *storage =
      binding && binding->kind == BOUND_TYPE ? binding->storage : (DeclaredType){type_named(name), true};
  return storage->type != TYPE_COUNT;
}

static const char *type_meant_by(const char *name) {
  static const char *const others[][2] = {
      {"float", "f32"}, {"fp32", "f32"},    {"double", "f64"}, {"half", "f16"},  {"fp16", "f16"},
      {"int", "i32"},   {"long", "i64"},    {"fp8", "f8e4m3"}, {"f8", "f8e4m3"}, {"fp4", "f4e2m1"},
      {"f4", "f4e2m1"}, {"e8m0", "f8e8m0"}, {"u64", "i64"}};
  for (Type type = 0; type < TYPE_COUNT; type++) {
    if (type_info(type)->dtype && !strcmp(name, type_info(type)->dtype))
      return type_name(type);
  }
  for (int i = 0; i < COUNT_OF(others); i++) {
    if (!strcmp(name, others[i][0]))
      return others[i][1];
  }
  return NULL;
}

bool lower_type(OpFrame *frame, Identifier name, DeclaredType *storage) {
  if (find_type(frame, op_scope(frame), name.word, storage))
    return true;
  Context *context = frame->context;
  const NameBinding *binding = table_get(&frame->names, name.word);
  if (binding && binding->kind == BOUND_FAILED)
    return failed_value(frame).expr != NULL;
  if (binding) {
    refuse_at(frame, name.place, "'%s' is not a type", name.word);
    return false;
  }
  if (!refuse_at(frame, name.place, "unknown type '%s'", name.word))
    return false;
  Text types = {.context = context};
  for (Type type = 0; type < TYPE_COUNT; type++)
    text_print(&types, " %s", type_name(type));
  if (type_meant_by(name.word))
    report_note(context, (Place){0}, "write '%s'", type_meant_by(name.word));
  else
    report_note(context, (Place){0}, "the types are%s; or declare a setting: 'op %s<%s = bf16>(...)'",
                text_string(&types), frame->op->name.word, name.word);
  return false;
}

static bool note_defined_later(OpFrame *frame, NameScope scope, const char *name) {
  EACH (item, scope.owner->body) {
    const OpStatement *statement = *item;
    Identifiers names =
        statement->function ? (Identifiers){&statement->function->name, 1, 1} : statement->names;
    EACH (defined, names) {
      if (defined->word != name)
        continue;
      report_note(frame->context, defined->place,
                  "'%s' is defined here, but a name must be defined before its use%s", name,
                  statement->function ? ", and a function cannot recurse" : "");
      return true;
    }
  }
  return file_note_defined_later(frame->context, scope.owner, name);
}

static bool note_nearest(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Nearest nearest = {.wanted = node->name};
  for (const Local *local = scope.locals; local && node->kind == NODE_NAME; local = local->outer)
    nearest_offer(&nearest, local->name);
  EACH (item, frame->bindings) {
    const NameBinding *binding = *item;
    bool is_callable = binding->kind == BOUND_FUNCTION || binding->kind == BOUND_TYPE;
    bool has_axes = binding->tensor && binding->tensor->shape.count;
    bool fits = node->kind == NODE_CALL ? is_callable : !is_callable && has_axes == (node->kind == NODE_READ);
    if (fits && find_binding(frame, scope, binding->name.word))
      nearest_offer(&nearest, binding->name.word);
  }
  if (node->kind == NODE_READ)
    file_offer(scope.owner, DECLARE_TABLE, &nearest);
  if (node->kind == NODE_CALL) {
    builtin_offer(&nearest);
    file_offer(scope.owner, DECLARE_FUNCTION, &nearest);
    file_offer(scope.owner, DECLARE_OP, &nearest);
    for (Type type = 0; type < TYPE_COUNT; type++)
      nearest_offer(&nearest, type_name(type));
  }
  static const char *const constants[] = {"inf", "nan", "pi", "true", "false"};
  for (int i = 0; i < COUNT_OF(constants) && node->kind == NODE_NAME; i++)
    nearest_offer(&nearest, constants[i]);
  return nearest_report(frame->context, &nearest);
}

static bool follows_slashes(Place place) {
  const char *text = place.source->text;
  uint32_t at = place.offset;
  while (at > 0 && (text[at - 1] == ' ' || text[at - 1] == '\t'))
    at--;
  return at >= 2 && text[at - 1] == '/' && text[at - 2] == '/';
}

static const char *function_meant_by(const char *name) {
  static const char *const others[][2] = {{"pow", "x ** y"},
                                          {"square", "x ** 2"},
                                          {"maximum", "max(a, b)"},
                                          {"minimum", "min(a, b)"},
                                          {"clip", "clamp(x, lo, hi)"},
                                          {"ln", "log(x)"},
                                          {"swish", "silu(x)"},
                                          {"select", "where(c, a, b)"},
                                          {"atan", "atan2(x, 1)"},
                                          {"rand", "random(seed, i)"},
                                          {"uniform", "random(seed, i)"},
                                          {"randn", "normal(seed, i)"},
                                          {"randint", "i64(random(seed, i) * n)"},
                                          {"bernoulli", "random(seed, i) < p"},
                                          {"topk", "Y[r < K] = max(r)[v] X[v]"},
                                          {"sort", "Y[r < V] = min(r)[v] X[v]"},
                                          {"argsort", "Y[r < V] = argmin(r)[v] X[v]"},
                                          {"median", "min((V - 1) // 2)[v] X[v]"},
                                          {"log10", "log(x) / log(10)"}};
  for (int i = 0; i < COUNT_OF(others); i++) {
    if (!strcmp(name, others[i][0]))
      return others[i][1];
  }
  return type_meant_by(name);
}

Operand refuse_unknown(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const char *name = node->name;
  const char *what = node->kind == NODE_CALL ? "function" : node->kind == NODE_READ ? "tensor" : "name";
  Place place = {node->place.source, node->place.offset, (uint32_t)strlen(name)};
  if (!refuse_at(frame, place, "unknown %s '%s'", what, name) || note_defined_later(frame, scope, name))
    return (Operand){0};
  if (node->kind == NODE_CALL && function_meant_by(name))
    report_note(context, (Place){0}, "write '%s'", function_meant_by(name));
  else
    note_nearest(frame, scope, node);
  if (node->kind == NODE_NAME && follows_slashes(place))
    report_note(context, (Place){0}, "'//' divides; comments start with '#'");
  else if (node->kind == NODE_NAME && frame->defining && strlen(name) <= 2)
    report_note(context, (Place){0},
                "an index is bound on the left side or by a reduction, as in 'sum[%s] ...'; a reduction "
                "stops at '+' or '-' unless its term is in parentheses",
                name);
  return (Operand){0};
}

static Operand lower_bound_name(OpFrame *frame, const NameBinding *binding, const SyntaxNode *node) {
  Context *context = frame->context;
  const char *name = node->name;
  switch (binding->kind) {
  case BOUND_FAILED: return failed_value(frame);
  case BOUND_VALUE: return binding->value;
  case BOUND_TYPE:
    return refuse_value(frame, node->place, format_string(context, "'%s' is a type, not a value", name),
                        NULL);
  case BOUND_FUNCTION:
    return refuse_value(frame, node->place, format_string(context, "'%s' is a function, not a value", name),
                        format_string(context, "call it: '%s(...)'", name));
  case BOUND_TENSOR: break;
  }
  int rank = binding->tensor->shape.count;
  if (rank)
    return refuse_value(frame, node->place,
                        format_string(context, "'%s' is a tensor, and needs %d subscript%s here", name, rank,
                                      plural_ending(rank)),
                        format_string(context, "read one element, '%s'; only ops take whole tensors",
                                      example_element(frame, name, rank)));
  binding->tensor->recurrent |= binding->tensor == frame->defining;
  return stored_value(frame, expr_read(context, binding->tensor, NULL), KNOWN_PER_ELEMENT,
                      (DeclaredType){binding->tensor->type, binding->tensor->declared});
}

Operand lower_name(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  const Local *local = find_local(scope, node->name);
  if (local)
    return local->value.expr ? local->value : failed_value(frame);
  const NameBinding *binding = find_binding(frame, scope, node->name);
  binding = binding ? binding : find_file_table(frame, scope, node->name);
  if (binding)
    return lower_bound_name(frame, binding, node);
  Expr *constant = builtin_constant(frame, node->name);
  if (constant)
    return (Operand){.expr = constant};
  if (file_find(scope.owner, node->name) || builtin_arity(node->name))
    return refuse_value(frame, node->place, format_string(frame->context, "'%s' is not a value", node->name),
                        format_string(frame->context, "call it: '%s(...)'", node->name));
  return refuse_unknown(frame, scope, node);
}
