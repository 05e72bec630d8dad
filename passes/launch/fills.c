// Finds the tensors that must hold zeros before a nest runs.
#include "passes/launch/graph.h"

// A tile is loaded whole, so a recurrence that leaves out its later steps by a condition loads them too. They
// may then be multiplied by zero, which would not stop a stray NaN.
static bool loads_later_steps(Context *context, const Facts *facts, Nests loop, const Write *write) {
  const Expr *step = loop.items[0]->step;
  for (int at = 0; step && at < loop.count; at++)
    EACH (read, exprs_with_op(context, nest_nodes(context, loop.items[at]), OP_READ))
      for (int axis = 0; (*read)->tensor == write->tensor && axis < write->subscripts.count; axis++) {
        Expr *written = write->subscripts.items[axis], *loaded = (*read)->operands[axis];
        if (expr_uses(written, step) && !expr_holds(written, OP_MODULO) && loaded != written &&
            !proves(context, facts, expr_less(context, loaded, written)) &&
            !proves(context, facts, expr_less(context, written, loaded)))
          return true;
      }
  return false;
}

// Whether the test picks one value of an index, which may lie outside its extent.
static bool may_miss(Context *context, const Facts *facts, const Write *write, Expr *test) {
  for (int side = 0; test->op == OP_EQUAL && side < 2; side++) {
    Expr *index = test->operands[side], *position = test->operands[1 - side];
    if (CONTAINS(write->indices, index) &&
        !proves(context, facts, inside_axis(context, position, index->symbol->extent)))
      return true;
  }
  return false;
}

// Data or sizes may leave some points unwritten. Their readers mask them, but only after loading them.
static bool leaves_gaps(Context *context, const Facts *facts, const Nest *nest, const Write *write) {
  const Expr *step = nest->step ? nest->step : nest->carried;
  return !tensor_is_result(write->tensor) && !write->is_once && !nest->is_standby &&
         (expr_holds(write->condition, OP_READ) || (step && write->condition->op == OP_EQUAL) ||
          may_miss(context, facts, write, write->condition));
}

static Nest *clearing_nest(Context *context, const Write *like) {
  Exprs indices = indices_over(context, like->tensor->shape);
  return nest_of(context, (Write){like->tensor, indices, indices, expr_bool(context, true),
                                  expr_zero(context, type_kind(like->tensor->type)), .place = like->place});
}

Tensors plan_fills(Memory *memory, Nests nests, Nests *clearing) {
  Context *context = memory->context;
  Tensors filled = {0};
  EACH (nest, nests)
    EACH (write, (*nest)->writes) {
      if (write->tensor->is_updated || (!write->adds && !leaves_gaps(context, memory->facts, *nest, write) &&
                                        !loads_later_steps(context, memory->facts, nests, write)))
        continue;
      if (write->tensor->role == TENSOR_INTERMEDIATE || memory_assume_dense(memory, write->tensor))
        PUSH(context, filled, write->tensor);
      else
        PUSH(context, *clearing, clearing_nest(context, write));
    }
  return filled;
}
