// Decides when a stored value may stand for the exact one in a derivative.
//
// A rounded output is off by a part in a few hundred. That is harmless in a factor, but where slopes cancel,
// what is left of them may be far smaller than that. So such a value is computed again, but for two cases
// that each save a contraction, and in which a framework makes the same error with the same types:
//
// - the result of a function such as exp or tanh, in that function's own derivative;
// - a weighted mean, for the slope of its normaliser, if the scores pass their slopes only to contractions.
//   Those round the slopes anyway. A scale or a bias of the scores would add up the errors of whole rows.
//
// Neither holds under `exact`, or for a value computed from anything more precise than itself.
#include "passes/gradient/private.h"
#include "passes/normal/logsumexp.h"

// A bit for each float type that a value is computed from.
typedef struct {
  unsigned all, active;
} Sources;

static Sources sources_of(Gradient *gradient, Expr *e) {
  Sources sources = {0};
  EACH (node, expr_nodes(gradient->context, e)) {
    if ((*node)->op != OP_READ || (*node)->kind != KIND_FLOAT)
      continue;
    const Tensor *tensor = (*node)->tensor;
    const Sources *inner = table_get(&gradient->sources, tensor);
    bool is_active = table_get(&gradient->active, tensor);
    sources.all |= inner ? inner->all : 1U << tensor->type;
    sources.active |= !is_active ? 0 : inner ? inner->active : 1U << tensor->type;
  }
  return sources;
}

unsigned source_types(Gradient *gradient, Expr *e) {
  return sources_of(gradient, e).all;
}

bool is_rounded(const Gradient *gradient, const Tensor *tensor) {
  return tensor->declared && type_kind(tensor->type) == KIND_FLOAT &&
         type_bits(tensor->type) < type_bits(gradient->program->float_type);
}

// The members of a recurrence read each other, so they start from none.
void note_sources(Gradient *gradient, Definitions group) {
  EACH (member, group)
    if (!is_rounded(gradient, (*member)->tensor))
      *TABLE_RECORD(gradient->context, &gradient->sources, (*member)->tensor, Sources) = (Sources){0};
  for (bool grows = true; grows;) {
    grows = false;
    EACH (member, group) {
      Sources *known = table_get(&gradient->sources, (*member)->tensor);
      if (!known)
        continue;
      Sources found = sources_of(gradient, (*member)->value);
      grows |= group.count > 1 && (found.all != known->all || found.active != known->active);
      *known = found;
    }
  }
}

static bool rounding_is_no_news(const Gradient *gradient, const Tensor *tensor, unsigned sources) {
  return gradient->program->precision != PRECISION_EXACT && type_bits(tensor->type) == 16 &&
         sources == 1U << tensor->type;
}

static bool fills_its_tensor(const Definition *definition) {
  return definition->value->free.count == definition->indices.count;
}

bool stored_value_is_exact(const Gradient *gradient, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  Expr *value = definition->value;
  if (!fills_its_tensor(definition) || is_rounded(gradient, tensor))
    return false;
  // The states of a recurrence are not held in parts.
  if (definition->step && is_reduction(value, REDUCE_LOGSUMEXP))
    return false;
  if (tensor->role == TENSOR_INTERMEDIATE && !tensor->declared)
    return true;
  // Ties are found by comparing bits, which a value from another launch need not share.
  return value->op != OP_REDUCE || (value->reducer != REDUCE_MAX && value->reducer != REDUCE_MIN);
}

bool output_loses_too_much(Gradient *gradient, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  if (type_kind(tensor->type) != KIND_FLOAT)
    return false;
  if (is_rounded(gradient, tensor))
    return definition->step &&
           (tensor->role != TENSOR_OUTPUT ||
            !rounding_is_no_news(gradient, tensor, source_types(gradient, definition->value)));
  return tensor->role == TENSOR_OUTPUT && !definition->step &&
         hides_logarithm(gradient->context, &gradient->definitions, definition->value);
}

Expr *opened_read(Gradient *gradient, Expr *e) {
  const Definition *definition = formula_of(&gradient->definitions, e);
  return definition ? definition_at_read(gradient->context, definition, e) : NULL;
}

// Where the slope of a value goes, by way of elementwise operations alone.
typedef struct {
  Backward *backward;
  Exprs reductions;
  bool reaches_others; // an input, a recurrence, or more than could be searched
  int visits;
} Ends;

static void find_ends(Ends *ends, Expr *e) {
  if (ends->visits > MOST_VISITED || !gradient_is_active(ends->backward, e))
    return;
  Expr *value = opened_read(ends->backward->gradient, e);
  if (++ends->visits > MOST_VISITED || (!value && (e->op == OP_READ || !e->count)))
    ends->reaches_others = true;
  else if (value)
    find_ends(ends, value);
  else if (e->op == OP_REDUCE)
    exprs_add_once(ends->backward->context, &ends->reductions, e);
  else
    for (int i = 0; i < e->count; i++)
      find_ends(ends, e->operands[i]);
}

static Ends ends_of(Backward *backward, Expr *e) {
  Ends ends = {.backward = backward};
  find_ends(&ends, e);
  return ends;
}

// Whether `e` is a sum of products of two or more factors, and nothing that scales it has a slope.
static bool is_plain_contraction(Backward *backward, Expr *e) {
  if (e->reducer != REDUCE_SUM)
    return false;
  int varying = 0;
  EACH (factor, product_factors(backward->context, reduce_term(e))) {
    if (!factor->divides && expr_uses_any(factor->value, reduce_indices(e)))
      varying++;
    else if (gradient_is_active(backward, factor->value))
      return false;
  }
  return varying >= 2;
}

// Equal scores may bind other indices, so they are known by the tensors that they read.
static bool reduces_scores(Backward *backward, Expr *normaliser, const Table *shared) {
  Ends scores = ends_of(backward, reduce_term(normaliser));
  if ((normaliser->reducer != REDUCE_SUM && normaliser->reducer != REDUCE_LOGSUMEXP) || scores.reaches_others)
    return false;
  EACH (score, scores.reductions) {
    if (!expr_uses_any(*score, reduce_indices(normaliser)) || !is_plain_contraction(backward, *score))
      return false;
    EACH (read, nodes_of_op(backward->context, *score, OP_READ))
      if (!table_get(shared, (*read)->tensor))
        return false;
  }
  return true;
}

bool normalises(Backward *backward, Expr *part, Expr *sum) {
  Ends ends = ends_of(backward, part);
  Table shared = {0};
  EACH (score, ends_of(backward, reduce_term(sum)).reductions)
    add_tensors_read(backward->context, &shared, expr_nodes(backward->context, *score));
  EACH (reduction, ends.reductions)
    if (!reduces_scores(backward, *reduction, &shared))
      return false;
  return ends.reductions.count > 0 && ends.visits <= MOST_VISITED;
}

bool may_be_too_coarse(Backward *backward, Expr *x) {
  unsigned sources = source_types(backward->gradient, x), wide = 1U << TYPE_F32;
  return sources & wide && sources & ~wide && backward->gradient->program->float_type == TYPE_F32;
}

Expr *exact_value(const Backward *backward, Expr *e) {
  const Definition *definition = backward->definition;
  return e == definition->value && stored_value_is_exact(backward->gradient, definition)
             ? definition_read(backward->context, definition)
             : e;
}

static bool is_rounded_whole(const Backward *backward, const Expr *e) {
  const Definition *definition = backward->definition;
  return e == definition->value && fills_its_tensor(definition) &&
         is_rounded(backward->gradient, definition->tensor);
}

// A smaller reduction among its operands is a statistic, whose own slope needs the operands anyway.
static bool is_dear(Backward *backward, Expr *e) {
  Exprs reductions = ends_of(backward, e).reductions;
  EACH (reduction, reductions)
    if ((*reduction)->free.count < e->free.count)
      return false;
  return reductions.count > 0;
}

Expr *value_of_function(Backward *backward, Expr *e) {
  const Tensor *tensor = backward->definition->tensor;
  bool serves = is_rounded_whole(backward, e) && tensor->role == TENSOR_INPUT &&
                rounding_is_no_news(backward->gradient, tensor, source_types(backward->gradient, e)) &&
                is_dear(backward, e);
  return serves ? definition_read(backward->context, backward->definition) : exact_value(backward, e);
}

Expr *value_of_mean(Backward *backward, Expr *e, Expr *term) {
  if (!is_rounded_whole(backward, e))
    return exact_value(backward, e);
  unsigned sources = sources_of(backward->gradient, term).active;
  return rounding_is_no_news(backward->gradient, backward->definition->tensor, sources)
             ? definition_read(backward->context, backward->definition)
             : NULL;
}

Expr *value_of_quotient(Backward *backward, Expr *e, Expr *divisor) {
  Product factors = is_rounded_whole(backward, e) ? factors_of(backward->context, e) : (Product){0};
  EACH (factor, factors.numerators) {
    Exprs sums = ends_of(backward, *factor).reductions;
    if (sums.count == 1 && sums.items[0]->reducer == REDUCE_SUM &&
        normalises(backward, divisor, sums.items[0]) && value_of_mean(backward, e, *factor))
      return definition_read(backward->context, backward->definition);
  }
  return exact_value(backward, e);
}
