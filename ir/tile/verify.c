#include "ir/tile/bundles.h"
#include "ir/tile/selection.h"
#include "ir/tile/tile.h"

typedef struct {
  Context *context;
  const Kernel *kernel;
  bool is_machine, is_parsed;
  Exprs bound; // the indices in scope, besides axes
  Table written;
} Verifier;

static void expect(Verifier *verifier, const Statement *s, bool holds, const char *what) {
  if (!holds && verifier->is_parsed)
    fail(verifier->context, s->place, "this %s statement %s", statement_word(s->kind), what);
  if (!holds)
    bug(verifier->context, "in kernel %s, a %s statement %s", verifier->kernel->name, statement_word(s->kind),
        what);
}

static void check_scope(Verifier *verifier, const Statement *s, const Expr *e, bool is_uniform) {
  EACH (symbol, e->free)
    expect(verifier, s,
           exprs_find(verifier->bound, *symbol) >= 0 ||
               (!is_uniform && exprs_find(verifier->kernel->axes, *symbol) >= 0),
           "uses an index that is not in scope");
}

static bool reduces(const Statement *s, const Expr *axis) {
  return s->kind == STATEMENT_DOT ? axis == s->dot.depth : combines_along(s, axis);
}

static void check_shapes(Verifier *verifier, const Statement *s) {
  if (s->kind != STATEMENT_ASSIGN && s->kind != STATEMENT_REDUCE && s->kind != STATEMENT_DOT)
    return;
  Exprs axes = statement_axes(verifier->context, verifier->kernel, s);
  EACH (axis, axes)
    expect(verifier, s, (exprs_find(s->target->axes, *axis) >= 0) != reduces(s, *axis),
           "neither keeps nor reduces an axis");
}

static void check_body(Verifier *verifier, const Statement *s) {
  expect(verifier, s,
         !s->body.count || s->kind == STATEMENT_LOOP || s->kind == STATEMENT_IF ||
             s->kind == STATEMENT_TILES || s->kind == STATEMENT_COPY,
         "cannot have a body");
  if (s->kind == STATEMENT_COPY)
    EACH (inner, s->body)
      expect(verifier, *inner, copied_read(*inner), "is in a copy, but copies nothing to shared memory");
}

static void check_promotion(Verifier *verifier, const Statement *s) {
  enum { DEEPEST_INSTRUCTION = 32 };
  expect(verifier, s, s->dot.shape.run % DEEPEST_INSTRUCTION == 0, "has a run that is no multiple of 32");
  const Expr *const factors[] = {s->dot.weight, s->dot.decay};
  for (int i = 0; i < COUNT_OF(factors); i++)
    expect(verifier, s,
           !factors[i] ||
               (s->dot.shape.run && factors[i]->kind == KIND_FLOAT && s->dot.operands[0]->kind == KIND_FLOAT),
           "has a weight or a decay, but no partial sums of floats");
}

// A subscript may be a constant, along an axis that each thread holds whole.
static bool keeps_to_own_thread(const Tile *tile, const Expr *read, const Layout *layout) {
  for (int k = 0; k < read->count; k++) {
    Expr *axis = tile->axes.items[k], *subscript = read->operands[k];
    if (subscript == axis ? !layouts_agree(tile->layout, layout, (Exprs){&axis, 1, 1})
                          : subscript->op != OP_CONSTANT || subscript->integer < 0 ||
                                subscript->integer >= axis_size(axis) ||
                                layout_ways(tile->layout, HOLDER_REGISTER, axis) < axis_size(axis))
      return false;
  }
  return true;
}

static void check_layouts(Verifier *verifier, const Statement *s, Exprs reads) {
  if (s->target)
    expect(verifier, s, !s->target->layout != !s->target->shared, "writes a tile that has no place");
  if (s->kind == STATEMENT_DOT || s->kind == STATEMENT_JOIN || statement_boxes(s) ||
      (!s->target && s->kind != STATEMENT_STORE))
    return;
  expect(verifier, s,
         s->layout && layout_covers(s->layout, statement_axes(verifier->context, verifier->kernel, s)),
         "has no layout for its axes");
  EACH (read, reads) {
    const Tile *tile = tile_read_by(*read);
    if (tile && tile->layout)
      expect(verifier, s, keeps_to_own_thread(tile, *read, s->layout), "reads registers of other threads");
  }
}

static void check_private_sums(Verifier *verifier, const Statement *s) {
  expect(verifier, s,
         !s->store.has_short_sums || type_kind(s->store.destination->tensor->type) == KIND_INTEGER,
         "narrows sums that are not of integers");
  expect(verifier, s, !s->store.has_tags || !(s->store.private_sums & (s->store.private_sums - 1)),
         "has tags for a number of sums that is no power of two");
  expect(verifier, s, s->store.fixed_subscripts <= s->store.destination->count, "fixes too many subscripts");
  expect(verifier, s,
         s->scratch->shared && s->store.private_sums > 0 &&
             (int64_t)s->store.private_sums * (private_sum_bytes(s) + s->store.has_tags * TAG_BYTES) <=
                 tile_bytes(s->scratch),
         "has no room for its private sums");
}

static bool is_key_part(int bits) {
  return bits == 32 || bits == 64;
}

static void check_selection(Verifier *verifier, const Statement *s) {
  expect(verifier, s, s->target->shared && (!s->second_target || s->second_target->shared),
         "writes a tile that is not in shared memory");
  if (s->kind == STATEMENT_COUNTING_SORT) {
    int bins = s->counting_sort.bins;
    expect(verifier, s, bins <= MOST_BINS && bins == padded_to_power(bins), "has an odd number of bins");
    return;
  }
  const SelectStatement *select = &s->select;
  expect(verifier, s, is_key_part(select->bits.order) && is_key_part(select->bits.position),
         "has keys whose parts are not of 32 or 64 bits");
  const Tile *candidates = s->kind == STATEMENT_SIEVE ? s->target : select->candidates;
  expect(verifier, s,
         !candidates ||
             (select->capacity >= WARP_SIZE && table_get(&verifier->written, candidates) &&
              tile_bytes(candidates) >= sieve_bytes(select->capacity, selection_rows(s), select->bits)),
         "has no room for its candidates");
}

static void check_block(Verifier *verifier, Block block);

static void check_statement(Verifier *verifier, const Statement *s) {
  Context *context = verifier->context;
  bool is_uniform = !s->target && s->kind != STATEMENT_STORE;
  expect(verifier, s, verifier->is_machine || s->kind < STATEMENT_COPY, "belongs to machine IR");
  Slots slots = statement_expressions(s);
  EACH (slot, slots)
    check_scope(verifier, s, **slot, is_uniform);
  check_shapes(verifier, s);
  check_body(verifier, s);
  if (s->target && s->target->holds_bits)
    expect(verifier, s, s->kind == STATEMENT_ASSIGN && tested_draw(verifier->kernel->axes, s->assign.value),
           "writes bits that are no test of a draw");
  if (s->kind == STATEMENT_ASSIGN && s->assign.is_lazy)
    expect(verifier, s, rescaling_factor(s), "is lazy, but does not rescale its target");
  if (s->kind == STATEMENT_DOT)
    check_promotion(verifier, s);
  Exprs reads = statement_reads(context, s);
  EACH (read, reads)
    expect(verifier, s, !tile_read_by(*read) || table_get(&verifier->written, tile_read_by(*read)),
           "reads a tile before it is written");
  if (verifier->is_machine)
    check_layouts(verifier, s, reads);
  if (has_private_sums(s))
    check_private_sums(verifier, s);
  if (s->target)
    table_set(context, &verifier->written, s->target, s->target);
  if (s->second_target)
    table_set(context, &verifier->written, s->second_target, s->second_target);
  if (is_selecting(s))
    check_selection(verifier, s);
  if (statement_bound_index(s))
    PUSH(context, verifier->bound, statement_bound_index(s));
  check_block(verifier, s->body);
  if (s->kind == STATEMENT_LOOP || s->kind == STATEMENT_TILES)
    verifier->bound.count--;
}

static void check_block(Verifier *verifier, Block block) {
  int outside = verifier->bound.count;
  EACH (statement, block)
    check_statement(verifier, *statement);
  verifier->bound.count = outside;
}

static bool serves_deferred_store(const Statement *s) {
  return s->kind == STATEMENT_SEND || s->kind == STATEMENT_FLUSH ||
         (s->kind == STATEMENT_STORE && s->store.deferred);
}

static void check_deferral(Verifier *verifier) {
  Block statements = all_statements(verifier->context, verifier->kernel->body);
  int deferred = 0;
  EACH (s, statements)
    if ((*s)->kind == STATEMENT_STORE && (*s)->store.deferred)
      expect(verifier, *s, (*s)->layout && may_defer_store(verifier->context, *s) && !deferred++,
             "cannot be deferred");
  EACH (s, statements)
    expect(verifier, *s, !serves_deferred_store(*s) || deferred, "has no deferred store");
  statements = all_statements(verifier->context, verifier->kernel->copier);
  EACH (s, statements)
    expect(verifier, *s, !serves_deferred_store(*s), "belongs to the computing warps");
}

static void verify(Context *context, const Kernel *kernel, bool is_machine, bool is_parsed) {
  Verifier verifier = {
      .context = context, .kernel = kernel, .is_machine = is_machine, .is_parsed = is_parsed};
  ENSURE(context, kernel->body.count == 1 && kernel->body.items[0]->kind == STATEMENT_TILES);
  if (kernel->step)
    PUSH(context, verifier.bound, kernel->step);
  check_block(&verifier, kernel->copier);
  check_block(&verifier, kernel->body);
  check_deferral(&verifier);
}

void verify_tile_ir(Context *context, const Kernel *kernel) {
  verify(context, kernel, false, false);
}

void verify_machine_ir(Context *context, const Kernel *kernel) {
  verify(context, kernel, true, false);
}

void verify_parsed_ir(Context *context, const Kernel *kernel, bool is_machine) {
  verify(context, kernel, is_machine, true);
}
