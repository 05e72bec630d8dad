// Where every point has a window from itself to a loaded end, as in `sum[j if first[i] <= j <= i] X[j]`,
// neighbours take mostly the same terms, and a long window would cost the square of its length. So they share
// the totals of blocks. Windows with two loaded ends are segments, and each takes its own terms.
#include "passes/normal/domain.h"
#include "passes/normal/owners.h"
#include "passes/simplify/conditions.h"
#include "passes/simplify/range_totals.h"
#include "passes/simplify/rewrites.h"

// With more terms than this for each window, the windows are taken for segments. Few terms need no totals.
enum { TERMS_OF_A_WINDOW = 2, FEWEST_TERMS = 1 << 13 };

typedef struct {
  Expr *index;
  Expr *first, *end;
  Expr *filter; // of the terms, whatever the window
  Expr *gate;   // of the whole reduction
} LoadedWindow;

static bool read_window(Context *context, const OpenReduction *open, LoadedWindow *window) {
  Expr *index = open->indices.items[0], *always = expr_bool(context, true), *zero = expr_integer(context, 0);
  Limits limits = {0};
  *window = (LoadedWindow){index, .filter = always, .gate = always};
  EACH (conjunct, open->conjuncts) {
    Expr *bound = solvable_inequality(context, NULL, *conjunct);
    Expr **rest = expr_uses(*conjunct, index) ? &window->filter : &window->gate;
    if (!bound || !limits_add(context, &limits, index, bound))
      *rest = expr_and(context, *rest, *conjunct);
  }
  if (!limits.lows.count || !limits.highs.count)
    return false;
  window->first = expr_clamp(context, limits_first(context, limits), zero, index->symbol->extent);
  window->end = expr_clamp(context, limits_end(context, limits), zero, index->symbol->extent);
  return expr_holds(window->first, OP_READ) != expr_holds(window->end, OP_READ);
}

// Whether both ends move, in many steps, with indices that the terms do not have.
static bool windows_overlap(const Editor *editor, const OpenReduction *open, const LoadedWindow *window) {
  Context *context = editor->context;
  Exprs own = exprs_joined(context, open->term->free, window->filter->free);
  Exprs movers = exprs_minus(context, exprs_common(context, window->first->free, window->end->free), own);
  double terms = editor_points(editor, open->indices);
  return movers.count && terms >= FEWEST_TERMS && terms < TERMS_OF_A_WINDOW * editor_points(editor, movers);
}

static Expr *reduce_window(Editor *editor, Reducer reducer, const LoadedWindow *window, Expr *term) {
  Context *context = editor->context;
  if (reducer == REDUCE_MEAN) {
    Expr *one = expr_integer(context, 1);
    return expr_divide(context, reduce_window(editor, REDUCE_SUM, window, term),
                       reduce_window(editor, REDUCE_SUM, window, one));
  }
  Expr *end = expr_binary(context, OP_MAX, window->first, window->end);
  if (reducer == REDUCE_SUM && expr_is_integer(term, 1) && expr_is_true(window->filter))
    return expr_select(context, window->gate, expr_subtract(context, end, window->first),
                       expr_integer(context, 0));
  term = expr_reduce(context, reducer, (Exprs){0}, window->filter, term);
  return expr_reduce(context, reducer, (Exprs){0}, window->gate,
                     reduce_range(editor, reducer, window->index, term, window->first, end));
}

static Expr *total_if_long(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  if (e->op != OP_REDUCE || reduce_indices(e).count != 1 ||
      !(reducer_nests(e->reducer) || e->reducer == REDUCE_MEAN) || expr_holds(e, OP_SCAN) ||
      !editor_can_hoist(editor, e) || exceptional_index(context, e))
    return e;
  OpenReduction open = open_reduction(editor, e);
  LoadedWindow window;
  return read_window(context, &open, &window) && windows_overlap(editor, &open, &window) &&
                 !has_products(editor, e) &&
                 expr_uses(expr_reduce(context, REDUCE_MAX, (Exprs){0}, window.filter, open.term),
                           window.index)
             ? reduce_window(editor, open.reducer, &window, open.term)
             : e;
}

void total_long_windows(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, total_if_long);
}
