#include "passes/simplify/rewrites.h"

void drop_dead_definitions(Context *context, Program *program, const Request *request) {
  (void)request;
  Table needed = {0};
  for (int i = program->definitions.count; i-- > 0;) {
    const Definition *definition = program->definitions.items[i];
    if (tensor_is_result(definition->tensor) || table_get(&needed, definition->tensor))
      add_tensors_read(context, &needed, definition_nodes(context, definition));
  }
  Definitions all = program->definitions;
  program->definitions = (Definitions){0};
  EACH (definition, all)
    if (tensor_is_result((*definition)->tensor) || table_get(&needed, (*definition)->tensor))
      PUSH(context, program->definitions, *definition);
}
