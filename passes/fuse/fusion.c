// Starts from the plan that computes nothing twice, drafts a better one from rough times, and lets the cost
// function improve that.
#include "passes/fuse/updates.h"

// A piece with fewer nodes than this does not make a nest smaller by being stored.
enum { FEW_NODES = 16 };

static void store(Piece *piece, const char *reason) {
  piece->is_stored = true;
  piece->reason = piece->reason ? piece->reason : reason;
}

static void store_required(const Request *request, Piece *piece) {
  // A loop runs as a whole, so a reader of one piece waits for all, whatever their numbers.
  piece->horizon = piece->loop ? INT32_MAX : 0;
  if (piece->is_state)
    store(piece, "it is the state of a recurrence");
  else if (piece->is_handed_on)
    store(piece, "after its loop it would need all steps of a larger value");
  else if (piece->is_sample)
    store(piece, "it is the one step that is read");
  else if (piece_stands_alone(piece))
    store(piece, "it is a scatter, which adds atomically");
  else if (piece->definition.targets.count && !piece->definition.old)
    store(piece, "its elements are written in another order");
  piece->is_stored |= piece_is_output(piece);
  if (piece->is_settled)
    return;
  if (piece->definition.tensor->is_apart) {
    store(piece, "a search reads it");
    piece->is_settled = true;
  } else if (piece->definition.tensor->is_kept) {
    store(piece, "each of its readers would wait for a loop that finds it");
  } else if (request_disables(request, "fusion") && (piece->is_named || piece->reduces || piece->is_staged)) {
    store(piece, "fusion is disabled");
  } else if (request_disables(request, "reduction-fusion") && piece->reduces) {
    store(piece, "the fusion of reductions is disabled");
    piece->is_settled = true;
  }
}

// An upper bound on the size of a piece with all that it reads inlined.
static Bulk estimate_bulk(Planner *planner, const Piece *piece) {
  Exprs nodes = definition_nodes(planner->context, &piece->definition);
  int own_reductions = exprs_with_op(planner->context, nodes, OP_REDUCE).count;
  Bulk bulk = {nodes.count, own_reductions, piece->definition.indices.count, own_reductions};
  EACH (node, nodes) {
    Piece *read = piece_read(planner->graph, *node);
    if ((*node)->op == OP_REDUCE) {
      bulk.indices += reduce_indices(*node).count;
    } else if (read && !read->is_stored) {
      bulk.nodes += read->bulk.nodes;
      bulk.reductions += read->bulk.reductions;
      bulk.indices += larger(read->bulk.indices - read->definition.indices.count, 0);
      bulk.loop_depth = larger(bulk.loop_depth, own_reductions + read->bulk.loop_depth);
    }
  }
  return bulk;
}

// The bulkiest piece that the kernel computes, but a huge one only if there is no other.
static Piece *choose_cut(Planner *planner, const Fused *fused) {
  Piece *best = NULL;
  double best_score = 0;
  EACH (piece, fused->computed) {
    Bulk bulk = (*piece)->bulk;
    double score = piece_is_huge(planner->graph, *piece) ? 1 / (*piece)->bytes : (double)bulk.nodes;
    if (!(*piece)->is_stored && !(*piece)->is_settled && *piece != fused->members.items[0] &&
        (bulk.nodes >= FEW_NODES || bulk.loop_depth) && score > best_score) {
      best = *piece;
      best_score = score;
    }
  }
  return best;
}

// A piece shrinks when one that it reads is stored. Each comes after those that it reads.
static void refresh_bulks(Planner *planner, Pieces pieces) {
  EACH (piece, pieces) {
    Bulk bulk = estimate_bulk(planner, *piece);
    (*piece)->bulk = bulk.nodes < (*piece)->bulk.nodes ? bulk : (*piece)->bulk;
  }
}

// Stores enough that no piece is too large to schedule. Only those that might be are assembled to find out.
static void limit_bulk(Planner *planner, Piece *piece, int slack) {
  Bulk bulk = estimate_bulk(planner, piece);
  while (is_too_large(bulk, slack)) {
    Fused *fused = fused_for(planner, just(planner->context, piece));
    bulk = fused->bulk;
    if (!is_too_large(bulk, slack))
      break;
    refresh_bulks(planner, fused->computed);
    Piece *cut = choose_cut(planner, fused);
    if (!cut)
      break;
    // Several at once if they are small, lest a long list of operands be assembled once for each.
    for (int64_t left = bulk.nodes; cut;) {
      store(cut, "one kernel for it and its readers would be too large");
      left -= cut->bulk.nodes;
      cut = is_too_large((Bulk){.nodes = left / 2}, slack) ? choose_cut(planner, fused) : NULL;
    }
  }
  piece->bulk = bulk;
}

static Pieces first_members(const Planner *planner, Piece *piece, bool searches) {
  const Piece *sibling = piece->sibling;
  if (!searches || !sibling || !sibling->home || !is_free(sibling) || !is_free(piece))
    return just(planner->context, piece);
  Pieces members = pieces_with(planner->context, sibling->home->members, piece);
  return can_share_kernel(planner->graph, members, false) ? members : just(planner->context, piece);
}

static void start_kernels(Planner *planner, bool searches) {
  Change change = {0};
  EACH (group, planner->groups)
    change_group(planner, &change, *group);
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored && !(*piece)->home)
      change_group(planner, &change, first_members(planner, *piece, searches));
  if (searches)
    change_absorb_copies(planner, &change);
  change_keep(planner, &change);
}

// A kernel that both feeds the new one and reads it can go neither first nor last, so its members part.
static void part_cycles(Planner *planner, Change *change, Piece *added) {
  EACH (piece, added->home->loaded) {
    const Fused *feeder = (*piece)->home;
    if (CONTAINS(feeder->loaded, added) && !feeder->members.items[0]->is_settled)
      EACH (member, feeder->members)
        change_group(planner, change, just(planner->context, *member));
  }
}

static void store_by_force(Planner *planner, Piece *piece, const char *reason) {
  Context *context = planner->context;
  if (piece->is_stored || piece->is_settled) {
    report_error(context, planner->choices.place,
                 "the schedule computes `%s` inside the kernel of another value", piece_name(piece));
    report_note(context, piece->definition.place, "it needs a kernel of its own: %s", reason);
    stop(context);
  }
  Change change = {0};
  change_toggle(planner, &change, piece);
  change_refresh(planner, &change);
  change_group(planner, &change, just(context, piece));
  part_cycles(planner, &change, piece);
  change_keep(planner, &change);
  piece->reason = reason;
}

// The first reduction or scan that the kernel computes for a member, and that may be stored; or NULL. What it
// computes from a version that it replaces goes before those.
static Piece *first_to_store(const PieceGraph *graph, const Fused *fused) {
  EACH (member, fused->members) {
    Piece *early = (*member)->memory ? piece_to_store_early(graph, fused, *member) : NULL;
    if (early)
      return early;
  }
  EACH (piece, fused->computed)
    if ((*piece)->reduces && !(*piece)->is_stored && !(*piece)->is_settled)
      return *piece;
  return NULL;
}

// Each does what those before it do.
typedef enum { MEND_SCANS, MEND_REPEATS, MEND_FITS } Mending;

// Returns whether it stored anything for the sake of this piece or its kernel.
static bool mend_piece(Planner *planner, Piece *piece, Mending mending) {
  Fused *home = piece->home;
  if (home && home->misfit)
    store_by_force(planner, home->misfit, "its scan or its ranks do not run along an index of its reader");
  else if (mending >= MEND_REPEATS && piece->is_fragile && piece->evaluations > 1)
    store_by_force(planner, piece, SAME_BITS_REASON);
  else if (mending == MEND_FITS && home && first_to_store(planner->graph, home) && !fused_fits(planner, home))
    store_by_force(planner, first_to_store(planner->graph, home),
                   "no schedule fits one kernel for it and its readers");
  else
    return false;
  return true;
}

// Returns whether it has taken a step towards kernels that some order suits.
static bool mend_circle(Planner *planner) {
  Waits circle = find_circle(planner);
  EACH (wait, circle) {
    bool is_late = wait->replacer && LAST(wait->kernel->members)->number > wait->replacer->number;
    Piece *early = is_late ? piece_to_store_early(planner->graph, wait->kernel, wait->replacer) : NULL;
    if (early) {
      store_by_force(planner, early, "an update replaces what it is computed from");
      return true;
    }
  }
  EACH (wait, circle)
    if (wait->kernel->members.count > 1 && !wait->kernel->members.items[0]->is_settled) {
      Change change = {0};
      EACH (member, wait->kernel->members)
        change_group(planner, &change, just(planner->context, *member));
      change_keep(planner, &change);
      return true;
    }
  return false;
}

// A value that is stored for one reason changes its readers' kernels, and may give them another. Returns the
// kernels in launch order.
static Grouping mend_plan(Planner *planner, Mending mending) {
  Pieces pieces = planner->graph->pieces;
  for (bool stores = true; stores;) {
    stores = mend_circle(planner);
    for (int at = pieces.count - 1; at >= 0; at--)
      while (mend_piece(planner, pieces.items[at], mending))
        stores = true;
  }
  return kernels_in_order(planner);
}

// The values that this plan does not store, but that a schedule would if it were silent on them.
static ValueNames stored_unless_said(Planner *planner) {
  ValueNames names = {0};
  EACH (piece, planner->graph->pieces) {
    bool is_safeguard = (*piece)->definition.tensor->is_safeguard;
    Piece *top = (*piece)->is_stored || is_safeguard ? top_of_piece(planner, *piece) : NULL;
    if (top && !(*piece)->is_stored)
      PUSH(planner->context, names, piece_name(*piece));
    else if (top && !top->is_stored)
      PUSH(planner->context, names, piece_name(top));
  }
  return names;
}

static FusionPlan finish(Planner *planner, Grouping kernels) {
  Context *context = planner->context;
  FusionPlan plan = {.graph = planner->graph, .choices.complete = true};
  EACH (kernel, kernels) {
    if ((*kernel)->clashes)
      fail(context, planner->choices.place,
           "`%s` and `%s` cannot share a kernel: an update must come between them",
           piece_name((*kernel)->members.items[0]), piece_name(LAST((*kernel)->members)));
    PUSH(context, plan.nests, fused_nest(planner, *kernel));
    nest_verify(context, LAST(plan.nests));
    ValueNames names = {0};
    EACH (member, (*kernel)->members) {
      if ((*member)->alias)
        PUSH(context, names, (*member)->alias);
      PUSH(context, names, piece_name(*member));
      LAST(plan.nests)->is_unlisted |= (*member)->is_unlisted;
    }
    PUSH(context, plan.choices.kernels, names);
    PUSH(context, plan.stored, (*kernel)->members);
  }
  plan.choices.inlined = stored_unless_said(planner);
  run_loops(planner, &plan);
  explain_plan(planner, &plan);
  cut_into_chunks(planner, &plan);
  return plan;
}

// Marks what one member of a pinned kernel needs from another. Stored, it would have to wait for that kernel.
static void mark_between(Context *context, const Pieces *group, Piece *piece, Table *seen) {
  if (piece->number < group->items[0]->number || !table_add(context, seen, piece))
    return;
  bool follows = CONTAINS(*group, piece);
  EACH (read, piece->reads) {
    mark_between(context, group, *read, seen);
    follows |= (*read)->between == group;
  }
  piece->between = follows ? group : piece->between;
}

// The reductions that a piece of a loop reads step by step, and that could be done for all steps before it.
static void find_feeders(Context *context, const Piece *piece, Pieces *feeders) {
  EACH (read, piece->reads)
    if (!(*read)->loop && !CONTAINS(*feeders, *read) && (*read)->holds_reduction && !(*read)->is_settled) {
      PUSH(context, *feeders, *read);
      if (!(*read)->reduces)
        find_feeders(context, *read, feeders);
    }
}

static Pieces feeding_reductions(const PieceGraph *graph) {
  Pieces feeders = {0}, reductions = {0};
  EACH (loop, graph->loops)
    EACH (piece, (*loop)->pieces)
      find_feeders(graph->context, *piece, &feeders);
  EACH (piece, feeders)
    if ((*piece)->reduces && !piece_is_huge(graph, *piece))
      PUSH(graph->context, reductions, *piece);
  return reductions;
}

static FusionPlan make_plan(Planner *planner, const Program *program) {
  Context *context = planner->context;
  bool is_complete = planner->choices.complete;
  PieceGraph *graph = planner->graph =
      cut_into_pieces(context, program, planner->request, pair_copies(context, program, &planner->choices),
                      looped_values(context, &planner->choices));
  EACH (piece, graph->pieces)
    trace_indices(graph, *piece);
  study_updates(graph);
  follow_choices(planner);
  bool searches = !is_complete && !request_disables(planner->request, "fusion");
  EACH (group, planner->groups)
    EACH (member, *group)
      mark_between(context, group, *member, &(Table){0});
  EACH (piece, planner->spares_loops ? feeding_reductions(graph) : (Pieces){0}) {
    store(*piece, "all its steps at once take less than they would add to a recurrence");
    (*piece)->is_settled = true;
  }
  EACH (piece, graph->pieces)
    if ((*piece)->is_narrow_copy) {
      (*piece)->horizon = (*piece)->loop ? INT32_MAX : 0;
    } else {
      bool is_placed = is_complete || (*piece)->is_settled;
      (*piece)->is_fragile |= (*piece)->is_loose_score && !is_placed;
      store_required(planner->request, *piece);
      (*piece)->is_stored |= searches && !is_placed && !(*piece)->between && may_gain_by_storing(*piece);
      // A complete schedule may replay what the search found, which has looser limits.
      limit_bulk(planner, *piece, is_complete);
    }
  start_kernels(planner, searches);
  mend_plan(planner, MEND_SCANS);
  if (searches) {
    planner->is_drafting = true;
    improve_plan(planner);
    planner->is_drafting = false;
    improve_plan(planner);
  }
  return finish(planner, mend_plan(planner, searches ? MEND_FITS : MEND_REPEATS));
}

static double plan_us(const Planner *planner, const FusionPlan *plan) {
  double us = 0;
  EACH (nest, plan->nests)
    us += planner->cost(*nest, planner->state);
  return us;
}

// The search prices a loop as one of launches, which hide work that would slow one kernel for all its steps.
static bool has_work_in_loops(const Planner *planner) {
  EACH (piece, planner->choices.complete ? (Pieces){0} : feeding_reductions(planner->graph))
    EACH (user, (*piece)->is_stored ? (Grouping){0} : (*piece)->users)
      if ((*user)->members.items[0]->loop)
        return true;
  return false;
}

static FusionPlan best_plan(Planner *planner, const Program *program) {
  Planner sparing = *planner;
  FusionPlan plan = make_plan(planner, program);
  if (!has_work_in_loops(planner))
    return plan;
  sparing.spares_loops = true;
  FusionPlan other = make_plan(&sparing, program);
  if (plan_us(planner, &plan) <= plan_us(planner, &other))
    return plan;
  *planner = sparing;
  return other;
}

FusionPlan plan_fusion(Context *context, Program *program, const Request *request,
                       const FusionChoices *forced, CostFunction cost, void *state) {
  Planner wary = {context, .request = request, .cost = cost, .state = state,
                  .target = target_for(context, request)};
  wary.choices = forced ? *forced : (FusionChoices){0};
  Planner hopeful = wary;
  hopeful.counts_on_chunks = true;
  FusionPlan plan = best_plan(&hopeful, program);
  return overflows_memory(&hopeful, &plan) ? best_plan(&wary, program) : plan;
}
