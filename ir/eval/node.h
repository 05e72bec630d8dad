// Expressions made ready to be evaluated at many points. For the files of ir/eval/ alone.
//
// Evaluation is lazy, so that a condition guards what it selects. A node remembers its value until one of its
// free symbols changes; a reduction or scan that is asked for a point again also keeps a table of its values.
//
// A logarithm that is added to a huge value, as in a logsumexp, would be rounded away even in a double. What
// the rounding takes from it is kept as the sum's rest. That follows the value through names, selects and
// scales, and joins it again once a difference has cancelled the huge part.
#ifndef TESSEL_IR_EVAL_NODE_H
#define TESSEL_IR_EVAL_NODE_H

#include "ir/eval/eval.h"

// A tensor's values, dense and row-major.
typedef struct {
  Value *values;
  double *rests; // NULL if the values have none
  bool is_logarithm;
  int64_t count, shape[MAX_RANK];
} Storage;

typedef struct Node {
  Op op;
  bool is_leaf, remembers;
  bool is_logarithm, has_rest;
  bool may_meet_itself; // a difference in an exponent, of a value and perhaps its own rounded copy
  Value value;
  double rest;
  uint64_t time; // when `value` was last set
  const Expr *e;
  struct Node **operands, **free;
  int64_t extent;         // of an index
  bool is_bound;          // of an index or carry
  const Storage *storage; // of a read
  bool revisited;         // of a reduction: some loop around it has an index that it does not use
  struct Memo *memo;
  struct SortedRows *sorted; // of a selection
} Node;

typedef struct {
  Context *context;
  const Program *program;
  EvalOptions options;
  int64_t *sizes;
  Table storages; // of tensors
  Table symbols;  // the nodes of sizes and scalars
  Table nodes;    // of the definition in hand
  const Definition *definition;
  uint64_t clock;
  VECTOR(void *) buffers;
} Evaluator;

// Zeroed memory that is freed when the evaluation ends.
void *allocate_buffer(Evaluator *evaluator, int64_t count, size_t item_size);
// `loops` are the indices bound around `e`, outermost first.
Node *prepare_node(Evaluator *evaluator, Expr *e, Exprs loops);
Value compute_node(Evaluator *evaluator, Node *node);

static inline Value evaluate_node(Evaluator *evaluator, Node *node) {
  return node->is_leaf ? node->value : compute_node(evaluator, node);
}

// rest.c

// Sets `is_logarithm` and `has_rest`, from those of the operands.
void classify_node(const Evaluator *evaluator, Node *node);
// a - b, for a node that may meet itself.
double exponent_difference(const Evaluator *evaluator, double a, double b);
// Returns a + b, and sets `rest` to what rounding took from it.
double add_with_rest(double a, double b, double *rest);
double rest_of_rounding(double exact, double rounded);
double rest_of_extreme(Op op, double a, double a_rest, double b, double b_rest);
// Sets the rest of an elementwise node that has just been computed, and returns its value, made better by
// the operands' rests.
double settle_rest(Node *node, double value);

// selection.c

// Its index is bound.
Value run_selection(Evaluator *evaluator, Node *node);

// node.c

// Visit all points of some indices, the last one fastest. Each returns whether there is such a point.
bool first_point(Evaluator *evaluator, Node *const *indices, int count);
bool next_point(Evaluator *evaluator, Node *const *indices, int count);
void set_symbol(Evaluator *evaluator, Node *symbol, Value value);
// As value_convert, but for the option that turns rounding off.
Value store_as(const Evaluator *evaluator, Type type, Kind kind, Value value);

#endif
