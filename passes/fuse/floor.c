#include "passes/fuse/floor.h"

#include "ir/expr/random.h"
#include "ir/loop/support.h"
#include "passes/normal/narrow.h"
#include "passes/normal/terms.h"

#include <math.h>

enum { MOST_GUARDS = 16, MOST_PARTS = 16 };

// The points that count: of a `share` of all, those where the guards hold.
typedef struct {
  double share;
  Exprs guards;
  double weight; // the share that is left
} Points;

// What its readers need of a tensor: the largest of their reads, or the sum of those that are apart.
typedef struct {
  VECTOR(ReadElements) parts;
  Points scope;
} Need;

// What a product is made of.
typedef struct {
  bool crosses, gathers;
  int bytes; // how many factors have at most 8 bits
} Traits;

typedef struct {
  Context *context;
  Counter *counter;
  const PieceGraph *graph;
  const Target *target;
  Supports supports;
  Table needs, traits;
  Table scopes; // of the nodes of the piece in hand
} FloorWalk;

static Points narrowed(FloorWalk *walk, Points outer, Exprs guards) {
  Points scope = outer;
  scope.guards.capacity = scope.guards.count; // so that adding to them makes a copy
  exprs_add_all(walk->context, &scope.guards, guards);
  if (scope.guards.count > outer.guards.count)
    scope.weight = scope.share * share_passing(walk->counter, scope.guards);
  return scope.guards.count > MOST_GUARDS ? (Points){scope.weight, .weight = scope.weight} : scope;
}

static void visit(FloorWalk *walk, Expr *e, Points scope);

// A test of data cannot spare itself. Tests of indices come before it, and those of integers before floats.
static void visit_condition(FloorWalk *walk, Expr *condition, Points scope) {
  Exprs tests = expr_conjuncts(walk->context, condition);
  for (int turn = 0; turn < 3; turn++)
    EACH (test, tests) {
      bool compares_floats = (*test)->count && (*test)->operands[0]->kind == KIND_FLOAT;
      if (turn != (holds_data(walk->counter, *test) ? 1 + compares_floats : 0))
        continue;
      visit(walk, *test, scope);
      scope = narrowed(walk, scope, guards_of(&walk->supports, *test));
    }
}

// A node that is reached in several ways takes about the widest of their scopes.
static void visit(FloorWalk *walk, Expr *e, Points scope) {
  Points *known = table_get(&walk->scopes, e);
  if ((!e->count && e->op != OP_READ) || scope.weight <= (known ? 1.5 * known->weight : 0))
    return;
  known = TABLE_RECORD(walk->context, &walk->scopes, e, Points);
  *known = e->op == OP_REDUCE ? narrowed(walk, scope, terms_that_count(&walk->supports, e)) : scope;
  for (int k = 0; k < e->count; k++)
    if (e->op == OP_SELECT && k > 0)
      visit(walk, e->operands[k], narrowed(walk, scope, branch_guards(&walk->supports, e, k)));
    else if (e->op == OP_REDUCE && k == 1)
      visit_condition(walk, e->operands[k], scope);
    else
      visit(walk, e->operands[k], *known);
}

static Need *need_of(FloorWalk *walk, const Tensor *tensor) {
  return TABLE_RECORD(walk->context, &walk->needs, tensor, Need);
}

// Guards pass on to a piece where they can, or one that it repeats would count twice.
static Points scope_inside(FloorWalk *walk, const Piece *piece, Expr *read, Points outer, double share) {
  Exprs subscripts = expr_operands(read), guards = {0};
  bool passes = piece && read->free.count == read->count && exprs_within(read->free, subscripts) &&
                same_extents(subscripts, piece->definition.indices);
  EACH (guard, outer.guards)
    if ((passes = passes && exprs_within((*guard)->free, subscripts)))
      PUSH(walk->context, guards,
           expr_substitute(walk->context, *guard, subscripts, piece->definition.indices));
  return passes ? (Points){outer.share, guards, outer.weight} : (Points){share, .weight = share};
}

static void add_read(FloorWalk *walk, Expr *read, Points scope, PieceWork *work) {
  Need *need = need_of(walk, read->tensor);
  ReadElements footprint = footprint_of(walk->counter, read, scope.guards);
  double share = scope.share * footprint.share, total = fmin(need->scope.weight + share, 1);
  double bytes = share * typical_bytes(walk->context, &walk->counter->typical, read->tensor);
  PUSH(walk->context, work->readings, (Reading){read, bytes});
  bool is_apart = need->parts.count && need->parts.count < MOST_PARTS;
  EACH (part, need->parts)
    is_apart = is_apart && footprints_are_apart(*part, footprint);
  if (is_apart)
    need->scope = (Points){total, .weight = total};
  else if (share > need->scope.weight)
    *need = (Need){.scope = scope_inside(walk, piece_read(walk->graph, read), read, scope, share)};
  else
    return;
  PUSH(walk->context, need->parts, footprint);
}

// Needs those of the pieces that `e` reads. A recurrence's state is a sum of the products that it adds.
static Traits traits_of(FloorWalk *walk, Expr *e) {
  Traits *traits = table_get(&walk->traits, e);
  if (traits || e->op == OP_REDUCE)
    return traits ? *traits : (Traits){0};
  const Piece *piece = piece_read(walk->graph, e);
  traits =
      piece && !piece->definition.targets.count ? table_get(&walk->traits, piece->definition.value) : NULL;
  Traits found = traits ? *traits : (Traits){0};
  for (int k = e->op == OP_SELECT; k < e->count; k++) {
    Traits part = e->op == OP_READ ? (Traits){.gathers = holds_data(walk->counter, e->operands[k])}
                                   : traits_of(walk, e->operands[k]);
    found.gathers |= part.gathers;
    found.crosses |= part.crosses;
    found.bytes =
        (int)smaller(e->op == OP_MULTIPLY ? found.bytes + part.bytes : larger(found.bytes, part.bytes), 2);
  }
  if (e->op == OP_MULTIPLY)
    found.crosses |= found.gathers || indices_cross(e->operands[0], e->operands[1]);
  if (e->kind == KIND_BOOL || e->op == OP_READ || e->op == OP_CAST)
    found.bytes = e->kind == KIND_BOOL || type_bits(e->op == OP_READ ? e->tensor->type : e->type) <= 8 ||
                  (found.bytes && e->op == OP_READ);
  *TABLE_RECORD(walk->context, &walk->traits, e, Traits) = found;
  return found;
}

// Of one multiprocessor in one cycle, if tensor cores could add up such products; else 0.
static double tensor_macs(FloorWalk *walk, Expr *product) {
  const Program *program = walk->graph->program;
  Traits traits = traits_of(walk, product);
  if (!traits.crosses || (product->kind == KIND_FLOAT && program->float_type == TYPE_F64))
    return 0;
  if (traits.bytes >= 2)
    return 2 * walk->target->card.tensor_macs;
  if (narrow_origins(walk->context, product))
    return walk->target->card.tensor_macs;
  return product->kind == KIND_FLOAT && program->precision == PRECISION_TF32
             ? walk->target->card.tensor_macs / 2
             : 0;
}

// The instructions that a point of `e` takes at the least. Products fuse with sums, and 16-bit floats go in
// pairs.
static double instructions_of(FloorWalk *walk, Expr *e) {
  if (e->op == OP_REDUCE)
    return is_reduction(e, REDUCE_SUM) && e->kind == KIND_FLOAT ? 1 : 0.5;
  if (is_draw(e)) // its share of an evaluation, and for `normal` two special functions
    return e->op == OP_NORMAL ? 18 : 8;
  if (e->kind != KIND_FLOAT || traits_of(walk, e).gathers)
    return 0;
  if (e->op >= OP_SQRT && e->op <= OP_SIGMOID)
    return 4;
  return e->op == OP_ADD || e->op == OP_SUBTRACT || e->op == OP_MAX || e->op == OP_MIN ? 0.5 : 0;
}

// Factors that do not vary leave a sum, and take their indices with them.
static Exprs indices_visited(Context *context, Expr *e, Exprs guards) {
  Exprs roots = {0}, indices = {0};
  EACH (factor, varying_factors(context, e))
    PUSH(context, roots, factor->value);
  if (!roots.count)
    PUSH(context, roots, is_selection(e) ? selection_order(e) : e->op == OP_REDUCE ? reduce_term(e) : e);
  for (int k = 0; k < guards.count && e->op == OP_REDUCE; k++)
    if (expr_uses_any(guards.items[k], reduce_indices(e)))
      PUSH(context, roots, guards.items[k]);
  EACH (root, roots)
    exprs_add_all(context, &indices, (*root)->free);
  return indices;
}

// What a recurrence adds to its state is a sum over its steps, which chunks would turn into a contraction.
static void add_arithmetic(FloorWalk *walk, Expr *e, Points scope, bool recurs, PieceWork *work) {
  const Target *target = walk->target;
  Expr *added = is_reduction(e, REDUCE_SUM) ? reduce_term(e) : recurs && e->op == OP_ADD ? e : NULL;
  double macs = added && added->kind != KIND_BOOL ? tensor_macs(walk, added) : 0;
  double instructions = macs > 0 ? 1 : instructions_of(walk, e);
  if (instructions == 0)
    return;
  Exprs indices = indices_visited(walk->context, e, scope.guards);
  double all = count_points(walk->counter, indices);
  double points = all * scope.share * share_reached(walk->counter, scope.guards, indices);
  double us = points * instructions / target->card.processors / target->card.cycles_per_us;
  bool is_double = e->kind == KIND_FLOAT && !is_draw(e) && walk->graph->program->float_type == TYPE_F64;
  if (macs > 0)
    work->tensor_us += us / macs;
  else
    work->thread_us += us / (is_double ? target->card.double_macs : FLOAT_MACS);
  work->gathers |= macs > 0 && traits_of(walk, added).gathers;
  work->operations += points * (added ? 2 : 1);
  work->dense_operations += all * (added ? 2 : 1);
}

// A selection needs all its terms for any one of its ranks.
static Points with_all_ranks(FloorWalk *walk, Expr *value, Points scope) {
  EACH (term, nodes_of_op(walk->context, value, OP_RANKED)) {
    double share = fmin(scope.weight * count_points(walk->counter, (*term)->operands[2]->free), 1);
    if (scope.weight < share)
      return (Points){share, .weight = share};
  }
  return scope;
}

static void count_piece(FloorWalk *walk, const Piece *piece, PieceWork *work) {
  const Definition *definition = &piece->definition;
  Points scope = need_of(walk, definition->tensor)->scope;
  Expr *step = definition->value->op == OP_SCAN ? definition->value->operands[3] : NULL;
  double steps = step ? count_points(walk->counter, (Exprs){&step, 1, 1}) : 1;
  // A scatter or a recurrence cannot tell which of its points are wanted, and a scan's step needs all before
  // it.
  if (piece_is_output(piece) || ((piece->loop || piece_stands_alone(piece)) && scope.weight > 0))
    scope = (Points){1, .weight = 1};
  else if (step && scope.weight * steps <= 1)
    scope = (Points){scope.weight * steps, .weight = scope.weight * steps};
  scope = with_all_ranks(walk, definition->value, scope);
  if (definition->condition)
    scope = narrowed(walk, scope, guards_of(&walk->supports, definition->condition));
  if (definition->targets.count && piece_stands_alone(piece) && !piece->is_sample) {
    work->dense_operations = count_points(walk->counter, definition->indices);
    work->operations = scope.weight * work->dense_operations;
  }
  walk->scopes = (Table){0};
  Exprs roots = definition_roots(walk->context, definition);
  roots.count -= definition->old && definition->joining == JOIN_REPLACE;
  EACH (root, roots)
    visit(walk, *root, scope);
  EACH (node, definition_nodes(walk->context, definition)) {
    const Points *own = table_get(&walk->scopes, *node);
    if (own && (*node)->op != OP_READ)
      add_arithmetic(walk, *node, *own, step || definition->step, work);
    else if (own && (*node)->tensor != definition->tensor)
      add_read(walk, *node, *own, work);
  }
}

// A patch writes no more than its points.
static double bytes_updated(FloorWalk *walk, const Piece *tenant) {
  const Definition *definition = &tenant->definition;
  if (!definition->old)
    return tenant->bytes;
  Points scope = narrowed(walk, (Points){1, .weight = 1}, guards_of(&walk->supports, definition->condition));
  double points = scope.weight * count_points(walk->counter, definition->indices);
  return fmin(points * type_bits(definition->tensor->type) / 8, tenant->bytes);
}

// What is read of a patched version is read from memory, since nearly all of it is old.
static double bytes_moved_in_place(FloorWalk *walk, const Tensor *input) {
  double whole = typical_bytes(walk->context, &walk->counter->typical, input), written = 0, read = 0;
  EACH (piece, walk->graph->pieces)
    if ((*piece)->memory == input) {
      double own = bytes_updated(walk, *piece);
      written += own;
      read += fmax(whole * need_of(walk, (*piece)->definition.tensor)->scope.weight - own, 0);
    }
  return fmin(written, whole) + fmin(read, whole * (1 - need_of(walk, input)->scope.weight));
}

NeededWork count_needed_work(Counter *counter, const PieceGraph *graph, const Target *target) {
  Context *context = counter->context;
  FloorWalk walk = {context, counter, graph, target, .supports = {.counter = counter}};
  NeededWork needed = {.pieces = NEW_ARRAY(context, PieceWork, graph->pieces.count + 1)};
  EACH (piece, graph->pieces) {
    supports_add(&walk.supports, &(*piece)->definition);
    traits_of(&walk, (*piece)->definition.value);
  }
  for (int at = graph->pieces.count - 1; at >= 0; at--)
    count_piece(&walk, graph->pieces.items[at], &needed.pieces[at]);
  EACH (parameter, graph->program->parameters)
    needed.argument_bytes += typical_bytes(context, &counter->typical, *parameter) *
                             (tensor_is_result(*parameter) ? 1 : need_of(&walk, *parameter)->scope.weight);
  EACH (piece, graph->pieces)
    needed.pieces[(*piece)->number].updated_bytes = (*piece)->memory ? bytes_updated(&walk, *piece) : 0;
  EACH (update, graph->program->updates)
    needed.argument_bytes += bytes_moved_in_place(&walk, update->input);
  return needed;
}
