#include "compiler/whole_boxes.h"

#include "ir/expr/random.h"
#include "passes/normal/domain.h"
#include "passes/normal/owners.h"
#include "passes/normal/unions.h"
#include "passes/tile/indices.h"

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
  bool is_nest; // so all that it reads is in memory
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

// Whether `e` reads data that is as large as the box, which then grows no faster than the data.
static bool reads_whole_box(Counter *counter, Expr *e, Exprs box, bool only_inputs) {
  Context *context = counter->context;
  EACH (read, nodes_of_op(context, e, OP_READ))
    if (!(only_inputs && (*read)->tensor->role != TENSOR_INPUT) &&
        !exprs_minus(context, box, (*read)->free).count && !tangles(counter, *read, box))
      return true;
  return false;
}

// Whether the condition keeps the index between two ends that move, or below a length that data gives for
// each point of the box's other indices.
static bool is_confined(Context *context, Expr *condition, Expr *index, Exprs box) {
  Exprs others = exprs_without(context, box, index);
  bool moves[2] = {false, false};
  EACH (conjunct, expr_conjuncts(context, condition)) {
    int64_t slope = 0;
    Expr *rest = NULL;
    if (!bounds_index(context, *conjunct, index, &slope, &rest))
      continue;
    if (slope < 0 && expr_holds(rest, OP_READ) && !exprs_minus(context, others, rest->free).count)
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

static bool is_loose(Counter *counter, Loops loops, Expr *guard) {
  Context *context = counter->context;
  Exprs box = long_indices(context, guard);
  if (box.count < 2 || guard->op == OP_NOT_EQUAL || holds_draw(guard) || expr_uses_carry(guard))
    return false;
  bool is_stated = exprs_find(expr_conjuncts(context, loops.domain.condition), guard) >= 0, roams = false;
  EACH (index, exprs_common(context, loops.domain.indices, box)) {
    if (is_stated &&
        (bound_slope(context, guard, *index) || union_of(context, NULL, *index, guard).ranges.count))
      return false;
    // The parts of a split are such blocks too, but together they are the whole axis.
    roams |= !is_confined(context, loops.domain.condition, *index, box) &&
             (loops.is_nest || !stays_in_block(counter, guard, *index));
  }
  return roams && !reads_whole_box(counter, guard, box, !loops.is_nest) &&
         !reads_whole_box(counter, loops.term, box, true);
}

static Exprs loose_guards(Counter *counter, Loops loops) {
  Exprs loose = {0};
  bool has_data = false;
  EACH (guard, loops.guards)
    if (is_loose(counter, loops, *guard)) {
      PUSH(counter->context, loose, *guard);
      has_data |= holds_data(counter, *guard);
    }
  return has_data || share_passing(counter, loose) < MOST_POINTS ? loose : (Exprs){0};
}

static Exprs loose_in_reduction(Supports *supports, Expr *reduction, bool is_nest) {
  Loops loops = {domain_of(reduction), terms_that_count(supports, reduction), reduce_term(reduction),
                 is_nest};
  return exceptional_index(supports->counter->context, reduction) ? (Exprs){0}
                                                                  : loose_guards(supports->counter, loops);
}

// No condition bounds the points of a scatter.
static Exprs loose_in_scatter(Supports *supports, Domain points, Expr *value, bool is_nest) {
  Domain all = {points.indices, expr_bool(supports->counter->context, true)};
  return loose_guards(supports->counter, (Loops){all, guards_of(supports, points.condition), value, is_nest});
}

static bool stays_loose(Supports *supports, const Nest *nest) {
  EACH (node, nest_nodes(supports->counter->context, nest))
    if ((*node)->op == OP_REDUCE && loose_in_reduction(supports, *node, true).count)
      return true;
  EACH (write, nest->writes)
    if (write->adds &&
        loose_in_scatter(supports, (Domain){write->indices, write->condition}, write->value, true).count)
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
      condition->free, count_points(counter, condition->free)};
  EACH (known, *boxes)
    if (known->place.source == box.place.source && known->place.offset == box.place.offset &&
        strcmp(known->condition, box.condition) == 0)
      return;
  PUSH(context, *boxes, box);
}

BoxFinder box_finder_create(Counter *counter, const PieceGraph *graph) {
  BoxFinder finder = {{.counter = counter}, {.counter = counter}};
  EACH (piece, graph->pieces)
    supports_add(&finder.of_pieces, &(*piece)->definition);
  return finder;
}

WholeBoxes find_whole_boxes(BoxFinder *finder, const PlannedKernel *kernel) {
  Supports *supports = &finder->of_pieces;
  Counter *counter = supports->counter;
  WholeBoxes boxes = {0};
  EACH (piece, kernel->computed) {
    const Definition *definition = &(*piece)->definition;
    Domain points = {definition->indices, definition->condition};
    EACH (reduction, nodes_of_op(counter->context, definition->value, OP_REDUCE))
      add_box(counter, &boxes, *piece, loose_in_reduction(supports, *reduction, false));
    if (definition->targets.count)
      add_box(counter, &boxes, *piece, loose_in_scatter(supports, points, definition->value, false));
  }
  EACH (launch, kernel->launches)
    if (boxes.count && stays_loose(&finder->of_nests, (*launch)->nest))
      return boxes;
  return (WholeBoxes){0};
}
