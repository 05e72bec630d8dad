// Parses expressions by precedence, from the table of opcodes. It checks whatever the builders would
// report as a bug, since text comes from the user.
#include "ir/expr/parse.h"

#include "ir/expr/lookup.h"
#include "ir/expr/random.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Each level takes several frames of the stack.
enum { MAX_NESTING = 2048 };

static Expr *parse_from(Parser *parser, Precedence least);

static void check_kind(const Parser *parser, const Expr *e, Kind most, Place place) {
  static const char *const kinds[] = {"a bool", "an integer", "a float"};
  if (e->kind > most)
    fail(parser->context, place, "expected %s, found %s", kinds[most], kinds[e->kind]);
}

static Expr *parse_kind_from(Parser *parser, Kind kind, Precedence least) {
  Place place = parser->token.place;
  Expr *e = parse_from(parser, least);
  check_kind(parser, e, kind, place);
  return expr_widen(parser->context, kind, e);
}

Expr *parse_expr(Parser *parser) {
  return parse_from(parser, PRECEDENCE_NONE);
}

Expr *parse_expr_of(Parser *parser, Kind kind) {
  return parse_kind_from(parser, kind, PRECEDENCE_NONE);
}

Exprs parse_integer_list(Parser *parser) {
  Exprs list = {0};
  parser_expect(parser, "[");
  while (parser_more(parser, list.count, "]"))
    PUSH(parser->context, list, parse_expr_of(parser, KIND_INTEGER));
  return list;
}

Expr *parse_binder(Parser *parser) {
  Token name = parser->token;
  parse_name(parser);
  parser_expect(parser, "<");
  return parser_index(parser, name, parse_kind_from(parser, KIND_INTEGER, PRECEDENCE_SUM));
}

static Expr *parse_number(Parser *parser) {
  char *end;
  errno = 0;
  const char *digits = parser->token.text;
  Expr *e = strpbrk(digits, ".e") ? expr_float(parser->context, parse_float(parser->context, digits, &end))
                                  : expr_integer(parser->context, (int64_t)strtoull(digits, &end, 10));
  if (*end || (e->kind == KIND_INTEGER && errno == ERANGE && e->integer == -1))
    parser_fail(parser, "a number of at most 64 bits");
  parser_take(parser);
  return e;
}

// Returns the indices.
static Exprs parse_domain(Parser *parser, Expr **condition, Place place) {
  Exprs indices = {0};
  parser_expect(parser, "[");
  do {
    Expr *index = parse_binder(parser);
    if (exprs_find(indices, index) >= 0)
      fail(parser->context, place, "`%s` is bound twice", index->symbol->name);
    PUSH(parser->context, indices, index);
  } while (parser_accept(parser, ","));
  *condition =
      parser_accept(parser, "if") ? parse_expr_of(parser, KIND_BOOL) : expr_bool(parser->context, true);
  parser_expect(parser, "]");
  return indices;
}

static Expr *parse_selection(Parser *parser, Expr *rank, Place place) {
  check_kind(parser, rank, KIND_INTEGER, place);
  Expr *condition;
  Exprs indices = parse_domain(parser, &condition, place);
  if (indices.count > 1 || expr_uses(rank, indices.items[0]))
    fail(parser->context, place, "a selection takes one index, which its rank does not use");
  parser_expect(parser, "(");
  Expr *order = parse_expr(parser), *result = parser_accept(parser, ",") ? parse_expr(parser) : order;
  parser_expect(parser, ")");
  return expr_selection(parser->context, indices.items[0], condition, result, order, rank);
}

static Expr *parse_reduction(Parser *parser, Reducer reducer, Place place) {
  Expr *condition;
  Exprs indices = parse_domain(parser, &condition, place);
  if ((reducer == REDUCE_ARGMAX || reducer == REDUCE_ARGMIN) && indices.count > 1)
    fail(parser->context, place, "%s takes one index", reducer_name(reducer));
  parser_expect(parser, "(");
  Expr *term =
      reducer == REDUCE_ANY || reducer == REDUCE_ALL ? parse_expr_of(parser, KIND_BOOL) : parse_expr(parser);
  parser_expect(parser, ")");
  return expr_reduce(parser->context, reducer, indices, condition, term);
}

static Expr *parse_carry(Parser *parser) {
  Place place = parser->token.place;
  const char *name = parse_name(parser);
  parser_expect(parser, ":");
  Type type = parse_type(parser);
  Expr *carry = parser_symbol(parser, name);
  if (carry && (carry->op != OP_SYMBOL || carry->symbol->role != SYMBOL_CARRY || carry->symbol->type != type))
    fail(parser->context, place, "`%s` already stands for something else", name);
  if (!carry) {
    carry = expr_symbol(parser->context, (Symbol){.role = SYMBOL_CARRY, .name = name, .type = type});
    parser_declare(parser, name, carry);
  }
  return carry;
}

static Expr *parse_scan(Parser *parser, bool backward, Place place) {
  Expr *carry = parse_carry(parser);
  parser_expect(parser, "=");
  Expr *initial = parse_expr_of(parser, carry->kind);
  parser_expect(parser, ",");
  Expr *index = parse_expr(parser);
  parser_expect(parser, ",");
  Expr *step = parse_expr_of(parser, carry->kind);
  parser_expect(parser, ")");
  if (!expr_is_index(index) || expr_uses(initial, index) || expr_uses(initial, carry))
    fail(parser->context, place,
         "a scan runs along an index, from a value that uses neither that nor its carry");
  return expr_scan(parser->context, step, initial, carry, index, backward);
}

static Expr *parse_read(Parser *parser, Token name) {
  Tensor *tensor = parser_tensor(parser, name.text);
  if (!tensor)
    fail(parser->context, name.place, "there is no tensor `%s`", name.text);
  Exprs subscripts = parse_integer_list(parser);
  if (subscripts.count != tensor->shape.count)
    fail(parser->context, name.place, "`%s` has rank %d, not %d", name.text, tensor->shape.count,
         subscripts.count);
  tensor->recurrent |= tensor == parser->being_defined;
  return expr_read(parser->context, tensor, subscripts.items);
}

static Expr *build_operation(Parser *parser, Op op, Expr *a, Expr *b, Place place) {
  check_kind(parser, a, op_info(op)->most, place);
  if (!b)
    return expr_unary(parser->context, op, a);
  check_kind(parser, b, op_info(op)->most, place);
  return expr_binary(parser->context, op, a, b);
}

static Expr *build_draw(Parser *parser, Op op, Exprs arguments, Place place) {
  EACH (argument, arguments)
    check_kind(parser, *argument, KIND_INTEGER, place);
  return expr_draw(parser->context, op, arguments);
}

static Expr *build_call(Parser *parser, Token name, Exprs arguments) {
  Context *context = parser->context;
  Expr **items = arguments.items;
  if (type_named(name.text) != TYPE_COUNT && arguments.count == 1)
    return expr_cast(context, type_named(name.text), items[0]);
  if (!strcmp(name.text, op_name(OP_SELECT)) && arguments.count == 3) {
    check_kind(parser, items[0], KIND_BOOL, name.place);
    return expr_select(context, items[0], items[1], items[2]);
  }
  if (!strcmp(name.text, op_name(OP_EXP_BELOW)) && arguments.count == 3) {
    if (items[2]->op != OP_CONSTANT || items[2]->kind != KIND_FLOAT || !(items[2]->real > 0))
      fail(context, name.place, "the scale of exp_below must be a positive float constant");
    return expr_exp_below(context, items[0], items[1], items[2]->real);
  }
  for (Op op = OP_RANDOM; op <= OP_NORMAL; op++)
    if (!strcmp(name.text, op_name(op)) && arguments.count >= FEWEST_DRAW_ARGUMENTS &&
        arguments.count <= MOST_DRAW_ARGUMENTS)
      return build_draw(parser, op, arguments, name.place);
  for (int op = 0; op < OP_COUNT && arguments.count; op++) {
    if (op_info((Op)op)->arity == arguments.count && !strcmp(name.text, op_name((Op)op)))
      return build_operation(parser, (Op)op, items[0], arguments.count == 2 ? items[1] : NULL, name.place);
  }
  fail(context, name.place, "there is no function `%s` of %d arguments", name.text, arguments.count);
}

static Expr *parse_bits(Parser *parser, bool is_from) {
  Type type = parse_type(parser);
  parser_expect(parser, ",");
  Expr *operand = is_from ? parse_expr_of(parser, KIND_INTEGER) : parse_expr(parser);
  parser_expect(parser, ")");
  return (is_from ? expr_from_bits : expr_bits)(parser->context, type, operand);
}

static Expr *parse_lookup(Parser *parser, Place place) {
  Type type = parse_type(parser);
  parser_expect(parser, ",");
  parser_expect(parser, "[");
  Exprs entries = {0};
  while (parser_more(parser, entries.count, "]"))
    PUSH(parser->context, entries, parse_expr(parser));
  parser_expect(parser, ",");
  Expr *position = parse_expr_of(parser, KIND_INTEGER);
  parser_expect(parser, ")");
  if (type_kind(type) == KIND_BOOL || !entries.count || entries.count > MOST_TABLE_ENTRIES ||
      exprs_with_op(parser->context, entries, OP_CONSTANT).count < entries.count)
    fail(parser->context, place, "a table holds 1 to %d constant numbers", MOST_TABLE_ENTRIES);
  return expr_lookup(parser->context, constants_create(parser->context, type, entries), position);
}

static Expr *parse_call(Parser *parser, Token name) {
  if (!strcmp(name.text, op_name(OP_LOOKUP)))
    return parse_lookup(parser, name.place);
  if (!strcmp(name.text, op_name(OP_BITS)) || !strcmp(name.text, op_name(OP_FROM_BITS)))
    return parse_bits(parser, !strcmp(name.text, op_name(OP_FROM_BITS)));
  if (!strcmp(name.text, "scan") || !strcmp(name.text, "backward_scan"))
    return parse_scan(parser, name.text[0] == 'b', name.place);
  Exprs arguments = {0};
  while (parser_more(parser, arguments.count, ")"))
    PUSH(parser->context, arguments, parse_expr(parser));
  if (!strcmp(name.text, "max") && arguments.count == 1 && parser_sees(parser, "["))
    return parse_selection(parser, arguments.items[0], name.place);
  return build_call(parser, name, arguments);
}

static Expr *parse_named(Parser *parser) {
  Token name = parser_take(parser);
  bool on_same_line = !parser->token.starts_line;
  if (on_same_line && parser_accept(parser, "("))
    return parse_call(parser, name);
  if (on_same_line && parser_sees(parser, "[")) {
    for (int reducer = 0; reducer <= REDUCE_ALL && !parser_tensor(parser, name.text); reducer++) {
      if (!strcmp(name.text, reducer_name((Reducer)reducer)))
        return parse_reduction(parser, (Reducer)reducer, name.place);
    }
    return parse_read(parser, name);
  }
  if (!strcmp(name.text, "true") || !strcmp(name.text, "false"))
    return expr_bool(parser->context, name.text[0] == 't');
  if (!strcmp(name.text, "inf") || !strcmp(name.text, "nan"))
    return expr_float(parser->context, name.text[0] == 'i' ? INFINITY : NAN);
  Expr *symbol = parser_symbol(parser, name.text);
  if (!symbol)
    fail(parser->context, name.place, "there is no size, scalar or index `%s`", name.text);
  return symbol;
}

// `$1`, or `$1 := x`. Labels count up from 1 in each expression.
static Expr *parse_label(Parser *parser) {
  Place place = parser->token.place;
  int label = (int)parse_integer(parser, 1, parser->labelled.count + 1);
  if (parser_accept(parser, ":=")) {
    if (label > parser->labelled.count)
      PUSH(parser->context, parser->labelled, NULL);
    Expr *e = parse_expr(parser);
    parser->labelled.items[label - 1] = e;
  }
  if (label > parser->labelled.count || !parser->labelled.items[label - 1])
    fail(parser->context, place, "$%d is not defined yet", label);
  return parser->labelled.items[label - 1];
}

// The op whose sign is the next token, or OP_COUNT.
static Op operator_at(const Parser *parser, int arity) {
  int op = 0;
  while (op < OP_COUNT && !(op_info((Op)op)->arity == arity && op_info((Op)op)->sign &&
                            parser_sees(parser, op_info((Op)op)->sign)))
    op++;
  return (Op)op;
}

static Expr *parse_operand(Parser *parser) {
  Op prefix = operator_at(parser, 1);
  if (prefix != OP_COUNT) {
    Place place = parser_take(parser).place;
    return build_operation(parser, prefix, parse_from(parser, op_info(prefix)->precedence), NULL, place);
  }
  if (parser->token.kind == TOKEN_NUMBER)
    return parse_number(parser);
  if (parser->token.kind == TOKEN_NAME)
    return parse_named(parser);
  if (parser_accept(parser, "$"))
    return parse_label(parser);
  if (!parser_accept(parser, "("))
    parser_fail(parser, "an expression");
  Expr *e = parse_expr(parser);
  parser_expect(parser, ")");
  return e;
}

static Expr *parse_from(Parser *parser, Precedence least) {
  Place start = parser->token.place;
  if (++parser->depth > MAX_NESTING)
    fail(parser->context, start, "expressions may nest at most %d deep", MAX_NESTING);
  Expr *e = parse_operand(parser);
  if (!e->place.source && e->count)
    e->place = start;
  for (Op op = operator_at(parser, 2);
       op != OP_COUNT && op_info(op)->precedence >= least && !parser->token.starts_line;
       op = operator_at(parser, 2)) {
    Place place = parser_take(parser).place;
    Precedence tighter = op == OP_POWER ? PRECEDENCE_UNARY : (Precedence)(op_info(op)->precedence + 1);
    e = build_operation(parser, op, e, parse_from(parser, tighter), place);
  }
  parser->depth--;
  return e;
}
