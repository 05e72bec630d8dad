// Finds which nests a loop over chunks must hold, and along which index each of them is cut.
#include "passes/fuse/chunks.h"

#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  ChunkLoop *loop;
  Tensors large;
  Exprs *accesses; // of each nest: its writes as reads, then its reads
} LoopFinder;

const Link *link_of(const ChunkLoop *loop, const Tensor *tensor) {
  EACH (link, loop->links)
    if (link->tensor == tensor)
      return link;
  return NULL;
}

bool reads_link(Context *context, const ChunkLoop *loop, Expr *e) {
  EACH (link, loop->links)
    if (expr_reads(context, e, link->tensor))
      return true;
  return false;
}

Exprs carried_reductions(Context *context, const ChunkLoop *loop, const Nest *nest, const Expr *along) {
  Exprs nodes = nest_nodes(context, nest), carried = {0};
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE && exprs_find(reduce_indices(*node), along) >= 0 &&
        reads_link(context, loop, *node))
      PUSH(context, carried, *node);
  return carried;
}

static Exprs accesses_of(Context *context, const Nest *nest) {
  Exprs accesses = {0}, nodes = nest_nodes(context, nest);
  EACH (write, nest->writes)
    PUSH(context, accesses, read_of_write(context, write));
  EACH (node, nodes)
    if ((*node)->op == OP_READ)
      PUSH(context, accesses, *node);
  return accesses;
}

// The nest that writes a tensor, or -1.
static int writer_of(const ChunkLoop *loop, const Tensor *tensor) {
  for (int at = 0; at < loop->nests.count; at++)
    EACH (write, loop->nests.items[at]->writes)
      if (write->tensor == tensor)
        return at;
  return -1;
}

static bool waits_for_loop(const LoopFinder *finder, int at) {
  const ChunkLoop *loop = finder->loop;
  const Expr *step = loop->nests.items[at]->step;
  bool waits = loop->along[at] != NULL;
  EACH (access, finder->accesses[at]) {
    int writer = writer_of(loop, (*access)->tensor);
    waits |= writer >= 0 && loop->is_later[writer];
  }
  // The nests of another loop stay together.
  for (int other = 0; step && other < loop->nests.count; other++)
    waits |= loop->nests.items[other]->step == step && loop->is_later[other];
  return waits;
}

static void mark_later(const LoopFinder *finder) {
  for (int at = 0; at < finder->loop->nests.count; at++)
    if (!finder->loop->is_later[at] && waits_for_loop(finder, at)) {
      finder->loop->is_later[at] = true;
      at = -1;
    }
}

// Brings in the link's writer and, if it shrinks, its readers.
static bool add_link(LoopFinder *finder, Link link) {
  ChunkLoop *loop = finder->loop;
  PUSH(finder->context, loop->links, link);
  for (int at = 0; at < loop->nests.count; at++)
    EACH (access, finder->accesses[at]) {
      if ((*access)->tensor != link.tensor || loop->along[at] ||
          (!link.shrinks && at != writer_of(loop, link.tensor)))
        continue;
      Expr *index = (*access)->operands[link.axis];
      if (!expr_is_index(index) || loop->nests.items[at]->step)
        return false;
      loop->along[at] = index;
    }
  mark_later(finder);
  return true;
}

// Links what a nest of the loop reads from that loop, and the large tensors that it touches.
static bool link_accesses(LoopFinder *finder, int at) {
  ChunkLoop *loop = finder->loop;
  EACH (access, finder->accesses[at]) {
    Tensor *tensor = (*access)->tensor;
    int writer = writer_of(loop, tensor);
    if (writer < 0 || link_of(loop, tensor))
      continue;
    int axis = exprs_find(expr_operands(*access), loop->along[at]);
    bool is_needed = writer != at && loop->is_later[writer], shrinks = CONTAINS(finder->large, tensor);
    if (axis < 0 && is_needed)
      return false;
    if (axis >= 0 && (is_needed || shrinks) && !add_link(finder, (Link){tensor, axis, shrinks}))
      return false;
  }
  return true;
}

static bool is_aligned(const LoopFinder *finder, int at) {
  const Expr *along = finder->loop->along[at];
  EACH (access, finder->accesses[at]) {
    const Link *link = link_of(finder->loop, (*access)->tensor);
    if (link && ((*access)->operands[link->axis] != along ||
                 link->tensor->shape.items[link->axis] != along->symbol->extent))
      return false;
  }
  return !scan_along(nest_nodes(finder->context, finder->loop->nests.items[at]), along);
}

// Either every write has the index, or none has and each reduction along it is independent of the others.
static bool can_join_loop(const LoopFinder *finder, int at) {
  Context *context = finder->context;
  const ChunkLoop *loop = finder->loop;
  const Nest *nest = loop->nests.items[at];
  Exprs carried = carried_reductions(context, loop, nest, loop->along[at]);
  Exprs outer = nest_outer_reductions(context, nest);
  EACH (write, nest->writes)
    if (write->adds || (exprs_find(write->indices, loop->along[at]) >= 0) == (carried.count > 0))
      return false;
  Search search = {.context = context, .nodes = carried};
  EACH (reduction, carried)
    if (exprs_find(outer, *reduction) < 0 || (*reduction)->free.count >= MAX_RANK ||
        search_finds(&search, reduce_term(*reduction)) ||
        search_finds(&search, reduce_condition(*reduction)) ||
        nodes_of_op(context, *reduction, OP_SCAN).count)
      return false;
  return is_aligned(finder, at);
}

ChunkLoop *find_chunk_loop(Context *context, Nests nests, Tensor *tensor, int axis, Tensors large) {
  ChunkLoop *loop = NEW(context, ChunkLoop);
  *loop = (ChunkLoop){nests, .along = NEW_ARRAY(context, Expr *, nests.count),
                      .is_later = NEW_ARRAY(context, bool, nests.count)};
  LoopFinder finder = {context, loop, large, NEW_ARRAY(context, Exprs, nests.count)};
  for (int at = 0; at < nests.count; at++)
    finder.accesses[at] = accesses_of(context, nests.items[at]);
  if (!add_link(&finder, (Link){tensor, axis, true}))
    return NULL;
  for (int known = 0; known < loop->links.count;) {
    known = loop->links.count;
    for (int at = 0; at < nests.count; at++)
      if (loop->along[at] && !link_accesses(&finder, at))
        return NULL;
  }
  for (int at = 0; at < nests.count; at++)
    if (loop->along[at] && !can_join_loop(&finder, at))
      return NULL;
  return loop;
}
