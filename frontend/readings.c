// `sum[i] Id[i] == e` compares a sum, but may be meant to count matches. It stands only where the op would
// make no sense the other way, as in a condition, and lowering it that way is how we find out.
#include "frontend/lower.h"

// The operand that stands just before the sign of a comparison.
static Node *compared(const Node *comparison) {
  return comparison->kind == NODE_CHAIN ? comparison->left->right : comparison->left;
}

// The operand with which the text of `node` ends, or NULL if it ends with a bracket or a word of its own.
static Node **last_operand(Node *node) {
  if (node->kind == NODE_BINARY)
    return &node->right;
  return node->kind == NODE_UNARY || node->kind == NODE_REDUCE ? &node->left : NULL;
}

// The innermost reduction that runs to the end of `node`, or NULL.
static const Node *open_reduction(Node *node) {
  const Node *found = NULL;
  for (; last_operand(node); node = *last_operand(node))
    found = node->kind == NODE_REDUCE ? node : found;
  return found;
}

// -1 for less, 1 for greater, 0 for an equality.
static int direction(Operator operation) {
  return operation <= OPERATOR_LESS_EQUAL ? -1 : operation <= OPERATOR_GREATER_EQUAL;
}

// As in `0 < sum[i] X[i] < 5`, which nobody reads another way.
static bool closes_a_range(const Node *comparison) {
  return comparison->kind == NODE_CHAIN && direction(comparison->operation) &&
         direction(comparison->operation) == direction(comparison->left->operation);
}

void note_comparison(Lowering *lowering, const Node *comparison) {
  if (!open_reduction(compared(comparison)) || closes_a_range(comparison))
    return;
  EACH (known, lowering->two_way)
    if (*known == comparison)
      return;
  PUSH(lowering->context, lowering->two_way, comparison);
}

static Node *copy_of(Context *context, const Node *node) {
  Node *copy = NEW(context, Node);
  *copy = *node;
  return copy;
}

const Node *other_reading(Context *context, const Node *comparison) {
  const Node *reduction = open_reduction(compared(comparison));
  Node *inside = copy_of(context, comparison), *whole = comparison->left, **place = &whole;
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

void refuse_comparison(Frame *frame, const Node *comparison) {
  Context *context = frame->context;
  const Node *reduction = open_reduction(compared(comparison));
  Place whole = place_span(reduction->place, comparison->place);
  uint32_t term = reduction->left->place.offset, end = whole.offset + whole.length;
  if (!refuse_at(frame, whole, "this can be read two ways: '%s' comes straight after a reduction",
                 operator_spelling(comparison->operation)))
    return;
  report_note(context, (Place){0}, "add parentheses: '%s (%s)' or '(%s)%s'",
              text_between(context, whole, whole.offset, term), text_between(context, whole, term, end),
              place_text(context, reduction->place),
              text_between(context, whole, whole.offset + reduction->place.length, end));
}
