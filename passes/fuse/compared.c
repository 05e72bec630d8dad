// A step (a comparison, an integer cast, floor, round and the like) turns a last bit into a large difference.
// So what reaches one is computed as written, and a value that is computed twice shows each step the same
// bits; the gradient of a maximum finds the winner in that way. Kernels are simplified one by one, and cannot
// know what another compares, so this is settled for the whole graph first:
//
// - a product, quotient or function whose bits reach a step is marked, so that it is never regrouped,
//   fused with an addition or approximated;
// - a piece whose bits depend on the schedule is fragile, and the planner has it evaluated only once.
#include "ir/expr/ops.h"
#include "passes/fuse/loops.h"
#include "passes/fuse/pieces.h"
#include "passes/normal/regroup.h"
#include "passes/normal/terms.h"

typedef struct {
  PieceGraph *graph;
  Table compared; // the pieces whose bits reach a comparison
  Table simple;   // what is_simple has found
  Piece *piece;
  Table known[2]; // the piece's nodes where they are not compared, and where they are
} Settling;

// A factor may leave a sum, so the read of one can turn into a product; and a mean ends in a quotient. The
// step of a scan keeps its form, which shows whether steps can be joined.
static bool has_other_forms(const Expr *e, const Piece *read) {
  return ((e->op == OP_MULTIPLY || op_info(e->op)->is_approximated) && !expr_uses_carry(e)) ||
         is_reduction(e, REDUCE_MEAN) || (read && depends_on_order(read->definition.value));
}

// Whether a term holds no reduction, and no product whose factors cross. Only by regrouping those can a sum
// share a loop with another or go to the tensor cores, and neither is given up for bits that depend on the
// order anyway.
static bool is_simple(Settling *settling, Expr *e) {
  void *known = table_get(&settling->simple, e);
  if (known)
    return known == e;
  const Piece *read = piece_read(settling->graph, e);
  bool simple = e->op != OP_REDUCE && e->op != OP_SCAN &&
                !(is_plain_product(e) && e->count == 2 && indices_cross(e->operands[0], e->operands[1])) &&
                (!read || (!piece_needs_memory(read) && is_simple(settling, read->definition.value)));
  for (int k = 0; simple && k < e->count; k++)
    simple = is_simple(settling, e->operands[k]);
  table_set(settling->graph->context, &settling->simple, e, simple ? (void *)e : settling);
  return simple;
}

static bool passes_bits_on(Settling *settling, Expr *e) {
  return !depends_on_order(e) || (!is_reduction(e, REDUCE_LOGSUMEXP) && is_simple(settling, e->operands[0]));
}

static Expr *settle(Settling *settling, Expr *e, bool is_compared) {
  Context *context = settling->graph->context;
  is_compared = is_compared && e->kind == KIND_FLOAT;
  Expr *result = table_get(&settling->known[is_compared], e);
  if (result)
    return result;
  bool passes_on = is_discontinuous(e) || (is_compared && passes_bits_on(settling, e));
  Expr **operands = NEW_ARRAY(context, Expr *, e->count);
  for (int k = 0; k < e->count; k++)
    operands[k] = settle(settling, e->operands[k], passes_on);
  result = e->count ? expr_rebuild(context, e, operands) : e;
  Piece *read = piece_read(settling->graph, e);
  if (is_compared && read)
    table_add(context, &settling->compared, read);
  if (is_compared && has_other_forms(e, read))
    result = expr_unary(context, OP_AS_WRITTEN, result);
  settling->piece->is_fragile |= is_compared && depends_on_order(e);
  table_set(context, &settling->known[is_compared], e, result);
  return result;
}

static Expr *settled_value(Settling *settling, Piece *piece) {
  *settling = (Settling){settling->graph, settling->compared, settling->simple, .piece = piece};
  bool is_compared = type_is_coarse(piece->definition.tensor->type) || table_get(&settling->compared, piece);
  return settle(settling, piece->definition.value, is_compared);
}

// A state has readers that come before it, so it is not yet known whether they compare it.
static void look_around_loop(Settling *settling, const Piece *state) {
  Pieces pieces = state->loop->pieces;
  for (int known = -1; known < settling->compared.count;) {
    known = settling->compared.count;
    for (int at = pieces.count - 1; at >= 0; at--)
      if (pieces.items[at]->number <= state->number)
        settled_value(settling, pieces.items[at]);
  }
}

void settle_compared_values(PieceGraph *graph) {
  Settling settling = {.graph = graph};
  for (int at = graph->pieces.count - 1; at >= 0; at--) {
    Piece *piece = graph->pieces.items[at];
    Definition *definition = &piece->definition;
    if (piece->is_state)
      look_around_loop(&settling, piece);
    definition->value = settled_value(&settling, piece);
    if (definition->condition)
      definition->condition = settle(&settling, definition->condition, false);
    EACH (target, definition->targets)
      *target = settle(&settling, *target, false);
  }
}
