// Moves out of a contraction the factors that change only from block to block of its summed index, such as
// the scales of quantised operands. What stays can then reach the tensor cores as it lies in memory:
//
//   sum[k] X[k] * W[k] * S[k // 128]  =  sum[g] S[g] * sum[r < 128] X[128 g + r] * W[128 g + r]
//
// The new indices are named "<name>_outer" and "<name>_inner". Where two bytes are all that stays, they are
// summed as integers, and the widening moves out too.
#include "passes/forms/forms.h"
#include "passes/forms/split.h"
#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

// No dot is shallower.
#define SHORTEST_BLOCK 16

typedef struct {
  const Facts *facts;
  Exprs indices;    // whose names are taken
  VECTOR(Cut) cuts; // sibling sums share theirs, and so their loops
} Hoisting;

// The constant by which the term divides the index, or NULL.
static Expr *block_size(Context *context, Expr *term, Expr *index) {
  EACH (quotient, nodes_of_op(context, term, OP_FLOOR_DIVIDE)) {
    Expr *size = (*quotient)->operands[1];
    if ((*quotient)->operands[0] == index && size->op == OP_CONSTANT && size->integer >= SHORTEST_BLOCK)
      return size;
  }
  return NULL;
}

static Expr *digit_of(Context *context, Hoisting *hoisting, Expr *index, const char *suffix, Expr *extent) {
  const char *name = format_string(context, "%s_%s", index->symbol->name, suffix);
  PUSH(context, hoisting->indices,
       expr_index(context, unused_name(context, hoisting->indices, name), extent));
  return LAST(hoisting->indices);
}

static Cut blocks_of(Context *context, Hoisting *hoisting, Expr *index, Expr *size) {
  EACH (cut, hoisting->cuts)
    if (cut->index == index && cut->inner->symbol->extent == size)
      return *cut;
  Expr *count = simplify(context, hoisting->facts, expr_ceil_divide(context, index->symbol->extent, size));
  Expr *outer = digit_of(context, hoisting, index, "outer", count);
  PUSH(context, hoisting->cuts,
       cut_into(context, index, outer, digit_of(context, hoisting, index, "inner", size)));
  return LAST(hoisting->cuts);
}

// A product of two widened bytes is taken before they are widened.
static Expr *in_integers(Context *context, Expr *product) {
  if (product->op != OP_MULTIPLY)
    return product;
  for (int side = 0; side < 2; side++) {
    const Expr *factor = product->operands[side];
    if (factor->op != OP_TO_FLOAT || factor->operands[0]->kind != KIND_INTEGER ||
        factor->operands[0]->bounds.low < INT8_MIN || factor->operands[0]->bounds.high > INT8_MAX)
      return product;
  }
  return expr_multiply(context, product->operands[0]->operands[0], product->operands[1]->operands[0]);
}

// Whether the condition lets in any point of a block, since the factors of the others may hold anything. NULL
// unless it bounds the index only from above, and so holds at a block's first point if at any.
static Expr *block_condition(Context *context, Expr *condition, Cut blocks) {
  EACH (test, expr_conjuncts(context, condition))
    if (expr_uses(*test, blocks.index) && bound_slope(context, *test, blocks.index) >= 0)
      return NULL;
  return expr_replace(context, condition, blocks.index,
                      expr_multiply(context, blocks.part, blocks.inner->symbol->extent));
}

static Expr *hoist_from_sum(Context *context, Expr *e, void *state) {
  Hoisting *hoisting = state;
  if (!is_reduction(e, REDUCE_SUM) || e->kind != KIND_FLOAT || reduce_indices(e).count != 1 ||
      expr_holds(reduce_term(e), OP_REDUCE))
    return e;
  Expr *index = reduce_indices(e).items[0], *size = block_size(context, reduce_term(e), index);
  if (!size)
    return expr_widen(context, KIND_FLOAT,
                      domain_reduce(context, domain_of(e), REDUCE_SUM, in_integers(context, reduce_term(e))));
  Cut blocks = blocks_of(context, hoisting, index, size);
  Expr *products[2] = {0}; // of the factors that move, and of those that stay
  Expr *term =
      simplify(context, hoisting->facts, expr_replace(context, reduce_term(e), index, blocks.position));
  EACH (factor, product_factors(context, term)) {
    Expr **product = &products[expr_uses(factor->value, blocks.inner)];
    *product = (factor->divides ? product_divide : product_join)(context, *product, factor->value);
  }
  Expr *is_needed = block_condition(context, reduce_condition(e), blocks);
  if (!is_needed || !products[0] || !products[1] || products[1]->op != OP_MULTIPLY)
    return e;
  Expr *exists = simplify(context, hoisting->facts, condition_in_part(context, blocks, reduce_condition(e)));
  Expr *block = expr_reduce(context, REDUCE_SUM, (Exprs){&blocks.inner, 1, 1}, exists,
                            in_integers(context, products[1]));
  return expr_reduce(context, REDUCE_SUM, (Exprs){&blocks.part, 1, 1}, is_needed,
                     expr_multiply(context, products[0], expr_widen(context, KIND_FLOAT, block)));
}

void hoist_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  Hoisting hoisting = {setting->memory->facts, .indices = nest_indices(setting->context, from->kernels.nest)};
  Nest *hoisted = nest_rewrite(setting->context, from->kernels.nest, hoist_from_sum, &hoisting);
  if (!same_exprs(nest_nodes(setting->context, hoisted), from->survey->indices->nodes))
    add_formed(setting, list, from, hoisted);
}
