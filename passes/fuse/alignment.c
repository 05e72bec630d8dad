#include "passes/fuse/alignment.h"

#include "passes/normal/terms.h"

#include <math.h>

// Keeps the lists of a long chain of pieces short.
enum { MOST_TRACED = 24 };

static TensorAxis tensor_axis(const PieceGraph *graph, const Tensor *tensor, int axis) {
  return (TensorAxis){tensor, axis, 0, typical_points(graph, tensor)};
}

// The list's length if it is absent.
static int position_in(Subscripted list, TensorAxis axis) {
  int at = 0;
  while (at < list.count && (list.items[at].tensor != axis.tensor || list.items[at].axis != axis.axis))
    at++;
  return at;
}

// A full list keeps the nearest, so that it is the same however long a chain comes before the piece.
static void add_axis(Context *context, Subscripted *list, TensorAxis axis) {
  int at = (int)smaller(position_in(*list, axis), MOST_TRACED - 1);
  if (at == list->count)
    PUSH(context, *list, axis);
  else if (list->items[at].distance <= axis.distance)
    return;
  for (; at > 0 && list->items[at - 1].distance > axis.distance; at--)
    list->items[at] = list->items[at - 1];
  list->items[at] = axis;
}

static void add_further(Context *context, Subscripted *list, Subscripted more) {
  EACH (axis, more)
    add_axis(context, list, (TensorAxis){axis->tensor, axis->axis, axis->distance + 1, axis->points});
}

static void trace(const PieceGraph *graph, Exprs reads, Expr *index, Subscripted *list) {
  EACH (read, reads)
    for (int axis = 0; axis < (*read)->count; axis++) {
      if ((*read)->operands[axis] != index)
        continue;
      const Piece *source = piece_read(graph, *read);
      add_axis(graph->context, list, tensor_axis(graph, (*read)->tensor, axis));
      if (source && source->subscripted && !source->definition.old &&
          source->definition.joining != JOIN_REPLACE)
        add_further(graph->context, list, source->subscripted[axis]);
    }
}

void trace_indices(const PieceGraph *graph, Piece *piece) {
  Context *context = graph->context;
  const Definition *definition = &piece->definition;
  Exprs nodes = definition_nodes(context, definition), reads = exprs_with_op(context, nodes, OP_READ);
  Exprs bound = reduced_indices(context, nodes);
  Subscripted *lists = NEW_ARRAY(context, Subscripted, definition->indices.count + 1);
  for (int k = 0; k < definition->indices.count; k++) {
    PUSH(context, lists[k], tensor_axis(graph, definition->tensor, k));
    trace(graph, reads, definition->indices.items[k], &lists[k]);
  }
  piece->subscripted = lists;
  EACH (index, bound)
    trace(graph, reads, *index, &piece->reduced);
  for (int k = 0; k < piece->reads.count && !bound.count; k++)
    add_further(context, &piece->reduced, piece->reads.items[k]->reduced);
}

// Of the largest tensor that has an axis in both, or 0.
static double points_in_common(Subscripted a, Subscripted b) {
  double points = 0;
  EACH (axis, a)
    points = position_in(b, *axis) < b.count ? fmax(points, axis->points) : points;
  return points;
}

static double points_written(const PieceGraph *graph, const Definition *definition) {
  return definition->old ? count_points(graph->counter, definition->indices)
                         : typical_points(graph, definition->tensor);
}

static bool is_larger(const PieceGraph *graph, const Definition *a, const Definition *b) {
  int more = a->indices.count - b->indices.count;
  return more ? more > 0 : points_written(graph, a) > points_written(graph, b);
}

Expr *exact_quotient(const PieceGraph *graph, Expr *extent, Expr *divisor) {
  Context *context = graph->context;
  Linear whole = linear_form(context, extent);
  Linear part = linear_form(context, divisor);
  if (whole.terms.count && part.terms.count) {
    Expr *ratio = expr_integer(
        context, floor_divide(whole.terms.items[0].coefficient, part.terms.items[0].coefficient));
    if (ratio->integer > 0 && expr_multiply(context, ratio, divisor) == extent)
      return ratio;
  }
  bool by_quotient = divisor->op == OP_FLOOR_DIVIDE && divisor->operands[0] == extent;
  Expr *remainder = expr_binary(context, OP_MODULO, extent, by_quotient ? divisor->operands[1] : divisor);
  if (!proves(context, graph->facts, expr_equal(context, remainder, expr_integer(context, 0))))
    return NULL;
  return by_quotient ? divisor->operands[1] : expr_binary(context, OP_FLOOR_DIVIDE, extent, divisor);
}

// Splits the axis so that its outer index has this extent, if it can.
static bool counts_blocks(const PieceGraph *graph, Axis *axis, Expr *extent) {
  Expr *size = exact_quotient(graph, axis->written->symbol->extent, extent);
  if (!size || size->op != OP_CONSTANT || size->integer < SHORTEST_RUN ||
      (axis->divisor && axis->divisor != size))
    return false;
  axis->divisor = size;
  axis->quotient = extent;
  return true;
}

static bool is_matched(Matches matches, int axis) {
  EACH (match, matches)
    if (match->axis == axis)
      return true;
  return false;
}

// Of the free axes with this extent, the first that runs through most of the same data; or -1.
static int closest_axis(Axes axes, Matches taken, const Axis *own) {
  int best = -1;
  double most = -1;
  for (int at = 0; at < axes.count; at++) {
    double points = points_in_common(axes.items[at].subscripted, own->subscripted);
    if (axes.items[at].written->symbol->extent == own->written->symbol->extent && !is_matched(taken, at) &&
        axes.items[at].is_step == own->is_step && points > most) {
      best = at;
      most = points;
    }
  }
  return best;
}

// The most data that another member reduces along the index.
static double points_reduced_along(Pieces members, const Piece *member, const Axis *own) {
  double most = 0;
  EACH (other, members)
    if (*other != member)
      most = fmax(most, points_in_common((*other)->reduced, own->subscripted));
  return most;
}

static Axis axis_of(const Piece *piece, int index) {
  Expr *written = piece->definition.indices.items[index];
  return (Axis){written == piece->definition.step, written, .subscripted = piece->subscripted[index]};
}

// Its axis is -1 if it has none.
static Match match_index(const PieceGraph *graph, Axes *axes, Matches taken, Axis own, double reduced) {
  int closest = closest_axis(*axes, taken, &own);
  if (own.is_step ||
      (closest >= 0 && points_in_common(axes->items[closest].subscripted, own.subscripted) >= reduced))
    return (Match){.axis = closest};
  for (int at = 0; at < axes->count && closest < 0; at++)
    if (!is_matched(taken, at) && !axes->items[at].is_step &&
        counts_blocks(graph, &axes->items[at], own.written->symbol->extent))
      return (Match){at, true};
  if (reduced == 0)
    return (Match){.axis = -1};
  PUSH(graph->context, *axes, own);
  return (Match){.axis = axes->count - 1};
}

bool align_members(const PieceGraph *graph, Pieces members, Alignment *alignment) {
  Context *context = graph->context;
  Piece *largest = members.items[0];
  EACH (member, members)
    largest = is_larger(graph, &(*member)->definition, &largest->definition) ? *member : largest;
  *alignment = (Alignment){largest, .matches = NEW_ARRAY(context, Matches, members.count)};
  for (int index = 0; index < largest->definition.indices.count; index++)
    PUSH(context, alignment->axes, axis_of(largest, index));
  for (int k = 0; k < members.count; k++) {
    const Piece *member = members.items[k];
    for (int index = 0; index < member->definition.indices.count; index++) {
      Axis own = axis_of(member, index);
      Match match = member == largest ? (Match){.axis = index}
                                      : match_index(graph, &alignment->axes, alignment->matches[k], own,
                                                    points_reduced_along(members, member, &own));
      if (match.axis < 0)
        return false;
      PUSH(context, alignment->matches[k], match);
    }
  }
  return true;
}

bool may_have_company(const Piece *scatter) {
  const Definition *definition = &scatter->definition;
  return definition->joining == JOIN_ADD && !definition->old && definition->tensor->role == TENSOR_OUTPUT &&
         !scatter->readings;
}

bool scatter_suits(const Piece *scatter, Pieces members) {
  EACH (other, members)
    if (*other != scatter && (piece_needs_memory(*other) || (*other)->memory ||
                              !same_extents((*other)->definition.indices, scatter->definition.indices)))
      return false;
  return may_have_company(scatter);
}

bool can_share_kernel(const PieceGraph *graph, Pieces members, bool may_cross) {
  EACH (member, members)
    if (members.count > 1 && ((piece_stands_alone(*member) && !scatter_suits(*member, members)) ||
                              (*member)->loop != members.items[0]->loop))
      return false;
  Alignment alignment;
  return align_members(graph, members, &alignment) &&
         (may_cross || alignment.axes.count == alignment.largest->definition.indices.count);
}
