// A greedy search over plans. Each round lists the moves that might pay, and makes the best first. A move's
// gain is worked out again only when it comes to the top, which keeps the calls of the cost model few.
#include "passes/fuse/planner.h"

#include <math.h>

enum { MAX_ROUNDS = 8, MERGE_PARTNERS = 6, MAX_MEMBERS = 16 };

// What it costs to break the rule that comparisons see the same bits: more than any store.
static const double REPEAT_PENALTY = 1e9;
static const double BASE_EFFORT = 1e6;
static const double EFFORT_PER_PIECE = 250;
// Of the cost function. Ten million take about a second.
static const double ROUND_LABOUR = 5e6;
static const double ROUND_LABOUR_PER_PIECE = 1e5;
static const double ROUNDS_OF_LABOUR = 20;
// Another kernel must gain more than the model may be wrong by.
static const double DOUBT = 0.02;
static const double LEAST_GAIN = 0.05;
static const double PEAK_BYTES_PER_MICROSECOND = 6e6;

typedef enum {
  MOVE_STORE,         // in a kernel of its own
  MOVE_STORE_FAMILY,  // with the reductions of the same shape that it is computed from
  MOVE_STORE_INSTEAD, // of a stored piece that it reads
  MOVE_INLINE,
  MOVE_MERGE, // the kernels of two pieces
} MoveKind;

typedef struct {
  MoveKind kind;
  Piece *piece, *partner;
  double gain;
  int judged; // how many moves had been made when the gain was worked out, or -1
} Move;
typedef VECTOR(Move) Moves;

static Pieces family_of(Planner *planner, Piece *piece) {
  Pieces alone = pieces_with(planner->context, (Pieces){0}, piece);
  Pieces family = alone;
  EACH (inner, fused_for(planner, alone)->assembly->computed) {
    Pieces more = pieces_with(planner->context, family, *inner);
    if ((*inner)->reduces && !record_of(planner, *inner)->is_settled && more.count <= MAX_MEMBERS &&
        (*inner)->definition.indices.count == piece->definition.indices.count &&
        can_share_kernel(planner->graph, more) && !members_cross(planner->graph, more))
      family = more;
  }
  return family;
}

static void toggle(Pieces pieces) {
  EACH (piece, pieces)
    (*piece)->is_stored = !(*piece)->is_stored;
}

static bool is_free(const Planner *planner, const Piece *piece) {
  return !record_of(planner, piece)->is_settled && !piece_stands_alone(piece);
}

// The others cannot stay together without the member whose indices hold all theirs.
static bool can_leave(Planner *planner, Piece *piece) {
  Pieces rest = {0};
  EACH (member, record_of(planner, piece)->home->assembly->members)
    if (*member != piece && (*member)->is_stored)
      PUSH(planner->context, rest, *member);
  return !rest.count || can_share_kernel(planner->graph, rest);
}

// A move may leave an intermediate that only its own kernel reads, and which so need not be stored.
static void drop_unread(Planner *planner, Grouping *next, Pieces *toggled) {
  Context *context = planner->context;
  int mark = ++planner->marks;
  grouping_survey(planner, *next);
  EACH (kernel, *next)
    EACH (piece, (*kernel)->assembly->loaded)
      record_of(planner, *piece)->mark = mark;
  int before = toggled->count;
  EACH (kernel, *next)
    EACH (member, (*kernel)->assembly->members)
      if (record_of(planner, *member)->mark != mark && !piece_is_output(*member) &&
          is_free(planner, *member) && can_leave(planner, *member)) {
        (*member)->is_stored = false;
        PUSH(context, *toggled, *member);
      }
  if (toggled->count > before)
    *next = grouping_refresh(planner, *next);
}

// The pieces that the move stores or stops storing; none if it no longer applies.
static Pieces pieces_to_toggle(Planner *planner, const Move *move) {
  Pieces none = {0};
  if (move->piece->is_stored != (move->kind == MOVE_INLINE) ||
      (move->kind == MOVE_INLINE && !can_leave(planner, move->piece)))
    return none;
  if (move->kind == MOVE_STORE_INSTEAD && (!move->partner->is_stored || !can_leave(planner, move->partner)))
    return none;
  if (move->kind != MOVE_STORE_FAMILY)
    return pieces_with(planner->context, none, move->piece);
  Pieces family = family_of(planner, move->piece);
  return family.count > 1 ? family : none;
}

static bool propose_merge(Planner *planner, const Move *move, Grouping *next) {
  Fused *first = record_of(planner, move->piece)->home;
  Fused *second = record_of(planner, move->partner)->home;
  if (!first || !second || first == second)
    return false;
  Pieces members = first->assembly->members;
  EACH (member, second->assembly->members)
    members = pieces_with(planner->context, members, *member);
  if (members.count > MAX_MEMBERS || !can_share_kernel(planner->graph, members))
    return false;
  if (!planner->may_cross && members_cross(planner->graph, members)) {
    planner->has_crossings = true;
    return false;
  }
  EACH (kernel, planner->kernels)
    if (*kernel != second)
      PUSH(planner->context, *next, *kernel == first ? fused_for(planner, members) : *kernel);
  return true;
}

static bool propose_storage(Planner *planner, const Move *move, Grouping *next, Pieces *toggled) {
  Pieces pieces = pieces_to_toggle(planner, move);
  if (!pieces.count)
    return false;
  toggle(pieces);
  EACH (piece, pieces)
    PUSH(planner->context, *toggled, *piece);
  if (move->kind == MOVE_STORE_INSTEAD) {
    move->partner->is_stored = false;
    PUSH(planner->context, *toggled, move->partner);
  }
  *next = grouping_refresh(planner, planner->kernels);
  if (move->kind != MOVE_INLINE)
    PUSH(planner->context, *next, fused_for(planner, pieces));
  return true;
}

// Leaves the pieces in `toggled` as the move has them, even if it fails.
static bool propose(Planner *planner, const Move *move, Grouping *next, Pieces *toggled) {
  grouping_survey(planner, planner->kernels);
  if (move->kind == MOVE_MERGE ? !propose_merge(planner, move, next)
                               : !propose_storage(planner, move, next, toggled))
    return false;
  drop_unread(planner, next, toggled);
  return grouping_order(planner, next);
}

static Grouping only_in(Planner *planner, Grouping these, Grouping others) {
  int mark = ++planner->marks;
  EACH (kernel, others)
    (*kernel)->mark = mark;
  Grouping only = {0};
  EACH (kernel, these)
    if ((*kernel)->mark != mark)
      PUSH(planner->context, only, *kernel);
  return only;
}

// Gives up as soon as the new kernels cost more than the old, so a loss is only a lower bound.
static double gain_of(Planner *planner, Grouping next) {
  Grouping gone = only_in(planner, planner->kernels, next);
  Grouping come = only_in(planner, next, planner->kernels);
  double least = 0;
  EACH (kernel, come) {
    Assembly *assembly = (*kernel)->assembly;
    bool was_large = false;
    EACH (old, gone)
      was_large |=
          (*old)->assembly->bulk.nodes >= assembly->bulk.nodes && is_too_large((*old)->assembly->bulk, 1);
    if (assembly->misfit || (is_too_large(assembly->bulk, 1) && !was_large))
      return -INFINITY;
    EACH (member, assembly->members)
      least += workspace_charge(planner, *member) + (*member)->bytes / PEAK_BYTES_PER_MICROSECOND;
  }
  int mended = grouping_repeats(planner, planner->kernels).count - grouping_repeats(planner, next).count;
  double gain = REPEAT_PENALTY * mended;
  double trust = next.count > planner->kernels.count ? 1 - DOUBT : 1;
  EACH (kernel, gone)
    gain += trust * fused_cost(planner, *kernel);
  if (gain <= least)
    return gain - least;
  for (int k = 0; k < come.count && gain > 0; k++)
    gain -= fused_cost(planner, come.items[k]);
  return gain;
}

static double round_labour(const Planner *planner) {
  return ROUND_LABOUR + ROUND_LABOUR_PER_PIECE * planner->graph->pieces.count;
}

// Past its budget, the search only mends the kernels for which it knows that no schedule fits.
static bool can_afford(Planner *planner, const Move *move) {
  if (planner->effort < BASE_EFFORT + EFFORT_PER_PIECE * planner->graph->pieces.count &&
      planner->labour < ROUNDS_OF_LABOUR * round_labour(planner))
    return true;
  EACH (kernel, planner->kernels)
    if (move->kind == MOVE_STORE && pieces_have((*kernel)->assembly->computed, move->piece) &&
        !fused_fits(planner, *kernel))
      return true;
  return false;
}

static void judge(Planner *planner, Move *move) {
  Grouping next = {0};
  Pieces toggled = {0};
  move->gain = can_afford(planner, move) && propose(planner, move, &next, &toggled) ? gain_of(planner, next)
                                                                                    : -INFINITY;
  toggle(toggled);
  if (move->kind == MOVE_STORE && move->gain <= 0 && isfinite(move->gain))
    record_of(planner, move->piece)->reason = "storing it would be slower";
}

static const char *reason_to_store(Context *context, const Move *move) {
  if (move->gain < REPEAT_PENALTY / 2)
    return format_string(context, "that saves about %.0f us", ceil(move->gain));
  return move->piece->is_fragile ? SAME_BITS_REASON
                                 : "one kernel for it and its readers would be far too slow or too large";
}

static void make(Planner *planner, const Move *move) {
  Grouping next = {0};
  Pieces toggled = {0};
  ENSURE(planner->context, propose(planner, move, &next, &toggled));
  planner->kernels = next;
  EACH (piece, toggled)
    record_of(planner, *piece)->reason =
        (*piece)->is_stored ? reason_to_store(planner->context, move) : "storing it would be slower";
}

static void list_storage_moves(Planner *planner, Piece *piece, Moves *moves) {
  int evaluations = record_of(planner, piece)->evaluations;
  if (!is_free(planner, piece) || piece_is_output(piece) || !evaluations)
    return;
  if (piece->is_stored) {
    PUSH(planner->context, *moves, (Move){MOVE_INLINE, piece, .judged = -1});
  } else if (piece->reduces || piece->is_repeated || evaluations > 1) {
    PUSH(planner->context, *moves, (Move){MOVE_STORE, piece, .judged = -1});
    if (piece->reduces)
      PUSH(planner->context, *moves, (Move){MOVE_STORE_FAMILY, piece, .judged = -1});
    EACH (read, piece->reads)
      if ((*read)->is_stored && is_free(planner, *read) && !piece_is_output(*read) &&
          (*read)->bytes >= piece->bytes)
        PUSH(planner->context, *moves, (Move){MOVE_STORE_INSTEAD, piece, *read, .judged = -1});
  }
}

// The tensors that a kernel reads or writes, as a set.
static void gather_tensors(Context *context, const Fused *fused, Table *set, Tensors *list) {
  Exprs nodes = nest_nodes(context, fused->assembly->nest);
  EACH (member, fused->assembly->members) {
    PUSH(context, *list, (*member)->definition.tensor);
    table_set(context, set, LAST(*list), set);
  }
  EACH (node, nodes)
    if ((*node)->op == OP_READ && !table_get(set, (*node)->tensor)) {
      PUSH(context, *list, (*node)->tensor);
      table_set(context, set, LAST(*list), set);
    }
}

// Only kernels that touch the same data have anything to share.
static void list_merges(Planner *planner, Moves *moves) {
  Context *context = planner->context;
  Grouping kernels = planner->kernels;
  Table *sets = NEW_ARRAY(context, Table, kernels.count);
  for (int b = 0; b < kernels.count; b++) {
    Tensors tensors = {0};
    gather_tensors(context, kernels.items[b], &sets[b], &tensors);
    Piece *second = kernels.items[b]->assembly->members.items[0];
    int partners = 0;
    for (int a = b - 1; a >= 0 && partners < MERGE_PARTNERS && is_free(planner, second); a--) {
      Piece *first = kernels.items[a]->assembly->members.items[0];
      bool shares = false;
      EACH (tensor, tensors)
        shares |= table_get(&sets[a], *tensor) != NULL;
      if (shares && is_free(planner, first)) {
        PUSH(context, *moves, (Move){MOVE_MERGE, first, second, .judged = -1});
        partners++;
      }
    }
  }
}

static Move *best_move(Moves moves) {
  Move *best = NULL;
  EACH (move, moves)
    if (move->gain > LEAST_GAIN && (!best || move->gain > best->gain))
      best = move;
  return best;
}

// Kernels that compute much again are slow to cost, and one store can shrink them all. So a round that grows
// long stops at the moves judged so far, if any gains.
static void judge_while_cheap(Planner *planner, Moves moves) {
  double limit = planner->labour + round_labour(planner);
  bool any_gains = false;
  for (int i = 0; i < moves.count && !(any_gains && planner->labour > limit); i++) {
    judge(planner, &moves.items[i]);
    moves.items[i].judged = 0;
    any_gains |= moves.items[i].gain > LEAST_GAIN;
  }
}

static bool play_round(Planner *planner) {
  Moves moves = {0};
  grouping_survey(planner, planner->kernels);
  EACH (piece, planner->graph->pieces)
    list_storage_moves(planner, *piece, &moves);
  if (!request_disables(planner->request, "reduction-fusion"))
    list_merges(planner, &moves);
  judge_while_cheap(planner, moves);
  int made = 0;
  for (Move *move = best_move(moves); move; move = best_move(moves)) {
    if (move->judged == made) {
      make(planner, move);
      move->gain = 0;
      made++;
    } else {
      judge(planner, move);
      move->judged = made;
    }
  }
  return made > 0;
}

static void play_rounds(Planner *planner) {
  int round = 0;
  while (round < MAX_ROUNDS && play_round(planner))
    round++;
}

// Two kernels that cross gain much by merging while both are slow, but are then stuck with tiles that suit
// neither. So they merge last, when no store could do better.
void improve_grouping(Planner *planner) {
  play_rounds(planner);
  planner->may_cross = true;
  if (planner->has_crossings)
    play_rounds(planner);
}
