#include "ir/loop/recurrence.h"

#include <stdlib.h>

static Definitions slice(Definitions definitions, int first, int end) {
  return (Definitions){definitions.items + first, end - first, end - first};
}

int member_read(Definitions members, const Expr *e) {
  for (int at = 0; e->op == OP_READ && at < members.count; at++)
    if (members.items[at]->tensor == e->tensor)
      return at;
  return -1;
}

bool reads_members(Context *context, Expr *e, Definitions members) {
  EACH (read, members.count ? nodes_of_op(context, e, OP_READ) : (Exprs){0})
    if (member_read(members, *read) >= 0)
      return true;
  return false;
}

// A recurrence ends where no member so far reads a later one.
static Definitions group_from(Context *context, Definitions definitions, int first) {
  int limit = first, end = first + 1;
  while (limit < definitions.count && definitions.items[limit]->step)
    limit++;
  for (int at = first; at < end && end < limit; at++)
    EACH (read, nodes_of_op(context, definitions.items[at]->value, OP_READ))
      end += 1 + member_read(slice(definitions, end, limit), *read);
  return slice(definitions, first, end);
}

DefinitionGroups definition_groups(Context *context, Definitions definitions) {
  DefinitionGroups groups = {0};
  for (int first = 0; first < definitions.count; first += LAST(groups).count)
    PUSH(context, groups, group_from(context, definitions, first));
  return groups;
}

// Tarjan's search for strongly connected components.
typedef struct {
  Definition *definition;
  int position;
  int reached, lowest; // when the search came to it, from 1; and the earliest open vertex that it leads to
  bool is_open;
} Vertex;

typedef struct {
  Context *context;
  Table vertices; // by tensor
  VECTOR(Vertex *) open;
  int clock;
  DefinitionGroups groups;
} CycleSearch;

static int compare_positions(const void *a, const void *b) {
  return (*(Vertex *const *)a)->position - (*(Vertex *const *)b)->position;
}

static void close_group(CycleSearch *search, int first) {
  Definitions group = {0};
  qsort((void *)(search->open.items + first), (size_t)(search->open.count - first), sizeof(Vertex *),
        compare_positions);
  for (int at = first; at < search->open.count; at++) {
    search->open.items[at]->is_open = false;
    PUSH(search->context, group, search->open.items[at]->definition);
  }
  search->open.count = first;
  PUSH(search->context, search->groups, group);
}

static void search_from(CycleSearch *search, Vertex *vertex) {
  int first = search->open.count;
  vertex->reached = vertex->lowest = ++search->clock;
  vertex->is_open = true;
  PUSH(search->context, search->open, vertex);
  EACH (node, definition_nodes(search->context, vertex->definition)) {
    Vertex *read = (*node)->op == OP_READ ? table_get(&search->vertices, (*node)->tensor) : NULL;
    if (read && !read->reached)
      search_from(search, read);
    if (read && read->is_open)
      vertex->lowest = (int)smaller(vertex->lowest, read->lowest);
  }
  if (vertex->lowest == vertex->reached)
    close_group(search, first);
}

DefinitionGroups find_cycles(Context *context, Definitions definitions) {
  CycleSearch search = {.context = context};
  Vertex *vertices = NEW_ARRAY(context, Vertex, definitions.count + 1);
  for (int at = 0; at < definitions.count; at++) {
    vertices[at] = (Vertex){definitions.items[at], .position = at};
    table_set(context, &search.vertices, definitions.items[at]->tensor, &vertices[at]);
  }
  for (int at = 0; at < definitions.count; at++)
    if (!vertices[at].reached)
      search_from(&search, &vertices[at]);
  return search.groups;
}

bool is_cycle(Context *context, Definitions group) {
  return group.count > 1 || reads_members(context, group.items[0]->value, group);
}

void regroup_recurrences(Context *context, Program *program) {
  bool has_steps = false;
  EACH (definition, program->definitions)
    has_steps |= (*definition)->step != NULL;
  if (!has_steps)
    return;
  Definitions ordered = {0};
  EACH (group, find_cycles(context, program->definitions)) {
    Definition *first = group->items[0];
    if (first->step && !is_cycle(context, *group)) {
      first->step = NULL;
      first->backward = first->tensor->recurrent = false;
    }
    PUSH_ALL(context, ordered, *group);
  }
  program->definitions = ordered;
}

int steps_between(Context *context, Expr *earlier, Expr *later, bool backward) {
  enum { MOST_STEPS = 64 };
  Expr *lag = backward ? expr_subtract(context, earlier, later) : expr_subtract(context, later, earlier);
  return lag->op == OP_CONSTANT && lag->integer >= 0 && lag->integer <= MOST_STEPS ? (int)lag->integer : -1;
}

int read_lag(Context *context, const Definition *member, const Expr *read, Expr *now) {
  return steps_between(context, read->operands[step_axis(member)], now, member->backward);
}

Expr *recurrence_steps(Context *context, Definitions members) {
  Expr *steps = members.items[0]->step->symbol->extent;
  EACH (member, members)
    if ((*member)->step->symbol->extent != steps)
      steps = expr_binary(context, OP_MAX, steps, (*member)->step->symbol->extent);
  return steps;
}

// Carries what is known of one end of a read over to the other. False if the two ends do not agree.
static bool meets_own_point(const Definition *reader, const Definition *source, const Expr *read, Expr **own,
                            Expr **other) {
  if (*other && !*own)
    *own = read->operands[exprs_find(source->indices, *other)];
  int axis = *own ? exprs_find(expr_operands(read), *own) : -1;
  if (axis >= 0 && !*other)
    *other = source->indices.items[axis];
  return !*own || (axis >= 0 && CONTAINS(reader->indices, *own) && *own != reader->step &&
                   *other == source->indices.items[axis] && *other != source->step &&
                   (*own)->symbol->extent == (*other)->symbol->extent);
}

// The index of each member that goes with this one of the first; none if some read leaves it.
static Exprs follow_axis(Context *context, Definitions members, Expr *index) {
  Exprs found = {NEW_ARRAY(context, Expr *, members.count), members.count, members.count};
  found.items[0] = index;
  for (int round = 0, is_whole = false; round <= members.count; round++) {
    for (int at = 0; at < members.count; at++)
      EACH (read, definition_nodes(context, members.items[at])) {
        int source = member_read(members, *read);
        if (source >= 0 && !meets_own_point(members.items[at], members.items[source], *read, &found.items[at],
                                            &found.items[source]))
          return (Exprs){0};
      }
    if (is_whole)
      return found;
    is_whole = !CONTAINS(found, NULL);
  }
  return (Exprs){0};
}

MemberAxes independent_axes(Context *context, Definitions members) {
  MemberAxes axes = {0};
  EACH (index, exprs_without(context, members.items[0]->indices, members.items[0]->step)) {
    Exprs found = follow_axis(context, members, *index);
    if (found.count)
      PUSH(context, axes, found);
  }
  return axes;
}
