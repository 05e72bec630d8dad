#include "passes/simplify/rewrites.h"

void drop_dead_definitions(Context *context, Program *program, const Request *request) {
  (void)request;
  Table read = {0};
  Definitions needed = {0}; // last first
  while (program->definitions.count) {
    Definition *definition = program->definitions.items[--program->definitions.count];
    const Tensor *tensor = definition->tensor;
    if (tensor_is_result(tensor) || (tensor->role != TENSOR_INPUT && table_get(&read, tensor))) {
      add_tensors_read(context, &read, definition_nodes(context, definition));
      PUSH(context, needed, definition);
    }
  }
  while (needed.count)
    PUSH(context, program->definitions, needed.items[--needed.count]);
}
