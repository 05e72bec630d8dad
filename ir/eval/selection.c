// Selections. The terms are sorted once, for all the ranks that are asked of them.
#include "ir/eval/node.h"

#include <math.h>
#include <stdlib.h>

// The most terms that one selection keeps in order, over all its rows.
enum { MAX_SORTED_TERMS = 1 << 26 };

typedef struct {
  Value order;
  int64_t position;
} SortedTerm;

typedef struct {
  int64_t row; // plus 1; 0 where nothing is kept
  int64_t count;
} SortedRow;

// Direct-mapped, by the values of the indices that the order and the condition use.
typedef struct SortedRows {
  int64_t capacity;
  SortedRow *rows;
  SortedTerm *terms;
} SortedRows;

static int compare_positions(const SortedTerm *a, const SortedTerm *b) {
  return (a->position > b->position) - (a->position < b->position);
}

static int compare_integers(const void *left, const void *right) {
  const SortedTerm *a = left, *b = right;
  int order = (a->order.integer < b->order.integer) - (a->order.integer > b->order.integer);
  return order ? order : compare_positions(a, b);
}

static int compare_floats(const void *left, const void *right) {
  const SortedTerm *a = left, *b = right;
  int order = (a->order.real < b->order.real) - (a->order.real > b->order.real);
  order = order ? order : !isnan(a->order.real) - !isnan(b->order.real);
  return order ? order : compare_positions(a, b);
}

// Returns how many terms there are.
static int64_t sort_terms(Evaluator *evaluator, Node *node, SortedTerm *terms) {
  Node *order = node->operands[0]->operands[1], *index = node->operands[2];
  int64_t count = 0;
  for (bool more = first_point(evaluator, &index, 1); more; more = next_point(evaluator, &index, 1)) {
    if (evaluate_node(evaluator, node->operands[1]).integer)
      terms[count++] = (SortedTerm){evaluate_node(evaluator, order), index->value.integer};
  }
  qsort(terms, (size_t)count, sizeof *terms,
        order->e->kind == KIND_FLOAT ? compare_floats : compare_integers);
  return count;
}

// Numbers the rows that sort differently. Returns false if they cannot be.
static bool locate_row(const Node *node, int64_t *row, int64_t *rows) {
  *row = 0;
  *rows = 1;
  for (int i = 0; i < node->e->free.count; i++) {
    const Node *symbol = node->free[i];
    if (!expr_uses(selection_order(node->e), symbol->e) && !expr_uses(reduce_condition(node->e), symbol->e))
      continue;
    if (!expr_is_index(symbol->e) || __builtin_mul_overflow(*rows, symbol->extent, rows))
      return false;
    *row = *row * symbol->extent + symbol->value.integer;
  }
  return true;
}

static SortedRows *create_rows(Evaluator *evaluator, int64_t rows, int64_t extent) {
  SortedRows *sorted = NEW(evaluator->context, SortedRows);
  sorted->capacity = smaller(rows, larger(MAX_SORTED_TERMS / extent, 1));
  sorted->rows = allocate_buffer(evaluator, sorted->capacity, sizeof(SortedRow));
  sorted->terms = allocate_buffer(evaluator, sorted->capacity * extent, sizeof(SortedTerm));
  return sorted;
}

Value run_selection(Evaluator *evaluator, Node *node) {
  Node *term = node->operands[0], *index = node->operands[2];
  Value nothing = constant_value(reducer_identity(evaluator->context, REDUCE_MAX, node->e->kind));
  if (index->extent <= 0)
    return nothing;
  int64_t row, rows;
  bool keeps = locate_row(node, &row, &rows);
  if (!node->sorted)
    node->sorted = create_rows(evaluator, keeps ? rows : 1, index->extent);
  int64_t slot = keeps ? row % node->sorted->capacity : 0;
  SortedRow *kept = &node->sorted->rows[slot];
  SortedTerm *terms = node->sorted->terms + slot * index->extent;
  if (!keeps || kept->row != row + 1)
    *kept = (SortedRow){row + 1, sort_terms(evaluator, node, terms)};
  int64_t rank = kept->count ? evaluate_node(evaluator, term->operands[2]).integer : -1;
  if (rank < 0 || rank >= kept->count)
    return nothing;
  set_symbol(evaluator, index, (Value){.integer = terms[rank].position});
  return evaluate_node(evaluator, term->operands[0]);
}
