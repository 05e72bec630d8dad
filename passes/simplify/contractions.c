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
  Factors factors;
  Exprs summed;
  Expr *guard; // of sizes; the sum is 0 where it is false
  double written_cost;
  int budget; // of nodes to open, since a product may share its parts
} SummedProduct;

// How often a tensor or a reduction is used. One that this pass made is used once.
static int uses_of(const Table *uses, const void *key) {
  const int *count = table_get(uses, key);
  return count ? *count : 1;
}

static void count_use(Context *context, Table *uses, const Expr *e) {
  if (e->op == OP_READ || e->op == OP_REDUCE)
    ++*TABLE_RECORD(context, uses, e->op == OP_READ ? (const void *)e->tensor : e, int);
}

static void count_uses(Context *context, Table *uses, const Definition *definition) {
  Exprs roots = definition_roots(context, definition), nodes = definition_nodes(context, definition);
  EACH (root, roots)
    count_use(context, uses, *root);
  EACH (node, nodes) {
    for (int i = 0; i < (*node)->count; i++)
      count_use(context, uses, (*node)->operands[i]);
  }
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

// A product, with its factors and indices numbered.
typedef struct {
  SummedProduct *product;
  Network network;
  Factor factors[MAX_NETWORK];
  Factors constants; // the factors that use no summed index
  Exprs indices;
} NumberedProduct;

static bool number_factor(NumberedProduct *numbered, Factor factor) {
  Context *context = numbered->product->editor->context;
  Network *network = &numbered->network;
  exprs_add_all(context, &numbered->indices, factor.value->free);
  if (network->factor_count == MAX_NETWORK || numbered->indices.count > MAX_NETWORK)
    return false;
  EACH (index, factor.value->free)
    network->uses[network->factor_count] |= (uint64_t)1 << exprs_find(numbered->indices, *index);
  numbered->factors[network->factor_count++] = factor;
  return true;
}

static bool number_product(NumberedProduct *numbered, const Expr *condition) {
  const SummedProduct *product = numbered->product;
  EACH (factor, product->factors) {
    if (!expr_uses_any(factor->value, product->summed))
      PUSH(product->editor->context, numbered->constants, *factor);
    else if (!number_factor(numbered, *factor))
      return false;
  }
  for (int i = 0; i < numbered->indices.count; i++) {
    Expr **index = &numbered->indices.items[i];
    numbered->network.extents[i] = editor_points(product->editor, (Exprs){index, 1, 1});
    if (exprs_find(product->summed, *index) < 0 || expr_uses(condition, *index))
      numbered->network.kept |= (uint64_t)1 << i;
  }
  return numbered->network.factor_count > 1;
}

static bool fits_tensors(const Group *group) {
  return __builtin_popcountll(group->indices) <= MAX_RANK &&
         (!group->left || (fits_tensors(group->left) && fits_tensors(group->right)));
}

static Expr *apply_factor(Context *context, Expr *e, Factor factor) {
  return expr_binary(context, factor.divides ? OP_DIVIDE : OP_MULTIPLY, e, factor.value);
}

static Factor build_group(NumberedProduct *numbered, const Group *group);

static Factor build_product(NumberedProduct *numbered, const Group *group) {
  if (!group->left)
    return numbered->factors[__builtin_ctzll(group->factors)];
  Context *context = numbered->product->editor->context;
  Factor a = build_group(numbered, group->left), b = build_group(numbered, group->right);
  if (a.divides && !b.divides)
    return (Factor){.value = apply_factor(context, b.value, a)};
  return (Factor){.value = apply_factor(context, apply_factor(context, expr_integer(context, 1), a), b)};
}

static Factor build_group(NumberedProduct *numbered, const Group *group) {
  SummedProduct *product = numbered->product;
  Context *context = product->editor->context;
  Factor factor = build_product(numbered, group);
  if (!group->summed)
    return factor;
  Exprs indices = {0};
  for (uint64_t rest = group->summed; rest; rest &= rest - 1) {
    Expr *index = numbered->indices.items[__builtin_ctzll(rest)];
    PUSH(context, indices, index);
    product->summed = exprs_without(context, product->summed, index);
    // An empty sum is 0 whatever its other factors are.
    product->guard = expr_and(context, product->guard,
                              expr_less(context, expr_integer(context, 0), index->symbol->extent));
  }
  Expr *sum = expr_reduce(context, REDUCE_SUM, indices, expr_bool(context, true),
                          apply_factor(context, expr_integer(context, 1), factor));
  return (Factor){.value = editor_hoist(product->editor, "sum", sum)};
}

static Expr *regroup_sum(Editor *editor, Expr *sum) {
  Context *context = editor->context;
  if (sum->reducer != REDUCE_SUM || !editor_can_hoist(editor, sum))
    return sum;
  SummedProduct product = {.editor = editor,
                           .summed = reduce_indices(sum),
                           .guard = expr_bool(context, true),
                           .budget = 4 * MAX_NETWORK};
  add_term(&product, reduce_indices(sum), reduce_term(sum));
  if (product.summed.count < 2)
    return sum;
  NumberedProduct *numbered = NEW(context, NumberedProduct);
  numbered->product = &product;
  if (!number_product(numbered, reduce_condition(sum)))
    return sum;
  const Group *whole = order_network(context, &numbered->network);
  if (!(whole->cost < WORTHWHILE_SHARE * product.written_cost) || !fits_tensors(whole))
    return sum;
  Expr *term = build_product(numbered, whole).value;
  EACH (constant, numbered->constants)
    term = apply_factor(context, term, *constant);
  Expr *regrouped = expr_reduce(context, REDUCE_SUM, product.summed, reduce_condition(sum), term);
  return expr_select(context, simplify(context, editor->facts, product.guard), regrouped,
                     expr_zero(context, sum->kind));
}

void order_contractions(Context *context, Program *program, const Request *request) {
  Table uses = {0};
  EACH (definition, program->definitions)
    count_uses(context, &uses, *definition);
  edit_reductions(context, program, request, &uses, regroup_sum);
}
