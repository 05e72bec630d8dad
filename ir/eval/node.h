// Expressions made ready to be evaluated at many points. For the files of ir/eval/ alone.
//
// Evaluation is lazy, so that a condition guards what it selects. A node remembers its value until one of its
// free symbols changes; a reduction or scan that is asked for a point again also keeps a table of its values.
#ifndef TESSEL_IR_EVAL_NODE_H
#define TESSEL_IR_EVAL_NODE_H

#include "ir/eval/eval.h"

// A tensor's values, dense and row-major.
typedef struct {
  Value *values;
  int64_t count, shape[MAX_RANK];
} Storage;

typedef struct Node {
  Op op;
  bool is_leaf, remembers;
  Value value;
  uint64_t time; // when `value` was last set
  const Expr *e;
  struct Node **operands, **free;
  int64_t extent;         // of an index
  bool is_bound;          // of an index or carry
  const Storage *storage; // of a read
  bool revisited;         // of a reduction: some loop around it has an index that it does not use
  struct Memo *memo;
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

// Visit all points of some indices, the last one fastest. Each returns whether there is such a point.
bool first_point(Evaluator *evaluator, Node *const *indices, int count);
bool next_point(Evaluator *evaluator, Node *const *indices, int count);
void set_symbol(Evaluator *evaluator, Node *symbol, Value value);
// As value_convert, but for the option that turns rounding off.
Value store_as(const Evaluator *evaluator, Type type, Kind kind, Value value);

#endif
