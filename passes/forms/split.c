#include "passes/forms/split.h"

#include "ir/index/algebra.h"
#include "ir/nest/overwrites.h"
#include "passes/normal/fold.h"
#include "passes/normal/narrow.h"
#include "passes/normal/ready.h"
#include "passes/normal/regroup.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Cut cut;
  Exprs order; // the indices of the nest's writes
  Folds folds;
  Nest *partial;       // so far only the states
  Nest own, rest;      // the writes that the parts do, and those that wait for the merge
  Exprs whole, merged; // each split reduction, and what stands for it in the final nest
  Table stored;        // the read of each value that the parts write
  Table entries;       // for each index of ranks, the one that the merge selects along
} Splitting;

// A list holds only orders and positions.
static bool can_merge(const Expr *reduction) {
  return !is_selection(reduction) || selection_result(reduction) == selection_order(reduction) ||
         selection_result(reduction) == selection_index(reduction);
}

// The folds over the index that wait for no other such fold.
static void choose_folds(Splitting *splitting) {
  Context *context = splitting->context;
  EACH (fold, derive_folds(context, nest_outer_reductions(context, splitting->nest))) {
    Search earlier = {.context = context, .nodes = splitting->whole};
    bool can_split = CONTAINS((*fold)->indices, splitting->cut.index);
    EACH (state, (*fold)->states)
      can_split = can_split && !search_finds(&earlier, state->reduction) && can_merge(state->reduction);
    if (!can_split)
      continue;
    PUSH(context, splitting->folds, *fold);
    PUSH_ALL(context, splitting->whole, fold_reductions(context, *fold));
  }
}

Expr *store_state(Context *context, const Program *program, Nest *nest, const Write *like, const char *word,
                  Exprs indices, Expr *value) {
  const char *name = format_string(context, "%s.%s%d", like->tensor->name, word, nest->writes.count);
  Type type = program_type(program, value->kind);
  PUSH(context, nest->writes, write_intermediate(context, name, type, indices, value, like->place));
  return read_of_write(context, &LAST(nest->writes));
}

void widen_write(Context *context, Write *write, Exprs indices) {
  EACH (index, indices)
    if (exprs_find(write->indices, *index) < 0)
      write->condition =
          expr_and(context, write->condition, expr_less(context, *index, expr_integer(context, 1)));
  write->indices = indices;
}

// Whether the unsplit nest could spread the index over the grid at no cost, and some state needs it.
static bool is_spread(const Splitting *splitting, Expr *index) {
  EACH (write, splitting->nest->writes)
    if (exprs_find(write->indices, index) < 0)
      return false;
  EACH (whole, splitting->whole)
    if (exprs_find(reduced_indices(splitting->context, expr_nodes(splitting->context, *whole)), index) >= 0)
      return false;
  return exprs_using(splitting->context, splitting->whole, (Exprs){&index, 1, 1}).count;
}

// Writes one part's value of a state, and returns the read of it.
static Expr *store_part(Splitting *splitting, Expr *value) {
  Context *context = splitting->context;
  if (table_get(&splitting->stored, value))
    return table_get(&splitting->stored, value);
  Exprs shared = exprs_of(context, splitting->cut.part);
  EACH (index, splitting->order)
    if (expr_uses(value, *index) || is_spread(splitting, *index))
      PUSH(context, shared, *index);
  Exprs indices = exprs_of(context, splitting->cut.part);
  PUSH_ALL(context, indices, exprs_common(context, splitting->order, value->free));
  Expr *read = store_state(context, splitting->program, splitting->partial, splitting->rest.writes.items,
                           "part", indices, value);
  widen_write(context, &LAST(splitting->partial->writes), shared);
  table_set(context, &splitting->stored, value, read);
  return read;
}

Expr *condition_in_part(Context *context, Cut cut, Expr *condition) {
  return expr_and(context, expr_less(context, cut.position, cut.index->symbol->extent),
                  expr_replace(context, condition, cut.index, cut.position));
}

// Runs over the lists of all the parts.
static Expr *list_index(Splitting *splitting, Expr *rank) {
  Context *context = splitting->context;
  Expr *entry = table_get(&splitting->entries, rank);
  if (entry)
    return entry;
  const char *name = format_string(context, "%s_entry", rank->symbol->name);
  entry = expr_index(context, unused_name(context, nest_indices(context, splitting->nest), name),
                     expr_multiply(context, splitting->cut.part->symbol->extent, rank->symbol->extent));
  table_set(context, &splitting->entries, rank, entry);
  return entry;
}

static Expr *at_entry(const Splitting *splitting, Expr *list, Expr *rank, Expr *entry) {
  Context *context = splitting->context;
  Expr *length = expr_binary(context, OP_MAX, rank->symbol->extent, expr_integer(context, 1));
  Expr *from[] = {splitting->cut.part, rank}, *to[] = {expr_binary(context, OP_FLOOR_DIVIDE, entry, length),
                                                       expr_binary(context, OP_MODULO, entry, length)};
  return expr_substitute(context, list, (Exprs){from, 2, 2}, (Exprs){to, 2, 2});
}

// Each part leaves a list of orders and one of positions. Laid end to end, the lists are the terms of the
// merge, where equals still stand in their order.
static Expr *split_selection(Splitting *splitting, Expr *selection) {
  Context *context = splitting->context;
  Cut cut = splitting->cut;
  Expr *rank = selection_rank(selection),
       *condition = condition_in_part(context, cut, reduce_condition(selection));
  Expr *order = expr_replace(context, selection_order(selection), cut.index, cut.position);
  Expr *inner = expr_selection(context, cut.inner, condition, cut.inner, order, rank);
  Expr *orders = store_part(splitting, expr_selection(context, cut.inner, condition, order, order, rank)),
       *positions =
           store_part(splitting, expr_add(context, inner, expr_subtract(context, cut.position, cut.inner)));
  if (order->kind == KIND_INTEGER && order->bounds.low >= INT32_MIN && order->bounds.high <= INT32_MAX)
    orders = expr_cast(context, TYPE_I32, orders);
  Expr *entry = list_index(splitting, rank);
  order = at_entry(splitting, orders, rank, entry);
  condition = expr_at_most(context, expr_integer(context, 0), at_entry(splitting, positions, rank, entry));
  if (selection_result(selection) == selection_order(selection))
    return expr_selection(context, entry, condition, order, order, rank);
  Expr *chosen = expr_selection(context, entry, condition, entry, order, rank);
  return expr_select(
      context, expr_less(context, chosen, expr_integer(context, 0)),
      reducer_identity(context, REDUCE_RANKED, KIND_INTEGER),
      at_entry(splitting, positions, rank, expr_binary(context, OP_MAX, chosen, expr_integer(context, 0))));
}

static void split_fold(Splitting *splitting, const Fold *whole) {
  Context *context = splitting->context;
  Cut cut = splitting->cut;
  Fold plain = {whole->indices, whole->condition, {0}}, *fold = &plain;
  EACH (state, whole->states)
    if (!is_selection(state->reduction))
      PUSH(context, plain.states, *state);
  Fold inner = {exprs_replace(context, fold->indices, cut.index, cut.inner),
                .condition = condition_in_part(context, cut, fold->condition)};
  PUSH_ALL(context, inner.states, fold->states);
  EACH (state, inner.states)
    state->term = expr_replace(context, state->term, cut.index, cut.position);
  Exprs values = fold_part(context, &inner, inner.condition);
  EACH (value, values)
    *value = store_part(splitting, *value);
  Exprs merged = fold_merge_along(context, fold, values, cut.part, expr_bool(context, true));
  int taken = 0;
  EACH (state, whole->states)
    PUSH(context, splitting->merged,
         is_selection(state->reduction) ? split_selection(splitting, state->reduction)
                                        : merged.items[taken++]);
}

// Such a write goes through the same data as the folds, so the parts can do it while they have that data.
static bool goes_with_parts(const Splitting *splitting, const Write *write) {
  EACH (root, write_roots(splitting->context, write))
    if (expr_holds(*root, OP_SCAN))
      return false;
  return CONTAINS(write->indices, splitting->cut.index) &&
         !write_holds_any(splitting->context, write, splitting->whole);
}

Write write_in_parts(Context *context, Cut cut, Write write) {
  write.indices = exprs_joined(context, exprs_of(context, cut.part),
                               exprs_replace(context, write.indices, cut.index, cut.inner));
  write.subscripts = exprs_replace(context, write.subscripts, cut.index, cut.position);
  write.condition = condition_in_part(context, cut, write.condition);
  write.value = expr_replace(context, write.value, cut.index, cut.position);
  return write;
}

// Tensor cores add in one order whatever the tiles, and compute a score again faster than it is stored.
static bool suits_tensor_cores(const Splitting *splitting, Expr *sum) {
  EACH (factor, varying_factors(splitting->context, sum))
    if (narrow_type(splitting->context, splitting->program, factor->value) == splitting->program->float_type)
      return false;
  return has_crossing_factors(splitting->context, sum);
}

// The plain sums that the folds take exponentials of.
static Exprs folded_scores(const Splitting *splitting) {
  Context *context = splitting->context;
  Exprs scores = {0};
  EACH (reduction, splitting->whole)
    EACH (exponential, nodes_of_op(context, *reduction, OP_EXP_BELOW))
      EACH (sum, nodes_of_op(context, (*exponential)->operands[0], OP_REDUCE))
        if (depends_on_order(*sum) && expr_uses(*sum, splitting->cut.index) &&
            !suits_tensor_cores(splitting, *sum))
          exprs_add_once(context, &scores, *sum);
  return scores;
}

// The final nest would add a score up in another order, and a large one would then miss its own maximum by
// far. So the parts store each score that a write needs at all its points.
static void keep_scores(Splitting *splitting) {
  Context *context = splitting->context;
  Exprs scores = folded_scores(splitting);
  Search folded = {.context = context, .nodes = splitting->whole};
  for (int k = scores.count - 1; k >= 0; k--)
    EACH (reader, splitting->rest.writes) {
      Expr *score = scores.items[k];
      Search search = {.context = context, .nodes = {&score, 1, 1}};
      if (score->free.count != reader->indices.count || !exprs_within(reader->indices, score->free) ||
          !search_finds(&search,
                        expr_substitute(context, reader->value, splitting->whole, splitting->merged)) ||
          search_finds(&folded, score) || expr_holds(score, OP_SCAN))
        continue;
      const char *name = format_string(context, "%s.scores%d", reader->tensor->name, k);
      Write write = write_intermediate(context, name, splitting->program->float_type, reader->indices, score,
                                       reader->place);
      PUSH(context, splitting->own.writes, write_in_parts(context, splitting->cut, write));
      PUSH(context, splitting->whole, score);
      PUSH(context, splitting->merged, read_of_write(context, &write));
      break;
    }
}

// The largest write has every index, in the order in which its result lies in memory.
static Exprs write_order(Context *context, const Nest *nest) {
  const Write *largest = &nest->writes.items[0];
  EACH (write, nest->writes)
    if (write->indices.count > largest->indices.count)
      largest = write;
  Exprs order = {0};
  PUSH_ALL(context, order, largest->indices);
  EACH (write, nest->writes)
    exprs_add_all(context, &order, write->indices);
  return order;
}

static bool fits(Context *context, const Nest *partial) {
  EACH (write, partial->writes)
    if (write->indices.count > MAX_RANK)
      return false;
  return !nest_misplaced_scan(context, partial);
}

Cut cut_into(Context *context, Expr *index, Expr *part, Expr *inner) {
  return (Cut){index, part, inner,
               expr_add(context, expr_multiply(context, part, inner->symbol->extent), inner)};
}

Cut cut_index(Context *context, const Nest *nest, Expr *index, int parts, int multiple) {
  bool is_tile = parts == PART_PER_TILE;
  Expr *unit = expr_integer(context, multiple);
  Expr *rounds = expr_ceil_divide(context, index->symbol->extent,
                                  expr_integer(context, (int64_t)multiple * (is_tile ? 1 : parts)));
  Expr *chunk = is_tile ? unit : expr_multiply(context, unit, rounds);
  const char *name = format_string(context, "%s_part", index->symbol->name);
  Expr *part = expr_index(context, unused_name(context, nest_indices(context, nest), name),
                          is_tile ? rounds : expr_integer(context, parts));
  return cut_into(context, index, part, expr_index(context, index->symbol->name, chunk));
}

bool split_nest(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                int multiple, Nest **partial, Nest **final) {
  if ((parts < 2 && parts != PART_PER_TILE) || multiple < 1)
    return false;
  Cut cut = cut_index(context, nest, index, parts, multiple);
  Splitting splitting = {
      context, program, nest, cut, write_order(context, nest), .partial = NEW(context, Nest)};
  choose_folds(&splitting);
  if (!splitting.folds.count)
    return false;
  splitting.partial->step = nest->step;
  splitting.rest = (Nest){.step = nest->step, .sporadic = nest->sporadic};
  EACH (write, nest->writes)
    if (goes_with_parts(&splitting, write))
      PUSH(context, splitting.own.writes, write_in_parts(context, cut, *write));
    else
      PUSH(context, splitting.rest.writes, *write);
  EACH (fold, splitting.folds)
    split_fold(&splitting, *fold);
  keep_scores(&splitting);
  PUSH_ALL(context, splitting.partial->writes, splitting.own.writes);
  if (!fits(context, splitting.partial))
    return false;
  // A reduction nested in another loop may still bind the whole index.
  if (exprs_find(nest_indices(context, splitting.partial), index) >= 0)
    cut.inner->symbol->name = unused_name(context, nest_indices(context, nest),
                                          format_string(context, "%s_inner", index->symbol->name));
  *partial = splitting.partial;
  *final = nest_substitute(context, &splitting.rest, splitting.whole, splitting.merged);
  return !reads_update_of(context, *final, *partial);
}
