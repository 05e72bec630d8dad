// Starts from the plan that stores only what must be stored, and lets the search improve it.
#include "passes/fuse/planner.h"

// A piece with fewer nodes than this does not make a nest smaller by being stored.
enum { FEW_NODES = 16 };
// With more pieces than this the search may not get to them all.
enum { MANY_PIECES = 64 };

static void store(Planner *planner, Piece *piece, const char *reason) {
  piece->is_stored = true;
  if (!record_of(planner, piece)->reason)
    record_of(planner, piece)->reason = reason;
}

static Pieces just(Context *context, Piece *piece) {
  return pieces_with(context, (Pieces){0}, piece);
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
    Piece *read = (*node)->op == OP_READ ? table_get(&planner->graph->by_tensor, (*node)->tensor) : NULL;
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

// In a long program, start from what is nearly always right: a dear operand of a contraction is stored.
static void store_by_habit(Planner *planner, Piece *piece, Bulk bulk) {
  if (planner->graph->pieces.count > MANY_PIECES && piece->is_operand && bulk.reductions &&
      !piece_is_huge(planner->graph, piece) && !record_of(planner, piece)->is_settled)
    store(planner, piece, "a contraction reads it many times");
}

static void start_kernels(Planner *planner) {
  Context *context = planner->context;
  Table grouped = {0};
  EACH (group, planner->groups) {
    PUSH(context, planner->kernels, fused_for(planner, *group));
    EACH (member, *group)
      table_set(context, &grouped, *member, *member);
  }
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored && !table_get(&grouped, *piece))
      PUSH(context, planner->kernels, fused_for(planner, just(context, *piece)));
}

static bool reads_from(const Fused *reader, const Fused *writer) {
  EACH (member, writer->assembly->members)
    if (pieces_have(reader->assembly->loaded, *member))
      return true;
  return false;
}

// A kernel that both feeds the new one and reads it can go neither first nor last, so its members part.
static void add_kernel(Planner *planner, Fused *added) {
  Context *context = planner->context;
  Grouping kernels = {0};
  EACH (kernel, planner->kernels) {
    Pieces members = (*kernel)->assembly->members;
    if (reads_from(added, *kernel) && reads_from(*kernel, added) &&
        !record_of(planner, members.items[0])->is_settled)
      EACH (member, members)
        PUSH(context, kernels, fused_for(planner, just(context, *member)));
    else
      PUSH(context, kernels, *kernel);
  }
  PUSH(context, kernels, added);
  planner->kernels = kernels;
}

static void store_by_force(Planner *planner, Piece *piece, const char *reason, Place choices) {
  Context *context = planner->context;
  if (piece->is_stored || record_of(planner, piece)->is_settled) {
    report_error(context, choices, "the schedule computes `%s` inside the kernel of another value",
                 piece_name(piece));
    report_note(context, piece->definition.place, "it needs a kernel of its own: %s", reason);
    stop(context);
  }
  piece->is_stored = true;
  record_of(planner, piece)->reason = reason;
  planner->kernels = grouping_refresh(planner, planner->kernels);
  add_kernel(planner, fused_for(planner, just(context, piece)));
}

static void store_misfits(Planner *planner, Place choices) {
  for (int k = 0; k < planner->kernels.count; k++)
    while (planner->kernels.items[k]->assembly->misfit)
      store_by_force(planner, planner->kernels.items[k]->assembly->misfit,
                     "its scan does not run along an index of its reader", choices);
}

// Returns whether there were any.
static bool store_repeats(Planner *planner, Place choices) {
  bool stored = false;
  for (Pieces repeats; (repeats = grouping_repeats(planner, planner->kernels)).count; stored = true) {
    store_by_force(planner, LAST(repeats), SAME_BITS_REASON, choices);
    store_misfits(planner, choices);
  }
  return stored;
}

// The first reduction or scan that the kernel computes for a member, and that may be stored; or NULL.
static Piece *first_to_store(const Planner *planner, const Fused *fused) {
  EACH (piece, fused->assembly->computed)
    if ((*piece)->reduces && !(*piece)->is_stored && !record_of(planner, *piece)->is_settled)
      return *piece;
  return NULL;
}

// The search moves one piece at a time, so it can leave a kernel that only several stores would make fit.
static void store_until_all_fit(Planner *planner, Place choices) {
  for (int k = 0; k < planner->kernels.count; k++) {
    Piece *piece = first_to_store(planner, planner->kernels.items[k]);
    if (!piece || fused_fits(planner, planner->kernels.items[k]))
      continue;
    store_by_force(planner, piece, "no schedule fits one kernel for it and its readers", choices);
    store_misfits(planner, choices);
    k = -1;
  }
}

static void order_kernels(Planner *planner, Place choices) {
  if (!grouping_order(planner, &planner->kernels))
    fail(planner->context, choices,
         "the schedule's kernels cannot be launched in any order: each of two reads what the other stores");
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
  EACH (kernel, planner->kernels) {
    PUSH(context, plan.nests, fused_nest(planner, *kernel));
    nest_verify(context, LAST(plan.nests));
    ValueNames names = {0};
    EACH (member, (*kernel)->assembly->members) {
      PUSH(context, names, piece_name(*member));
      LAST(plan.nests)->is_unlisted |= record_of(planner, *member)->is_unlisted;
    }
    PUSH(context, plan.choices.kernels, names);
  }
  plan.choices.inlined = stored_unless_said(planner);
  explain_grouping(planner, &plan);
  cut_into_chunks(planner, choices, &plan);
  return plan;
}

static FusionPlan make_plan(Planner *planner, const Program *program, const FusionChoices *choices) {
  Context *context = planner->context;
  PieceGraph *graph = planner->graph = cut_into_pieces(context, program, planner->request);
  planner->records = NEW_ARRAY(context, Record, graph->pieces.count + 1);
  follow_choices(planner, choices);
  Bulk *bulks = NEW_ARRAY(context, Bulk, graph->pieces.count + 1);
  EACH (piece, graph->pieces)
    if ((*piece)->is_live) {
      bool is_placed = choices->complete || record_of(planner, *piece)->is_settled;
      (*piece)->is_fragile |= (*piece)->is_loose_score && !is_placed;
      store_required(planner, *piece);
      // A complete schedule may replay what the search found, which has looser limits.
      limit_bulk(planner, *piece, bulks, choices->complete);
      if (!choices->complete)
        store_by_habit(planner, *piece, bulks[(*piece)->number]);
    }
  start_kernels(planner);
  store_misfits(planner, choices->place);
  order_kernels(planner, choices->place);
  bool searches = !choices->complete && !request_disables(planner->request, "fusion");
  if (searches)
    improve_grouping(planner);
  // A value that is stored for one reason changes its readers' kernels, and may give them the other.
  do {
    if (searches)
      store_until_all_fit(planner, choices->place);
  } while (store_repeats(planner, choices->place));
  order_kernels(planner, choices->place);
  return finish(planner, choices);
}

FusionPlan plan_fusion(Context *context, Program *program, const Request *request,
                       const FusionChoices *forced, CostFunction cost, void *state) {
  FusionChoices choices = forced ? *forced : (FusionChoices){0};
  Planner wary = {.context = context, .request = request, .cost = cost, .state = state}, hopeful = wary;
  hopeful.counts_on_chunks = true;
  FusionPlan plan = make_plan(&hopeful, program, &choices);
  return overflows_memory(&hopeful, &plan) ? make_plan(&wary, program, &choices) : plan;
}
