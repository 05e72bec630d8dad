#include "passes/fuse/updates.h"

#include "passes/fuse/loops.h"
#include "passes/normal/terms.h"

void study_updates(PieceGraph *graph) {
  Table updated = {0}; // the pieces that rest on an update
  EACH (item, graph->pieces) {
    Piece *piece = *item;
    bool follows = piece->memory != NULL;
    EACH (node, definition_nodes(graph->context, &piece->definition))
      if ((*node)->op == OP_READ) {
        piece->reads_replaced |= table_get(&graph->replacers, (*node)->tensor) != NULL;
        follows |= table_get(&updated, (*node)->tensor) != NULL;
      }
    if (follows)
      table_add(graph->context, &updated, piece->definition.tensor);
    piece->precedes_updates = piece->definition.tensor->complaint && !follows && graph->replacers.count;
  }
}

// ---- One kernel

static void add_once(Context *context, Pieces *pieces, Piece *piece) {
  if (!CONTAINS(*pieces, piece))
    PUSH(context, *pieces, piece);
}

static Expr *in_memory(Context *context, Expr *e, void *graph) {
  const Piece *piece = piece_read(graph, e);
  return piece && piece->memory ? expr_read(context, piece->memory, e->operands) : e;
}

// Whether no point of one meets any of the other, as for the keys and the values in one cache.
static bool are_apart(const PieceGraph *graph, const Write *a, const Write *b) {
  Context *context = graph->context;
  Exprs others = exprs_fresh(context, b->indices);
  for (int axis = 0; axis < a->subscripts.count; axis++) {
    Expr *here = a->subscripts.items[axis];
    Expr *there = expr_substitute(context, b->subscripts.items[axis], b->indices, others);
    if (proves(context, graph->facts, expr_less(context, here, there)) ||
        proves(context, graph->facts, expr_less(context, there, here)))
      return true;
  }
  return false;
}

// The points of one member may be written in any order.
static bool writes_clash(const PieceGraph *graph, const Fused *fused) {
  const Nest *nest = fused->nest;
  Table read = {0};
  add_tensors_read(graph->context, &read, nest_nodes(graph->context, nest));
  for (int k = 0; k < nest->writes.count; k++)
    for (int before = 0; before < k; before++) {
      const Write *write = &nest->writes.items[k], *earlier = &nest->writes.items[before];
      if (earlier->tensor == write->tensor && fused->writers.items[k] != fused->writers.items[before] &&
          (table_get(&read, write->tensor) || !are_apart(graph, earlier, write)))
        return true;
    }
  return false;
}

// A value that is `element` itself wherever `changes` does not hold.
typedef struct {
  Expr *changes, *value;
} Altered;

static Altered altered(Context *context, Expr *value, Expr *element) {
  if (value == element)
    return (Altered){expr_bool(context, false), NULL};
  bool is_rounding = value->op == OP_CAST && value->type == element->tensor->type;
  if ((value->op != OP_SELECT && !is_rounding) || !expr_reads(context, value, element->tensor))
    return (Altered){expr_bool(context, true), value};
  if (is_rounding) {
    Altered inner = altered(context, value->operands[0], element);
    return (Altered){inner.changes, inner.value ? expr_cast(context, value->type, inner.value) : NULL};
  }
  Expr *test = value->operands[0];
  Altered then = altered(context, value->operands[1], element),
          otherwise = altered(context, value->operands[2], element);
  return (Altered){expr_select(context, test, then.changes, otherwise.changes),
                   !then.value        ? otherwise.value
                   : !otherwise.value ? then.value
                                      : expr_select(context, test, then.value, otherwise.value)};
}

// Only where no two points meet, since one that writes the old value back might have been the last.
static void skip_unchanged(Context *context, const Piece *member, Write *write) {
  if (!member->memory || member->definition.old)
    return;
  Altered result = altered(context, write->value, read_of_write(context, write));
  if (result.value) {
    write->condition = result.changes;
    write->value = result.value;
  }
}

static void note_waits(const PieceGraph *graph, Fused *fused) {
  Context *context = graph->context;
  EACH (read, exprs_with_op(context, nest_nodes(context, fused->nest), OP_READ)) {
    Piece *replacer = table_get(&graph->replacers, (*read)->tensor), *piece = piece_read(graph, *read);
    if (replacer && !CONTAINS(fused->members, replacer))
      add_once(context, &fused->replacers, replacer);
    fused->clashes |= piece && piece->memory && CONTAINS(fused->members, piece);
  }
  EACH (member, fused->members) {
    Piece *before = (*member)->memory ? table_get(&graph->by_tensor, (*member)->replaced) : NULL;
    if (before && !CONTAINS(fused->members, before))
      add_once(context, &fused->loaded, before);
    if (!(*member)->precedes_updates)
      continue;
    EACH (update, graph->program->updates) {
      Piece *first = table_get(&graph->replacers, update->input);
      fused->clashes |= CONTAINS(fused->members, first);
      add_once(context, &fused->replacers, first);
    }
  }
}

void place_updates(const PieceGraph *graph, Fused *fused) {
  Context *context = graph->context;
  note_waits(graph, fused);
  fused->nest = nest_rewrite(context, fused->nest, in_memory, (void *)graph);
  for (int k = 0; k < fused->writers.count; k++) {
    Write *write = &fused->nest->writes.items[k];
    const Piece *member = fused->writers.items[k];
    write->tensor = member->memory ? member->memory : write->tensor;
    skip_unchanged(context, member, write);
  }
  fused->clashes |= writes_clash(graph, fused);
}

// ---- The order of kernels

typedef struct {
  Planner *planner;
  Waits path;
} CircleSearch;

static bool leads_to_circle(CircleSearch *search, Wait wait);

// To wait for a kernel of another loop is to wait for all of that loop.
static bool wait_leads_to_circle(CircleSearch *search, const Fused *waiter, Wait wait) {
  const PieceLoop *loop = wait.kernel->members.items[0]->loop;
  if (!loop || loop == waiter->members.items[0]->loop)
    return leads_to_circle(search, wait);
  EACH (piece, loop->pieces)
    if ((*piece)->home && leads_to_circle(search, (Wait){(*piece)->home, wait.replacer}))
      return true;
  return false;
}

// A kernel has the planner's mark once it is known to be in no circle, and the one before while it is on the
// path.
static bool leads_to_circle(CircleSearch *search, Wait wait) {
  Planner *planner = search->planner;
  Fused *fused = wait.kernel;
  if (fused->mark == planner->marks)
    return false;
  PUSH(planner->context, search->path, wait);
  if (fused->mark == planner->marks - 1)
    return true;
  fused->mark = planner->marks - 1;
  EACH (piece, fused->loaded)
    if (wait_leads_to_circle(search, fused, (Wait){(*piece)->home, NULL}))
      return true;
  EACH (member, fused->members)
    EACH (reader, (*member)->earlier)
      if (wait_leads_to_circle(search, fused, (Wait){*reader, *member}))
        return true;
  fused->mark = planner->marks;
  search->path.count--;
  return false;
}

Waits find_circle(Planner *planner) {
  CircleSearch search = {.planner = planner};
  if (!planner->graph->program->updates.count)
    return search.path;
  planner->marks += 2;
  EACH (piece, planner->graph->pieces)
    if ((*piece)->memory && leads_to_circle(&search, (Wait){(*piece)->home, NULL})) {
      int first = 0;
      while (search.path.items[first++].kernel != LAST(search.path).kernel)
        continue;
      return (Waits){search.path.items + first, search.path.count - first, 0};
    }
  return search.path;
}

Piece *piece_to_store_early(const PieceGraph *graph, const Fused *fused, const Piece *replacer) {
  Context *context = graph->context;
  Table tainted = {0};
  table_add(context, &tainted, replacer->replaced);
  Piece *best = NULL;
  for (int at = 0; at < replacer->number; at++) {
    Piece *piece = graph->pieces.items[at];
    if (piece->is_stored || piece->is_narrow_copy || !CONTAINS(fused->computed, piece))
      continue;
    EACH (read, nodes_of_op(context, piece->definition.value, OP_READ))
      if (table_get(&tainted, (*read)->tensor))
        table_add(context, &tainted, piece->definition.tensor);
    if (table_get(&tainted, piece->definition.tensor) && !piece->is_settled &&
        (!best || piece->bytes <= best->bytes))
      best = piece;
  }
  return best;
}
