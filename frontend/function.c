// Calls inside expressions: a user's function, a cast or a built-in.
#include "frontend/lower.h"
#include "ir/expr/random.h"

#include <string.h>

static bool check_arity(OpFrame *frame, const SyntaxNode *node, int arity, const Declaration *function) {
  if (node->items.count == arity)
    return true;
  if (!refuse_at(frame, node->place, "'%s' takes %d argument%s, but is given %d", node->name, arity,
                 plural_ending(arity), node->items.count))
    return false;
  if (function)
    report_note(frame->context, function->name.place, "it is defined here");
  else if (node->items.count == 1 && (!strcmp(node->name, "max") || !strcmp(node->name, "min")))
    report_note(frame->context, (Place){0}, "a reduction names its indices: '%s[k] X[i,k]'", node->name);
  return false;
}

// Returns NULL if any has failed.
static Operand *lower_arguments(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Operand *arguments = NEW_ARRAY(frame->context, Operand, node->items.count + 1);
  bool all_good = true;
  for (int i = 0; i < node->items.count; i++) {
    const SyntaxNode *item = node->items.items[i];
    if (item->kind == NODE_ARGUMENT)
      refuse_value(frame, item->place, "a function takes its arguments by position",
                   "only ops take arguments by name; equality is '=='");
    else
      arguments[i] = lower_expression(frame, scope, item);
    all_good &= arguments[i].expr != NULL;
  }
  return all_good ? arguments : NULL;
}

static NameScope bind_parameters(Context *context, NameScope home, const Declaration *function,
                                 const Operand *arguments) {
  Local *locals = NEW_ARRAY(context, Local, function->names.count + 1);
  for (int i = 0; i < function->names.count; i++) {
    locals[i] = (Local){function->names.items[i].word, arguments[i], home.locals};
    home.locals = &locals[i];
  }
  return home;
}

// Equal for calls that must expand to the same value.
static const char *call_key(OpFrame *frame, const Declaration *function, const Operand *arguments) {
  int count = function->names.count;
  uintptr_t *parts = NEW_ARRAY(frame->context, uintptr_t, 2 * count + 1);
  // An Expr is aligned to 8 bytes, which leaves three bits for the rest of a Operand.
  for (int i = 0; i < count; i++) {
    parts[i] = (uintptr_t)arguments[i].expr + (arguments[i].lone ? 4 : 0) + arguments[i].known;
    parts[count + 1 + i] = arguments[i].stored.declared ? arguments[i].stored.type : TYPE_COUNT;
  }
  parts[count] = (uintptr_t)function;
  return words_intern_bytes(&frame->call_keys, parts, sizeof *parts * (size_t)(2 * count + 1));
}

static Operand expand(OpFrame *frame, NameScope home, const Declaration *function, const Operand *arguments,
                      Place place) {
  const char *key = call_key(frame, function, arguments);
  Operand *result = table_get(&frame->expansions, key);
  if (result)
    return result->expr ? *result : failed_value(frame);
  result = NEW(frame->context, Operand);
  enter_call(frame->lowering, place);
  *result =
      lower_expression(frame, bind_parameters(frame->context, home, function, arguments), function->value);
  frame->lowering->calls.count--;
  table_set(frame->context, &frame->expansions, key, result);
  table_set(frame->context, &frame->called, function, result);
  return *result;
}

static Operand call_function(OpFrame *frame, NameScope scope, const SyntaxNode *node,
                             const Declaration *function, NameScope home) {
  Operand *arguments = lower_arguments(frame, scope, node);
  if (!check_arity(frame, node, function->names.count, function) || !arguments)
    return (Operand){0};
  return expand(frame, home, function, arguments, node->place);
}

static Operand call_cast(OpFrame *frame, NameScope scope, const SyntaxNode *node, DeclaredType storage) {
  Operand *arguments = lower_arguments(frame, scope, node);
  if (!check_arity(frame, node, 1, NULL) || !arguments)
    return (Operand){0};
  Expr *e = arguments[0].expr;
  return stored_value(frame, storage.declared ? expr_cast(frame->context, storage.type, e) : e,
                      arguments[0].known, storage);
}

// A draw is made on the device, like a read, even if its arguments are constants.
static Operand call_draw(OpFrame *frame, NameScope scope, const SyntaxNode *node, Op op) {
  Context *context = frame->context;
  Operand *arguments = lower_arguments(frame, scope, node);
  int count = node->items.count;
  if (count < FEWEST_DRAW_ARGUMENTS || count > MOST_DRAW_ARGUMENTS)
    return refuse_value(
        frame, node->place,
        format_string(context, "'%s' takes %d to %d arguments, but is given %d", node->name,
                      FEWEST_DRAW_ARGUMENTS, MOST_DRAW_ARGUMENTS, count),
        count > MOST_DRAW_ARGUMENTS
            ? "join two indices in one argument, as in 'b * H + h'"
            : format_string(context, "it depends only on a seed and a point: '%s(seed, i, j)'", node->name));
  Exprs integers = {0};
  for (int i = 0; arguments && i < count; i++) {
    if (arguments[i].expr->kind == KIND_FLOAT)
      return refuse_value(
          frame, node->items.items[i]->place,
          format_string(context, "the arguments of '%s' are integers, but this is a float", node->name),
          format_string(
              context, "they are a seed and a point; to set a range, scale the result: 'a + b * %s(seed, i)'",
              node->name));
    PUSH(context, integers, arguments[i].expr);
  }
  return (Operand){.expr = arguments ? expr_draw(context, op, integers) : NULL, .known = KNOWN_PER_ELEMENT};
}

static Operand call_builtin(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  for (Op op = OP_RANDOM; op <= OP_NORMAL; op++)
    if (!strcmp(node->name, op_name(op)))
      return call_draw(frame, scope, node, op);
  Operand *arguments = lower_arguments(frame, scope, node), result = {0};
  if (!check_arity(frame, node, builtin_arity(node->name), NULL) || !arguments)
    return result;
  if (!strcmp(node->name, "where") && !check_condition(frame, arguments[0], node->items.items[0]).expr)
    return result;
  Expr *operands[3] = {0};
  for (int i = 0; i < node->items.count; i++) {
    operands[i] = arguments[i].expr;
    result.known = (Known)larger(result.known, arguments[i].known);
  }
  result.expr = builtin_apply(frame, node->name, operands);
  return result;
}

static Operand refuse_callee(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const NameBinding *binding = find_binding(frame, scope, node->name),
                    *table = find_file_table(frame, scope, node->name);
  binding = binding ? binding : table;
  if (binding && binding->kind == BOUND_FAILED)
    return failed_value(frame);
  if (!table && file_find(scope.owner, node->name))
    return refuse_value(
        frame, node->place,
        format_string(context, "'%s' is an op, and cannot be part of an expression", node->name),
        format_string(context, "call it on whole tensors, as a statement: 'Y = %s(X)'", node->name));
  if (binding || find_local(scope, node->name))
    return refuse_value(frame, node->place, format_string(context, "'%s' is not a function", node->name),
                        binding && binding->kind == BOUND_TENSOR
                            ? format_string(context, "subscripts take square brackets: '%s[i,j]'", node->name)
                            : "a product needs its '*'");
  return refuse_unknown(frame, scope, node);
}

Operand lower_call(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  const NameBinding *binding = find_binding(frame, scope, node->name);
  if (binding && binding->kind == BOUND_FUNCTION)
    return call_function(frame, scope, node, binding->function,
                         (NameScope){frame->op, binding->position, NULL});
  if (binding && binding->kind == BOUND_TYPE)
    return call_cast(frame, scope, node, binding->storage);
  const Declaration *declared = file_find(scope.owner, node->name);
  if (declared && declared->kind == DECLARE_FUNCTION)
    return call_function(frame, scope, node, declared, (NameScope){.owner = declared});
  // An op cannot be meant here, so one named gelu leaves the built-in in sight.
  if (type_named(node->name) != TYPE_COUNT)
    return call_cast(frame, scope, node, (DeclaredType){type_named(node->name), true});
  if (!strcmp(node->name, "bits"))
    return check_arity(frame, node, 1, NULL) ? lower_bits(frame, scope, node) : (Operand){0};
  if (!strcmp(node->name, "from_bits"))
    return check_arity(frame, node, 2, NULL) ? lower_from_bits(frame, scope, node) : (Operand){0};
  if (builtin_arity(node->name))
    return call_builtin(frame, scope, node);
  return refuse_callee(frame, scope, node);
}

// Parameters stand in as failed values, which pass every check of kinds, and are no failure of the op.
void check_function(OpFrame *frame, NameScope home, const Declaration *function) {
  Table seen = {0};
  EACH (name, function->names) {
    if (table_get(&seen, name->word))
      refuse_at(frame, name->place, "'%s' has two parameters named '%s'", function->name.word, name->word);
    table_set(frame->context, &seen, name->word, name);
  }
  if (table_get(&frame->called, function))
    return;
  int failures = frame->lowering->failures, errors = error_count(frame->context);
  Operand *arguments = NEW_ARRAY(frame->context, Operand, function->names.count + 1);
  lower_expression(frame, bind_parameters(frame->context, home, function, arguments), function->value);
  frame->lowering->failures = failures + error_count(frame->context) - errors;
}
