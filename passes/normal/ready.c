#include "passes/normal/ready.h"

#include "passes/normal/terms.h"

typedef VECTOR(Exprs) Visits;

typedef struct {
  Context *context;
  ScopeFacts scope;
  Table visits; // of each node: its free symbols that were unbound, each time
  Exprs found;
} ReadySearch;

// Only a node's own free symbols decide what is ready under it. To visit it anew under every reduction
// would take 2^n steps for a chain of n.
static bool starts_visit(ReadySearch *search, Expr *e, Exprs unbound) {
  Visits *visits = TABLE_RECORD(search->context, &search->visits, e, Visits);
  Exprs own = exprs_common(search->context, e->free, unbound);
  EACH (visit, *visits)
    if (same_exprs(*visit, own))
      return false;
  PUSH(search->context, *visits, own);
  return true;
}

static Exprs looped_by(const ReadySearch *search, const Expr *e) {
  Exprs looped = {0};
  EACH (symbol, expr_bound(e))
    if (e->op == OP_SCAN || !search->scope.is_looped || search->scope.is_looped(search->scope.state, *symbol))
      PUSH(search->context, looped, *symbol);
  return looped;
}

static void search_under(ReadySearch *search, Expr *e, Exprs unbound) {
  if (!expr_holds(e, OP_REDUCE) || !starts_visit(search, e, unbound))
    return;
  bool is_ready = !expr_uses_any(e, unbound);
  if (is_ready && search->scope.has_value && search->scope.has_value(search->scope.state, e))
    return;
  Exprs looped = looped_by(search, e);
  EACH (operand, expr_operands(e))
    search_under(search, *operand, looped.count ? exprs_joined(search->context, looped, unbound) : unbound);
  if (e->op == OP_REDUCE && looped.count && is_ready)
    exprs_add_once(search->context, &search->found, e);
}

Exprs ready_reductions(Context *context, Exprs roots, Exprs unbound, ScopeFacts scope) {
  ReadySearch search = {.context = context, .scope = scope};
  EACH (root, roots)
    search_under(&search, *root, unbound);
  return search.found;
}

Exprs nest_outer_reductions(Context *context, const Nest *nest) {
  Exprs roots = {0};
  EACH (write, nest->writes)
    PUSH_ALL(context, roots, write_roots(context, write));
  return ready_reductions(context, roots, (Exprs){0}, (ScopeFacts){0});
}
