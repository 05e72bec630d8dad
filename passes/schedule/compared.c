#include "passes/schedule/compared.h"

#include "passes/algebra/regroup.h"

typedef struct {
  PieceGraph *graph;
  Table compared; // the pieces whose bits reach a comparison
  Piece *piece;
  Table known[2]; // the piece's nodes where they are not compared, and where they are
} Settling;

// A factor may leave a sum, so the read of one can turn into a product.
static bool has_other_forms(const Expr *e, const Piece *read) {
  return e->op == OP_MULTIPLY || e->op == OP_DIVIDE || e->op == OP_TANH ||
         (read && depends_on_order(read->definition.value));
}

static Expr *settle(Settling *settling, Expr *e, bool is_compared) {
  Context *context = settling->graph->context;
  is_compared = is_compared && e->kind == KIND_FLOAT;
  Expr *result = table_get(&settling->known[is_compared], e);
  if (result)
    return result;
  bool passes_on = is_discontinuous(e) || (is_compared && !depends_on_order(e));
  Expr **operands = NEW_ARRAY(context, Expr *, e->count);
  for (int k = 0; k < e->count; k++)
    operands[k] = settle(settling, e->operands[k], passes_on);
  result = e->count ? expr_rebuild(context, e, operands) : e;
  Piece *read = piece_read(settling->graph, e);
  if (is_compared && read)
    table_set(context, &settling->compared, read, read);
  if (is_compared && has_other_forms(e, read))
    result = expr_unary(context, OP_AS_WRITTEN, result);
  settling->piece->is_fragile |= is_compared && depends_on_order(e);
  table_set(context, &settling->known[is_compared], e, result);
  return result;
}

static void settle_piece(Settling *settling, Piece *piece) {
  Definition *definition = &piece->definition;
  *settling = (Settling){settling->graph, settling->compared, .piece = piece};
  definition->value = settle(settling, definition->value, table_get(&settling->compared, piece));
  if (definition->condition)
    definition->condition = settle(settling, definition->condition, false);
  EACH (target, definition->targets)
    *target = settle(settling, *target, false);
}

void settle_compared_values(PieceGraph *graph) {
  Settling settling = {.graph = graph};
  for (int at = graph->pieces.count - 1; at >= 0; at--)
    if (graph->pieces.items[at]->is_live)
      settle_piece(&settling, graph->pieces.items[at]);
}
