// A maximum of scores that one kernel stores must match, bit for bit, the scores that another computes again:
// at 1e9 the last bit is 64, which leaves exp(s - m) nothing or overflows it. Gradients do this with what the
// forward op saved, so the two kernels need not even be of one program.
//
// A dot adds its terms in one order whatever its tiles, but a plain sum or a split one does not. So such
// scores are steady: the cost model has them computed by dots, on tensor cores if their type suits those.
// Scores that no dot can make, such as those of a scan, are loose: the planner has them evaluated only once,
// where they are few enough to store.
#include "passes/fuse/fusion.h"
#include "passes/fuse/pieces.h"
#include "passes/normal/regroup.h"
#include "passes/normal/terms.h"

// What a node is part of, by way of elementwise operations.
typedef enum { ROLE_NONE, ROLE_STORED, ROLE_EXPONENT, ROLE_SCORE, ROLE_COUNT } Role;

typedef struct {
  Context *context;
  const PieceGraph *graph; // NULL in a nest
  Table seen[ROLE_COUNT];  // nodes, and the tensors of pieces
  bool finds_sum;
} ScoreWalk;

// Whether what is subtracted comes from memory, and is precise enough to be a maximum.
static bool is_loaded_shift(const ScoreWalk *walk, const Expr *difference) {
  Expr *shift = difference->operands[1];
  if (shift->free.count >= difference->free.count || expr_holds(shift, OP_REDUCE))
    return false;
  EACH (read, nodes_of_op(walk->context, shift, OP_READ)) {
    const Piece *piece = walk->graph ? piece_read(walk->graph, *read) : NULL;
    if ((*read)->kind == KIND_FLOAT && type_bits((*read)->tensor->type) >= 32 &&
        !(piece && piece->holds_reduction))
      return true;
  }
  return false;
}

static Role role_of_operand(const ScoreWalk *walk, const Expr *e, Role role, int operand) {
  if (e->op == OP_REDUCE)
    return role == ROLE_STORED && e->reducer == REDUCE_MAX && operand == 0 ? ROLE_SCORE : ROLE_NONE;
  if (role == ROLE_SCORE)
    return role;
  if (e->op == OP_EXP || e->op == OP_EXP2)
    return ROLE_EXPONENT;
  if (role == ROLE_EXPONENT && e->op == OP_SUBTRACT && operand == 0 && is_loaded_shift(walk, e))
    return ROLE_SCORE;
  // A maximum that meets its terms has done its work here, and one that has joined its logarithm serves no
  // other.
  bool loses_maximum =
      e->operands[operand]->free.count < e->free.count || e->op == OP_ADD || e->op == OP_SUBTRACT;
  return role == ROLE_STORED && loses_maximum ? ROLE_NONE : role;
}

static void visit(ScoreWalk *walk, Expr *e, Role role) {
  if (e->kind != KIND_FLOAT || !table_add(walk->context, &walk->seen[role], e))
    return;
  if (e->op == OP_READ)
    table_set(walk->context, &walk->seen[role], e->tensor, e);
  walk->finds_sum |= role == ROLE_SCORE && is_reduction(e, REDUCE_SUM);
  for (int k = 0; k < e->count; k++)
    visit(walk, e->operands[k], role_of_operand(walk, e, role, k));
}

void mark_steady_pieces(PieceGraph *graph) {
  ScoreWalk walk = {.context = graph->context, .graph = graph};
  for (int at = graph->pieces.count - 1; at >= 0; at--) {
    Piece *piece = graph->pieces.items[at];
    Tensor *tensor = piece->definition.tensor;
    for (Role role = 0; role < ROLE_COUNT; role++)
      if (table_get(&walk.seen[role], tensor) || (role == ROLE_STORED && piece_is_output(piece)))
        visit(&walk, piece->definition.value, role);
    tensor->is_steady = table_get(&walk.seen[ROLE_SCORE], tensor) != NULL;
  }
}

bool has_steady_scores(Context *context, const Nest *nest) {
  ScoreWalk walk = {.context = context};
  EACH (write, nest->writes)
    visit(&walk, write->value, write->tensor->is_steady ? ROLE_SCORE : ROLE_STORED);
  return walk.finds_sum;
}

// Notes the sums, products and scans that `e` is made of by way of elementwise operations.
static void gather_ordered(const PieceGraph *graph, Piece *owner, Expr *e, Table *found) {
  if (e->kind != KIND_FLOAT || !table_add(graph->context, found, e))
    return;
  Piece *read = piece_read(graph, e);
  if (read && !piece_needs_memory(read))
    gather_ordered(graph, read, read->definition.value, found);
  if (depends_on_order(e) && !has_crossing_factors(graph->context, e))
    table_add(graph->context, found, owner);
  for (int k = 0; k < e->count && e->op != OP_REDUCE && e->op != OP_SCAN; k++)
    gather_ordered(graph, owner, e->operands[k], found);
}

void mark_loose_scores(PieceGraph *graph) {
  Table in_maximum = {0}, in_exponent = {0};
  EACH (piece, graph->pieces)
    EACH (node, definition_nodes(graph->context, &(*piece)->definition)) {
      Expr *e = *node;
      if (is_reduction(e, REDUCE_MAX) || is_reduction(e, REDUCE_MIN))
        gather_ordered(graph, *piece, reduce_term(e), &in_maximum);
      else if (e->op == OP_EXP || e->op == OP_EXP2 || is_reduction(e, REDUCE_LOGSUMEXP))
        gather_ordered(graph, *piece, e->operands[0], &in_exponent);
    }
  EACH (piece, graph->pieces)
    (*piece)->is_loose_score = table_get(&in_maximum, *piece) && table_get(&in_exponent, *piece) &&
                               (*piece)->bytes <= 2 * graph->argument_bytes;
}
