// Flattens a sum of products, with the sums of products among its factors, and groups it anew.
#include "passes/simplify/contraction_order.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/rewrites.h"

// The estimate is rough, so the order that the user wrote stands unless another is clearly better.
#define WORTHWHILE_SHARE 0.6
// Inner sums are opened only while there are fewer factors than this, which keeps long chains cheap.
enum { MAX_FACTORS_TO_OPEN = 12 };

typedef struct {
  Editor *editor;
  Factors factors, constants; // the latter use no summed index
  Exprs summed;
  Expr *guard; // of sizes; the sum is 0 where it is false
  double written_cost;
  int budget;    // of nodes to open, since a product may share its parts
  Exprs indices; // of the factors, as the network numbers them
} SummedProduct;

// How often a tensor or a reduction is used. One that this pass made is used once.
static int uses_of(const Table *uses, const void *key) {
  const int *count = table_get(uses, key);
  return count ? *count : 1;
}

static void count_uses(Context *context, Table *uses, const Definition *definition) {
  Exprs used = definition_roots(context, definition);
  EACH (node, definition_nodes(context, definition))
    PUSH_ALL(context, used, expr_operands(*node));
  EACH (e, used)
    if ((*e)->op == OP_READ || (*e)->op == OP_REDUCE)
      ++*TABLE_RECORD(context, uses, (*e)->op == OP_READ ? (const void *)(*e)->tensor : *e, int);
}

static bool is_guarded_by_sizes(Context *context, const Expr *e) {
  return e->op == OP_SELECT && !e->operands[0]->free.count && e->operands[2] == expr_zero(context, e->kind);
}

// Whether `e` is a plain sum, perhaps scaled or guarded.
static bool leads_to_sum(Context *context, const Expr *e, int depth) {
  if (is_guarded_by_sizes(context, e))
    e = e->operands[1];
  if (depth == 4 || (e->op != OP_MULTIPLY && e->op != OP_DIVIDE))
    return is_plain_reduction(e, REDUCE_SUM);
  return leads_to_sum(context, e->operands[0], depth + 1) ||
         (e->op == OP_MULTIPLY && leads_to_sum(context, e->operands[1], depth + 1));
}

// The sum that a read stands for, if nothing else reads it and it is not rounded; else NULL.
static Expr *sum_behind(const Editor *editor, const Expr *read) {
  const Definition *definition = editor_formula(editor, read);
  if (!definition || read->tensor->role != TENSOR_INTERMEDIATE || read->tensor->declared ||
      uses_of(editor->state, read->tensor) > 1 || definition->value->kind != read->kind ||
      !leads_to_sum(editor->context, definition->value, 0))
    return NULL;
  return definition_at_read(editor->context, definition, read);
}

static void add_factors(SummedProduct *product, Expr *e);

// Factors that use none of a sum's indices cost nothing, since fusion moves them out of it.
static void add_term(SummedProduct *product, Exprs indices, Expr *term) {
  Context *context = product->editor->context;
  int first = product->factors.count;
  add_factors(product, term);
  Exprs visited = {0};
  for (int i = first; i < product->factors.count; i++) {
    const Expr *factor = product->factors.items[i].value;
    if (expr_uses_any(factor, indices))
      exprs_add_all(context, &visited, exprs_common(context, factor->free, term->free));
  }
  product->written_cost += editor_points(product->editor, visited);
}

static void add_inner_sum(SummedProduct *product, const Expr *sum) {
  Context *context = product->editor->context;
  Exprs bound = reduce_indices(sum), fresh = exprs_fresh(context, bound);
  PUSH_ALL(context, product->summed, fresh);
  product->written_cost += storing_cost(editor_points(product->editor, sum->free));
  add_term(product, fresh, expr_substitute(context, reduce_term(sum), bound, fresh));
}

static bool open_factor(SummedProduct *product, Expr *e) {
  Context *context = product->editor->context;
  if (e->op == OP_MULTIPLY || e->op == OP_DIVIDE) {
    add_factors(product, e->operands[0]);
    if (e->op == OP_MULTIPLY)
      add_factors(product, e->operands[1]);
    else
      PUSH(context, product->factors, (Factor){e->operands[1], .divides = true});
    return true;
  }
  if (product->factors.count >= MAX_FACTORS_TO_OPEN || product->summed.count >= MAX_FACTORS_TO_OPEN ||
      !expr_uses_any(e, product->summed))
    return false;
  if (is_guarded_by_sizes(context, e)) {
    product->guard = expr_and(context, product->guard, e->operands[0]);
    add_factors(product, e->operands[1]);
    return true;
  }
  if (is_plain_reduction(e, REDUCE_SUM) && uses_of(product->editor->state, e) == 1 &&
      editor_can_hoist(product->editor, e)) {
    add_inner_sum(product, e);
    return true;
  }
  Expr *sum = sum_behind(product->editor, e);
  if (sum)
    add_factors(product, sum);
  return sum != NULL;
}

static void add_factors(SummedProduct *product, Expr *e) {
  if (product->budget-- <= 0 || !open_factor(product, e))
    PUSH(product->editor->context, product->factors, (Factor){.value = e});
}

// Sets the constants apart, and numbers the rest. False if they are too many, or too few to be ordered.
static bool make_network(SummedProduct *product, const Expr *condition, Network *network) {
  Context *context = product->editor->context;
  Factors varying = {0};
  EACH (factor, product->factors)
    PUSH(context, *(expr_uses_any(factor->value, product->summed) ? &varying : &product->constants), *factor);
  EACH (factor, varying)
    exprs_add_all(context, &product->indices, factor->value->free);
  if (varying.count < 2 || varying.count > MAX_NETWORK || product->indices.count > MAX_NETWORK)
    return false;
  product->factors = varying;
  *network = (Network){.factor_count = varying.count};
  for (int i = 0; i < product->indices.count; i++) {
    Expr **index = &product->indices.items[i];
    network->extents[i] = editor_points(product->editor, (Exprs){index, 1, 1});
    network->kept |= (uint64_t)(!CONTAINS(product->summed, *index) || expr_uses(condition, *index)) << i;
    for (int k = 0; k < varying.count; k++)
      network->uses[k] |= (uint64_t)expr_uses(varying.items[k].value, *index) << i;
  }
  return true;
}

static bool fits_tensors(const Group *group) {
  return __builtin_popcountll(group->indices) <= MAX_RANK &&
         (!group->left || (fits_tensors(group->left) && fits_tensors(group->right)));
}

static Factor build_group(SummedProduct *product, const Group *group);

static Factor build_product(SummedProduct *product, const Group *group) {
  if (!group->left)
    return product->factors.items[__builtin_ctzll(group->factors)];
  Context *context = product->editor->context;
  Factor a = build_group(product, group->left), b = build_group(product, group->right);
  if (a.divides && !b.divides)
    return (Factor){.value = apply_factor(context, b.value, a)};
  return (Factor){.value = apply_factor(context, apply_factor(context, NULL, a), b)};
}

static Factor build_group(SummedProduct *product, const Group *group) {
  Context *context = product->editor->context;
  Factor factor = build_product(product, group);
  if (!group->summed)
    return factor;
  Exprs indices = {0};
  for (uint64_t rest = group->summed; rest; rest &= rest - 1) {
    Expr *index = product->indices.items[__builtin_ctzll(rest)];
    PUSH(context, indices, index);
    product->summed = exprs_without(context, product->summed, index);
    // An empty sum is 0 whatever its other factors are.
    product->guard = expr_and(context, product->guard,
                              expr_less(context, expr_integer(context, 0), index->symbol->extent));
  }
  Expr *sum = expr_reduce(context, REDUCE_SUM, indices, expr_bool(context, true),
                          apply_factor(context, NULL, factor));
  return (Factor){.value = editor_hoist(product->editor, "sum", sum)};
}

static Expr *regroup_sum(Context *context, Expr *sum, void *state) {
  Editor *editor = state;
  if (!is_reduction(sum, REDUCE_SUM) || !editor_can_hoist(editor, sum))
    return sum;
  SummedProduct product = {.editor = editor,
                           .summed = reduce_indices(sum),
                           .guard = expr_bool(context, true),
                           .budget = 4 * MAX_NETWORK};
  add_term(&product, reduce_indices(sum), reduce_term(sum));
  Network network;
  if (product.summed.count < 2 || !make_network(&product, reduce_condition(sum), &network))
    return sum;
  const Group *whole = order_network(context, &network);
  if (!(whole->cost < WORTHWHILE_SHARE * product.written_cost) || !fits_tensors(whole))
    return sum;
  Expr *term = build_product(&product, whole).value;
  EACH (constant, product.constants)
    term = apply_factor(context, term, *constant);
  Expr *regrouped = expr_reduce(context, REDUCE_SUM, product.summed, reduce_condition(sum), term);
  return expr_select(context, simplify(context, editor->facts, product.guard), regrouped,
                     expr_zero(context, sum->kind));
}

void order_contractions(Context *context, Program *program, const Request *request) {
  Table uses = {0};
  EACH (definition, program->definitions)
    count_uses(context, &uses, *definition);
  edit_program(context, program, request, &uses, regroup_sum);
}
