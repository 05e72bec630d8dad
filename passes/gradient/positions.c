// The slope of a selection goes to the term that was chosen. So each becomes a gather, `Z[b, at[b,r]]`, at
// positions that have no slope, and the rules for gathers do the rest. Positions that the op returns are not
// found again.
#include "ir/expr/selection.h"
#include "ir/loop/recurrence.h"
#include "passes/gradient/private.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/strays.h"

typedef struct {
  Program *program;
  const Definition *current;
  Definitions members; // of its recurrence, if any
  Definitions done;
  Table placed;    // the definitions in `done`
  Table positions; // from a key to the definition that holds those positions
  IndexPool pool;
} Gathering;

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
  return selection_at(context, e,
                      positioned_selection(position) ? named_position(context, state, position) : position);
}

void gather_selections(Context *context, Program *forward) {
  Gathering gathering = {.program = forward};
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
