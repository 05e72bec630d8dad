// sum[j if j <= i] X[j] shares its work between all i, if it is computed as a running sum. The same holds for
// any bound that moves with indices that the terms do not use, from either end, and for every reducer.
#include "passes/simplify/prefixes.h"

#include "passes/normal/domain.h"
#include "passes/simplify/rewrites.h"

#include <math.h>

// A scan visits every term, so it pays only if its readers are not much fewer than its steps.
enum { MAX_STEPS_PER_READER = 8 };

// index <= limit, or if backward, index >= limit.
typedef struct {
  Expr *conjunct, *index, *limit;
  bool backward;
  Domain passed; // the values of the index that it lets in
  Exprs movers;  // the indices that move the bound and nothing else
} PrefixBound;

// How the scans for one reduction run, and where their result is.
typedef struct {
  Editor *editor;
  bool backward;
  Expr *axis;     // the index that they run along
  Expr *position; // the value of the reduction's index at each step
  Expr *inside;   // whether that is in its range
  Expr *taken;    // whether the step has a term
  Expr *term;
  Expr *last;    // the step that has the result
  Expr *reached; // whether there is such a step
} ScanPlan;

// Beside a small value, a huge one compares as a merely large one does, which can be added to.
static Expr *moderated(Context *context, Expr *side, const Expr *other) {
  const int64_t large = (int64_t)1 << 58;
  if (is_moderate(side) || other->bounds.magnitude >= (double)large)
    return side;
  return expr_clamp(context, side, expr_integer(context, -large), expr_integer(context, large));
}

static bool read_bound(Context *context, Expr *conjunct, Expr *index, PrefixBound *bound) {
  if ((conjunct->op != OP_LESS && conjunct->op != OP_LESS_EQUAL) ||
      conjunct->operands[0]->kind != KIND_INTEGER)
    return false;
  Expr *low = moderated(context, conjunct->operands[0], conjunct->operands[1]);
  Expr *high = moderated(context, conjunct->operands[1], low);
  Domain passed = {exprs_of(context, index), expr_binary(context, conjunct->op, low, high)};
  Limits limits = {0};
  if (!is_moderate(low) || !is_moderate(high) || !limits_add(context, &limits, index, passed.condition))
    return false;
  *bound = (PrefixBound){conjunct, index, .backward = limits.lows.count > 0, .passed = passed};
  bound->limit = bound->backward ? limits.lows.items[0] : expr_plus(context, limits.highs.items[0], -1);
  return true;
}

// Finds one for which a scan pays.
static bool find_bound(const Editor *editor, const OpenReduction *open, PrefixBound *bound) {
  Context *context = editor->context;
  EACH (conjunct, open->conjuncts) {
    EACH (index, open->indices) {
      if (!read_bound(context, *conjunct, *index, bound) || expr_uses_any(bound->limit, open->indices))
        continue;
      Expr *others = expr_conjunction(context, exprs_without(context, open->conjuncts, *conjunct));
      bound->movers =
          exprs_minus(context, bound->limit->free, exprs_joined(context, open->term->free, others->free));
      double steps = editor_points(editor, (Exprs){index, 1, 1});
      if (bound->movers.count && editor_points(editor, bound->movers) * MAX_STEPS_PER_READER >= steps)
        return true;
    }
  }
  return false;
}

double prefix_points(const Editor *editor, Expr *reduction) {
  OpenReduction open = open_reduction(editor, reduction);
  PrefixBound bound;
  if (!find_bound(editor, &open, &bound))
    return INFINITY;
  return editor_points(editor, exprs_minus(editor->context, reduction->free, bound.movers)) *
         editor_points(editor, open.indices);
}

// Runs along the index that moves the bound, if that meets every term; then the result needs no shifted read.
static bool walk_along_mover(ScanPlan *walk, const OpenReduction *open, const PrefixBound *bound) {
  Context *context = walk->editor->context;
  Expr *mover = bound->movers.items[0], *extent = bound->index->symbol->extent, *shift;
  int64_t coefficient;
  if (!linear_in(context, bound->limit, mover, &coefficient, &shift) || coefficient != 1 || shift->free.count)
    return false;
  Expr *meets_all = bound->backward
                        ? expr_at_most(context, extent, expr_add(context, mover->symbol->extent, shift))
                        : expr_at_most(context, shift, expr_integer(context, 0));
  if (!proves(context, walk->editor->facts, meets_all) ||
      CONTAINS(scanned_indices(context, open), bound->index))
    return false;
  walk->axis = walk->last = mover;
  walk->position = bound->limit;
  walk->inside = inside_axis(context, walk->position, extent);
  walk->reached = expr_bool(context, true);
  return true;
}

static void walk_along_terms(ScanPlan *walk, const PrefixBound *bound) {
  Context *context = walk->editor->context;
  Expr *extent = bound->index->symbol->extent, *zero = expr_integer(context, 0);
  walk->axis = walk->position = bound->index;
  walk->inside = expr_bool(context, true);
  walk->last = bound->backward ? expr_binary(context, OP_MAX, bound->limit, zero)
                               : expr_binary(context, OP_MIN, bound->limit, expr_plus(context, extent, -1));
  walk->reached =
      bound->backward ? expr_less(context, walk->last, extent) : expr_at_most(context, zero, walk->last);
}

static Expr *rewrite_prefix(Context *context, Expr *reduction, void *state);

static ScanPlan plan_walk(Editor *editor, const OpenReduction *open, const PrefixBound *bound) {
  Context *context = editor->context;
  ScanPlan walk = {.editor = editor, .backward = bound->backward};
  if (!walk_along_mover(&walk, open, bound))
    walk_along_terms(&walk, bound);
  // The other indices are reduced within each step.
  OpenReduction inner = {open->reducer, exprs_without(context, open->indices, bound->index),
                         .term = open->term};
  Expr *taken = expr_bool(context, true);
  EACH (conjunct, open->conjuncts) {
    if (expr_uses_any(*conjunct, inner.indices))
      PUSH(context, inner.conjuncts, *conjunct);
    else if (*conjunct != bound->conjunct)
      taken = expr_and(context, taken, *conjunct);
  }
  Expr *term =
      inner.indices.count ? rewrite_prefix(context, close_reduction(context, &inner), editor) : open->term;
  walk.term = expr_replace(context, term, bound->index, walk.position);
  walk.taken = expr_and(context, walk.inside, expr_replace(context, taken, bound->index, walk.position));
  return walk;
}

// Returns a read of the new definition, at each step.
static Expr *define_scan(const ScanPlan *walk, Expr *step, Expr *initial, Expr *carry) {
  Expr *scan = expr_scan(walk->editor->context, step, initial, carry, walk->axis, walk->backward);
  return editor_hoist(walk->editor, "scan", scan);
}

static Expr *running(const ScanPlan *walk, Reducer reducer, Expr *taken, Expr *term) {
  Context *context = walk->editor->context;
  Expr *identity = reducer_identity(context, reducer, term->kind),
       *carry = new_carry(context, walk->editor->program, term->kind);
  return define_scan(walk,
                     reducer_combine(context, reducer, carry, expr_select(context, taken, term, identity)),
                     identity, carry);
}

// The sum is kept relative to the running maximum, and scaled whenever that rises.
static Expr *running_logsumexp(const ScanPlan *walk) {
  Context *context = walk->editor->context;
  Expr *top = running(walk, REDUCE_MAX, walk->taken, walk->term), *zero = expr_float(context, 0);
  Expr *before = one_step_earlier(context, walk->axis, walk->backward, top,
                                  reducer_identity(context, REDUCE_MAX, KIND_FLOAT));
  Expr *carry = new_carry(context, walk->editor->program, KIND_FLOAT);
  Expr *kept = expr_multiply(context, expr_exp_below(context, before, top, 1), carry);
  Expr *added = expr_select(context, walk->taken, expr_exp_below(context, walk->term, top, 1), zero);
  return expr_add(
      context, top,
      expr_unary(context, OP_LOG, define_scan(walk, expr_add(context, kept, added), zero, carry)));
}

// Whether `a` wins against `b`, which comes before it. NaN beats all numbers.
static Expr *beats(Context *context, Reducer extreme, Expr *a, Expr *b) {
  Expr *better = extreme == REDUCE_MAX ? expr_less(context, b, a) : expr_less(context, a, b);
  if (a->kind != KIND_FLOAT)
    return better;
  Expr *first_nan = expr_and(context, expr_unary(context, OP_IS_NAN, a),
                             expr_not(context, expr_unary(context, OP_IS_NAN, b)));
  return expr_or(context, better, first_nan);
}

// The winner is the latest step that set a record. Going backward, a tie sets one too.
static Expr *running_position(const ScanPlan *walk, Reducer extreme) {
  Context *context = walk->editor->context;
  Expr *best = running(walk, extreme, walk->taken, walk->term), *none = expr_integer(context, -1), *record;
  Expr *rival = one_step_earlier(context, walk->axis, walk->backward, best,
                                 reducer_identity(context, extreme, best->kind));
  if (walk->backward) {
    record = expr_not(context, beats(context, extreme, rival, walk->term));
    Expr *first = running(walk, REDUCE_MIN, expr_and(context, walk->taken, record), walk->position);
    return expr_select(context, expr_less(context, first, expr_integer(context, INT64_MAX)), first, none);
  }
  Expr *has_rival = expr_less(context, expr_integer(context, 0), walk->position);
  if (walk->taken != walk->inside)
    has_rival = one_step_earlier(context, walk->axis, walk->backward,
                                 running(walk, REDUCE_ANY, walk->taken, expr_bool(context, true)),
                                 expr_bool(context, false));
  record = expr_or(context, expr_not(context, has_rival), beats(context, extreme, walk->term, rival));
  return expr_binary(context, OP_MAX,
                     running(walk, REDUCE_MAX, expr_and(context, walk->taken, record), walk->position), none);
}

static Expr *running_reduction(const ScanPlan *walk, Reducer reducer) {
  switch (reducer) {
  case REDUCE_LOGSUMEXP: return running_logsumexp(walk);
  case REDUCE_ARGMAX: return running_position(walk, REDUCE_MAX);
  case REDUCE_ARGMIN: return running_position(walk, REDUCE_MIN);
  default: return running(walk, reducer, walk->taken, walk->term);
  }
}

static bool is_bounded_sum(const OpenReduction *open) {
  return open->reducer == REDUCE_SUM && open->indices.count == 1 && open->conjuncts.count == 1;
}

static Expr *scan_reduction(Editor *editor, OpenReduction open, const PrefixBound *bound) {
  Context *context = editor->context;
  if (open.reducer == REDUCE_MEAN) {
    open.reducer = REDUCE_SUM;
    Expr *total = scan_reduction(editor, open, bound);
    open.term = expr_integer(context, 1);
    return expr_divide(context, total, scan_reduction(editor, open, bound));
  }
  if (is_bounded_sum(&open) && expr_is_integer(open.term, 1))
    return domain_count(context, NULL, bound->passed);
  ScanPlan walk = plan_walk(editor, &open, bound);
  Expr *result = expr_replace(context, running_reduction(&walk, open.reducer), walk.axis, walk.last);
  return expr_select(context, walk.reached, result, reducer_identity(context, open.reducer, result->kind));
}

// Returns the factors of a product that use the index. The others go to `outside`, each with its operation.
static Expr *split_factors(Context *context, Expr *term, const Expr *index, Factors *outside, int depth) {
  if (!expr_uses(term, index)) {
    PUSH(context, *outside, (Factor){.value = term});
    return expr_widen(context, term->kind, expr_bool(context, true));
  }
  if ((term->op != OP_MULTIPLY && term->op != OP_DIVIDE) || depth == 8)
    return term;
  Expr *operands[] = {split_factors(context, term->operands[0], index, outside, depth + 1),
                      term->operands[1]};
  if (term->op == OP_MULTIPLY) {
    operands[1] = split_factors(context, operands[1], index, outside, depth + 1);
  } else if (!expr_uses(operands[1], index)) {
    PUSH(context, *outside, (Factor){.value = operands[1], .divides = true});
    return operands[0];
  }
  return expr_rebuild(context, term, operands);
}

// As in sum[j if j <= i] X[j] / (i + 1): only a factor of the whole sum moves with the bound.
static Expr *scan_without_factors(Editor *editor, OpenReduction open, Expr *sum) {
  Context *context = editor->context;
  Factors outside = {0};
  open.term = split_factors(context, open.term, open.indices.items[0], &outside, 0);
  PrefixBound bound;
  if (!find_bound(editor, &open, &bound))
    return sum;
  // One at a time, as written: their own product, or a reciprocal, might leave the range.
  Expr *product = scan_reduction(editor, open, &bound), *zero = expr_integer(context, 0);
  EACH (factor, outside)
    product = apply_factor(context, product, *factor);
  return expr_select(context, expr_less(context, zero, domain_count(context, NULL, bound.passed)), product,
                     zero);
}

static Expr *rewrite_prefix(Context *context, Expr *reduction, void *state) {
  (void)context;
  Editor *editor = state;
  if (reduction->op != OP_REDUCE || is_selection(reduction) || !editor_can_hoist(editor, reduction))
    return reduction;
  OpenReduction open = open_reduction(editor, reduction);
  PrefixBound bound;
  if (find_bound(editor, &open, &bound))
    return scan_reduction(editor, open, &bound);
  return is_bounded_sum(&open) ? scan_without_factors(editor, open, reduction) : reduction;
}

void scan_prefixes(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, rewrite_prefix);
}
