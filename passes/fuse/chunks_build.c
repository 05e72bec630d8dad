// Rewrites the nests of a loop over chunks. In each, index = step * length + inner.
#include "ir/index/algebra.h"
#include "passes/fuse/chunks.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

// Chunks end on the edges of tiles up to this size.
enum { WIDEST_TILE = 256 };

typedef struct {
  Context *context;
  const Program *program;
  const ChunkLoop *loop;
  Expr *step, *length;
  Table shrunk; // from a tensor to its chunk
  Nests before, inside, after;
  int serial;
  // Of the nest in hand:
  Expr *along, *inner, *position;
} Builder;

// A write of a reduction to a new tensor, whose axes lie as those of the nest's results do.
static Write write_for(Builder *builder, const Nest *nest, Expr *reduction, const char *word, Expr *slot) {
  Context *context = builder->context;
  Write write = {
      .condition = expr_bool(context, true), .value = reduction, .place = LAST(nest->writes).place};
  EACH (other, nest->writes)
    exprs_add_all(context, &write.indices, exprs_common(context, other->indices, reduction->free));
  Exprs shape = {0};
  if (slot) {
    PUSH(context, shape, expr_integer(context, 2));
    PUSH(context, write.subscripts, slot);
  }
  PUSH_ALL(context, shape, index_extents(context, write.indices));
  PUSH_ALL(context, write.subscripts, write.indices);
  const char *name =
      format_string(context, "%s.%s%d", LAST(nest->writes).tensor->name, word, builder->serial++);
  write.tensor = tensor_create(context, name, TENSOR_INTERMEDIATE,
                               program_type(builder->program, reduction->kind), shape);
  write.tensor->origins = narrow_origins(context, reduction);
  write.tensor->steep_axes = steep_axes(context, reduction, write.subscripts);
  return write;
}

// Writes with the same indices share a nest, and so their loops.
static void add_early_write(Builder *builder, int first, Write write) {
  for (int at = first; at < builder->before.count; at++)
    if (same_exprs(builder->before.items[at]->writes.items[0].indices, write.indices)) {
      PUSH(builder->context, builder->before.items[at]->writes, write);
      return;
    }
  PUSH(builder->context, builder->before, NEW(builder->context, Nest));
  PUSH(builder->context, LAST(builder->before)->writes, write);
}

// The reductions that are the same in every step are computed once, before the loop.
static const Nest *without_invariants(Builder *builder, const Nest *nest) {
  Context *context = builder->context;
  Exprs outer = nest_outer_reductions(context, nest), invariants = {0}, reads = {0};
  VECTOR(Write) writes = {0};
  EACH (reduction, outer)
    if (!expr_uses(*reduction, builder->along) && !reads_link(context, builder->loop, *reduction) &&
        (*reduction)->free.count <= MAX_RANK) {
      PUSH(context, writes, write_for(builder, nest, *reduction, "once", NULL));
      PUSH(context, invariants, *reduction);
      PUSH(context, reads, read_of_write(context, &LAST(writes)));
    }
  nest = nest_substitute(context, nest, invariants, reads);
  Exprs nodes = nest_nodes(context, nest);
  int first = builder->before.count;
  for (int k = 0; k < writes.count; k++)
    if (exprs_find(nodes, reads.items[k]) >= 0)
      add_early_write(builder, first, writes.items[k]);
  return nest;
}

static Exprs with_item(Context *context, Exprs list, int position, Expr *item) {
  Exprs copy = exprs_joined(context, list, (Exprs){0});
  copy.items[position] = item;
  return copy;
}

static Expr *address_chunk(Context *context, Expr *e, void *state) {
  Builder *builder = state;
  Tensor *chunk = e->op == OP_READ ? table_get(&builder->shrunk, e->tensor) : NULL;
  if (!chunk)
    return e;
  int axis = link_of(builder->loop, e->tensor)->axis;
  return expr_read(context, chunk, with_item(context, expr_operands(e), axis, builder->inner).items);
}

static Expr *in_chunk(Context *context, Expr *e, void *state) {
  Builder *builder = state;
  return expr_rewrite(context, expr_replace(context, e, builder->along, builder->position), address_chunk,
                      builder);
}

static Nest *cut_writes(Builder *builder, const Nest *whole) {
  Nest *nest = nest_map(builder->context, whole, in_chunk, builder);
  EACH (write, nest->writes) {
    write->indices = exprs_replace(builder->context, write->indices, builder->along, builder->inner);
    Tensor *chunk = table_get(&builder->shrunk, write->tensor);
    if (chunk) {
      write->subscripts.items[link_of(builder->loop, write->tensor)->axis] = builder->inner;
      write->tensor = chunk;
    }
  }
  return nest;
}

// Before the first step the slot is out of range, so that nothing unwritten is loaded.
static Expr *slot_of(Context *context, Expr *step) {
  return expr_binary(context, OP_MIN, step, expr_binary(context, OP_MODULO, step, expr_integer(context, 2)));
}

static Expr *value_after(Context *context, const Write *write, Expr *steps, const Expr *reduction) {
  Expr *slot = slot_of(context, expr_subtract(context, steps, expr_integer(context, 1)));
  Exprs subscripts = with_item(context, write->subscripts, 0, slot);
  return expr_select(context, expr_less(context, expr_integer(context, 0), steps),
                     expr_read(context, write->tensor, subscripts.items),
                     reducer_identity(context, reduction->reducer, reduction->kind));
}

// A carried value moves between two slots, so that no launch reads what it writes.
static Nest *cut_reductions(Builder *builder, const Nest *whole, Exprs carried) {
  Context *context = builder->context;
  Nest *nest = NEW(context, Nest);
  Exprs results = {0};
  Expr *slot = expr_binary(context, OP_MODULO, builder->step, expr_integer(context, 2));
  Expr *exists = expr_less(context, builder->position, builder->along->symbol->extent);
  EACH (item, carried) {
    Expr *reduction = *item;
    Write write = write_for(builder, whole, reduction, "carried", slot);
    Exprs indices = exprs_replace(context, reduce_indices(reduction), builder->along, builder->inner);
    Expr *part =
        expr_reduce(context, reduction->reducer, indices,
                    expr_and(context, exists, in_chunk(context, reduce_condition(reduction), builder)),
                    in_chunk(context, reduce_term(reduction), builder));
    write.value = reducer_combine(context, reduction->reducer,
                                  value_after(context, &write, builder->step, reduction), part);
    PUSH(context, nest->writes, write);
    PUSH(context, results, value_after(context, &write, builder->step->symbol->extent, reduction));
  }
  PUSH(context, builder->after, nest_substitute(context, whole, carried, results));
  return nest;
}

static void cut_nest(Builder *builder, int at) {
  Context *context = builder->context;
  builder->along = builder->loop->along[at];
  builder->inner = expr_index(context, builder->along->symbol->name, builder->length);
  builder->position =
      expr_add(context, expr_multiply(context, builder->step, builder->length), builder->inner);
  const Nest *whole = without_invariants(builder, builder->loop->nests.items[at]);
  Exprs carried = carried_reductions(context, builder->loop, whole, builder->along);
  Nest *nest = carried.count ? cut_reductions(builder, whole, carried) : cut_writes(builder, whole);
  nest->step = builder->step;
  // A reduction nested in another loop may still bind the whole index.
  Exprs indices = nest_indices(context, nest);
  if (exprs_find(indices, builder->along) >= 0)
    builder->inner->symbol->name = unused_name(context, indices, builder->along->symbol->name);
  PUSH(context, builder->inside, nest);
}

static void measure_chunks(Builder *builder, int64_t longest) {
  Context *context = builder->context;
  const Link *first = &builder->loop->links.items[0];
  Expr *extent = first->tensor->shape.items[first->axis];
  int64_t multiple = smaller(longest & -longest, WIDEST_TILE);
  Expr *steps = expr_ceil_divide(context, extent, expr_integer(context, longest));
  Expr *tiles = expr_ceil_divide(context, expr_ceil_divide(context, extent, expr_integer(context, multiple)),
                                 expr_binary(context, OP_MAX, steps, expr_integer(context, 1)));
  // Never less than the quotient, but it shows how short a chunk is.
  tiles = expr_binary(context, OP_MIN, tiles, expr_integer(context, longest / multiple));
  Exprs taken = {0};
  EACH (nest, builder->loop->nests)
    PUSH_ALL(context, taken, nest_indices(context, *nest));
  builder->step = expr_index(context, unused_name(context, taken, "chunk"), steps);
  builder->length = longest == multiple && longest < 8
                        ? expr_integer(context, longest)
                        : expr_multiply(context, expr_integer(context, multiple), tiles);
  EACH (link, builder->loop->links)
    if (link->shrinks) {
      Tensor *chunk = NEW(context, Tensor);
      *chunk = *link->tensor;
      chunk->shape = with_item(context, link->tensor->shape, link->axis, builder->length);
      table_set(context, &builder->shrunk, link->tensor, chunk);
    }
}

Nests build_chunk_loop(Context *context, const Program *program, const ChunkLoop *loop, int64_t longest) {
  Builder builder = {.context = context, .program = program, .loop = loop};
  measure_chunks(&builder, longest);
  for (int at = 0; at < loop->nests.count; at++)
    if (loop->along[at])
      cut_nest(&builder, at);
    else if (loop->is_later[at])
      PUSH(context, builder.after, loop->nests.items[at]);
    else
      PUSH(context, builder.before, loop->nests.items[at]);
  PUSH_ALL(context, builder.before, builder.inside);
  PUSH_ALL(context, builder.before, builder.after);
  return builder.before;
}
