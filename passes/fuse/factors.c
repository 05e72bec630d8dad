// Finds the values that tensor cores would round anyway, so that they are stored in half the bytes, and their
// tiles can be copied as they are.
#include "passes/fuse/loops.h"
#include "passes/fuse/pieces.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"

typedef struct {
  const PieceGraph *graph;
  Table wide;   // nodes, and the tensors that those read
  Table narrow; // from a tensor to those of its reads that are factors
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
    exprs_add_once(context, TABLE_RECORD(context, &uses->narrow, read->tensor, Exprs), read);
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
  if (tensor->declared || type_kind(tensor->type) != KIND_FLOAT || piece_stands_alone(piece) ||
      piece->is_sample)
    return tensor->type;
  Type type = narrow_type(graph->context, graph->program, definition_read(graph->context, definition));
  return type != TYPE_F16 || fits_f16(graph->context, definition->value) ? type : tensor->type;
}

// Appends a piece that serves these reads of `piece`.
static void add_narrow_copy(PieceGraph *graph, Piece *piece, Type type, Exprs reads) {
  Context *context = graph->context;
  if (piece->rounded && piece->rounded->definition.tensor->type == type) {
    EACH (read, reads)
      table_set(context, &graph->narrow_copies, *read, piece->rounded);
    return;
  }
  Piece *copy = NEW(context, Piece);
  *copy = (Piece){.definition = piece->definition, .loop = piece->loop, .is_narrow_copy = true};
  for (int at = 0; piece->loop && at < piece->loop->pieces.count; at++)
    if (piece->loop->pieces.items[at] == piece)
      INSERT(context, piece->loop->pieces, at + 1, copy);
  copy->definition.value = definition_read(context, &piece->definition);
  Tensor *tensor = copy->definition.tensor = tensor_copy(context, piece->definition.tensor);
  tensor->name = format_string(context, "%s.narrow", tensor->name);
  tensor->type = type;
  PUSH(context, copy->reads, piece);
  PUSH(context, graph->pieces, copy);
  table_set(context, &graph->by_tensor, tensor, copy);
  EACH (read, reads)
    table_set(context, &graph->narrow_copies, *read, copy);
}

void narrow_factors(PieceGraph *graph) {
  Context *context = graph->context;
  Uses uses = {.graph = graph};
  Pieces pieces = graph->pieces;
  EACH (piece, pieces) {
    EACH (root, definition_roots(context, &(*piece)->definition))
      mark_wide(&uses, *root);
    // Earlier steps are read as the loop was cut.
    EACH (read, (*piece)->loop ? definition_nodes(context, &(*piece)->definition) : (Exprs){0}) {
      const Piece *source = read_in_loop(graph, (*piece)->loop, *read);
      if (source && read_lag(context, &source->definition, *read, (*piece)->definition.step) != 0)
        mark_wide(&uses, *read);
    }
  }
  graph->pieces = (Pieces){0};
  EACH (piece, pieces) {
    Tensor *tensor = (*piece)->definition.tensor;
    Type type = type_as_factor(graph, *piece);
    Exprs factors = {0};
    EACH (read, *TABLE_RECORD(context, &uses.narrow, tensor, Exprs))
      if (!table_get(&uses.wide, *read))
        PUSH(context, factors, *read);
    PUSH(context, graph->pieces, *piece);
    if (!table_get(&uses.wide, tensor) && !piece_needs_memory(*piece))
      tensor->type = type;
    else if (type != tensor->type && factors.count)
      add_narrow_copy(graph, *piece, type, factors);
  }
  for (int at = 0; at < graph->pieces.count; at++)
    graph->pieces.items[at]->number = at;
}
