#include "passes/forms/split.h"

#include "ir/index/algebra.h"
#include "passes/normal/fold.h"
#include "passes/normal/merge.h"
#include "passes/normal/narrow.h"
#include "passes/normal/ready.h"
#include "passes/normal/regroup.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Expr *index;
  Cut cut;
  Exprs order; // the indices of the nest's writes
  Folds folds;
  Nest *partial, *rest; // `rest` has the writes that wait for the merge
  Exprs whole, merged;  // each split reduction, and what stands for it in the final nest
} Splitting;

// The folds over the index that wait for no other such fold.
static Folds folds_to_split(Context *context, const Nest *nest, const Expr *index) {
  Folds all = derive_folds(context, nest_outer_reductions(context, nest));
  Folds chosen = {0};
  Exprs results = {0};
  EACH (fold, all) {
    if (exprs_find((*fold)->indices, index) < 0)
      continue;
    Search earlier = {.context = context, .nodes = results};
    bool waits = false;
    EACH (state, (*fold)->states)
      waits |= search_finds(&earlier, state->reduction);
    if (waits)
      continue;
    PUSH(context, chosen, *fold);
    EACH (state, (*fold)->states)
      PUSH(context, results, state->reduction);
  }
  return chosen;
}

Write state_write(Context *context, const Program *program, const char *name, Exprs indices, Expr *value) {
  Write write = {
      .indices = indices, .subscripts = indices, .condition = expr_bool(context, true), .value = value};
  Exprs shape = {0};
  EACH (index, indices)
    PUSH(context, shape, (*index)->symbol->extent);
  Type type = value->kind == KIND_FLOAT     ? program->float_type
              : value->kind == KIND_INTEGER ? TYPE_I64
                                            : TYPE_BOOL;
  write.tensor = tensor_create(context, name, TENSOR_INTERMEDIATE, type, shape);
  return write;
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
  Context *context = splitting->context;
  bool is_used = false;
  EACH (write, splitting->nest->writes)
    if (exprs_find(write->indices, index) < 0)
      return false;
  EACH (fold, splitting->folds)
    EACH (state, (*fold)->states) {
      Exprs reductions = nodes_of_op(context, state->reduction, OP_REDUCE);
      EACH (reduction, reductions)
        if (exprs_find(reduce_indices(*reduction), index) >= 0)
          return false;
      is_used = is_used || expr_uses(state->reduction, index);
    }
  return is_used;
}

// Writes one part's value of a state, and returns the read of it.
static Expr *store_state(Splitting *splitting, Expr *value) {
  Context *context = splitting->context;
  const Write *first = &splitting->rest->writes.items[0];
  Exprs indices = {0}, shared = {0};
  PUSH(context, indices, splitting->cut.part);
  PUSH(context, shared, splitting->cut.part);
  EACH (index, splitting->order) {
    if (expr_uses(value, *index))
      PUSH(context, indices, *index);
    if (expr_uses(value, *index) || is_spread(splitting, *index))
      PUSH(context, shared, *index);
  }
  const char *name =
      format_string(context, "%s.part%d", first->tensor->name, splitting->partial->writes.count);
  Write write = state_write(context, splitting->program, name, indices, value);
  write.place = first->place;
  widen_write(context, &write, shared);
  PUSH(context, splitting->partial->writes, write);
  return expr_read(context, write.tensor, write.subscripts.items);
}

// The fold over one part.
static Fold fold_in_part(const Splitting *splitting, const Fold *fold) {
  Context *context = splitting->context;
  Expr *index = splitting->index, *position = splitting->cut.position;
  Fold inner = {.condition = expr_and(context, expr_less(context, position, index->symbol->extent),
                                      expr_replace(context, fold->condition, index, position))};
  EACH (own, fold->indices)
    PUSH(context, inner.indices, *own == index ? splitting->cut.inner : *own);
  EACH (state, fold->states) {
    PUSH(context, inner.states, *state);
    LAST(inner.states).term = expr_replace(context, state->term, index, position);
  }
  return inner;
}

static void split_fold(Splitting *splitting, const Fold *fold) {
  Context *context = splitting->context;
  Fold inner = fold_in_part(splitting, fold);
  Exprs values = fold_part(context, &inner, inner.condition), reads = {0};
  EACH (value, values)
    PUSH(context, reads, store_state(splitting, *value));
  Exprs merged = fold_merge_along(context, fold, reads, splitting->cut.part, expr_bool(context, true));
  EACH (value, merged)
    PUSH(context, splitting->merged, *value);
}

static Expr *read_merged(Context *context, Expr *e, void *state) {
  Splitting *splitting = state;
  return expr_substitute(context, e, splitting->whole, splitting->merged);
}

// Such a write goes through the same data as the folds, so the parts can do it while they have that data.
static bool goes_with_parts(const Splitting *splitting, const Write *write) {
  Search folded = {.context = splitting->context, .nodes = splitting->whole};
  Exprs roots = write_roots(splitting->context, write);
  EACH (root, roots)
    if (search_finds(&folded, *root) || nodes_of_op(splitting->context, *root, OP_SCAN).count)
      return false;
  return exprs_find(write->indices, splitting->index) >= 0;
}

static Write write_in_parts(const Splitting *splitting, const Write *whole) {
  Context *context = splitting->context;
  Expr *index = splitting->index, *position = splitting->cut.position;
  Write write = *whole;
  write.indices = write.subscripts = (Exprs){0};
  PUSH(context, write.indices, splitting->cut.part);
  EACH (own, whole->indices)
    PUSH(context, write.indices, *own == index ? splitting->cut.inner : *own);
  EACH (subscript, whole->subscripts)
    PUSH(context, write.subscripts, expr_replace(context, *subscript, index, position));
  write.condition = expr_and(context, expr_less(context, position, index->symbol->extent),
                             expr_replace(context, whole->condition, index, position));
  write.value = expr_replace(context, whole->value, index, position);
  return write;
}

// Lists the split reductions and the writes that wait for them, and returns the parts' own writes.
static Nest share_out_writes(Splitting *splitting) {
  Context *context = splitting->context;
  EACH (fold, splitting->folds)
    EACH (state, (*fold)->states)
      PUSH(context, splitting->whole, state->reduction);
  Nest own = {0};
  splitting->rest = NEW(context, Nest);
  *splitting->rest = (Nest){.step = splitting->nest->step, .sporadic = splitting->nest->sporadic};
  EACH (write, splitting->nest->writes)
    if (goes_with_parts(splitting, write))
      PUSH(context, own.writes, write_in_parts(splitting, write));
    else
      PUSH(context, splitting->rest->writes, *write);
  return own;
}

// Tensor cores add in one order whatever the tiles, and compute a score again faster than it is stored.
static bool suits_tensor_cores(const Splitting *splitting, Expr *sum) {
  Factors factors = varying_factors(splitting->context, sum);
  EACH (factor, factors)
    if (narrow_type(splitting->context, splitting->program, factor->value) == splitting->program->float_type)
      return false;
  return has_crossing_factors(splitting->context, sum);
}

// The plain sums that the folds take exponentials of.
static Exprs folded_scores(const Splitting *splitting) {
  Context *context = splitting->context;
  Exprs scores = {0};
  EACH (reduction, splitting->whole) {
    Exprs exponentials = nodes_of_op(context, *reduction, OP_EXP_BELOW);
    EACH (exponential, exponentials) {
      Exprs inner = nodes_of_op(context, (*exponential)->operands[0], OP_REDUCE);
      EACH (sum, inner)
        if (depends_on_order(*sum) && expr_uses(*sum, splitting->index) &&
            !suits_tensor_cores(splitting, *sum))
          exprs_add_once(context, &scores, *sum);
    }
  }
  return scores;
}

// The final nest would add a score up in another order, and a large one would then miss its own maximum by
// far. So the parts store each score that a write needs at all its points.
static void keep_scores(Splitting *splitting, Nest *own) {
  Context *context = splitting->context;
  Exprs scores = folded_scores(splitting);
  Search folded = {.context = context, .nodes = splitting->whole};
  for (int k = scores.count - 1; k >= 0; k--)
    EACH (reader, splitting->rest->writes) {
      Expr *score = scores.items[k];
      Search search = {.context = context, .nodes = {&score, 1, 1}};
      if (score->free.count != reader->indices.count || !exprs_within(reader->indices, score->free) ||
          !search_finds(&search, read_merged(context, reader->value, splitting)) ||
          search_finds(&folded, score) || nodes_of_op(context, score, OP_SCAN).count)
        continue;
      const char *name = format_string(context, "%s.scores%d", reader->tensor->name, k);
      Write write = state_write(context, splitting->program, name, reader->indices, score);
      write.place = reader->place;
      PUSH(context, own->writes, write_in_parts(splitting, &write));
      PUSH(context, splitting->whole, score);
      PUSH(context, splitting->merged, expr_read(context, write.tensor, write.subscripts.items));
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
  EACH (index, largest->indices)
    PUSH(context, order, *index);
  EACH (write, nest->writes)
    EACH (index, write->indices)
      exprs_add_once(context, &order, *index);
  return order;
}

static bool fits(Context *context, const Nest *partial) {
  EACH (write, partial->writes)
    if (write->indices.count > MAX_RANK)
      return false;
  return !nest_misplaced_scan(context, partial);
}

static Cut cut_into(Context *context, const Nest *nest, const Expr *index, Expr *parts, Expr *chunk) {
  const char *name = index->symbol->name;
  Expr *part = expr_index(
      context, unused_name(context, nest_indices(context, nest), format_string(context, "%s_part", name)),
      parts);
  Expr *inner = expr_index(context, name, chunk);
  return (Cut){part, inner, expr_add(context, expr_multiply(context, part, chunk), inner)};
}

Cut cut_index(Context *context, const Nest *nest, Expr *index, int parts, int multiple) {
  Expr *extent = index->symbol->extent, *unit = expr_integer(context, multiple);
  if (parts == PART_PER_TILE)
    return cut_into(context, nest, index, expr_ceil_divide(context, extent, unit), unit);
  Expr *rounds = expr_ceil_divide(context, extent, expr_integer(context, (int64_t)multiple * parts));
  return cut_into(context, nest, index, expr_integer(context, parts), expr_multiply(context, unit, rounds));
}

bool split_nest(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                int multiple, Nest **partial, Nest **final) {
  if ((parts < 2 && parts != PART_PER_TILE) || multiple < 1)
    return false;
  Folds folds = folds_to_split(context, nest, index);
  if (!folds.count)
    return false;
  Exprs indices = nest_indices(context, nest);
  const char *name = index->symbol->name;
  Splitting splitting = {context,
                         program,
                         nest,
                         index,
                         cut_index(context, nest, index, parts, multiple),
                         .order = write_order(context, nest),
                         .folds = folds,
                         .partial = NEW(context, Nest)};
  splitting.partial->step = nest->step;
  Nest own = share_out_writes(&splitting);
  EACH (fold, folds)
    split_fold(&splitting, *fold);
  keep_scores(&splitting, &own);
  EACH (write, own.writes)
    PUSH(context, splitting.partial->writes, *write);
  if (!fits(context, splitting.partial))
    return false;
  // A reduction nested in another loop may still bind the whole index.
  if (exprs_find(nest_indices(context, splitting.partial), index) >= 0)
    splitting.cut.inner->symbol->name =
        unused_name(context, indices, format_string(context, "%s_inner", name));
  *partial = splitting.partial;
  *final = nest_map(context, splitting.rest, read_merged, &splitting);
  return true;
}
