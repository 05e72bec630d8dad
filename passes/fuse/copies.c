// An output that only copies an intermediate, as `P[i] = p[i]` does, can be that intermediate's memory. The
// two are then one piece, which a schedule writes as `store p P`.
#include "ir/loop/updates.h"
#include "passes/fuse/planner.h"
#include "passes/normal/terms.h"

#include <string.h>

static bool names_have(ValueNames names, const Tensor *tensor) {
  EACH (name, names)
    if (strcmp(*name, tensor->name) == 0)
      return true;
  return false;
}

static bool may_pair(const FusionChoices *choices, const Tensor *value, const Tensor *output) {
  if (names_have(choices->buffers, value))
    return false;
  EACH (names, choices->kernels)
    if (names_have(*names, value))
      return names_have(*names, output);
  return !choices->complete && !names_have(choices->inlined, value);
}

// The intermediate that a definition repeats point for point and bit for bit, or NULL.
static Tensor *copied_by(const Definition *copy) {
  const Expr *read = copy->value;
  bool copies = read->op == OP_READ && !copy->step && !copy->targets.count &&
                read->tensor->role == TENSOR_INTERMEDIATE && !read->tensor->is_safeguard &&
                read->tensor->type == copy->tensor->type &&
                same_exprs(read->tensor->shape, copy->tensor->shape) &&
                same_exprs(expr_operands(read), copy->indices);
  return copies ? read->tensor : NULL;
}

Table pair_copies(Context *context, const Program *program, const FusionChoices *choices) {
  Table definitions = {0}, first_readers = {0}, shared = {0}, pairs = {0};
  Table tenants = find_tenants(context, program);
  bool has_narrow_floats = false;
  EACH (definition, program->definitions) {
    table_set(context, &definitions, (*definition)->tensor, *definition);
    EACH (node, definition_nodes(context, *definition))
      if ((*node)->op == OP_READ && (*node)->tensor != (*definition)->tensor) {
        Tensor *read = (*node)->tensor;
        table_add(context, table_get(&first_readers, read) ? &shared : &first_readers, read);
        has_narrow_floats |= (*node)->kind == KIND_FLOAT && type_bits(read->type) <= 16;
      }
  }
  EACH (copy, program->definitions) {
    Tensor *output = (*copy)->tensor, *value = output;
    const Definition *source = *copy;
    bool is_shared = false;
    while (output->role == TENSOR_OUTPUT && copied_by(source)) {
      value = copied_by(source);
      source = table_get(&definitions, value);
      is_shared |= table_get(&shared, value) != NULL;
    }
    // What the output alone reads is simply computed there. And tensor cores may round a float that has no
    // declared type, which its other readers would lose.
    bool gains = is_shared ? value->declared || type_kind(value->type) != KIND_FLOAT || !has_narrow_floats
                           : source->step || source->targets.count;
    bool is_tenant = table_get(&tenants, output) || table_get(&tenants, value);
    if (value != output && gains && !is_tenant && !table_get(&pairs, value) &&
        may_pair(choices, value, output)) {
      table_set(context, &pairs, value, output);
      table_set(context, &pairs, output, value);
    }
  }
  return pairs;
}
