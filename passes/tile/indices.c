#include "passes/tile/indices.h"

#include "ir/nest/overwrites.h"
#include "passes/normal/owners.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"
#include "passes/tile/selections.h"

#include <stdlib.h>

double tensor_typical_bytes(const Setting *setting, const Tensor *tensor) {
  return typical_bytes(setting->context, setting->typical, tensor);
}

int64_t typical_length(const Setting *setting, const Expr *index) {
  return typical_value(setting->context, setting->typical, index->symbol->extent);
}

// Where an index lies in the tensors that use it, weighted by their sizes.
typedef struct {
  double innermost, depth, weight;
} Standing;

static void weigh_access(const Setting *setting, Expr *access, double weight, Exprs all,
                         Standing *standings) {
  int inner = placement_of(setting->memory, access->tensor)->inner_axis;
  weight *= 1 + tensor_typical_bytes(setting, access->tensor);
  for (int axis = 0; axis < access->count; axis++)
    for (int i = 0; i < all.count; i++) {
      if (!expr_uses(access->operands[axis], all.items[i]))
        continue;
      int64_t step = coefficient_of(setting->context, access->operands[axis], all.items[i]);
      bool is_dense = step == 1 || step == -1;
      int depth = axis == inner ? 0 : inner == 0 ? axis : access->count - axis - (axis < inner);
      bool has_room = typical_length(setting, all.items[i]) > 1;
      // Of two indices in one subscript, the longer one is worth the vector.
      double length = (double)smaller(typical_length(setting, all.items[i]), 64);
      standings[i].innermost +=
          depth == 0 && has_room ? weight * (is_dense ? 1 : 0.3) * (1 + length / 4096) : 0;
      standings[i].depth += weight * (depth + (is_dense ? 0 : 0.5) + (has_room ? 0 : 0.25));
      standings[i].weight += weight;
    }
}

static Exprs in_memory_order(const Setting *setting, const Nest *nest, const Indices *indices) {
  Context *context = setting->context;
  Exprs all = {0}, order = {0};
  exprs_add_all(context, &all, exprs_joined(context, indices->written, indices->reduced));
  Standing *standings = NEW_ARRAY(context, Standing, all.count + 1);
  Table counted = {0};
  EACH (write, nest->writes)
    weigh_access(setting, read_of_write(context, write), 1.1, all, standings);
  EACH (node, indices->nodes)
    if ((*node)->op == OP_READ)
      weigh_access(setting, *node, table_add(context, &counted, (*node)->tensor) ? 1 : 0.01, all, standings);
  while (order.count < all.count) {
    int best = -1;
    double best_score = 0;
    for (int i = 0; i < all.count; i++) {
      const Standing *standing = &standings[i];
      double score = order.count == 0 && standing->innermost > 0 ? standing->innermost
                     : standing->weight > 0                      ? -standing->depth / standing->weight
                                                                 : -MAX_RANK;
      if (exprs_find(order, all.items[i]) < 0 && (best < 0 || score > best_score)) {
        best = i;
        best_score = score;
      }
    }
    PUSH(context, order, all.items[best]);
  }
  return order;
}

static void note_windows(Context *context, Indices *indices, Expr *read) {
  for (int axis = 0; axis < read->count; axis++) {
    Linear form = linear_form(context, read->operands[axis]);
    int lone = 0;
    EACH (term, form.terms)
      lone += expr_is_index(term->atom) && term->coefficient >= -4 && term->coefficient <= 4;
    EACH (term, form.terms)
      if (expr_is_index(term->atom) &&
          (lone > 1 || (form.constant != 0 && form.constant >= -4 && form.constant <= 4)))
        exprs_add_once(context, &indices->windowed, term->atom);
  }
}

// A thread that holds all of a very short index knows it in each register, so choices by it cost nothing.
static void note_cases(Context *context, Indices *indices, const Expr *chooser) {
  enum { MOST_CASES = 4 };
  EACH (index, chooser->free)
    if (expr_is_index(*index) && (*index)->symbol->extent->op == OP_CONSTANT &&
        (*index)->symbol->extent->integer <= MOST_CASES)
      exprs_add_once(context, &indices->windowed, *index);
}

static void note_ordered(Context *context, Indices *indices, const Fold *fold) {
  exprs_add_all(context, &indices->inside, fold->indices);
  if (!fold_has_merge(fold))
    exprs_add_all(context, &indices->single, fold->indices);
}

static void note_scan(Context *context, Indices *indices, Expr *scan) {
  Expr *index = scan->operands[3];
  exprs_add_once(context, &indices->scanned, index);
  note_ordered(context, indices, fold_of_scans(context, exprs_of(context, scan), index));
  exprs_add_all(context, &indices->whole,
                exprs_common(context, exprs_without(context, scan->free, index), indices->reduced));
}

static void note_selection(const Setting *setting, Indices *indices, Expr *selection) {
  Context *context = setting->context;
  exprs_add_once(context, &indices->whole, selection_rank(selection));
  exprs_add_once(context, &indices->inside, selection_rank(selection));
  if (!counted_bins(setting, selection))
    return;
  exprs_add_once(context, &indices->whole, selection_index(selection));
  exprs_add_all(context, &indices->single,
                exprs_without(context, selection->free, selection_rank(selection)));
}

// A tile of a held tensor serves only reads that keep to its own points, unless it is whole.
static void note_held(Context *context, Indices *indices, const State *state) {
  for (int axis = 0; axis < state->axes.count; axis++) {
    Expr *index = state->axes.items[axis];
    bool is_mixed = CONTAINS(indices->inside, index) || CONTAINS(indices->reduced, index);
    EACH (node, indices->nodes)
      is_mixed |= state_read_by(indices->recurrence, *node) == state && point_of(*node).items[axis] != index;
    exprs_add_once(context, &indices->held, index);
    if (is_mixed) {
      exprs_add_once(context, &indices->whole, index);
      exprs_add_once(context, &indices->inside, index);
    }
  }
}

static void note_recurrence(const Setting *setting, Indices *indices, const Nest *nest) {
  indices->recurrence = fold_of_recurrence(setting->context, setting->memory->facts, nest);
  note_ordered(setting->context, indices, indices->recurrence);
  EACH (state, indices->recurrence->states)
    note_held(setting->context, indices, state);
}

// As bound_slope, but on average: `64 * (i // 64)` grows as i does.
static int64_t mean_slope(Context *context, Expr *limit, Expr *index) {
  if ((limit->op != OP_LESS && limit->op != OP_LESS_EQUAL) || limit->operands[0]->kind != KIND_INTEGER)
    return 0;
  Expr *room = expr_subtract(context, limit->operands[1], limit->operands[0]);
  EACH (term, linear_form(context, room).terms)
    if (term->atom->op == OP_FLOOR_DIVIDE && expr_uses(term->atom, index) &&
        expr_is_integer(term->atom->operands[1], llabs(term->coefficient)))
      room =
          expr_add(context, room,
                   expr_multiply(context, expr_integer(context, term->coefficient > 0 ? 1 : -1),
                                 expr_subtract(context, term->atom->operands[0],
                                               expr_multiply(context, term->atom->operands[1], term->atom))));
  return coefficient_of(context, room, index);
}

static void note_unevenness(Context *context, Indices *indices, Expr *reduction) {
  Exprs limits =
      exprs_using(context, expr_conjuncts(context, reduce_condition(reduction)), reduce_indices(reduction));
  EACH (index, exprs_common(context, indices->written, reduction->free)) {
    int64_t growth = 0;
    EACH (limit, limits)
      growth += mean_slope(context, *limit, *index);
    if (growth != 0 && !indices->uneven) {
      indices->uneven = *index;
      indices->lengthens = growth > 0;
    }
  }
}

static bool can_ride(Context *context, const Write *write, const Fold *fold) {
  return !write_holds_any(context, write, fold_nodes(context, fold)) &&
         exprs_within(fold->indices, write->indices) &&
         exprs_within(expr_conjuncts(context, fold->condition), expr_conjuncts(context, write->condition));
}

// A loop that stays beside this one would read the data a second time anyway.
static bool replaces_all_loops(Context *context, const Nest *nest, Folds folds, const Fold *fold) {
  EACH (other, folds)
    if (*other != fold && have_common_index((*other)->indices, fold->indices))
      return false;
  EACH (write, nest->writes)
    if (have_common_index(write->indices, fold->indices) && !can_ride(context, write, fold))
      return false;
  return true;
}

// The cost model and the tiler go by this one list.
static void note_shared_loops(Context *context, Indices *indices, const Nest *nest) {
  Exprs free_to_loop =
      exprs_minus(context, exprs_common(context, indices->inside, indices->reduced), indices->scanned);
  Folds folds = free_to_loop.count ? derive_folds(context, nest_outer_reductions(context, nest)) : (Folds){0};
  EACH (fold, folds) {
    if (!exprs_within((*fold)->indices, free_to_loop) || !replaces_all_loops(context, nest, folds, *fold))
      continue;
    PUSH(context, indices->shared_loops, (SharedLoop){LAST((*fold)->states).node, (*fold)->indices, {0}});
    EACH (state, (*fold)->states)
      exprs_add_all(context, &LAST(indices->shared_loops).uses, state->node->free);
  }
}

Indices *indices_of(const Setting *setting, const Nest *nest) {
  Context *context = setting->context;
  Indices *indices = NEW(context, Indices);
  indices->nodes = nest_nodes(context, nest);
  EACH (write, nest->writes)
    exprs_add_all(context, &indices->written, write->indices);
  EACH (write, nest->writes)
    exprs_add_all(context, &indices->inside, exprs_minus(context, indices->written, write->indices));
  indices->reduced = reduced_indices(context, indices->nodes);
  EACH (node, indices->nodes) {
    if ((*node)->op == OP_REDUCE)
      note_unevenness(context, indices, *node);
    if ((*node)->op == OP_REDUCE && exceptional_index(context, *node))
      exprs_add_once(context, &indices->single, exceptional_index(context, *node));
    if (is_selection(*node))
      note_selection(setting, indices, *node);
    if ((*node)->op == OP_SCAN)
      note_scan(context, indices, *node);
    if ((*node)->op == OP_READ && !(*node)->tensor->is_held)
      note_windows(context, indices, *node);
    if ((*node)->op == OP_SELECT || (*node)->op == OP_MODULO)
      note_cases(context, indices, (*node)->operands[0]);
  }
  Overwrites overwrites = find_overwrites(context, setting->memory->facts, nest);
  exprs_add_all(context, &indices->inside, overwrites.in_one_block);
  exprs_add_all(context, &indices->whole, overwrites.in_one_tile);
  if (nest->carried)
    note_recurrence(setting, indices, nest);
  else
    note_shared_loops(context, indices, nest);
  indices->all = in_memory_order(setting, nest, indices);
  return indices;
}

Exprs tangled_indices(Context *context, const Expr *read, Exprs indices) {
  Exprs tangled = {0};
  EACH (subscript, expr_operands(read)) {
    Exprs found = {0};
    EACH (index, exprs_common(context, indices, (*subscript)->free)) {
      int64_t step = coefficient_of(context, *subscript, *index);
      if (step >= -1 && step <= 1)
        PUSH(context, found, *index);
    }
    if (found.count > 1)
      exprs_add_all(context, &tangled, found);
  }
  return tangled;
}
