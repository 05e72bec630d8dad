#include "ir/nest/overwrites.h"

#include "ir/index/injective.h"

// Those of `indices` in which a point of the read and a point of the destination may differ though they meet.
// Subscripts that use any of `unrelated` tell nothing.
static Exprs indices_that_overlap(Context *context, const Facts *facts, const Expr *read,
                                  const Expr *destination, Exprs indices, Exprs unrelated) {
  Exprs common = {0};
  for (int axis = 0; axis < read->count; axis++)
    if (read->operands[axis] == destination->operands[axis] &&
        !expr_uses_any(read->operands[axis], unrelated))
      PUSH(context, common, read->operands[axis]);
  return ambiguous_indices(context, facts, common, indices);
}

typedef struct {
  Context *context;
  const Facts *facts;
  const Write *write;
  Overwrites found;
} OverwriteSearch;

// What the reductions around a node bind, and the written indices along which one of them does not vary.
typedef struct {
  Exprs bound, sheltered;
  Table seen;
} Surroundings;

static void find_reads(OverwriteSearch *search, Surroundings *around, Expr *e) {
  Context *context = search->context;
  const Write *write = search->write;
  if (!expr_holds(e, OP_READ) || !table_add(context, &around->seen, e))
    return;
  if (e->op == OP_READ && e->tensor == write->tensor &&
      !(write->is_once && !around->bound.count && e == read_of_write(context, write))) {
    Exprs overlapping = indices_that_overlap(context, search->facts, e, read_of_write(context, write),
                                             write->indices, around->bound);
    exprs_add_all(context, &search->found.in_one_block, overlapping);
    exprs_add_all(context, &search->found.in_one_tile, exprs_minus(context, overlapping, around->sheltered));
  }
  Surroundings inside = {0};
  if (e->op == OP_REDUCE) {
    inside.bound = exprs_joined(context, around->bound, reduce_indices(e));
    inside.sheltered =
        exprs_joined(context, around->sheltered, exprs_minus(context, write->indices, e->free));
  }
  EACH (operand, expr_operands(e))
    find_reads(search, e->op == OP_REDUCE ? &inside : around, *operand);
}

Overwrites find_overwrites(Context *context, const Facts *facts, const Nest *nest) {
  OverwriteSearch search = {context, .facts = facts};
  EACH (write, nest->writes) {
    Surroundings top = {0};
    search.write = write;
    for (int k = 0; write->tensor->is_updated && k < nest->writes.count; k++)
      EACH (root, write_roots(context, &nest->writes.items[k]))
        find_reads(&search, &top, *root);
  }
  return search.found;
}

bool reads_update_of(Context *context, const Nest *reader, const Nest *writer) {
  EACH (write, writer->writes)
    for (int k = 0; write->tensor->is_updated && k < reader->writes.count; k++)
      EACH (root, write_roots(context, &reader->writes.items[k]))
        if (expr_reads(context, *root, write->tensor))
          return true;
  return false;
}
