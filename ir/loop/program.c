#include "ir/loop/program.h"

#include "ir/index/algebra.h"

Tensor *tensor_create(Context *context, const char *name, TensorRole role, Type type, Exprs shape) {
  Tensor *tensor = NEW(context, Tensor);
  *tensor = (Tensor){.name = name, .role = role, .type = type, .declared = role != TENSOR_INTERMEDIATE};
  EACH (extent, shape)
    PUSH(context, tensor->shape, *extent);
  if (role == TENSOR_SCALAR)
    tensor->symbol =
        expr_symbol(context, (Symbol){.role = SYMBOL_SCALAR, .name = name, .type = type, .tensor = tensor});
  return tensor;
}

Expr *size_divisor(Context *context, const Size *size) {
  Expr *scale = expr_integer(context, size->scale);
  return size->factor ? expr_multiply(context, scale, size->factor) : scale;
}

Facts *program_facts(Context *context, const Program *program) {
  Facts *facts = facts_create(context, NULL);
  EACH (requirement, program->requirements)
    facts_assume(context, facts, requirement->condition);
  EACH (parameter, program->parameters) {
    EACH (extent, (*parameter)->shape)
      facts_assume(context, facts, expr_binary(context, OP_LESS_EQUAL, expr_integer(context, 0), *extent));
  }
  return facts;
}

Exprs definition_roots(Context *context, const Definition *definition) {
  Exprs roots = {0};
  PUSH(context, roots, definition->value);
  if (definition->condition)
    PUSH(context, roots, definition->condition);
  EACH (target, definition->targets)
    PUSH(context, roots, *target);
  return roots;
}

Exprs definition_nodes(Context *context, const Definition *definition) {
  Exprs roots = definition_roots(context, definition), nodes = {0};
  Table seen = {0};
  EACH (root, roots)
    expr_collect(context, *root, &seen, &nodes);
  return nodes;
}
