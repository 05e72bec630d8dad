#include "ir/loop/program.h"

#include "ir/index/algebra.h"

#include <string.h>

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

Tensor *tensor_copy(Context *context, const Tensor *tensor) {
  Tensor *copy = NEW(context, Tensor);
  *copy = *tensor;
  return copy;
}

Type program_type(const Program *program, Kind kind) {
  Type types[] = {[KIND_BOOL] = TYPE_BOOL, [KIND_INTEGER] = TYPE_I64, [KIND_FLOAT] = program->float_type};
  return types[kind];
}

bool names_a_tensor(const Program *program, const char *name) {
  EACH (parameter, program->parameters)
    if (strcmp((*parameter)->name, name) == 0)
      return true;
  EACH (definition, program->definitions)
    if (strcmp((*definition)->tensor->name, name) == 0)
      return true;
  return false;
}

const char *unused_tensor_name(Context *context, const Program *program, const char *stem, const char *word) {
  for (int number = program->definitions.count;; number++) {
    const char *name = format_string(context, "%s_%s%d", stem, word, number);
    bool is_taken = names_a_tensor(program, name);
    EACH (size, program->sizes)
      is_taken |= !strcmp(size->symbol->symbol->name, name);
    if (!is_taken)
      return name;
  }
}

Tensors program_outputs(Context *context, const Program *program) {
  Tensors outputs = {0};
  EACH (parameter, program->parameters)
    if ((*parameter)->role == TENSOR_OUTPUT)
      PUSH(context, outputs, *parameter);
  EACH (update, program->updates)
    PUSH(context, outputs, update->result);
  return outputs;
}

Exprs index_extents(Context *context, Exprs indices) {
  Exprs extents = {0};
  EACH (index, indices)
    PUSH(context, extents, (*index)->symbol->extent);
  return extents;
}

Exprs indices_over(Context *context, Exprs shape) {
  Exprs indices = {0};
  EACH (extent, shape)
    PUSH(context, indices, expr_index(context, format_string(context, "i%d", indices.count), *extent));
  return indices;
}

Definition *definition_create(Context *context, Tensor *tensor, Exprs indices, Expr *value, Place place) {
  Definition *definition = NEW(context, Definition);
  *definition = (Definition){.tensor = tensor, .indices = indices, .value = value, .place = place};
  return definition;
}

Definition *define_intermediate(Context *context, const Program *program, const char *name, Exprs indices,
                                Expr *value, Place place) {
  Tensor *tensor = tensor_create(context, name, TENSOR_INTERMEDIATE, program_type(program, value->kind),
                                 index_extents(context, indices));
  tensor->place = place;
  return definition_create(context, tensor, indices, value, place);
}

Expr *definition_read(Context *context, const Definition *definition) {
  return expr_read(context, definition->tensor, definition->indices.items);
}

Expr *definition_at_read(Context *context, const Definition *definition, const Expr *read) {
  return expr_substitute(context, definition->value, definition->indices, expr_operands(read));
}

const Definition *formula_of(const Table *definitions, const Expr *e) {
  const Definition *definition = e->op == OP_READ ? table_get(definitions, e->tensor) : NULL;
  return definition && !definition->step && !definition->targets.count ? definition : NULL;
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
  if (definition->old)
    PUSH(context, roots, expr_read(context, definition->old, definition->targets.items));
  return roots;
}

Exprs definition_nodes(Context *context, const Definition *definition) {
  Exprs roots = definition_roots(context, definition), nodes = {0};
  Table seen = {0};
  EACH (root, roots)
    expr_collect(context, *root, &seen, &nodes);
  return nodes;
}

void definition_rewrite(Context *context, Definition *definition, Rewriting *rewriting) {
  definition->value = expr_rewrite_with(context, definition->value, rewriting);
  if (definition->condition)
    definition->condition = expr_rewrite_with(context, definition->condition, rewriting);
  EACH (target, definition->targets)
    *target = expr_rewrite_with(context, *target, rewriting);
}

Expr *read_renamed(Context *context, Expr *e, void *renamed) {
  Tensor *tensor = e->op == OP_READ ? table_get(renamed, e->tensor) : NULL;
  return tensor ? expr_read(context, tensor, e->operands) : e;
}

Table definitions_reads(Context *context, Definitions definitions, int first) {
  Table read = {0};
  for (int at = first; at < definitions.count; at++)
    add_tensors_read(context, &read, definition_nodes(context, definitions.items[at]));
  return read;
}
