#include "passes/search/repeats.h"

#include "passes/normal/terms.h"

// Whether it makes only whole tables of integers, from data that no launch changes.
static bool makes_tables(Context *context, const Nest *nest) {
  EACH (write, nest->writes)
    if (type_kind(write->tensor->type) != KIND_INTEGER || write->adds || !expr_is_true(write->condition) ||
        !same_exprs(write->indices, write->subscripts))
      return false;
  EACH (read, exprs_with_op(context, nest_nodes(context, nest), OP_READ))
    if ((*read)->tensor->is_updated)
      return false;
  return !nest->step;
}

static Expr *value_of_table(Context *context, MadeTables *made, const Write *write) {
  return canonical_key(context, &made->pool, write->indices, write->value);
}

// If not, its tables count as made from now on.
static bool is_repeated(Context *context, MadeTables *made, const Nest *nest, Table *renamed) {
  bool is_known = true;
  EACH (write, nest->writes) {
    const Tensor *known = table_get(&made->by_value, value_of_table(context, made, write));
    is_known &= known && known->type == write->tensor->type && same_exprs(known->shape, write->tensor->shape);
  }
  EACH (write, nest->writes) {
    Expr *value = value_of_table(context, made, write);
    if (is_known)
      table_set(context, renamed, write->tensor, table_get(&made->by_value, value));
    else
      table_set(context, &made->by_value, value, write->tensor);
  }
  return is_known;
}

void drop_repeated_helpers(const Setting *setting, MadeTables *made, Solution *solution) {
  Context *context = setting->context;
  Solution kept = {.guard = solution->guard, .us = solution->us, .main = solution->main};
  Table renamed = {0};
  for (int at = 0; at < solution->kernels.count; at++) {
    Scheduled kernel = solution->kernels.items[at];
    if (renamed.count)
      kernel.nest = nest_rewrite(context, kernel.nest, read_renamed, &renamed);
    if (at < solution->main && makes_tables(context, kernel.nest) &&
        is_repeated(context, made, kernel.nest, &renamed)) {
      kept.main--;
      kept.us -= added_us(setting, kernel.nest, kernel.estimate.us);
    } else {
      PUSH(context, kept.kernels, kernel);
    }
  }
  *solution = kept;
}
