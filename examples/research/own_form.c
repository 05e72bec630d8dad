// A form of one's own. It expands sums of squared differences, which makes a contraction of each:
//
//   sum[k] (a - b) ** 2  =  sum[k] a * a  +  sum[k] b * b  -  2 * sum[k] a * b
//
// docs/research.md walks through it.
#include "passes/forms/forms.h"
#include "passes/normal/terms.h"

static Expr *sum_of_products(Context *context, Expr *like, Expr *a, Expr *b) {
  return expr_reduce(context, REDUCE_SUM, reduce_indices(like), reduce_condition(like),
                     expr_multiply(context, a, b));
}

static Expr *expand_square(Context *context, Expr *e, void *has_changed) {
  Expr *term = e->kind == KIND_FLOAT && is_reduction(e, REDUCE_SUM) ? reduce_term(e) : NULL;
  if (!term || term->op != OP_POWER || !is_float_constant(term->operands[1], 2) ||
      term->operands[0]->op != OP_SUBTRACT)
    return e;
  Expr *a = term->operands[0]->operands[0], *b = term->operands[0]->operands[1];
  if (!indices_cross(a, b))
    return e;
  *(bool *)has_changed = true;
  Expr *squares = expr_add(context, sum_of_products(context, e, a, a), sum_of_products(context, e, b, b));
  return expr_subtract(context, squares, scaled(context, 2, sum_of_products(context, e, a, b)));
}

static Expr *expand_squares(Context *context, Expr *e, void *has_changed) {
  return expr_rewrite(context, e, expand_square, has_changed);
}

void expand_form(const FormRequest *request, const Formed *from, FormedList *list) {
  bool has_changed = false;
  Nest *nest = nest_map(request->setting->context, from->kernels.nest, expand_squares, &has_changed);
  if (has_changed)
    add_formed(request->setting, list, from, nest);
}
