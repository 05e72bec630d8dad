#include "passes/normal/logsumexp.h"

#include "passes/normal/canonical.h"
#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

// The searches for a maximum or a logarithm follow paths, not nodes, so they need a bound.
enum { DEEPEST = 8 };

// value = top + log, where NULL stands for 0. With both parts, the value is open.
typedef struct {
  Expr *value, *top, *log;
  bool has_finite_top; // it is 0 wherever the value is infinite
  bool is_chosen;      // the extreme of open values, which must cancel against their rounded sums
} Parts;

// The parts of a named value, at the indices of its definition.
typedef struct {
  Parts parts;
  Definition *whole, *top, *log; // the last two only if it is open
} NamedParts;

typedef struct {
  Context *context;
  Program *program;
  bool for_saving;
  Table definitions, named; // by tensor
  Table known;              // the Parts of nodes
  Definitions done;
} Parting;

Expr *finite_or_zero(Context *context, Expr *x) {
  return expr_select(context, expr_unary(context, OP_IS_INF, x), expr_float(context, 0), x);
}

Expr *without_finite_test(Expr *e) {
  bool is_test = e->op == OP_SELECT && e->operands[0]->op == OP_IS_INF &&
                 e->operands[0]->operands[0] == e->operands[2] && is_float_constant(e->operands[1], 0);
  return is_test ? e->operands[2] : e;
}

// The operand that `e` multiplies or divides by one number for all points, or -1.
static int scaled_operand(const Expr *e) {
  if ((e->op == OP_MULTIPLY || e->op == OP_DIVIDE) && !e->operands[1]->free.count &&
      (e->op == OP_DIVIDE || e->operands[0]->free.count || e->operands[1]->op == OP_CONSTANT))
    return 0;
  return e->op == OP_MULTIPLY && !e->operands[0]->free.count ? 1 : -1;
}

// Whether `e`, or a scaled addend of it with as many indices, passes the test.
static bool has_addend(const Table *definitions, const Expr *e, bool (*test)(const Expr *), int depth) {
  if (e->kind != KIND_FLOAT || depth == DEEPEST)
    return false;
  if (test(e))
    return true;
  const Definition *definition = formula_of(definitions, e);
  if (definition)
    return has_addend(definitions, definition->value, test, depth + 1);
  bool is_open = e->op == OP_ADD || e->op == OP_SUBTRACT || e->op == OP_NEGATE || e->op == OP_CAST ||
                 e->op == OP_SELECT || e->op == OP_MAX || e->op == OP_MIN;
  for (int k = 0; k < e->count; k++)
    if ((is_open || k == scaled_operand(e)) && e->operands[k]->free.count == e->free.count &&
        has_addend(definitions, e->operands[k], test, depth + 1))
      return true;
  return false;
}

// That of a scatter is made from the bits of a key.
static bool is_extreme(const Expr *e) {
  if (e->op == OP_FROM_BITS)
    return true;
  if (e->op == OP_SCAN)
    e = e->operands[0];
  if (e->op == OP_MAX || e->op == OP_MIN)
    return e->operands[0]->op != OP_CONSTANT && e->operands[1]->op != OP_CONSTANT;
  return is_max_or_min(e);
}

static bool is_logarithm(const Expr *e) {
  return e->op == OP_LOG || e->op == OP_LOG2 || e->op == OP_LOG1P;
}

static bool is_logsumexp(const Expr *e) {
  return is_reduction(e, REDUCE_LOGSUMEXP);
}

static Expr *behind_names(Context *context, const Table *definitions, Expr *e) {
  e = without_finite_test(e);
  for (int depth = 0; depth < DEEPEST && formula_of(definitions, e); depth++)
    e = without_finite_test(definition_at_read(context, formula_of(definitions, e), e));
  return e;
}

// Whether `e` is a logsumexp from whose terms their maximum has been taken, so that it is small.
static bool is_shifted_logsumexp(Context *context, const Table *definitions, Expr *e) {
  if (!is_logsumexp(e))
    return false;
  Expr *term = reduce_term(e);
  if (term->op == OP_ADD || (term->op == OP_SUBTRACT && expr_uses_any(term->operands[1], reduce_indices(e))))
    term = term->operands[term->operands[0]->op != OP_SUBTRACT];
  if (term->op != OP_SUBTRACT)
    return false;
  Expr *top = behind_names(context, definitions, term->operands[1]);
  if (!is_reduction(top, REDUCE_MAX) || !same_extents(reduce_indices(top), reduce_indices(e)))
    return false;
  // Sums within the two terms may bind other indices.
  IndexPool pool = {0};
  Renaming renaming = {.context = context, .pool = &pool};
  return canonical_expr(&renaming, reduce_term(top), reduce_indices(top), reduce_indices(e)) ==
         canonical_expr(&renaming, term->operands[0], (Exprs){0}, (Exprs){0});
}

bool hides_logarithm(Context *context, const Table *definitions, Expr *e) {
  if (has_addend(definitions, e, is_logsumexp, 0))
    return !is_shifted_logsumexp(context, definitions, behind_names(context, definitions, e));
  return has_addend(definitions, e, is_logarithm, 0) && has_addend(definitions, e, is_extreme, 0);
}

static bool is_open(Parts parts) {
  return parts.top && parts.log;
}

static Parts plain(Expr *value) {
  return (Parts){.value = value, .top = value};
}

static Parts chosen_if(Expr *value, bool is_chosen) {
  return (Parts){.value = value, .top = value, .is_chosen = is_chosen};
}

// Written as a difference wherever it is one, since a sum may be fused with a product in it and then not
// cancel.
static Expr *joined(Context *context, Op op, Expr *a, Expr *b) {
  if (a && b && b->op == OP_NEGATE)
    return joined(context, op == OP_ADD ? OP_SUBTRACT : OP_ADD, a, b->operands[0]);
  if (a && b && a->op == OP_NEGATE && op == OP_ADD)
    return expr_subtract(context, b, a->operands[0]);
  return sum_join(context, op, a, b);
}

// A constant cancels no maximum, and is as small as a logarithm.
static Parts beside_logarithm(Parts parts, Parts other) {
  return other.log && parts.value->op == OP_CONSTANT ? (Parts){.value = parts.value, .log = parts.value}
                                                     : parts;
}

static Parts sum_parts(Parting *parting, Op op, Parts a, Parts b) {
  Context *context = parting->context;
  Parts sum = {.value = expr_binary(context, op, a.value, b.value)};
  if ((!a.log && !b.log) || a.is_chosen || b.is_chosen)
    return plain(sum.value);
  a = beside_logarithm(a, b);
  b = beside_logarithm(b, a);
  sum.top = joined(context, op, a.top, b.top);
  sum.log = joined(context, op, a.log, b.log);
  if (!sum.top)
    return (Parts){.value = sum.value, .log = sum.value};
  if (!is_open(a) && !is_open(b) && !has_addend(&parting->definitions, sum.top, is_extreme, 0))
    return plain(sum.value);
  if (a.top && b.top)
    sum.value = joined(context, OP_ADD, sum.top, sum.log);
  // What has met the terms has cancelled, if it ever does.
  return exprs_within(sum.top->free, sum.log->free) ? sum : plain(sum.value);
}

static Expr *with_operand(Context *context, Expr *e, int position, Expr *operand) {
  Exprs operands = exprs_with_item(context, expr_operands(e), position, operand);
  return operand ? expr_rebuild(context, e, operands.items) : NULL;
}

static Parts scaled_parts(Context *context, Expr *value, int position, Parts parts) {
  parts.value = value;
  parts.top = with_operand(context, value, position, parts.top);
  parts.log = with_operand(context, value, position, parts.log);
  return parts;
}

static Parts selected_parts(Context *context, Expr *value, Expr *condition, Parts a, Parts b) {
  if (b.has_finite_top && without_finite_test(value) == b.value && value != b.value)
    return (Parts){value, b.top, finite_or_zero(context, b.log), .has_finite_top = true};
  if (!is_open(a) && !is_open(b)) {
    bool is_small = !beside_logarithm(a, b).top && !beside_logarithm(b, a).top;
    return is_small ? (Parts){.value = value, .log = value} : chosen_if(value, a.is_chosen || b.is_chosen);
  }
  return (Parts){value, sum_select(context, condition, a.top, b.top),
                 sum_select(context, condition, a.log, b.log), .has_finite_top = false};
}

static Parts parts_of(Parting *parting, Expr *e);

static Expr *top_of(Parting *parting, Domain domain, Parts term) {
  Expr *x = expr_widen(parting->context, KIND_FLOAT, is_open(term) ? term.top : term.value);
  return finite_or_zero(parting->context, domain_reduce(parting->context, domain, REDUCE_MAX, x));
}

static Expr *log_below(Parting *parting, Domain domain, Parts term, Expr *top) {
  Expr *below = sum_parts(parting, OP_SUBTRACT, is_open(term) ? term : plain(term.value), plain(top)).value;
  return domain_reduce(parting->context, domain, REDUCE_LOGSUMEXP, below);
}

static Parts logsumexp_parts(Parting *parting, Expr *value, Parts term) {
  if (is_shifted_logsumexp(parting->context, &parting->definitions, value))
    return (Parts){.value = value, .log = value};
  if (parting->for_saving)
    return plain(value);
  Expr *top = top_of(parting, domain_of(value), term);
  return (Parts){value, top, log_below(parting, domain_of(value), term, top), .has_finite_top = true};
}

static Parts read_parts(Parting *parting, Expr *read) {
  const NamedParts *named = table_get(&parting->named, read->tensor);
  if (!named)
    return plain(read);
  if (named->parts.is_chosen)
    return chosen_if(read, true);
  if (!is_open(named->parts))
    return (Parts){.value = read, .log = read};
  Exprs indices = named->whole->indices;
  return (Parts){read, expr_substitute(parting->context, named->parts.top, indices, expr_operands(read)),
                 expr_substitute(parting->context, named->parts.log, indices, expr_operands(read)),
                 .has_finite_top = named->parts.has_finite_top};
}

static Parts find_parts(Parting *parting, Expr *e) {
  Context *context = parting->context;
  Parts of[3] = {0};
  Expr **operands = NEW_ARRAY(context, Expr *, e->count + 1);
  for (int k = 0; k < e->count; k++) {
    Parts parts = parts_of(parting, e->operands[k]);
    operands[k] = parts.value;
    if (k < COUNT_OF(of))
      of[k] = parts;
  }
  Expr *value = expr_rebuild(context, e, operands);
  if (e->kind != KIND_FLOAT || value->op != e->op)
    return plain(value);
  if (is_logarithm(e))
    return (Parts){.value = value, .log = value};
  if (is_logsumexp(e))
    return logsumexp_parts(parting, value, of[0]);
  if (is_extreme(e) || e->op == OP_MAX || e->op == OP_MIN)
    return chosen_if(value, is_open(of[0]) || is_open(of[1]) || of[0].is_chosen || of[1].is_chosen);
  switch (e->op) {
  case OP_READ: return read_parts(parting, value);
  case OP_ADD:
  case OP_SUBTRACT: return sum_parts(parting, e->op, of[0], of[1]);
  case OP_NEGATE: return scaled_parts(context, value, 0, of[0]);
  case OP_SELECT: return selected_parts(context, value, operands[0], of[1], of[2]);
  case OP_CAST:
    return e->type == parting->program->float_type && of[0].log
               ? (Parts){value, of[0].top, of[0].log, .has_finite_top = of[0].has_finite_top}
               : plain(value);
  default: break;
  }
  int scaled = scaled_operand(e);
  if (scaled < 0 || (!of[scaled].log && !of[scaled].is_chosen))
    return plain(value);
  return scaled_parts(context, value, value->operands[0] != operands[scaled], of[scaled]);
}

static Parts parts_of(Parting *parting, Expr *e) {
  Parts *parts = table_get(&parting->known, e);
  if (!parts) {
    parts = NEW(parting->context, Parts);
    *parts = find_parts(parting, e);
    table_set(parting->context, &parting->known, e, parts);
  }
  return *parts;
}

static void add_definition(Parting *parting, Definition *definition) {
  PUSH(parting->context, parting->done, definition);
  table_set(parting->context, &parting->definitions, definition->tensor, definition);
}

// Replaces `*part` by a read of a new definition.
static Definition *define_part(Parting *parting, const Definition *whole, const char *word, Expr **part) {
  Context *context = parting->context;
  const char *name = format_string(context, "%s_%s", whole->tensor->name, word);
  while (names_a_tensor(parting->program, name))
    name = format_string(context, "%s_", name);
  Definition *definition =
      define_intermediate(context, parting->program, name, whole->indices, *part, whole->place);
  definition->tensor->is_safeguard = whole->tensor->is_safeguard;
  add_definition(parting, definition);
  *part = definition_read(context, definition);
  return definition;
}

// A prefix or a segment may be computed in a way that a term with a shift for each row would spoil.
static bool may_be_saved(Parting *parting, Expr *e) {
  return is_logsumexp(e) && exprs_within(e->free, reduce_term(e)->free) &&
         !is_shifted_logsumexp(parting->context, &parting->definitions, e);
}

// The logarithm reads the top by its name, so that the maximum is found once.
static void name_parts_of_logsumexp(Parting *parting, NamedParts *named, Expr *written) {
  Parts *parts = &named->parts, term = parts_of(parting, reduce_term(without_finite_test(written)));
  Domain domain = domain_of(without_finite_test(parts->value));
  parts->has_finite_top = true;
  parts->top = top_of(parting, domain, term);
  // TSL would write the maximum twice.
  if (parting->for_saving) {
    Expr *maximum = without_finite_test(parts->top);
    define_part(parting, named->whole, "max", &maximum);
    parts->top = finite_or_zero(parting->context, maximum);
  }
  named->top = define_part(parting, named->whole, "top", &parts->top);
  parts->log = log_below(parting, domain, term, parts->top);
  if (without_finite_test(written) != written)
    parts->log = finite_or_zero(parting->context, parts->log);
  named->log = define_part(parting, named->whole, "log", &parts->log);
  // What a gradient subtracts from the terms; see gradient/weights.c.
  Expr *finite = finite_or_zero(parting->context, parts->log);
  if (parting->for_saving)
    define_part(parting, named->whole, "finite_log", &finite);
}

static void name_parts(Parting *parting, Definition *definition, Expr *written, Parts parts) {
  NamedParts *named = TABLE_RECORD(parting->context, &parting->named, definition->tensor, NamedParts);
  *named = (NamedParts){parts, .whole = definition};
  if (!parts.top || parts.is_chosen)
    return;
  if (is_logsumexp(without_finite_test(written))) {
    name_parts_of_logsumexp(parting, named, written);
    return;
  }
  named->top = define_part(parting, definition, "top", &named->parts.top);
  named->log = define_part(parting, definition, "log", &named->parts.log);
}

// With the logsumexp written out, its logarithm is made finite by the definition that finds it.
static Expr *with_logsumexp_in_sight(Parting *parting, const Definition *definition) {
  Expr *value = definition->value, *read = without_finite_test(value);
  const NamedParts *named =
      read != value && read->op == OP_READ ? table_get(&parting->named, read->tensor) : NULL;
  if (parting->for_saving || !named || !named->log || !is_logsumexp(named->whole->value) ||
      !same_exprs(read->tensor->shape, definition->tensor->shape) || read->free.count != read->count)
    return value;
  return finite_or_zero(parting->context, definition_at_read(parting->context, named->whole, read));
}

static void part_definition(Parting *parting, Definition *definition) {
  const Tensor *tensor = definition->tensor;
  Expr *written = definition->value, *opened = with_logsumexp_in_sight(parting, definition);
  Parts parts = parts_of(parting, opened);
  definition->value = parts_of(parting, written).value;
  bool is_unrounded =
      tensor->type == parting->program->float_type && !definition->step && !definition->targets.count;
  if (is_unrounded &&
      (parts.log || parts.is_chosen || (parting->for_saving && may_be_saved(parting, parts.value))))
    name_parts(parting, definition, opened, parts);
  add_definition(parting, definition);
}

// A value is the sum of its parts if they are read, and else they go. If only they are read, the logarithm
// takes the value's name, by which a schedule may know it.
static void keep_what_is_read(Parting *parting) {
  Context *context = parting->context;
  Table read = {0}, dropped = {0};
  for (int at = parting->done.count - 1; at >= 0; at--) {
    Definition *definition = parting->done.items[at];
    Tensor *tensor = definition->tensor;
    const NamedParts *named = table_get(&parting->named, tensor);
    bool is_parted = named && named->log;
    if (is_parted &&
        (table_get(&read, named->log->tensor) || (parting->for_saving && is_logsumexp(named->log->value)))) {
      definition->value = expr_add(context, named->parts.top, named->parts.log);
      if (tensor->role == TENSOR_INTERMEDIATE && !table_get(&read, tensor)) {
        table_add(context, &dropped, tensor);
        if (!parting->for_saving)
          named->log->tensor->name = tensor->name;
      }
    } else if (is_parted) {
      table_add(context, &dropped, named->log->tensor);
      if (!table_get(&read, named->top->tensor))
        table_add(context, &dropped, named->top->tensor);
    }
    if (!table_get(&dropped, tensor))
      add_tensors_read(context, &read, definition_nodes(context, definition));
  }
  parting->program->definitions = (Definitions){0};
  EACH (definition, parting->done)
    if (!table_get(&dropped, (*definition)->tensor))
      PUSH(context, parting->program->definitions, *definition);
}

static void part_program(Context *context, Program *program, bool for_saving) {
  Parting parting = {.context = context, .program = program, .for_saving = for_saving};
  EACH (definition, program->definitions)
    part_definition(&parting, *definition);
  keep_what_is_read(&parting);
}

void part_logsumexps(Context *context, Program *program, const Request *request) {
  (void)request;
  part_program(context, program, false);
}

void part_logsumexps_for_saving(Context *context, Program *program) {
  part_program(context, program, true);
}
