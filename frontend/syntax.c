#include "frontend/syntax.h"

enum { ERROR_LIMIT = 20, LONGEST_QUOTE = 80 };

const char *operator_spelling(Operator operation) {
  static const char *const spellings[] = {"or", "and", "not", "<", "<=", ">", ">=", "==", "!=", "|", "^", "&",
                                          "~",  "<<",  ">>",  "+", "-",  "-", "*",  "/",  "//", "%", "**"};
  return spellings[operation];
}

void stop_if_flooded(Context *context) {
  if (error_count(context) >= ERROR_LIMIT)
    fail(context, (Place){0}, "too many errors; stopping here");
}

Place place_span(Place first, Place last) {
  first.length = last.offset + last.length - first.offset;
  return first;
}

const char *place_text(Context *context, Place place) {
  Text text = {.context = context};
  bool in_comment = false, after_space = false;
  for (uint32_t i = 0; i < place.length; i++) {
    char byte = place.source->text[place.offset + i];
    in_comment = byte == '#' || (in_comment && byte != '\n' && byte != '\r');
    if (in_comment || (unsigned char)byte <= ' ') {
      after_space = true;
      continue;
    }
    if (text.length >= LONGEST_QUOTE && (unsigned char)byte < 0x80)
      return format_string(context, "%s...", text_string(&text));
    text_append(&text, " ", after_space);
    text_append(&text, &byte, 1);
    after_space = false;
  }
  return text_string(&text);
}

SyntaxNode *node_ungrouped(SyntaxNode *node) {
  while (node->kind == NODE_GROUP)
    node = node->left;
  return node;
}

static bool is_binary_between(const SyntaxNode *node, Operator first, Operator last) {
  return node->kind == NODE_BINARY && node->operation >= first && node->operation <= last;
}

static bool is_product(const SyntaxNode *node) {
  return is_binary_between(node, OPERATOR_MULTIPLY, OPERATOR_MODULO);
}

static void ask_for_parentheses(Context *context, Place place, const char *cause, const char *one,
                                const char *other) {
  stop_if_flooded(context);
  report_error(context, place, "this can be read two ways: %s", cause);
  report_note(context, (Place){0}, "add parentheses: '%s' or '%s'", one, other);
}

// The two readings of `whole`, which ends with the product `body` of the reduction at `reduction`.
static void refuse_bare_product(Context *context, Place whole, const SyntaxNode *reduction,
                                const char *cause) {
  const SyntaxNode *body = reduction->left, *first = body;
  while (is_product(first))
    first = first->left;
  Place head = {whole.source, whole.offset, body->place.offset - whole.offset};
  Place near = place_span(whole, first->place), rest = whole;
  rest.offset += near.length;
  rest.length -= near.length;
  ask_for_parentheses(
      context, whole, cause,
      format_string(context, "%s (%s)", place_text(context, head), place_text(context, body->place)),
      format_string(context, "(%s)%s", place_text(context, near), place_text(context, rest)));
}

static void check_reduction(Context *context, const SyntaxNode *node) {
  bool takes_product = node->reducer == REDUCE_SUM || node->reducer == REDUCE_MEAN;
  for (const SyntaxNode *factor = node->left; is_product(factor); factor = factor->left) {
    if (takes_product && factor->operation <= OPERATOR_DIVIDE)
      continue;
    const char *cause = takes_product ? "a bare product under a reduction is made of '*' and '/' only"
                                      : "only 'sum' and 'mean' take a bare product";
    refuse_bare_product(context, node->place, node, cause);
    return;
  }
}

static void check_divisor(Context *context, const SyntaxNode *node) {
  const SyntaxNode *divisor = node->right;
  while (divisor->kind == NODE_UNARY)
    divisor = divisor->left;
  if (divisor->kind == NODE_REDUCE && is_product(divisor->left))
    refuse_bare_product(context, node->place, divisor,
                        format_string(context, "a reduction after '%s' takes one factor",
                                      operator_spelling(node->operation)));
}

static void check_fallback(Context *context, const SyntaxNode *node) {
  const SyntaxNode *last = node->left;
  while (last->kind == NODE_BINARY || last->kind == NODE_UNARY || last->kind == NODE_REDUCE)
    last = last->kind == NODE_BINARY ? last->right : last->left;
  if (last->kind != NODE_READ || !last->right)
    return;
  Place head = last->place;
  head.length = last->right->place.offset - head.offset;
  const char *spelling = operator_spelling(node->operation);
  const char *rest = format_string(context, "%s %s", spelling, place_text(context, node->right->place));
  ask_for_parentheses(context, place_span(last->place, node->place),
                      format_string(context, "'%s' comes straight after a fallback", spelling),
                      format_string(context, "(%s) %s", place_text(context, last->place), rest),
                      format_string(context, "%s (%s %s)", place_text(context, head),
                                    place_text(context, last->right->place), rest));
}

static void check_chain(Context *context, const SyntaxNode *node) {
  const SyntaxNode *middle = node->left->right;
  if (!is_binary_between(middle, OPERATOR_BIT_OR, OPERATOR_BIT_AND))
    return;
  stop_if_flooded(context);
  const char *spelling = operator_spelling(middle->operation);
  report_error(context, middle->place, "'%s' binds more tightly than the comparisons around it", spelling);
  report_note(context, (Place){0}, "join conditions with 'and' or 'or'; if bits are meant, add parentheses");
}

static int height_above(int height, const SyntaxNode *child) {
  return child && child->height >= height ? child->height + 1 : height;
}

SyntaxNode *node_create(Context *context, SyntaxNode node) {
  node.height = height_above(height_above(height_above(1, node.left), node.right), node.rank);
  EACH (item, node.items)
    node.height = height_above(node.height, *item);
  if (node.height > DEPTH_LIMIT)
    fail(context, node.place, "this expression is more than %d operations deep; split it into definitions",
         DEPTH_LIMIT);
  if (node.kind == NODE_REDUCE)
    check_reduction(context, &node);
  if (node.kind == NODE_CHAIN)
    check_chain(context, &node);
  if (is_binary_between(&node, OPERATOR_DIVIDE, OPERATOR_POWER))
    check_divisor(context, &node);
  if (is_binary_between(&node, OPERATOR_MULTIPLY, OPERATOR_POWER))
    check_fallback(context, &node);
  SyntaxNode *copy = NEW(context, SyntaxNode);
  *copy = node;
  return copy;
}

SyntaxNode *as_binder(Context *context, const SyntaxNode *node) {
  bool is_stated = node->kind == NODE_BINARY && node->operation == OPERATOR_LESS;
  const SyntaxNode *name = is_stated ? node->left : node;
  if (node->kind == NODE_LEADING)
    return (SyntaxNode *)node;
  if (name->kind != NODE_NAME)
    return NULL;
  return node_create(context, (SyntaxNode){NODE_BINDER, .place = name->place, .name = name->name,
                                           .left = is_stated ? node->right : NULL});
}
