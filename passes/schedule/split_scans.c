#include "passes/schedule/split_scans.h"

#include "passes/algebra/split.h"
#include "passes/algebra/terms.h"
#include "passes/tile/indices.h"

typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Expr *index;
  Cut cut;
  Nest *totals, *starts;
  Exprs scans, continued; // each scan, and what stands for it in the last nest
} Splitting;

static bool is_independent(Context *context, Expr *scan) {
  ScanStep step;
  Exprs inner = nodes_of_op(context, scan, OP_SCAN);
  EACH (symbol, scan->free)
    if (!expr_is_index(*symbol))
      return false;
  return inner.count == 1 && scan->free.count <= MAX_RANK && scan_is_associative(context, scan, &step) &&
         !expr_uses(scan->operands[1], scan->operands[3]);
}

// None if the nest cannot be split.
static Exprs scans_along(Context *context, const Nest *nest, Expr *index) {
  Exprs nodes = nest_nodes(context, nest), scans = {0};
  EACH (write, nest->writes)
    if (exprs_find(write->indices, index) < 0)
      return (Exprs){0};
  EACH (node, nodes) {
    bool is_along = (*node)->op == OP_SCAN && (*node)->operands[3] == index;
    if (exprs_find(expr_bound(*node), index) >= 0 || (is_along && !is_independent(context, *node)))
      return (Exprs){0};
    if (is_along)
      PUSH(context, scans, *node);
  }
  return scans;
}

// The scan's step within a part. Beyond the end, where a backward scan begins, it changes nothing.
static ScanStep step_in_part(const Splitting *splitting, Expr *scan) {
  Context *context = splitting->context;
  ScanStep step;
  ENSURE(context, scan_is_associative(context, scan, &step));
  Expr *position = splitting->cut.position;
  Expr *counts = scan->backward ? expr_less(context, position, splitting->index->symbol->extent)
                                : expr_bool(context, true);
  step.term = expr_select(context, counts, expr_replace(context, step.term, splitting->index, position),
                          reducer_identity(context, step.reducer, scan->kind));
  if (step.factor)
    step.factor = expr_select(context, counts, expr_replace(context, step.factor, splitting->index, position),
                              reducer_identity(context, REDUCE_PRODUCT, scan->kind));
  return step;
}

// A scan that goes the way of `like`.
static Expr *scan_by(Context *context, Expr *like, ScanStep step, Expr *initial, Expr *index) {
  Expr *carry = expr_symbol(context, *like->operands[2]->symbol);
  Expr *before = step.factor ? expr_multiply(context, step.factor, carry) : carry;
  return expr_scan(context, reducer_combine(context, step.reducer, before, step.term), initial, carry, index,
                   like->backward);
}

// The part, and then the scan's other indices, those that only reductions bind first.
static Exprs state_indices(const Splitting *splitting, Expr *scan) {
  Context *context = splitting->context;
  Exprs indices = {0}, written = splitting->nest->writes.items[0].indices;
  PUSH(context, indices, splitting->cut.part);
  EACH (index, scan->free)
    if (exprs_find(written, *index) < 0)
      PUSH(context, indices, *index);
  EACH (index, written)
    if (*index != splitting->index && expr_uses(scan, *index))
      PUSH(context, indices, *index);
  return indices;
}

// Writes one value for each part, and returns the read of it.
static Expr *store_state(Splitting *splitting, Nest *nest, Expr *scan, Expr *value) {
  Context *context = splitting->context;
  const Write *first = &splitting->nest->writes.items[0];
  const char *name = format_string(context, "%s.%s%d", first->tensor->name,
                                   nest == splitting->totals ? "part" : "start", nest->writes.count);
  Write write = state_write(context, splitting->program, name, state_indices(splitting, scan), value);
  write.place = first->place;
  PUSH(context, nest->writes, write);
  return expr_read(context, write.tensor, write.subscripts.items);
}

// Writes where a scan of one part ends.
static Expr *store_end(Splitting *splitting, Expr *scan, ScanStep step) {
  Context *context = splitting->context;
  Expr *inner = splitting->cut.inner, *identity = reducer_identity(context, step.reducer, scan->kind);
  Expr *read = store_state(splitting, splitting->totals, scan, scan_by(context, scan, step, identity, inner));
  Write *write = &LAST(splitting->totals->writes);
  Expr *last = expr_subtract(context, inner->symbol->extent, expr_integer(context, 1));
  write->indices = state_indices(splitting, scan);
  PUSH(context, write->indices, inner);
  write->condition = expr_binary(context, OP_EQUAL, inner, scan->backward ? expr_integer(context, 0) : last);
  return read;
}

// One step that does what all of a part's do. Steps with factors do not commute, so no reduction can join
// them.
static ScanStep store_total(Splitting *splitting, Expr *scan, ScanStep step) {
  Context *context = splitting->context;
  if (!step.factor) {
    Expr *total = expr_reduce(context, step.reducer, (Exprs){&splitting->cut.inner, 1, 1},
                              expr_bool(context, true), step.term);
    return (ScanStep){NULL, store_state(splitting, splitting->totals, scan, total), step.reducer};
  }
  Expr *factor = store_end(splitting, scan, (ScanStep){NULL, step.factor, REDUCE_PRODUCT});
  return (ScanStep){factor, store_end(splitting, scan, step), step.reducer};
}

// Returns what stands for the scan in the last nest.
static Expr *split_scan(Splitting *splitting, Expr *scan) {
  Context *context = splitting->context;
  Expr *part = splitting->cut.part, *initial = scan->operands[1];
  ScanStep step = step_in_part(splitting, scan), total = store_total(splitting, scan, step);
  Expr *end = store_state(splitting, splitting->starts, scan, scan_by(context, scan, total, initial, part));
  Expr *before = expr_add(context, part, expr_integer(context, scan->backward ? 1 : -1));
  Expr *has_before = scan->backward ? expr_less(context, before, part->symbol->extent)
                                    : expr_less(context, expr_integer(context, 0), part);
  Expr *start = expr_select(context, has_before, expr_replace(context, end, part, before), initial);
  return scan_by(context, scan, step, start, splitting->cut.inner);
}

static Expr *replace_scan(Context *context, Expr *e, void *state) {
  (void)context;
  const Splitting *splitting = state;
  int number = exprs_find(splitting->scans, e);
  return number < 0 ? e : splitting->continued.items[number];
}

// A reduction around a scan binds the same index in what replaces it, which a substitution would prevent.
static Expr *within_part(Context *context, Expr *e, void *state) {
  const Splitting *splitting = state;
  return expr_replace(context, expr_rewrite(context, e, replace_scan, state), splitting->index,
                      splitting->cut.position);
}

static void cut_write(const Splitting *splitting, Write *write) {
  Context *context = splitting->context;
  Exprs indices = {0};
  EACH (index, write->indices) {
    if (*index == splitting->index)
      PUSH(context, indices, splitting->cut.part);
    PUSH(context, indices, *index == splitting->index ? splitting->cut.inner : *index);
  }
  write->indices = indices;
  write->condition = expr_and(context, write->condition,
                              expr_less(context, splitting->cut.position, splitting->index->symbol->extent));
}

Nests split_scans(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                  int multiple) {
  Nests nests = {0};
  Exprs scans = nest->step ? (Exprs){0} : scans_along(context, nest, index);
  if (!scans.count || parts < 2)
    return nests;
  Splitting splitting = {context,
                         program,
                         nest,
                         index,
                         cut_index(context, nest, index, parts, multiple),
                         NEW(context, Nest),
                         NEW(context, Nest),
                         scans,
                         {0}};
  EACH (scan, scans)
    PUSH(context, splitting.continued, split_scan(&splitting, *scan));
  Nest *final = nest_map(context, nest, within_part, &splitting);
  EACH (write, final->writes)
    cut_write(&splitting, write);
  PUSH(context, nests, splitting.totals);
  PUSH(context, nests, splitting.starts);
  PUSH(context, nests, final);
  return nests;
}
