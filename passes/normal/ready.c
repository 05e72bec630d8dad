#include "passes/normal/ready.h"

typedef struct NodeVisit {
  struct NodeVisit *earlier;
  Exprs unbound;
} NodeVisit;

typedef struct {
  Context *context;
  ScopeFacts scope;
  Table visits; // the latest of each node
  Exprs found;
} ReadySearch;

static bool look_alike_to(const Expr *e, Exprs a, Exprs b) {
  EACH (symbol, e->free)
    if ((exprs_find(a, *symbol) < 0) != (exprs_find(b, *symbol) < 0))
      return false;
  return true;
}

// Only a node's own free symbols decide what is ready under it. To visit it anew under every reduction
// would take 2^n steps for a chain of n.
static bool starts_visit(ReadySearch *search, Expr *e, Exprs unbound) {
  NodeVisit *latest = table_get(&search->visits, e);
  for (const NodeVisit *visit = latest; visit; visit = visit->earlier)
    if (look_alike_to(e, visit->unbound, unbound))
      return false;
  NodeVisit *visit = NEW(search->context, NodeVisit);
  *visit = (NodeVisit){latest, unbound};
  table_set(search->context, &search->visits, e, visit);
  return true;
}

static Exprs looped_by(const ReadySearch *search, const Expr *e) {
  Exprs looped = {0}, bound = expr_bound(e);
  EACH (symbol, bound)
    if (e->op == OP_SCAN || !search->scope.is_looped || search->scope.is_looped(search->scope.state, *symbol))
      PUSH(search->context, looped, *symbol);
  return looped;
}

static void search_under(ReadySearch *search, Expr *e, Exprs unbound) {
  if (!starts_visit(search, e, unbound))
    return;
  bool is_ready = !expr_uses_any(e, unbound);
  if (is_ready && search->scope.has_value && search->scope.has_value(search->scope.state, e))
    return;
  Exprs inner = looped_by(search, e);
  bool opens = inner.count > 0;
  if (opens)
    exprs_add_all(search->context, &inner, unbound);
  for (int i = 0; i < e->count; i++)
    search_under(search, e->operands[i], opens ? inner : unbound);
  if (e->op == OP_REDUCE && opens && is_ready)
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
