// A recurrence works in full precision. But where a contraction takes an earlier step as a factor, and would
// round it anyway, it reads a narrow copy, which can go to the tensor cores as it lies in memory.
#include "passes/fuse/loops.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"

typedef struct {
  const PieceGraph *graph;
  Members members;
  const Member *reader;
} Preparation;

static Expr *read_exact(Context *context, Expr *e, void *state) {
  const Preparation *preparation = state;
  EACH (member, preparation->members)
    if (e->op == OP_READ && e->tensor == member->written->tensor)
      return expr_read(context, member->exact.tensor, e->operands);
  return e;
}

static void trace_origins(Context *context, Members members) {
  for (bool changes = true; changes;) {
    changes = false;
    EACH (member, members) {
      Tensor *tensor = member->exact.tensor;
      unsigned origins = tensor->declared ? 0 : narrow_origins(context, member->exact.value);
      changes |= (origins & ~tensor->origins) != 0;
      tensor->origins |= origins;
    }
  }
}

// Whether the op itself rounds the member to f16: all of it, or else some steps of values that cannot
// overflow.
static bool goes_to_f16(const PieceGraph *graph, const Member *member) {
  const Definition *written = member->written;
  enum { F16_BINADES = 15 };
  bool is_bounded = magnitude_of(graph->program->float_type, written->value).high <= F16_BINADES;
  EACH (other, graph->program->definitions) {
    const Tensor *tensor = (*other)->tensor;
    Expr *value = (*other)->value;
    value = value->op == OP_SELECT && is_bounded ? value->operands[1] : value;
    value = value->op == OP_CAST ? value->operands[0] : value;
    bool copies = value->op == OP_READ && value->tensor == written->tensor &&
                  (is_bounded || same_exprs(expr_operands(value), (*other)->indices));
    if (tensor->type == TYPE_F16 && (*other == written || copies))
      return true;
  }
  return false;
}

// The member that `e` reads at an earlier step, or NULL.
static Member *earlier_member(const Preparation *preparation, const Expr *e) {
  EACH (member, preparation->members)
    if (e->op == OP_READ && e->kind == KIND_FLOAT && e->tensor == member->exact.tensor &&
        read_lag(preparation->graph->context, &member->exact, e, preparation->reader->exact.step) > 0)
      return member;
  return NULL;
}

// The type that a factor may be rounded to, where it is `read` or has that as a branch; else the float type.
static Type rounded_type(const Preparation *preparation, Factors factors, Expr *factor, Expr *read) {
  const PieceGraph *graph = preparation->graph;
  Type type = narrow_type(graph->context, graph->program, read);
  if (type == TYPE_F16 && !goes_to_f16(graph, earlier_member(preparation, read)))
    return graph->program->float_type;
  EACH (other, factors)
    if (indices_cross(factor, other->value) &&
        narrow_type(graph->context, graph->program, other->value) == type)
      return type;
  return graph->program->float_type;
}

// NULL if the member can have no copy of that type.
static Tensor *narrow_copy(const PieceGraph *graph, Member *member, Type type) {
  Context *context = graph->context;
  Tensor *tensor = member->stored;
  if (member->factor || type_bits(type) != 16 || type_kind(type) != KIND_FLOAT)
    return member->factor && member->factor->tensor->type == type ? member->factor->tensor : NULL;
  if (tensor->type != type) {
    const char *name = format_string(context, "%s.rounded", tensor->name);
    tensor = tensor_create(context, name, TENSOR_INTERMEDIATE, type, tensor->shape);
    tensor->declared = true;
    tensor->place = member->stored->place;
  }
  if (!may_join_loop(graph, tensor->name))
    return NULL;
  member->factor = NEW(context, Definition);
  *member->factor = member->exact;
  member->factor->tensor = tensor;
  member->factor->value = definition_read(context, &member->exact);
  return tensor;
}

static Expr *with_factor(Context *context, Expr *sum, Expr *from, Expr *to) {
  Expr *term = product_exchange(context, reduce_term(sum), from, to);
  return expr_rebuild(context, sum, exprs_with_item(context, expr_operands(sum), 0, term).items);
}

// A factor that is `read else first` would have to pass through registers. So the first step, which needs
// nothing of the recurrence, gets a sum of its own.
static Expr *narrow_factor(Preparation *preparation, Expr *sum, Factors factors, Expr *factor) {
  Context *context = preparation->graph->context;
  Expr *outer = factor->op == OP_CAST ? factor->operands[0] : factor, *zero = expr_float(context, 0);
  Expr *inner = outer->op == OP_SELECT ? outer->operands[1] : outer;
  Expr *read = inner->op == OP_CAST && outer == factor ? inner->operands[0] : inner;
  Expr *test = outer->op == OP_SELECT ? outer->operands[0] : expr_bool(context, true);
  Expr *first = outer->op == OP_SELECT ? outer->operands[2] : zero;
  Member *member = earlier_member(preparation, read);
  if (!member || (first != zero && (expr_uses_any(test, reduce_indices(sum)) || expr_holds(test, OP_READ) ||
                                    expr_uses(first, preparation->reader->exact.step))))
    return sum;
  Type type = factor->op == OP_CAST ? factor->type
              : inner != read       ? inner->type
                                    : rounded_type(preparation, factors, factor, read);
  Tensor *copy = narrow_copy(preparation->graph, member, type);
  if (!copy)
    return sum;
  Expr *later = with_factor(context, sum, factor,
                            expr_select(context, test, expr_read(context, copy, read->operands), zero));
  first = outer != factor && first != zero ? expr_cast(context, type, first) : first;
  return first == zero ? later : expr_select(context, test, later, with_factor(context, sum, factor, first));
}

static Expr *narrow_factors_of(Context *context, Expr *e, void *state) {
  Factors factors = varying_factors(context, e);
  EACH (factor, factors)
    if (e->op == OP_REDUCE && !factor->divides && crosses_another(factors, factor->value))
      e = narrow_factor(state, e, factors, factor->value);
  return e;
}

void prepare_members(const PieceGraph *graph, Members members) {
  Context *context = graph->context;
  Preparation preparation = {graph, .members = members};
  EACH (member, members) {
    Tensor *tensor = member->exact.tensor;
    member->exact = *member->written;
    member->exact.tensor = tensor;
  }
  EACH (member, members)
    member->exact.value = expr_rewrite(context, member->exact.value, read_exact, &preparation);
  trace_origins(context, members);
  EACH (member, members) {
    preparation.reader = member;
    member->exact.value = expr_rewrite(context, member->exact.value, narrow_factors_of, &preparation);
  }
}
