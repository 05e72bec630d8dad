#include "passes/launch/graph.h"
#include "passes/normal/terms.h"

// Whether `read` is the nest's only one of its tensor, and no reduction or scan carries it to other points.
static bool stays_at_its_point(Context *context, Exprs nodes, Expr *read) {
  Search search = {.context = context, .nodes = {&read, 1, 1}};
  EACH (node, nodes)
    if (((*node)->op == OP_READ && (*node)->tensor == read->tensor && *node != read) ||
        (((*node)->op == OP_REDUCE || (*node)->op == OP_SCAN) && search_finds(&search, *node)))
      return false;
  return true;
}

Tensors overwritable_reads(Context *context, const Nest *nest, const Kernel *kernel, const Launch *launch) {
  const Write *write = nest->writes.items;
  Tensors tensors = {0};
  // A kernel that does not start early loads by the read-only path, and so promises to write none of that.
  if (!launch->starts_early || nest->step || nest->carried || nest->writes.count > 1 ||
      tensor_is_result(write->tensor) || write->tensor->is_updated || type_is_packed(write->tensor->type) ||
      !expr_is_true(write->condition) || !same_exprs(write->subscripts, write->indices))
    return tensors;
  Exprs nodes = nest_nodes(context, nest);
  EACH (read, exprs_with_op(context, nodes, OP_READ)) {
    Tensor *tensor = (*read)->tensor;
    if (tensor->role == TENSOR_INTERMEDIATE && type_bits(tensor->type) == type_bits(write->tensor->type) &&
        same_exprs(tensor->shape, write->tensor->shape) &&
        same_exprs(expr_operands(*read), write->subscripts) && stays_at_its_point(context, nodes, *read) &&
        is_loaded_by_one_thread(context, kernel, tensor))
      PUSH(context, tensors, tensor);
  }
  return tensors;
}
