// Finds the tensors that must hold zeros before a nest runs.
#include "passes/launch/graph.h"
#include "passes/normal/terms.h"

// A tile is loaded whole, so a recurrence that leaves out its later steps by a condition loads them too. They
// may then be multiplied by zero, which would not stop a stray NaN.
static bool loads_later_steps(Context *context, const Facts *facts, const Nest *nest, const Write *write) {
  Exprs reads = nest->step ? nodes_of_op(context, write->value, OP_READ) : (Exprs){0};
  EACH (read, reads)
    for (int axis = 0; (*read)->tensor == write->tensor && axis < write->subscripts.count; axis++) {
      Expr *written = write->subscripts.items[axis], *loaded = (*read)->operands[axis];
      if (expr_uses(written, nest->step) && !proves(context, facts, expr_less(context, loaded, written)) &&
          !proves(context, facts, expr_less(context, written, loaded)))
        return true;
    }
  return false;
}

// Whether the test picks one value of an index, which may lie outside its extent.
static bool may_miss(Context *context, const Facts *facts, const Write *write, Expr *test) {
  bool is_doubtful = false;
  for (int side = 0; test->op == OP_EQUAL && side < 2; side++) {
    Expr *index = test->operands[side], *position = test->operands[1 - side];
    if (exprs_find(write->indices, index) >= 0)
      is_doubtful |= !proves(context, facts, expr_less(context, expr_integer(context, -1), position)) ||
                     !proves(context, facts, expr_less(context, position, index->symbol->extent));
  }
  return is_doubtful;
}

// Data or sizes may leave some points unwritten. Their readers mask them, but only after loading them.
static bool leaves_gaps(Context *context, const Facts *facts, const Write *write) {
  return !tensor_is_result(write->tensor) && (nodes_of_op(context, write->condition, OP_READ).count ||
                                              may_miss(context, facts, write, write->condition));
}

static Nest *clearing_nest(Context *context, const Write *like) {
  Write write = {.tensor = like->tensor,
                 .condition = expr_bool(context, true),
                 .value = expr_zero(context, type_kind(like->tensor->type)),
                 .place = like->place};
  EACH (extent, write.tensor->shape)
    PUSH(context, write.indices,
         expr_index(context, format_string(context, "i%d", write.indices.count), *extent));
  write.subscripts = write.indices;
  Nest *nest = NEW(context, Nest);
  PUSH(context, nest->writes, write);
  return nest;
}

Tensors plan_fills(Memory *memory, const Nest *nest, Nests *clearing) {
  Context *context = memory->context;
  Tensors filled = {0};
  EACH (write, nest->writes) {
    if (!write->adds && !leaves_gaps(context, memory->facts, write) &&
        !loads_later_steps(context, memory->facts, nest, write))
      continue;
    if (write->tensor->role == TENSOR_INTERMEDIATE || memory_assume_dense(memory, write->tensor))
      PUSH(context, filled, write->tensor);
    else
      PUSH(context, *clearing, clearing_nest(context, write));
  }
  return filled;
}
