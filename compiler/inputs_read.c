// Which of an op's inputs its outputs depend on. No pass adds to them, so the lowered program tells.
#include "compiler/source.h"
#include "support/table.h"

typedef struct {
  bool *flags;
  int count;
} Answer;

static Table tensors_needed(Context *context, const Program *program) {
  Table needed = {0};
  for (int k = program->definitions.count - 1; k >= 0; k--) {
    const Definition *definition = program->definitions.items[k];
    if (definition->tensor->role != TENSOR_OUTPUT && !table_get(&needed, definition->tensor))
      continue;
    Exprs nodes = definition_nodes(context, definition);
    EACH (node, nodes)
      if ((*node)->op == OP_READ)
        table_set(context, &needed, (*node)->tensor, (*node)->tensor);
  }
  return needed;
}

static void find_inputs_read(Call *call, void *argument) {
  const Answer *answer = argument;
  call_require(call, answer->flags, "is_read");
  ChosenOp op = choose_op(call);
  const Program *program = lower_chosen_op(&op);
  call->fault = TSL_ERROR_ARGUMENT;
  if (answer->count != program->parameters.count)
    fail(call->context, (Place){0}, "%s has %d parameters, not %d", program->name, program->parameters.count,
         answer->count);
  Table needed = tensors_needed(call->context, program);
  for (int i = 0; i < answer->count; i++) {
    const Tensor *parameter = program->parameters.items[i];
    answer->flags[i] = parameter->role == TENSOR_INPUT && table_get(&needed, parameter);
  }
}

tsl_status tsl_find_inputs_read(const tsl_source *source, const tsl_options *options, bool *is_read,
                                int count, tsl_error *error) {
  return call_run(source, options, find_inputs_read, &(Answer){is_read, count}, error);
}
