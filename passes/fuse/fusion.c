// Starts from the plan that computes nothing twice, drafts a better one from rough times, and lets the cost
// function improve that.
#include "passes/fuse/planner.h"

// A piece with fewer nodes than this does not make a nest smaller by being stored.
enum { FEW_NODES = 16 };

static void store(Planner *planner, Piece *piece, const char *reason) {
  piece->is_stored = true;
  if (!record_of(planner, piece)->reason)
    record_of(planner, piece)->reason = reason;
}

static void store_required(Planner *planner, Piece *piece) {
  const Request *request = planner->request;
  Record *record = record_of(planner, piece);
  if (piece->definition.step)
    store(planner, piece, "it is a recurrence, with one launch for each step");
  else if (piece->is_sample)
    store(planner, piece, "it is the one step of a scan that is read");
  else if (piece->definition.targets.count)
    store(planner, piece, "it is a scatter, which adds atomically");
  else if (piece_is_output(piece))
    store(planner, piece, NULL);
  if (record->is_settled)
    return;
  if (request_disables(request, "fusion") && (piece->is_named || piece->reduces)) {
    store(planner, piece, "fusion is disabled");
  } else if (request_disables(request, "reduction-fusion") && piece->reduces) {
    store(planner, piece, "the fusion of reductions is disabled");
    record->is_settled = true;
  }
}

static int capped_sum(int a, int b) {
  return (int)smaller((int64_t)a + b, INT32_MAX);
}

// An upper bound on the size of a piece with all that it reads inlined.
static Bulk estimate_bulk(Planner *planner, const Piece *piece, const Bulk *bulks) {
  Exprs nodes = definition_nodes(planner->context, &piece->definition);
  Bulk bulk = {.nodes = nodes.count, .indices = piece->definition.indices.count};
  int own_reductions = 0;
  EACH (node, nodes) {
    Piece *read = piece_read(planner->graph, *node);
    if ((*node)->op == OP_REDUCE) {
      bulk.indices += (*node)->count - 2;
      own_reductions++;
    } else if (read && !read->is_stored) {
      const Bulk *inner = &bulks[read->number];
      bulk.nodes = capped_sum(bulk.nodes, inner->nodes);
      bulk.reductions = capped_sum(bulk.reductions, inner->reductions);
      bulk.indices += (int)larger(inner->indices - read->definition.indices.count, 0);
      bulk.loop_depth = (int)larger(bulk.loop_depth, inner->loop_depth);
    }
  }
  bulk.reductions = capped_sum(bulk.reductions, own_reductions);
  bulk.loop_depth += own_reductions;
  return bulk;
}

// The bulkiest piece that the assembly computes, but a huge one only if there is no other.
static Piece *choose_cut(Planner *planner, const Assembly *assembly, const Bulk *bulks) {
  Piece *best = NULL;
  double best_score = 0;
  EACH (piece, assembly->computed) {
    Bulk bulk = bulks[(*piece)->number];
    if ((*piece)->is_stored || *piece == assembly->members.items[0] ||
        record_of(planner, *piece)->is_settled || (bulk.nodes < FEW_NODES && !bulk.loop_depth))
      continue;
    double score = piece_is_huge(planner->graph, *piece) ? 1 / (*piece)->bytes : bulk.nodes;
    if (score > best_score) {
      best = *piece;
      best_score = score;
    }
  }
  return best;
}

// A piece shrinks when one that it reads is stored. Each comes after those that it reads.
static void refresh_bulks(Planner *planner, Pieces pieces, Bulk *bulks) {
  EACH (piece, pieces) {
    Bulk bulk = estimate_bulk(planner, *piece, bulks);
    if (bulk.nodes < bulks[(*piece)->number].nodes)
      bulks[(*piece)->number] = bulk;
  }
}

// Stores enough that no piece is too large to schedule. Only those that might be are assembled to find out.
static void limit_bulk(Planner *planner, Piece *piece, Bulk *bulks, int slack) {
  Bulk bulk = estimate_bulk(planner, piece, bulks);
  while (is_too_large(bulk, slack)) {
    Assembly *assembly = fused_for(planner, just(planner->context, piece))->assembly;
    bulk = assembly->bulk;
    if (!is_too_large(bulk, slack))
      break;
    refresh_bulks(planner, assembly->computed, bulks);
    Piece *cut = choose_cut(planner, assembly, bulks);
    if (!cut)
      break;
    // Several at once if they are small, lest a long list of operands be assembled once for each.
    for (int left = bulk.nodes; cut;
         cut = is_too_large((Bulk){.nodes = left / 2}, slack) ? choose_cut(planner, assembly, bulks) : NULL) {
      store(planner, cut, "one kernel for it and its readers would be too large");
      left -= bulks[cut->number].nodes;
    }
  }
  bulks[piece->number] = bulk;
}

static void start_kernels(Planner *planner, bool searches) {
  Change change = {0};
  EACH (group, planner->groups)
    change_group(planner, &change, *group);
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored && !record_of(planner, *piece)->home)
      change_group(planner, &change, just(planner->context, *piece));
  if (searches)
    change_absorb_copies(planner, &change);
  change_keep(planner, &change);
}

// A kernel that both feeds the new one and reads it can go neither first nor last, so its members part.
static void part_cycles(Planner *planner, Change *change, Piece *added) {
  Pieces loaded = record_of(planner, added)->home->assembly->loaded;
  EACH (piece, loaded) {
    const Assembly *feeder = record_of(planner, *piece)->home->assembly;
    if (CONTAINS(feeder->loaded, added) && !record_of(planner, feeder->members.items[0])->is_settled)
      EACH (member, feeder->members)
        change_group(planner, change, just(planner->context, *member));
  }
}

static void store_by_force(Planner *planner, Piece *piece, const char *reason, Place choices) {
  Context *context = planner->context;
  if (piece->is_stored || record_of(planner, piece)->is_settled) {
    report_error(context, choices, "the schedule computes `%s` inside the kernel of another value",
                 piece_name(piece));
    report_note(context, piece->definition.place, "it needs a kernel of its own: %s", reason);
    stop(context);
  }
  Change change = {0};
  change_toggle(planner, &change, piece);
  change_refresh(planner, &change);
  change_group(planner, &change, just(context, piece));
  part_cycles(planner, &change, piece);
  change_keep(planner, &change);
  record_of(planner, piece)->reason = reason;
}

// The first reduction or scan that the kernel computes for a member, and that may be stored; or NULL.
static Piece *first_to_store(const Planner *planner, const Fused *fused) {
  EACH (piece, fused->assembly->computed)
    if ((*piece)->reduces && !(*piece)->is_stored && !record_of(planner, *piece)->is_settled)
      return *piece;
  return NULL;
}

// Each does what those before it do.
typedef enum { MEND_SCANS, MEND_REPEATS, MEND_FITS } Mending;

// Returns whether it stored anything for the sake of this piece or its kernel.
static bool mend_piece(Planner *planner, Piece *piece, Mending mending, Place choices) {
  const Record *record = record_of(planner, piece);
  Fused *home = record->home;
  if (home && home->assembly->misfit)
    store_by_force(planner, home->assembly->misfit, "its scan does not run along an index of its reader",
                   choices);
  else if (mending >= MEND_REPEATS && piece->is_fragile && record->evaluations > 1)
    store_by_force(planner, piece, SAME_BITS_REASON, choices);
  else if (mending == MEND_FITS && home && first_to_store(planner, home) && !fused_fits(planner, home))
    store_by_force(planner, first_to_store(planner, home),
                   "no schedule fits one kernel for it and its readers", choices);
  else
    return false;
  return true;
}

// A value that is stored for one reason changes its readers' kernels, and may give them another.
static void mend_plan(Planner *planner, Mending mending, Place choices) {
  Pieces pieces = planner->graph->pieces;
  for (bool stores = true; stores;) {
    stores = false;
    for (int at = pieces.count - 1; at >= 0; at--)
      while (mend_piece(planner, pieces.items[at], mending, choices))
        stores = true;
  }
}

static Grouping order_kernels(Planner *planner, Place choices) {
  Grouping kernels = kernels_in_order(planner);
  if (!kernels.items)
    fail(planner->context, choices,
         "the schedule's kernels cannot be launched in any order: each of two reads what the other stores");
  return kernels;
}

// The values that this plan does not store, but that a schedule would if it were silent on them.
static ValueNames stored_unless_said(Planner *planner) {
  ValueNames names = {0};
  EACH (piece, planner->graph->pieces) {
    bool is_safeguard = (*piece)->is_live && (*piece)->definition.tensor->is_safeguard;
    Piece *top = (*piece)->is_stored || is_safeguard ? top_of_piece(planner, *piece) : NULL;
    if (top && !(*piece)->is_stored)
      PUSH(planner->context, names, piece_name(*piece));
    else if (top && !top->is_stored)
      PUSH(planner->context, names, piece_name(top));
  }
  return names;
}

static FusionPlan finish(Planner *planner, const FusionChoices *choices) {
  Context *context = planner->context;
  FusionPlan plan = {.choices.complete = true};
  Grouping kernels = order_kernels(planner, choices->place);
  EACH (kernel, kernels) {
    PUSH(context, plan.nests, fused_nest(planner, *kernel));
    nest_verify(context, LAST(plan.nests));
    ValueNames names = {0};
    EACH (member, (*kernel)->assembly->members) {
      if ((*member)->alias)
        PUSH(context, names, (*member)->alias);
      PUSH(context, names, piece_name(*member));
      LAST(plan.nests)->is_unlisted |= record_of(planner, *member)->is_unlisted;
    }
    PUSH(context, plan.choices.kernels, names);
  }
  plan.choices.inlined = stored_unless_said(planner);
  explain_plan(planner, &plan);
  cut_into_chunks(planner, choices, &plan);
  return plan;
}

// Marks what one member of a pinned kernel needs from another. Stored, it would have to wait for that kernel.
static void mark_between(Planner *planner, Pieces members, bool *is_between) {
  Piece **pieces = planner->graph->pieces.items;
  int first = members.items[0]->number, count = LAST(members)->number - first + 1;
  bool *follows = NEW_ARRAY(planner->context, bool, count), *leads = NEW_ARRAY(planner->context, bool, count);
  EACH (member, members)
    follows[(*member)->number - first] = leads[(*member)->number - first] = true;
  for (int at = 0; at < count; at++)
    EACH (read, pieces[first + at]->reads)
      follows[at] |= (*read)->number >= first && follows[(*read)->number - first];
  for (int at = count - 1; at >= 0; at--) {
    is_between[first + at] |= follows[at] && leads[at];
    EACH (read, pieces[first + at]->reads)
      if ((*read)->number >= first)
        leads[(*read)->number - first] |= leads[at];
  }
}

static FusionPlan make_plan(Planner *planner, const Program *program, const FusionChoices *choices) {
  Context *context = planner->context;
  PieceGraph *graph = planner->graph =
      cut_into_pieces(context, program, planner->request, pair_copies(context, program, choices));
  planner->records = NEW_ARRAY(context, Record, graph->pieces.count + 1);
  follow_choices(planner, choices);
  bool searches = !choices->complete && !request_disables(planner->request, "fusion");
  Bulk *bulks = NEW_ARRAY(context, Bulk, graph->pieces.count + 1);
  bool *is_between = NEW_ARRAY(context, bool, graph->pieces.count + 1);
  EACH (group, planner->groups)
    mark_between(planner, *group, is_between);
  EACH (piece, graph->pieces)
    if ((*piece)->is_live && !(*piece)->is_narrow_copy) {
      bool is_placed = choices->complete || record_of(planner, *piece)->is_settled;
      (*piece)->is_fragile |= (*piece)->is_loose_score && !is_placed;
      store_required(planner, *piece);
      (*piece)->is_stored |=
          searches && !is_placed && !is_between[(*piece)->number] && may_gain_by_storing(*piece);
      // A complete schedule may replay what the search found, which has looser limits.
      limit_bulk(planner, *piece, bulks, choices->complete);
    }
  start_kernels(planner, searches);
  mend_plan(planner, MEND_SCANS, choices->place);
  order_kernels(planner, choices->place);
  if (searches) {
    planner->is_drafting = true;
    improve_plan(planner);
    planner->is_drafting = false;
    improve_plan(planner);
  }
  mend_plan(planner, searches ? MEND_FITS : MEND_REPEATS, choices->place);
  return finish(planner, choices);
}

FusionPlan plan_fusion(Context *context, Program *program, const Request *request,
                       const FusionChoices *forced, CostFunction cost, void *state) {
  FusionChoices choices = forced ? *forced : (FusionChoices){0};
  Planner wary = {.context = context,
                  .request = request,
                  .cost = cost,
                  .state = state,
                  .target = target_for(context, request)};
  Planner hopeful = wary;
  hopeful.counts_on_chunks = true;
  FusionPlan plan = make_plan(&hopeful, program, &choices);
  return overflows_memory(&hopeful, &plan) ? make_plan(&wary, program, &choices) : plan;
}
