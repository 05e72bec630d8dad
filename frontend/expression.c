// Operators and literals: their kinds, and their meaning as IR.
#include "frontend/lower.h"

Expr *float_literal(OpFrame *frame, double value) {
  return expr_float(frame->context, frame->is_wide ? value : round_to_type(TYPE_F32, value));
}

Expr *as_number(Context *context, Expr *e) {
  return e->kind == KIND_BOOL ? expr_widen(context, KIND_INTEGER, e) : e;
}

Operand check_condition(OpFrame *frame, Operand value, const SyntaxNode *node) {
  if (!value.expr || value.expr->kind == KIND_BOOL)
    return value;
  Context *context = frame->context;
  const char *text = place_text(context, node->place);
  return refuse_value(frame, node->place,
                      format_string(context, "a condition must be a bool, but '%s' is %s", text,
                                    kind_phrase(value.expr->kind)),
                      format_string(context, "compare it with something, as in '%s != 0'", text));
}

Operand lower_condition(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  return check_condition(frame, lower_expression(frame, scope, node), node);
}

Expr *lower_size(OpFrame *frame, NameScope scope, const SyntaxNode *node, const char *what) {
  Context *context = frame->context;
  Operand value = lower_expression(frame, scope, node);
  if (!value.expr)
    return NULL;
  if (value.known > KNOWN_FROM_SIZES) {
    const char *text = place_text(context, node->place);
    const char *note = format_string(
        context, "a bound that depends on an index, a scalar or data is a condition: 'sum[k if k < %s]'",
        text);
    refuse_value(frame, node->place,
                 format_string(context, "%s is made of sizes and settings only, and '%s' is not", what, text),
                 frame->defining ? note : NULL);
    return NULL;
  }
  if (value.expr->kind == KIND_FLOAT)
    return refuse_value(frame, node->place,
                        format_string(context, "%s must be an integer, but this is a float", what),
                        "'/' always gives a float; '//' divides integers")
        .expr;
  return as_number(context, value.expr);
}

Expr *convert_for_store(OpFrame *frame, Expr *e, Type type, const char *name, Place place) {
  Context *context = frame->context;
  if (e->kind <= type_kind(type))
    return expr_widen(context, type_kind(type), e);
  const char *message =
      format_string(context, "'%s' is %s, but this value is %s", name, type_name(type), kind_phrase(e->kind));
  const char *note =
      type == TYPE_BOOL
          ? "compare it with something, as in 'x != 0'"
          : format_string(context, "a float becomes an integer only through a cast: '%s(...)' cuts toward 0",
                          type_name(type));
  return refuse_value(frame, place, message, note).expr;
}

static bool is_integer_constant(const Expr *e) {
  return e->op == OP_CONSTANT && e->kind == KIND_INTEGER;
}

static bool constants_overflow(Operator operation, const Expr *left, const Expr *right) {
  if (!is_integer_constant(left) || !is_integer_constant(right))
    return false;
  int64_t a = left->integer, b = right->integer, result = 0;
  switch (operation) {
  case OPERATOR_ADD: return __builtin_add_overflow(a, b, &result);
  case OPERATOR_SUBTRACT: return __builtin_sub_overflow(a, b, &result);
  case OPERATOR_MULTIPLY: return __builtin_mul_overflow(a, b, &result);
  case OPERATOR_FLOOR_DIVIDE: return a == INT64_MIN && b == -1;
  default: return false;
  }
}

static Expr *refuse_overflow(OpFrame *frame, const SyntaxNode *node) {
  return refuse_value(frame, node->place, "this constant overflows 64 bits",
                      "make one operand a float, as in '2.0', to compute in floats")
      .expr;
}

static Expr *integer_power(OpFrame *frame, Operand base, int64_t exponent, const SyntaxNode *node) {
  if (exponent == 0)
    return expr_integer(frame->context, 1);
  Expr *result = integer_power(frame, base, exponent / 2, node);
  for (int i = 0; result && i < 1 + exponent % 2; i++) {
    Expr *factor = i ? base.expr : result;
    if (base.known <= KNOWN_FROM_SIZES && constants_overflow(OPERATOR_MULTIPLY, result, factor))
      return refuse_overflow(frame, node);
    result = expr_multiply(frame->context, result, factor);
    check_growth(frame->lowering, result, node->place);
  }
  return result;
}

static Expr *float_operation(Context *context, Op op, Expr *a, Expr *b) {
  return expr_binary(context, op, expr_widen(context, KIND_FLOAT, a), expr_widen(context, KIND_FLOAT, b));
}

static Expr *compare(Context *context, Operator operation, Expr *a, Expr *b) {
  if (a->kind != b->kind || operation < OPERATOR_EQUAL) {
    a = as_number(context, a);
    b = as_number(context, b);
  }
  switch (operation) {
  case OPERATOR_LESS: return expr_less(context, a, b);
  case OPERATOR_GREATER: return expr_less(context, b, a);
  case OPERATOR_LESS_EQUAL: return expr_binary(context, OP_LESS_EQUAL, a, b);
  case OPERATOR_GREATER_EQUAL: return expr_binary(context, OP_LESS_EQUAL, b, a);
  case OPERATOR_EQUAL: return expr_binary(context, OP_EQUAL, a, b);
  default: return expr_binary(context, OP_NOT_EQUAL, a, b);
  }
}

static Expr *refuse_float_bits(OpFrame *frame, const SyntaxNode *node, const SyntaxNode *operand) {
  Context *context = frame->context;
  const char *note = node->operation == OPERATOR_BIT_XOR ? "a power is written '**'"
                     : node->operation == OPERATOR_BIT_AND || node->operation == OPERATOR_BIT_OR
                         ? "conditions are joined with 'and' and 'or'"
                         : NULL;
  return refuse_value(frame, node->place,
                      format_string(context, "'%s' works on integers, but '%s' is a float",
                                    operator_spelling(node->operation), place_text(context, operand->place)),
                      note)
      .expr;
}

static Expr *bit_operation(OpFrame *frame, const SyntaxNode *node, Expr *a, Expr *b) {
  static const Op ops[] = {[OPERATOR_BIT_OR] = OP_BIT_OR,
                           [OPERATOR_BIT_XOR] = OP_BIT_XOR,
                           [OPERATOR_BIT_AND] = OP_BIT_AND,
                           [OPERATOR_SHIFT_LEFT] = OP_SHIFT_LEFT,
                           [OPERATOR_SHIFT_RIGHT] = OP_SHIFT_RIGHT};
  if (a->kind == KIND_FLOAT || b->kind == KIND_FLOAT)
    return refuse_float_bits(frame, node, a->kind == KIND_FLOAT ? node->left : node->right);
  return expr_binary(frame->context, ops[node->operation], a, b);
}

static Expr *arithmetic(OpFrame *frame, const SyntaxNode *node, Operand left, Operand right) {
  Context *context = frame->context;
  Expr *a = left.expr = as_number(context, left.expr), *b = as_number(context, right.expr);
  if (larger(left.known, right.known) <= KNOWN_FROM_SIZES && constants_overflow(node->operation, a, b))
    return refuse_overflow(frame, node);
  switch (node->operation) {
  case OPERATOR_ADD: return expr_add(context, a, b);
  case OPERATOR_SUBTRACT: return expr_subtract(context, a, b);
  case OPERATOR_MULTIPLY: return expr_multiply(context, a, b);
  case OPERATOR_DIVIDE: return float_operation(context, OP_DIVIDE, a, b);
  case OPERATOR_FLOOR_DIVIDE: return expr_binary(context, OP_FLOOR_DIVIDE, a, b);
  case OPERATOR_MODULO: return expr_binary(context, OP_MODULO, a, b);
  default: break;
  }
  if (a->kind == KIND_INTEGER && right.known <= KNOWN_FROM_SIZES && is_integer_constant(b) && b->integer >= 0)
    return integer_power(frame, left, b->integer, node);
  return float_operation(context, OP_POWER, a, b);
}

static Operand joined(Expr *e, Operand left, Operand right) {
  return (Operand){.expr = e, .known = (Known)larger(left.known, right.known)};
}

// `last` gets the rightmost operand, which the next link of a chain compares again.
static Operand lower_comparison(OpFrame *frame, NameScope scope, const SyntaxNode *node, Operand *last) {
  Context *context = frame->context;
  Operand left = {0}, so_far = {.expr = expr_bool(context, true)};
  const SyntaxNode *tried = frame->lowering->tried;
  if (node == tried && node->kind == NODE_CHAIN)
    return lower_comparison(frame, scope, other_reading(context, node), last);
  if (node == tried)
    return lower_expression(frame, scope, other_reading(context, node));
  note_if_two_way(frame->lowering, node);
  if (node->kind == NODE_CHAIN && (node->left != tried || tried->kind == NODE_CHAIN))
    so_far = lower_comparison(frame, scope, node->left, &left);
  else
    left = lower_expression(frame, scope, node->left);
  *last = lower_expression(frame, scope, node->right);
  if (!so_far.expr || !left.expr || !last->expr)
    return (Operand){0};
  Operand link = joined(compare(context, node->operation, left.expr, last->expr), left, *last);
  return joined(expr_and(context, so_far.expr, link.expr), so_far, link);
}

// As in `j <= i & Keep[j]`, which compares j with `i & Keep[j]`.
static bool joins_a_condition(const OpFrame *frame, const SyntaxNode *node, const Expr *left,
                              const Expr *right) {
  const SyntaxNode *comparison = frame->comparison;
  if (!comparison || node->operation > OPERATOR_BIT_AND || left->kind == right->kind)
    return false;
  const SyntaxNode *first = comparison;
  while (first->kind == NODE_CHAIN)
    first = first->left;
  return node == comparison->right ? right->kind == KIND_BOOL
                                   : node == first->left && left->kind == KIND_BOOL;
}

static Operand refuse_joined_condition(OpFrame *frame, const SyntaxNode *node) {
  return refuse_value(frame, node->place,
                      format_string(frame->context, "'%s' binds more tightly than the comparison beside it",
                                    operator_spelling(node->operation)),
                      "join conditions with 'and' or 'or'; if bits are meant, add parentheses");
}

static Operand lower_binary(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Operator operation = node->operation;
  Operand right = {0};
  if (operation >= OPERATOR_LESS && operation <= OPERATOR_NOT_EQUAL) {
    const SyntaxNode *outer = frame->comparison;
    frame->comparison = node;
    Operand value = lower_comparison(frame, scope, node, &right);
    frame->comparison = outer;
    return value;
  }
  if (node == frame->lowering->tried)
    return lower_expression(frame, scope, other_reading(frame->context, node));
  bool is_logical = operation <= OPERATOR_AND;
  Operand left = (is_logical ? lower_condition : lower_expression)(frame, scope, node->left);
  right = (is_logical ? lower_condition : lower_expression)(frame, scope, node->right);
  if (!left.expr || !right.expr)
    return (Operand){0};
  if (is_logical)
    return joined(
        expr_binary(frame->context, operation == OPERATOR_AND ? OP_AND : OP_OR, left.expr, right.expr), left,
        right);
  if (operation > OPERATOR_SHIFT_RIGHT)
    return joined(arithmetic(frame, node, left, right), left, right);
  if (left.expr->kind == KIND_INTEGER)
    note_if_two_way(frame->lowering, node);
  if (joins_a_condition(frame, node, left.expr, right.expr))
    return refuse_joined_condition(frame, node);
  return joined(bit_operation(frame, node, left.expr, right.expr), left, right);
}

static Operand lower_unary(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  Operand value =
      (node->operation == OPERATOR_NOT ? lower_condition : lower_expression)(frame, scope, node->left);
  Expr *e = value.expr;
  if (!e)
    return value;
  if (node->operation == OPERATOR_NEGATE)
    e = expr_is_integer(e, INT64_MIN) && value.known <= KNOWN_FROM_SIZES
            ? refuse_overflow(frame, node)
            : expr_unary(context, OP_NEGATE, as_number(context, e));
  else if (e->kind == KIND_FLOAT)
    e = refuse_float_bits(frame, node, node->left);
  else
    e = expr_unary(context, e->kind == KIND_BOOL ? OP_NOT : OP_BIT_NOT, e);
  return (Operand){.expr = e, .known = value.known};
}

static Operand lower_node(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  switch (node->kind) {
  case NODE_INTEGER: return (Operand){.expr = expr_integer(frame->context, node->integer)};
  case NODE_FLOAT: return (Operand){.expr = float_literal(frame, node->real)};
  case NODE_BOOL: return (Operand){.expr = expr_bool(frame->context, node->integer != 0)};
  case NODE_NAME: return lower_name(frame, scope, node);
  case NODE_GROUP: return lower_expression(frame, scope, node->left);
  case NODE_UNARY: return lower_unary(frame, scope, node);
  case NODE_BINARY:
  case NODE_CHAIN: return lower_binary(frame, scope, node);
  case NODE_READ: return lower_read(frame, scope, node);
  case NODE_CALL: return lower_call(frame, scope, node);
  case NODE_REDUCE: return lower_reduction(frame, scope, node);
  case NODE_LIST:
    return refuse_value(frame, node->place, "a table has a name of its own",
                        "define it first: 'Code = [1, 2, 3]'");
  case NODE_ARGUMENT:
  case NODE_LEADING:
  case NODE_BINDER: break;
  }
  bug(frame->context, "a node of kind %d is no expression", node->kind);
}

Operand lower_expression(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Lowering *lowering = frame->lowering;
  spend_step(lowering, node->place);
  if (++lowering->depth > DEPTH_LIMIT)
    refuse_depth(lowering, node->place);
  Operand value = lower_node(frame, scope, node);
  lowering->depth--;
  if (!value.expr)
    return value;
  if (node->span && value.lone)
    offer_extent(frame, value.lone, lower_size(frame, op_scope(frame), node->span, "a size"), LEADING_AXES);
  check_growth(lowering, value.expr, node->place);
  if (value.expr->count && !value.expr->place.source)
    value.expr->place = node->place;
  return value;
}
