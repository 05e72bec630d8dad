// Emits the folds that are not ordered: a loop nest for each, whose step moves the pivots, repairs the other
// states, and takes in one tile by a reduce or a dot. A reduction over whole indices is one such step, with
// no loop.
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"
#include "passes/tile/contraction.h"
#include "passes/tile/segments.h"
#include "passes/tile/selections.h"
#include "passes/tile/tiler.h"

typedef struct {
  const State *state;
  Tile *tile;
  Contraction *dot; // NULL for a reduce
  Expr *depth;      // the dot's axis
  Expr *identity;
  WordExtreme extreme;
  Expr *operands[2];
  Expr *weight; // the product of the scales of the dot's operands, or NULL
  Expr *decay;  // its repair, where the dot applies that
  double lift;  // the constant by which its terms, and so its sums, are too large
  bool is_kept; // another state's repair reads its value from before the step
} Accumulator;

// The state that some selections share.
typedef struct {
  Expr *selection; // the first of them
  Statement *sort;
} Ranking;

typedef struct {
  Tiler *tiler;
  const Fold *fold;
  Scope *outside, *scope;
  Masks masks;
  bool is_looped, has_dot;
  bool mixes_states; // the repair of some sum reads another
  Exprs terms;
  Exprs pivots, running; // the reductions that are pivots, and their values so far
  VECTOR(Accumulator) accumulators;
  VECTOR(Ranking) rankings;
  Block reductions; // the statements that take in its terms
} Step;

// The indices that need loops, the outermost first: those with axes go inside, and then by memory order.
static Exprs loop_order(Tiler *tiler, Exprs indices) {
  Exprs order = {0};
  for (int has_axis = 0; has_axis < 2; has_axis++)
    for (int i = tiler->indices->all.count - 1; i >= 0; i--) {
      Expr *index = tiler->indices->all.items[i];
      if (CONTAINS(indices, index) && !is_whole(tiler, index) &&
          has_axis == (tiling_of(tiler, index)->size > 1))
        PUSH(tiler->context, order, index);
    }
  return order;
}

// A contraction is a dot if the schedule tiles both sides and exactly one summed index, which both sides use.
static void find_dot(Tiler *tiler, const Fold *fold, Accumulator *accumulator) {
  Exprs depth = axes_for(tiler, fold->indices);
  Contraction *found = contraction_of(tiler->setting, tiler->nest, accumulator->state->node);
  if (!found || accumulator->state->is_pivot || depth.count != 1 || !axes_for(tiler, found->own[0]).count ||
      !axes_for(tiler, found->own[1]).count)
    return;
  const Expr *summed = table_get(&tiler->kernel->origins, depth.items[0]);
  if (!expr_uses(found->sides[0], summed) || !expr_uses(found->sides[1], summed))
    return;
  if (tiler->kernel->schedule->with.swap && !found->is_chained)
    swap_sides(found);
  accumulator->dot = found;
  accumulator->depth = depth.items[0];
}

static Type accumulator_type(const Step *step, const Accumulator *accumulator) {
  if (accumulator->dot)
    return accumulator->dot->sum_type;
  return accumulator->extreme.fits || sum_fits_a_word(step->tiler, step->fold, accumulator->state)
             ? TYPE_I32
             : program_type(step->tiler->setting->program, accumulator->state->node->kind);
}

static void add_ranking(Step *step, Expr *selection) {
  PUSH(step->tiler->context, step->terms, selection_order(selection));
  EACH (ranking, step->rankings)
    if (are_found_together(ranking->selection, selection))
      return;
  PUSH(step->tiler->context, step->rankings, (Ranking){.selection = selection});
}

static void create_accumulators(Step *step) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  EACH (state, step->fold->states) {
    Expr *reduction = state->node;
    if (state->axes.count) {
      add_ranking(step, reduction);
      continue;
    }
    Accumulator accumulator = {.state = state, .lift = 1, .identity = state->initial};
    find_dot(tiler, step->fold, &accumulator);
    step->has_dot |= accumulator.dot != NULL;
    accumulator.extreme = word_extreme(tiler, step->fold, state);
    Type type = accumulator_type(step, &accumulator);
    if (type == TYPE_I32)
      accumulator.identity = expr_cast(context, TYPE_I32, accumulator.identity);
    accumulator.tile =
        tile_create(context, tiler->kernel, accumulator.dot ? "dot" : reducer_name(reduction->reducer), type,
                    axes_of_symbols(tiler, step->outside, reduction->free));
    EACH (other, step->fold->states)
      accumulator.is_kept |= other != state && other->repair && expr_uses(other->repair, state->before);
    step->mixes_states |= accumulator.is_kept && !state->is_pivot;
    PUSH(context, step->accumulators, accumulator);
    PUSH(context, step->terms, state->term);
    if (state->is_pivot) {
      PUSH(context, step->pivots, reduction);
      PUSH(context, step->running, state->running);
    }
  }
}

static Expr *final_value(const Step *step, const Accumulator *accumulator) {
  Context *context = step->tiler->context;
  Expr *identity = accumulator->state->initial, *read = accumulator->tile->read;
  if (accumulator->weight && !step->is_looped)
    read = expr_multiply(context, read, accumulator->weight);
  if (accumulator->lift != 1)
    return scaled(context, 1 / accumulator->lift, read);
  if (accumulator->extreme.has_terms)
    return expr_select(context, lower(step->tiler, step->outside, accumulator->extreme.has_terms),
                       expr_add(context, read, expr_integer(context, accumulator->extreme.bias)), identity);
  if (identity == accumulator->identity)
    return read;
  return expr_select(context, expr_equal(context, read, accumulator->identity), identity, read);
}

// A side is zero outside each mask that depends on nothing but the side's indices.
static Masks masks_of_side(Step *step, const Expr *side) {
  Masks masks = {0};
  EACH (mask, step->masks)
    if (exprs_within(mask->source->free, side->free))
      PUSH(step->tiler->context, masks, *mask);
  return masks;
}

// Those that neither side has all the indices of. One side takes each, a computed one if it can.
static Masks masks_left_to_side(Step *step, const Accumulator *accumulator, int side) {
  Context *context = step->tiler->context;
  Expr *const *sides = accumulator->dot->sides;
  int preferred = plain_read(sides[0]) != NULL;
  Masks masks = {0};
  EACH (mask, step->masks) {
    Exprs needed = indices_to_mask(context, accumulator->state->node, mask->source);
    if (needed.count < mask->source->free.count &&
        side == (exprs_within(needed, sides[preferred]->free) ? preferred : !preferred))
      PUSH(context, masks, *mask);
  }
  return masks;
}

static Expr *with_running_pivots(Step *step, Expr *e) {
  return expr_substitute(step->tiler->context, e, step->pivots, step->running);
}

static Expr *dot_operand(Step *step, Accumulator *accumulator, int side) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  const Contraction *dot = accumulator->dot;
  Expr *source = with_running_pivots(step, dot->sides[side]);
  Masks masks = masks_left_to_side(step, accumulator, side);
  Scope *home = masks.count ? step->scope : home_of(step->scope, source);
  Expr *value = lower_in_place(tiler, home, source);
  if (dot->peaks[side] && !step->mixes_states) {
    value = lifted(tiler, home, value, with_running_pivots(step, dot->peaks[side]));
    accumulator->lift *= PEAK_LIFT;
  }
  PUSH_ALL(context, masks, masks_of_side(step, dot->sides[side]));
  masks = masks_needed_by_sum(tiler, masks, value);
  // Storing rounds to the operand's type anyway.
  if (value->op == OP_CAST && value->type == dot->types[side] && value->operands[0]->kind == value->kind)
    value = value->operands[0];
  value = apply_masks(tiler, home->block, masks, value, expr_zero(context, value->kind), step->is_looped);
  if (dot->is_scaled[side]) {
    ScaledTerm parts = scaled_for_f16(tiler, home, value, accumulator->depth);
    value = parts.value;
    accumulator->weight = product_join(context, accumulator->weight, parts.scale);
  }
  Exprs axes = free_axes_with(context, tiler->kernel, NULL, axes_for(tiler, dot->sides[side]->free));
  Tile *tile = table_get(&home->operands, value);
  if (!tile || tile->tensor.type != dot->types[side] || tile->axes.count != axes.count) {
    tile =
        tile_create(context, tiler->kernel, plain_read(value) ? plain_read(value)->tensor->name : "operand",
                    dot->types[side], axes);
    emit_assign(tiler, home->block, tile, value);
    table_set(context, &home->operands, value, tile);
  }
  return tile->read;
}

static int run_of(const Step *step, const Accumulator *accumulator) {
  return promoted_run(accumulator->dot, axis_size(accumulator->depth), step->is_looped);
}

static void take_by_dot(Step *step, const Accumulator *accumulator) {
  Tiler *tiler = step->tiler;
  const Contraction *dot = accumulator->dot;
  DotStatement product = {.operands = {accumulator->operands[0], accumulator->operands[1]},
                          .depth = accumulator->depth,
                          .shape = {.rows = axes_for(tiler, dot->own[0]),
                                    .columns = axes_for(tiler, dot->own[1]),
                                    .batch = axes_for(tiler, dot->batch),
                                    .run = run_of(step, accumulator)},
                          .accumulates = step->is_looped,
                          .suits_tensor_cores = dot->suits_tensor_cores,
                          .weight = step->is_looped ? accumulator->weight : NULL,
                          .decay = accumulator->decay};
  product.used_rows =
      product.shape.rows.count == 1 ? table_get(&tiler->used_rows, product.shape.rows.items[0]) : NULL;
  emit(tiler, step->scope->block, (Statement){STATEMENT_DOT, .target = accumulator->tile, .dot = product});
  tiler->has_dots = true;
}

// Threads may keep their own shares until the loop ends, unless a repair mixes states that they hold
// differently.
static bool may_defer(const Step *step, const Accumulator *accumulator) {
  EACH (other, step->accumulators)
    if (step->mixes_states && !other->state->is_pivot &&
        (other->dot || !same_exprs(other->tile->axes, accumulator->tile->axes)))
      return false;
  return step->is_looped && !accumulator->state->is_pivot;
}

static void emit_reduce(Step *step, Block *block, const Accumulator *accumulator, Expr *value) {
  ReduceStatement reduce = {value, axes_for(step->tiler, step->fold->indices), accumulator->state->reducer,
                            .accumulates = step->is_looped, .deferred = may_defer(step, accumulator)};
  PUSH(
      step->tiler->context, step->reductions,
      emit(step->tiler, block, (Statement){STATEMENT_REDUCE, .target = accumulator->tile, .reduce = reduce}));
}

// Whether a term reads `e` other than as the power of an exponential.
static bool is_read_plainly(const Step *step, Expr *e) {
  EACH (state, step->fold->states)
    EACH (node, expr_nodes(step->tiler->context, state->term))
      if (!state->is_pivot && (*node)->op != OP_EXP_BELOW && CONTAINS(expr_operands(*node), e))
        return true;
  return false;
}

static void take_scaled_maximum(Step *step, const Accumulator *accumulator, ScaledTerm term) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  Tile *running = accumulator->tile,
       *top = tile_create(context, tiler->kernel, "top", running->tensor.type, running->axes);
  ReduceStatement maximum = {term.value, axes_for(tiler, step->fold->indices), .reducer = REDUCE_MAX};
  emit(tiler, step->scope->block, (Statement){STATEMENT_REDUCE, .target = top, .reduce = maximum});
  Expr *scaled = expr_multiply(context, top->read, term.scale);
  emit_assign(tiler, step->scope->block, running, expr_binary(context, OP_MAX, running->read, scaled));
}

static void take_pivot(Step *step, Accumulator *accumulator) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  const State *state = accumulator->state;
  bool is_maximum = state->reducer == REDUCE_MAX, is_kept = is_read_plainly(step, state->term);
  ScaledTerm term = is_maximum && !is_kept ? without_scale(tiler, step->scope, step->fold, state->term)
                                           : (ScaledTerm){lower(tiler, step->scope, state->term), NULL};
  Masks masks =
      state->reducer == REDUCE_SUM ? masks_needed_by_sum(tiler, step->masks, term.value) : step->masks;
  int axes = free_axes(context, tiler->kernel, term.value).count;
  term.value = apply_masks(tiler, step->scope->block, masks, term.value, accumulator->identity, true);
  Expr **pair = NEW_ARRAY(context, Expr *, 2);
  pair[0] = state->term;
  // An exponential's shortcut changes its power in place, so it would have to copy one that is read again.
  pair[1] = term.scale ? expr_multiply(context, term.value, term.scale)
            : is_kept && is_maximum && term.value->kind == KIND_FLOAT
                ? expr_unary(context, OP_AS_WRITTEN, term.value)
                : term.value;
  if (is_maximum)
    table_set(context, &tiler->masked_terms, state->running, pair);
  // The other states ignore the same points, so they can read the masked term, which frees the original.
  if (!term.scale && tile_read_by(term.value) && home_of(step->scope, state->term) == step->scope &&
      masks_of_side(step, state->term).count == step->masks.count &&
      tile_read_by(term.value)->axes.count == axes)
    table_set(context, &step->scope->values, state->term, term.value);
  if (term.scale)
    take_scaled_maximum(step, accumulator, term);
  else
    emit_reduce(step, step->scope->block, accumulator, term.value);
}

static void take_by_reduce(Step *step, Accumulator *accumulator) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  Block *block = step->scope->block;
  Expr *term = lower(tiler, step->scope, accumulator->state->term);
  if (accumulator->extreme.bias)
    term = expr_subtract(context, term, expr_integer(context, accumulator->extreme.bias));
  bool is_sum = accumulator->state->reducer == REDUCE_SUM;
  if (is_sum && lifted_part(term) && !step->mixes_states) {
    term = lifted_part(term);
    accumulator->lift = PEAK_LIFT;
  }
  Mask mask = masks_joined(tiler, is_sum ? masks_needed_by_sum(tiler, step->masks, term) : step->masks);
  Expr *masked = expr_select(context, mask.test, term, accumulator->identity);
  // Without a term to mask, a test of mere positions costs less than the branch around it.
  bool is_at_hand = reads_tiles(context, term->op == OP_CONSTANT ? mask.test : term);
  if (!step->is_looped || !tiler->has_dots || mask.always->op == OP_CONSTANT || !is_at_hand) {
    emit_reduce(step, block, accumulator, masked);
    return;
  }
  Arms arms = branch_on_fullness(tiler, block, mask.always, !step->has_dot);
  emit_reduce(step, arms.full, accumulator, term);
  emit_reduce(step, arms.partial, accumulator, masked);
}

static void repair(Step *step, const Accumulator *accumulator) {
  Expr *repaired = accumulator->state->repair;
  if (repaired)
    emit_assign(step->tiler, step->scope->block, accumulator->tile,
                lower(step->tiler, step->scope, repaired));
}

// A dot that promotes adds to its sums anyway, and can scale them in the same instruction.
static void repair_dot(Step *step, Accumulator *accumulator) {
  const Expr *repaired = accumulator->state->repair;
  for (int side = 0; side < 2 && repaired && repaired->op == OP_MULTIPLY && run_of(step, accumulator); side++)
    if (repaired->operands[side] == accumulator->state->before)
      accumulator->decay = lower(step->tiler, step->scope, repaired->operands[!side]);
  if (!accumulator->decay)
    repair(step, accumulator);
}

static void move_pivots(Step *step) {
  Tiler *tiler = step->tiler;
  emit_folds(tiler, step->scope, step->terms, step->running);
  // Dots that the pivots need go first, where the machine passes look for them.
  EACH (accumulator, step->accumulators)
    if (accumulator->state->is_pivot)
      lower(tiler, step->scope, accumulator->state->term);
  EACH (accumulator, step->accumulators) {
    Tile *tile = accumulator->tile, *before = tile;
    if (accumulator->is_kept) {
      before = tile_create(tiler->context, tiler->kernel, "before", tile->tensor.type, tile->axes);
      emit_assign(tiler, step->scope->block, before, tile->read);
    }
    bind_symbol(tiler, step->scope, accumulator->state->before, before->read);
    if (accumulator->state->is_pivot)
      take_pivot(step, accumulator);
  }
  EACH (accumulator, step->accumulators)
    if (accumulator->state->is_pivot)
      bind_symbol(tiler, step->scope, accumulator->state->running, accumulator->tile->read);
  emit_folds(tiler, step->scope, step->terms, (Exprs){0});
}

// Dots come last, so that the machine passes can leave them running into the next step.
static void emit_step(Step *step) {
  if (step->is_looped)
    move_pivots(step);
  Exprs sides = {0};
  EACH (accumulator, step->accumulators)
    for (int side = 0; side < 2 && accumulator->dot; side++)
      PUSH(step->tiler->context, sides, with_running_pivots(step, accumulator->dot->sides[side]));
  share_costly_values(step->tiler, step->scope, sides);
  EACH (accumulator, step->accumulators)
    if (!accumulator->dot && !accumulator->state->is_pivot) {
      repair(step, accumulator);
      take_by_reduce(step, accumulator);
    }
  EACH (ranking, step->rankings)
    ranking->sort =
        start_selection(step->tiler, step->scope, ranking->selection, step->masks, step->is_looped);
  EACH (side, sides)
    lower_in_place(step->tiler, home_of(step->scope, *side), *side);
  EACH (accumulator, step->accumulators)
    for (int side = 0; side < 2 && accumulator->dot; side++)
      accumulator->operands[side] = dot_operand(step, accumulator, side);
  // A lazy repair is a branch. Before it, packing the operands fills the waits of the work that makes them.
  EACH (accumulator, step->accumulators)
    if (accumulator->dot)
      repair_dot(step, accumulator);
  EACH (accumulator, step->accumulators)
    if (accumulator->dot)
      take_by_dot(step, accumulator);
}

static Block open_loops(Step *step) {
  Tiler *tiler = step->tiler;
  Context *context = tiler->context;
  Exprs order = loop_order(tiler, step->fold->indices), unbound = order;
  EACH (state, step->fold->states)
    PUSH(context, unbound, state->running);
  Block loops = {0};
  for (int i = 0; i < order.count; i++) {
    Expr *counter = tile_counter(tiler, order.items[i]);
    Statement *loop = block_add(context, &loops,
                                (Statement){STATEMENT_LOOP, .loop = {counter, expr_integer(context, 0),
                                                                     .end = counter->symbol->extent}});
    step->scope = scope_inside(tiler, step->scope, &loop->body);
    bind_tile(tiler, step->scope, order.items[i], counter);
    unbound = exprs_without(context, unbound, order.items[i]);
    Exprs terms = i + 1 < order.count ? step->terms : (Exprs){0};
    emit_folds(tiler, step->scope, exprs_joined(context, terms, exprs_of(context, step->fold->condition)),
               unbound);
  }
  return loops;
}

// Bounds from data may leave most loops empty, and then every thread has the result already.
static void emit_joins(Step *step, const Statement *loop) {
  Tiler *tiler = step->tiler;
  Block joins = {0}, *outside = step->outside->block;
  EACH (accumulator, step->accumulators)
    if (!accumulator->dot && may_defer(step, accumulator))
      emit(tiler, &joins,
           (Statement){STATEMENT_JOIN, .target = accumulator->tile,
                       .join = {axes_for(tiler, step->fold->indices), accumulator->state->reducer}});
  if (joins.count && !tiler->has_dots && statement_reads(tiler->context, loop).count)
    outside = emit_if(tiler, outside, expr_less(tiler->context, loop->loop.first, loop->loop.end));
  PUSH_ALL(tiler->context, *outside, joins);
}

// `loaders` serve nothing outside the masks. A test in each step would keep dots from overlapping, so they
// leap only where gaps are expected.
static void spare_masked_points(Step *step, Statement *loop, Block loaders) {
  Tiler *tiler = step->tiler;
  Ranges ranges = loaded_ranges(tiler, step->outside, step->fold);
  if (loop && ranges.rows.count && (!tiler->has_dots || tiler->nest->has_gaps)) {
    FlatWalk walk = {loop, expr_integer(tiler->context, 0), table_get(&tiler->axes, ranges.index),
                     tiling_of(tiler, ranges.index)->size};
    leap_over_gaps(&ranges, walk, step->masks, loaders);
  } else {
    guard_loads(&ranges, lower(tiler, step->scope, ranges.index), step->masks, loaders);
  }
  if (loop)
    hoist_row_reads(&ranges, step->outside->block, loop);
}

// Returns the outermost, which is yet to be emitted.
static Statement *plain_loops(Step *step) {
  Tiler *tiler = step->tiler;
  Block loops = open_loops(step), *outside = step->outside->block;
  Union steps = {0};
  step->masks = masks_for(tiler, step->scope, step->fold, loops, outside, &steps);
  emit_riders(tiler, step->scope, step->fold);
  Block tests = keep_random_tests(tiler, step->scope, step->has_dot ? step->terms : (Exprs){0});
  emit_step(step);
  move_behind_first_dot(*step->scope->block, tests);
  spare_masked_points(step, steps.ranges.count ? NULL : loops.items[0],
                      all_statements(tiler->context, loops.items[0]->body));
  if (steps.ranges.count)
    leave_out_gaps(tiler, loops.count > 1 ? &loops.items[loops.count - 2]->body : outside, LAST(loops),
                   steps);
  for (int i = loops.count - 1; i > 0; i--)
    emit(tiler, &loops.items[i - 1]->body, *loops.items[i]);
  return loops.items[0];
}

static void emit_loops(Step *step) {
  Tiler *tiler = step->tiler;
  StagedLoops *staged = open_staged_loops(tiler, step->outside, step->fold, step->terms);
  if (staged) {
    step->scope = staged->scope;
    step->masks = staged->masks;
    emit_step(step);
  }
  const Statement *loop = staged ? close_staged_loops(staged) : plain_loops(step);
  EACH (accumulator, step->accumulators)
    emit_assign(tiler, step->outside->block, accumulator->tile, accumulator->identity);
  emit(tiler, step->outside->block, *loop);
  emit_joins(step, loop);
}

static void emit_fold(Tiler *tiler, Scope *outside, const Fold *fold) {
  Step step = {tiler, fold, .outside = outside, .scope = outside,
               .is_looped = loop_order(tiler, fold->indices).count};
  create_accumulators(&step);
  if (step.is_looped) {
    emit_loops(&step);
  } else {
    step.masks = masks_for(tiler, outside, fold, (Block){0}, outside->block, NULL);
    emit_step(&step);
    spare_masked_points(&step, NULL, step.reductions);
  }
  EACH (accumulator, step.accumulators) {
    Expr *reduction = accumulator->state->node;
    table_set(tiler->context, &home_of(outside, reduction)->values, reduction,
              final_value(&step, accumulator));
  }
  EACH (ranking, step.rankings)
    end_selection(tiler, outside, ranking->selection, ranking->sort);
}

typedef struct {
  Tiler *tiler;
  Scope *scope;
} Position;

static bool is_emitted(void *state, Expr *e) {
  return table_get(&home_of(((Position *)state)->scope, e)->values, e) != NULL;
}

static bool is_walked(void *state, Expr *index) {
  return !is_whole(((Position *)state)->tiler, index);
}

void emit_folds(Tiler *tiler, Scope *scope, Exprs roots, Exprs unbound) {
  ScopeFacts facts = {is_emitted, is_walked, &(Position){tiler, scope}};
  EACH (fold, derive_folds(tiler->context, ready_reductions(tiler->context, roots, unbound, facts)))
    emit_fold(tiler, scope, *fold);
}

Expr *emit_reduction(Tiler *tiler, Scope *home, Expr *reduction) {
  if (loop_order(tiler, reduce_indices(reduction)).count) {
    emit_folds(tiler, home, (Exprs){&reduction, 1, 1}, (Exprs){0});
  } else if (is_selection(reduction) && counted_bins(tiler->setting, reduction)) {
    emit_counting_sort(tiler, home, reduction);
  } else {
    emit_fold(tiler, home, fold_of_reduction(tiler->context, reduction));
  }
  return table_get(&home->values, reduction);
}
