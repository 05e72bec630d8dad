// Builds the nest that stores some pieces, computing inside it all that they read and that is not stored.
#include "passes/fuse/updates.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  const PieceGraph *graph;
  Fused *fused;
  Alignment alignment;
  Renaming renaming;
  Table values;   // of reads of pieces
  Table scans;    // the piece of each scan
  Piece *current; // whose definition is being copied
  Exprs images;   // of its indices
  Exprs fragile;  // the reads of pieces whose bits depend on the schedule
  PieceLoop *loop;
  bool is_whole_loop; // its writes read one another
} Assembler;

static Expr *copy_part(Assembler *assembler, Piece *piece, Expr *e, Exprs images) {
  Piece *outer = assembler->current;
  Exprs outer_images = assembler->images;
  assembler->current = piece;
  assembler->images = images;
  e = canonical_expr(&assembler->renaming, e, piece->definition.indices, images);
  assembler->current = outer;
  assembler->images = outer_images;
  return e;
}

// The value of a piece before it is converted to its type.
static Expr *unconverted(Assembler *assembler, Piece *piece, Expr *read) {
  Expr *value = table_get(&assembler->values, read);
  if (!value) {
    value = copy_part(assembler, piece, piece->definition.value, expr_operands(read));
    table_set(assembler->context, &assembler->values, read, value);
    PUSH(assembler->context, assembler->fused->computed, piece);
    if (piece->is_fragile)
      PUSH(assembler->context, assembler->fragile, read);
    if (piece->reduces)
      PUSH(assembler->context, assembler->fused->reduced, read);
  }
  return value;
}

static Expr *unproved_range(Assembler *assembler, Expr *read) {
  Context *context = assembler->context;
  Expr *unproved = expr_bool(context, true);
  EACH (conjunct, expr_conjuncts(context, read_in_range(context, read->tensor, read->operands)))
    if (!proves(context, assembler->graph->facts, *conjunct))
      unproved = expr_and(context, unproved, *conjunct);
  return unproved;
}

// Whether it reads what the kernel's own loop has stored, and the kernel need not wait for that.
static bool is_in_the_past(const Assembler *assembler, const Piece *piece, const Expr *read) {
  Context *context = assembler->context;
  const PieceLoop *loop = assembler->loop;
  if (!loop || piece->loop != loop)
    return false;
  if (assembler->is_whole_loop)
    return piece->is_stored;
  return piece->is_state &&
         (piece->number >= assembler->current->number ||
          read_lag(context, &piece->definition, read, loop_position(context, loop, loop->step)) > 0);
}

static Expr *build_read(Assembler *assembler, Expr *read) {
  Context *context = assembler->context;
  Fused *fused = assembler->fused;
  Piece *piece = piece_read(assembler->graph, read);
  if (!piece || is_in_the_past(assembler, piece, read) ||
      (piece->definition.old && CONTAINS(fused->members, piece)))
    return read;
  if (piece->is_stored && !CONTAINS(fused->members, piece)) {
    if (!CONTAINS(fused->loaded, piece))
      PUSH(context, fused->loaded, piece);
    return read;
  }
  // The element of a permutation that it reads may be any point's.
  if (piece->definition.joining == JOIN_REPLACE) {
    fused->clashes = true;
    return read;
  }
  Expr *value = unconverted(assembler, piece, read);
  value = read->tensor->declared ? expr_cast(context, read->tensor->type, value)
                                 : expr_widen(context, read->kind, value);
  return expr_select(context, unproved_range(assembler, read), value, expr_zero(context, read->kind));
}

// Whether an index of the piece in hand has become an index like it. On a diagonal, say, that would also
// stand for another of the piece's.
static bool stays_apart(const Assembler *assembler, const Expr *written, Expr *index) {
  bool lone = expr_is_index(index) && index->symbol->extent == written->symbol->extent;
  int along = exprs_find(assembler->current->definition.indices, written);
  for (int k = 0; lone && k < assembler->images.count; k++)
    lone = k == along || !expr_uses(assembler->images.items[k], index);
  return lone;
}

static Expr *build_scan(Assembler *assembler, Expr *like, Expr **operands) {
  if (!stays_apart(assembler, like->operands[3], operands[3])) {
    assembler->fused->misfit = assembler->current;
    return expr_zero(assembler->context, like->kind);
  }
  Expr *scan = expr_rebuild(assembler->context, like, operands);
  table_set(assembler->context, &assembler->scans, scan, assembler->current);
  return scan;
}

// A fallback's own test makes the one that guards an inlined read needless.
static Expr *build_select(Context *context, Expr *like, Expr **operands) {
  Expr *inner = operands[1];
  if (inner->op == OP_SELECT &&
      exprs_within(expr_conjuncts(context, inner->operands[0]), expr_conjuncts(context, operands[0])))
    operands[1] = inner->operands[1];
  return expr_rebuild(context, like, operands);
}

static Expr *build_node(Expr *like, Expr **operands, void *state) {
  Assembler *assembler = state;
  if (like->op == OP_SCAN)
    return build_scan(assembler, like, operands);
  if (like->op == OP_RANKED && (!stays_apart(assembler, like->operands[2], operands[2]) ||
                                operands[2] == assembler->fused->nest->step))
    assembler->fused->misfit = assembler->current;
  if (like->op == OP_SELECT)
    return build_select(assembler->context, like, operands);
  Piece *copy = table_get(&assembler->graph->narrow_copies, like);
  if (copy && copy->is_stored && !CONTAINS(assembler->fused->members, copy))
    return build_read(assembler, expr_read(assembler->context, copy->definition.tensor, operands));
  if (copy)
    PUSH(assembler->context, assembler->fused->computed, copy);
  Expr *e = expr_rebuild(assembler->context, like, operands);
  return like->op == OP_READ ? build_read(assembler, e) : e;
}

static Expr *take_index(Assembler *assembler, Exprs *taken, const char *name, Expr *extent) {
  PUSH(assembler->context, *taken,
       pool_index(assembler->context, &assembler->fused->pool, name, extent, *taken));
  return LAST(*taken);
}

static void bind_axes(Assembler *assembler) {
  Context *context = assembler->context;
  Fused *fused = assembler->fused;
  if (assembler->loop)
    fused->pool.reserved = fused->nest->step = assembler->loop->step;
  Exprs taken = {0};
  EACH (axis, assembler->alignment.axes) {
    Symbol *symbol = axis->written->symbol;
    if (axis->is_step) {
      axis->image = loop_position(context, assembler->loop, fused->nest->step);
    } else if (axis->divisor) {
      axis->outer =
          take_index(assembler, &taken, format_string(context, "%s_outer", symbol->name), axis->quotient);
      axis->inner =
          take_index(assembler, &taken, format_string(context, "%s_inner", symbol->name), axis->divisor);
      axis->image = expr_add(context, expr_multiply(context, axis->outer, axis->divisor), axis->inner);
    } else if (axis->unrolling.parts && expr_is_integer(axis->quotient, 1)) {
      axis->image = expr_integer(context, 0);
    } else {
      axis->image = axis->inner = take_index(assembler, &taken, symbol->name,
                                             axis->unrolling.parts ? axis->quotient : symbol->extent);
    }
  }
}

// `images` stand for the piece's indices, and are made of `indices`.
static Write write_at(Assembler *assembler, Piece *piece, Exprs indices, Exprs images) {
  Context *context = assembler->context;
  Definition *definition = &piece->definition;
  Write write = {definition->tensor, indices, .condition = expr_bool(context, true),
                 .place = definition->place};
  if (!definition->targets.count && !piece->is_sample) {
    write.subscripts = images;
    write.value = unconverted(assembler, piece, expr_read(context, write.tensor, images.items));
    return write;
  }
  write.adds = !piece->is_sample && definition->joining != JOIN_REPLACE;
  write.is_once = !write.adds && !piece->is_sample && !definition->old;
  write.keeps_largest = definition->joining == JOIN_MAX;
  EACH (target, definition->targets)
    PUSH(context, write.subscripts, copy_part(assembler, piece, *target, images));
  if (definition->condition)
    write.condition = copy_part(assembler, piece, definition->condition, images);
  write.value = copy_part(assembler, piece, definition->value, images);
  PUSH(context, assembler->fused->computed, piece);
  return write;
}

static Expr *image_in_part(Context *context, const Axis *axis, int part) {
  Expr *number = expr_integer(context, part);
  if (!axis->unrolling.parts)
    return axis->image;
  return axis->unrolling.is_interleaved
             ? expr_add(context,
                        expr_multiply(context, axis->image, expr_integer(context, axis->unrolling.parts)),
                        number)
             : expr_add(context, expr_multiply(context, number, axis->quotient), axis->image);
}

static int count_parts(Axes axes, Matches matches) {
  int parts = 1;
  EACH (match, matches)
    parts = (int)larger(parts, axes.items[match->axis].unrolling.parts);
  return parts;
}

static Write build_write(Assembler *assembler, Piece *piece, Matches matches, int part) {
  Context *context = assembler->context;
  Exprs indices = {0}, images = {0};
  EACH (match, matches) {
    const Axis *axis = &assembler->alignment.axes.items[match->axis];
    PUSH(context, images, match->is_outer ? axis->outer : image_in_part(context, axis, part));
    if (axis->outer)
      PUSH(context, indices, axis->outer);
    if (axis->inner && !match->is_outer)
      PUSH(context, indices, axis->inner);
  }
  return write_at(assembler, piece, indices, images);
}

static void add_writes(Assembler *assembler, Piece *piece, Matches matches) {
  for (int part = 0; part < count_parts(assembler->alignment.axes, matches); part++) {
    PUSH(assembler->context, assembler->fused->nest->writes, build_write(assembler, piece, matches, part));
    PUSH(assembler->context, assembler->fused->writers, piece);
  }
}

static bool rebinds_an_axis(const Assembler *assembler, Expr *reduction, const Expr *read) {
  Exprs bound = exprs_common(assembler->context, reduce_indices(reduction), read->free);
  EACH (axis, assembler->alignment.axes)
    if (CONTAINS(bound, axis->inner) || CONTAINS(bound, axis->outer))
      return true;
  return false;
}

// A reduction may bind an index that the writes use too. What it reads along that index is then one node, but
// is evaluated a second time, in other tiles.
static void count_rebound_reads(Assembler *assembler) {
  Context *context = assembler->context;
  Exprs nodes = assembler->fragile.count ? nest_nodes(context, assembler->fused->nest) : (Exprs){0};
  EACH (read, assembler->fragile) {
    Expr *value = table_get(&assembler->values, *read);
    Search search = {.context = context, .nodes = {&value, 1, 1}};
    EACH (node, nodes)
      if ((*node)->op == OP_REDUCE && *node != value && rebinds_an_axis(assembler, *node, *read) &&
          search_finds(&search, *node))
        PUSH(context, assembler->fused->computed, piece_read(assembler->graph, *read));
  }
}

static Fused *start_assembly(Assembler *assembler, const PieceGraph *graph, Pieces members) {
  Context *context = graph->context;
  Fused *fused = NEW(context, Fused);
  *fused = (Fused){.members = members, .nest = NEW(context, Nest)};
  *assembler = (Assembler){context, graph, fused, .loop = members.items[0]->loop};
  assembler->renaming =
      (Renaming){.context = context, .pool = &fused->pool, .build = build_node, .state = assembler};
  return fused;
}

Fused *assemble_on(const PieceGraph *graph, Pieces members, Alignment alignment) {
  Context *context = graph->context;
  Assembler assembler;
  Fused *fused = start_assembly(&assembler, graph, members);
  assembler.alignment = alignment;
  bind_axes(&assembler);
  // A write that adds comes last.
  for (int adds = 0; adds < 2; adds++)
    for (int k = 0; k < members.count; k++)
      if (piece_stands_alone(members.items[k]) == adds)
        add_writes(&assembler, members.items[k], alignment.matches[k]);
  count_rebound_reads(&assembler);
  Expr *scan = fused->misfit ? NULL : nest_misplaced_scan(context, fused->nest);
  if (scan)
    fused->misfit = table_get(&assembler.scans, scan);
  return fused;
}

// The indices of each piece along which the loop's pieces never meet are the same few, which no reduction
// binds.
static Write write_of_step(Assembler *assembler, Piece *piece, Exprs independent) {
  Context *context = assembler->context;
  Exprs shared = assembler->fused->pool.unbound, indices = {0}, images = {0}, taken = {0};
  PUSH_ALL(context, taken, shared);
  EACH (index, piece->definition.indices) {
    int axis = exprs_find(independent, *index);
    bool is_step = *index == piece->definition.step;
    PUSH(context, indices,
         is_step     ? assembler->loop->step
         : axis >= 0 ? shared.items[axis]
                     : take_index(assembler, &taken, (*index)->symbol->name, (*index)->symbol->extent));
    PUSH(context, images, is_step ? loop_position(context, assembler->loop, LAST(indices)) : LAST(indices));
  }
  return write_at(assembler, piece, indices, images);
}

// Where a read keeps to the reader's own point along those axes of its source, the reader has them too.
static void inherit_axes(const Piece *reader, const Piece *source, Expr *read, Exprs known, Exprs own) {
  for (int axis = 0; axis < known.count; axis++) {
    int at = known.items[axis] ? exprs_find(source->definition.indices, known.items[axis]) : -1;
    Expr *index = at >= 0 ? read->operands[at] : NULL;
    if (index && CONTAINS(reader->definition.indices, index) && !CONTAINS(own, index) && !own.items[axis] &&
        index->symbol->extent == known.items[axis]->symbol->extent)
      own.items[axis] = index;
  }
}

// For each piece from the loop's first to `last`: its index along each of the axes, or NULL.
static Table indices_along(const PieceGraph *graph, const PieceLoop *loop, MemberAxes axes,
                           const Piece *last) {
  Context *context = graph->context;
  Table along = {0};
  for (int number = loop->pieces.items[0]->number; number <= last->number; number++) {
    Piece *piece = graph->pieces.items[number];
    Exprs own = {NEW_ARRAY(context, Expr *, axes.count + 1), axes.count, axes.count};
    for (int at = 0; at < loop->pieces.count; at++)
      for (int axis = 0; loop->pieces.items[at] == piece && axis < axes.count; axis++)
        own.items[axis] = axes.items[axis].items[at];
    EACH (read, piece->loop ? (Exprs){0} : definition_nodes(context, &piece->definition)) {
      const Piece *source = piece_read(graph, *read);
      if (source && table_get(&along, source))
        inherit_axes(piece, source, *read, *(Exprs *)table_get(&along, source), own);
    }
    *TABLE_RECORD(context, &along, piece, Exprs) = own;
  }
  return along;
}

Fused *assemble_loop(const PieceGraph *graph, PieceLoop *loop, Pieces stored) {
  Context *context = graph->context;
  Assembler assembler;
  Fused *fused = start_assembly(&assembler, graph, stored);
  assembler.is_whole_loop = true;
  fused->pool.reserved = fused->nest->carried = loop->step;
  Definitions definitions = {0};
  EACH (piece, loop->pieces)
    PUSH(context, definitions, &(*piece)->definition);
  MemberAxes axes = independent_axes(context, definitions);
  EACH (axis, axes)
    take_index(&assembler, &fused->pool.unbound, axis->items[0]->symbol->name,
               axis->items[0]->symbol->extent);
  const Piece *last = stored.items[0];
  EACH (piece, stored)
    last = (*piece)->number > last->number ? *piece : last;
  Table along = indices_along(graph, loop, axes, last);
  EACH (piece, stored) {
    const Exprs *independent = table_get(&along, *piece);
    if (!independent || CONTAINS(*independent, NULL))
      fused->misfit = *piece;
    else
      PUSH(context, fused->nest->writes, write_of_step(&assembler, *piece, *independent));
  }
  fused->writers = stored;
  if (graph->program->updates.count && !fused->misfit)
    place_updates(graph, fused);
  if (fused->misfit || fused->clashes ||
      exprs_with_op(context, nest_nodes(context, fused->nest), OP_SCAN).count)
    fused->nest = NULL;
  return fused;
}
