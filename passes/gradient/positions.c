// The slope of a selection goes to the term that was chosen. So each becomes a gather, `Z[b, at[b,r]]`, at
// positions that have no slope, and the rules for gathers do the rest. Positions that the op returns are not
// found again. Terms that are named only to be chosen among are computed at those positions alone, so the
// slope of a few nearest neighbours never spreads over all the distances.
#include "ir/expr/selection.h"
#include "ir/loop/recurrence.h"
#include "passes/gradient/private.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/strays.h"

typedef struct {
  Program *program;
  const Facts *facts;
  const Definition *current;
  Definitions members; // of its recurrence, if any
  Definitions done;
  Table placed;    // the definitions in `done`
  Table positions; // from a key to the definition that holds those positions
  Table sparse;    // from a tensor to its definition, if only a few of its points get a slope
  IndexPool pool;
} Gathering;

// ---- Terms that are only chosen among

static bool takes_few_ranks(const Expr *selection) {
  enum { FEW_RANKS = 256 };
  Expr *terms = selection_index(selection)->symbol->extent;
  EACH (index, selection_rank(selection)->free) {
    Expr *extent = (*index)->symbol->extent;
    if (!expr_uses(selection_order(selection), *index) &&
        (extent == terms || (extent->op == OP_CONSTANT && extent->integer > FEW_RANKS)))
      return false;
  }
  return true;
}

// Adds the tensors that `e` reads outside selections of a few ranks.
static void note_dense_reads(Context *context, Table *dense, Table *seen, Expr *e) {
  if (!table_add(context, seen, e) || (is_selection(e) && (e->kind != KIND_FLOAT || takes_few_ranks(e))))
    return;
  if (e->op == OP_READ)
    table_add(context, dense, e->tensor);
  EACH (operand, expr_operands(e))
    note_dense_reads(context, dense, seen, *operand);
}

static Table find_sparse(Context *context, Definitions definitions) {
  Table dense = {0}, seen = {0}, sparse = {0};
  for (int at = definitions.count - 1; at >= 0; at--) {
    Definition *definition = definitions.items[at];
    Tensor *tensor = definition->tensor;
    if (definition->value->kind != KIND_FLOAT)
      continue;
    if (tensor->role == TENSOR_INTERMEDIATE && !definition->step && !table_get(&dense, tensor) &&
        !expr_holds(definition->value, OP_RANKED))
      table_set(context, &sparse, tensor, definition);
    else
      note_dense_reads(context, &dense, &seen, definition->value);
  }
  return sparse;
}

typedef struct {
  const Table *sparse;
  const Facts *facts;
  Expr *index; // of the selection
  Table done;
} Unfolding;

// Puts their formulas in place of the sparse tensors that vary with the index. A reduction is left as it is,
// since what it reads would be computed again for each of its terms.
static Expr *unfolded(Context *context, Expr *e, void *state) {
  Unfolding *unfolding = state;
  if (!expr_uses(e, unfolding->index) || e->op == OP_REDUCE)
    return e;
  Expr *result = table_get(&unfolding->done, e);
  if (result)
    return result;
  const Definition *definition = e->op == OP_READ ? table_get(unfolding->sparse, e->tensor) : NULL;
  if (definition && !proves(context, unfolding->facts, read_in_range(context, e->tensor, e->operands)))
    definition = NULL;
  result = definition ? unfolded(context, definition_at_read(context, definition, e), state)
                      : expr_map_operands(context, e, unfolded, state);
  if (definition && e->tensor->declared)
    result = expr_cast(context, e->tensor->type, result);
  table_set(context, &unfolding->done, e, result);
  return result;
}

// ---- Gathers

static void place(Context *context, Gathering *gathering, Definition *definition) {
  if (!table_get(&gathering->placed, definition))
    PUSH(context, gathering->done, definition);
  table_add(context, &gathering->placed, definition);
}

// A narrower type would not hold all the positions in a row of ordinary length.
static bool holds_positions(const Definition *definition) {
  Type type = definition->tensor->type;
  return positioned_selection(definition->value) && !definition->step &&
         (type == TYPE_I64 || type == TYPE_I32) && definition->value->free.count == definition->indices.count;
}

static void require_positions_fit(Context *context, Program *program, const Definition *definition) {
  Expr *extent = selection_index(positioned_selection(definition->value))->symbol->extent;
  const char *message = format_string(context, "the positions do not fit '%s'", definition->tensor->name);
  if (definition->tensor->type == TYPE_I32)
    require_once(context, program,
                 (Requirement){expr_at_most(context, extent, expr_integer(context, (int64_t)1 << 31)),
                               message, definition->place});
}

static Expr *named_position(Context *context, Gathering *gathering, Expr *position) {
  const Definition *current = gathering->current;
  if (!fits_a_tensor(position) || reads_members(context, position, gathering->members))
    return position;
  Exprs axes = expr_free_in_order(context, position, current->indices);
  Expr *key = canonical_key(context, &gathering->pool, axes, position);
  Definition *definition = table_get(&gathering->positions, key);
  if (definition) {
    require_positions_fit(context, gathering->program, definition);
  } else {
    const char *name = unused_tensor_name(context, gathering->program, current->tensor->name, "at");
    definition = define_intermediate(context, gathering->program, name, axes, position, current->place);
    PUSH(context, gathering->program->definitions, definition); // so that its name counts as taken
    table_set(context, &gathering->positions, key, definition);
  }
  place(context, gathering, definition);
  return expr_read(context, definition->tensor, axes.items);
}

static Expr *as_gather(Context *context, Expr *e, void *state) {
  if (!is_selection(e) || e->kind != KIND_FLOAT)
    return e;
  Expr *position = selection_position(context, e, selection_rank(e));
  const Gathering *gathering = state;
  Unfolding unfolding = {&gathering->sparse, gathering->facts, .index = selection_index(e)};
  Expr *term = unfolded(context, selection_result(e), &unfolding);
  return selection_at(context, selection_like(context, e, term, selection_rank(e)),
                      positioned_selection(position) ? named_position(context, state, position) : position);
}

void gather_selections(Context *context, Program *forward) {
  Gathering gathering = {forward, program_facts(context, forward),
                         .sparse = find_sparse(context, forward->definitions)};
  Definitions written = forward->definitions;
  EACH (definition, written)
    if (holds_positions(*definition))
      table_set(context, &gathering.positions,
                canonical_key(context, &gathering.pool, (*definition)->indices, (*definition)->value),
                *definition);
  EACH (group, definition_groups(context, written)) {
    gathering.members = group->items[0]->step ? *group : (Definitions){0};
    EACH (definition, *group) {
      gathering.current = *definition;
      if (expr_holds((*definition)->value, OP_RANKED))
        (*definition)->value = expr_rewrite(context, (*definition)->value, as_gather, &gathering);
    }
    EACH (definition, *group)
      place(context, &gathering, *definition);
  }
  forward->definitions = gathering.done;
}
