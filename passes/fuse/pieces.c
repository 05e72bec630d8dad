#include "passes/fuse/pieces.h"

#include "ir/loop/updates.h"
#include "passes/fuse/loops.h"
#include "passes/fuse/samples.h"
#include "passes/normal/canonical.h"
#include "passes/normal/logsumexp.h"
#include "passes/normal/narrow.h"
#include "passes/normal/owners.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"

// A gather of fewer than one in so many segments is better off computing just those.
enum { SEGMENTS_TO_A_GATHER = 64 };

typedef struct {
  Context *context;
  PieceGraph *graph;
  Table tensors; // from the program's to the pieces'
  Table tenants;
  IndexPool pool;
  Renaming renaming;
  Table equals; // from the canonical form of a value to its piece
  // Of the definition in hand:
  const Definition *definition;
  int parts, step_parts;
  // If that is a member of a recurrence:
  PieceLoop *loop;
  Definitions members; // and all else that the loop computes so far
} Cutter;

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

static bool walks_segments(Cutter *cutter, Expr *e) {
  Context *context = cutter->context;
  Ownership range;
  EACH (reduction, nodes_of_op(context, e, OP_REDUCE))
    if (read_ownership(context, expr_conjuncts(context, reduce_condition(*reduction)), (*reduction)->free,
                       &range) &&
        exprs_find(reduce_indices(*reduction), range.position) >= 0)
      return true;
  EACH (read, expr_holds(e, OP_REDUCE) ? (Exprs){0} : nodes_of_op(context, e, OP_READ)) {
    const Piece *piece = piece_read(cutter->graph, *read);
    if (piece && piece->walks_segments)
      return true;
  }
  return false;
}

// Each entry may ask for its own segment's result. Computed there, a long segment would cost the square of
// its length, which no prediction from typical sizes shows.
static void keep_gathered_segments(Cutter *cutter, Expr *read) {
  const Piece *source = piece_read(cutter->graph, read);
  Counter *counter = cutter->graph->counter;
  if (source && source->walks_segments && nodes_of_op(cutter->context, read, OP_READ).count > 1 &&
      count_points(counter, source->definition.indices) <=
          SEGMENTS_TO_A_GATHER * count_points(counter, read->free))
    source->definition.tensor->is_kept = true;
}

static Piece *add_piece(Cutter *cutter, Definition definition) {
  Context *context = cutter->context;
  PieceGraph *graph = cutter->graph;
  Piece *piece = NEW(context, Piece);
  *piece = (Piece){.number = graph->pieces.count, .definition = definition};
  piece->holds_reduction = holds_reduction(cutter, definition.value);
  piece->walks_segments = piece->holds_reduction && walks_segments(cutter, definition.value);
  if (!definition.tensor->declared)
    definition.tensor->origins = narrow_origins(context, definition.value);
  definition.tensor->steep_axes = steep_axes(
      context, definition.value, definition.targets.count ? definition.targets : definition.indices);
  PUSH(context, graph->pieces, piece);
  table_set(context, &graph->by_tensor, definition.tensor, piece);
  if (definition.step && cutter->loop) {
    piece->loop = cutter->loop;
    piece->last_loop = cutter->loop->number;
  } else if (graph->loops.count && !definition.step) {
    follow_if_fit(graph, piece);
  }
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
  return fits_a_tensor(e) && !reads_members(cutter->context, e, cutter->members);
}

// Whether `e` reads the recurrence in hand, and only a few steps back, so that it could be a piece of its
// loop.
static bool keeps_in_step(Cutter *cutter, Expr *e) {
  int reads = 0;
  EACH (read, cutter->loop && fits_a_tensor(e) ? nodes_of_op(cutter->context, e, OP_READ) : (Exprs){0}) {
    int source = member_read(cutter->members, *read);
    reads += source >= 0;
    if (source >= 0 &&
        read_lag(cutter->context, cutter->members.items[source], *read, cutter->definition->step) < 0)
      return false;
  }
  return reads && expr_uses(e, cutter->definition->step);
}

static Piece *add_part(Cutter *cutter, Expr *e, Exprs axes, bool is_in_loop) {
  Context *context = cutter->context;
  const Definition *whole = cutter->definition;
  Definition part = {.indices = axes, .value = e, .place = e->place.source ? e->place : whole->place};
  if (!is_in_loop) {
    part.tensor = new_intermediate(cutter, e->kind, index_extents(context, axes));
    return add_piece(cutter, part);
  }
  const char *name = format_string(context, "%s.step%d", whole->tensor->name, ++cutter->step_parts);
  part.tensor = define_intermediate(context, cutter->graph->program, name, axes, e, whole->place)->tensor;
  part.step = whole->step;
  part.backward = whole->backward;
  Piece *piece = add_piece(cutter, part);
  PUSH(context, cutter->members, &piece->definition);
  return piece;
}

// Makes `e` a piece, and returns the read of it.
static Expr *outline(Cutter *cutter, Expr *e) {
  Context *context = cutter->context;
  bool is_in_loop = keeps_in_step(cutter, e);
  if (!is_in_loop && !can_stand_apart(cutter, e))
    return e;
  Exprs axes = expr_free_in_order(context, e, cutter->definition->indices);
  Expr *form = canonical_form(cutter, e, axes);
  Piece *piece = table_get(&cutter->equals, form);
  if (!piece) {
    piece = add_part(cutter, e, axes, is_in_loop);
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

static Expr *read_sampled(Cutter *cutter, Expr *read) {
  Context *context = cutter->context;
  Piece *source = piece_read(cutter->graph, read);
  Sample sample;
  if (!source || !can_stand_apart(cutter, read) || !find_sample(cutter->graph, source, read, &sample))
    return read;
  Definition *definition = &sample.definition;
  definition->place = cutter->definition->place;
  if (source->loop) {
    const char *name =
        format_string(context, "%s.at%d", cutter->definition->tensor->name, ++cutter->step_parts);
    if (!may_join_loop(cutter->graph, name))
      return read;
    definition->tensor =
        define_intermediate(context, cutter->graph->program, name, sample.axes, read, definition->place)
            ->tensor;
  } else {
    definition->tensor = new_intermediate(cutter, read->kind, index_extents(context, sample.axes));
  }
  Piece *piece = add_piece(cutter, *definition);
  piece->is_sample = true;
  piece->loop = source->loop;
  piece->is_follower = source->loop != NULL;
  piece->definition.step = source->definition.step;
  piece->definition.backward = source->definition.backward;
  return expr_select(context, read_in_range(context, read->tensor, read->operands),
                     expr_read(context, definition->tensor, sample.subscripts.items),
                     expr_zero(context, read->kind));
}

static Expr *cut_node(Context *context, Expr *e, void *state) {
  Cutter *cutter = state;
  Tensor *tensor = e->op == OP_READ ? table_get(&cutter->tensors, e->tensor) : NULL;
  if (tensor) {
    Expr *read = expr_read(context, tensor, e->operands);
    keep_gathered_segments(cutter, read);
    return read_sampled(cutter, read);
  }
  const Piece *exact = e->op == OP_CAST && !cutter->loop ? piece_read(cutter->graph, e->operands[0]) : NULL;
  if (exact && exact->rounded && exact->rounded->definition.tensor->type == e->type)
    return expr_read(context, exact->rounded->definition.tensor, e->operands[0]->operands);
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

static Tensor *cut_tensor(const Cutter *cutter, Tensor *tensor) {
  Tensor *own = table_get(&cutter->tensors, tensor);
  return own ? own : tensor;
}

// Gives a piece to a part of a tenant that reads what that replaces. With those stored, any kernel can do
// the rest.
static Expr *staged(Cutter *cutter, const Tensor *replaced, Expr *e, bool is_stored_value) {
  Context *context = cutter->context;
  if (!expr_reads(context, e, replaced))
    return e;
  Exprs axes = expr_free_in_order(context, e, cutter->definition->indices);
  Tensor *tensor = new_intermediate(cutter, e->kind, index_extents(context, axes));
  if (is_stored_value) {
    tensor->type = replaced->type;
    tensor->declared = true;
  }
  // No intermediate is packed, but a byte holds what half of one does.
  if (is_stored_value && type_is_packed(replaced->type)) {
    tensor->type = type_kind(replaced->type) == KIND_FLOAT ? TYPE_F8E4M3 : TYPE_I8;
    e = expr_cast(context, replaced->type, e);
  }
  add_piece(cutter, (Definition){tensor, axes, e, .place = cutter->definition->place})->is_staged = true;
  return expr_read(context, tensor, axes.items);
}

static void stage_parts(Cutter *cutter, const Tensor *replaced, Definition *tenant) {
  tenant->value = staged(cutter, replaced, tenant->value, !tenant->old || tenant->joining == JOIN_REPLACE);
  if (tenant->condition)
    tenant->condition = staged(cutter, replaced, tenant->condition, false);
  EACH (target, tenant->targets)
    *target = staged(cutter, replaced, *target, false);
}

static void move_in(Cutter *cutter, const Tenancy *tenancy, Piece *tenant) {
  tenant->memory = tenancy->memory;
  // It is stored once, after any loop that it reads.
  tenant->loop = NULL;
  tenant->definition.step = NULL;
  tenant->is_follower = tenant->definition.backward = false;
  tenant->replaced = cut_tensor(cutter, tenancy->replaced);
  tenant->last_loop = cutter->graph->loops.count; // they may read what it replaces
  table_set(cutter->context, &cutter->graph->replacers, tenant->replaced, tenant);
}

static void start_definition(Cutter *cutter, const Definition *definition) {
  cutter->definition = definition;
  cutter->parts = cutter->step_parts = 0;
}

// Atomics can keep the largest of unsigned words, and saturate a sum of terms that are never negative.
static bool scatters_in_words(const Definition *definition, const Tensor *tensor) {
  const Expr *value = definition->value;
  return definition->targets.count && value->kind != KIND_FLOAT && value->bounds.low >= 0 &&
         (definition->joining == JOIN_MAX ? tensor->type == TYPE_U32
                                          : tensor->type == TYPE_I32 && tensor->role == TENSOR_OUTPUT);
}

// Any other scatter, or a recurrence, works in full precision, and is converted afterwards if its type is
// another.
static Tensor *working_tensor(Cutter *cutter, Tensor *tensor) {
  const Definition *definition = cutter->definition;
  if (definition->joining == JOIN_REPLACE)
    return tensor;
  Kind kind = definition->targets.count && tensor->type == TYPE_BOOL ? KIND_INTEGER : type_kind(tensor->type);
  bool converts = (definition->step || definition->targets.count) && !definition->old &&
                  ((tensor->type != program_type(cutter->graph->program, kind) &&
                    !scatters_in_words(definition, tensor)) ||
                   table_get(&cutter->tenants, definition->tensor));
  return converts ? new_intermediate(cutter, kind, tensor->shape) : tensor;
}

static void cut_definition(Cutter *cutter, const Definition *definition, Tensor *tensor) {
  Context *context = cutter->context;
  start_definition(cutter, definition);
  keep_cast_type(tensor, definition);
  Definition result = *definition;
  result.tensor = working_tensor(cutter, tensor);
  bool converts = result.tensor != tensor;
  table_set(context, &cutter->tensors, definition->tensor, result.tensor);
  result.value = cut_value(cutter, definition);
  result.condition = definition->condition ? cut(context, definition->condition, cutter) : NULL;
  result.targets = (Exprs){0};
  EACH (target, definition->targets)
    PUSH(context, result.targets, cut(context, *target, cutter));
  const Tenancy *tenancy = table_get(&cutter->tenants, definition->tensor);
  result.old = definition->old ? cut_tensor(cutter, definition->old) : NULL;
  if (tenancy && !converts)
    stage_parts(cutter, cut_tensor(cutter, tenancy->replaced), &result);
  Piece *piece = add_piece(cutter, result);
  piece->is_named = !converts;
  // An output that only copies the value has a declared type, but rounds nothing.
  bool is_declared = (tensor->role == TENSOR_OUTPUT ? definition->tensor : tensor)->declared;
  if (result.value->op == OP_REDUCE && !is_declared && !piece_stands_alone(piece) && !result.targets.count &&
      result.value->free.count == result.indices.count)
    table_set(context, &cutter->equals, canonical_form(cutter, result.value, result.indices), piece);
  if (converts)
    add_conversion(cutter, tensor, result.tensor);
  if (tenancy)
    move_in(cutter, tenancy, LAST(cutter->graph->pieces));
  table_set(context, &cutter->tensors, definition->tensor, tensor);
}

// The tensor that the definition's piece has.
static Tensor *own_tensor(Context *context, const Table *pairs, Tensor *tensor) {
  Tensor *paired = table_get(pairs, tensor);
  return paired ? paired : tensor->role == TENSOR_OUTPUT ? tensor : tensor_copy(context, tensor);
}

static void cut_member(Cutter *cutter, Member *member) {
  start_definition(cutter, member->written);
  cutter->parts = member->exact.tensor != member->stored;
  member->exact.value = cut_value(cutter, &member->exact);
  Piece *piece = add_piece(cutter, member->exact);
  piece->is_named = member->exact.tensor == member->stored;
  piece->alias = member->stored->role != member->written->tensor->role ? member->written->tensor->name : NULL;
  if (!member->factor)
    return;
  piece->rounded = add_piece(cutter, *member->factor);
  piece->rounded->is_named = member->factor->tensor == member->stored;
}

static void cut_recurrence(Cutter *cutter, Definitions group, const Table *pairs) {
  Context *context = cutter->context;
  PieceGraph *graph = cutter->graph;
  Members members = {0};
  EACH (definition, group) {
    Member member = {*definition, .stored = own_tensor(context, pairs, (*definition)->tensor)};
    start_definition(cutter, *definition);
    member.exact.tensor = working_tensor(cutter, member.stored);
    PUSH(context, members, member);
  }
  prepare_members(graph, members);
  PUSH(context, graph->loops, cutter->loop = NEW(context, PieceLoop));
  *cutter->loop =
      (PieceLoop){graph->loops.count,
                  expr_index(context, group.items[0]->step->symbol->name, recurrence_steps(context, group)),
                  .backward = group.items[0]->backward};
  EACH (member, members) {
    PUSH(context, cutter->members, &member->exact);
    if (member->factor)
      PUSH(context, cutter->members, member->factor);
  }
  EACH (member, members)
    cut_member(cutter, member);
  cutter->loop = NULL;
  cutter->members = (Definitions){0};
  EACH (member, members) {
    start_definition(cutter, member->written);
    if (!table_get(&graph->by_tensor, member->stored))
      add_conversion(cutter, member->stored, member->exact.tensor);
    table_set(context, &cutter->tensors, member->written->tensor, member->stored);
  }
}

Piece *piece_read(const PieceGraph *graph, const Expr *e) {
  return e->op == OP_READ ? table_get(&graph->by_tensor, e->tensor) : NULL;
}

// Values and positions of one selection start in one kernel, which no move is then likely to part.
static void pair_selections(Cutter *cutter) {
  enum { FEW_RANKS = 128 };
  Context *context = cutter->context;
  Table firsts = {0};
  EACH (piece, cutter->graph->pieces) {
    const Definition *definition = &(*piece)->definition;
    Expr *e = definition->value;
    if (!is_selection(e) || piece_stands_alone(*piece))
      continue;
    Expr *rank = selection_rank(e), *order = selection_order(e);
    Exprs axes = exprs_without(context, definition->indices, rank);
    PUSH(context, axes, rank);
    Expr *form = canonical_form(
        cutter, expr_selection(context, selection_index(e), reduce_condition(e), order, order, rank), axes);
    (*piece)->sibling = table_get(&firsts, form);
    table_set(context, &firsts, form, *piece);
    bool has_few_ranks = count_points(cutter->graph->counter, rank->free) <= FEW_RANKS;
    if ((*piece)->sibling && !has_few_ranks)
      (*piece)->shares_sort = (*piece)->sibling->shares_sort = true;
    EACH (read, (*piece)->reads)
      (*read)->is_sieved |= has_few_ranks;
  }
}

static void cut_plain_definition(Cutter *cutter, const Definition *definition, const Table *pairs) {
  Pieces *pieces = &cutter->graph->pieces;
  int first = pieces->count;
  Tensor *tensor = definition->tensor;
  bool is_paired = table_get(pairs, tensor);
  if (is_paired && tensor->role == TENSOR_OUTPUT)
    return;
  cut_definition(cutter, definition, own_tensor(cutter->context, pairs, tensor));
  LAST(*pieces)->alias = is_paired ? tensor->name : NULL;
  if (expr_holds(definition->value, OP_IS_INF) && !definition->targets.count)
    number_parts(cutter, first);
}

PieceGraph *cut_into_pieces(Context *context, const Program *program, const Request *request, Table pairs,
                            const ValueNames *looped) {
  PieceGraph *graph = NEW(context, PieceGraph);
  *graph = (PieceGraph){context, program, .facts = program_facts(context, program), .looped = looped,
                        .counter = NEW(context, Counter)};
  *graph->counter = counter_create(context, program, request);
  weigh_arguments(graph);
  Cutter cutter = {.context = context, .graph = graph, .tenants = find_tenants(context, program)};
  cutter.renaming = (Renaming){.context = context, .pool = &cutter.pool};
  EACH (group, definition_groups(context, program->definitions))
    if (group->items[0]->step)
      cut_recurrence(&cutter, *group, &pairs);
    else
      cut_plain_definition(&cutter, group->items[0], &pairs);
  keep_needed_pieces(graph);
  pair_selections(&cutter);
  settle_loops(graph);
  mark_steady_pieces(graph);
  settle_compared_values(graph);
  narrow_factors(graph);
  EACH (piece, graph->pieces)
    (*piece)->bytes = typical_bytes(context, &graph->counter->typical, (*piece)->definition.tensor);
  mark_loose_scores(graph);
  return graph;
}
