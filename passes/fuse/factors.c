// Finds the values that tensor cores would round anyway, so that they are stored in half the bytes, and their
// tiles can be copied as they are.
#include "passes/fuse/pieces.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"

typedef struct {
  const PieceGraph *graph;
  Table wide;   // nodes, and the tensors that those read
  Exprs narrow; // the reads that are factors
} Uses;

static bool meets_narrow_factor(const PieceGraph *graph, Factors factors, Expr *e) {
  Type type = narrow_type(graph->context, graph->program, e);
  EACH (other, factors)
    if (indices_cross(e, other->value) && narrow_type(graph->context, graph->program, other->value) == type)
      return true;
  return false;
}

// Marks all that `e` reads as anything but a factor, perhaps padded with zeros, of a contraction that tensor
// cores could take.
static void mark_wide(Uses *uses, Expr *e) {
  Context *context = uses->graph->context;
  if (!table_add(context, &uses->wide, e))
    return;
  if (e->op == OP_READ)
    table_set(context, &uses->wide, e->tensor, e);
  Factors varying = varying_factors(context, e);
  Factors factors = varying.count ? product_factors(context, reduce_term(e)) : varying;
  EACH (factor, factors) {
    Expr *value = factor->value;
    bool is_padded = value->op == OP_SELECT && is_float_constant(value->operands[2], 0);
    Expr *read = is_padded ? value->operands[1] : value;
    if (read->op != OP_READ || factor->divides || !expr_uses_any(read, reduce_indices(e)) ||
        !meets_narrow_factor(uses->graph, varying, read)) {
      mark_wide(uses, value);
      continue;
    }
    PUSH(context, uses->narrow, read);
    if (is_padded)
      mark_wide(uses, value->operands[0]);
    for (int k = 0; k < read->count; k++)
      mark_wide(uses, read->operands[k]);
  }
  for (int k = factors.count ? 1 : 0; k < e->count; k++)
    mark_wide(uses, e->operands[k]);
}

static Type type_as_factor(const PieceGraph *graph, const Piece *piece) {
  const Definition *definition = &piece->definition;
  Tensor *tensor = definition->tensor;
  if (tensor->declared || type_kind(tensor->type) != KIND_FLOAT || piece_stands_alone(piece))
    return tensor->type;
  Type type = narrow_type(graph->context, graph->program, definition_read(graph->context, definition));
  return type != TYPE_F16 || fits_f16(graph->context, definition->value) ? type : tensor->type;
}

static Piece *narrow_copy(PieceGraph *graph, Piece *piece, Type type) {
  Context *context = graph->context;
  Piece *copy = NEW(context, Piece);
  *copy = (Piece){.definition = piece->definition, .is_narrow_copy = true, .is_live = true};
  copy->definition.value = definition_read(context, &piece->definition);
  Tensor *tensor = copy->definition.tensor = tensor_copy(context, piece->definition.tensor);
  tensor->name = format_string(context, "%s.narrow", tensor->name);
  tensor->type = type;
  PUSH(context, copy->reads, piece);
  table_set(context, &graph->by_tensor, tensor, copy);
  return copy;
}

void narrow_factors(PieceGraph *graph) {
  Context *context = graph->context;
  Uses uses = {.graph = graph};
  Pieces pieces = graph->pieces;
  EACH (piece, pieces) {
    Exprs roots = (*piece)->is_live ? definition_roots(context, &(*piece)->definition) : (Exprs){0};
    EACH (root, roots)
      mark_wide(&uses, *root);
  }
  Table factors = {0}, copies = {0};
  EACH (read, uses.narrow)
    if (!table_get(&uses.wide, *read))
      table_set(context, &factors, (*read)->tensor, *read);
  graph->pieces = (Pieces){0};
  EACH (piece, pieces) {
    Tensor *tensor = (*piece)->definition.tensor;
    Type type = type_as_factor(graph, *piece);
    PUSH(context, graph->pieces, *piece);
    if (!table_get(&uses.wide, tensor)) {
      tensor->type = type;
    } else if (type != tensor->type && table_get(&factors, tensor)) {
      PUSH(context, graph->pieces, narrow_copy(graph, *piece, type));
      table_set(context, &copies, tensor, LAST(graph->pieces));
    }
  }
  for (int at = 0; at < graph->pieces.count; at++)
    graph->pieces.items[at]->number = at;
  EACH (read, uses.narrow)
    if (!table_get(&uses.wide, *read))
      table_set(context, &graph->narrow_copies, *read, table_get(&copies, (*read)->tensor));
}
