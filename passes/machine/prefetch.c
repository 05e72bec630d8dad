// Where the computing warps make their own copies, each copy stands just before its stage is acquired. This
// pass makes those of a loop run `stages - 1` steps ahead: the first few before the loop, and then one in
// each step. A step's copy waits only for the stage that the step before has released.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

typedef struct {
  Context *context;
  const Statement *loop, *copy;
  const char *suffix; // of the indices that stand for those of the loop
  Exprs from, to;
  bool depends_on_loop; // its place needs something that the loop computes
} CopySlice;

// The copies with stages to spare that no loop inside this block repeats.
static void find_copies(Context *context, Block block, Block *copies) {
  EACH (s, block)
    if ((*s)->kind == STATEMENT_COPY && (*s)->copy.ring->stages > 1)
      PUSH(context, *copies, *s);
    else if ((*s)->kind == STATEMENT_IF)
      find_copies(context, (*s)->body, copies);
}

static bool leads_to(const Statement *s, const Statement *copy) {
  return s == copy || count_places(s->body, copy);
}

static Expr *moved(const CopySlice *slice, Expr *e) {
  return expr_substitute(slice->context, e, slice->from, slice->to);
}

static Expr *stand_in(CopySlice *slice, Expr *index) {
  Context *context = slice->context;
  const char *name =
      format_string(context, "%s_%s%d", index->symbol->name, slice->suffix, slice->copy->copy.ring->number);
  Expr *fresh = expr_index(context, name, moved(slice, index->symbol->extent));
  PUSH(context, slice->from, index);
  PUSH(context, slice->to, fresh);
  return fresh;
}

// Appends the copy, with the bindings and tests that lead to it.
static void add_slice(CopySlice *slice, Block block, Block *result) {
  EACH (statement, block) {
    const Statement *s = *statement;
    bool is_last = leads_to(s, slice->copy);
    if (!is_last && s->kind != STATEMENT_BIND && !(s->target && s->target->ring == slice->copy->copy.ring))
      continue;
    EACH (read, statement_reads(slice->context, s))
      slice->depends_on_loop |= tile_read_by(*read) && first_writer(slice->loop->body, tile_read_by(*read));
    Statement clone = *s;
    EACH (slot, statement_expressions(&clone))
      **slot = moved(slice, **slot);
    if (s->kind == STATEMENT_BIND)
      clone.bind.index = stand_in(slice, s->bind.index);
    clone.body = (Block){0};
    add_slice(slice, s->body, &clone.body);
    block_add(slice->context, result, clone);
    if (is_last)
      return;
  }
}

static Block without_copy(Context *context, Block block, const Statement *copy) {
  Block rest = {0};
  EACH (s, block) {
    if (*s == copy)
      continue;
    (*s)->body = without_copy(context, (*s)->body, copy);
    PUSH(context, rest, *s);
  }
  return rest;
}

static Expr *steps_on(Context *context, Expr *step, const Statement *copy) {
  return expr_add(context, step, expr_integer(context, copy->copy.ring->stages - 1));
}

// Appends the loop that makes the first copies. Returns whether they can be made so early.
static bool add_first_copies(Context *context, const Statement *loop, const Statement *copy, Block *before) {
  CopySlice slice = {context, loop, copy, .suffix = "first"};
  Statement first = {STATEMENT_LOOP,
                     .loop = {stand_in(&slice, loop->loop.index), loop->loop.first,
                              .end = expr_binary(context, OP_MIN, steps_on(context, loop->loop.first, copy),
                                                 loop->loop.end)}};
  add_slice(&slice, loop->body, &first.body);
  block_add(context, before, first);
  return !slice.depends_on_loop;
}

static void copy_ahead(Context *context, Statement *loop, const Statement *copy) {
  CopySlice slice = {context, loop, copy, .suffix = "ahead"};
  Expr *step = steps_on(context, loop->loop.index, copy);
  Statement ahead = {STATEMENT_IF, .branch.condition = expr_less(context, step, loop->loop.end)};
  block_add(context, &ahead.body,
            (Statement){STATEMENT_BIND, .bind = {stand_in(&slice, loop->loop.index), step}});
  add_slice(&slice, loop->body, &ahead.body);
  int position = 0;
  while (!leads_to(loop->body.items[position], copy))
    position++;
  loop->body = without_copy(context, loop->body, copy);
  block_insert(context, &loop->body, position, ahead);
}

static bool prefetch_in(Context *context, Block *block) {
  Block result = {0};
  EACH (s, *block) {
    if (!prefetch_in(context, &(*s)->body))
      return false;
    Block copies = {0};
    if ((*s)->kind == STATEMENT_LOOP)
      find_copies(context, (*s)->body, &copies);
    EACH (copy, copies) {
      if (!add_first_copies(context, *s, *copy, &result))
        return false;
      copy_ahead(context, *s, *copy);
    }
    PUSH(context, result, *s);
  }
  *block = result;
  return true;
}

const char *prefetch_copies(Context *context, Kernel *kernel) {
  if (kernel->copy_warps || !kernel->rings.count)
    return NULL;
  EACH (s, all_statements(context, kernel->body))
    if (is_wgmma(*s))
      return "warps that run wgmma cannot prefetch";
  return prefetch_in(context, &kernel->body) ? NULL
                                             : "a copy cannot be prefetched if its loop computes its place";
}
