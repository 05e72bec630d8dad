#include "passes/normal/owners.h"

#include "ir/index/algebra.h"
#include "passes/normal/terms.h"

enum { DEEPEST_DEFINITION = 4, ROWS_OF_A_TILE = 64 };

static bool read_ends(Context *context, Exprs conjuncts, Ownership *ownership) {
  EACH (conjunct, conjuncts) {
    int64_t slope = 0;
    Expr *rest = NULL, *test = solvable_inequality(context, NULL, *conjunct);
    bool is_end = test && bounds_index(context, test, ownership->position, &slope, &rest) &&
                  expr_uses(rest, ownership->owner) && expr_holds(rest, OP_READ);
    if (is_end && slope == 1 && !ownership->begin)
      ownership->begin = expr_negate(context, rest);
    else if (is_end && slope == -1 && !ownership->end)
      ownership->end = expr_add(context, rest, expr_integer(context, 1));
    else
      PUSH(context, ownership->rest, *conjunct);
  }
  return ownership->begin && ownership->end;
}

bool read_ownership(Context *context, Exprs conjuncts, Exprs owners, Ownership *ownership) {
  Exprs used = expr_conjunction(context, conjuncts)->free;
  owners = exprs_common(context, owners, used);
  EACH (position, exprs_joined(context, exprs_minus(context, used, owners), owners))
    EACH (owner, owners) {
      *ownership = (Ownership){.owner = *owner, .position = *position};
      if (*owner != *position && expr_is_index(*position) && read_ends(context, conjuncts, ownership))
        return true;
    }
  return false;
}

bool ranges_adjoin(Context *context, const Ownership *ownership) {
  Expr *next = expr_add(context, ownership->owner, expr_integer(context, 1));
  return expr_replace(context, ownership->begin, ownership->owner, next) == ownership->end;
}

typedef struct {
  Context *context;
  const Typical *typical;
  const Table *definitions;
  const Ownership *ownership;
  double enough_rows; // a position that has so many of its own shares no tile with its neighbours
} ProductSearch;

// The rows that one position gives a product, as a block of a sparse matrix does.
static double rows_of_its_own(const ProductSearch *search, const Expr *rows, const Expr *selected) {
  Exprs extents = {0};
  EACH (index, exprs_minus(search->context, rows->free, selected->free))
    if (expr_is_index(*index) && *index != search->ownership->position)
      PUSH(search->context, extents, (*index)->symbol->extent);
  return typical_product(search->context, search->typical, extents);
}

// Whether one factor is the owner's, with columns of its own, and another has a row for each position.
static bool is_owned_product(const ProductSearch *search, Expr *sum) {
  Context *context = search->context;
  const Ownership *ownership = search->ownership;
  Factors factors = varying_factors(context, sum);
  EACH (selected, factors)
    EACH (rows, factors) {
      Exprs own = exprs_without(context, selected->value->free, ownership->owner);
      if (expr_uses(selected->value, ownership->owner) && !expr_uses(selected->value, ownership->position) &&
          expr_uses(rows->value, ownership->position) && !exprs_within(own, rows->value->free) &&
          expr_uses_any(rows->value, exprs_common(context, own, reduce_indices(sum))) &&
          rows_of_its_own(search, rows->value, selected->value) < search->enough_rows)
        return true;
    }
  return false;
}

static bool holds_owned_product(const ProductSearch *search, Expr *e, int depth) {
  EACH (node, expr_nodes(search->context, e)) {
    const Definition *formula = search->definitions && depth < DEEPEST_DEFINITION &&
                                        expr_uses(*node, search->ownership->owner) &&
                                        expr_uses(*node, search->ownership->position)
                                    ? formula_of(search->definitions, *node)
                                    : NULL;
    if (formula ? holds_owned_product(search, definition_at_read(search->context, formula, *node), depth + 1)
                : is_owned_product(search, *node))
      return true;
  }
  return false;
}

// To list the tiles, the ends of all the ranges are compared with one another.
bool suits_ragged_tiles(double rows, double groups) {
  enum { MOST_GROUPS = 1 << 14 };
  return rows >= groups && groups <= MOST_GROUPS;
}

bool owns_rows_of_a_product(Context *context, const Typical *typical, const Table *definitions,
                            const Ownership *ownership, Expr *reduction) {
  // Positions that are summed are no rows of the result, so any rows of their own must do.
  ProductSearch search = {context, typical, definitions, ownership,
                          expr_uses(reduction, ownership->position) ? ROWS_OF_A_TILE : 2};
  return suits_ragged_tiles((double)typical_value(context, typical, ownership->position->symbol->extent),
                            (double)typical_value(context, typical, ownership->owner->symbol->extent)) &&
         holds_owned_product(&search, reduction, 0);
}

Expr *only_as_exception(Context *context, Expr *index, Expr *is_usual) {
  if (is_usual->op == OP_READ)
    is_usual->tensor->is_usual = true;
  return expr_less(context, index,
                   expr_select(context, is_usual, expr_integer(context, 0), index->symbol->extent));
}

static bool is_exceptional_end(const Expr *end) {
  return end->op == OP_SELECT && end->operands[0]->op == OP_READ && end->operands[0]->tensor->is_usual &&
         expr_is_integer(end->operands[1], 0);
}

bool holds_exceptional_end(Context *context, Expr *end) {
  EACH (choice, nodes_of_op(context, end, OP_SELECT))
    if (is_exceptional_end(*choice))
      return true;
  return false;
}

Expr *exceptional_index(Context *context, const Expr *reduction) {
  EACH (conjunct, expr_conjuncts(context, reduce_condition(reduction)))
    if ((*conjunct)->op == OP_LESS && is_exceptional_end((*conjunct)->operands[1]) &&
        CONTAINS(reduce_indices(reduction), (*conjunct)->operands[0]))
      return (*conjunct)->operands[0];
  return NULL;
}
