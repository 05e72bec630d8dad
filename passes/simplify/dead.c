#include "ir/loop/recurrence.h"
#include "passes/simplify/rewrites.h"

static void mark_needed(Context *context, const Table *definitions, Table *needed, Definition *root) {
  Definitions waiting = {0};
  PUSH(context, waiting, root);
  while (waiting.count) {
    Definition *definition = waiting.items[--waiting.count];
    if (!table_add(context, needed, definition))
      continue;
    EACH (node, definition_nodes(context, definition))
      if ((*node)->op == OP_READ && table_get(definitions, (*node)->tensor))
        PUSH(context, waiting, (Definition *)table_get(definitions, (*node)->tensor));
  }
}

void drop_dead_definitions(Context *context, Program *program, const Request *request) {
  (void)request;
  Table definitions = {0}, needed = {0};
  Definitions all = program->definitions;
  EACH (definition, all)
    if ((*definition)->tensor->role != TENSOR_INPUT)
      table_set(context, &definitions, (*definition)->tensor, *definition);
  EACH (definition, all)
    if (tensor_is_result((*definition)->tensor))
      mark_needed(context, &definitions, &needed, *definition);
  program->definitions = (Definitions){0};
  EACH (definition, all)
    if (table_get(&needed, *definition))
      PUSH(context, program->definitions, *definition);
  regroup_recurrences(context, program);
}
