#include "passes/simplify/fixed_point.h"

#include "ir/loop/updates.h"
#include "passes/simplify/comparisons.h"

#include <math.h>

enum { SUM_BITS = 63, SAMPLES = 1024 };

// An exponent is the field of a float's bits. All floats with exponent e are below 2^(e - bias + 1).
typedef struct {
  Context *context;
  Type type;
  int fraction_bits, bias;
  int infinite; // the exponent of what is not finite
  Expr *bits;   // how many of a sum's each term may take
} FixedPoint;

static Expr *exponent_of(const FixedPoint *format, Expr *x) {
  Context *context = format->context;
  Expr *shifted = expr_binary(context, OP_SHIFT_RIGHT, expr_bits(context, format->type, x),
                              expr_integer(context, format->fraction_bits));
  return expr_binary(context, OP_BIT_AND, shifted, expr_integer(context, format->infinite));
}

// The conjuncts that tie reduced indices together, and so may let in a tiny share of their points.
static Exprs ties_of(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  Exprs ties = {0};
  EACH (conjunct, expr_conjuncts(context, terms->condition))
    if ((*conjunct)->free.count > 1 && exprs_within((*conjunct)->free, terms->reduced))
      PUSH(context, ties, *conjunct);
  return ties;
}

// No place has more terms.
static Expr *most_terms(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  Exprs ties = ties_of(terms);
  if (!ties.count)
    return point_count(context, terms->reduced);
  return editor_hoist(terms->editor, "count",
                      expr_reduce(context, REDUCE_SUM, terms->reduced, expr_conjunction(context, ties),
                                  expr_integer(context, 1)));
}

static FixedPoint format_for(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  FixedPoint format = terms->editor->program->float_type == TYPE_F32
                          ? (FixedPoint){context, TYPE_F32, 23, 127, 255, NULL}
                          : (FixedPoint){context, TYPE_F64, 52, 1023, 2047, NULL};
  Expr *count = expr_binary(context, OP_MAX, most_terms(terms), expr_integer(context, 1));
  format.bits =
      expr_subtract(context, expr_integer(context, SUM_BITS + format.bias - 1), exponent_of(&format, count));
  return format;
}

static Expr *power_of_two(const FixedPoint *format, Expr *power) {
  Context *context = format->context;
  return expr_from_bits(context, format->type,
                        expr_binary(context, OP_SHIFT_LEFT, expr_plus(context, power, format->bias),
                                    expr_integer(context, format->fraction_bits)));
}

// x * 2^power. That factor may be out of range, but its root is not.
static Expr *scaled_by(const FixedPoint *format, Expr *x, Expr *power) {
  Context *context = format->context;
  Expr *half = expr_binary(context, OP_SHIFT_RIGHT, power, expr_integer(context, 1));
  return expr_multiply(context, expr_multiply(context, x, power_of_two(format, half)),
                       power_of_two(format, expr_subtract(context, power, half)));
}

// The power of two that is the unit of a sum whose terms have exponents up to `top`.
static Expr *unit_below(const FixedPoint *format, Expr *top) {
  return expr_subtract(format->context, expr_plus(format->context, top, 1 - format->bias), format->bits);
}

// Adds an axis of sums, of which a term goes to `target`; or to all, if that is NULL.
static Expr *add_axis(AimedTerms *terms, int position, Expr *axis, Expr *target) {
  Context *context = terms->editor->context;
  terms->axes = exprs_joined(context, terms->axes, (Exprs){0});
  terms->targets = exprs_joined(context, terms->targets, (Exprs){0});
  INSERT(context, terms->axes, position, axis);
  INSERT(context, terms->targets, position, target ? target : axis);
  if (!target)
    terms->indices = exprs_joined(context, terms->indices, exprs_of(context, axis));
  return axis;
}

// The sum of floats that are given in its units, as such a float.
static Expr *add_as_integers(const FixedPoint *format, AimedTerms terms, Expr *units) {
  Context *context = format->context;
  if (format->type == TYPE_F32)
    return expr_widen(context, KIND_FLOAT,
                      define_scatter(&terms, "scatter", JOIN_ADD, expr_cast(context, TYPE_I64, units)));
  Expr *whole = expr_unary(context, OP_ROUND, units), *zero = expr_integer(context, 0);
  Expr *half =
      add_axis(&terms, terms.axes.count, expr_index(context, "half", expr_integer(context, 2)), NULL);
  Expr *rest = scaled_by(format, expr_subtract(context, units, whole), format->bits);
  Expr *either = expr_select(context, expr_equal(context, half, zero), whole, rest);
  Expr *sums = define_scatter(&terms, "scatter", JOIN_ADD, expr_cast(context, TYPE_I64, either));
  return expr_add(context, expr_replace(context, sums, half, zero),
                  scaled_by(format, expr_replace(context, sums, half, expr_integer(context, 1)),
                            expr_negate(context, format->bits)));
}

Expr *scatter_fractions(AimedTerms terms) {
  Context *context = terms.editor->context;
  FixedPoint format = format_for(&terms);
  Expr *fraction = expr_binary(context, OP_MIN, terms.term, expr_float(context, 1));
  Expr *sum = add_as_integers(&format, terms, scaled_by(&format, fraction, format.bits));
  return scaled_by(&format, sum, expr_negate(context, format.bits));
}

// ---- One band, and outliers

// The highest exponent of the band: one above the largest along the diagonal of the terms' indices. It steers
// the speed alone, so where that finds no term, any will do.
static Expr *top_of_band(const FixedPoint *format, const AimedTerms *terms) {
  Context *context = format->context;
  Expr *samples = expr_integer(context, SAMPLES), *sample = expr_index(context, "sample", samples);
  Expr *exponent = exponent_of(format, terms->term), *counts = terms->condition;
  Exprs point = {0};
  EACH (index, terms->indices) {
    Expr *extent = (*index)->symbol->extent;
    PUSH(context, point,
         expr_binary(context, OP_FLOOR_DIVIDE, expr_multiply(context, sample, extent), samples));
  }
  for (int axis = 0; axis < terms->axes.count; axis++)
    counts =
        expr_and(context, counts,
                 inside_axis(context, terms->targets.items[axis], terms->axes.items[axis]->symbol->extent));
  counts =
      expr_and(context, counts, expr_less(context, exponent, expr_integer(context, format->infinite - 1)));
  Expr *largest =
      expr_reduce(context, REDUCE_MAX, exprs_of(context, sample), expr_bool(context, true),
                  expr_substitute(context, expr_select(context, counts, exponent, expr_integer(context, 0)),
                                  terms->indices, point));
  Expr *top = expr_select(context, expr_less(context, expr_integer(context, 0), largest),
                          expr_plus(context, largest, 1), expr_integer(context, format->bias));
  Definition *definition =
      editor_define(terms->editor, "band", (Exprs){0}, expr_cast(context, TYPE_I16, top));
  definition->tensor->type = TYPE_I16;
  definition->tensor->declared = definition->tensor->is_apart = true;
  return definition_read(context, definition);
}

static Expr *is_constant(Context *context, Expr *x, double value) {
  return expr_equal(context, x, expr_float(context, value));
}

static Expr *lies_outside(const FixedPoint *format, Expr *x, Expr *top) {
  Context *context = format->context;
  Expr *bits = format->type == TYPE_F32 ? format->bits : expr_add(context, format->bits, format->bits);
  Expr *exponent = exponent_of(format, x),
       *bottom = expr_subtract(context, expr_plus(context, top, format->fraction_bits + 1), bits);
  return expr_or(
      context, expr_less(context, top, exponent),
      expr_and(context, expr_less(context, exponent, bottom), expr_not(context, is_constant(context, x, 0))));
}

// For each place, the largest exponent of an outlier. That of +inf counts as 1 more, and of NaN as 2 more.
static Expr *largest_outliers(const FixedPoint *format, AimedTerms terms, Expr *is_outlier) {
  Context *context = format->context;
  Expr *extra = expr_select(context, is_nan(context, terms.term), expr_integer(context, 2),
                            expr_widen(context, KIND_INTEGER, is_constant(context, terms.term, INFINITY)));
  terms.condition = expr_and(context, terms.condition, is_outlier);
  Expr *largest =
      define_scatter(&terms, "outliers", JOIN_MAX, expr_add(context, exponent_of(format, terms.term), extra));
  largest->tensor->is_safeguard = true;
  // This changes nothing, but shows that a word holds what follows.
  return expr_binary(context, OP_MIN, largest, expr_integer(context, format->infinite + 2));
}

// Where an outlier is not finite, their sum counts those that are -inf.
static Expr *unless_finite(const FixedPoint *format, Expr *largest, Expr *outliers, Expr *sum) {
  Context *context = format->context;
  Expr *infinite = expr_integer(context, format->infinite);
  Expr *is_positive = expr_and(context, expr_equal(context, largest, expr_plus(context, infinite, 1)),
                               is_constant(context, outliers, 0));
  Expr *other = expr_select(context, is_positive, expr_float(context, INFINITY), expr_float(context, NAN));
  other = expr_select(context, expr_equal(context, largest, infinite), expr_float(context, -INFINITY), other);
  return expr_select(context, expr_less(context, largest, infinite), sum, other);
}

// `largest` for each outlier. Other terms read it out of range, which touches no memory.
static Expr *for_outliers(AimedTerms terms, Expr *largest, Expr *is_outlier) {
  Context *context = terms.editor->context;
  Expr *target =
      expr_select(context, is_outlier, terms.targets.items[terms.first_solved], expr_integer(context, -1));
  terms.targets = exprs_with_item(context, terms.targets, terms.first_solved, target);
  return at_targets(&terms, largest);
}

static Expr *sum_with_outliers(AimedTerms terms) {
  Context *context = terms.editor->context;
  FixedPoint format = format_for(&terms);
  Expr *x = terms.term = shared_term(&terms), *top = top_of_band(&format, &terms);
  Expr *is_outlier = lies_outside(&format, x, top), *largest = largest_outliers(&format, terms, is_outlier);
  Expr *own_top = expr_select(context, is_outlier, for_outliers(terms, largest, is_outlier), top);
  Expr *units = expr_select(context, expr_less(context, own_top, expr_integer(context, format.infinite)),
                            scaled_by(&format, x, expr_negate(context, unit_below(&format, own_top))),
                            expr_widen(context, KIND_FLOAT, is_constant(context, x, -INFINITY)));
  Expr *kind = add_axis(&terms, terms.first_solved, expr_index(context, "kind", expr_integer(context, 2)),
                        expr_widen(context, KIND_INTEGER, is_outlier));
  Expr *sums = add_as_integers(&format, terms, units);
  Expr *in_band = expr_replace(context, sums, kind, expr_integer(context, 0)),
       *outliers = expr_replace(context, sums, kind, expr_integer(context, 1));
  return unless_finite(&format, largest, outliers,
                       expr_add(context, scaled_by(&format, in_band, unit_below(&format, top)),
                                scaled_by(&format, outliers, unit_below(&format, largest))));
}

// ---- All the bands of an f32

// The sums of a place: 16 bands, and counts of +inf, -inf and NaN. So many places have them in shared memory.
enum { TYPICAL_SUMS = 19, FEW_PLACES = 1400 };

bool has_room_for_all_bands(const AimedTerms *terms) {
  const Editor *editor = terms->editor;
  Exprs window = {terms->axes.items + terms->first_solved, terms->axes.count - terms->first_solved, 0};
  return editor->program->float_type == TYPE_F32 && !ties_of(terms).count &&
         editor_points(editor, window) <= FEW_PLACES &&
         editor_points(editor, terms->axes) * TYPICAL_SUMS <= editor_points(editor, terms->indices);
}

// The logarithm of how many exponents a band has. More terms leave room for fewer.
static Expr *band_shift(Context *context, Expr *count) {
  Expr *of_many = expr_select(context, expr_less(context, count, expr_integer(context, (int64_t)1 << 32)),
                              expr_integer(context, 3), expr_integer(context, 0));
  return expr_select(context, expr_less(context, count, expr_integer(context, 1 << 24)),
                     expr_integer(context, 4), of_many);
}

// `x` as a multiple of the last bit of the least exponent in its band.
static Expr *units_in_band(const FixedPoint *format, Expr *x, Expr *exponent, Expr *shift) {
  Context *context = format->context;
  Expr *bits = expr_bits(context, TYPE_F32, x), *one = expr_integer(context, 1);
  Expr *hidden = expr_integer(context, 1 << format->fraction_bits);
  Expr *fraction = expr_binary(context, OP_BIT_AND, bits, expr_plus(context, hidden, -1));
  // A subnormal has the last bit of exponent 1.
  Expr *size =
      expr_add(context, fraction, expr_select(context, expr_less(context, exponent, one), fraction, hidden));
  Expr *whole = expr_select(context, expr_less(context, expr_integer(context, INT32_MAX), bits),
                            expr_negate(context, size), size);
  Expr *within = expr_binary(context, OP_BIT_AND, exponent,
                             expr_plus(context, expr_binary(context, OP_SHIFT_LEFT, one, shift), -1));
  return expr_binary(context, OP_SHIFT_LEFT, whole, within);
}

static Expr *sum_in_all_bands(AimedTerms terms) {
  Context *context = terms.editor->context;
  FixedPoint format = format_for(&terms);
  Expr *x = terms.term, *exponent = exponent_of(&format, x), *shift = band_shift(context, most_terms(&terms));
  Expr *bands = expr_binary(context, OP_SHIFT_RIGHT, expr_integer(context, format.infinite + 1), shift);
  Expr *is_finite = expr_less(context, exponent, expr_integer(context, format.infinite));
  Expr *other = expr_select(context, is_nan(context, x), expr_integer(context, 2),
                            expr_widen(context, KIND_INTEGER, is_constant(context, x, -INFINITY)));
  Expr *band = add_axis(&terms, terms.first_solved, expr_index(context, "band", expr_plus(context, bands, 3)),
                        expr_select(context, is_finite, expr_binary(context, OP_SHIFT_RIGHT, exponent, shift),
                                    expr_add(context, bands, other)));
  Expr *sum = define_scatter(
      &terms, "scatter", JOIN_ADD,
      expr_select(context, is_finite, units_in_band(&format, x, exponent, shift), expr_integer(context, 1)));
  Expr *unit = expr_plus(context, expr_binary(context, OP_SHIFT_LEFT, band, shift),
                         -format.bias - format.fraction_bits);
  Expr *counted = expr_select(context, expr_equal(context, band, bands), expr_float(context, INFINITY),
                              expr_select(context, expr_equal(context, band, expr_plus(context, bands, 1)),
                                          expr_float(context, -INFINITY), expr_float(context, NAN)));
  Expr *value = expr_select(context, expr_less(context, band, bands), scaled_by(&format, sum, unit), counted);
  return expr_reduce(context, REDUCE_SUM, exprs_of(context, band), expr_bool(context, true),
                     expr_select(context, expr_equal(context, sum, expr_integer(context, 0)),
                                 expr_float(context, 0), value));
}

Expr *scatter_in_fixed_point(AimedTerms terms) {
  return has_room_for_all_bands(&terms) ? sum_in_all_bands(terms) : sum_with_outliers(terms);
}
