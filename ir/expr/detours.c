#include "ir/expr/detours.h"

#include "ir/expr/random.h"

// The most loads under `e` that each need the one before. `known` holds that count for each node, plus 1.
static intptr_t chained_loads(Context *context, Table *known, Expr *e) {
  intptr_t loads = (intptr_t)table_get(known, e);
  if (loads || !expr_holds(e, OP_READ))
    return loads ? loads - 1 : 0;
  EACH (operand, expr_operands(e))
    loads = larger(loads, chained_loads(context, known, *operand));
  loads += e->op == OP_READ;
  table_set(context, known, e, (void *)(loads + 1));
  return loads;
}

// Lanes work together on lookups and draws, so none may be left out.
bool is_detour(Context *context, const Expr *e) {
  Expr *chosen = e->op == OP_SELECT && e->kind == KIND_INTEGER ? e->operands[1] : NULL;
  if (!chosen || chosen->op != OP_SELECT || expr_holds(chosen, OP_LOOKUP) || holds_draw(chosen))
    return false;
  Table known = {0};
  for (int other = 0; other <= 2; other += 2)
    EACH (read, nodes_of_op(context, e->operands[other], OP_READ))
      table_set(context, &known, *read, (void *)1);
  return chained_loads(context, &known, chosen) >= DETOUR_LOADS;
}
