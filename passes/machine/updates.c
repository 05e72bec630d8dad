// Puts every load of an element before its store, in a kernel that reads an input which it also updates. Its
// blocks have nothing in common (ir/nest/overwrites.h), so it remains to order the work of one:
//
// - such stores go to the end of their block of statements, and each read is loaded once, into a tile;
// - a barrier comes between, unless each thread stores just what it has loaded;
// - the schedule does not fit if a later statement or a later step would still load what has been stored.
#include "ir/index/injective.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

typedef struct {
  Context *context;
  Kernel *kernel;
  Table overwritten; // the tensors that are both loaded and stored
} Overwriter;

static bool overwrites(const Overwriter *overwriter, const Statement *s) {
  return s->kind == STATEMENT_STORE && table_get(&overwriter->overwritten, s->store.destination->tensor);
}

// Each before those in its subscripts.
static Exprs old_reads(const Overwriter *overwriter, const Statement *s) {
  Exprs reads = {0};
  EACH (read, statement_reads(overwriter->context, s))
    if (table_get(&overwriter->overwritten, (*read)->tensor))
      INSERT(overwriter->context, reads, 0, *read);
  return reads;
}

static void find_overwritten(Overwriter *overwriter) {
  Context *context = overwriter->context;
  Block statements = all_statements(context, overwriter->kernel->body);
  EACH (store, statements) {
    const Tensor *tensor = (*store)->kind == STATEMENT_STORE ? (*store)->store.destination->tensor : NULL;
    for (int k = 0; tensor && tensor->is_updated && k < statements.count; k++)
      EACH (read, statement_reads(context, statements.items[k]))
        if ((*read)->tensor == tensor)
          table_add(context, &overwriter->overwritten, tensor);
  }
}

// ---- Loops

// Whether one step may load what another stores. A loop that runs backward binds its tile's number first.
static bool steps_meet(const Overwriter *overwriter, const Statement *loop, Expr *read, Expr *destination) {
  Context *context = overwriter->context;
  Expr *counter = loop->loop.index;
  const Statement *first = loop->body.items[0];
  if (first->kind == STATEMENT_BIND && coefficient_of(context, first->bind.value, counter))
    counter = first->bind.index;
  Exprs varying = exprs_of(context, counter);
  exprs_add_all(context, &varying, overwriter->kernel->axes);
  EACH (s, all_statements(context, loop->body))
    if (statement_bound_index(*s))
      exprs_add_once(context, &varying, statement_bound_index(*s));
  Exprs subscripts = {0};
  for (int axis = 0; axis < read->count; axis++)
    if (read->operands[axis] == destination->operands[axis] && !reads_tiles(context, read->operands[axis]))
      PUSH(context, subscripts, read->operands[axis]);
  return CONTAINS(ambiguous_indices(context, overwriter->kernel->memory->facts, subscripts, varying),
                  counter);
}

static bool loads_earlier_steps(const Overwriter *overwriter, const Statement *loop) {
  Block inside = all_statements(overwriter->context, loop->body);
  EACH (store, inside)
    for (int k = 0; overwrites(overwriter, *store) && k < inside.count; k++)
      EACH (read, old_reads(overwriter, inside.items[k]))
        if ((*read)->tensor == (*store)->store.destination->tensor &&
            steps_meet(overwriter, loop, *read, (*store)->store.destination))
          return true;
  return false;
}

// ---- Loads

static Tile *loaded_once(const Overwriter *overwriter, Block *before, Block *loads, const Statement *s,
                         Expr *read) {
  Context *context = overwriter->context;
  EACH (load, *loads)
    if ((*load)->assign.value == read && layouts_agree((*load)->layout, s->layout, (*load)->target->axes))
      return (*load)->target;
  Exprs axes = free_axes(context, overwriter->kernel, read);
  Tile *tile = tile_create(context, overwriter->kernel, "old", read->tensor->type, axes);
  tile->layout = layout_project(context, s->layout, axes);
  Statement *load = block_add(context, before,
                              (Statement){STATEMENT_ASSIGN, .place = s->place, .target = tile,
                                          .layout = tile->layout, .assign.value = read});
  if (!reads_tiles(context, read))
    PUSH(context, *loads, load);
  return tile;
}

static void load_first(const Overwriter *overwriter, Block *block) {
  Context *context = overwriter->context;
  Block result = {0}, stores = {0}, loads = {0};
  EACH (s, *block)
    PUSH(context, *(overwrites(overwriter, *s) ? &stores : &result), *s);
  PUSH_ALL(context, result, stores);
  *block = (Block){0};
  EACH (item, result) {
    Statement *s = *item;
    load_first(overwriter, &s->body);
    bool is_in_registers = s->layout && !copied_read(s) && !(s->target && s->target->is_control);
    EACH (read, old_reads(overwriter, s))
      if (is_in_registers && CONTAINS(statement_reads(context, s), *read))
        statement_replace(context, s, *read, loaded_once(overwriter, block, &loads, s, *read)->read);
    if (!overwrites(overwriter, s))
      PUSH(context, *block, s);
  }
  PUSH_ALL(context, *block, stores);
}

// ---- Stores

// Whether the statement loads just the elements that the same threads store. Other threads may hold copies,
// if only that store reads them: it takes each value from one thread.
static bool loads_own_elements(const Overwriter *overwriter, const Statement *load, const Statement *store) {
  Context *context = overwriter->context;
  const Kernel *kernel = overwriter->kernel;
  Expr *destination = store->store.destination;
  if (load->kind != STATEMENT_ASSIGN || load->assign.value != destination || !load->target->layout ||
      !layouts_agree(load->layout, store->layout, store->store.axes) ||
      ambiguous_indices(context, kernel->memory->facts, expr_operands(destination), store->store.axes).count)
    return false;
  if (layout_threads(load->layout) == WARP_SIZE * tile_warps(kernel->schedule))
    return true;
  EACH (s, all_statements(context, kernel->body))
    if (*s != store && CONTAINS(statement_reads(context, *s), load->target->read))
      return false;
  return true;
}

static const char *guard_store(const Overwriter *overwriter, Block statements, Statement **store,
                               bool *waits) {
  Kernel *kernel = overwriter->kernel;
  EACH (s, statements)
    EACH (read, old_reads(overwriter, *s)) {
      if ((*read)->tensor != (*store)->store.destination->tensor)
        continue;
      if (s >= store)
        return "it would load an updated tensor after storing it";
      if ((!(*s)->target || (*s)->target->is_control) && block_holds(kernel->body, STATEMENT_DOT))
        return "the copying warps would read an updated tensor while it is stored";
      *waits |= !loads_own_elements(overwriter, *s, *store);
    }
  return *waits && kernel->schedule->with.blocks > 1
             ? "the blocks of a cluster would store what another has yet to load"
             : NULL;
}

const char *order_updates(Context *context, Kernel *kernel) {
  Overwriter overwriter = {context, .kernel = kernel};
  find_overwritten(&overwriter);
  if (!overwriter.overwritten.count)
    return NULL;
  EACH (s, all_statements(context, kernel->body))
    if ((*s)->kind == STATEMENT_LOOP && loads_earlier_steps(&overwriter, *s))
      return "a step of a loop would load what an earlier one has updated";
  load_first(&overwriter, &kernel->body);
  Block statements = all_statements(context, kernel->body);
  EACH (s, statements) {
    bool waits = false;
    const char *misfit = overwrites(&overwriter, *s) ? guard_store(&overwriter, statements, s, &waits) : NULL;
    if (misfit)
      return misfit;
    if (waits)
      insert_beside(context, &kernel->body, *s, false, (Statement){.kind = STATEMENT_BARRIER});
  }
  return NULL;
}
