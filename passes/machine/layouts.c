// A layout is a function of a set of axes: the projection of the first anchor that covers them. The anchors
// are the layouts that dots dictate, then coalesced ones for the remaining sets, the largest first.
#include "ir/tile/selection.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

// Beyond this a thread's share is far past its registers, and compiling it would take minutes.
#define MOST_VALUES 1024

typedef struct {
  Context *context;
  Kernel *kernel;
  int warps;
  Exprs serial, scanned;
  VECTOR(Layout *) anchors;
} Assigner;

static Layout *blocked(const Assigner *assigner, Exprs axes, int warps) {
  Spread *spreads = NEW_ARRAY(assigner->context, Spread, axes.count + 1);
  for (int i = 0; i < axes.count; i++)
    spreads[i] = (Spread){.size = axis_size(axes.items[i]),
                          .is_serial = exprs_find(assigner->serial, axes.items[i]) >= 0,
                          .is_scanned = exprs_find(assigner->scanned, axes.items[i]) >= 0,
                          .is_windowed = exprs_find(assigner->kernel->windowed, axes.items[i]) >= 0};
  int64_t each = larger(axes_size(axes) / (warps * WARP_SIZE), 1);
  spread_threads(spreads, axes.count, warps, (int)smaller(assigner->kernel->schedule->with.vector, each));
  return layout_blocked(assigner->context, axes, spreads);
}

static Layout *layout_for(Assigner *assigner, Exprs axes) {
  EACH (anchor, assigner->anchors)
    if (layout_covers(*anchor, axes))
      return layout_project(assigner->context, *anchor, axes);
  PUSH(assigner->context, assigner->anchors, blocked(assigner, axes, assigner->warps));
  return LAST(assigner->anchors);
}

static bool computes(const Statement *s) {
  return s->kind == STATEMENT_ASSIGN || s->kind == STATEMENT_REDUCE || s->kind == STATEMENT_SCAN ||
         s->kind == STATEMENT_STORE || is_selecting(s);
}

static bool follows_anchors(const Statement *s) {
  return computes(s) && !(s->target && s->target->is_control) && !copied_read(s);
}

// Lanes hold consecutive points, and so does each warp. NULL if the axis does not divide so.
static Layout *striped(const Assigner *assigner, Expr *axis) {
  Layout *layout = NEW(assigner->context, Layout);
  Dealer dealer = {assigner->context, layout, exprs_of(assigner->context, axis), 0, 0};
  int each = axis_size(axis) / WARP_SIZE / assigner->warps;
  return each * WARP_SIZE * assigner->warps == axis_size(axis) &&
                 deal_next(&dealer, HOLDER_LANE, WARP_SIZE) && deal_next(&dealer, HOLDER_REGISTER, each) &&
                 deal_next(&dealer, HOLDER_WARP, assigner->warps)
             ? layout
             : NULL;
}

// A counting sort needs its terms striped. So does a scatter of its results, whose neighbours stay together.
static bool anchor_counting_sorts(Assigner *assigner, Block statements) {
  EACH (s, statements) {
    if ((*s)->kind != STATEMENT_COUNTING_SORT)
      continue;
    (*s)->layout = striped(assigner, (*s)->counting_sort.along);
    if (!(*s)->layout)
      return false;
    PUSH(assigner->context, assigner->anchors, (*s)->layout);
    PUSH(assigner->context, assigner->anchors, striped(assigner, (*s)->target->axes.items[0]));
  }
  return true;
}

// A tile that is read at other points than its own lies in shared memory.
static void share_looked_up(const Assigner *assigner, Block statements) {
  EACH (s, statements)
    EACH (read, statement_reads(assigner->context, *s)) {
      Tile *tile = tile_read_by(*read);
      if (tile && *read != tile->read && !tile->shared)
        tile->shared = rows_along(assigner->context, tile->axes, tile->tensor.type);
    }
}

static void find_anchors(Assigner *assigner, Block statements) {
  Context *context = assigner->context;
  EACH (s, statements) {
    if ((*s)->kind == STATEMENT_DOT)
      PUSH(context, assigner->anchors, (*s)->layout);
    if ((*s)->kind == STATEMENT_SCAN) {
      exprs_add_once(context, &assigner->serial, (*s)->scan.axis);
      exprs_add_once(context, &assigner->scanned, (*s)->scan.axis);
    }
    if ((*s)->kind == STATEMENT_REDUCE && !(*s)->target->is_control)
      exprs_add_all(context, &assigner->serial, (*s)->reduce.axes);
    if ((*s)->kind == STATEMENT_SORT && (*s)->select.along)
      exprs_add_once(context, &assigner->serial, (*s)->select.along);
  }
  EACH (tile, assigner->kernel->tiles)
    if ((*tile)->packed)
      PUSH(context, assigner->anchors, (*tile)->layout);
  for (int rank = assigner->kernel->axes.count; rank > 0; rank--)
    EACH (s, statements)
      if (follows_anchors(*s) && statement_axes(context, assigner->kernel, *s).count == rank)
        layout_for(assigner, statement_axes(context, assigner->kernel, *s));
}

// Reductions and scans dictate the layouts of their results.
static void lay_out_results(Assigner *assigner, Block statements) {
  Context *context = assigner->context;
  Table reductions = {0};
  EACH (statement, statements) {
    Statement *s = *statement;
    if (s->kind == STATEMENT_JOIN)
      s->layout = table_get(&reductions, s->target);
    if (s->kind != STATEMENT_REDUCE && s->kind != STATEMENT_SCAN)
      continue;
    Exprs axes = statement_axes(context, assigner->kernel, s);
    bool after_dots = s->kind == STATEMENT_SCAN && block_holds(assigner->kernel->body, STATEMENT_DOT);
    s->layout = s->target->is_control ? blocked(assigner, axes, 1)
                : after_dots          ? blocked(assigner, axes, assigner->warps)
                                      : layout_for(assigner, axes);
    s->target->layout = layout_project(context, s->layout, s->target->axes);
    table_set(context, &reductions, s->target, s->layout);
    if (s->kind == STATEMENT_SCAN)
      s->scan.carry->layout = layout_project(context, s->layout, s->scan.carry->axes);
  }
}

// Until its join, each thread holds its own share of a deferred reduction. Shares cannot change layout, so
// whatever is computed from them takes theirs, and holds shares too. False if it cannot.
static bool lay_out_shares(Assigner *assigner, Block statements) {
  Context *context = assigner->context;
  Table holders = {0};
  EACH (s, statements)
    if ((*s)->kind == STATEMENT_JOIN)
      table_set(context, &holders, (*s)->target, *s);
  EACH (statement, statements) {
    Statement *s = *statement;
    if (s->kind == STATEMENT_JOIN)
      table_set(context, &holders, s->target, NULL);
    Exprs reads = s->kind == STATEMENT_ASSIGN ? statement_reads(context, s) : (Exprs){0};
    EACH (read, reads) {
      const Tile *tile = tile_read_by(*read);
      if (!tile || !table_get(&holders, tile))
        continue;
      s->target->layout = s->target->layout ? s->target->layout : tile->layout;
      if (s->target->axes.count != tile->axes.count ||
          !layouts_agree(tile->layout, s->target->layout, tile->axes))
        return false;
      table_set(context, &holders, s->target, s);
    }
  }
  return true;
}

static Layout *statement_layout(Assigner *assigner, const Statement *s) {
  if (s->target && s->target->layout)
    return s->target->layout;
  if (copied_read(s))
    return coalesced_layout(assigner->context, assigner->kernel, copied_read(s), s->target->axes,
                            assigner->warps);
  return layout_for(assigner, statement_axes(assigner->context, assigner->kernel, s));
}

static int thread_run(const Layout *layout) {
  const Digit *first = layout->digits.items;
  return layout->digits.count && first->holder == HOLDER_REGISTER ? first->size : 1;
}

// Writes a read to shared memory along `axis`, and has the statement take it from there.
static void pass_through_shared(Assigner *assigner, Statement *s, Expr *read, Expr *axis) {
  Context *context = assigner->context;
  Tile *tile = transposed_tile(context, assigner->kernel, free_axes(context, assigner->kernel, read), axis,
                               type_of_whole_bytes(read->tensor->type), thread_run(s->layout));
  statement_replace(context, s, read, tile->read);
  Statement copy = {STATEMENT_ASSIGN, .place = s->place, .target = tile, .assign.value = read};
  copy.layout = tile_read_by(read) ? tile_read_by(read)->layout : statement_layout(assigner, &copy);
  insert_beside(context, &assigner->kernel->body, s, false, copy);
}

// Whether the statement's layout would take only part of each sector of a read that could take them whole.
static bool wastes_sectors(Assigner *assigner, const Statement *s, Expr *read) {
  Expr *axis = contiguous_axis(assigner->kernel, read);
  int bits = type_bits(read->tensor->type);
  if (!axis || type_is_packed(read->tensor->type) ||
      free_axes(assigner->context, assigner->kernel, read).count < 2 ||
      reads_tiles(assigner->context, read) || axis_size(axis) * bits < 8 * SECTOR_BYTES ||
      exprs_find(assigner->kernel->windowed, axis) >= 0)
    return false;
  // A thread that holds a run but cannot load it at once finds it again in the cache.
  int run = 1;
  EACH (digit, s->layout->digits)
    if (digit->axis == axis && digit->stride == run && digit->holder != HOLDER_WARP)
      run *= digit->size;
  bool is_crosswise = axis != s->layout->digits.items[0].axis &&
                      !block_holds(assigner->kernel->body, STATEMENT_DOT) &&
                      layout_ways(s->layout, HOLDER_REGISTER, axis) < axis_size(axis);
  return run * bits < 8 * SECTOR_BYTES || (is_crosswise && expr_uses(read, s->layout->digits.items[0].axis));
}

static void convert_reads(Assigner *assigner, Statement *s) {
  // A dot's operands have places of their own.
  Statement rest = *s;
  if (s->kind == STATEMENT_DOT)
    rest.dot.operands[0] = rest.dot.operands[1] = NULL;
  EACH (read, statement_reads(assigner->context, &rest)) {
    const Tile *tile = tile_read_by(*read);
    if (tile && tile->layout && !layouts_agree(tile->layout, s->layout, tile->axes))
      pass_through_shared(assigner, s, *read, tile->layout->digits.items[0].axis);
  }
  EACH (read, outer_reads(assigner->context, s))
    if (follows_anchors(s) && wastes_sectors(assigner, s, *read))
      pass_through_shared(assigner, s, *read, contiguous_axis(assigner->kernel, *read));
}

// A running maximum soon stops moving. Testing its factors pays if each serves many of a thread's values.
static bool rescales_lazily(const Kernel *kernel, const Statement *s) {
  enum { LEAST_SHARING = 16 };
  const Tile *factor = kernel->schedule->with.lazy ? rescaling_factor(s) : NULL;
  return factor && block_holds(kernel->body, STATEMENT_DOT) &&
         layout_registers(factor->layout) * LEAST_SHARING <= layout_registers(s->layout);
}

const char *assign_layouts(Context *context, Kernel *kernel) {
  Assigner assigner = {.context = context, .kernel = kernel, .warps = tile_warps(kernel->schedule)};
  Block statements = all_statements(context, kernel->body);
  EACH (s, statements) {
    double points = 1;
    EACH (axis, statement_axes(context, kernel, *s))
      points *= (*s)->kind == STATEMENT_DOT && *axis == (*s)->dot.depth ? 1 : axis_size(*axis);
    if (points > (double)MOST_VALUES * WARP_SIZE * assigner.warps)
      return "a tile is far too large for the registers";
  }
  bool has_lookups = false;
  EACH (s, statements)
    has_lookups |= (*s)->kind == STATEMENT_LOOP && (*s)->loop.is_serial;
  if (!anchor_counting_sorts(&assigner, statements))
    return "the terms of a counting sort do not divide among the threads";
  if (has_lookups)
    share_looked_up(&assigner, statements);
  find_anchors(&assigner, statements);
  lay_out_results(&assigner, statements);
  if (!lay_out_shares(&assigner, statements))
    return "a deferred reduction is read in another layout before its join";
  EACH (tile, kernel->tiles)
    if (!(*tile)->layout && !(*tile)->shared)
      (*tile)->layout = layout_for(&assigner, (*tile)->axes);
  EACH (statement, statements) {
    Statement *s = *statement;
    if (!computes(s) && s->kind != STATEMENT_DOT)
      continue;
    s->layout = s->layout ? s->layout : statement_layout(&assigner, s);
    if (layout_registers(s->layout) > MOST_VALUES)
      return "a tile does not divide among the threads, and is far too large for one";
    if (is_selecting(s) && selection_misfit(kernel, s))
      return selection_misfit(kernel, s);
    convert_reads(&assigner, s);
    if (s->kind == STATEMENT_ASSIGN)
      s->assign.is_lazy = rescales_lazily(kernel, s);
  }
  return NULL;
}
