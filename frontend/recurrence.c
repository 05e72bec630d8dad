// Finds the index of each member of a recurrence along which they can be computed together.
#include "frontend/lower.h"

// For each conjunct, in the steps that EXPANSION_LIMIT counts.
enum { STEPS_PER_PROOF = 8 };

// What the reads of one member by another allow. For each direction and each axis of the reader, a bit for
// each axis of the source along which they all keep to the order.
typedef struct {
  int reader, source;
  unsigned axes[2][MAX_RANK];
} Link;

typedef struct {
  OpFrame *frame;
  Definitions members;
  bool uses_conditions;
  VECTOR(Link) links;
  unsigned (*possible)[2]; // for each member and direction, a bit for each axis that could be its step
  // The read that left no order.
  const Expr *culprit;
  int culprit_reader;
  // Of the member in hand:
  int reader;
  Table holds_read;   // from a node to itself if it reads a member, else to the search
  Table walked_under; // from a node to the last condition under which it was walked
} OrderSearch;

static bool holds_member_read(OrderSearch *search, Expr *e) {
  if (member_read(search->members, e) >= 0)
    return true;
  void *known = table_get(&search->holds_read, e);
  if (known)
    return known == e;
  bool found = false;
  for (int i = 0; i < e->count && !found; i++)
    found = holds_member_read(search, e->operands[i]);
  table_set(search->frame->context, &search->holds_read, e, found ? (void *)e : search);
  return found;
}

static Link *link_to(OrderSearch *search, int source) {
  EACH (link, search->links)
    if (link->reader == search->reader && link->source == source)
      return link;
  Link link = {.reader = search->reader, .source = source};
  for (int axis = 0; axis < MAX_RANK; axis++)
    link.axes[0][axis] = link.axes[1][axis] = source == search->reader ? 1U << axis : ~0U;
  PUSH(search->frame->context, search->links, link);
  return &LAST(search->links);
}

// Drops the axes of the link's two ends that have no partner at the other. Returns whether any went.
static bool prune_ends(const Link *link, int direction, unsigned (*possible)[2]) {
  unsigned *reader = &possible[link->reader][direction], *source = &possible[link->source][direction];
  unsigned readers = 0, sources = 0;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    unsigned partners = *reader >> axis & 1 ? link->axes[direction][axis] & *source : 0;
    readers |= (unsigned)(partners != 0) << axis;
    sources |= partners;
  }
  bool changes = readers != *reader || sources != *source;
  *reader = readers;
  *source = sources;
  return changes;
}

// Returns whether every member still has an axis.
static bool prune(const OrderSearch *search, int direction, unsigned (*possible)[2]) {
  for (bool changes = true; changes;) {
    changes = false;
    EACH (link, search->links)
      changes |= prune_ends(link, direction, possible);
  }
  for (int at = 0; at < search->members.count; at++)
    if (!possible[at][direction])
      return false;
  return true;
}

static void narrow_orders(OrderSearch *search, Expr *read, Expr *condition) {
  Context *context = search->frame->context;
  search->frame->lowering->steps += STEPS_PER_PROOF * condition->depth;
  Facts *facts = facts_create(context, search->frame->facts);
  facts_assume(context, facts, condition);
  facts_assume(context, facts, read_in_range(context, read->tensor, read->operands));
  Link *link = link_to(search, member_read(search->members, read));
  Op order = link->source < link->reader ? OP_LESS_EQUAL : OP_LESS;
  Exprs indices = search->members.items[search->reader]->indices;
  bool any_left = false;
  for (int backward = 0; backward < 2; backward++) {
    for (int own = 0; own < indices.count; own++)
      for (int axis = 0; axis < read->count; axis++) {
        Expr *sides[] = {read->operands[axis], indices.items[own]};
        if (link->axes[backward][own] >> axis & 1 &&
            !proves(context, facts, expr_binary(context, order, sides[backward], sides[!backward])))
          link->axes[backward][own] &= ~(1U << axis);
      }
    any_left |= prune(search, backward, search->possible);
  }
  if (!any_left && !search->culprit) {
    search->culprit = read;
    search->culprit_reader = search->reader;
  }
}

static void walk(OrderSearch *search, Expr *e, Expr *condition) {
  Context *context = search->frame->context;
  if (!holds_member_read(search, e) || table_get(&search->walked_under, e) == condition)
    return;
  table_set(context, &search->walked_under, e, condition);
  spend_step(search->frame->lowering, search->members.items[search->reader]->place);
  if (member_read(search->members, e) >= 0)
    narrow_orders(search, e, condition);
  for (int i = 0; i < e->count; i++) {
    // A test of floats says nothing about indices, and would only make shared nodes be walked again.
    Expr *guard = operand_guard(context, e, i), *test = guard->op == OP_NOT ? guard->operands[0] : guard;
    bool is_about_floats = test->count && test->operands[0]->kind == KIND_FLOAT;
    walk(search, e->operands[i],
         is_about_floats || !search->uses_conditions ? condition : expr_and(context, condition, guard));
  }
}

// Settles the members from `first` on, each on its earliest axis that leaves one for all the others.
static bool choose_axes(const OrderSearch *search, int direction, unsigned (*possible)[2], int first) {
  Definitions members = search->members;
  spend_step(search->frame->lowering, members.items[0]->place);
  if (!prune(search, direction, possible))
    return false;
  if (first == members.count)
    return true;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (!(possible[first][direction] >> axis & 1))
      continue;
    unsigned(*trial)[2] = allocate(search->frame->context, sizeof *trial * (size_t)members.count);
    for (int at = 0; at < members.count; at++)
      trial[at][direction] = at == first ? 1U << axis : possible[at][direction];
    if (choose_axes(search, direction, trial, first + 1)) {
      members.items[first]->step = members.items[first]->indices.items[axis];
      members.items[first]->backward = direction;
      return true;
    }
  }
  return false;
}

static bool find_order(OrderSearch *search) {
  Context *context = search->frame->context;
  Definitions members = search->members;
  search->possible = allocate(context, sizeof *search->possible * (size_t)members.count);
  for (int at = 0; at < members.count; at++)
    search->possible[at][0] = search->possible[at][1] = (1U << members.items[at]->indices.count) - 1;
  for (search->reader = 0; search->reader < members.count; search->reader++) {
    search->walked_under = (Table){0};
    walk(search, members.items[search->reader]->value, expr_bool(context, true));
  }
  // The direction that suits the first member's earliest axis goes first.
  unsigned rising = search->possible[0][0], either = rising | search->possible[0][1];
  int direction = !(either & (~either + 1) & rising);
  return choose_axes(search, direction, search->possible, 0) ||
         choose_axes(search, !direction, search->possible, 0);
}

static const char *member_names(Context *context, Definitions members) {
  enum { MOST_NAMED = 8 };
  Text text = {.context = context};
  for (int at = 0; at < smaller(members.count, MOST_NAMED); at++)
    text_print(&text, "%s'%s'",
               at == 0                   ? ""
               : at == members.count - 1 ? " and "
                                         : ", ",
               members.items[at]->tensor->name);
  text_print(&text, "%s", members.count > MOST_NAMED ? " and others" : "");
  return text_string(&text);
}

static void refuse_cycle(const OrderSearch *search) {
  Context *context = search->frame->context;
  Definitions members = search->members;
  const Definition *reader = members.items[search->culprit_reader];
  Place place = search->culprit && search->culprit->place.source ? search->culprit->place : reader->place;
  const char *name = reader->tensor->name;
  if (members.count == 1)
    refuse_value(
        search->frame, place, format_string(context, "'%s' depends on itself", name),
        format_string(context,
                      "along one index, every read of '%s' in its own definition must be earlier, as "
                      "'t - 1' is, or else every one later; a changed value needs a new name",
                      name));
  else
    refuse_value(search->frame, place,
                 format_string(context, "%s depend on each other, and no index puts them in order",
                               member_names(context, members)),
                 "along one index that they share, a read of a later definition, or of its own, must be "
                 "earlier, as 't - 1' is, and any other must be no later; or else all the other way round");
}

// Following conditions walks a shared node once for each path to it, so it is tried second.
void order_recurrence(OpFrame *frame, Definitions members) {
  EACH (member, members)
    if ((*member)->targets.count) {
      refuse_value(
          frame, (*member)->place, "an update cannot be part of a recurrence",
          format_string(frame->context, "%s depend on each other", member_names(frame->context, members)));
      return;
    }
  OrderSearch search = {.frame = frame, .members = members};
  if (find_order(&search))
    return;
  search = (OrderSearch){.frame = frame, .members = members, .uses_conditions = true};
  if (!find_order(&search))
    refuse_cycle(&search);
}
