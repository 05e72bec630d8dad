// Keeps the points outside a reduction's condition or extents from its result, at no cost to full tiles.
#include "passes/tile/tiler.h"

// The innermost loop that the test depends on, or the outermost.
static LoopStatement *loop_for(Block loops, const Expr *test) {
  Statement *found = loops.items[0];
  EACH (loop, loops)
    if (expr_uses(test, (*loop)->loop.index))
      found = *loop;
  return &found->loop;
}

static void skip_steps(Tiler *tiler, Bounder *bounder, Block loops, Expr *needed, Expr **some) {
  EACH (part, expr_conjuncts(tiler->context, simplified(tiler, needed))) {
    LoopStatement *loop = loop_for(loops, *part), *innermost = &LAST(loops)->loop;
    // A test of an outer loop's step empties the inner loop, and so is made only once.
    if (!tighten_loop(bounder, loop, *part) &&
        (loop == innermost || !tighten_loop(bounder, innermost, *part)))
      *some = expr_and(tiler->context, *some, *part);
  }
}

// Takes the first disjunction that is a few ranges of steps, and returns what a step must still pass.
static Expr *without_gaps(Tiler *tiler, const LoopStatement *loop, Expr *some, Union *steps) {
  Context *context = tiler->context;
  EACH (part, expr_conjuncts(context, some)) {
    *steps = union_of(context, tiler->kernel->memory->facts, loop->index, *part);
    if (steps->ranges.count)
      return steps->is_exact ? expr_without_conjuncts(context, some, exprs_of(context, *part)) : some;
  }
  return some;
}

Masks masks_for(Tiler *tiler, Scope *scope, const Fold *fold, Block loops, Block *outside, Union *steps) {
  Context *context = tiler->context;
  Bounder bounder = {context, tiler->kernel, {0}, {0}, outside};
  EACH (loop, loops)
    PUSH(context, bounder.counters, (*loop)->loop.index);
  EACH (index, fold->condition->free)
    if (table_get(&tiler->axes, *index) && exprs_find(fold->indices, *index) < 0)
      PUSH(context, bounder.edges, within_extent(tiler, scope, *index));
  Masks masks = {0};
  Expr *some = expr_bool(context, true); // the test that a step must pass
  EACH (index, fold->indices) {
    Expr *test = within_extent(tiler, scope, *index);
    if (expr_is_true(test))
      continue;
    if (loops.count && !table_get(&tiler->axes, *index))
      skip_steps(tiler, &bounder, loops, test, &some);
    else
      PUSH(context, masks,
           (Mask){*index, test, .always = simplified(tiler, coverage_of(&bounder, test).always)});
  }
  EACH (conjunct, expr_conjuncts(context, fold->condition)) {
    Mask mask = {*conjunct, simplified(tiler, lower(tiler, scope, *conjunct)),
                 .always = expr_bool(context, false)};
    if (loops.count && tiler->setting->target->mask_skipping) {
      Coverage coverage = coverage_of(&bounder, mask.test);
      skip_steps(tiler, &bounder, loops, coverage.some, &some);
      mask.always =
          coverage.some == coverage.always ? expr_bool(context, true) : simplified(tiler, coverage.always);
      mask.is_seldom = (*conjunct)->op == OP_OR && expr_holds(mask.always, OP_READ) &&
                       !expr_uses_any(mask.always, bounder.counters);
    }
    if (!expr_is_true(mask.always) && !expr_is_true(mask.test))
      PUSH(context, masks, mask);
  }
  if (loops.count)
    some = without_gaps(tiler, &LAST(loops)->loop, some, steps);
  if (!expr_is_true(some))
    scope->block = emit_if(tiler, scope->block, some);
  return masks;
}

// A product needs both factors to be zero, or else one to be constant: the other could be NaN.
static bool is_zero_outside(Tiler *tiler, Expr *e, Expr *test, int depth) {
  enum { DEEPEST = 8 };
  if (depth > DEEPEST)
    return false;
  switch (e->op) {
  case OP_READ:
    return tile_read_by(e) ? table_get(&tiler->zero_outside, tile_read_by(e)) != NULL
                           : range_implies(tiler, e, test);
  case OP_CAST:
  case OP_TO_FLOAT:
  case OP_TO_INTEGER:
  case OP_AS_WRITTEN:
  case OP_NEGATE:
  case OP_ABS: return is_zero_outside(tiler, e->operands[0], test, depth + 1);
  case OP_SELECT: return is_zero(e->operands[2]) && is_zero_outside(tiler, e->operands[1], test, depth + 1);
  case OP_POWER:
    return e->operands[1]->op == OP_CONSTANT && e->operands[1]->kind == KIND_FLOAT &&
           e->operands[1]->real > 0 && is_zero_outside(tiler, e->operands[0], test, depth + 1);
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MULTIPLY:
    if (lifted_part(e))
      return is_zero_outside(tiler, lifted_part(e), test, depth + 1);
    return is_zero_outside(tiler, e->operands[0], test, depth + 1) &&
           is_zero_outside(tiler, e->operands[1], test, depth + 1);
  default: return is_zero(e);
  }
}

Masks masks_needed_by_sum(Tiler *tiler, Masks masks, Expr *value) {
  Masks needed = {0};
  EACH (mask, masks)
    if (!is_zero_outside(tiler, value, mask->test, 0))
      PUSH(tiler->context, needed, *mask);
  return needed;
}

// Two upper bounds on one axis become one, so that each point takes one comparison.
static Expr *both_tests(Tiler *tiler, Expr *a, Expr *b) {
  Context *context = tiler->context;
  Exprs axes = free_axes(context, tiler->kernel, a);
  if (axes.count != 1 || free_axes(context, tiler->kernel, b).count < 2)
    return NULL;
  Expr *rests[2] = {0};
  int64_t slope = 0;
  for (int i = 0; i < 2; i++)
    if (!bounds_index(context, i ? b : a, axes.items[0], &slope, &rests[i]) || slope != -1 ||
        !stays_within(context, tiler->kernel->memory->facts, rests[i], 1 << 30))
      return NULL;
  return expr_at_most(context, axes.items[0], expr_binary(context, OP_MIN, rests[0], rests[1]));
}

Mask masks_joined(Tiler *tiler, Masks masks) {
  Exprs tests = {0};
  Expr *always = expr_bool(tiler->context, true);
  EACH (mask, masks) {
    Expr *merged = NULL;
    for (int i = 0; i < tests.count && !merged; i++) {
      merged = both_tests(tiler, tests.items[i], mask->test);
      tests.items[i] = merged ? merged : tests.items[i];
    }
    if (!merged)
      PUSH(tiler->context, tests, mask->test);
    always = expr_and(tiler->context, always, mask->always);
  }
  return (Mask){NULL, expr_conjunction(tiler->context, tests), .always = always};
}

// The position of a branch on this condition that only roundings for dots follow, none of which `value`
// reads; or -1.
static int branch_to_share(Context *context, Block block, const Expr *condition, Expr *value) {
  for (int at = block.count - 1; at >= 0; at--) {
    const Statement *s = block.items[at];
    const Statement *assignment =
        s->kind == STATEMENT_IF &&
                (s->body.count == 1 || (s->body.count == 2 && LAST(s->body)->kind == STATEMENT_IF))
            ? s->body.items[0]
            : s;
    if (assignment->kind != STATEMENT_ASSIGN || expr_reads(context, value, &assignment->target->tensor))
      return -1;
    if (s->kind == STATEMENT_IF)
      return s->branch.condition == condition ? at : -1;
    if (s->assign.value->op != OP_READ)
      return -1;
  }
  return -1;
}

// Masks that are seldom needed get a further branch.
static void mask_in_place(Tiler *tiler, Block *block, Masks masks, Tile *tile, Expr *fill) {
  Context *context = tiler->context;
  Masks kinds[2] = {0};
  EACH (mask, masks)
    PUSH(context, kinds[mask->is_seldom], *mask);
  for (int is_seldom = 0; is_seldom < 2; is_seldom++) {
    Mask mask = masks_joined(tiler, kinds[is_seldom]);
    if (is_seldom && kinds[0].count && kinds[1].count)
      block = emit_if(tiler, block, expr_not(context, mask.always));
    if (kinds[is_seldom].count)
      emit_assign(tiler, block, tile, expr_select(context, mask.test, tile->read, fill));
  }
}

// Two operands share their branch, or the assembler would lift their common tests out of both.
Expr *apply_masks(Tiler *tiler, Block *block, Masks masks, Expr *value, Expr *fill, bool may_branch) {
  Context *context = tiler->context;
  Mask mask = masks_joined(tiler, masks);
  Expr *masked = expr_select(context, mask.test, value, fill);
  // Without dots a kernel waits for memory, and a branch would only keep its loads apart.
  if (!may_branch || !tiler->has_dots || mask.always->op == OP_CONSTANT || !reads_tiles(context, value))
    return masked;
  Tile *tile =
      tile_create(context, tiler->kernel, "masked", program_type(tiler->setting->program, value->kind),
                  free_axes(context, tiler->kernel, masked));
  int shared = branch_to_share(context, *block, expr_not(context, mask.always), value);
  emit_assign(tiler, block, tile, value);
  Statement *assignment = LAST(*block);
  for (int at = block->count - 1; shared >= 0 && at >= shared; at--)
    block->items[at] = at > shared ? block->items[at - 1] : assignment;
  Block *partial =
      shared >= 0 ? &block->items[shared + 1]->body : emit_if(tiler, block, expr_not(context, mask.always));
  mask_in_place(tiler, partial, masks, tile, fill);
  return tile->read;
}

static bool stays_in_registers(Tiler *tiler, const Statement *s) {
  if (s->kind != STATEMENT_ASSIGN && !(s->kind == STATEMENT_REDUCE && s->reduce.deferred))
    return false;
  EACH (read, statement_reads(tiler->context, s))
    if (!tile_read_by(*read))
      return false;
  return true;
}

static int first_of_last_exponentials(Tiler *tiler, Block block) {
  int first = block.count;
  for (int i = block.count - 1; i >= 0 && stays_in_registers(tiler, block.items[i]); i--)
    first = (*statement_expressions(block.items[i]).items[0])->op == OP_EXP_BELOW ? i : first;
  return first;
}

Arms branch_on_fullness(Tiler *tiler, Block *block, Expr *always, bool gathers) {
  Block moved = {0};
  for (int i = gathers ? first_of_last_exponentials(tiler, *block) : block->count; i < block->count; i++)
    PUSH(tiler->context, moved, block->items[i]);
  block->count -= moved.count;
  Arms arms = {.full = emit_if(tiler, block, always)};
  arms.partial = emit_if(tiler, block, expr_not(tiler->context, always));
  EACH (statement, moved) {
    emit(tiler, arms.full, **statement);
    emit(tiler, arms.partial, **statement);
  }
  return arms;
}
