// Dividing by 0 gives 0, so `a % b == 0` alone holds for any a when b is 0.
#include "passes/simplify/editor.h"
#include "passes/simplify/rewrites.h"

static void require_divisor(Context *context, Program *program, const Expr *remainder, Place place) {
  Expr *a = remainder->operands[0], *b = remainder->operands[1], *zero = expr_integer(context, 0);
  Expr *condition =
      expr_or(context, expr_binary(context, OP_NOT_EQUAL, b, zero), expr_equal(context, a, zero));
  const char *message = format_string(context, "%s must be a multiple of %s, which is 0",
                                      expr_string(context, a), expr_string(context, b));
  require_once(context, program, (Requirement){condition, message, place});
}

void require_divisors(Context *context, Program *program, const Request *request) {
  (void)request;
  EACH (requirement, program->requirements) {
    EACH (conjunct, expr_conjuncts(context, requirement->condition)) {
      if ((*conjunct)->op != OP_EQUAL || (*conjunct)->operands[0]->kind != KIND_INTEGER)
        continue;
      Linear form =
          linear_form(context, expr_subtract(context, (*conjunct)->operands[0], (*conjunct)->operands[1]));
      if (form.terms.count == 1 && !form.constant && form.terms.items[0].atom->op == OP_MODULO)
        require_divisor(context, program, form.terms.items[0].atom, requirement->place);
    }
  }
}
