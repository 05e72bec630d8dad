#include "passes/fuse/planner.h"

#include "ir/expr/random.h"
#include "passes/normal/normal.h"

#include <math.h>
#include <string.h>

// Beyond these a nest takes too long to schedule, and is unlikely to be a good one.
enum { MAX_NODES = 400, MAX_REDUCTIONS = 10, MAX_INDICES = 24, MAX_LOOP_DEPTH = 3 };

// For each pair of nodes of a kernel that no schedule fits, so that a smaller one counts as progress.
static const double UNFIT_COST = 1e9;
// Far less than a launch takes: whether one is worth more work is for the cost function to say.
static const double DRAFT_LAUNCH_US = 0.1;
// What a kernel loses by each further contraction, which must share its tiles and registers.
static const double CROWDING = 0.1;

static bool same_pieces(Pieces a, Pieces b) {
  return a.count == b.count && memcmp(a.items, b.items, (size_t)a.count * sizeof *a.items) == 0;
}

bool still_holds(const Fused *fused) {
  EACH (piece, fused->loaded)
    if (!(*piece)->is_stored)
      return false;
  EACH (piece, fused->computed)
    if ((*piece)->is_stored && !CONTAINS(fused->members, *piece))
      return false;
  return true;
}

Fused *fused_for(Planner *planner, Pieces members) {
  Piece *first = members.items[0];
  for (Fused *known = first->candidates; known; known = known->next)
    if (same_pieces(known->members, members) && still_holds(known))
      return known;
  Fused *fused = assemble(planner->graph, members);
  fused->cost = NAN;
  fused->next = first->candidates;
  first->candidates = fused;
  if (fused->nest)
    fused->rough = rough_times(planner->graph, &planner->target, fused->nest);
  return fused;
}

Nest *fused_nest(Planner *planner, Fused *fused) {
  PieceGraph *graph = planner->graph;
  if (!fused->normal)
    fused->normal = normalise_nest(graph->context, graph->program, graph->facts, &fused->pool, fused->nest);
  return fused->normal;
}

// Whether all that it has for each of its points comes from draws.
static bool is_noise(const PieceGraph *graph, const Piece *piece, int depth) {
  Expr *value = piece->definition.value;
  bool draws = holds_draw(value);
  if (piece->reduces || depth == 0)
    return false;
  EACH (read, nodes_of_op(graph->context, value, OP_READ)) {
    if ((*read)->free.count < value->free.count)
      continue;
    if (!piece_read(graph, *read) || !is_noise(graph, piece_read(graph, *read), depth - 1))
      return false;
    draws = true;
  }
  return draws;
}

// A random mask takes about as long to make again as to load. Only one that is much smaller than the
// arguments has readers enough for each point to be worth its memory.
static bool is_large_random_mask(const PieceGraph *graph, const Piece *piece) {
  enum { LEAST_SHARING = 32, DEEPEST = 3 };
  return piece->definition.value->kind == KIND_BOOL && piece->bytes * LEAST_SHARING >= graph->layer_bytes &&
         is_noise(graph, piece, DEEPEST);
}

// Memory is worth something even where traffic is not the limit, and more as it runs out. The language
// leads one to expect that scores are not stored for the sake of their few best.
double workspace_charge(const Planner *planner, const Fused *fused) {
  double bytes = 0;
  EACH (member, fused->members) {
    double passes = !piece_is_huge(planner->graph, *member) ? 0.25 : (*member)->is_sieved ? 20 : 4;
    if ((piece_fills_memory(planner->graph, *member) && !planner->counts_on_chunks) ||
        is_large_random_mask(planner->graph, *member))
      passes = 400;
    bytes += piece_is_output(*member) ? 0 : passes * (*member)->bytes;
  }
  return bytes / planner->target.card.memory_bytes_per_us;
}

static double draft_cost(Rough rough) {
  return DRAFT_LAUNCH_US + rough.likely * (1 + CROWDING * fmax(rough.contractions - 1, 0));
}

double fused_cost(Planner *planner, Fused *fused) {
  if (isnan(fused->cost) && !planner->is_drafting)
    fused->cost = planner->cost(fused_nest(planner, fused), planner->state);
  double cost = planner->is_drafting ? draft_cost(fused->rough) : fused->cost;
  if (!isfinite(cost))
    cost = UNFIT_COST * fused->bulk.nodes * fused->bulk.nodes;
  return cost + workspace_charge(planner, fused);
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

Pieces just(Context *context, Piece *piece) {
  return pieces_with(context, (Pieces){0}, piece);
}

Pieces other_members(Context *context, const Fused *fused, const Piece *left_out) {
  Pieces others = {0};
  EACH (member, fused->members)
    if (*member != left_out && (*member)->is_stored)
      PUSH(context, others, *member);
  return others;
}

bool may_gain_by_storing(const Piece *piece) {
  bool narrows = false;
  EACH (read, piece->reads)
    narrows |= (*read)->reduces && piece->definition.tensor->declared && (*read)->bytes > piece->bytes;
  return piece->reduces || piece->is_repeated || piece->readings > 1 || narrows;
}
