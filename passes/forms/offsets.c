// Lets each point of a tile walk a range of its own. A loop over an index visits the union of the ranges of a
// tile's points, which wastes most of its work where they barely overlap.
#include "passes/forms/forms.h"
#include "passes/forms/segments.h"
#include "passes/normal/terms.h"

typedef struct {
  Exprs indices, offsets; // an index has one offset for each extent, which sibling reductions share
} Offsets;

static Expr *offset_for(Context *context, Offsets *offsets, Expr *index, Expr *extent) {
  for (int i = 0; i < offsets->indices.count; i++)
    if (offsets->indices.items[i] == index && offsets->offsets.items[i]->symbol->extent == extent)
      return offsets->offsets.items[i];
  PUSH(context, offsets->indices, index);
  PUSH(context, offsets->offsets, expr_index(context, "", extent));
  return LAST(offsets->offsets);
}

// The most that a sum of positive multiples of indices can be; NULL for any other.
static Expr *most_of(Context *context, Linear sum) {
  Expr *most = expr_integer(context, 0);
  EACH (term, sum.terms) {
    if (!expr_is_index(term->atom) || term->coefficient < 0)
      return NULL;
    most = expr_add(
        context, most,
        expr_multiply(context, expr_integer(context, term->coefficient), term->atom->symbol->extent));
  }
  return most;
}

// A window whose width a scalar gives may reach far beyond the extent. This moves its start up to where some
// window enters that, and returns how many offsets are then enough; NULL if the span is no such window.
static Expr *confine_window(Context *context, Span *span, Expr *extent) {
  Linear moving = {0};
  EACH (term, linear_form(context, span->first).terms)
    if (term->atom->free.count)
      PUSH(context, moving.terms, *term);
  Expr *most = most_of(context, moving), *mover = linear_expr(context, moving);
  if (!most || expr_subtract(context, span->end, span->first)->free.count)
    return NULL;
  span->first = expr_add(
      context, mover,
      expr_clamp(context, expr_subtract(context, span->first, mover), expr_negate(context, most), extent));
  return expr_add(context, extent, most);
}

static Expr *offset_index(Context *context, Offsets *offsets, Expr *reduction, Expr *index) {
  Span span = span_of(context, reduction, index);
  if (!span.first || !span.end)
    return reduction;
  Expr *extent = index->symbol->extent, *width = expr_subtract(context, span.end, span.first);
  bool is_window = span.first->counts && width->counts && !width->free.count && width->bounds.high > 0 &&
                   (width->op != OP_CONSTANT || width->integer < INT32_MAX);
  Expr *reach = is_window ? expr_binary(context, OP_MAX, width, expr_integer(context, 0))
                          : confine_window(context, &span, extent);
  if (!reach && !clamp_loaded_span(context, &span, index))
    return reduction;
  // As one term, so that a tile's loop is bounded by its longest range, not by its first and last points.
  Expr *length = expr_subtract(context, span.end, span.first);
  length = reach ? length
                 : expr_select(context, expr_less(context, span.first, span.end), length,
                               expr_integer(context, 0));
  Expr *offset = offset_for(context, offsets, index, reach ? reach : extent);
  Expr *position = expr_add(context, span.first, offset);
  Expr *counts = is_window ? expr_bool(context, true) : expr_less(context, offset, length);
  counts = reach ? expr_and(context, counts, inside_axis(context, position, extent)) : counts;
  Expr *term = expr_replace(context, reduce_term(reduction), index, position);
  return expr_reduce(context, reduction->reducer,
                     exprs_replace(context, reduce_indices(reduction), index, offset),
                     expr_and(context, counts, expr_replace(context, span.rest, index, position)), term);
}

static Expr *offset_node(Context *context, Expr *e, void *state) {
  EACH (index, expr_bound(e))
    if (e->op == OP_REDUCE && CONTAINS(reduce_indices(e), *index))
      e = offset_index(context, state, e, *index);
  return e;
}

// A reduction that binds an index of the range's start has got a new one, of the same name.
static void name_apart(Context *context, Exprs all) {
  for (int i = 0; i < all.count; i++) {
    Symbol *symbol = all.items[i]->symbol;
    if (unused_name(context, (Exprs){all.items, i, i}, symbol->name) != symbol->name)
      symbol->name = unused_name(context, all, symbol->name);
  }
}

Nest *offset_nest(Context *context, const Nest *nest) {
  Offsets offsets = {0};
  Nest *result = nest_rewrite(context, nest, offset_node, &offsets);
  if (!offsets.indices.count)
    return NULL;
  Exprs all = nest_indices(context, result);
  for (int i = 0; i < offsets.indices.count; i++) {
    const char *name = offsets.indices.items[i]->symbol->name;
    if (unused_name(context, all, name) != name)
      name = unused_name(context, all, format_string(context, "%s_offset", name));
    offsets.offsets.items[i]->symbol->name = name;
  }
  name_apart(context, all);
  return result;
}

void offsets_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Nest *offset =
      has_sliding_range(from->survey) ? offset_nest(request->setting->context, from->kernels.nest) : NULL;
  Formed *formed = add_formed(request->setting, list, from, offset);
  if (formed) {
    formed->ranged = from->kernels.nest;
    inherit_lengths(formed->survey, from->survey);
  }
}
