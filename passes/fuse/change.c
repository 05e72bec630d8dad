// Changes a plan in place, at a cost that depends on the kernels that change and not on the others.
#include "passes/fuse/planner.h"

#include "passes/normal/terms.h"

// Returns whether it was there.
static bool grouping_remove(Grouping *kernels, const Fused *fused) {
  EACH (kernel, *kernels)
    if (*kernel == fused) {
      *kernel = kernels->items[--kernels->count];
      return true;
    }
  return false;
}

static void count_user(Planner *planner, Piece *piece, Fused *fused, int step) {
  grouping_remove(&piece->users, fused);
  if (step > 0)
    PUSH(planner->context, piece->users, fused);
}

// The step is 1 for a kernel that joins the plan, and -1 for one that leaves.
static void count_kernel(Planner *planner, Fused *fused, int step) {
  EACH (member, fused->members)
    (*member)->home = step > 0 ? fused : NULL;
  EACH (piece, fused->loaded)
    count_user(planner, *piece, fused, step);
  EACH (piece, fused->replacers) {
    grouping_remove(&(*piece)->earlier, fused);
    if (step > 0)
      PUSH(planner->context, (*piece)->earlier, fused);
  }
  EACH (piece, fused->computed) {
    (*piece)->evaluations += step;
    planner->repeats += (*piece)->is_fragile && (*piece)->evaluations == (step > 0 ? 2 : 1) ? step : 0;
    count_user(planner, *piece, fused, step);
  }
}

static void remove_kernel(Planner *planner, Change *change, Fused *fused) {
  count_kernel(planner, fused, -1);
  if (!grouping_remove(&change->come, fused))
    PUSH(planner->context, change->gone, fused);
}

void change_toggle(Planner *planner, Change *change, Piece *piece) {
  piece->is_stored = !piece->is_stored;
  PUSH(planner->context, change->toggled, piece);
}

Fused *change_group(Planner *planner, Change *change, Pieces members) {
  EACH (member, members)
    if ((*member)->home)
      remove_kernel(planner, change, (*member)->home);
  Fused *fused = fused_for(planner, members);
  count_kernel(planner, fused, 1);
  if (!grouping_remove(&change->gone, fused))
    PUSH(planner->context, change->come, fused);
  return fused;
}

static void refresh(Planner *planner, Change *change, Fused *fused) {
  Pieces kept = other_members(planner->context, fused, NULL);
  remove_kernel(planner, change, fused);
  if (kept.count)
    change_group(planner, change, kept);
}

void change_refresh(Planner *planner, Change *change) {
  EACH (piece, change->toggled) {
    if ((*piece)->home && !(*piece)->is_stored)
      refresh(planner, change, (*piece)->home);
    for (int k = (*piece)->users.count - 1; k >= 0; k--)
      if (!still_holds((*piece)->users.items[k]))
        refresh(planner, change, (*piece)->users.items[k]);
  }
}

// The piece that the kernel does nothing but copy or convert, or NULL.
static Piece *copied_piece(const Planner *planner, const Fused *fused) {
  if (fused->members.count > 1 || !fused->nest || piece_stands_alone(fused->members.items[0]))
    return NULL;
  const Write *write = fused->nest->writes.items;
  const Expr *e = write->value;
  while (e->op == OP_CAST || e->op == OP_TO_FLOAT || e->op == OP_TO_INTEGER)
    e = e->operands[0];
  return same_exprs(expr_operands(e), write->subscripts) ? piece_read(planner->graph, e) : NULL;
}

void change_absorb_copies(Planner *planner, Change *change) {
  for (int k = change->come.count - 1; k >= 0; k--) {
    const Fused *copy = change->come.items[k];
    Piece *source = copied_piece(planner, copy), *member = copy->members.items[0];
    if (!source || !is_free(source) || !is_free(member) || member->memory || member->precedes_updates)
      continue;
    Pieces members = pieces_with(planner->context, source->home->members, member);
    if (can_share_kernel(planner->graph, members, true)) {
      change_group(planner, change, members);
      k = (int)smaller(k + 1, change->come.count);
    }
  }
}

void change_undo(Planner *planner, const Change *change) {
  EACH (kernel, change->come)
    count_kernel(planner, *kernel, -1);
  EACH (kernel, change->gone)
    count_kernel(planner, *kernel, 1);
  EACH (piece, change->toggled)
    (*piece)->is_stored = !(*piece)->is_stored;
}

static void raise_horizon(const Fused *fused, int horizon) {
  EACH (member, fused->members)
    if ((*member)->horizon < horizon) {
      (*member)->horizon = horizon;
      EACH (user, (*member)->users)
        raise_horizon(*user, horizon);
    }
}

void change_keep(Planner *planner, const Change *change) {
  for (int k = change->come.count - 1; k >= 0; k--) {
    const Fused *fused = change->come.items[k];
    int horizon = LAST(fused->members)->number;
    for (int loads = 0; loads < 2; loads++)
      EACH (piece, *(loads ? &fused->loaded : &fused->computed)) {
        horizon = (int)larger(horizon, (*piece)->is_stored ? (*piece)->horizon : 0);
        (*piece)->changed = planner->round;
      }
    raise_horizon(fused, horizon);
  }
}

static PieceLoop *loop_of(const Fused *fused) {
  return fused->members.items[0]->loop;
}

// To load a piece of another loop is to wait for all of that loop.
static Pieces awaited_pieces(Planner *planner, const Fused *fused) {
  Pieces awaited = {0};
  for (int at = 0; at < fused->loaded.count && planner->graph->loops.count; at++) {
    Piece *piece = fused->loaded.items[at];
    EACH (other,
          piece->loop && piece->loop != loop_of(fused) ? piece->loop->pieces : just(planner->context, piece))
      if ((*other)->home)
        PUSH(planner->context, awaited, *other);
  }
  return planner->graph->loops.count ? awaited : fused->loaded;
}

// What reads a piece comes after it, so a kernel whose horizon is lower cannot wait for it.
static bool waits_for(Planner *planner, Fused *fused, const Fused *goal) {
  fused->mark = planner->marks;
  EACH (piece, awaited_pieces(planner, fused)) {
    Fused *home = (*piece)->home;
    bool may_wait = home->mark != planner->marks && (*piece)->horizon > goal->members.items[0]->number;
    if (home == goal || (may_wait && waits_for(planner, home, goal)))
      return true;
  }
  return false;
}

bool waits_for_itself(Planner *planner, Fused *fused) {
  planner->marks++;
  return waits_for(planner, fused, fused);
}

// A kernel or a loop has the planner's mark once it is placed, and the one before while those that it reads
// are. Returns whether it is yet to be placed.
static bool starts_placing(Planner *planner, int *mark) {
  if (*mark == planner->marks - 1)
    fail(planner->context, planner->choices.place,
         "the schedule's kernels cannot be launched in any order: each of two reads what the other stores");
  if (*mark == planner->marks)
    return false;
  *mark = planner->marks - 1;
  return true;
}

static void place_in_order(Planner *planner, Fused *fused, Grouping *order);

static void place_kernel(Planner *planner, Fused *fused, Grouping *order) {
  if (!starts_placing(planner, &fused->mark))
    return;
  EACH (piece, fused->loaded)
    ((*piece)->loop == loop_of(fused) ? place_kernel : place_in_order)(planner, (*piece)->home, order);
  EACH (member, fused->members)
    EACH (reader, (*member)->earlier)
      place_in_order(planner, *reader, order);
  fused->mark = planner->marks;
  PUSH(planner->context, *order, fused);
}

// The kernels of a loop stay together, after all that any of them needs.
static void place_in_order(Planner *planner, Fused *fused, Grouping *order) {
  PieceLoop *loop = loop_of(fused);
  if (!loop)
    place_kernel(planner, fused, order);
  if (!loop || !starts_placing(planner, &loop->mark))
    return;
  EACH (member, loop->pieces)
    EACH (piece, (*member)->home ? (*member)->home->loaded : (Pieces){0})
      if ((*piece)->loop != loop)
        place_in_order(planner, (*piece)->home, order);
  EACH (member, loop->pieces)
    if ((*member)->home)
      place_kernel(planner, (*member)->home, order);
  loop->mark = planner->marks;
}

Grouping kernels_in_order(Planner *planner) {
  Grouping order = {0};
  planner->marks += 2;
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored)
      place_in_order(planner, (*piece)->home, &order);
  return order;
}
