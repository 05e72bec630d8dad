#include "passes/forms/split.h"

#include "ir/index/algebra.h"
#include "ir/nest/overwrites.h"
#include "passes/normal/narrow.h"
#include "passes/normal/ready.h"
#include "passes/normal/regroup.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Cut cut;
  Merger merger;
  Exprs order; // the indices of the states, as they are to lie in memory
  Folds folds;
  Nest *partial;       // so far only the states
  Nest *ends;          // where the folds are ordered: the merged states
  Nest own, rest;      // the writes that the parts do, and those that wait for the merge
  Exprs whole, merged; // the node of each state, and what stands for it in the last nest
  Table stored;        // the read of each value that is written
} Splitting;

// Every part will be taken again, with all the writes, from a value that is stored for it.
static bool can_continue(const Splitting *splitting, const Fold *fold, Exprs nodes) {
  Expr *index = splitting->cut.index;
  EACH (write, splitting->nest->writes)
    if (!CONTAINS(write->indices, index))
      return false;
  EACH (state, fold->states)
    if (nodes_of_op(splitting->context, state->node, OP_SCAN).count > 1 || !fits_a_tensor(state->node))
      return false;
  return !splitting->nest->step && !CONTAINS(reduced_indices(splitting->context, nodes), index);
}

// The folds over the index that have a merge, and wait for no other such fold.
static void choose_folds(Splitting *splitting) {
  Context *context = splitting->context;
  Exprs nodes = nest_nodes(context, splitting->nest);
  Fold *scans = fold_of_scans(context, nodes, splitting->cut.index);
  Folds folds = {&scans, 1, 1};
  if (!scans->states.count)
    folds = derive_folds(context, nest_outer_reductions(context, splitting->nest));
  EACH (fold, folds) {
    Search earlier = {.context = context, .nodes = splitting->whole};
    bool can_split = CONTAINS((*fold)->indices, splitting->cut.index) && fold_has_merge(*fold) &&
                     (!(*fold)->is_ordered || can_continue(splitting, *fold, nodes));
    EACH (state, (*fold)->states)
      can_split = can_split && !search_finds(&earlier, state->node);
    if (!can_split)
      continue;
    PUSH(context, splitting->folds, *fold);
    PUSH_ALL(context, splitting->whole, fold_nodes(context, *fold));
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

// Writes a value of the state for each part or phase, and returns the read of it.
static Expr *store_along(Splitting *splitting, Expr *along, const State *state, Expr *value) {
  Context *context = splitting->context;
  if (table_get(&splitting->stored, value))
    return table_get(&splitting->stored, value);
  bool is_part = along == splitting->cut.part;
  Nest *nest = is_part ? splitting->partial : splitting->ends;
  Exprs indices = exprs_of(context, along), shared = exprs_of(context, along);
  PUSH_ALL(context, indices, exprs_common(context, splitting->order, value->free));
  EACH (index, splitting->order)
    if (expr_uses(state->node, *index) || is_spread(splitting, *index))
      PUSH(context, shared, *index);
  Expr *read = store_state(context, splitting->program, nest, splitting->rest.writes.items,
                           is_part ? "part" : "start", indices, value);
  widen_write(context, &LAST(nest->writes), shared);
  table_set(context, &splitting->stored, value, read);
  return read;
}

// Makes the write of a scan within a part the write of its last value.
static void keep_last_point(Context *context, const Fold *part, Write *write) {
  Expr *inner = part->indices.items[0];
  if (!expr_uses(write->value, inner) || CONTAINS(write->indices, inner))
    return;
  Expr *last = part->backward ? expr_integer(context, 0)
                              : expr_subtract(context, inner->symbol->extent, expr_integer(context, 1));
  write->indices = exprs_joined(context, write->indices, exprs_of(context, inner));
  write->condition = expr_and(context, write->condition, expr_equal(context, inner, last));
}

static void split_fold(Splitting *splitting, const Fold *fold) {
  Context *context = splitting->context;
  Fold *part = fold_in_part(context, fold, splitting->cut);
  Summary *summaries = fold_summaries(&splitting->merger, part);
  for (int k = 0; k < fold->states.count; k++)
    for (Expr **item = summaries[k].items; item < summaries[k].items + SUMMARY_COUNT; item++)
      if (*item)
        *item = store_along(splitting, splitting->cut.part, &fold->states.items[k], *item);
  Exprs merged = fold_merge_summaries(&splitting->merger, fold, summaries);
  if (fold->is_ordered) {
    EACH (write, splitting->partial->writes)
      keep_last_point(context, part, write);
    for (int k = 0; k < merged.count; k++)
      merged.items[k] =
          store_along(splitting, splitting->merger.phase, &fold->states.items[k], merged.items[k]);
    merged = fold_values(context, fold_continued(&splitting->merger, part, merged), part->condition);
  }
  PUSH_ALL(context, splitting->merged, merged);
}

// Such a write goes through the same data as the folds, so the parts can do it while they have that data.
static bool goes_with_parts(const Splitting *splitting, const Write *write) {
  EACH (root, write_roots(splitting->context, write))
    if (expr_holds(*root, OP_SCAN))
      return false;
  return !splitting->ends && CONTAINS(write->indices, splitting->cut.index) &&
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

// The largest write has every index, in the order in which its result lies in memory. Before them come those
// of a scan that only a reduction around it binds.
static Exprs state_order(const Splitting *splitting) {
  Context *context = splitting->context;
  const Nest *nest = splitting->nest;
  const Write *largest = &nest->writes.items[0];
  EACH (write, nest->writes)
    if (write->indices.count > largest->indices.count)
      largest = write;
  Exprs written = {0}, order = {0};
  PUSH_ALL(context, written, largest->indices);
  EACH (write, nest->writes)
    exprs_add_all(context, &written, write->indices);
  EACH (node, splitting->ends ? splitting->whole : (Exprs){0})
    exprs_add_all(context, &order, exprs_minus(context, (*node)->free, written));
  return exprs_without(context, exprs_joined(context, order, written), splitting->cut.index);
}

static bool fits(Context *context, const Nest *partial) {
  EACH (write, partial->writes)
    if (write->indices.count > MAX_RANK)
      return false;
  return !nest_misplaced_scan(context, partial);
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

static Nest *last_nest(const Splitting *splitting) {
  Context *context = splitting->context;
  if (!splitting->ends)
    return nest_substitute(context, &splitting->rest, splitting->whole, splitting->merged);
  // A reduction around a scan binds the same index in what replaces it, which a substitution would prevent.
  Nest *last = nest_exchange(context, splitting->nest, splitting->whole, splitting->merged);
  EACH (write, last->writes)
    *write = write_in_parts(context, splitting->cut, *write);
  return last;
}

static void share_writes(Splitting *splitting) {
  Context *context = splitting->context;
  const Nest *nest = splitting->nest;
  splitting->partial->step = nest->step;
  splitting->rest = (Nest){.step = nest->step};
  EACH (write, nest->writes)
    if (goes_with_parts(splitting, write))
      PUSH(context, splitting->own.writes, write_in_parts(context, splitting->cut, *write));
    else
      PUSH(context, splitting->rest.writes, *write);
}

Nests split_nest(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                 int multiple) {
  Nests nests = {0};
  if ((parts < 2 && parts != PART_PER_TILE) || multiple < 1)
    return nests;
  Cut cut = cut_index(context, nest, index, parts, multiple);
  Splitting splitting = {
      context, program, nest, cut, {context, program, nest, .cut = cut}, .partial = NEW(context, Nest)};
  choose_folds(&splitting);
  if (!splitting.folds.count)
    return nests;
  splitting.ends = splitting.folds.items[0]->is_ordered ? NEW(context, Nest) : NULL;
  splitting.order = state_order(&splitting);
  share_writes(&splitting);
  EACH (fold, splitting.folds)
    split_fold(&splitting, *fold);
  if (!splitting.ends)
    keep_scores(&splitting);
  PUSH_ALL(context, splitting.partial->writes, splitting.own.writes);
  if (!fits(context, splitting.partial))
    return nests;
  // A reduction nested in another loop may still bind the whole index.
  if (exprs_find(nest_indices(context, splitting.partial), index) >= 0)
    cut.inner->symbol->name = unused_name(context, nest_indices(context, nest),
                                          format_string(context, "%s_inner", index->symbol->name));
  PUSH(context, nests, splitting.partial);
  if (splitting.ends)
    PUSH(context, nests, splitting.ends);
  PUSH(context, nests, last_nest(&splitting));
  return reads_update_of(context, LAST(nests), splitting.partial) ? (Nests){0} : nests;
}
