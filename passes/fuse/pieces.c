#include "passes/fuse/pieces.h"

#include "passes/normal/canonical.h"
#include "passes/normal/logsumexp.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"

#include <math.h>

enum { ARGUMENTS_OF_A_LAYER = 8 };

typedef struct {
  Context *context;
  PieceGraph *graph;
  Table tensors; // from the program's to the pieces'
  IndexPool pool;
  Renaming renaming;
  Table equals; // from the canonical form of a value to its piece
  // Of the definition in hand:
  const Definition *definition;
  Tensor *recurrent;
  int parts;
} Cutter;

double typical_points(const PieceGraph *graph, const Tensor *tensor) {
  double points = 1;
  EACH (extent, tensor->shape)
    points *= (double)larger(count_length(graph->counter, *extent), 1);
  return points;
}

bool piece_is_huge(const PieceGraph *graph, const Piece *piece) {
  return piece->bytes > 2 * graph->layer_bytes && piece->bytes > 32e6;
}

bool piece_fills_memory(const PieceGraph *graph, const Piece *piece) {
  return piece_is_huge(graph, piece) && piece->bytes >= 16e9;
}

static const char *part_name(Cutter *cutter) {
  const char *name =
      format_string(cutter->context, "%s.%d", cutter->definition->tensor->name, ++cutter->parts);
  return names_a_tensor(cutter->graph->program, name) ? part_name(cutter) : name;
}

static Tensor *new_intermediate(Cutter *cutter, Kind kind, Exprs shape) {
  Type type = program_type(cutter->graph->program, kind);
  Tensor *tensor = tensor_create(cutter->context, part_name(cutter), TENSOR_INTERMEDIATE, type, shape);
  tensor->place = cutter->definition->place;
  return tensor;
}

static bool holds_reduction(Cutter *cutter, Expr *e) {
  EACH (read, nodes_of_op(cutter->context, e, OP_READ)) {
    Piece *piece = piece_read(cutter->graph, *read);
    if (piece && piece->holds_reduction)
      return true;
  }
  return expr_holds(e, OP_REDUCE);
}

static Piece *add_piece(Cutter *cutter, Definition definition) {
  Context *context = cutter->context;
  PieceGraph *graph = cutter->graph;
  Piece *piece = NEW(context, Piece);
  *piece = (Piece){.number = graph->pieces.count, .definition = definition};
  piece->holds_reduction = holds_reduction(cutter, definition.value);
  if (!definition.tensor->declared)
    definition.tensor->origins = narrow_origins(context, definition.value);
  definition.tensor->steep_axes = steep_axes(
      context, definition.value, definition.targets.count ? definition.targets : definition.indices);
  PUSH(context, graph->pieces, piece);
  table_set(context, &graph->by_tensor, definition.tensor, piece);
  return piece;
}

// For each index, the first canonical one of its extent that is left.
static Exprs canonical_indices(Cutter *cutter, Exprs indices) {
  Exprs images = {0};
  EACH (index, indices)
    PUSH(cutter->context, images,
         pool_index(cutter->context, &cutter->pool, "i", (*index)->symbol->extent, images));
  return images;
}

// One node for all values that differ only in the names of their indices.
static Expr *canonical_form(Cutter *cutter, Expr *e, Exprs indices) {
  return canonical_expr(&cutter->renaming, e, indices, canonical_indices(cutter, indices));
}

static bool can_stand_apart(Cutter *cutter, Expr *e) {
  return fits_a_tensor(e) && !(cutter->recurrent && expr_reads(cutter->context, e, cutter->recurrent));
}

// Makes `e` a piece, and returns the read of it.
static Expr *outline(Cutter *cutter, Expr *e) {
  Context *context = cutter->context;
  if (!can_stand_apart(cutter, e))
    return e;
  Exprs axes = expr_free_in_order(context, e, cutter->definition->indices);
  Expr *form = canonical_form(cutter, e, axes);
  Piece *piece = table_get(&cutter->equals, form);
  if (!piece) {
    Tensor *tensor = new_intermediate(cutter, e->kind, index_extents(context, axes));
    Place place = e->place.source ? e->place : cutter->definition->place;
    piece = add_piece(cutter, (Definition){tensor, axes, e, .place = place});
    table_set(context, &cutter->equals, form, piece);
  }
  // An equal piece may have axes of different extents in another order.
  Exprs ours = canonical_indices(cutter, axes);
  Exprs subscripts = canonical_indices(cutter, piece->definition.indices);
  EACH (subscript, subscripts)
    *subscript = axes.items[exprs_find(ours, *subscript)];
  return expr_read(context, piece->definition.tensor, subscripts.items);
}

static bool only_moves_data(Expr *e) {
  e = expr_unwidened(e);
  if (e->op == OP_SELECT)
    return only_moves_data(e->operands[1]) && only_moves_data(e->operands[2]);
  return e->op == OP_READ || e->op == OP_CONSTANT;
}

// The factors of a sum that have no index beyond those of `widest`.
typedef struct {
  Context *context;
  Exprs bound;
  Expr *widest, *product;
} Side;

static Expr *take_for_side(Factor factor, void *state) {
  Side *side = state;
  if (!expr_uses_any(factor.value, side->bound) || !exprs_within(factor.value->free, side->widest->free))
    return factor.value;
  side->product =
      (factor.divides ? product_divide : product_join)(side->context, side->product, factor.value);
  return NULL;
}

static bool heads_a_side(Factors factors, const Expr *e) {
  bool crosses = false;
  EACH (other, factors) {
    if (other->value->free.count > e->free.count && exprs_within(e->free, other->value->free))
      return false;
    crosses |= indices_cross(e, other->value);
  }
  return crosses;
}

// Those that the sum's condition can zero come first, and so take the factors that either side could.
static Factors masked_first(Context *context, Expr *sum) {
  Factors factors = varying_factors(context, sum), sorted = {0};
  for (int is_masked = 1; is_masked >= 0; is_masked--)
    EACH (factor, factors)
      if (exprs_within(reduce_condition(sum)->free, factor->value->free) == is_masked)
        PUSH(context, sorted, *factor);
  return sorted;
}

static Expr *with_term(Context *context, const Expr *reduction, Expr *term) {
  Expr *e =
      expr_reduce(context, reduction->reducer, reduce_indices(reduction), reduce_condition(reduction), term);
  e->place = reduction->place;
  return e;
}

static Expr *outline_operands(Cutter *cutter, Expr *e) {
  Context *context = cutter->context;
  Factors factors = masked_first(context, e);
  Expr *rest = factors.count ? reduce_term(e) : NULL, *operands = NULL;
  EACH (factor, factors) {
    if (!rest || !heads_a_side(factors, factor->value))
      continue;
    Side side = {context, reduce_indices(e), factor->value, NULL};
    ProductWalk walk = {.context = context, .visit = take_for_side, .state = &side};
    Expr *others = product_map(&walk, rest);
    if (side.product && !only_moves_data(side.product)) {
      operands = product_join(context, operands, outline(cutter, side.product));
      rest = others;
    }
  }
  return operands ? with_term(context, e, product_join(context, operands, rest)) : e;
}

// A contraction's operands; and the term of a reduction over all that is left, as in the mean of a loss over
// a batch. Stored, that gives the reductions inside it a grid.
static Expr *outline_parts(Cutter *cutter, Expr *e) {
  e = outline_operands(cutter, e);
  if (e->op != OP_REDUCE || e->free.count || only_moves_data(reduce_term(e)) ||
      !holds_reduction(cutter, reduce_term(e)))
    return e;
  return with_term(cutter->context, e, outline(cutter, reduce_term(e)));
}

// The axis along which a read takes a single step of a scan, the other subscripts being lone indices; or -1.
static int sampled_axis(const Piece *piece, const Expr *read) {
  const Definition *definition = &piece->definition;
  if (definition->value->op != OP_SCAN || piece_is_output(piece))
    return -1;
  int along = exprs_find(definition->indices, definition->value->operands[3]);
  for (int axis = 0; axis < read->count; axis++) {
    Expr *subscript = read->operands[axis];
    bool lone = expr_is_index(subscript) && exprs_find(expr_operands(read), subscript) == axis &&
                subscript->symbol->extent == read->tensor->shape.items[axis];
    if (lone == (axis == along))
      return -1;
  }
  return along >= 0 && read->free.count == read->count - 1 ? along : -1;
}

// To read the last state of a scan, store that step alone rather than all of them.
static Expr *sample_scan(Cutter *cutter, Expr *read) {
  Context *context = cutter->context;
  Piece *scan = piece_read(cutter->graph, read);
  int along = scan && can_stand_apart(cutter, read) ? sampled_axis(scan, read) : -1;
  if (along < 0)
    return read;
  Definition sample = {.indices = scan->definition.indices, .place = cutter->definition->place};
  Exprs others = {0};
  for (int axis = 0; axis < read->count; axis++)
    if (axis != along)
      PUSH(context, others, read->operands[axis]);
  sample.targets = exprs_without(context, sample.indices, sample.indices.items[along]);
  Expr *position = expr_substitute(context, read->operands[along], others, sample.targets);
  sample.condition = expr_equal(context, sample.indices.items[along], position);
  sample.value = expr_read(context, read->tensor, sample.indices.items);
  sample.tensor = new_intermediate(cutter, read->kind, index_extents(context, others));
  add_piece(cutter, sample)->is_sample = true;
  return expr_select(context, read_in_range(context, read->tensor, read->operands),
                     expr_read(context, sample.tensor, others.items), expr_zero(context, read->kind));
}

static Expr *cut_node(Context *context, Expr *e, void *state) {
  Cutter *cutter = state;
  Tensor *tensor = e->op == OP_READ ? table_get(&cutter->tensors, e->tensor) : NULL;
  if (tensor)
    return sample_scan(cutter, expr_read(context, tensor, e->operands));
  return e->op == OP_REDUCE || e->op == OP_SCAN ? outline(cutter, outline_parts(cutter, e)) : e;
}

static Expr *cut(Context *context, Expr *e, void *cutter) {
  return expr_rewrite(context, e, cut_node, cutter);
}

// A reduction that is a whole definition needs no second name. Nor does one whose infinities become 0, which
// is best done before it is stored.
static Expr *cut_value(Cutter *cutter, const Definition *definition) {
  Expr *e = without_finite_test(definition->value);
  if ((e->op != OP_REDUCE && e->op != OP_SCAN) || e->free.count < definition->indices.count)
    return cut(cutter->context, definition->value, cutter);
  Expr *whole = outline_parts(cutter, expr_map_operands(cutter->context, e, cut, cutter));
  return e == definition->value ? whole : finite_or_zero(cutter->context, whole);
}

static void add_conversion(Cutter *cutter, Tensor *tensor, Tensor *unrounded) {
  Context *context = cutter->context;
  const Definition *definition = cutter->definition;
  Exprs indices = definition->targets.count ? indices_over(context, tensor->shape)
                                            : exprs_fresh(context, definition->indices);
  Expr *read = expr_read(context, unrounded, indices.items);
  add_piece(cutter, (Definition){tensor, indices, read, .place = definition->place})->is_named = true;
}

// Integers that a cast made are stored as its type, so that quantised values take a byte and suit tensor
// cores.
static void keep_cast_type(Tensor *tensor, const Definition *definition) {
  const Expr *value = definition->value;
  if (tensor->role == TENSOR_INTERMEDIATE && !tensor->declared && !definition->step &&
      !definition->targets.count && value->op == OP_CAST && value->kind == KIND_INTEGER &&
      !type_is_packed(value->type))
    tensor->type = value->type;
}

const char *top_name(Context *context, const char *name) {
  return format_string(context, "%s_top", name);
}

// The piece whose terms `top` is the maximum for, among those after it; or NULL.
static Piece *logarithm_below(const PieceGraph *graph, const Piece *top) {
  for (int at = top->number + 1; is_reduction(top->definition.value, REDUCE_MAX) && at < graph->pieces.count;
       at++) {
    Expr *value = graph->pieces.items[at]->definition.value;
    Expr *term = is_reduction(value, REDUCE_LOGSUMEXP) ? reduce_term(value) : NULL;
    if (term && term->op == OP_SUBTRACT && without_finite_test(term->operands[1]) != term->operands[1] &&
        piece_read(graph, without_finite_test(term->operands[1])) == top)
      return graph->pieces.items[at];
  }
  return NULL;
}

// Values are numbered as the op wrote them. So the two parts of a logsumexp share one number, the earlier.
static void number_parts(Cutter *cutter, int first) {
  Pieces pieces = cutter->graph->pieces;
  Table numbered = {0};
  cutter->parts = 0;
  for (int at = first; at < pieces.count; at++) {
    Piece *piece = pieces.items[at], *logarithm = logarithm_below(cutter->graph, piece);
    if (piece->is_named || table_get(&numbered, piece))
      continue;
    const char *name = part_name(cutter);
    if (logarithm && !logarithm->is_named) {
      logarithm->definition.tensor->name = name;
      table_set(cutter->context, &numbered, logarithm, piece);
      name = top_name(cutter->context, name);
    }
    piece->definition.tensor->name = name;
  }
}

// A recurrence or a scatter works in full precision, and is converted afterwards if its type is another.
static void cut_definition(Cutter *cutter, const Definition *definition, Tensor *tensor) {
  Context *context = cutter->context;
  cutter->definition = definition;
  cutter->parts = 0;
  keep_cast_type(tensor, definition);
  Kind kind = definition->targets.count && tensor->type == TYPE_BOOL ? KIND_INTEGER : type_kind(tensor->type);
  bool converts = (definition->step || definition->targets.count) &&
                  tensor->type != program_type(cutter->graph->program, kind);
  Definition result = *definition;
  result.tensor = converts ? new_intermediate(cutter, kind, tensor->shape) : tensor;
  cutter->recurrent = definition->step ? result.tensor : NULL;
  table_set(context, &cutter->tensors, definition->tensor, result.tensor);
  result.value = cut_value(cutter, definition);
  result.condition = definition->condition ? cut(context, definition->condition, cutter) : NULL;
  result.targets = (Exprs){0};
  EACH (target, definition->targets)
    PUSH(context, result.targets, cut(context, *target, cutter));
  Piece *piece = add_piece(cutter, result);
  piece->is_named = !converts;
  // An output that only copies the value has a declared type, but rounds nothing.
  bool is_declared = (tensor->role == TENSOR_OUTPUT ? definition->tensor : tensor)->declared;
  if (result.value->op == OP_REDUCE && !is_declared && !piece_stands_alone(piece) &&
      result.value->free.count == result.indices.count)
    table_set(context, &cutter->equals, canonical_form(cutter, result.value, result.indices), piece);
  if (converts)
    add_conversion(cutter, tensor, result.tensor);
  table_set(context, &cutter->tensors, definition->tensor, tensor);
}

Piece *piece_read(const PieceGraph *graph, const Expr *e) {
  return e->op == OP_READ ? table_get(&graph->by_tensor, e->tensor) : NULL;
}

// Learns, from one piece, about those that it reads.
static void study_reads(PieceGraph *graph, Piece *piece) {
  Exprs nodes = definition_nodes(graph->context, &piece->definition);
  EACH (node, nodes)
    piece->reduces |= (*node)->op == OP_REDUCE || (*node)->op == OP_SCAN;
  for (int at = nodes.count - 1; at >= 0; at--) {
    Piece *read = piece_read(graph, nodes.items[at]);
    if (!read || read == piece)
      continue;
    read->readings++;
    read->is_repeated |= piece->reduces || nodes.items[at]->free.count < piece->definition.indices.count;
    if (!CONTAINS(piece->reads, read))
      PUSH(graph->context, piece->reads, read);
  }
}

static bool is_needed(const Piece *piece) {
  return piece->readings || piece_is_output(piece);
}

static void keep_needed_pieces(PieceGraph *graph) {
  Pieces all = graph->pieces;
  for (int at = all.count - 1; at >= 0; at--)
    if (is_needed(all.items[at]))
      study_reads(graph, all.items[at]);
  graph->pieces = (Pieces){0};
  EACH (piece, all)
    if (is_needed(*piece))
      PUSH(graph->context, graph->pieces, *piece);
}

PieceGraph *cut_into_pieces(Context *context, const Program *program, const Request *request, Table pairs) {
  PieceGraph *graph = NEW(context, PieceGraph);
  *graph = (PieceGraph){context, program, .facts = program_facts(context, program),
                        .counter = NEW(context, Counter)};
  *graph->counter = counter_create(context, program, request);
  Cutter cutter = {.context = context, .graph = graph};
  cutter.renaming = (Renaming){.context = context, .pool = &cutter.pool};
  EACH (definition, program->definitions) {
    int first = graph->pieces.count;
    Tensor *tensor = (*definition)->tensor, *paired = table_get(&pairs, tensor);
    if (paired && tensor->role == TENSOR_OUTPUT)
      continue;
    Tensor *own = tensor->role == TENSOR_OUTPUT ? tensor : tensor_copy(context, tensor);
    cut_definition(&cutter, *definition, paired ? paired : own);
    LAST(graph->pieces)->alias = paired ? tensor->name : NULL;
    if (expr_holds((*definition)->value, OP_IS_INF) && !(*definition)->step && !(*definition)->targets.count)
      number_parts(&cutter, first);
  }
  keep_needed_pieces(graph);
  mark_steady_pieces(graph);
  settle_compared_values(graph);
  narrow_factors(graph);
  EACH (parameter, program->parameters) {
    double bytes = typical_bytes(context, &graph->counter->typical, *parameter);
    graph->argument_bytes += bytes;
    graph->layer_bytes = fmax(graph->layer_bytes, ARGUMENTS_OF_A_LAYER * bytes);
  }
  graph->layer_bytes = fmin(graph->layer_bytes, graph->argument_bytes);
  EACH (piece, graph->pieces)
    (*piece)->bytes = typical_bytes(context, &graph->counter->typical, (*piece)->definition.tensor);
  mark_loose_scores(graph);
  return graph;
}
