// Keeps only a chunk of a huge intermediate in memory at a time: the kernel that stores it and those that
// read it alternate, in a loop of launches along one of its axes. In each, index = step * length + inner.
// Needs and guarantees nests in launch order and in normal form.
#include "ir/nest/overwrites.h"
#include "passes/fuse/planner.h"
#include "passes/normal/merge.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

// Chunks end on the edges of tiles up to this size.
enum { WIDEST_TILE = 256 };

// A tensor that passes from one nest of the loop to another within one step.
typedef struct {
  int axis;
  Tensor *chunk; // takes its place if nothing reads it later; else NULL
} Link;

// How a nest of the plan stands to the loop.
typedef struct {
  Nest *nest;
  Exprs accesses;
  Expr *along;   // its index along the chunks; NULL if it stays outside the loop
  bool is_later; // it is in the loop, or waits for one that is
} Party;

typedef struct {
  Context *context;
  const Program *program;
  const Facts *facts;
  Tensors large;
  VECTOR(Party) parties;
  Table writers, links; // from a tensor to its Party, and to its Link
  Expr *step, *length;
  Nests before, inside, after;
  int serial;
  // Of the nest in hand:
  Expr *along, *inner, *position;
} ChunkLoop;

static bool reads_link(const ChunkLoop *loop, Expr *e) {
  EACH (read, nodes_of_op(loop->context, e, OP_READ))
    if (table_get(&loop->links, (*read)->tensor))
      return true;
  return false;
}

// The reductions along the chunks, which carry their values from step to step. A nest with none works on each
// chunk alone.
static Exprs carried_reductions(const ChunkLoop *loop, const Nest *nest, const Expr *along) {
  Exprs carried = {0};
  EACH (node, nest_nodes(loop->context, nest))
    if ((*node)->op == OP_REDUCE && CONTAINS(reduce_indices(*node), along) && reads_link(loop, *node))
      PUSH(loop->context, carried, *node);
  return carried;
}

// Whether one of two nests updates an input that the other touches.
static bool must_keep_order(const Party *a, const Party *b) {
  for (int k = 0; k < a->accesses.count; k++)
    for (int m = 0; a->accesses.items[k]->tensor->is_updated && m < b->accesses.count; m++)
      if (a->accesses.items[k]->tensor == b->accesses.items[m]->tensor &&
          (k < a->nest->writes.count || m < b->nest->writes.count))
        return true;
  return false;
}

static bool follows_update_in_loop(const ChunkLoop *loop, const Party *party) {
  for (const Party *earlier = loop->parties.items; earlier < party; earlier++)
    if (earlier->is_later && must_keep_order(earlier, party))
      return true;
  return false;
}

static bool waits_for_loop(const ChunkLoop *loop, const Party *party) {
  bool waits = party->along || follows_update_in_loop(loop, party);
  EACH (access, party->accesses) {
    const Party *writer = table_get(&loop->writers, (*access)->tensor);
    waits |= writer && writer->is_later;
  }
  // The nests of another loop stay together.
  EACH (other, loop->parties)
    waits |= other->is_later && other->nest->step && other->nest->step == party->nest->step;
  return waits;
}

static void mark_later(const ChunkLoop *loop) {
  for (int at = 0; at < loop->parties.count; at++)
    if (!loop->parties.items[at].is_later && waits_for_loop(loop, &loop->parties.items[at])) {
      loop->parties.items[at].is_later = true;
      at = -1;
    }
}

// Brings in the tensor's writer and, if it is large and so shrinks, its readers.
static bool add_link(ChunkLoop *loop, Tensor *tensor, int axis) {
  Tensor *chunk = CONTAINS(loop->large, tensor) ? tensor_copy(loop->context, tensor) : NULL;
  if (chunk)
    chunk->shape = exprs_with_item(loop->context, tensor->shape, axis, loop->length);
  *TABLE_RECORD(loop->context, &loop->links, tensor, Link) = (Link){axis, chunk};
  EACH (party, loop->parties)
    EACH (access, party->accesses) {
      if ((*access)->tensor != tensor || party->along ||
          (!chunk && party != table_get(&loop->writers, tensor)))
        continue;
      party->along = (*access)->operands[axis];
      if (!expr_is_index(party->along) || party->nest->step || party->nest->carried)
        return false;
    }
  mark_later(loop);
  return true;
}

// Links what a nest of the loop reads from that loop, and the large tensors that it touches.
static bool link_accesses(ChunkLoop *loop, const Party *party) {
  EACH (access, party->accesses) {
    Tensor *tensor = (*access)->tensor;
    const Party *writer = table_get(&loop->writers, tensor);
    if (!writer || table_get(&loop->links, tensor))
      continue;
    int axis = exprs_find(expr_operands(*access), party->along);
    bool is_needed = writer != party && writer->is_later;
    if (axis < 0 && is_needed)
      return false;
    if (axis >= 0 && (is_needed || CONTAINS(loop->large, tensor)) && !add_link(loop, tensor, axis))
      return false;
  }
  return true;
}

static bool is_aligned(const ChunkLoop *loop, const Party *party) {
  EACH (access, party->accesses) {
    const Link *link = table_get(&loop->links, (*access)->tensor);
    if (link && ((*access)->operands[link->axis] != party->along ||
                 (*access)->tensor->shape.items[link->axis] != party->along->symbol->extent))
      return false;
  }
  return !must_stay_an_index(nest_nodes(loop->context, party->nest), party->along);
}

// Either every write has the index, or none has and each reduction along it is independent of the others.
static bool can_join_loop(const ChunkLoop *loop, const Party *party) {
  Context *context = loop->context;
  Exprs carried = carried_reductions(loop, party->nest, party->along);
  EACH (write, party->nest->writes)
    if (write->adds || CONTAINS(write->indices, party->along) == (carried.count > 0))
      return false;
  Exprs overlapping = find_overwrites(context, loop->facts, party->nest).in_one_block;
  if (follows_update_in_loop(loop, party) || CONTAINS(overlapping, party->along))
    return false;
  Search search = {.context = context, .nodes = carried};
  EACH (reduction, carried)
    if ((*reduction)->free.count >= MAX_RANK || search_finds(&search, reduce_term(*reduction)) ||
        search_finds(&search, reduce_condition(*reduction)) || expr_holds(*reduction, OP_SCAN) ||
        is_selection(*reduction))
      return false;
  return exprs_within(carried, nest_outer_reductions(context, party->nest)) && is_aligned(loop, party);
}

// Finds which nests the loop must hold, and along which index each of them is cut.
static bool find_loop(ChunkLoop *loop, Tensor *tensor, int axis) {
  bool is_possible = add_link(loop, tensor, axis);
  for (int known = 0; known < loop->links.count;) {
    known = loop->links.count;
    EACH (party, loop->parties)
      is_possible = is_possible && (!party->along || link_accesses(loop, party));
  }
  EACH (party, loop->parties)
    is_possible = is_possible && (!party->along || can_join_loop(loop, party));
  return is_possible;
}

// A write of a reduction to a new tensor, whose axes lie as those of the nest's results do.
static Write write_for(ChunkLoop *loop, const Nest *nest, Expr *reduction, const char *word, Expr *slot) {
  Context *context = loop->context;
  Exprs indices = {0};
  EACH (other, nest->writes)
    exprs_add_all(context, &indices, exprs_common(context, other->indices, reduction->free));
  const char *name = format_string(context, "%s.%s%d", LAST(nest->writes).tensor->name, word, loop->serial++);
  Write write = write_intermediate(context, name, program_type(loop->program, reduction->kind), indices,
                                   reduction, LAST(nest->writes).place);
  if (slot) {
    INSERT(context, write.tensor->shape, 0, expr_integer(context, 2));
    write.subscripts = exprs_joined(context, exprs_of(context, slot), indices);
  }
  write.tensor->origins = narrow_origins(context, reduction);
  write.tensor->steep_axes = steep_axes(context, reduction, write.subscripts);
  return write;
}

// Writes with the same indices share a nest, and so their loops.
static void add_early_write(ChunkLoop *loop, int first, Write write) {
  for (int at = first; at < loop->before.count; at++)
    if (same_exprs(loop->before.items[at]->writes.items[0].indices, write.indices)) {
      PUSH(loop->context, loop->before.items[at]->writes, write);
      return;
    }
  PUSH(loop->context, loop->before, nest_of(loop->context, write));
}

// The reductions that are the same in every step are computed once, before the loop.
static const Nest *without_invariants(ChunkLoop *loop, const Nest *nest) {
  Context *context = loop->context;
  Exprs invariants = {0}, reads = {0};
  VECTOR(Write) writes = {0};
  EACH (reduction, nest_outer_reductions(context, nest))
    if (!expr_uses(*reduction, loop->along) && !reads_link(loop, *reduction) &&
        (*reduction)->free.count <= MAX_RANK) {
      PUSH(context, writes, write_for(loop, nest, *reduction, "once", NULL));
      PUSH(context, invariants, *reduction);
      PUSH(context, reads, read_of_write(context, &LAST(writes)));
    }
  nest = nest_substitute(context, nest, invariants, reads);
  Exprs nodes = nest_nodes(context, nest);
  int first = loop->before.count;
  for (int k = 0; k < writes.count; k++)
    if (exprs_find(nodes, reads.items[k]) >= 0)
      add_early_write(loop, first, writes.items[k]);
  return nest;
}

static Expr *address_chunk(Context *context, Expr *e, void *state) {
  ChunkLoop *loop = state;
  const Link *link = e->op == OP_READ ? table_get(&loop->links, e->tensor) : NULL;
  if (!link || !link->chunk)
    return e;
  return expr_read(context, link->chunk,
                   exprs_with_item(context, expr_operands(e), link->axis, loop->inner).items);
}

static Expr *in_chunk(Context *context, Expr *e, void *state) {
  ChunkLoop *loop = state;
  return expr_rewrite(context, expr_replace(context, e, loop->along, loop->position), address_chunk, loop);
}

static Nest *cut_writes(ChunkLoop *loop, const Nest *whole) {
  Nest *nest = nest_map(loop->context, whole, in_chunk, loop);
  EACH (write, nest->writes) {
    write->indices = exprs_replace(loop->context, write->indices, loop->along, loop->inner);
    Expr *target = address_chunk(loop->context, read_of_write(loop->context, write), loop);
    write->tensor = target->tensor;
    write->subscripts = expr_operands(target);
  }
  return nest;
}

// Before the first step the slot is out of range, so that nothing unwritten is loaded.
static Expr *value_after(Context *context, const Write *write, Expr *steps, const Fold *fold) {
  Expr *last = expr_subtract(context, steps, expr_integer(context, 1));
  Expr *slot =
      expr_binary(context, OP_MIN, last, expr_binary(context, OP_MODULO, last, expr_integer(context, 2)));
  Exprs subscripts = exprs_with_item(context, write->subscripts, 0, slot);
  return expr_select(context, expr_less(context, expr_integer(context, 0), steps),
                     expr_read(context, write->tensor, subscripts.items), fold->states.items[0].initial);
}

// A carried value moves between two slots, so that no launch reads what it writes.
static Nest *cut_reductions(ChunkLoop *loop, const Nest *whole, Exprs carried) {
  Context *context = loop->context;
  Nest *nest = NEW(context, Nest);
  Exprs results = {0};
  Expr *slot = expr_binary(context, OP_MODULO, loop->step, expr_integer(context, 2));
  Cut cut = cut_into(context, loop->along, loop->step, loop->inner);
  EACH (reduction, carried) {
    Write write = write_for(loop, whole, *reduction, "carried", slot);
    Fold *fold = fold_of_reduction(context, *reduction), *chunk = fold_in_part(context, fold, cut);
    Expr *part =
        expr_rewrite(context, fold_values(context, chunk, chunk->condition).items[0], address_chunk, loop);
    Exprs parts[] = {exprs_of(context, value_after(context, &write, loop->step, fold)),
                     exprs_of(context, part)};
    write.value = fold_merge(context, fold, parts, COUNT_OF(parts)).items[0];
    PUSH(context, nest->writes, write);
    PUSH(context, results, value_after(context, &write, loop->step->symbol->extent, fold));
  }
  PUSH(context, loop->after, nest_substitute(context, whole, carried, results));
  return nest;
}

static void cut_nest(ChunkLoop *loop, const Party *party) {
  Context *context = loop->context;
  loop->along = party->along;
  loop->inner = expr_index(context, loop->along->symbol->name, loop->length);
  loop->position = expr_add(context, expr_multiply(context, loop->step, loop->length), loop->inner);
  const Nest *whole = without_invariants(loop, party->nest);
  Exprs carried = carried_reductions(loop, whole, loop->along);
  Nest *nest = carried.count ? cut_reductions(loop, whole, carried) : cut_writes(loop, whole);
  nest->step = loop->step;
  // A reduction nested in another loop may still bind the whole index.
  Exprs indices = nest_indices(context, nest);
  if (exprs_find(indices, loop->along) >= 0)
    loop->inner->symbol->name = unused_name(context, indices, loop->along->symbol->name);
  PUSH(context, loop->inside, nest);
}

static void measure_chunks(ChunkLoop *loop, Expr *extent, int64_t longest) {
  Context *context = loop->context;
  int64_t multiple = smaller(longest & -longest, WIDEST_TILE);
  Expr *steps = expr_ceil_divide(context, extent, expr_integer(context, longest));
  Expr *tiles = expr_ceil_divide(context, expr_ceil_divide(context, extent, expr_integer(context, multiple)),
                                 expr_binary(context, OP_MAX, steps, expr_integer(context, 1)));
  // Never less than the quotient, but it shows how short a chunk is.
  tiles = expr_binary(context, OP_MIN, tiles, expr_integer(context, longest / multiple));
  Exprs taken = {0};
  EACH (party, loop->parties)
    PUSH_ALL(context, taken, nest_indices(context, party->nest));
  loop->step = expr_index(context, unused_name(context, taken, "chunk"), steps);
  loop->length = longest == multiple && longest < 8
                     ? expr_integer(context, longest)
                     : expr_multiply(context, expr_integer(context, multiple), tiles);
}

Nests loop_over_chunks(const PieceGraph *graph, Nests nests, Tensor *tensor, int axis, Tensors large,
                       int64_t longest) {
  Context *context = graph->context;
  ChunkLoop loop = {context, graph->program, graph->facts, .large = large};
  EACH (nest, nests)
    PUSH(context, loop.parties, (Party){*nest, .accesses = nest_accesses(context, *nest)});
  EACH (party, loop.parties)
    EACH (write, party->nest->writes)
      if (!write->tensor->is_updated)
        table_set(context, &loop.writers, write->tensor, party);
  measure_chunks(&loop, tensor->shape.items[axis], longest);
  if (!find_loop(&loop, tensor, axis))
    return (Nests){0};
  EACH (party, loop.parties)
    if (party->along)
      cut_nest(&loop, party);
    else if (party->is_later)
      PUSH(context, loop.after, party->nest);
    else
      PUSH(context, loop.before, party->nest);
  PUSH_ALL(context, loop.before, loop.inside);
  PUSH_ALL(context, loop.before, loop.after);
  return loop.before;
}
