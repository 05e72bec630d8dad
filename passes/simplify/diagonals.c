// A solved key leaves tensors that are read only along a diagonal, as the scores of a graph's edges are:
//
//   s[v, n] = sum[d] Q[v, d] * K[n, d]     read only as s[Id[n], n]     is     s[n] = sum[d] Q[Id[n], d] *
//   K[n, d]
//
// The planner could compute such a value where it is read, but one that reaches a maximum must be stored.
#include "passes/simplify/editor.h"
#include "passes/simplify/rewrites.h"

typedef struct {
  Tensor *whole, *diagonal;
} Narrowing;

// Those that stand alone as subscripts, in that order.
static Exprs indices_of_read(Context *context, const Expr *read) {
  Exprs indices = {0};
  EACH (subscript, expr_operands(read))
    if (expr_is_index(*subscript))
      exprs_add_once(context, &indices, *subscript);
  return indices;
}

// Whether some subscript is loaded, and none has an index that does not stand alone in another.
static bool follows_a_diagonal(Context *context, const Expr *read) {
  Exprs indices = indices_of_read(context, read);
  bool is_loaded = false;
  EACH (subscript, expr_operands(read))
    is_loaded |= expr_holds(*subscript, OP_READ) && (*subscript)->free.count;
  return is_loaded && indices.count == read->free.count;
}

// One of the reads, if they all follow the same diagonal; else NULL.
static Expr *common_diagonal(Context *context, IndexPool *pool, Exprs reads) {
  Expr *key = NULL;
  EACH (read, reads) {
    if (!follows_a_diagonal(context, *read))
      return NULL;
    Expr *own = canonical_key(context, pool, indices_of_read(context, *read), *read);
    if (key && own != key)
      return NULL;
    key = own;
  }
  return key ? reads.items[0] : NULL;
}

static Expr *read_diagonal(Context *context, Expr *e, void *state) {
  const Narrowing *narrowing = state;
  return e->op == OP_READ && e->tensor == narrowing->whole
             ? expr_read(context, narrowing->diagonal, indices_of_read(context, e).items)
             : e;
}

// The subscripts must be known before the definition.
static bool may_narrow(Context *context, Definitions definitions, int at, Expr *read) {
  const Definition *definition = definitions.items[at];
  if (definition->step || definition->targets.count || tensor_is_result(definition->tensor) ||
      expr_holds(definition->value, OP_SCAN) || expr_holds(definition->value, OP_RANKED))
    return false;
  for (int later = at; later < definitions.count; later++) {
    if (definitions.items[later]->old == definition->tensor)
      return false;
    EACH (subscript, expr_operands(read))
      if (expr_reads(context, *subscript, definitions.items[later]->tensor))
        return false;
  }
  return true;
}

static void narrow(Context *context, Definitions definitions, int at, Expr *read) {
  Definition *definition = definitions.items[at];
  Exprs indices = indices_of_read(context, read), own = exprs_fresh(context, indices);
  read = expr_substitute(context, read, indices, own);
  Expr *value = definition_at_read(context, definition, read);
  Narrowing narrowing = {definition->tensor, tensor_copy(context, definition->tensor)};
  narrowing.diagonal->shape = index_extents(context, own);
  *definition = (Definition){narrowing.diagonal, own,
                             expr_select(context, read_in_range(context, read->tensor, read->operands), value,
                                         expr_zero(context, value->kind)),
                             .place = definition->place};
  Rewriting rewriting = {read_diagonal, .state = &narrowing};
  for (int later = at + 1; later < definitions.count; later++)
    definition_rewrite(context, definitions.items[later], &rewriting);
}

static void note_reads(Context *context, Table *reads, const Definition *definition) {
  EACH (read, exprs_with_op(context, definition_nodes(context, definition), OP_READ)) {
    Exprs *known = TABLE_RECORD(context, reads, (*read)->tensor, Exprs);
    PUSH(context, *known, *read);
  }
}

// From the last definition back, since one that is narrowed reads others along its diagonal.
void narrow_to_diagonals(Context *context, Program *program, const Request *request) {
  drop_dead_definitions(context, program, request);
  Definitions definitions = program->definitions;
  Table reads = {0};
  IndexPool pool = {0};
  for (int at = definitions.count - 1; at >= 0; at--) {
    const Exprs *own = table_get(&reads, definitions.items[at]->tensor);
    Expr *read = own ? common_diagonal(context, &pool, *own) : NULL;
    if (read && may_narrow(context, definitions, at, read)) {
      narrow(context, definitions, at, read);
      reads = (Table){0};
      for (int later = at + 1; later < definitions.count; later++)
        note_reads(context, &reads, definitions.items[later]);
    }
    note_reads(context, &reads, definitions.items[at]);
  }
}
