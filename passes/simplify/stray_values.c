// Which values could give a NaN where a read strays, and how they are made to.
#include "ir/loop/recurrence.h"
#include "passes/normal/terms.h"
#include "passes/simplify/strays.h"

#include <math.h>

// What becomes of a value on its ways to the outputs.
enum {
  FATE_SUMMED = 1,
  FATE_HIDDEN = 2,   // it reaches a comparison or an integer, where a NaN would not show
  FATE_OPERAND = 4,  // of a contraction, with so little done to it that it may be copied as it is
  FATE_UNMASKED = 8, // it reaches an operand that a mask may leave as it is, to be multiplied by 0
};

static unsigned fate_of(const StrayMap *map, const void *key) {
  const unsigned *fate = table_get(&map->fates, key);
  return fate ? *fate : 0;
}

static void add_fate(StrayMap *map, const void *key, unsigned more) {
  if (more)
    *TABLE_RECORD(map->context, &map->fates, key, unsigned) |= more;
}

static bool may_hide_nan(const Expr *e) {
  if (e->op == OP_POWER)
    return e->operands[1]->op != OP_CONSTANT || e->operands[1]->real == 0;
  return e->kind != KIND_FLOAT || (e->op == OP_CAST && !type_has_nan(e->type)) || e->op == OP_SCAN ||
         e->op == OP_RANKED;
}

static bool moves_or_scales(const Expr *e) {
  return e->op == OP_READ || e->op == OP_SELECT || e->op == OP_CAST || is_plain_product(e);
}

// `condition` is that of the sum, or NULL if others may lie between.
static void pass_to_factors(StrayMap *map, Expr *product, unsigned fate, const Expr *condition) {
  Factors factors = product_factors(map->context, product);
  EACH (factor, factors) {
    bool crosses = crosses_another(factors, factor->value);
    bool is_masked = condition && exprs_within(condition->free, factor->value->free);
    add_fate(map, factor->value, fate | (crosses ? FATE_OPERAND | (is_masked ? 0 : FATE_UNMASKED) : 0));
  }
}

static void pass_fate_down(StrayMap *map, Expr *e) {
  unsigned fate = fate_of(map, e) & (moves_or_scales(e) ? ~0U : ~(unsigned)FATE_OPERAND);
  if (e->op == OP_READ)
    add_fate(map, e->tensor, fate);
  if (e->kind == KIND_FLOAT && (is_reduction(e, REDUCE_SUM) || is_reduction(e, REDUCE_MEAN))) {
    pass_to_factors(map, reduce_term(e), fate | FATE_SUMMED, reduce_condition(e));
    return;
  }
  if (is_plain_product(e) && (fate & FATE_SUMMED))
    pass_to_factors(map, e, fate, NULL);
  for (int i = 0; i < e->count; i++)
    add_fate(map, e->operands[i], fate | (may_hide_nan(e) ? FATE_HIDDEN : 0));
}

static void pass_fates_through(StrayMap *map, const Definition *definition) {
  bool has_nan = type_has_nan(definition->tensor->type);
  add_fate(map, definition->value, fate_of(map, definition->tensor) | (has_nan ? 0 : FATE_HIDDEN));
  Exprs nodes = definition_nodes(map->context, definition);
  for (int i = nodes.count - 1; i >= 0; i--)
    pass_fate_down(map, nodes.items[i]);
}

// It grows whenever one of them does.
static int64_t total_fate(const StrayMap *map, Definitions group) {
  int64_t total = 0;
  EACH (member, group)
    total += fate_of(map, (*member)->tensor);
  return total;
}

// A recurrence is its own reader, so it is walked until its fates stay.
void find_fates(StrayMap *map) {
  DefinitionGroups groups = definition_groups(map->context, map->program->definitions);
  for (int at = groups.count - 1; at >= 0;) {
    Definitions group = groups.items[at];
    int64_t before = total_fate(map, group);
    for (int member = group.count - 1; member >= 0; member--)
      pass_fates_through(map, group.items[member]);
    at -= before == total_fate(map, group);
  }
}

bool is_hidden(const StrayMap *map, const Expr *read) {
  return fate_of(map, read) & FATE_HIDDEN;
}

bool may_give_nan(const StrayMap *map, const Expr *e) {
  if (!e || e->kind != KIND_FLOAT)
    return false;
  return !(fate_of(map, e) & (FATE_HIDDEN | FATE_UNMASKED | (e->op == OP_READ ? FATE_OPERAND : 0)));
}

Expr *nan_where(Context *context, Expr *condition, Expr *value) {
  return expr_is_false(condition) ? value : expr_select(context, condition, expr_float(context, NAN), value);
}

void rewrite_program(Context *context, Program *program, Rewriting *rewriting) {
  EACH (definition, program->definitions)
    definition_rewrite(context, *definition, rewriting);
}
