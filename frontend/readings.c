// `sum[i] Id[i] == e` compares a sum, but may be meant to count matches; `sum[i] X[i] & 1` is the same with
// bits. Each stands only where the op would make no sense the other way, as in a condition, and lowering it
// that way is how we find out.
#include "frontend/lower.h"

// The operand that stands just before the sign of an operation.
static SyntaxNode *before_sign(const SyntaxNode *node) {
  return node->kind == NODE_CHAIN ? node->left->right : node->left;
}

// The operand with which the text of `node` ends, or NULL if it ends with a bracket or a word of its own.
static SyntaxNode **last_operand(SyntaxNode *node) {
  if (node->kind == NODE_BINARY)
    return &node->right;
  return node->kind == NODE_UNARY || node->kind == NODE_REDUCE ? &node->left : NULL;
}

// The innermost reduction that runs to the end of `node`, or NULL.
static const SyntaxNode *open_reduction(SyntaxNode *node) {
  const SyntaxNode *found = NULL;
  for (; last_operand(node); node = *last_operand(node))
    found = node->kind == NODE_REDUCE ? node : found;
  return found;
}

// -1 for less, 1 for greater, 0 for an equality.
static int direction(Operator operation) {
  return operation <= OPERATOR_LESS_EQUAL ? -1 : operation <= OPERATOR_GREATER_EQUAL;
}

// As in `0 < sum[i] X[i] < 5`, which nobody reads another way.
static bool closes_a_range(const SyntaxNode *node) {
  return node->kind == NODE_CHAIN && direction(node->operation) &&
         direction(node->operation) == direction(node->left->operation);
}

void note_if_two_way(Lowering *lowering, const SyntaxNode *node) {
  if (!open_reduction(before_sign(node)) || closes_a_range(node))
    return;
  EACH (known, lowering->two_way)
    if (*known == node)
      return;
  PUSH(lowering->context, lowering->two_way, node);
}

static SyntaxNode *copy_of(Context *context, const SyntaxNode *node) {
  SyntaxNode *copy = NEW(context, SyntaxNode);
  *copy = *node;
  return copy;
}

const SyntaxNode *other_reading(Context *context, const SyntaxNode *node) {
  const SyntaxNode *reduction = open_reduction(before_sign(node));
  SyntaxNode *inside = copy_of(context, node), *whole = node->left, **place = &whole;
  inside->kind = NODE_BINARY;
  inside->left = reduction->left;
  while (*place != reduction->left) {
    *place = copy_of(context, *place);
    place = (*place)->kind == NODE_CHAIN ? &(*place)->right : last_operand(*place);
  }
  *place = inside;
  return whole;
}

static const char *text_between(Context *context, Place place, uint32_t first, uint32_t end) {
  return place_text(context, (Place){place.source, first, end - first});
}

void refuse_two_way(OpFrame *frame, const SyntaxNode *node) {
  Context *context = frame->context;
  const SyntaxNode *reduction = open_reduction(before_sign(node));
  Place whole = place_span(reduction->place, node->place);
  uint32_t term = reduction->left->place.offset, end = whole.offset + whole.length;
  if (!refuse_at(frame, whole, "this can be read two ways: '%s' comes straight after a reduction",
                 operator_spelling(node->operation)))
    return;
  report_note(context, (Place){0}, "add parentheses: '%s (%s)' or '(%s)%s'",
              text_between(context, whole, whole.offset, term), text_between(context, whole, term, end),
              place_text(context, reduction->place),
              text_between(context, whole, whole.offset + reduction->place.length, end));
}
