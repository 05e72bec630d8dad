// Replaces the reads of constant tables by lookups, so that no plan stores a table. What is computed from a
// table alone, entry by entry, is a table too.
#include "ir/expr/lookup.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/strays.h"

typedef struct {
  const Facts *facts;
  Table definitions; // of the tables
  bool waits_for_strays;
} Inliner;

static Expr *look_up(Context *context, Expr *e, void *state) {
  const Inliner *inliner = state;
  const Definition *table = e->op == OP_READ ? table_get(&inliner->definitions, e->tensor) : NULL;
  if (!table)
    return e;
  Expr *inside = read_in_range(context, e->tensor, e->operands),
       *entry = definition_at_read(context, table, e);
  if (proves(context, inliner->facts, inside))
    return entry;
  return inliner->waits_for_strays ? e : expr_select(context, inside, entry, expr_zero(context, e->kind));
}

// The definition's value as one lookup, or NULL.
static Expr *tabulated(Context *context, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  Expr *index = definition->indices.count == 1 ? definition->indices.items[0] : NULL,
       *value = definition->value;
  if (!index || tensor->role != TENSOR_INTERMEDIATE || tensor->complaint || definition->targets.count ||
      expr_holds(value, OP_READ) || expr_holds(value, OP_REDUCE) || expr_holds(value, OP_SCAN) ||
      !expr_holds(value, OP_LOOKUP))
    return NULL;
  const Expr *count = index->symbol->extent;
  if (count->op != OP_CONSTANT || count->integer < 1 || count->integer > MOST_TABLE_ENTRIES)
    return NULL;
  Exprs entries = {0};
  for (int i = 0; i < count->integer; i++) {
    PUSH(context, entries, expr_replace(context, value, index, expr_integer(context, i)));
    if (LAST(entries)->op != OP_CONSTANT)
      return NULL;
  }
  Type type = tensor->declared || value->kind != KIND_FLOAT ? tensor->type : TYPE_F64;
  return expr_cast(
      context, type,
      expr_lookup(context, constants_create(context, type == TYPE_BOOL ? TYPE_U8 : type, entries), index));
}

static void inline_reads(Context *context, Program *program, bool waits_for_strays) {
  Inliner inliner = {program_facts(context, program), .waits_for_strays = waits_for_strays};
  EACH (item, program->definitions) {
    Definition *definition = *item;
    if (inliner.definitions.count)
      definition_rewrite(context, definition, &(Rewriting){look_up, .state = &inliner});
    Expr *value = tabulated(context, definition);
    if (value) {
      definition->value = value;
      table_set(context, &inliner.definitions, definition->tensor, definition);
    }
  }
}

void inline_safe_tables(Context *context, Program *program, const Request *request) {
  (void)request;
  inline_reads(context, program, true);
}

void inline_tables(Context *context, Program *program, const Request *request) {
  (void)request;
  inline_reads(context, program, false);
}
