#include "passes/simplify/rewrites.h"

void drop_dead_definitions(Context *context, Program *program, const Request *request) {
  (void)request;
  Table needed = {0};
  for (int i = program->definitions.count; i-- > 0;) {
    const Definition *definition = program->definitions.items[i];
    if (tensor_is_result(definition->tensor))
      table_set(context, &needed, definition->tensor, definition->tensor);
    if (!table_get(&needed, definition->tensor))
      continue;
    Exprs nodes = definition_nodes(context, definition);
    EACH (node, nodes) {
      if ((*node)->op == OP_READ)
        table_set(context, &needed, (*node)->tensor, (*node)->tensor);
    }
  }
  Program old = *program;
  program->definitions = (__typeof__(program->definitions)){0};
  EACH (definition, old.definitions) {
    if (table_get(&needed, (*definition)->tensor))
      PUSH(context, program->definitions, *definition);
  }
}
