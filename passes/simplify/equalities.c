// An equality in a reduction's condition lets in few of the points that the reduction visits. Solving it
// visits only those:
//
//   sum[i, r if 2*i + r == o]   i = (o - r) // 2, where that is exact and in range
//   sum[g, c if S*g + c == o]   g = o // S and c = o % S, if c < S
//   sum[h if h // R == g]       h = R*g + r, for a new index r < R; and likewise for h % R
//   sum[n if Id[n] == v]        v = Id[n]: a scatter, which is left to scatters.c
#include "passes/simplify/equalities.h"

#include "passes/simplify/rewrites.h"
#include "passes/simplify/scatters.h"

// A conjunct as difference == 0.
typedef struct {
  Editor *editor;
  Expr *conjunct, *difference;
  bool is_exact; // as whole numbers, not only modulo 2^64
  SolvedIndices *best;
} Equation;

static void offer(const Equation *equation, SolvedIndices solution, double handicap) {
  const Editor *editor = equation->editor;
  solution.conjunct = equation->conjunct;
  solution.saving = editor_points(editor, solution.indices) * handicap;
  if (solution.new_index)
    solution.saving /= editor_points(editor, (Exprs){&solution.new_index, 1, 1});
  if (solution.saving > equation->best->saving && (!solution.new_index || solution.saving > 1))
    *equation->best = solution;
}

static SolvedIndices assign(Context *context, Expr *index, Expr *value) {
  return (SolvedIndices){.indices = exprs_of(context, index),
                         .values = exprs_of(context, value),
                         .exists = expr_bool(context, true)};
}

static void solve_linear(const Equation *equation, Expr *index) {
  Context *context = equation->editor->context;
  int64_t coefficient;
  Expr *rest;
  if (!linear_in(context, equation->difference, index, &coefficient, &rest) || !coefficient)
    return;
  bool divides = coefficient != 1 && coefficient != -1;
  if (divides && !equation->is_exact)
    return;
  Expr *multiple = expr_times(context, coefficient > 0 ? -1 : 1, rest);
  Expr *divisor = expr_integer(context, coefficient > 0 ? coefficient : -coefficient);
  SolvedIndices solution = assign(context, index, expr_binary(context, OP_FLOOR_DIVIDE, multiple, divisor));
  solution.exists =
      expr_equal(context, expr_binary(context, OP_MODULO, multiple, divisor), expr_integer(context, 0));
  offer(equation, solution, divides ? 0.99 : 1); // of equal savings, one without a division is better
}

// radix * high + low == target, where low is always below the radix.
static void solve_digits(const Equation *equation, Expr *high, Expr *low) {
  Context *context = equation->editor->context;
  int64_t sign;
  Expr *rest;
  if (!equation->is_exact || high == low || !linear_in(context, equation->difference, low, &sign, &rest) ||
      (sign != 1 && sign != -1))
    return;
  rest = expr_times(context, sign, rest);
  Expr *offset = expr_replace(context, rest, high, expr_integer(context, 0));
  Expr *radix = expr_subtract(context, expr_replace(context, rest, high, expr_integer(context, 1)), offset);
  if (radix->free.count || rest != expr_add(context, expr_multiply(context, radix, high), offset) ||
      !proves(context, equation->editor->facts, expr_less(context, low, radix)))
    return;
  Expr *target = expr_times(context, -1, offset);
  SolvedIndices solution = assign(context, high, expr_binary(context, OP_FLOOR_DIVIDE, target, radix));
  PUSH(context, solution.indices, low);
  PUSH(context, solution.values, expr_binary(context, OP_MODULO, target, radix));
  offer(equation, solution, 1);
}

// A divisor that is positive and gives the same quotients and remainders, or NULL.
static Expr *positive_divisor(const Editor *editor, const Expr *division) {
  Context *context = editor->context;
  Expr *dividend = division->operands[0], *divisor = division->operands[1], *zero = expr_integer(context, 0);
  if (divisor->free.count || !divisor->counts || divisor->bounds.low < 0)
    return NULL;
  if (proves(context, editor->facts,
             expr_less(context, expr_binary(context, OP_MODULO, dividend, divisor), divisor)))
    return divisor;
  if (division->op != OP_FLOOR_DIVIDE || !expr_is_index(dividend))
    return NULL;
  // Dividing an index by 0 gives 0, as dividing it by its extent does.
  return expr_select(context, expr_less(context, zero, divisor), divisor, dividend->symbol->extent);
}

// division == target, where `division` is (index + offset) // divisor or index % divisor.
static void solve_division(const Equation *equation, Expr *index, const Expr *division, Expr *target) {
  Context *context = equation->editor->context;
  int64_t coefficient;
  Expr *offset, *divisor = positive_divisor(equation->editor, division);
  if (!divisor || !linear_in(context, division->operands[0], index, &coefficient, &offset) ||
      coefficient != 1 || !is_moderate(division->operands[0]))
    return;
  bool is_quotient = division->op == OP_FLOOR_DIVIDE;
  Expr *extent = is_quotient ? divisor : expr_ceil_divide(context, index->symbol->extent, divisor);
  Expr *digit = expr_index(context, index->symbol->name,
                           expr_binary(context, OP_MAX, extent, expr_integer(context, 0)));
  Expr *whole = expr_add(context, expr_multiply(context, divisor, is_quotient ? target : digit),
                         is_quotient ? digit : target);
  if (is_quotient ? !target->counts && !is_moderate(whole) : !expr_is_integer(offset, 0))
    return;
  SolvedIndices solution = assign(context, index, expr_subtract(context, whole, offset));
  solution.new_index = digit;
  if (!is_quotient)
    solution.exists = inside_axis(context, target, divisor);
  offer(equation, solution, 1);
}

static void solve_divisions(const Equation *equation, Expr *index) {
  Context *context = equation->editor->context;
  EACH (term, linear_form(context, equation->difference).terms) {
    bool divides = term->atom->op == OP_FLOOR_DIVIDE || term->atom->op == OP_MODULO;
    if (!divides || (term->coefficient != 1 && term->coefficient != -1) || !expr_uses(term->atom, index))
      continue;
    Expr *target =
        expr_subtract(context, term->atom, expr_times(context, term->coefficient, equation->difference));
    if (!expr_uses(target, index))
      solve_division(equation, index, term->atom, target);
  }
}

SolvedIndices find_solution(Editor *editor, const OpenReduction *open, Exprs unknowns, bool for_scatter) {
  Context *context = editor->context;
  SolvedIndices best = {0};
  EACH (conjunct, open->conjuncts) {
    if ((*conjunct)->op != OP_EQUAL || (*conjunct)->operands[0]->kind != KIND_INTEGER ||
        !expr_uses_any(*conjunct, open->indices))
      continue;
    Expr *a = (*conjunct)->operands[0], *b = (*conjunct)->operands[1];
    Equation equation = {editor, *conjunct, expr_subtract(context, a, b), is_moderate(a) && is_moderate(b),
                         &best};
    Exprs usable = exprs_minus(context, exprs_common(context, unknowns, (*conjunct)->free),
                               scanned_indices(context, open));
    EACH (index, usable) {
      solve_linear(&equation, *index);
      if (!for_scatter)
        solve_divisions(&equation, *index);
      EACH (low, usable)
        solve_digits(&equation, *index, *low);
    }
  }
  return best;
}

void apply_solution(const Editor *editor, OpenReduction *open, const SolvedIndices *solution,
                    bool for_scatter) {
  Context *context = editor->context;
  Exprs before = {0}, after = {0};
  EACH (conjunct, open->conjuncts) {
    if (*conjunct == solution->conjunct)
      continue;
    if (after.count || expr_uses_any(*conjunct, solution->indices))
      PUSH(context, after, expr_substitute(context, *conjunct, solution->indices, solution->values));
    else
      PUSH(context, before, *conjunct);
  }
  PUSH(context, before, solution->exists);
  for (int i = 0; (!for_scatter || after.count) && i < solution->indices.count; i++)
    PUSH(context, before,
         inside_axis(context, solution->values.items[i], solution->indices.items[i]->symbol->extent));
  Expr *condition = expr_and(context, expr_conjunction(context, before), expr_conjunction(context, after));
  open->conjuncts = expr_conjuncts(context, simplify(context, editor->facts, condition));
  open->term = expr_substitute(context, open->term, solution->indices, solution->values);
  if (solution->new_index)
    open->indices = exprs_replace(context, open->indices, solution->indices.items[0], solution->new_index);
  open->indices = exprs_minus(context, open->indices, solution->indices);
}

// An index of a reduction around it may be replaced by a formula, and could then not be solved for.
static Expr *set_aside(Editor *editor, Expr *scatter) {
  bool is_nested = exprs_minus(editor->context, scatter->free, editor->current->indices).count;
  return is_nested ? editor_hoist(editor, "keyed", scatter) : scatter;
}

// The solution of a division meets the terms in the same order, so the first of equals stays first.
static Expr *solve_position(const Editor *editor, OpenReduction open, const SolvedIndices *solution) {
  Context *context = editor->context;
  Expr *none = expr_integer(context, -1), *position = solution->values.items[0];
  apply_solution(editor, &open, solution, false);
  if (!solution->new_index)
    return expr_select(context, expr_conjunction(context, open.conjuncts), position, none);
  Expr *best = close_reduction(context, &open);
  return expr_select(context, expr_less(context, none, best),
                     expr_replace(context, position, solution->new_index, best), none);
}

static Expr *solve_reduction(Context *context, Expr *reduction, void *state) {
  Editor *editor = state;
  if (reduction->op != OP_REDUCE || is_selection(reduction))
    return reduction;
  OpenReduction open = open_reduction(editor, reduction);
  for (Expr *result = reduction;; result = close_reduction(context, &open)) {
    SolvedIndices inner = find_solution(editor, &open, open.indices, false), outer = {0};
    if (open.conjuncts.count && result->op == OP_REDUCE && may_scatter(editor, reduction))
      outer = find_solution(editor, &open, close_reduction(context, &open)->free, true);
    // Atomics are a last resort: for data, or for what no bound index can be solved from.
    if (outer.saving > inner.saving && (inner.saving == 0 || expr_holds(outer.conjunct, OP_READ)))
      return set_aside(editor, result);
    if (inner.saving == 0)
      return result;
    if (gives_position(open.reducer))
      return solve_position(editor, open, &inner);
    apply_solution(editor, &open, &inner, false);
  }
}

void solve_equalities(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, solve_reduction);
}

// A selection must keep one index, which meets the terms in the same order. The solution of a division does.
static Expr *solve_selection(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  if (!is_selection(e))
    return e;
  OpenReduction open = open_reduction(editor, e);
  SolvedIndices solution = find_solution(editor, &open, open.indices, false);
  if (!solution.new_index)
    return e;
  apply_solution(editor, &open, &solution, false);
  return close_reduction(context, &open);
}

void solve_selections(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, solve_selection);
}
