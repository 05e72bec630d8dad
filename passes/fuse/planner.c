#include "passes/fuse/planner.h"

#include "passes/normal/normal.h"

#include <math.h>

// Beyond these a nest takes too long to schedule, and is unlikely to be a good one.
enum { MAX_NODES = 400, MAX_REDUCTIONS = 10, MAX_INDICES = 24, MAX_LOOP_DEPTH = 3 };

// For each pair of nodes of a kernel that no schedule fits, so that a smaller one counts as progress.
static const double UNFIT_COST = 1e9;
static const double BYTES_PER_MICROSECOND = 3e6;

static bool same_pieces(Pieces a, Pieces b) {
  bool same = a.count == b.count;
  for (int k = 0; same && k < a.count; k++)
    same = a.items[k] == b.items[k];
  return same;
}

static bool still_holds(const Assembly *assembly) {
  EACH (piece, assembly->loaded)
    if (!(*piece)->is_stored)
      return false;
  EACH (piece, assembly->computed)
    if ((*piece)->is_stored && !pieces_have(assembly->members, *piece))
      return false;
  return true;
}

static void spend_effort(Planner *planner, const Fused *fused) {
  Bulk bulk = fused->assembly->bulk;
  planner->effort += (double)bulk.nodes * (4 + bulk.reductions);
}

Fused *fused_for(Planner *planner, Pieces members) {
  Record *record = record_of(planner, members.items[0]);
  for (Fused *known = record->candidates; known; known = known->next)
    if (same_pieces(known->assembly->members, members) && still_holds(known->assembly))
      return known;
  Fused *fused = NEW(planner->context, Fused);
  *fused = (Fused){.assembly = assemble(planner->graph, members), .cost = NAN, .next = record->candidates};
  record->candidates = fused;
  spend_effort(planner, fused);
  return fused;
}

Nest *fused_nest(Planner *planner, Fused *fused) {
  PieceGraph *graph = planner->graph;
  if (!fused->nest)
    fused->nest = normalise_nest(planner->context, graph->program, graph->facts, &fused->assembly->pool,
                                 fused->assembly->nest);
  return fused->nest;
}

// Memory is worth something even where traffic is not the limit, and more as it runs out.
double workspace_charge(const Planner *planner, const Piece *piece) {
  if (piece_is_output(piece))
    return 0;
  double passes = piece_is_huge(planner->graph, piece) ? 4 : 0.25;
  if (piece_fills_memory(planner->graph, piece) && !planner->counts_on_chunks)
    passes = 400;
  return passes * piece->bytes / BYTES_PER_MICROSECOND;
}

double fused_cost(Planner *planner, Fused *fused) {
  if (!isnan(fused->cost))
    return fused->cost;
  spend_effort(planner, fused);
  NestCost cost = planner->cost(planner->context, fused_nest(planner, fused), planner->state);
  planner->labour += cost.labour;
  fused->cost = cost.us;
  if (!isfinite(fused->cost))
    fused->cost = UNFIT_COST * fused->assembly->bulk.nodes * fused->assembly->bulk.nodes;
  EACH (member, fused->assembly->members)
    fused->cost += workspace_charge(planner, *member);
  return fused->cost;
}

bool fused_fits(Planner *planner, Fused *fused) {
  return fused_cost(planner, fused) < UNFIT_COST;
}

bool is_too_large(Bulk bulk, int slack) {
  return bulk.nodes > MAX_NODES * (1 + slack) || bulk.reductions > MAX_REDUCTIONS * (1 + slack) ||
         bulk.indices > MAX_INDICES || bulk.loop_depth > MAX_LOOP_DEPTH + slack;
}

Pieces pieces_with(Context *context, Pieces pieces, Piece *piece) {
  Pieces more = {0};
  EACH (item, pieces)
    if ((*item)->number < piece->number)
      PUSH(context, more, *item);
  PUSH(context, more, piece);
  EACH (item, pieces)
    if ((*item)->number > piece->number)
      PUSH(context, more, *item);
  return more;
}

static Fused *refresh(Planner *planner, Fused *fused) {
  Pieces members = fused->assembly->members;
  bool all_stored = true;
  EACH (member, members)
    all_stored &= (*member)->is_stored;
  if (all_stored)
    return still_holds(fused->assembly) ? fused : fused_for(planner, members);
  Pieces kept = {0};
  EACH (member, members)
    if ((*member)->is_stored)
      PUSH(planner->context, kept, *member);
  return kept.count ? fused_for(planner, kept) : NULL;
}

Grouping grouping_refresh(Planner *planner, Grouping kernels) {
  Grouping fresh = {NEW_ARRAY(planner->context, Fused *, kernels.count + 1), 0, kernels.count + 1};
  EACH (kernel, kernels) {
    Fused *fused = refresh(planner, *kernel);
    if (fused)
      PUSH(planner->context, fresh, fused);
  }
  return fresh;
}

void grouping_survey(Planner *planner, Grouping kernels) {
  EACH (piece, planner->graph->pieces) {
    record_of(planner, *piece)->home = NULL;
    record_of(planner, *piece)->evaluations = 0;
  }
  EACH (kernel, kernels) {
    EACH (member, (*kernel)->assembly->members)
      record_of(planner, *member)->home = *kernel;
    EACH (piece, (*kernel)->assembly->computed)
      record_of(planner, *piece)->evaluations++;
  }
}

Pieces grouping_repeats(Planner *planner, Grouping kernels) {
  grouping_survey(planner, kernels);
  Pieces repeats = {0};
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_fragile && record_of(planner, *piece)->evaluations > 1)
      PUSH(planner->context, repeats, *piece);
  return repeats;
}

// A kernel is marked `open` while those before it are placed, and `open + 1` once it is placed itself.
static bool place_in_order(Planner *planner, Fused *fused, int open, Grouping *order) {
  if (fused->mark >= open)
    return fused->mark > open;
  fused->mark = open;
  EACH (piece, fused->assembly->loaded)
    if (!place_in_order(planner, record_of(planner, *piece)->home, open, order))
      return false;
  fused->mark = open + 1;
  PUSH(planner->context, *order, fused);
  return true;
}

bool grouping_order(Planner *planner, Grouping *kernels) {
  grouping_survey(planner, *kernels);
  int open = planner->marks + 1;
  planner->marks += 2;
  Grouping order = {NEW_ARRAY(planner->context, Fused *, kernels->count + 1), 0, kernels->count + 1};
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored && !place_in_order(planner, record_of(planner, *piece)->home, open, &order))
      return false;
  *kernels = order;
  return true;
}
