// Inverts ranges whose ends are loaded (passes/normal/owners.h), as the gradient of a segment needs:
//
//   sum[r if Ptr[r] <= z < Ptr[r + 1]] dY[r]     is     dY[owner[z]], or 0 if z lies past that range's end
//
// The owner is the last range to begin by z. A table has it for every few positions, and a bisection between
// two entries finds it for the others. That is right if the ranges are disjoint and in order, which the
// device checks. If they are not, the reduction is taken as written; else its loop is empty.
#include "passes/simplify/ranges.h"

#include "passes/normal/bisection.h"
#include "passes/simplify/rewrites.h"

// To try so few ranges takes no longer than to search among them.
enum { FEW_RANGES = 8, FEW_FIXED_RANGES = 32 };
// The table has an entry for about so many ranges, within limits. Few positions are not worth its launch.
enum { RANGES_OF_AN_ENTRY = 4, LEAST_SPACING = 16, MOST_SPACING = 1 << 12, FEW_POSITIONS = 1 << 17 };
// Ranges that may overlap, and have fewer positions than this for each, are taken to do so.
enum { SHORTEST_SEGMENT = 2 };
enum { SHORTEST_ROW = 16 };

// The ranges that divide the rows of some product among groups.
typedef struct {
  IndexPool pool;
  Table ranges;
} Products;

static Expr *invert_reduction(Context *context, Expr *reduction, void *editor);

static Expr *within_extent(Context *context, Expr *e, const Expr *index) {
  return expr_clamp(context, e, expr_integer(context, 0), index->symbol->extent);
}

static double length_of(const Editor *editor, Expr *index) {
  return editor_points(editor, (Exprs){&index, 1, 1});
}

Expr *read_of_table(Editor *editor, const char *word, Expr *value) {
  Expr *read = editor_share(editor, word, value);
  if (read->op == OP_READ)
    read->tensor->is_apart = true;
  return read;
}

// ---- The search

Expr *are_in_order(Editor *editor, const Ownership *ownership) {
  Context *context = editor->context;
  Expr *owner = ownership->owner, *next = expr_plus(context, owner, 1);
  Expr *begin = within_extent(context, ownership->begin, ownership->position);
  Expr *last =
      expr_binary(context, OP_MAX, begin, within_extent(context, ownership->end, ownership->position));
  Expr *in_order = expr_reduce(context, REDUCE_ALL, exprs_of(context, owner),
                               expr_less(context, next, owner->symbol->extent),
                               expr_at_most(context, last, expr_replace(context, begin, owner, next)));
  return read_of_table(editor, "in_order", in_order);
}

static Bisection ranges_begun(const Editor *editor, const Ownership *ownership, Expr *position) {
  return whole_bisection(editor->context, editor->facts, ownership->owner,
                         expr_at_most(editor->context, ownership->begin, position));
}

// Narrows the search to what the table has for the positions on either side.
static void start_from_table(Editor *editor, const Ownership *ownership, Bisection *search) {
  Context *context = editor->context;
  Expr *position = ownership->position, *extent = position->symbol->extent;
  double wanted = RANGES_OF_AN_ENTRY * length_of(editor, position) / length_of(editor, ownership->owner);
  int64_t spacing = LEAST_SPACING;
  while (2.0 * (double)spacing <= wanted && spacing < MOST_SPACING)
    spacing *= 2;
  Expr *step = expr_integer(context, spacing);
  Expr *entry = expr_index(context, "entry", expr_plus(context, expr_ceil_divide(context, extent, step), 1));
  Expr *sampled =
      expr_binary(context, OP_MIN, expr_multiply(context, step, entry), expr_plus(context, extent, -1));
  Expr *begun = read_of_table(editor, "begun", bisect(context, ranges_begun(editor, ownership, sampled)));
  begun = within_extent(context, begun, ownership->owner);
  Expr *before = expr_binary(context, OP_FLOOR_DIVIDE, position, step);
  search->least = expr_replace(context, begun, entry, before);
  search->width = expr_subtract(context, expr_replace(context, begun, entry, expr_plus(context, before, 1)),
                                search->least);
}

// -1 where no range holds the position. It is stored if whole rows go by it, or each lane of a row would
// search.
static Expr *search_owner(Editor *editor, const Ownership *ownership, double row_points) {
  Context *context = editor->context;
  Bisection search = ranges_begun(editor, ownership, ownership->position);
  double positions = editor_points(editor, exprs_without(context, search.test->free, ownership->owner));
  if (positions > FEW_POSITIONS)
    start_from_table(editor, ownership, &search);
  Expr *last = expr_plus(context, bisect(context, search), -1);
  Expr *holds =
      expr_less(context, ownership->position, expr_replace(context, ownership->end, ownership->owner, last));
  return (row_points >= SHORTEST_ROW ? read_of_table : editor_share)(
      editor, "owner", expr_select(context, holds, last, expr_integer(context, -1)));
}

// Each probe would compute an end such as `sum[c if c < r] Length[c]` again.
static void store_reduced_ends(Editor *editor, Ownership *ownership) {
  Expr **ends[] = {&ownership->begin, &ownership->end};
  for (int side = 0; side < 2; side++)
    if (expr_holds(*ends[side], OP_REDUCE) || expr_holds(*ends[side], OP_SCAN))
      *ends[side] = read_of_table(editor, side ? "end" : "begin",
                                  within_extent(editor->context, *ends[side], ownership->position));
}

// The reduction for one value of the owner, under a condition.
static Expr *reduce_for_owner(Context *context, OpenReduction open, Expr *index, Expr *owner,
                              Expr *condition) {
  condition = expr_and(context, condition,
                       expr_replace(context, expr_conjunction(context, open.conjuncts), index, owner));
  if (open.reducer == REDUCE_ARGMAX || open.reducer == REDUCE_ARGMIN)
    return expr_select(context, condition, owner, expr_integer(context, -1));
  return expr_reduce(context, open.reducer, exprs_without(context, open.indices, index), condition,
                     expr_replace(context, open.term, index, owner));
}

static Expr *invert_by_search(Editor *editor, OpenReduction open, const Ownership *ownership) {
  Context *context = editor->context;
  Exprs row =
      exprs_minus(context, open.term->free,
                  exprs_joined(context, ownership->begin->free, exprs_of(context, ownership->position)));
  Expr *in_order = are_in_order(editor, ownership),
       *owner = search_owner(editor, ownership, editor_points(editor, row));
  Expr *is_owned = expr_at_most(context, expr_integer(context, 0), owner);
  OpenReduction usual = {open.reducer, open.indices, ownership->rest, open.term};
  open.conjuncts = exprs_joined(
      context, exprs_of(context, only_as_exception(context, ownership->owner, in_order)), open.conjuncts);
  return expr_select(context, in_order, reduce_for_owner(context, usual, ownership->owner, owner, is_owned),
                     close_reduction(context, &open));
}

// ---- Reductions that run over more

// The same as a reduction over `outer` of one over the other indices.
static Expr *nested(Editor *editor, OpenReduction open, Exprs outer) {
  Context *context = editor->context;
  if (open.reducer == REDUCE_MEAN) {
    OpenReduction count = {REDUCE_SUM, open.indices, open.conjuncts, expr_integer(context, 1)};
    open.reducer = REDUCE_SUM;
    return expr_divide(context, nested(editor, open, outer), nested(editor, count, outer));
  }
  OpenReduction inner = {open.reducer, exprs_minus(context, open.indices, outer), .term = open.term};
  inner.conjuncts = exprs_using(context, open.conjuncts, inner.indices);
  open.indices = outer;
  open.conjuncts = exprs_minus(context, open.conjuncts, inner.conjuncts);
  open.term = invert_reduction(context, close_reduction(context, &inner), editor);
  return invert_reduction(context, close_reduction(context, &open), editor);
}

// The same for all that have these ranges.
static Expr *key_of_ranges(Editor *editor, const Ownership *ownership) {
  IndexPool *pool = &((Products *)editor->state)->pool;
  return canonical_key(editor->context, pool, ownership->begin->free, ownership->begin);
}

static void note_product(Editor *editor, Expr *reduction) {
  Context *context = editor->context;
  OpenReduction open = open_reduction(editor, reduction);
  Ownership ownership;
  if (read_ownership(context, open.conjuncts, open.indices, &ownership) &&
      owns_rows_of_a_product(context, &editor->typical, &editor->definitions, &ownership, reduction))
    table_add(context, &((Products *)editor->state)->ranges, key_of_ranges(editor, &ownership));
}

static Expr *prepare(Context *context, Expr *e, void *editor) {
  (void)context;
  if (e->op == OP_REDUCE && editor_can_hoist(editor, e))
    note_product(editor, e);
  return bound_pairs(editor, e);
}

// ---- What is inverted

// As the scores of attention are, where many queries share their keys.
static bool term_pairs_them(const Editor *editor, Expr *term, const Ownership *ownership) {
  EACH (node, expr_nodes(editor->context, term))
    if (((*node)->op == OP_REDUCE || formula_of(&editor->definitions, *node)) &&
        expr_uses(*node, ownership->owner) && expr_uses(*node, ownership->position))
      return true;
  return false;
}

// Ranges that overlap as a rule are left to the form `hull`. The groups of a product are left to `ragged`,
// and so are rows that go with it, such as a bias.
static bool search_pays(Editor *editor, Expr *reduction, const Ownership *ownership) {
  Context *context = editor->context;
  double ranges = length_of(editor, ownership->owner);
  bool may_overlap = length_of(editor, ownership->position) < SHORTEST_SEGMENT * ranges ||
                     term_pairs_them(editor, reduce_term(reduction), ownership);
  if (reduction->free.count > 1 && expr_uses(reduction, ownership->position) &&
      table_get(&((Products *)editor->state)->ranges, key_of_ranges(editor, ownership)))
    return false;
  return ranges > (ownership->owner->symbol->extent->op == OP_CONSTANT ? FEW_FIXED_RANGES : FEW_RANGES) &&
         (ranges_adjoin(context, ownership) || !may_overlap) &&
         !owns_rows_of_a_product(context, &editor->typical, &editor->definitions, ownership, reduction);
}

// The indices to reduce outside, so that the position and the ends are known inside; or so that each range
// reduces on its own what needs no position.
static Exprs outer_indices(Context *context, const OpenReduction *open, const Ownership *ownership) {
  Exprs owner = exprs_of(context, ownership->owner), others = exprs_minus(context, open->indices, owner);
  Expr *ties = expr_conjunction(context, exprs_using(context, ownership->rest, owner));
  Exprs outer =
      exprs_common(context, others, exprs_joined(context, ownership->begin->free, ownership->end->free));
  bool needs_position = expr_uses(open->term, ownership->position) ||
                        expr_uses(expr_conjunction(context, ownership->rest), ownership->position);
  if (!CONTAINS(others, ownership->position))
    return outer.count || needs_position || !others.count ? outer : owner;
  bool selects_ranges = !expr_is_true(ties) && !expr_uses(ties, ownership->position);
  return exprs_joined(context, outer, selects_ranges ? owner : exprs_of(context, ownership->position));
}

// A loop over ranges with one over each range inside, as in attention on packed sequences, is fast as it is.
static bool owner_bounds_another(Context *context, const OpenReduction *open, const Ownership *ownership) {
  Exprs owner = exprs_of(context, ownership->owner);
  Exprs others = exprs_without(context, exprs_minus(context, open->indices, owner), ownership->position);
  return expr_uses(open->term, ownership->position) &&
         exprs_using(context, exprs_using(context, ownership->rest, owner), others).count;
}

static Expr *invert_reduction(Context *context, Expr *reduction, void *editor) {
  if (reduction->op != OP_REDUCE || is_selection(reduction) || exceptional_index(context, reduction) ||
      !editor_can_hoist(editor, reduction))
    return reduction;
  OpenReduction open = open_reduction(editor, reduction);
  Ownership ownership;
  if (!read_ownership(context, open.conjuncts, open.indices, &ownership) ||
      scanned_indices(context, &open).count)
    return reduction;
  if (owner_bounds_another(context, &open, &ownership) || !search_pays(editor, reduction, &ownership))
    return reduction;
  Exprs outer = outer_indices(context, &open, &ownership);
  if (outer.count)
    return nested(editor, open, outer);
  store_reduced_ends(editor, &ownership);
  return invert_by_search(editor, open, &ownership);
}

void invert_ranges(Context *context, Program *program, const Request *request) {
  Products products = {0};
  edit_program(context, program, request, &products, prepare);
  edit_program(context, program, request, &products, invert_reduction);
}
