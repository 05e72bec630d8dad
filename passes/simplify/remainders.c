#include "passes/simplify/remainders.h"

#include "passes/normal/domain.h"

// The atom (slope * index + offset) % divisor, where other indices move the offset.
typedef struct {
  Expr *atom, *index, *offset, *divisor;
  int64_t slope;
} Remainder;

static bool find_remainder(Context *context, const OpenReduction *open, Expr *conjunct, Remainder *found) {
  EACH (atom, nodes_of_op(context, conjunct, OP_MODULO))
    EACH (index, exprs_common(context, open->indices, (*atom)->free)) {
      *found = (Remainder){*atom, *index, .divisor = (*atom)->operands[1]};
      if (linear_in(context, (*atom)->operands[0], *index, &found->slope, &found->offset) &&
          (found->slope == 1 || found->slope == -1) && found->offset->free.count &&
          exprs_within(found->offset->free, conjunct->free) && !expr_uses_any(found->offset, open->indices) &&
          is_moderate((*atom)->operands[0]) && !CONTAINS(scanned_indices(context, open), *index))
        return true;
    }
  return false;
}

// The value of the index, less `least`, that first gives this remainder.
static Expr *steps_to(Context *context, const Remainder *remainder, Expr *value, Expr *least) {
  Expr *wanted = expr_multiply(context, expr_integer(context, remainder->slope),
                               expr_subtract(context, value, remainder->offset));
  return expr_binary(context, OP_MODULO, expr_subtract(context, wanted, least), remainder->divisor);
}

// Puts `counter` in the place of the index, which becomes `position`, and `is_valid` in that of the conjunct.
static void count_by(const Editor *editor, OpenReduction *open, Expr *conjunct, Expr *is_valid, Expr *index,
                     Expr *counter, Expr *position) {
  Context *context = editor->context;
  Expr *others = expr_conjunction(context, exprs_without(context, open->conjuncts, conjunct));
  Expr *condition = expr_and(context, is_valid, expr_replace(context, others, index, position));
  open->conjuncts = expr_conjuncts(context, simplify(context, editor->facts, condition));
  open->indices = exprs_replace(context, open->indices, index, counter);
  open->term = expr_replace(context, open->term, index, position);
}

bool solve_circular_window(const Editor *editor, OpenReduction *open) {
  Context *context = editor->context;
  EACH (conjunct, open->conjuncts) {
    Remainder remainder;
    if (!find_remainder(context, open, *conjunct, &remainder) ||
        remainder.divisor != remainder.index->symbol->extent)
      continue;
    Expr *value = expr_index(context, remainder.index->symbol->name, remainder.divisor);
    Expr *test = expr_replace(context, *conjunct, remainder.atom, value);
    Expr *bound = solvable_inequality(context, editor->facts, test);
    Limits limits = {0};
    if (test->free.count != 1 || !bound || !limits_add(context, &limits, value, bound) || !limits.highs.count)
      continue;
    Expr *width = limits.highs.items[0];
    Expr *counter = width->op == OP_CONSTANT && width->integer > 0 && width->integer < INT32_MAX
                        ? expr_index(context, value->symbol->name, width)
                        : value;
    Expr *is_valid = expr_and(context, expr_less(context, counter, remainder.divisor),
                              expr_replace(context, test, value, counter));
    count_by(editor, open, *conjunct, is_valid, remainder.index, counter,
             steps_to(context, &remainder, counter, expr_integer(context, 0)));
    return true;
  }
  return false;
}

// From `least`, the index has only `width` values that pass: a constant, or else its extent.
static void find_window(Context *context, const OpenReduction *open, Expr *index, Expr **least,
                        Expr **width) {
  Limits limits = limits_of(context, index);
  EACH (conjunct, open->conjuncts)
    if ((*conjunct)->count == 2 && (*conjunct)->operands[0]->counts && (*conjunct)->operands[1]->counts)
      limits_add(context, &limits, index, *conjunct);
  *least = limits.lows.items[0];
  *width = limits.highs.items[0];
  EACH (low, limits.lows)
    EACH (high, limits.highs) {
      Expr *length = expr_subtract(context, *high, *low);
      if (length->op == OP_CONSTANT && length->integer > 0 && !expr_uses_any(*low, open->indices)) {
        *least = *low;
        *width = length;
      }
    }
}

bool solve_dilation(const Editor *editor, OpenReduction *open) {
  Context *context = editor->context;
  EACH (conjunct, exprs_with_op(context, open->conjuncts, OP_EQUAL)) {
    Remainder remainder;
    if (!find_remainder(context, open, *conjunct, &remainder) || remainder.divisor->op != OP_CONSTANT ||
        remainder.divisor->integer <= 1 || remainder.divisor->integer > INT32_MAX ||
        !CONTAINS(expr_operands(*conjunct), remainder.atom))
      continue;
    Expr *value = (*conjunct)->operands[(*conjunct)->operands[0] == remainder.atom], *least = NULL,
         *width = NULL;
    if (value->op != OP_CONSTANT)
      continue;
    find_window(context, open, remainder.index, &least, &width);
    Expr *counter = expr_index(context, remainder.index->symbol->name,
                               expr_ceil_divide(context, width, remainder.divisor));
    Expr *position = expr_add(context, expr_add(context, least, steps_to(context, &remainder, value, least)),
                              expr_multiply(context, remainder.divisor, counter));
    Expr *is_valid = expr_and(context, inside_axis(context, value, remainder.divisor),
                              inside_axis(context, position, remainder.index->symbol->extent));
    count_by(editor, open, *conjunct, is_valid, remainder.index, counter, position);
    return true;
  }
  return false;
}
