// Cuts the rows of a result into tiles that each lie in one group, where offsets divide the rows among groups
// that have operands of their own:
//
//   Y[m, n] = sum[e if Start[e] <= m < Start[e + 1]] sum[k] X[m, k] * W[e, n, k]
//
// A tile of neighbouring rows would take the dots of every group that it meets. So the rows are cut at every
// offset into runs, whose rows all belong to the same groups, and each run into tiles. With Start = [0, 200,
// 200, 230], 230 rows and tiles of 128:
//
//   tile        0     1     2     3, 4, ...
//   first row   0     128   200
//   rows        128   72    30    0
//   groups      0     0     2
//
// An empty group has no tile, and a long one has many. Offsets that overlap or fall only give a run several
// groups, or none.
#include "passes/forms/forms.h"
#include "passes/machine/machine.h"
#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

#include <math.h>
#include <string.h>

// A tile size is tried if its dots come this close to those of the best one.
#define CLOSE_WORK 1.1
// A tile takes as long for its operands, its start and its end as for the dots of so many more rows.
#define ROWS_OF_OVERHEAD 64
// Plain tiles take up to twice as long as the model says, since it expects them all to share their operands.
#define PLAIN_MARGIN 0.8
// Of the loads from the table, which nothing hides.
#define TILE_US 0.7

typedef struct {
  const Setting *setting;
  Context *context;
  const Nest *nest;
  Expr *row, *group;
  Exprs batch;                      // the other written indices that the offsets are read at
  Exprs bounds;                     // the conjuncts that bound the row
  Exprs edges;                      // for each of those, the first row past that bound or within it
  Exprs names;                      // indices whose names are taken
  Expr *cut;                        // an index over 0 and all the edges
  Nest *runs;                       // for each cut, the run that starts there
  Expr *first, *end, *low, *groups; // reads of its rows, and of so many groups from `low` that may hold them
} Ragger;

static Expr *number(const Ragger *ragger, int64_t value) {
  return expr_integer(ragger->context, value);
}

static Expr *new_index(Ragger *ragger, const char *name, Expr *extent) {
  Context *context = ragger->context;
  PUSH(context, ragger->names, expr_index(context, unused_name(context, ragger->names, name), extent));
  return LAST(ragger->names);
}

// ---- Finding the groups

static bool all_writes_list(const Nest *nest, Exprs indices) {
  EACH (write, nest->writes)
    if (!exprs_within(indices, write->indices))
      return false;
  return true;
}

// Whether the group picks one side of a contraction, and the rows run along the other. The side has a depth
// and columns besides, or else the groups are just those.
static bool parts_a_contraction(const Survey *survey, const Expr *row, const Expr *group) {
  AxisSet others = ~axis_bit(exprs_find(survey->indices->all, group));
  EACH (item, survey->items)
    for (int side = 0; item->contraction && side < 2; side++)
      if (CONTAINS(item->contraction->own[side], row) && expr_uses(item->contraction->sides[!side], group) &&
          item->depth & others && item->own[!side] & others)
        return true;
  return false;
}

static void note_bound(Ragger *ragger, Expr *conjunct) {
  Context *context = ragger->context;
  Expr *test = solvable_inequality(context, ragger->setting->memory->facts, conjunct);
  Limits limits = {0};
  if (!test || !expr_uses(test, ragger->group) || !expr_holds(test, OP_READ) || expr_holds(test, OP_REDUCE) ||
      !limits_add(context, &limits, ragger->row, test))
    return;
  Expr *edge = limits.lows.count ? limits.lows.items[0] : limits.highs.items[0];
  Exprs batch = exprs_without(context, exprs_without(context, edge->free, ragger->group), ragger->nest->step);
  if (!all_writes_list(ragger->nest, batch))
    return;
  exprs_add_all(context, &ragger->batch, batch);
  PUSH(context, ragger->bounds, conjunct);
  PUSH(context, ragger->edges, expr_clamp(context, edge, number(ragger, 0), ragger->row->symbol->extent));
}

static bool find_groups(Ragger *ragger, const Survey *survey) {
  Context *context = ragger->context;
  const Indices *indices = survey->indices;
  EACH (reduction, exprs_with_op(context, indices->nodes, OP_REDUCE))
    EACH (group, exprs_common(context, reduce_indices(*reduction), reduce_condition(*reduction)->free))
      EACH (row, exprs_common(context, indices->written, reduce_condition(*reduction)->free)) {
        if (CONTAINS(indices->inside, *row) || CONTAINS(indices->reduced, *row) ||
            !parts_a_contraction(survey, *row, *group) ||
            has_axis(survey->queries, exprs_find(indices->all, *group)))
          continue;
        ragger->row = *row;
        ragger->group = *group;
        EACH (conjunct, expr_conjuncts(context, reduce_condition(*reduction)))
          note_bound(ragger, *conjunct);
        if (ragger->bounds.count)
          return true;
      }
  return false;
}

// ---- Runs

static Expr *edge_of(const Ragger *ragger, Expr *edge, Expr *group) {
  return expr_replace(ragger->context, edge, ragger->group, group);
}

// Where each group ends at the next one's start, that start alone has all the cuts. Else NULL.
static Expr *common_edge(const Ragger *ragger) {
  Expr *next = expr_add(ragger->context, ragger->group, number(ragger, 1));
  for (int side = 0; side < 2 && ragger->edges.count == 2; side++)
    if (edge_of(ragger, ragger->edges.items[side], next) == ragger->edges.items[!side])
      return ragger->edges.items[side];
  return NULL;
}

static Expr *count_cuts(const Ragger *ragger) {
  Context *context = ragger->context;
  Expr *groups = ragger->group->symbol->extent;
  return common_edge(ragger)
             ? expr_add(context, groups, number(ragger, 2))
             : expr_add(context, expr_multiply(context, groups, number(ragger, ragger->edges.count)),
                        number(ragger, 1));
}

// Row 0 is the first cut, and then come the edges of each group in turn.
static Expr *row_of_cut(const Ragger *ragger, Expr *cut) {
  Context *context = ragger->context;
  Exprs edges = common_edge(ragger) ? exprs_of(context, common_edge(ragger)) : ragger->edges;
  Expr *position = expr_subtract(context, cut, number(ragger, 1)), *count = number(ragger, edges.count);
  Expr *group = expr_binary(context, OP_FLOOR_DIVIDE, position, count),
       *which = expr_binary(context, OP_MODULO, position, count),
       *row = edge_of(ragger, edges.items[0], group);
  for (int i = 1; i < edges.count; i++)
    row = expr_select(context, expr_equal(context, which, number(ragger, i)),
                      edge_of(ragger, edges.items[i], group), row);
  return expr_select(context, expr_less(context, position, number(ragger, 0)), number(ragger, 0), row);
}

static Expr *reduce_over(const Ragger *ragger, Reducer reducer, Expr *index, Expr *condition, Expr *term) {
  return expr_reduce(ragger->context, reducer, exprs_of(ragger->context, index), condition, term);
}

// Adds a write of a number from 0 up to `most` to the nest, which may be NULL. Returns the read of it.
static Expr *store_number(const Ragger *ragger, Nest **nest, const char *word, Expr *index, Expr *value,
                          Expr *most) {
  Context *context = ragger->context;
  const Write *like = ragger->nest->writes.items;
  bool is_short = range_of(context, ragger->setting->memory->facts, most).high <= INT32_MAX;
  Write write = write_intermediate(context, format_string(context, "%s.%s", like->tensor->name, word),
                                   is_short ? TYPE_I32 : TYPE_I64,
                                   exprs_joined(context, ragger->batch, exprs_of(context, index)),
                                   expr_clamp(context, value, number(ragger, 0), most), like->place);
  if (*nest)
    PUSH(context, (*nest)->writes, write);
  else
    *nest = nest_of(context, write);
  (*nest)->step = ragger->nest->step;
  return expr_clamp(context, read_of_write(context, &write), number(ragger, 0), most);
}

// The cuts are few, so each is compared with all. Of equal ones, the last starts the run.
static void find_runs(Ragger *ragger) {
  Context *context = ragger->context;
  Expr *cut = ragger->cut = new_index(ragger, "cut", count_cuts(ragger)), *group = ragger->group;
  Expr *other = new_index(ragger, "other", cut->symbol->extent), *rows = ragger->row->symbol->extent;
  Expr *first = row_of_cut(ragger, cut), *next = row_of_cut(ragger, other);
  Expr *follows =
      expr_or(context, expr_less(context, first, next),
              expr_and(context, expr_equal(context, first, next), expr_less(context, cut, other)));
  Expr *holds = expr_replace(context, expr_conjunction(context, ragger->bounds), ragger->row, first);
  Expr *always = expr_bool(context, true), *groups = group->symbol->extent;
  Expr *end = reduce_over(ragger, REDUCE_MIN, other, always, expr_select(context, follows, next, rows));
  Expr *low = reduce_over(ragger, REDUCE_MIN, group, always, expr_select(context, holds, group, groups));
  Expr *high = reduce_over(
      ragger, REDUCE_MAX, group, always,
      expr_select(context, holds, expr_add(context, group, number(ragger, 1)), number(ragger, 0)));
  ragger->first = store_number(ragger, &ragger->runs, "run_first", cut, first, rows);
  ragger->end = store_number(ragger, &ragger->runs, "run_end", cut, end, rows);
  ragger->low = store_number(ragger, &ragger->runs, "run_group", cut, low, groups);
  ragger->groups =
      store_number(ragger, &ragger->runs, "run_groups", cut, expr_subtract(context, high, low), groups);
}

// ---- Tiles

typedef struct {
  const Ragger *ragger;
  Nests helpers;
  Expr *tile, *offset;               // the indices that take the row's place
  Expr *step;                        // the index that takes the group's place
  Expr *first, *rows, *low, *groups; // reads of a tile's first row and first group, and of how many it has
} RaggedTiles;

static Expr *tiles_of_run(const Ragger *ragger, Expr *size) {
  return expr_ceil_divide(ragger->context, expr_subtract(ragger->context, ragger->end, ragger->first), size);
}

static Expr *tiles_before_run(Ragger *ragger, RaggedTiles *tiles, Expr *size) {
  Context *context = ragger->context;
  Expr *cut = ragger->cut, *other = new_index(ragger, "other", cut->symbol->extent);
  Expr *before = reduce_over(ragger, REDUCE_SUM, other, expr_less(context, other, cut),
                             expr_replace(context, tiles_of_run(ragger, size), cut, other));
  PUSH(context, tiles->helpers, NULL);
  return store_number(ragger, &LAST(tiles->helpers), "run_tile", cut, before, tiles->tile->symbol->extent);
}

static Expr *of_its_run(const Ragger *ragger, Expr *is_its_run, Expr *value) {
  Context *context = ragger->context;
  value = expr_clamp(context, value, number(ragger, 0),
                     expr_add(context, ragger->row->symbol->extent, ragger->cut->symbol->extent));
  return reduce_over(ragger, REDUCE_MAX, ragger->cut, expr_bool(context, true),
                     expr_select(context, is_its_run, value, number(ragger, 0)));
}

// Each tile looks for its run. Those that are left over come last, and have no rows.
static RaggedTiles list_tiles(Ragger *ragger, int rows_of_tile) {
  Context *context = ragger->context;
  Expr *size = number(ragger, rows_of_tile), *cut = ragger->cut, *rows = ragger->row->symbol->extent;
  Expr *most = expr_add(context, expr_binary(context, OP_FLOOR_DIVIDE, rows, size), cut->symbol->extent);
  RaggedTiles tiles = {
      ragger, .tile = new_index(ragger, format_string(context, "%s_tile", ragger->row->symbol->name), most),
      .offset = expr_index(context, ragger->row->symbol->name, size),
      .step = expr_symbol(context, *ragger->group->symbol)};
  PUSH(context, tiles.helpers, ragger->runs);
  Expr *within = expr_subtract(context, tiles.tile, tiles_before_run(ragger, &tiles, size));
  Expr *is_its_run = inside_axis(context, within, tiles_of_run(ragger, size));
  Expr *run = expr_subtract(
      context, of_its_run(ragger, is_its_run, expr_add(context, cut, number(ragger, 1))), number(ragger, 1));
  Expr *first = expr_add(context, expr_replace(context, ragger->first, cut, run),
                         expr_multiply(context, of_its_run(ragger, is_its_run, within), size));
  Expr *groups = ragger->group->symbol->extent, *tile = tiles.tile;
  Nest *table = NULL;
  tiles.first = store_number(ragger, &table, "tile_first", tile, first, rows);
  tiles.rows =
      store_number(ragger, &table, "tile_rows", tile,
                   expr_subtract(context, expr_replace(context, ragger->end, cut, run), first), size);
  tiles.low =
      store_number(ragger, &table, "tile_group", tile, expr_replace(context, ragger->low, cut, run), groups);
  tiles.groups = store_number(ragger, &table, "tile_groups", tile,
                              expr_replace(context, ragger->groups, cut, run), groups);
  PUSH(context, tiles.helpers, table);
  return tiles;
}

// ---- The nest

// The condition is the same for all the rows of a tile now, so an inner sum needs no registers of its own.
static Expr *sum_over_groups(Context *context, Exprs indices, Expr *condition, Expr *term) {
  bool adds_to_sum = (term->op == OP_ADD || term->op == OP_SUBTRACT) &&
                     expr_holds(term->operands[0], OP_REDUCE) != expr_holds(term->operands[1], OP_REDUCE);
  if (adds_to_sum)
    return expr_binary(context, term->op, sum_over_groups(context, indices, condition, term->operands[0]),
                       sum_over_groups(context, indices, condition, term->operands[1]));
  if (!is_reduction(term, REDUCE_SUM) || have_common_index(reduce_indices(term), indices) ||
      expr_uses_any(condition, reduce_indices(term)))
    return expr_reduce(context, REDUCE_SUM, indices, condition, term);
  return expr_reduce(context, REDUCE_SUM, exprs_joined(context, indices, reduce_indices(term)),
                     expr_and(context, condition, reduce_condition(term)), reduce_term(term));
}

static Expr *within_tile(Context *context, Expr *e, void *state) {
  const RaggedTiles *tiles = state;
  const Ragger *ragger = tiles->ragger;
  if (e->op != OP_REDUCE || !CONTAINS(reduce_indices(e), ragger->group) ||
      !exprs_within(ragger->bounds, expr_conjuncts(context, reduce_condition(e))))
    return e;
  Expr *group = expr_add(context, tiles->low, tiles->step);
  Expr *holds = expr_replace(context, expr_conjunction(context, ragger->bounds), ragger->row, tiles->first);
  Expr *condition =
      expr_and(context, holds, expr_without_conjuncts(context, reduce_condition(e), ragger->bounds));
  condition = expr_and(context, expr_less(context, tiles->step, tiles->groups),
                       expr_replace(context, condition, ragger->group, group));
  Exprs indices = exprs_replace(context, reduce_indices(e), ragger->group, tiles->step);
  Expr *term = expr_replace(context, reduce_term(e), ragger->group, group);
  return is_reduction(e, REDUCE_SUM) ? sum_over_groups(context, indices, condition, term)
                                     : expr_reduce(context, e->reducer, indices, condition, term);
}

static Nest *ragged_nest(RaggedTiles *tiles) {
  const Ragger *ragger = tiles->ragger;
  Context *context = ragger->context;
  Nest *nest = nest_substitute(context, nest_rewrite(context, ragger->nest, within_tile, tiles),
                               exprs_of(context, ragger->row),
                               exprs_of(context, expr_add(context, tiles->first, tiles->offset)));
  for (int i = 0; i < nest->writes.count; i++) {
    Write *write = &nest->writes.items[i];
    write->is_once |= expr_is_true(write->condition) && !write->adds &&
                      same_exprs(write->indices, ragger->nest->writes.items[i].subscripts);
    write->indices = exprs_joined(context, exprs_of(context, tiles->tile),
                                  exprs_replace(context, write->indices, ragger->row, tiles->offset));
    write->condition = expr_and(context, expr_less(context, tiles->offset, tiles->rows), write->condition);
  }
  return nest;
}

// For each group, if their lengths are spread evenly from half the mean to one and a half times that.
static double expected_tiles(const Ragger *ragger, int rows_of_tile) {
  enum { SAMPLES = 16 };
  double mean = (double)typical_length(ragger->setting, ragger->row) /
                fmax((double)typical_length(ragger->setting, ragger->group), 1),
         tiles = 0;
  for (int i = 0; i < SAMPLES; i++)
    tiles += ceil(mean * (0.5 + (i + 0.5) / SAMPLES) / rows_of_tile) / SAMPLES;
  return tiles * (1 - exp(-mean));
}

// In rows. A group of warps skips its dots where it has none.
static double expected_work(const Ragger *ragger, int rows_of_tile) {
  int unit = (int)smaller(rows_of_tile, WGMMA_ROWS);
  return expected_tiles(ragger, unit) * unit + expected_tiles(ragger, rows_of_tile) * ROWS_OF_OVERHEAD;
}

// The table's numbers and the masks take registers that the model does not count, and a spill stalls every
// dot. Nor does it know that no operand of a group is in the cache yet, which takes a third stage to hide.
static double unmodelled_us(const Formed *formed, const Geometry *geometry, double us) {
  enum { MOST_SUMS = 160, FEWEST_STAGES = 3 };
  (void)formed;
  double sums = 0, stage_bytes = 0;
  EACH (item, geometry->survey->items) {
    sums += is_dot(geometry, item) ? tile_points(geometry, item->axes & ~item->along) : 0;
    if (item->kind == ITEM_READ && item->operand_of >= 0 && !item->has_twin)
      stage_bytes += tile_points(geometry, item->axes) * type_bits(item->tensor->type) / 8;
  }
  bool is_short_of_stages =
      FEWEST_STAGES * stage_bytes > shared_budget(geometry->setting->target, geometry->with.resident);
  double ends_us =
      TILE_US * geometry->tiles / geometry->setting->target->card.processors / geometry->with.resident;
  return ends_us + (sums > MOST_SUMS * geometry->with.warps * WARP_SIZE ? us : 0) +
         (is_short_of_stages ? us / 10 : 0);
}

static void add_tiles_of(Ragger ragger, int rows_of_tile, const Formed *from, FormedList *list) {
  Context *context = ragger.context;
  ragger.names = exprs_joined(context, ragger.names, (Exprs){0});
  RaggedTiles tiles = list_tiles(&ragger, rows_of_tile);
  double each = expected_tiles(&ragger, rows_of_tile);
  Formed expecting = *from;
  expecting.groups = (GroupTiles){tiles.tile, tiles.offset, tiles.step, each};
  expecting.risk_us = unmodelled_us;
  expecting.kernels.uses = uses_with(context, from->kernels.uses, (FormUse){"ragged", .number = 1});
  expecting.kernels.before = nests_joined(context, from->kernels.before, tiles.helpers);
  Nest *nest = ragged_nest(&tiles);
  // Another reduction over the groups keeps their name.
  if (CONTAINS(nest_indices(context, nest), ragger.group))
    tiles.step->symbol->name = unused_name(context, ragger.names, tiles.step->symbol->name);
  add_formed(ragger.setting, list, &expecting, nest);
}

static int pinned_rows(const FormRequest *request, const Expr *row) {
  for (int i = 0; request->pins && i < request->pins->tilings.count; i++)
    if (strcmp(request->pins->tilings.items[i].index, row->symbol->name) == 0)
      return request->pins->tilings.items[i].size;
  return 0;
}

void ragged_form(const FormRequest *request, const Formed *from, FormedList *list) {
  static const int sizes[] = {8, 16, 32, 64, 128};
  const Setting *setting = request->setting;
  Ragger ragger = {setting, setting->context, from->kernels.nest, .names = from->survey->indices->all};
  if (setting->is_helper || (request->pins && !request->is_asked) || !setting->target->mask_skipping ||
      !find_groups(&ragger, from->survey))
    return;
  ragger.names = exprs_joined(setting->context, ragger.names, (Exprs){0});
  find_runs(&ragger);
  if (!request->is_asked) {
    PUSH(setting->context, *list, *from);
    LAST(*list).margin += PLAIN_MARGIN;
  }
  if (pinned_rows(request, ragger.row)) {
    add_tiles_of(ragger, pinned_rows(request, ragger.row), from, list);
    return;
  }
  // The variant that assumes nothing has wide addresses, which leave no registers for large tiles.
  int count = COUNT_OF(sizes) - (setting->memory->assumes_layout ? 0 : 1);
  double least = INFINITY;
  for (int i = 0; i < count; i++)
    least = fmin(least, expected_work(&ragger, sizes[i]));
  for (int i = 0; i < count; i++)
    if (expected_work(&ragger, sizes[i]) <= (setting->memory->assumes_layout ? CLOSE_WORK : 1) * least)
      add_tiles_of(ragger, sizes[i], from, list);
}
