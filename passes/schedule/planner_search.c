// A greedy search over plans. Each round lists the moves that might pay, and makes the best first. A move's
// gain is worked out again only when it comes to the top, which keeps the calls of the cost model few.
#include "passes/schedule/planner.h"

#include <math.h>

enum { MAX_ROUNDS = 8, BASE_ESTIMATES = 300, MERGE_PARTNERS = 6, MAX_MEMBERS = 16 };

// What it costs to break the rule that comparisons see the same bits: more than any store.
static const double REPEAT_PENALTY = 1e9;
static const double LEAST_GAIN = 0.05;
static const double PEAK_BYTES_PER_MICROSECOND = 6e6;

typedef enum {
  MOVE_STORE,        // in a kernel of its own
  MOVE_STORE_FAMILY, // with the reductions of the same shape that it is computed from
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
        can_share_kernel(planner->context, more))
      family = more;
  }
  return family;
}

static void toggle(Pieces pieces) {
  EACH (piece, pieces)
    (*piece)->is_stored = !(*piece)->is_stored;
}

// No use keeping members together once the one whose indices held all the others is gone.
static bool can_leave(Planner *planner, Piece *piece) {
  Pieces rest = {0};
  EACH (member, record_of(planner, piece)->home->assembly->members)
    if (*member != piece)
      PUSH(planner->context, rest, *member);
  return !rest.count || can_share_kernel(planner->context, rest);
}

// The pieces that the move stores or stops storing; none if it no longer applies.
static Pieces pieces_to_toggle(Planner *planner, const Move *move) {
  Pieces none = {0};
  if (move->piece->is_stored != (move->kind == MOVE_INLINE) ||
      (move->kind == MOVE_INLINE && !can_leave(planner, move->piece)))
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
  if (members.count > MAX_MEMBERS || !can_share_kernel(planner->context, members))
    return false;
  EACH (kernel, planner->kernels)
    if (*kernel != second)
      PUSH(planner->context, *next, *kernel == first ? fused_for(planner, members) : *kernel);
  return true;
}

// Leaves the pieces in `toggled` as the move has them, even if it fails.
static bool propose(Planner *planner, const Move *move, Grouping *next, Pieces *toggled) {
  grouping_survey(planner, planner->kernels);
  if (move->kind == MOVE_MERGE)
    return propose_merge(planner, move, next) && grouping_order(planner, next);
  *toggled = pieces_to_toggle(planner, move);
  if (!toggled->count)
    return false;
  toggle(*toggled);
  *next = grouping_refresh(planner, planner->kernels);
  if (move->kind != MOVE_INLINE)
    PUSH(planner->context, *next, fused_for(planner, *toggled));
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
      was_large |= (*old)->assembly->nodes >= assembly->nodes && is_too_large((*old)->assembly, 1);
    if (assembly->misfit || (is_too_large(assembly, 1) && !was_large))
      return -INFINITY;
    EACH (member, assembly->members)
      least += workspace_charge(planner, *member) + (*member)->bytes / PEAK_BYTES_PER_MICROSECOND;
  }
  int mended = grouping_repeats(planner, planner->kernels).count - grouping_repeats(planner, next).count;
  double gain = REPEAT_PENALTY * mended;
  EACH (kernel, gone)
    gain += fused_cost(planner, *kernel);
  if (gain <= least)
    return gain - least;
  for (int k = 0; k < come.count && gain > 0; k++)
    gain -= fused_cost(planner, come.items[k]);
  return gain;
}

static void judge(Planner *planner, Move *move) {
  Grouping next = {0};
  Pieces toggled = {0};
  move->gain = propose(planner, move, &next, &toggled) ? gain_of(planner, next) : -INFINITY;
  toggle(toggled);
  if (move->kind == MOVE_STORE && move->gain <= 0 && isfinite(move->gain))
    record_of(planner, move->piece)->reason = "storing it would be slower";
}

static void make(Planner *planner, const Move *move) {
  Grouping next = {0};
  Pieces toggled = {0};
  ENSURE(planner->context, propose(planner, move, &next, &toggled));
  planner->kernels = next;
  const char *reason = "storing it would be slower";
  if (move->kind != MOVE_INLINE)
    reason = move->gain > REPEAT_PENALTY / 2 && move->piece->is_fragile
                 ? "every comparison must see the same bits of it"
             : move->gain > REPEAT_PENALTY / 2
                 ? "one kernel for it and its readers would be far too slow or too large"
                 : format_string(planner->context, "that saves about %.0f us", ceil(move->gain));
  EACH (piece, toggled)
    record_of(planner, *piece)->reason = reason;
}

static bool is_free(const Planner *planner, const Piece *piece) {
  return !record_of(planner, piece)->is_settled && !piece_stands_alone(piece);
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

static bool play_round(Planner *planner) {
  Moves moves = {0};
  grouping_survey(planner, planner->kernels);
  EACH (piece, planner->graph->pieces)
    list_storage_moves(planner, *piece, &moves);
  if (!request_disables(planner->request, "reduction-fusion"))
    list_merges(planner, &moves);
  EACH (move, moves) {
    judge(planner, move);
    move->judged = 0;
  }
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

static bool all_fit(Planner *planner) {
  EACH (kernel, planner->kernels)
    if (fused_cost(planner, *kernel) >= REPEAT_PENALTY)
      return false;
  return true;
}

void improve_grouping(Planner *planner) {
  int budget = BASE_ESTIMATES + 2 * planner->graph->pieces.count;
  for (int round = 0; round < MAX_ROUNDS && play_round(planner); round++)
    if (planner->estimates > budget && all_fit(planner))
      return;
}
