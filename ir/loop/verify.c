// The invariants of loop IR that the builders cannot see.
#include "ir/expr/ops.h"
#include "ir/loop/program.h"
#include "ir/loop/recurrence.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  Context *context;
  Table symbols;       // the sizes and scalars so far
  Table ready;         // the tensors that may be read
  Definitions members; // of the recurrence in hand
  const char *fault;
  Place place, fault_place;
} ProgramVerifier;

static void expect(ProgramVerifier *verifier, bool holds, const char *subject, const char *complaint) {
  if (holds || verifier->fault)
    return;
  verifier->fault = format_string(verifier->context, "%s %s", subject, complaint);
  verifier->fault_place = verifier->place;
}

static void verify_made_of_sizes(ProgramVerifier *verifier, Expr *e, Kind kind, const char *subject) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(verifier->context, e, &seen, &nodes);
  expect(verifier, e->kind == kind, subject, "has a shape, extent or requirement of the wrong kind");
  EACH (node, nodes) {
    bool is_size = (*node)->op == OP_SYMBOL && (*node)->symbol->role == SYMBOL_SIZE &&
                   table_get(&verifier->symbols, *node);
    expect(verifier, is_size || ((*node)->op != OP_SYMBOL && (*node)->op != OP_READ), subject,
           "has a shape, extent or requirement that is not made of the program's sizes");
  }
}

static void verify_shape(ProgramVerifier *verifier, const Tensor *tensor) {
  expect(verifier, tensor->shape.count <= MAX_RANK, tensor->name, "has too many axes");
  EACH (extent, tensor->shape)
    verify_made_of_sizes(verifier, *extent, KIND_INTEGER, tensor->name);
}

static void verify_node(ProgramVerifier *verifier, const Definition *definition, const Expr *e) {
  const char *name = definition->tensor->name;
  const OpInfo *info = op_info(e->op);
  for (int i = 0; i < info->arity; i++) {
    Kind kind = e->operands[i]->kind;
    expect(verifier, info->least <= kind && kind <= info->most, name, "has an operand of the wrong kind");
  }
  if (expr_is_index(e))
    verify_made_of_sizes(verifier, e->symbol->extent, KIND_INTEGER, name);
  else if (e->op == OP_SYMBOL && e->symbol->role != SYMBOL_CARRY)
    expect(verifier, table_get(&verifier->symbols, e), name, "uses a size or scalar that the program lacks");
  if (e->op != OP_READ)
    return;
  expect(verifier, e->count == e->tensor->shape.count, e->tensor->name, "is read with the wrong rank");
  expect(verifier, e->kind == type_kind(e->tensor->type), e->tensor->name, "is read as another kind");
  bool recurs = definition->step && member_read(verifier->members, e) >= 0;
  expect(verifier, recurs || table_get(&verifier->ready, e->tensor), e->tensor->name,
         "is read before it is defined");
}

static void verify_indices(ProgramVerifier *verifier, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  Exprs indices = definition->indices, axes = definition->targets.count ? definition->targets : indices;
  expect(verifier, axes.count == tensor->shape.count, tensor->name, "is defined with the wrong rank");
  for (int i = 0; i < indices.count; i++) {
    Expr *index = indices.items[i];
    bool is_new_index = expr_is_index(index) && exprs_find(indices, index) == i;
    expect(verifier, is_new_index, tensor->name, "needs distinct indices");
    if (is_new_index)
      verify_made_of_sizes(verifier, index->symbol->extent, KIND_INTEGER, tensor->name);
    if (!verifier->fault && !definition->targets.count)
      expect(verifier, index->symbol->extent == tensor->shape.items[i], tensor->name,
             "has an index whose extent is not that of its axis");
  }
  if (definition->step)
    expect(verifier, exprs_find(indices, definition->step) >= 0 && !definition->targets.count, tensor->name,
           "steps along something other than one of its axes");
  expect(verifier, definition->backward == verifier->members.items[0]->backward, tensor->name,
         "goes the other way than the rest of its recurrence");
  EACH (target, definition->targets)
    expect(verifier, (*target)->kind == KIND_INTEGER, tensor->name, "has a target that is no integer");
  if (definition->targets.count)
    expect(verifier, definition->condition && definition->condition->kind == KIND_BOOL, tensor->name,
           "is a scatter with no condition");
}

static void verify_joining(ProgramVerifier *verifier, const Definition *definition) {
  const Tensor *tensor = definition->tensor, *old = definition->old;
  Kind kind = type_kind(tensor->type);
  expect(verifier, !old || definition->joining != JOIN_MAX, tensor->name,
         "joins its points in a way that its kind of definition cannot");
  expect(verifier, definition->joining != JOIN_MAX || kind == KIND_INTEGER, tensor->name,
         "keeps the largest of its points, but holds no integers");
  if (old)
    expect(verifier,
           definition->targets.count && old->shape.count == tensor->shape.count &&
               type_kind(old->type) == kind && definition->value->kind == kind &&
               (kind != KIND_BOOL || definition->joining == JOIN_REPLACE),
           tensor->name, "differs in rank or kind from what it patches, or from its value");
}

static void verify_definition(ProgramVerifier *verifier, const Definition *definition) {
  Tensor *tensor = definition->tensor;
  verifier->place = definition->place;
  expect(verifier, tensor->role == TENSOR_OUTPUT || tensor->role == TENSOR_INTERMEDIATE, tensor->name,
         "is an input, and cannot be defined");
  expect(verifier, !table_get(&verifier->ready, tensor), tensor->name, "is defined twice");
  verify_shape(verifier, tensor);
  verify_indices(verifier, definition);
  verify_joining(verifier, definition);
  if (verifier->fault)
    return;
  Exprs roots = definition_roots(verifier->context, definition),
        nodes = definition_nodes(verifier->context, definition);
  EACH (root, roots) {
    EACH (symbol, (*root)->free)
      expect(verifier, exprs_find(definition->indices, *symbol) >= 0, tensor->name,
             "uses an index or carry that nothing binds");
  }
  EACH (node, nodes)
    verify_node(verifier, definition, *node);
  table_set(verifier->context, &verifier->ready, tensor, tensor);
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void verify_names(ProgramVerifier *verifier, const Program *program) {
  VECTOR(const char *) names = {0};
  EACH (parameter, program->parameters)
    PUSH(verifier->context, names, (*parameter)->name);
  EACH (update, program->updates)
    PUSH(verifier->context, names, update->result->name);
  EACH (definition, program->definitions) {
    if ((*definition)->tensor->role == TENSOR_INTERMEDIATE)
      PUSH(verifier->context, names, (*definition)->tensor->name);
  }
  if (names.count)
    qsort((void *)names.items, (size_t)names.count, sizeof(char *), compare_names);
  for (int i = 1; i < names.count; i++)
    expect(verifier, strcmp(names.items[i - 1], names.items[i]) != 0, names.items[i], "names two tensors");
}

static void verify_interface(ProgramVerifier *verifier, const Program *program) {
  Context *context = verifier->context;
  EACH (size, program->sizes) {
    const char *name = size->symbol->symbol->name;
    expect(verifier,
           size->tensor && size->axis >= 0 && size->axis < size->tensor->shape.count && size->scale != 0,
           name, "is not given by any axis");
    if (size->factor)
      verify_made_of_sizes(verifier, size->factor, KIND_INTEGER, name);
    if (size->offset)
      verify_made_of_sizes(verifier, size->offset, KIND_INTEGER, name);
    table_set(context, &verifier->symbols, size->symbol, size->symbol);
  }
  EACH (parameter, program->parameters) {
    Tensor *tensor = *parameter;
    verifier->place = tensor->place;
    verify_shape(verifier, tensor);
    if (tensor->role == TENSOR_INPUT)
      table_set(context, &verifier->ready, tensor, tensor);
    if (tensor->role == TENSOR_SCALAR && tensor->symbol)
      table_set(context, &verifier->symbols, tensor->symbol, tensor);
  }
  EACH (requirement, program->requirements) {
    verifier->place = requirement->place;
    verify_made_of_sizes(verifier, requirement->condition, KIND_BOOL, program->name);
  }
}

const char *program_fault(Context *context, const Program *program, Place *place) {
  ProgramVerifier verifier = {.context = context};
  verify_names(&verifier, program);
  verify_interface(&verifier, program);
  EACH (group, definition_groups(context, program->definitions)) {
    verifier.members = *group;
    EACH (definition, *group)
      verify_definition(&verifier, *definition);
  }
  EACH (output, program_outputs(context, program)) {
    verifier.place = (*output)->place;
    expect(&verifier, table_get(&verifier.ready, *output), (*output)->name, "is never defined");
  }
  EACH (update, program->updates)
    EACH (definition, program->definitions)
      expect(&verifier, (*definition)->tensor != update->result || !(*definition)->step, update->result->name,
             "updates an input, so it cannot be a recurrence");
  *place = verifier.fault_place;
  return verifier.fault;
}

void program_verify(Context *context, const Program *program) {
  Place place;
  const char *fault = program_fault(context, program, &place);
  if (fault)
    bug(context, "invalid loop IR in %s: %s", program->name, fault);
}
