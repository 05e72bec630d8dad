// Shares a long scan between blocks, none of which waits for another.
#include "passes/forms/split.h"
#include "passes/normal/products.h"
#include "passes/tile/indices.h"

typedef struct {
  Context *context;
  const Program *program;
  const Nest *nest;
  Cut cut;
  // The second nest takes a part in this many steps, and scans along `phase`. The product of a part's float
  // factors may leave the range, so it is applied in thirds.
  int phases;
  Expr *phase;
  Nest *totals, *starts;
} ScanSplit;

static bool multiplies_floats(Context *context, Expr *scan) {
  ScanStep step;
  return scan->kind == KIND_FLOAT && scan_is_associative(context, scan, &step) &&
         (step.factor || step.reducer == REDUCE_PRODUCT);
}

static bool is_independent(Context *context, Expr *scan) {
  return nodes_of_op(context, scan, OP_SCAN).count == 1 && fits_a_tensor(scan) &&
         scan_is_associative(context, scan, &(ScanStep){0}) &&
         !expr_uses(scan->operands[1], scan->operands[3]);
}

// None if the nest cannot be split.
static Exprs scans_along(Context *context, const Nest *nest, Expr *index) {
  Exprs scans = {0};
  EACH (write, nest->writes)
    if (exprs_find(write->indices, index) < 0)
      return (Exprs){0};
  EACH (node, nest_nodes(context, nest)) {
    bool is_along = (*node)->op == OP_SCAN && (*node)->operands[3] == index;
    if (exprs_find(expr_bound(*node), index) >= 0 || (is_along && !is_independent(context, *node)))
      return (Exprs){0};
    if (is_along)
      PUSH(context, scans, *node);
  }
  return scans;
}

// The scan's step within a part. Beyond the end, where a backward scan begins, it changes nothing.
static ScanStep step_in_part(const ScanSplit *splitting, Expr *scan) {
  Context *context = splitting->context;
  ScanStep step;
  ENSURE(context, scan_is_associative(context, scan, &step));
  Expr *index = splitting->cut.index, *position = splitting->cut.position;
  Expr *counts =
      scan->backward ? expr_less(context, position, index->symbol->extent) : expr_bool(context, true);
  step.term = expr_select(context, counts, expr_replace(context, step.term, index, position),
                          reducer_identity(context, step.reducer, scan->kind));
  if (step.factor)
    step.factor = expr_select(context, counts, expr_replace(context, step.factor, index, position),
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

// Writes one value for each part or phase, and returns the read of it. The scan's other indices follow, those
// that only reductions bind first.
static Expr *store_along(ScanSplit *splitting, Nest *nest, Expr *scan, Expr *value) {
  Context *context = splitting->context;
  const Write *first = &splitting->nest->writes.items[0];
  bool is_total = nest == splitting->totals;
  Exprs indices = exprs_of(context, is_total ? splitting->cut.part : splitting->phase);
  Exprs others = exprs_without(context, scan->free, splitting->cut.index);
  PUSH_ALL(context, indices, exprs_minus(context, others, first->indices));
  PUSH_ALL(context, indices, exprs_common(context, first->indices, others));
  return store_state(context, splitting->program, nest, first, is_total ? "part" : "start", indices, value);
}

// Writes where a scan of one part ends.
static Expr *store_end(ScanSplit *splitting, Expr *scan, ScanStep step) {
  Context *context = splitting->context;
  Expr *inner = splitting->cut.inner, *identity = reducer_identity(context, step.reducer, scan->kind);
  Expr *read = store_along(splitting, splitting->totals, scan, scan_by(context, scan, step, identity, inner));
  Write *write = &LAST(splitting->totals->writes);
  Expr *last = expr_subtract(context, inner->symbol->extent, expr_integer(context, 1));
  write->indices = exprs_joined(context, write->indices, exprs_of(context, inner));
  write->condition = expr_equal(context, inner, scan->backward ? expr_integer(context, 0) : last);
  return read;
}

// Makes the read of a part's total the read for each of that part's phases.
static Expr *in_each_phase(const ScanSplit *splitting, Expr *read) {
  Context *context = splitting->context;
  return expr_replace(
      context, read, splitting->cut.part,
      expr_binary(context, OP_FLOOR_DIVIDE, splitting->phase, expr_integer(context, splitting->phases)));
}

// Which of a part's phases the scan takes last.
static Expr *last_phase(const ScanSplit *splitting, const Expr *scan) {
  return expr_integer(splitting->context, scan->backward ? 0 : splitting->phases - 1);
}

static Expr *in_last_phase(const ScanSplit *splitting, const Expr *scan, Expr *read, Expr *otherwise) {
  Context *context = splitting->context;
  Expr *which = expr_binary(context, OP_MODULO, splitting->phase, expr_integer(context, splitting->phases));
  return expr_select(context, expr_equal(context, which, last_phase(splitting, scan)),
                     in_each_phase(splitting, read), otherwise);
}

// Writes the reduction of a part's terms, and returns the term of each phase.
static Expr *store_reduction(ScanSplit *splitting, Expr *scan, Reducer reducer, Expr *term) {
  Context *context = splitting->context;
  Domain part = {{&splitting->cut.inner, 1, 1}, expr_bool(context, true)};
  if (reducer != REDUCE_PRODUCT || scan->kind != KIND_FLOAT) {
    Expr *total = domain_reduce(context, part, reducer, term);
    return in_last_phase(splitting, scan, store_along(splitting, splitting->totals, scan, total),
                         reducer_identity(context, reducer, scan->kind));
  }
  Thirds thirds = thirds_of(context, splitting->program->float_type, wide_product(context, part, term));
  Expr *twice = store_along(splitting, splitting->totals, scan, thirds.twice);
  return in_last_phase(splitting, scan, store_along(splitting, splitting->totals, scan, thirds.last),
                       in_each_phase(splitting, twice));
}

// The step of each phase; those of a part together do what all its steps do. Steps with factors do not
// commute, so no reduction can join their terms.
static ScanStep store_total(ScanSplit *splitting, Expr *scan, ScanStep step) {
  if (!step.factor)
    return (ScanStep){NULL, store_reduction(splitting, scan, step.reducer, step.term), step.reducer};
  Expr *factor = store_reduction(splitting, scan, REDUCE_PRODUCT, step.factor);
  Expr *end = store_end(splitting, scan, step);
  return (ScanStep){factor, in_last_phase(splitting, scan, end, expr_zero(splitting->context, scan->kind)),
                    step.reducer};
}

// Returns what stands for the scan in the last nest.
static Expr *split_scan(ScanSplit *splitting, Expr *scan) {
  Context *context = splitting->context;
  Expr *part = splitting->cut.part, *initial = scan->operands[1];
  ScanStep step = step_in_part(splitting, scan), total = store_total(splitting, scan, step);
  Expr *ends = store_along(splitting, splitting->starts, scan,
                           scan_by(context, scan, total, initial, splitting->phase));
  Expr *before = expr_add(context, part, expr_integer(context, scan->backward ? 1 : -1));
  Expr *has_before = scan->backward ? expr_less(context, before, part->symbol->extent)
                                    : expr_less(context, expr_integer(context, 0), part);
  Expr *end = expr_add(context, expr_multiply(context, before, expr_integer(context, splitting->phases)),
                       last_phase(splitting, scan));
  Expr *start = expr_select(context, has_before, expr_replace(context, ends, splitting->phase, end), initial);
  return scan_by(context, scan, step, start, splitting->cut.inner);
}

Nests split_scans(Context *context, const Program *program, const Nest *nest, Expr *index, int parts,
                  int multiple) {
  Nests nests = {0};
  Exprs scans = nest->step ? (Exprs){0} : scans_along(context, nest, index), continued = {0};
  if (!scans.count || parts < 2)
    return nests;
  PUSH(context, nests, NEW(context, Nest));
  PUSH(context, nests, NEW(context, Nest));
  Cut cut = cut_index(context, nest, index, parts, multiple);
  ScanSplit splitting = {
      context, program, nest, cut, .phases = 1, .totals = nests.items[0], .starts = nests.items[1]};
  EACH (scan, scans)
    splitting.phases = multiplies_floats(context, *scan) ? 3 : splitting.phases;
  splitting.phase =
      expr_index(context, cut.part->symbol->name, expr_integer(context, (int64_t)parts * splitting.phases));
  EACH (scan, scans)
    PUSH(context, continued, split_scan(&splitting, *scan));
  // A reduction around a scan binds the same index in what replaces it, which a substitution would prevent.
  Nest *final = nest_exchange(context, nest, scans, continued);
  EACH (write, final->writes)
    *write = write_in_parts(context, cut, *write);
  PUSH(context, nests, final);
  return nests;
}
