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

static void count_user(Planner *planner, const Piece *piece, Fused *fused, int step) {
  Grouping *users = &record_of(planner, piece)->users;
  grouping_remove(users, fused);
  if (step > 0)
    PUSH(planner->context, *users, fused);
}

// The step is 1 for a kernel that joins the plan, and -1 for one that leaves.
static void count_kernel(Planner *planner, Fused *fused, int step) {
  EACH (member, fused->assembly->members)
    record_of(planner, *member)->home = step > 0 ? fused : NULL;
  EACH (piece, fused->assembly->loaded) {
    record_of(planner, *piece)->loads += step;
    count_user(planner, *piece, fused, step);
  }
  EACH (piece, fused->assembly->computed) {
    int *evaluations = &record_of(planner, *piece)->evaluations;
    *evaluations += step;
    planner->repeats += (*piece)->is_fragile && *evaluations == (step > 0 ? 2 : 1) ? step : 0;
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
    if (record_of(planner, *member)->home)
      remove_kernel(planner, change, record_of(planner, *member)->home);
  Fused *fused = fused_for(planner, members);
  count_kernel(planner, fused, 1);
  if (!grouping_remove(&change->gone, fused))
    PUSH(planner->context, change->come, fused);
  return fused;
}

static void refresh(Planner *planner, Change *change, Fused *fused) {
  Pieces kept = {0};
  EACH (member, fused->assembly->members)
    if ((*member)->is_stored)
      PUSH(planner->context, kept, *member);
  remove_kernel(planner, change, fused);
  if (kept.count)
    change_group(planner, change, kept);
}

void change_refresh(Planner *planner, Change *change) {
  EACH (piece, change->toggled) {
    const Record *record = record_of(planner, *piece);
    if (record->home && !(*piece)->is_stored)
      refresh(planner, change, record->home);
    for (int k = record->users.count - 1; k >= 0; k--)
      if (!still_holds(record->users.items[k]->assembly))
        refresh(planner, change, record->users.items[k]);
  }
}

// The piece that the kernel does nothing but copy or convert, or NULL.
static Piece *copied_piece(const Planner *planner, const Assembly *assembly) {
  if (assembly->members.count > 1 || !assembly->nest || piece_stands_alone(assembly->members.items[0]))
    return NULL;
  const Write *write = assembly->nest->writes.items;
  const Expr *e = write->value;
  while (e->op == OP_CAST || e->op == OP_TO_FLOAT || e->op == OP_TO_INTEGER)
    e = e->operands[0];
  return same_exprs(expr_operands(e), write->subscripts) ? piece_read(planner->graph, e) : NULL;
}

void change_absorb_copies(Planner *planner, Change *change) {
  for (int k = change->come.count - 1; k >= 0; k--) {
    const Assembly *copy = change->come.items[k]->assembly;
    Piece *source = copied_piece(planner, copy), *member = copy->members.items[0];
    if (!source || !is_free(planner, source) || !is_free(planner, member))
      continue;
    Pieces members =
        pieces_with(planner->context, record_of(planner, source)->home->assembly->members, member);
    if (can_share_kernel(planner->graph, members)) {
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

static void raise_horizon(Planner *planner, const Fused *fused, int horizon) {
  EACH (member, fused->assembly->members) {
    Record *record = record_of(planner, *member);
    if (record->horizon >= horizon)
      continue;
    record->horizon = horizon;
    EACH (user, record->users)
      raise_horizon(planner, *user, horizon);
  }
}

void change_keep(Planner *planner, const Change *change) {
  for (int k = change->come.count - 1; k >= 0; k--) {
    const Assembly *assembly = change->come.items[k]->assembly;
    int horizon = LAST(assembly->members)->number;
    for (int loads = 0; loads < 2; loads++)
      EACH (piece, *(loads ? &assembly->loaded : &assembly->computed)) {
        horizon = (int)larger(horizon, (*piece)->is_stored ? record_of(planner, *piece)->horizon : 0);
        record_of(planner, *piece)->changed = planner->round;
      }
    raise_horizon(planner, change->come.items[k], horizon);
  }
}

// What reads a piece comes after it, so a kernel whose horizon is lower cannot wait for it.
static bool waits_for(Planner *planner, Fused *fused, const Fused *goal) {
  fused->mark = planner->marks;
  EACH (piece, fused->assembly->loaded) {
    const Record *record = record_of(planner, *piece);
    if (record->home == goal ||
        (record->home->mark != planner->marks && record->horizon > goal->assembly->members.items[0]->number &&
         waits_for(planner, record->home, goal)))
      return true;
  }
  return false;
}

bool waits_for_itself(Planner *planner, Fused *fused) {
  planner->marks++;
  return waits_for(planner, fused, fused);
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

Grouping kernels_in_order(Planner *planner) {
  int open = planner->marks + 1;
  planner->marks += 2;
  Grouping order = {.items = NEW(planner->context, Fused *), .capacity = 1};
  EACH (piece, planner->graph->pieces)
    if ((*piece)->is_stored && !place_in_order(planner, record_of(planner, *piece)->home, open, &order))
      return (Grouping){0};
  return order;
}
