#include "passes/cost/survey.h"

#include "ir/expr/detours.h"
#include "ir/tile/lookups.h"
#include "ir/tile/tile.h"
#include "passes/cost/windows.h"
#include "passes/cost/work.h"
#include "passes/normal/fold.h"
#include "passes/normal/owners.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"
#include "passes/normal/unions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLES 16
#define EXCEPTION_SHARE (1.0 / 32)

typedef struct Level {
  struct Level *outer;
  int site;
  Exprs bound;
  Table visited; // node -> 1 + its item, or the node itself if it has none
} Level;

typedef struct {
  const Setting *setting;
  Context *context;
  Survey *survey;
  Table first_items; // node -> 1 + the first item for it at any site
} Surveyor;

static AxisSet set_of(const Survey *survey, Exprs indices) {
  AxisSet set = 0;
  for (int axis = 0; axis < survey->count; axis++)
    set |= CONTAINS(indices, survey->indices->all.items[axis]) ? axis_bit(axis) : 0;
  return set;
}

static Level *level_of(Level *level, const Expr *e) {
  while (level->outer && !expr_uses_any(e, level->bound))
    level = level->outer;
  return level;
}

// The axes of the loops that lie around only one of two sites. A parent's number is below its children's.
static AxisSet loops_between(const Survey *survey, int a, int b) {
  AxisSet axes = 0;
  while (a != b) {
    if (survey->sites.items[a].first == survey->sites.items[b].first) {
      a = survey->sites.items[a].parent;
      b = survey->sites.items[b].parent;
      continue;
    }
    int *deeper = a > b ? &a : &b;
    axes |= survey->sites.items[*deeper].binds;
    *deeper = survey->sites.items[*deeper].parent;
  }
  return axes;
}

// All the arithmetic that is done as often is one item. Returns the count of items if there is none like it.
static int like_item(const Survey *survey, const Item *item) {
  EACH (other, survey->items)
    if (item->kind == ITEM_ARITHMETIC && other->kind == ITEM_ARITHMETIC && other->site == item->site &&
        other->axes == item->axes && other->along == item->along && other->has_twin == item->has_twin &&
        other->twin_axes == item->twin_axes)
      return (int)(other - survey->items.items);
  return survey->items.count;
}

static int add_item(Surveyor *surveyor, const Level *level, Expr *e, Item item) {
  Survey *survey = surveyor->survey;
  const Site *site = &survey->sites.items[level->site];
  item.site = level->site;
  item.axes |= set_of(survey, e->free) & ~item.ranks;
  item.uses = level->site ? site->uses : item.axes & survey->written;
  item.operand_of = -1;
  intptr_t twin = item.kind == ITEM_WRITE ? 0 : (intptr_t)table_get(&surveyor->first_items, e);
  item.has_twin = twin != 0;
  if (twin)
    item.twin_axes = loops_between(survey, level->site, survey->items.items[twin - 1].site);
  int number = like_item(survey, &item);
  if (number < survey->items.count)
    add_work(&survey->items.items[number].work, &item.work, 1);
  else
    PUSH(surveyor->context, survey->items, item);
  if (!twin)
    table_set(surveyor->context, &surveyor->first_items, e, (void *)(intptr_t)(number + 1));
  return number;
}

// A counting sort brings equals together, so what its results choose changes seldom along the ranks.
static Expr *without_sorted_terms(const Surveyor *surveyor, Expr *subscript) {
  Context *context = surveyor->context;
  if (!expr_holds(subscript, OP_RANKED))
    return subscript;
  Linear form = linear_form(context, subscript);
  EACH (term, form.terms)
    EACH (node, nodes_of_op(context, term->atom, OP_REDUCE))
      if (is_selection(*node) && counted_bins(surveyor->setting, *node))
        subscript = expr_replace(context, subscript, term->atom, expr_integer(context, 0));
  return subscript;
}

static void describe_subscript(Surveyor *surveyor, Item *item, Expr *subscript, bool is_inner) {
  subscript = without_sorted_terms(surveyor, subscript);
  const Survey *survey = surveyor->survey;
  AxisSet axes = set_of(survey, subscript->free), dense = 0;
  EACH_AXIS (axis, axes) {
    int64_t coefficient = 0;
    Expr *rest = NULL;
    if (linear_in(surveyor->context, subscript, survey->indices->all.items[axis], &coefficient, &rest) &&
        llabs(coefficient) <= 2)
      dense |= axis_bit((int)axis);
  }
  bool is_loaded = expr_holds(subscript, OP_READ);
  if (subscript->op == OP_FLOOR_DIVIDE && expr_is_index(subscript->operands[0]) &&
      subscript->operands[1]->op == OP_CONSTANT && subscript->operands[1]->integer > 0) {
    item->coarse |= axes;
    item->granule = (int)smaller(item->granule ? item->granule : INT32_MAX, subscript->operands[1]->integer);
  }
  item->is_gather = item->is_gather || is_loaded;
  int longest = -1;
  EACH_AXIS (axis, dense)
    longest = longest < 0 || survey->extents[axis] > survey->extents[longest] ? (int)axis : longest;
  int64_t step = 1;
  Expr *rest = NULL;
  if (dense & (dense - 1) &&
      linear_in(surveyor->context, subscript, survey->indices->all.items[longest], &step, &rest))
    item->spread *= (int)llabs(step);
  item->gathered |= is_loaded ? axes & ~dense : 0;
  if (is_inner && is_loaded)
    item->vector_bytes = type_whole_bytes(item->tensor->type);
  EACH_AXIS (axis, longest < 0 ? 0 : dense & ~axis_bit(longest)) {
    item->window |= axis_bit((int)axis);
    item->partners[axis] = (uint8_t)longest;
  }
  // A window that slides along a row starts off a vector's boundary.
  if (is_inner && (is_loaded || dense & (dense - 1)))
    item->copy_bytes = 0;
  if (is_inner && (dense || (axes && !is_loaded)))
    item->inner = longest >= 0 ? longest : __builtin_ctzll(axes);
}

// The axis along which `read` is an earlier read of this level, shifted; -1 if there is none.
static int halo_axis(Surveyor *surveyor, Level *level, Expr *read) {
  EACH (node, surveyor->survey->indices->nodes) {
    if (*node == read || (*node)->op != OP_READ || (*node)->tensor != read->tensor ||
        !table_get(&level->visited, *node))
      continue;
    AxisSet shifted = 0;
    bool is_near = true;
    for (int axis = 0; axis < read->count; axis++) {
      Expr *distance = expr_subtract(surveyor->context, read->operands[axis], (*node)->operands[axis]);
      is_near = is_near && distance->op == OP_CONSTANT && llabs(distance->integer) <= 4;
      shifted |= is_zero(distance) ? 0 : set_of(surveyor->survey, read->operands[axis]->free);
    }
    if (is_near && shifted)
      return 63 - __builtin_clzll(shifted);
  }
  return -1;
}

static int add_access(Surveyor *surveyor, Level *level, Expr *access, ItemKind kind, AxisSet axes) {
  Memory *memory = surveyor->setting->memory;
  const Placement *placement = placement_of(memory, access->tensor);
  Item item = {.kind = kind,
               .axes = axes,
               .tensor = access->tensor,
               .inner = -1,
               .spread = 1,
               .tensor_bytes = tensor_typical_bytes(surveyor->setting, access->tensor),
               .vector_bytes = widest_vector(memory, access->tensor),
               .halo = kind == ITEM_READ ? halo_axis(surveyor, level, access) : -1};
  item.copy_bytes =
      surveyor->setting->target->tma && memory->assumes_layout && placement->alignment == VECTOR_BYTES
          ? VECTOR_BYTES
          : item.vector_bytes;
  for (int axis = 0; axis < access->count; axis++)
    describe_subscript(surveyor, &item, access->operands[axis], axis == placement->inner_axis);
  EACH (other, surveyor->survey->items)
    item.is_repeat |= kind == ITEM_READ && other->tensor == item.tensor && other->site == level->site &&
                      other->inner == item.inner && other->axes == set_of(surveyor->survey, access->free);
  return add_item(surveyor, level, access, item);
}

static void visit_fold(Surveyor *surveyor, Level *outer, const Fold *fold);
static double sample(const Surveyor *surveyor, Expr *e, int point);

static bool is_visited(void *level, Expr *e) {
  return table_get(&level_of(level, e)->visited, e) != NULL;
}

static void visit_folds(Surveyor *surveyor, Level *level, Exprs roots) {
  Exprs found = ready_reductions(surveyor->context, roots, (Exprs){0}, (ScopeFacts){is_visited, NULL, level});
  EACH (fold, derive_folds(surveyor->context, found))
    visit_fold(surveyor, level, *fold);
}

// Returns the node's item, or -1.
static int visit(Surveyor *surveyor, Level *level, Expr *e) {
  level = level_of(level, e);
  if (e->op == OP_REDUCE && !table_get(&level->visited, e))
    visit_folds(surveyor, level, (Exprs){&e, 1, 1});
  const char *known = table_get(&level->visited, e);
  if (known || (!e->count && e->op != OP_READ))
    return known && known != (const char *)e ? (int)(intptr_t)known - 1 : -1;
  bool skips = is_detour(surveyor->context, e) && sample(surveyor, e->operands[0], 0) != 1;
  for (int i = 0; i < e->count; i++)
    if (i != 1 || !skips)
      visit(surveyor, level, e->operands[i]);
  if (e->op == OP_READ && e->tensor->is_held)
    return -1;
  Item scan = {.kind = ITEM_SCAN,
               .work.arithmetic = 2,
               .along = e->op == OP_SCAN ? set_of(surveyor->survey, (Exprs){e->operands + 3, 1, 1}) : 0};
  int item =
      e->op == OP_READ
          ? add_access(surveyor, level, e, ITEM_READ, 0)
          : add_item(surveyor, level, e,
                     e->op == OP_SCAN ? scan
                                      : (Item){ITEM_ARITHMETIC,
                                               .work = work_of(e, surveyor->setting->program->float_type)});
  table_set(surveyor->context, &level->visited, e, (void *)(intptr_t)(item + 1));
  return item;
}

// A range that a test of floats opens from nothing is taken to be an exception.
static Expr *without_exceptions(Context *context, Expr *e, void *state) {
  (void)context, (void)state;
  bool is_exception = e->op == OP_SELECT && expr_is_integer(e->operands[1], 0) && e->operands[0]->count &&
                      e->operands[0]->operands[0]->kind == KIND_FLOAT;
  return is_exception ? e->operands[1] : e;
}

// The value where every index is this far along its extent and scalars have their defaults; NAN if it needs
// data.
static double sample(const Surveyor *surveyor, Expr *e, int point) {
  Context *context = surveyor->context;
  const Typical *typical = surveyor->setting->typical;
  Exprs from = {0}, to = {0};
  e = expr_rewrite(context, e, without_exceptions, NULL);
  EACH (index, e->free) {
    if (!expr_is_index(*index))
      return NAN;
    int axis = exprs_find(surveyor->survey->indices->all, *index);
    double fraction = (point * (1 + 2 * (axis + 1)) % SAMPLES + 0.5) / SAMPLES;
    PUSH(context, from, *index);
    PUSH(context, to,
         expr_integer(context, (int64_t)(fraction *
                                         (double)typical_value(context, typical, (*index)->symbol->extent))));
  }
  EACH (parameter, surveyor->setting->program->parameters)
    if ((*parameter)->role == TENSOR_SCALAR && (*parameter)->fallback) {
      PUSH(context, from, (*parameter)->symbol);
      PUSH(context, to, expr_widen(context, (*parameter)->symbol->kind, (*parameter)->fallback));
    }
  if (expr_holds(e, OP_READ) || expr_holds(e, OP_SCAN))
    return NAN;
  e = expr_substitute(context, expr_substitute(context, e, from, to), typical->symbols, typical->values);
  return e->op == OP_CONSTANT ? (double)e->integer : NAN;
}

static void note_test(Surveyor *surveyor, Site *site, Expr *test) {
  EACH (node, nodes_of_op(surveyor->context, test, OP_FLOOR_DIVIDE))
    if (expr_is_index((*node)->operands[0]) && (*node)->operands[1]->op == OP_CONSTANT) {
      site->tested |= set_of(surveyor->survey, (*node)->free);
      site->granule =
          (int)smaller(site->granule ? site->granule : INT32_MAX, larger((*node)->operands[1]->integer, 1));
      site->is_irregular = true;
    }
}

static void note_bounds(Surveyor *surveyor, Site *site, const Fold *fold, Exprs conjuncts, int axis) {
  const Survey *survey = surveyor->survey;
  Reach range = {.axis = -1};
  double extent = survey->extents[axis], low[SAMPLES] = {0}, high[SAMPLES], share = 0;
  for (int i = 0; i < SAMPLES; i++)
    high[i] = extent;
  Expr *loaded[2] = {0}; // where data give them, minus the first point, and the last
  AxisSet ends_move[2] = {0};
  EACH (conjunct, conjuncts) {
    int64_t coefficient = 0;
    Expr *rest = NULL;
    if (!bounds_index(surveyor->context, *conjunct, survey->indices->all.items[axis], &coefficient, &rest) ||
        expr_holds(rest, OP_REDUCE))
      continue;
    range.axis = axis;
    range.moves |= set_of(survey, rest->free);
    ends_move[coefficient < 0] |= set_of(survey, rest->free);
    range.moving_bounds += rest->free.count > 0;
    for (int i = 0; i < SAMPLES; i++) {
      double at = -sample(surveyor, rest, i) / (double)coefficient;
      loaded[coefficient < 0] = isnan(at) ? rest : loaded[coefficient < 0];
      range.longest = coefficient < 0 && !rest->free.count && at >= 0 ? at + 1 : range.longest;
      low[i] = coefficient > 0 ? fmax(low[i], at) : low[i];
      high[i] = coefficient < 0 ? fmin(high[i], at + 1) : high[i];
    }
  }
  bool is_empty = !loaded[0] && !loaded[1];
  for (int i = 0; i < SAMPLES; i++) {
    share += fmax(high[i] - low[i], 1) / extent / SAMPLES;
    is_empty = is_empty && high[i] <= 0;
  }
  // Only unusual data enters such a range. Its tiles should be cheap to skip, and still fit for the work.
  if (is_empty && range.moving_bounds) {
    range = (Reach){.axis = axis};
    share = EXCEPTION_SHARE;
  }
  // Ranges that data gives at both ends are taken to divide the extent between them.
  double ranges = 1;
  if (loaded[0] && loaded[1])
    range.moves = set_of(survey, loaded[0]->free) | set_of(survey, loaded[1]->free);
  EACH_AXIS (mover, range.moves)
    ranges *= survey->extents[mover];
  range.share = loaded[0] && loaded[1] ? 1 / ranges : loaded[0] ? share / 4 : share;
  // A strip has room for the head of its owner too, which few of them take.
  range.share /= survey->nest->is_standby && !loaded[0] && loaded[1] ? 2 : 1;
  range.is_loaded = loaded[0] || loaded[1];
  range.is_segment = loaded[0] && loaded[1] && range.moving_bounds > 1;
  if (range.is_segment
          ? are_windows(surveyor->setting, fold, survey->indices->all.items[axis], loaded[0], loaded[1])
          : range.is_loaded && ends_move[0] && ends_move[0] == ends_move[1]) {
    range.share = window_share(extent, share);
    range.is_segment = false;
    range.is_window = true;
  }
  site->is_irregular = site->is_irregular || range.is_loaded;
  if (range.axis >= 0)
    PUSH(surveyor->context, site->ranges, range);
}

// The steps of a disjunction lie in a few ranges. One whose ends need data is taken for a window.
static void note_gaps(Surveyor *surveyor, Site *site, Exprs conjuncts, int axis) {
  const Survey *survey = surveyor->survey;
  double extent = survey->extents[axis];
  EACH (conjunct, conjuncts) {
    Union steps = union_of(surveyor->context, NULL, survey->indices->all.items[axis], *conjunct);
    Reach range = {axis, 0, set_of(survey, (*conjunct)->free) & ~axis_bit(axis), .moving_bounds = 1};
    EACH (one, steps.ranges)
      for (int i = 0; i < SAMPLES; i++) {
        double length = sample(surveyor, one->end, i) - sample(surveyor, one->first, i);
        range.share += (isnan(length) ? window_share(extent, 1) : fmax(length, 1) / extent) / SAMPLES;
      }
    if (!steps.ranges.count)
      continue;
    site->is_irregular = true;
    Reach *hull = site->ranges.count && LAST(site->ranges).axis == axis ? &LAST(site->ranges) : NULL;
    if (!hull)
      PUSH(surveyor->context, site->ranges, range);
    else if (range.share < hull->share)
      *hull = range;
    return;
  }
}

// Where data gives each step a range of another index, the ranges are taken to divide its extent between
// them.
static void note_owners(Surveyor *surveyor, Site *site, const Fold *fold, Exprs conjuncts, int axis) {
  const Survey *survey = surveyor->survey;
  Expr *index = survey->indices->all.items[axis];
  Expr *ends[2] = {0}; // the last point, and minus the first
  int owned = -1;
  EACH (conjunct, conjuncts)
    EACH_AXIS (other, set_of(survey, (*conjunct)->free) & ~site->binds) {
      int64_t coefficient = 0;
      Expr *rest = NULL;
      if (bounds_index(surveyor->context, *conjunct, survey->indices->all.items[other], &coefficient,
                       &rest) &&
          expr_uses(rest, index) && expr_holds(rest, OP_READ)) {
        ends[coefficient > 0] = rest;
        owned = (int)other;
      }
    }
  if (ends[0] && ends[1] &&
      are_windows(surveyor->setting, fold, survey->indices->all.items[owned], ends[1], ends[0]))
    surveyor->survey->queries |= axis_bit(axis);
  else if (ends[0] && ends[1] && (!site->ranges.count || LAST(site->ranges).axis != axis))
    PUSH(surveyor->context, site->ranges,
         (Reach){axis, 1 / survey->extents[owned], axis_bit(owned), .is_loaded = true, .is_segment = true});
}

static int add_site(Surveyor *surveyor, const Level *outer, const Fold *fold) {
  Survey *survey = surveyor->survey;
  const Site *parent = &survey->sites.items[outer->site];
  Site site = {.parent = outer->site,
               .first = fold->states.items[0].node,
               .binds = set_of(survey, fold->indices),
               .uses = parent->uses};
  site.enclosing = parent->enclosing | site.binds;
  if (!outer->site)
    EACH (state, fold->states) {
      site.uses |= set_of(survey, state->node->free) & survey->written;
      survey->hoists |= survey->written & ~set_of(survey, state->node->free);
    }
  survey->hoists |= survey->written & site.binds;
  Exprs conjuncts = surveyor->setting->target->mask_skipping
                        ? expr_conjuncts(surveyor->context, fold->condition)
                        : (Exprs){0};
  int exception = exprs_find(survey->indices->all, exceptional_index(surveyor->context, site.first));
  site.is_exception = exception >= 0;
  if (site.is_exception)
    PUSH(surveyor->context, site.ranges, (Reach){.axis = exception, .share = 0});
  EACH_AXIS (axis, exception < 0 ? site.binds : site.binds & ~axis_bit(exception)) {
    note_bounds(surveyor, &site, fold, conjuncts, (int)axis);
    note_gaps(surveyor, &site, conjuncts, (int)axis);
    note_owners(surveyor, &site, fold, conjuncts, (int)axis);
  }
  EACH (conjunct, conjuncts)
    note_test(surveyor, &site, *conjunct);
  PUSH(surveyor->context, survey->sites, site);
  return survey->sites.count - 1;
}

static void visit_state(Surveyor *surveyor, Level *level, const State *state) {
  Survey *survey = surveyor->survey;
  const Contraction *contraction =
      state->is_pivot ? NULL : contraction_of(surveyor->setting, survey->nest, state->node);
  AxisSet along = survey->sites.items[level->site].binds;
  Item item = {.kind = ITEM_REDUCE,
               .axes = along,
               .along = along,
               .depth = along,
               .work.arithmetic = state->node->kind == KIND_BOOL ? 0.1 : 1,
               .is_pivot = state->is_pivot,
               .is_repaired = state->repair != NULL,
               .reduction = state->node,
               .contraction = contraction};
  int operands[2] = {-1, -1};
  for (int side = 0; side < 2 && contraction; side++) {
    Expr *value = contraction->sides[side], *read = plain_read(value);
    // A dot's operand is rounded anyway.
    bool is_rounded = value->op == OP_CAST && value->type == contraction->types[side];
    operands[side] = visit(surveyor, level, read ? read : is_rounded ? value->operands[0] : value);
    item.own[side] = set_of(survey, contraction->own[side]);
    item.depth &= set_of(survey, value->free);
    item.is_computed[side] = !read || contraction->is_scaled[side] || type_is_packed(read->tensor->type);
    item.batch = set_of(survey, contraction->batch);
  }
  if (!contraction)
    visit(surveyor, level, reduce_term(state->node));
  int number = add_item(surveyor, level, state->node, item);
  for (int side = 0; side < 2 && contraction; side++)
    if (!item.is_computed[side] && operands[side] >= 0 && survey->items.items[operands[side]].operand_of < 0)
      survey->items.items[operands[side]].operand_of = number;
  Item repair = {ITEM_ARITHMETIC,
                 level->site,
                 set_of(survey, state->node->free),
                 survey->items.items[number].uses,
                 true,
                 along,
                 .work.arithmetic = 1,
                 .operand_of = -1,
                 .along = along};
  if (state->repair)
    PUSH(surveyor->context, survey->items, repair);
}

static void visit_selection(Surveyor *surveyor, Level *level, Expr *selection) {
  Survey *survey = surveyor->survey;
  visit(surveyor, level, selection_order(selection));
  visit(surveyor, level, selection_result(selection));
  EACH (other, survey->items)
    if (other->kind == ITEM_SELECT && other->site == level->site &&
        are_found_together(other->reduction, selection))
      return;
  int moved_bits = 0;
  EACH (sibling, selections_together(surveyor->context, survey->indices->nodes, selection))
    moved_bits += type_bits(counted_type(surveyor->setting, selection_result(*sibling)));
  AxisSet along = survey->sites.items[level->site].binds;
  add_item(surveyor, level, selection,
           (Item){ITEM_SELECT, .axes = along, .along = along, .reduction = selection,
                  .ranks = set_of(survey, selection_rank(selection)->free),
                  .key_bits = key_bits_of(surveyor->setting, selection),
                  .bins = counted_bins(surveyor->setting, selection), .moved_bits = moved_bits});
}

static void visit_fold(Surveyor *surveyor, Level *outer, const Fold *fold) {
  Level level = {outer, add_site(surveyor, outer, fold), fold->indices, {0}};
  Exprs roots = {0};
  EACH (state, fold->states) {
    table_set(surveyor->context, &level_of(outer, state->node)->visited, state->node, state->node);
    PUSH(surveyor->context, roots, reduce_term(state->node));
  }
  PUSH(surveyor->context, roots, fold->condition);
  visit_folds(surveyor, &level, roots);
  visit(surveyor, &level, fold->condition);
  EACH (state, fold->states)
    if (is_selection(state->node))
      visit_selection(surveyor, &level, state->node);
    else
      visit_state(surveyor, &level, state);
}

static void describe_axes(const Setting *setting, Survey *survey) {
  const Indices *indices = survey->indices;
  survey->count = indices->all.count;
  for (int axis = 0; axis < survey->count; axis++) {
    Expr *extent = indices->all.items[axis]->symbol->extent;
    survey->extents[axis] = (double)larger(typical_value(setting->context, setting->typical, extent), 1);
    survey->is_constant[axis] = extent->op == OP_CONSTANT;
  }
  survey->written = set_of(survey, indices->written);
  survey->reduced = set_of(survey, indices->reduced);
  survey->scanned = set_of(survey, indices->scanned);
  survey->inside = set_of(survey, indices->inside);
  survey->whole = set_of(survey, indices->whole);
  survey->single = set_of(survey, indices->single);
  survey->held = set_of(survey, indices->held);
  survey->carried =
      survey->nest->carried ? set_of(survey, exprs_of(setting->context, survey->nest->carried)) : 0;
  survey->windowed = set_of(survey, indices->windowed);
  survey->uneven = exprs_find(indices->all, indices->uneven);
  EACH (loop, indices->shared_loops)
    PUSH(setting->context, survey->shared_loops,
         (SharedAxes){set_of(survey, loop->indices), set_of(survey, loop->uses)});
}

static void describe_window(const Setting *setting, Survey *survey, const Write *write) {
  int fixed = 0;
  for (; fixed + 1 < write->subscripts.count && expr_is_index(write->subscripts.items[fixed]); fixed++)
    survey->scatter_rows |= set_of(survey, write->subscripts.items[fixed]->free);
  survey->scatter_window = 1;
  for (int axis = fixed; axis < write->subscripts.count; axis++)
    survey->scatter_window *= (double)larger(
        typical_value(setting->context, setting->typical, write->tensor->shape.items[axis]), 1);
}

Survey *survey_nest(const Setting *setting, const Nest *nest) {
  Context *context = setting->context;
  Survey *survey = NEW(context, Survey);
  *survey = (Survey){.nest = nest, .indices = indices_of(setting, nest)};
  if (survey->indices->all.count > MOST_AXES)
    return NULL;
  describe_axes(setting, survey);
  PUSH(context, survey->sites, (Site){.parent = -1});
  Surveyor surveyor = {setting, context, survey, {0}};
  Level root = {0};
  Exprs roots = {0};
  EACH (write, nest->writes) {
    PUSH(context, roots, write->value);
    PUSH(context, roots, write->condition);
    PUSH_ALL(context, roots, write->subscripts);
  }
  visit_folds(&surveyor, &root, roots);
  EACH (value, roots)
    visit(&surveyor, &root, *value);
  EACH (write, nest->writes)
    if (write->tensor->is_held)
      PUSH(context, survey->states, set_of(survey, write->indices));
    else
      add_access(&surveyor, &root, expr_read(context, write->tensor, write->subscripts.items), ITEM_WRITE,
                 set_of(survey, write->adds ? write->indices : write->value->free));
  survey->hoists &= ~(survey->held | survey->carried);
  survey->table_bytes = shared_table_bytes(context, survey->indices->nodes, setting->program->float_type);
  EACH (write, nest->writes)
    survey->guarded |= write->tensor->is_updated ? set_of(survey, write->condition->free) : 0;
  survey->scatter = LAST(nest->writes).adds ? &LAST(survey->items) : NULL;
  if (survey->scatter)
    describe_window(setting, survey, &LAST(nest->writes));
  return survey->sites.count <= MOST_SITES ? survey : NULL;
}

int axis_named(const Survey *survey, const char *name) {
  for (int axis = 0; axis < survey->count; axis++)
    if (strcmp(survey->indices->all.items[axis]->symbol->name, name) == 0)
      return axis;
  return -1;
}

int pinned_axis(Context *context, const Survey *survey, const char *name, Place place) {
  int axis = axis_named(survey, name);
  if (axis >= 0)
    return axis;
  Text names = {.context = context};
  EACH (index, survey->indices->all)
    text_print(&names, "%s%s", names.length ? ", " : "", (*index)->symbol->name);
  fail(context, place, "this kernel has no index '%s'; it has %s", name,
       names.length ? text_string(&names) : "none");
}

bool has_sliding_range(const Survey *survey) {
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->moving_bounds > 1)
        return true;
  return false;
}

// All the points of a tile now start their ranges together.
void inherit_lengths(Survey *offset, const Survey *original) {
  double length = 1;
  EACH (site, original->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && range->moving_bounds > 1)
        length = fmax(length, range->share * original->extents[range->axis]);
  offset->segment_length = length;
  EACH (site, offset->sites)
    EACH (range, site->ranges)
      if (range->is_loaded) {
        offset->ragged |= range->moves;
        *range =
            (Reach){range->axis, fmin(length / offset->extents[range->axis], 1), 0, 1, .is_loaded = true};
      }
}

void expect_group_tiles(Survey *survey, GroupTiles tiles) {
  int tile = exprs_find(survey->indices->all, tiles.tile),
      group = exprs_find(survey->indices->all, tiles.group);
  if (tile < 0 || group < 0)
    return;
  survey->group_tiles = axis_bit(tile);
  survey->groups = axis_bit(group);
  survey->tiles_of_group = fmax(tiles.each, 1);
  survey->extents[tile] = ceil(tiles.each * survey->extents[group]);
  survey->single |= survey->group_tiles | survey->groups;
  survey->hoists &= ~survey->group_tiles;
  survey->whole |= set_of(survey, (Exprs){&tiles.row, 1, 1});
  EACH (site, survey->sites) {
    site->is_irregular = site->tested;
    EACH (range, site->ranges) {
      if (range->axis == group)
        *range = (Reach){group, 1 / survey->extents[group], .moves = survey->group_tiles};
      site->is_irregular |= range->is_loaded;
    }
  }
  EACH (item, survey->items)
    if (item->gathered == survey->group_tiles) {
      item->axes &= item->axes & survey->groups ? ~survey->group_tiles : item->axes;
      item->gathered = 0;
      item->is_gather = false;
    }
}

void limit_lengths(Survey *survey, double length) {
  survey->segment_length = fmin(survey->segment_length, length);
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded)
        range->share = fmin(range->share, length / survey->extents[range->axis]);
}
