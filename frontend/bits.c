// `bits` and `from_bits`. Only a value whose type is written has bits: a read, a scalar input or a cast.
#include "frontend/lower.h"

Operand stored_value(const OpFrame *frame, Expr *e, Known known, DeclaredType storage) {
  if (!storage.declared)
    storage.type = e->kind == KIND_FLOAT && !frame->is_wide ? TYPE_F32 : undeclared_type(e->kind);
  return (Operand){.expr = e, .known = known, .stored = {storage.type, true}};
}

// The launch works out sizes, and knows nothing of bits.
static Known known_after(const Expr *e, Known known) {
  return e->op == OP_CONSTANT ? known : (Known)larger(known, KNOWN_AT_LAUNCH);
}

Operand lower_bits(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const SyntaxNode *argument = node->items.items[0];
  Operand value = lower_expression(frame, scope, argument);
  if (!value.expr)
    return (Operand){0};
  const char *text = place_text(context, argument->place);
  if (!value.stored.declared)
    return refuse_value(frame, argument->place,
                        format_string(context, "'%s' has no type, so it has no bits", text),
                        format_string(context, "'bits' takes a read or a cast, as in 'bits(%s(%s))'",
                                      value.expr->kind == KIND_FLOAT ? "f32" : "i32", text));
  Expr *bits = expr_bits(context, value.stored.type, value.expr);
  return (Operand){.expr = bits, .known = known_after(bits, value.known)};
}

Operand lower_from_bits(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const SyntaxNode *name = node->items.items[0], *argument = node->items.items[1];
  DeclaredType storage;
  if (name->kind != NODE_NAME || !find_type(frame, scope, name->name, &storage))
    return refuse_value(frame, name->place,
                        format_string(context, "'%s' is not a type", place_text(context, name->place)),
                        "the type comes first, as in 'from_bits(f32, n)'");
  Operand bits = lower_expression(frame, scope, argument);
  if (!bits.expr)
    return (Operand){0};
  if (bits.expr->kind == KIND_FLOAT)
    return refuse_value(frame, argument->place,
                        format_string(context, "bits are an integer, but '%s' is a float",
                                      place_text(context, argument->place)),
                        "'bits(x)' gives those of a float");
  bool is_own_float = !storage.declared && type_kind(storage.type) == KIND_FLOAT && !frame->is_wide;
  storage = (DeclaredType){is_own_float ? TYPE_F32 : storage.type, true};
  Expr *value = expr_from_bits(context, storage.type, bits.expr);
  return stored_value(frame, value, known_after(value, bits.known), storage);
}
