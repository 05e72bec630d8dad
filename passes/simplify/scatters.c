// Where an equality gives an index outside a reduction, each term goes to its own result:
//
//   Y[v] = sum[n if Id[n] == v] X[n]     is     Y[Id[n]] += X[n], from zeros
//
//   reducer                   scatters
//   sum                       the terms; floats as integers, if it must be deterministic (fixed_point.h)
//   mean, any, all            a count too, or instead
//   max, min and positions    keys (scattered_extremes.h)
//   logsumexp                 the maximum, and then the exponentials below it
#include "passes/simplify/scatters.h"

#include "ir/expr/selection.h"
#include "passes/simplify/fixed_point.h"
#include "passes/simplify/prefixes.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/scattered_extremes.h"

#include <math.h>

// A scatter inside a larger expression needs a tensor of its own, which may have this many elements.
#define MAX_SCATTER_ELEMENTS 0x1p30
// A scatter that must be converted afterwards costs about as much as so many comparisons for each result, and
// one in fixed point as so many for each term.
enum { COMPARISONS_PER_RESULT = 128, COMPARISONS_PER_TERM = 16 };

static bool is_linear(Reducer reducer) {
  return reducer == REDUCE_SUM || reducer == REDUCE_MEAN;
}

static bool needs_fixed_point(const Editor *editor, Reducer reducer, const Expr *term) {
  return editor->program->deterministic &&
         (reducer == REDUCE_LOGSUMEXP || (is_linear(reducer) && term->kind == KIND_FLOAT));
}

bool may_scatter(const Editor *editor, Expr *reduction) {
  Reducer reducer = reduction->reducer;
  const Expr *term = reduce_term(reduction);
  if (reducer == REDUCE_PRODUCT || is_selection(reduction))
    return false;
  if (editor->request->has_format_1_plan && (!is_linear(reducer) || editor->program->deterministic))
    return false;
  bool is_plain = (is_linear(reducer) && !needs_fixed_point(editor, reducer, term)) ||
                  (reducer == REDUCE_MAX && term->kind == KIND_INTEGER && term->counts);
  return (is_plain || editor_points(editor, reduce_indices(reduction)) > COMPARISONS_PER_RESULT) &&
         editor_can_hoist(editor, reduction) && reduction->free.count + 2 <= MAX_RANK &&
         (reduction == editor->current->value ||
          editor_points(editor, reduction->free) <= MAX_SCATTER_ELEMENTS);
}

// ---- Rough times

// The whole GPU's picoseconds for an atomic on a sector that is in the cache, and on one that is not; for one
// in shared memory, and for a gather, with their terms; and for a byte that streams.
static const double SECTOR_PS = 11, MISSED_PS = 30, PRIVATE_PS = 2.5, GATHER_PS = 4, BYTE_PS = 0.25;
static const double LAUNCH_US = 3;
enum { SECTOR = 32, CACHED_BYTES = 1 << 25, PRIVATE_BYTES = 1 << 17 };

typedef struct {
  double terms, results, places;
  double row; // the elements that lie together and share a place
} ScatterSize;

static ScatterSize size_of(const AimedTerms *terms) {
  ScatterSize size = {editor_points(terms->editor, terms->indices), editor_points(terms->editor, terms->axes),
                      terms->places, 1};
  for (int axis = terms->axes.count - 1; axis >= 0 && terms->axes.items[axis] == terms->targets.items[axis];
       axis--)
    size.row *= editor_points(terms->editor, (Exprs){terms->axes.items + axis, 1, 1});
  return size;
}

// Of one scatter onto elements of so many bytes, with its fill and a later read.
static double pass_time(ScatterSize size, double bytes) {
  double target = size.places * size.row * bytes, sectors = ceil(size.row * bytes / SECTOR);
  // Wide rows are added a slice at a time, which the cache may hold.
  double slice = size.places * fmin(size.row * bytes, 4 * SECTOR);
  double each = target <= PRIVATE_BYTES
                    ? PRIVATE_PS * bytes / 4
                    : (slice <= CACHED_BYTES ? SECTOR_PS : MISSED_PS) * sectors / size.row;
  return (size.terms * fmax(each, 2 * bytes * BYTE_PS) + 2 * size.results * bytes * BYTE_PS) * 1e-6 +
         2 * LAUNCH_US;
}

static double atomics_time(const AimedTerms *terms, Reducer reducer) {
  const Program *program = terms->editor->program;
  ScatterSize size = size_of(terms);
  double float_bytes = type_bits(program->float_type) / 8.0, gathers = size.terms * GATHER_PS * 1e-6;
  bool is_fixed = needs_fixed_point(terms->editor, reducer, terms->term);
  double keys = pass_time(size, has_short_key(program, terms->term) ? 4 : 8);
  double sums = pass_time(size, is_fixed                          ? 2 * float_bytes
                                : terms->term->kind == KIND_FLOAT ? float_bytes
                                                                  : 8);
  // Outliers take a pass over the terms, and room beside each sum.
  double outliers = (size.terms * 8 + size.results * (4 * float_bytes + 8)) * BYTE_PS * 1e-6 + 3 * LAUNCH_US;
  if (is_linear(reducer))
    return sums + (is_fixed && !has_room_for_all_bands(terms) ? outliers : 0) +
           (reducer == REDUCE_MEAN ? pass_time(size, 8) : 0);
  if (gives_position(reducer))
    return pass_time(size, 8) + (has_short_key(program, terms->term) ? 0 : keys + gathers);
  return reducer == REDUCE_LOGSUMEXP ? keys + gathers + sums : keys;
}

// ---- The choice

// Finds the terms of a reduction that has targets, and that is not better left as it is.
static bool read_scatter(Editor *editor, Expr *reduction, AimedTerms *terms) {
  if (reduction->op != OP_REDUCE || !may_scatter(editor, reduction))
    return false;
  *terms = aim_terms(editor, open_reduction(editor, reduction));
  bool is_fixed = is_linear(reduction->reducer) && needs_fixed_point(editor, reduction->reducer, terms->term);
  return terms->places > (is_fixed ? COMPARISONS_PER_TERM : 0);
}

// That of the scan, if the reduction is a prefix too and then has fewer points, as
// `sum[m if m < n and Id[m] == e] 1` has; else 0.
static double time_of_better_scan(Editor *editor, Expr *reduction, const AimedTerms *terms) {
  const double step_ps = 4;
  double steps = prefix_points(editor, reduction);
  return steps < editor_points(editor, terms->indices) ? steps * step_ps * 1e-6 + LAUNCH_US : 0;
}

double scatter_time(Editor *editor, Expr *reduction) {
  AimedTerms terms;
  if (!read_scatter(editor, reduction, &terms))
    return INFINITY;
  double scan = time_of_better_scan(editor, reduction, &terms);
  return scan > 0 ? scan : atomics_time(&terms, reduction->reducer);
}

// ---- The reducers

static Expr *scatter_count(const AimedTerms *terms) {
  return define_scatter(terms, "scatter", JOIN_ADD, expr_integer(terms->editor->context, 1));
}

static Expr *scatter_sum(const AimedTerms *terms) {
  return needs_fixed_point(terms->editor, REDUCE_SUM, terms->term)
             ? scatter_in_fixed_point(*terms)
             : define_scatter(terms, "scatter", JOIN_ADD, terms->term);
}

static Expr *scatter_mean(const AimedTerms *terms) {
  Expr *total = scatter_sum(terms);
  return expr_divide(terms->editor->context, total, scatter_count(terms));
}

static Expr *scatter_any(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  return define_scatter(terms, "scatter", JOIN_MAX, expr_integer(context, 1));
}

static Expr *scatter_logsumexp(AimedTerms terms) {
  Context *context = terms.editor->context;
  terms.term = expr_widen(context, KIND_FLOAT, shared_term(&terms));
  Expr *top = scatter_largest(&terms);
  terms.term = expr_exp_below(context, terms.term, at_targets(&terms, top), 1);
  Expr *sum = terms.editor->program->deterministic ? scatter_fractions(terms) : scatter_sum(&terms);
  return expr_add(context, top, expr_unary(context, OP_LOG, sum));
}

static Expr *scatter_reduction(AimedTerms terms, Reducer reducer) {
  Context *context = terms.editor->context;
  if (terms.term->kind == KIND_BOOL)
    terms.term = expr_widen(context, KIND_INTEGER, terms.term);
  if (reducer == REDUCE_MIN || reducer == REDUCE_ARGMIN)
    terms.term = expr_reversed(context, terms.term);
  switch (reducer) {
  case REDUCE_SUM: return scatter_sum(&terms);
  case REDUCE_MEAN: return scatter_mean(&terms);
  case REDUCE_MAX: return scatter_largest(&terms);
  case REDUCE_MIN: return expr_reversed(context, scatter_largest(&terms));
  case REDUCE_LOGSUMEXP: return scatter_logsumexp(terms);
  case REDUCE_ANY:
  case REDUCE_ALL: return quantify_count(context, reducer, scatter_any(&terms));
  default: return scatter_position_of_largest(&terms);
  }
}

static Expr *scatter_if_keyed(Context *context, Expr *e, void *editor) {
  (void)context;
  AimedTerms terms;
  return read_scatter(editor, e, &terms) && time_of_better_scan(editor, e, &terms) == 0
             ? scatter_reduction(terms, e->reducer)
             : e;
}

void make_scatters(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, scatter_if_keyed);
}
