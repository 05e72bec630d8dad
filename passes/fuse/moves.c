// A greedy search over plans. Each round lists the moves around the kernels that the last one changed, and
// makes the best first. A move is judged by the kernels that it changes, so equal layers get equal plans.
#include "passes/fuse/updates.h"

#include <math.h>

enum { MAX_ROUNDS = 12, MERGE_PARTNERS = 6, MAX_MEMBERS = 16 };

// What it costs to break the rule that comparisons see the same bits: more than any store.
static const double REPEAT_PENALTY = 1e9;
// Another kernel must gain more than the model may be wrong by. So must each of many that grow together, or
// the steps of a long chain would all come to differ, for little gain and at a great cost in compiling.
static const double DOUBT = 0.02, LEAST_TRUST = 0.8;
static const double LEAST_GAIN = 0.05;
// How far the likely times of two plans may be off, beside each other.
static const double MOST_GROWTH = 2, MOST_GROWTH_WITH_DOTS = 1.4, SLIGHT_US = 0.25;

typedef enum {
  MOVE_STORE,         // in a kernel of its own
  MOVE_STORE_FAMILY,  // with the reductions of the same shape that it is computed from
  MOVE_STORE_INSTEAD, // of a stored piece that it alone reads; or, with its family, of a huge one
  MOVE_STORE_BESIDE,  // by the kernel of another piece
  MOVE_INLINE,
  MOVE_MERGE, // the kernels of two pieces
} MoveKind;

// Those that gain wait in a skew heap.
typedef struct Move Move;
struct Move {
  MoveKind kind;
  Piece *piece, *partner;
  float gain; // rounded, so that equal moves tie
  Move *left, *right;
};

static Move *heap_join(Move *a, Move *b) {
  if (!a || !b)
    return a ? a : b;
  if (b->gain > a->gain || (b->gain == a->gain && b->piece->number < a->piece->number))
    return heap_join(b, a);
  Move *joined = heap_join(a->right, b);
  a->right = a->left;
  a->left = joined;
  return a;
}

static Pieces family_of(Planner *planner, Piece *piece) {
  Pieces family = just(planner->context, piece);
  EACH (inner, fused_for(planner, family)->computed) {
    Pieces more = pieces_with(planner->context, family, *inner);
    if ((*inner)->reduces && !(*inner)->is_settled && more.count <= MAX_MEMBERS &&
        (*inner)->definition.indices.count == piece->definition.indices.count &&
        can_share_kernel(planner->graph, more, false))
      family = more;
  }
  return family;
}

// The others cannot stay together without the member whose indices hold all theirs.
static bool can_inline(Planner *planner, Piece *piece) {
  if (!piece->is_stored || piece_is_output(piece) || !is_free(piece) || piece_needs_memory(piece) ||
      piece->definition.tensor->is_kept)
    return false;
  // The rough count does not see that the sort would be done twice, and no one move joins the two again.
  if (piece->shares_sort && planner->is_drafting)
    return false;
  Pieces rest = other_members(planner->context, piece->home, piece);
  return !rest.count || can_share_kernel(planner->graph, rest, true);
}

// A move may leave an intermediate that only its own kernel reads, and which so need not be stored.
static void drop_unread(Planner *planner, Change *change) {
  int before = change->toggled.count;
  EACH (kernel, change->gone)
    EACH (piece, (*kernel)->loaded)
      if ((*piece)->users.count == 1 && can_inline(planner, *piece))
        change_toggle(planner, change, *piece);
  if (change->toggled.count > before)
    change_refresh(planner, change);
}

// The members of the kernel beside these, but for `left_out`.
static Pieces with_members(Planner *planner, Pieces pieces, const Fused *fused, const Piece *left_out) {
  EACH (member, fused->members)
    pieces = *member == left_out ? pieces : pieces_with(planner->context, pieces, *member);
  return pieces;
}

// The members of the kernel that the move makes; none if it does not apply.
static Pieces members_for(Planner *planner, const Move *move) {
  Piece *piece = move->piece, *partner = move->partner;
  Pieces members = {0}, alone = just(planner->context, piece);
  if (move->kind == MOVE_STORE && !piece->is_stored)
    return alone;
  if (move->kind == MOVE_STORE_INSTEAD && !piece->is_stored && can_inline(planner, partner)) {
    members = partner->readings > 1 ? family_of(planner, piece) : alone;
    members = with_members(planner, members, partner->home, partner);
    return can_share_kernel(planner->graph, members, true) ? members : alone;
  }
  if (move->kind == MOVE_STORE_FAMILY && !piece->is_stored)
    members = family_of(planner, piece);
  if (move->kind == MOVE_STORE_BESIDE && !piece->is_stored && partner->home)
    members = with_members(planner, alone, partner->home, NULL);
  if (move->kind == MOVE_MERGE && piece->home && partner->home && piece->home != partner->home)
    members = with_members(planner, piece->home->members, partner->home, NULL);
  bool may_share = members.count > 1 && members.count <= MAX_MEMBERS;
  return may_share && can_share_kernel(planner->graph, members, planner->may_cross) ? members : (Pieces){0};
}

// The change is to be kept or undone even if this fails.
static bool propose(Planner *planner, const Move *move, Change *change) {
  Pieces members = members_for(planner, move);
  if (move->kind == MOVE_INLINE ? !can_inline(planner, move->piece) : !members.count)
    return false;
  EACH (member, members)
    if (!(*member)->is_stored)
      change_toggle(planner, change, *member);
  if (move->kind == MOVE_INLINE || move->kind == MOVE_STORE_INSTEAD)
    change_toggle(planner, change, move->partner ? move->partner : move->piece);
  change_refresh(planner, change);
  if (members.count && waits_for_itself(planner, change_group(planner, change, members)))
    return false;
  change_absorb_copies(planner, change);
  drop_unread(planner, change);
  return !find_circle(planner).count;
}

static bool is_allowed(const Planner *planner, const Change *change) {
  int slack = !planner->is_drafting;
  EACH (kernel, change->come) {
    bool was_large = false;
    EACH (old, change->gone)
      was_large |= (*old)->bulk.nodes >= (*kernel)->bulk.nodes && is_too_large((*old)->bulk, slack);
    if ((*kernel)->misfit || (*kernel)->clashes || (is_too_large((*kernel)->bulk, slack) && !was_large))
      return false;
  }
  return true;
}

// Whether it adds more multiply-adds than it saves traffic, or fuses at the price of much more work. A launch
// less is no reason for either, unless it is one for each step of a loop.
static bool is_wasteful(const Planner *planner, const Change *change) {
  Rough sums[2] = {0};
  for (int is_new = 0; is_new < 2; is_new++)
    EACH (kernel, *(is_new ? &change->come : &change->gone)) {
      double charge = workspace_charge(planner, *kernel) + (*kernel)->rough.launches;
      sums[is_new].dots += (*kernel)->rough.dots;
      sums[is_new].memory += (*kernel)->rough.memory + charge;
      sums[is_new].likely += (*kernel)->rough.likely + charge;
    }
  if (sums[1].dots - sums[0].dots > fmax(sums[0].memory - sums[1].memory, 0) + LEAST_GAIN)
    return true;
  // Plain reductions that cross share their points in a way that the count does not see.
  double growth = sums[1].dots ? MOST_GROWTH_WITH_DOTS : planner->may_cross ? INFINITY : MOST_GROWTH;
  return change->come.count <= change->gone.count && sums[1].likely - SLIGHT_US > growth * sums[0].likely;
}

static double least_cost(Planner *planner, Fused *fused) {
  return isnan(fused->cost) ? fused->rough.least + workspace_charge(planner, fused)
                            : fused_cost(planner, fused);
}

// The share of the old kernels' cost that the new ones must beat.
static double trust_in(const Move *move, const Change *change) {
  if (change->come.count > change->gone.count)
    return 1 - DOUBT;
  bool spares_kernel = move->kind == MOVE_INLINE && change->come.count < change->gone.count;
  return fmax(1 + DOUBT * (spares_kernel - fmax(change->come.count - 2, 0)), LEAST_TRUST);
}

// Gives up as soon as the new kernels must cost more than the old, so a loss is only a lower bound.
static double gain_of(Planner *planner, const Move *move, const Change *change, int mended) {
  if (mended < 0)
    return -REPEAT_PENALTY;
  double gain = REPEAT_PENALTY * mended;
  double trust = trust_in(move, change);
  bool all_fit = true;
  EACH (kernel, change->gone) {
    gain += trust * fused_cost(planner, *kernel);
    all_fit &= fused_fits(planner, *kernel);
  }
  if (!is_allowed(planner, change) || (all_fit && !mended && is_wasteful(planner, change)))
    return -INFINITY;
  EACH (kernel, change->come)
    gain -= least_cost(planner, *kernel);
  for (int k = 0; k < change->come.count && gain > 0; k++) {
    gain += least_cost(planner, change->come.items[k]);
    gain -= fused_cost(planner, change->come.items[k]);
  }
  return gain;
}

// `gain` is that of its being stored or not, as it now is.
static void give_reason(Planner *planner, Piece *piece, double gain) {
  if (!piece->is_stored)
    piece->reason = "storing it would be slower";
  else if (isinf(gain))
    piece->reason = "its readers' kernels would repeat too much work, or be too large";
  else if (gain > REPEAT_PENALTY / 2)
    piece->reason =
        piece->is_fragile ? SAME_BITS_REASON : "no schedule fits one kernel for it and its readers";
  else if (gain < 1)
    piece->reason = "computing it where it is read would be no faster";
  else
    piece->reason = format_string(planner->context, "that saves %.0f us or more", floor(gain));
}

// Makes the move if it gains at least `needed`, or else returns it if it gains at all.
static Move *try_move(Planner *planner, Move *move, float needed) {
  Change change = {0};
  int repeats = planner->repeats;
  bool applies = propose(planner, move, &change);
  move->gain = applies ? (float)gain_of(planner, move, &change, repeats - planner->repeats) : -INFINITY;
  move->left = move->right = NULL;
  if (move->gain > LEAST_GAIN && move->gain >= needed) {
    change_keep(planner, &change);
    EACH (piece, change.toggled)
      give_reason(planner, *piece, move->gain);
    return NULL;
  }
  change_undo(planner, &change);
  if (move->gain > LEAST_GAIN)
    return move;
  if (applies && (move->kind == MOVE_INLINE || move->kind == MOVE_STORE))
    give_reason(planner, move->piece, -move->gain);
  return NULL;
}

static void offer(Planner *planner, Move **heap, MoveKind kind, Piece *piece, Piece *partner) {
  Move *move = NEW(planner->context, Move);
  *move = (Move){kind, piece, .partner = partner};
  *heap = heap_join(*heap, try_move(planner, move, INFINITY));
}

static void offer_storage(Planner *planner, Move **heap, Piece *piece) {
  if (piece->is_stored)
    offer(planner, heap, MOVE_INLINE, piece, NULL);
  if (piece->is_stored || planner->is_drafting || !is_free(piece) || !piece->evaluations)
    return;
  bool may_gain =
      may_gain_by_storing(piece) || piece->is_narrow_copy || piece->evaluations > 1 || piece->reads_replaced;
  if (may_gain)
    offer(planner, heap, MOVE_STORE, piece, NULL);
  if (piece->reduces)
    offer(planner, heap, MOVE_STORE_FAMILY, piece, NULL);
  EACH (read, piece->reads)
    if ((*read)->readings > 1 ? piece->reduces && piece_is_huge(planner->graph, *read)
                              : (*read)->bytes > piece->bytes || (may_gain && (*read)->bytes == piece->bytes))
      offer(planner, heap, MOVE_STORE_INSTEAD, piece, *read);
}

// The latest few of the earlier kernels that touch the same data, by their first members. `touchers` has a
// list of those for each tensor, and gains this kernel.
static Pieces merge_partners(Planner *planner, const Fused *fused, Table *touchers) {
  Context *context = planner->context;
  Piece *own = fused->members.items[0];
  Pieces partners = {0};
  EACH (access, fused->accesses) {
    Pieces *others = TABLE_RECORD(context, touchers, (*access)->tensor, Pieces);
    if (others->count && LAST(*others) == own)
      continue;
    for (int k = (int)larger(others->count - MERGE_PARTNERS, 0); k < others->count; k++)
      partners = pieces_with(context, partners, others->items[k]);
    PUSH(context, *others, own);
  }
  int skipped = (int)larger(partners.count - MERGE_PARTNERS, 0);
  return skipped ? (Pieces){partners.items + skipped, MERGE_PARTNERS, MERGE_PARTNERS} : partners;
}

// A test of inputs alone is only a wait for memory, which a small first kernel may hide behind its own.
static void offer_early_tests(Planner *planner, Move **heap, const Fused *fused, Piece *earliest) {
  EACH (piece, fused->computed)
    if ((*piece)->reduces && (*piece)->definition.value->kind == KIND_BOOL && !(*piece)->reads.count &&
        is_free(*piece))
      offer(planner, heap, MOVE_STORE_BESIDE, *piece, earliest);
}

static void offer_merges(Planner *planner, Move **heap, int since) {
  Table touchers = {0};
  Piece *earliest = NULL;
  EACH (kernel, kernels_in_order(planner)) {
    Piece *second = (*kernel)->members.items[0];
    bool may_merge = is_free(second) || (!second->is_settled && may_have_company(second));
    Pieces partners = may_merge ? merge_partners(planner, *kernel, &touchers) : (Pieces){0};
    // A check that updates wait for costs little but its launch, so it gains beside any work.
    if (earliest && second->precedes_updates)
      partners = pieces_with(planner->context, partners, earliest);
    if (earliest && second->changed >= since)
      offer_early_tests(planner, heap, *kernel, earliest);
    earliest = earliest || !is_free(second) ? earliest : second;
    EACH (first, partners)
      if ((*first)->changed >= since || second->changed >= since)
        offer(planner, heap, MOVE_MERGE, *first, second);
  }
}

// A move's gain is worked out again when it comes to the top.
static void play_rounds(Planner *planner, int storage_since, int merges_since) {
  for (int round = 0; round < MAX_ROUNDS; round++) {
    Move *heap = NULL;
    EACH (piece, planner->graph->pieces)
      if ((*piece)->changed >= storage_since)
        offer_storage(planner, &heap, *piece);
    if (!planner->is_drafting && !request_disables(planner->request, "reduction-fusion"))
      offer_merges(planner, &heap, merges_since);
    storage_since = merges_since = ++planner->round;
    if (!heap)
      return;
    while (heap) {
      Move *best = heap;
      heap = heap_join(best->left, best->right);
      heap = heap_join(heap, try_move(planner, best, best->gain));
    }
  }
}

// Two kernels that cross gain much by merging while both are slow, but are then stuck with tiles that suit
// neither. So they merge last, when no store could do better.
void improve_plan(Planner *planner) {
  planner->may_cross = false;
  play_rounds(planner, 0, 0);
  planner->may_cross = true;
  play_rounds(planner, planner->round, 0);
}
