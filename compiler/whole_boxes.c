#include "compiler/whole_boxes.h"

#include "ir/expr/random.h"
#include "passes/normal/domain.h"
#include "passes/normal/owners.h"
#include "passes/normal/unions.h"
#include "passes/tile/indices.h"

#include <math.h>
#include <string.h>

// An index of at most so many values, whatever the sizes, makes no box to speak of.
#define SHORT_EXTENT 32
// Nor is much lost if a condition is known to let in this share of the points.
#define MOST_POINTS 0.5
#define LONGEST_CONDITION 160

// A reduction or a scatter.
typedef struct {
  Domain domain; // with the condition that may bound its loops
  Exprs guards;  // that, and what hides in its terms
  Expr *term;
  bool is_nest; // else of a piece
} Loops;

static Exprs long_indices(Context *context, const Expr *e) {
  Exprs indices = {0};
  EACH (index, e->free) {
    const Expr *extent = expr_is_index(*index) ? (*index)->symbol->extent : NULL;
    if (extent && (extent->op != OP_CONSTANT || extent->integer > SHORT_EXTENT))
      PUSH(context, indices, *index);
  }
  return indices;
}

// The length of a block may be made of sizes, as in `X[length * part + j]`.
static bool tangles(Counter *counter, Expr *read, Exprs indices) {
  read = expr_substitute(counter->context, read, counter->typical.symbols, counter->typical.values);
  return read->op == OP_READ && tangled_indices(counter->context, read, indices).count;
}

// Whether `e` reads data that is as large as the box, which then grows no faster than the data. An
// intermediate may itself be the box, unless it is no larger than an argument.
static bool reads_whole_box(const BoxFinder *finder, Expr *e, Exprs box) {
  Context *context = finder->counter->context;
  bool is_small = count_points(finder->counter, box) <= finder->largest_argument;
  EACH (read, nodes_of_op(context, e, OP_READ))
    if ((is_small || (*read)->tensor->role == TENSOR_INPUT) &&
        !exprs_minus(context, box, (*read)->free).count && !tangles(finder->counter, *read, box))
      return true;
  return false;
}

// Whether the condition keeps the index in a few short ranges, between two ends that move, or below a length
// that data gives for each point of the box's other indices.
static bool is_confined(Counter *counter, Expr *condition, Expr *index, Exprs box) {
  Context *context = counter->context;
  Exprs others = exprs_without(context, box, index);
  bool moves[2] = {false, false};
  EACH (conjunct, expr_conjuncts(context, condition)) {
    int64_t slope = 0;
    Expr *rest = NULL;
    if (union_of(context, NULL, index, *conjunct).ranges.count &&
        share_passing(counter, exprs_of(context, *conjunct)) < MOST_POINTS / 2)
      return true;
    if (!bounds_index(context, *conjunct, index, &slope, &rest))
      continue;
    if (slope < 0 && expr_holds(rest, OP_READ) && !exprs_minus(context, others, rest->free).count)
      return true;
    if (slope < 0 && rest->op == OP_CONSTANT && rest->integer < SHORT_EXTENT)
      return true;
    moves[slope < 0] |= rest->free.count > 0;
  }
  return moves[0] && moves[1];
}

// Whether it only runs within a block of an axis, as `j` does in `Id[256 * block + j]`.
static bool stays_in_block(Counter *counter, Expr *guard, const Expr *index) {
  bool is_read = false;
  EACH (read, nodes_of_op(counter->context, guard, OP_READ))
    EACH (subscript, expr_operands(*read)) {
      if (!expr_uses(*subscript, index) || expr_holds(*subscript, OP_READ))
        continue;
      if ((*subscript)->free.count < 2 || tangles(counter, *read, (*subscript)->free))
        return false;
      is_read = true;
    }
  return is_read;
}

static bool is_loose(const BoxFinder *finder, Loops loops, Expr *guard) {
  Context *context = finder->counter->context;
  Exprs box = long_indices(context, guard);
  if (box.count < 2 || guard->op == OP_NOT_EQUAL || holds_draw(guard) || expr_uses_carry(guard))
    return false;
  bool is_stated = exprs_find(expr_conjuncts(context, loops.domain.condition), guard) >= 0, roams = false;
  EACH (index, exprs_common(context, loops.domain.indices, box)) {
    if (is_stated &&
        (bound_slope(context, guard, *index) || union_of(context, NULL, *index, guard).ranges.count))
      return false;
    // The parts of a split are blocks too, but together they are the whole axis.
    roams |= !is_confined(finder->counter, loops.domain.condition, *index, box) &&
             (loops.is_nest || !stays_in_block(finder->counter, guard, *index));
  }
  return roams && !reads_whole_box(finder, guard, box) && !reads_whole_box(finder, loops.term, box);
}

static Exprs loose_guards(const BoxFinder *finder, Loops loops) {
  Counter *counter = finder->counter;
  Exprs loose = {0}, visited = exprs_joined(counter->context, loops.term->free, (Exprs){0});
  bool has_data = false;
  EACH (guard, loops.guards)
    if (is_loose(finder, loops, *guard)) {
      PUSH(counter->context, loose, *guard);
      exprs_add_all(counter->context, &visited, (*guard)->free);
      has_data |= holds_data(counter, *guard);
    }
  bool matters = count_points(counter, visited) >= finder->largest_argument &&
                 (has_data || share_passing(counter, loose) < MOST_POINTS);
  return matters ? loose : (Exprs){0};
}

static Exprs loose_in_reduction(BoxFinder *finder, Expr *reduction, bool is_nest) {
  if (exceptional_index(finder->counter->context, reduction))
    return (Exprs){0};
  Exprs guards = terms_that_count(is_nest ? &finder->of_nests : &finder->of_pieces, reduction);
  return loose_guards(finder, (Loops){domain_of(reduction), guards, reduce_term(reduction), is_nest});
}

// No condition bounds the points of a scatter.
static Exprs loose_in_scatter(BoxFinder *finder, Domain points, Expr *value, bool is_nest) {
  Domain all = {points.indices, expr_bool(finder->counter->context, true)};
  Exprs guards = guards_of(is_nest ? &finder->of_nests : &finder->of_pieces, points.condition);
  return loose_guards(finder, (Loops){all, guards, value, is_nest});
}

static bool stays_loose(BoxFinder *finder, const Nest *nest) {
  EACH (node, nest_nodes(finder->counter->context, nest))
    if ((*node)->op == OP_REDUCE && loose_in_reduction(finder, *node, true).count)
      return true;
  EACH (write, nest->writes)
    if (write->adds &&
        loose_in_scatter(finder, (Domain){write->indices, write->condition}, write->value, true).count)
      return true;
  return false;
}

static Expr *unmarked(Context *context, Expr *e, void *state) {
  (void)context, (void)state;
  return e->op == OP_AS_WRITTEN ? e->operands[0] : e;
}

static void add_box(Counter *counter, WholeBoxes *boxes, const Piece *piece, Exprs loose) {
  if (!loose.count)
    return;
  Context *context = counter->context;
  Expr *condition = expr_conjunction(context, loose);
  const char *text = expr_string(context, expr_rewrite(context, condition, unmarked, NULL));
  WholeBox box = {
      piece_place(piece),
      strlen(text) > LONGEST_CONDITION ? format_string(context, "%.*s...", LONGEST_CONDITION, text) : text,
      condition->free, .points = count_points(counter, condition->free)};
  EACH (known, *boxes)
    if (known->place.source == box.place.source && known->place.offset == box.place.offset &&
        strcmp(known->condition, box.condition) == 0)
      return;
  PUSH(context, *boxes, box);
}

BoxFinder box_finder_create(Counter *counter, const PieceGraph *graph) {
  BoxFinder finder = {counter, .of_pieces.counter = counter, .of_nests.counter = counter, .graph = graph};
  EACH (parameter, graph->program->parameters) {
    double elements = 1;
    EACH (extent, (*parameter)->shape)
      elements *= (double)count_length(counter, *extent);
    finder.largest_argument = fmax(finder.largest_argument, elements);
  }
  EACH (piece, graph->pieces)
    supports_add(&finder.of_pieces, &(*piece)->definition);
  return finder;
}

static bool uses_hull(FormUses forms) {
  return form_use(forms, "hull") && form_use(forms, "hull")->number;
}

// Such keys are in order whatever the data.
static bool tests_sorted_keys(BoxFinder *finder, Expr *reduction) {
  EACH (read, nodes_of_op(finder->counter->context, reduce_condition(reduction), OP_READ)) {
    const Piece *piece = piece_read(finder->graph, *read);
    const Expr *value = piece ? piece->definition.value : NULL;
    if (value && is_selection(value) && selection_result(value) == selection_order(value))
      return true;
  }
  return false;
}

WholeBoxes find_whole_boxes(BoxFinder *finder, const PlannedKernel *kernel) {
  bool has_hull = false;
  EACH (launch, kernel->launches)
    has_hull |= uses_hull((*launch)->forms);
  Counter *counter = finder->counter;
  WholeBoxes boxes = {0};
  EACH (piece, kernel->computed) {
    const Definition *definition = &(*piece)->definition;
    Domain points = {definition->indices, definition->condition};
    EACH (reduction, nodes_of_op(counter->context, definition->value, OP_REDUCE))
      if (!has_hull || !tests_sorted_keys(finder, *reduction))
        add_box(counter, &boxes, *piece, loose_in_reduction(finder, *reduction, false));
    if (definition->targets.count)
      add_box(counter, &boxes, *piece, loose_in_scatter(finder, points, definition->value, false));
  }
  EACH (launch, kernel->launches)
    if (boxes.count && (!has_hull || uses_hull((*launch)->forms)) && stays_loose(finder, (*launch)->nest))
      return boxes;
  EACH (box, boxes)
    box->unless_ordered = true;
  return has_hull ? boxes : (WholeBoxes){0};
}
