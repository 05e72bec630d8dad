#include "ir/nest/nest.h"

#include <string.h>

Write write_intermediate(Context *context, const char *name, Type type, Exprs indices, Expr *value,
                         Place place) {
  Tensor *tensor = tensor_create(context, name, TENSOR_INTERMEDIATE, type, index_extents(context, indices));
  return (Write){tensor, indices, indices, expr_bool(context, true), value, .place = place};
}

Nest *nest_of(Context *context, Write write) {
  Nest *nest = NEW(context, Nest);
  PUSH(context, nest->writes, write);
  return nest;
}

Expr *scan_along(Exprs nodes, const Expr *index) {
  EACH (node, nodes)
    if ((*node)->op == OP_SCAN && (*node)->operands[3] == index)
      return *node;
  return NULL;
}

Expr *read_of_write(Context *context, const Write *write) {
  return expr_read(context, write->tensor, write->subscripts.items);
}

Exprs write_roots(Context *context, const Write *write) {
  Exprs roots = {0};
  EACH (subscript, write->subscripts)
    PUSH(context, roots, *subscript);
  PUSH(context, roots, write->condition);
  PUSH(context, roots, write->value);
  return roots;
}

static void collect_write(Context *context, const Write *write, Table *seen, Exprs *nodes) {
  Exprs roots = write_roots(context, write);
  EACH (root, roots)
    expr_collect(context, *root, seen, nodes);
}

bool write_holds_any(Context *context, const Write *write, Exprs nodes) {
  Exprs own = {0};
  collect_write(context, write, &(Table){0}, &own);
  return exprs_common(context, nodes, own).count;
}

Exprs nest_nodes(Context *context, const Nest *nest) {
  Table seen = {0};
  Exprs nodes = {0};
  EACH (write, nest->writes)
    collect_write(context, write, &seen, &nodes);
  return nodes;
}

Exprs nest_accesses(Context *context, const Nest *nest) {
  Exprs written = {0};
  EACH (write, nest->writes)
    PUSH(context, written, read_of_write(context, write));
  return exprs_joined(context, written, exprs_with_op(context, nest_nodes(context, nest), OP_READ));
}

Exprs nest_indices(Context *context, const Nest *nest) {
  Exprs indices = reduced_indices(context, nest_nodes(context, nest));
  EACH (write, nest->writes)
    exprs_add_all(context, &indices, write->indices);
  exprs_sort(indices);
  return indices;
}

Nest *nest_map(Context *context, const Nest *nest, ExprMap *map, void *state) {
  Nest *copy = NEW(context, Nest);
  copy->step = nest->step;
  copy->is_standby = nest->is_standby;
  copy->is_busy = nest->is_busy;
  copy->has_gaps = nest->has_gaps;
  copy->stages_terms = nest->stages_terms;
  copy->carried = nest->carried;
  EACH (write, nest->writes) {
    Write mapped = *write;
    mapped.subscripts = (Exprs){0};
    EACH (subscript, write->subscripts)
      PUSH(context, mapped.subscripts, map(context, *subscript, state));
    mapped.condition = map(context, write->condition, state);
    mapped.value = map(context, write->value, state);
    PUSH(context, copy->writes, mapped);
  }
  return copy;
}

Nest *nest_rewrite(Context *context, const Nest *nest, ExprMap *rewrite, void *state) {
  return nest_map(context, nest, expr_rewrite_with, &(Rewriting){.rewrite = rewrite, .state = state});
}

typedef struct {
  Exprs from, to;
} NodePairs;

static Expr *substitute_pairs(Context *context, Expr *e, void *state) {
  const NodePairs *pairs = state;
  return expr_substitute(context, e, pairs->from, pairs->to);
}

Nest *nest_substitute(Context *context, const Nest *nest, Exprs from, Exprs to) {
  return nest_map(context, nest, substitute_pairs, &(NodePairs){from, to});
}

static Expr *exchange_node(Context *context, Expr *e, void *state) {
  (void)context;
  const NodePairs *pairs = state;
  int at = exprs_find(pairs->from, e);
  return at < 0 ? e : pairs->to.items[at];
}

Nest *nest_exchange(Context *context, const Nest *nest, Exprs from, Exprs to) {
  return nest_rewrite(context, nest, exchange_node, &(NodePairs){from, to});
}

static Expr *scan_index(const Expr *scan) {
  return scan->operands[3];
}

static Expr *scan_under(Context *context, Expr *reduction) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(context, reduction, &seen, &nodes);
  EACH (node, nodes)
    if ((*node)->op == OP_SCAN && exprs_find(reduce_indices(reduction), scan_index(*node)) >= 0)
      return *node;
  return NULL;
}

static Expr *misplaced_in_write(Context *context, const Write *write, Exprs *scans) {
  Table seen = {0};
  Exprs nodes = {0};
  collect_write(context, write, &seen, &nodes);
  EACH (node, nodes) {
    Expr *e = *node;
    Expr *under = e->op == OP_REDUCE && scans->count ? scan_under(context, e) : NULL;
    if (under)
      return under;
    if (e->op != OP_SCAN)
      continue;
    if (exprs_find(write->indices, scan_index(e)) < 0)
      return e;
    EACH (other, *scans)
      if (scan_index(*other) == scan_index(e) && (*other)->backward != e->backward)
        return *other;
    PUSH(context, *scans, e);
  }
  return NULL;
}

bool must_stay_an_index(Exprs nodes, const Expr *index) {
  EACH (node, nodes)
    if (is_selection(*node) && selection_rank(*node) == index)
      return true;
  return scan_along(nodes, index);
}

Expr *nest_misplaced_scan(Context *context, const Nest *nest) {
  Exprs scans = {0};
  EACH (write, nest->writes) {
    Expr *scan = misplaced_in_write(context, write, &scans);
    if (scan)
      return scan;
  }
  return NULL;
}

static void print_extents(Text *text, Exprs indices) {
  EACH (index, indices) {
    text_print(text, "%s%s < ", index == indices.items ? "" : ", ", (*index)->symbol->name);
    expr_print(text, (*index)->symbol->extent);
  }
}

static void print_target(Text *text, const Write *write) {
  text_print(text, "  for [");
  print_extents(text, write->indices);
  if (!expr_is_true(write->condition))
    text_print(text, " if %s", expr_string(text->context, write->condition));
  text_print(text, "] %s[", write->tensor->name);
  EACH (subscript, write->subscripts)
    text_print(text, "%s%s", subscript == write->subscripts.items ? "" : ", ",
               expr_string(text->context, *subscript));
  text_print(text, "]: %s %s ", type_name(write->tensor->type),
             write->keeps_largest ? "max="
             : write->adds        ? "+="
                                  : "=");
}

typedef struct {
  Text *text;
  Table uses, names;
  int count;
} Listing;

// Prints reductions and shared nodes on lines of their own, so that the text grows as the graph does.
static Expr *abbreviate(Listing *listing, Expr *e) {
  Context *context = listing->text->context;
  Expr *known = table_get(&listing->names, e);
  if (known || !e->count)
    return known ? known : e;
  // Not through the builders: a name hides what is free in a node, so they would fold too much.
  Expr *brief = NEW(context, Expr);
  *brief = *e;
  brief->operands = NEW_ARRAY(context, Expr *, e->count);
  for (int k = 0; k < e->count; k++)
    brief->operands[k] = abbreviate(listing, e->operands[k]);
  bool shared = table_get(&listing->uses, e) == listing;
  bool simple =
      e->op == OP_READ || (e->count <= 2 && !e->operands[0]->count && !e->operands[e->count - 1]->count);
  if (e->op == OP_REDUCE || e->op == OP_SCAN || (shared && !simple && e->kind == KIND_FLOAT)) {
    const char *name = format_string(context, "%%%d", listing->count++);
    text_print(listing->text, "  %s = %s\n", name, expr_string(context, brief));
    Type type = e->kind == KIND_FLOAT ? TYPE_F32 : e->kind == KIND_INTEGER ? TYPE_I64 : TYPE_BOOL;
    brief = expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = name, .type = type});
  }
  table_set(context, &listing->names, e, brief);
  return brief;
}

void nest_print(Text *text, const Nest *nest) {
  Context *context = text->context;
  Listing listing = {.text = text};
  Exprs nodes = nest_nodes(context, nest);
  EACH (node, nodes)
    for (int k = 0; k < (*node)->count; k++) {
      Expr *operand = (*node)->operands[k];
      table_set(context, &listing.uses, operand,
                table_get(&listing.uses, operand) ? (void *)&listing : operand);
    }
  text_print(text, "nest");
  if (nest->step)
    text_print(text, " step %s < %s", nest->step->symbol->name,
               expr_string(context, nest->step->symbol->extent));
  if (nest->carried)
    text_print(text, " carry %s", nest->carried->symbol->name);
  text_print(text, " {\n");
  EACH (write, nest->writes) {
    Expr *value = abbreviate(&listing, write->value);
    print_target(text, write);
    text_print(text, "%s\n", expr_string(context, value));
  }
  text_print(text, "}\n");
}

static void verify_write(Context *context, const Nest *nest, const Write *write) {
  Type type = write->tensor->type;
  ENSURE(context, write->tensor->role == TENSOR_OUTPUT || write->tensor->role == TENSOR_INTERMEDIATE ||
                      write->tensor->is_updated);
  ENSURE(context, write->subscripts.count == write->tensor->shape.count);
  ENSURE(context, write->condition->kind == KIND_BOOL);
  ENSURE(context, !write->adds || type == TYPE_F32 || type == TYPE_F64 || type == TYPE_I32 ||
                      type == TYPE_I64 || (type == TYPE_U32 && write->keeps_largest));
  EACH (subscript, write->subscripts)
    ENSURE(context, (*subscript)->kind == KIND_INTEGER);
  EACH (index, write->indices) {
    ENSURE(context, expr_is_index(*index) && *index != nest->step);
    ENSURE(context, exprs_find(write->indices, *index) == index - write->indices.items);
  }
  Exprs roots = write_roots(context, write);
  EACH (root, roots)
    EACH (symbol, (*root)->free)
      if (*symbol != nest->step && exprs_find(write->indices, *symbol) < 0)
        bug(context, "the write of %s leaves %s unbound", write->tensor->name, (*symbol)->symbol->name);
}

static void verify_node(Context *context, const Nest *nest, const Expr *e) {
  if (e->op == OP_REDUCE)
    ENSURE(context, e->reducer <= REDUCE_MIN || (is_selection(e) && expr_is_index(selection_rank(e))));
  if (e->op != OP_READ)
    return;
  ENSURE(context, e->tensor->role != TENSOR_TILE);
  EACH (write, nest->writes)
    if (write->tensor == e->tensor && !nest->step && !e->tensor->is_held && !e->tensor->is_updated)
      bug(context, "a nest reads %s, which it writes", e->tensor->name);
}

void nest_verify(Context *context, const Nest *nest) {
  ENSURE(context, nest->writes.count > 0);
  EACH (write, nest->writes)
    verify_write(context, nest, write);
  Exprs nodes = nest_nodes(context, nest);
  EACH (node, nodes)
    verify_node(context, nest, *node);
  ENSURE(context, !nest_misplaced_scan(context, nest));
  Exprs indices = nest_indices(context, nest);
  for (int a = 0; a < indices.count; a++)
    for (int b = 0; b < a; b++)
      if (strcmp(indices.items[a]->symbol->name, indices.items[b]->symbol->name) == 0)
        bug(context, "two indices of a nest are named %s", indices.items[a]->symbol->name);
}
