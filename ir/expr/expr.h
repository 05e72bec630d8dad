// Scalar expressions, used by every IR level. They are immutable and hash-consed: equal means same pointer.
//
// The builders check kinds, convert operands to a common kind, fold constants and order commutative operands
// by id. Integer sums come out in one normal form (see algebra.h). Floats are never reassociated here.
#ifndef TESSEL_IR_EXPR_EXPR_H
#define TESSEL_IR_EXPR_EXPR_H

#include "support/number.h"
#include "support/table.h"
#include "support/text.h"
#include "support/vector.h"

typedef struct Expr Expr;
typedef struct Tensor Tensor;
typedef struct Constants Constants;
typedef VECTOR(Expr *) Exprs;

typedef enum {
  OP_CONSTANT,
  OP_SYMBOL,
  OP_READ,      // tensor[operands]. Out of range: an error to the evaluator, 0 in compiled code.
  OP_REDUCE,    // operands: term, condition, then the bound indices
  OP_SCAN,      // operands: step, initial, carry, index (see expr_scan)
  OP_SELECT,    // operands: condition, then, otherwise; only the chosen one counts as evaluated
  OP_CAST,      // rounds or saturates to `type`; the result has that type's kind
  OP_BITS,      // those of a float that is cast to `type`: see expr_bits
  OP_FROM_BITS, // the float of `type` whose bits are the low ones of an integer
  OP_LOOKUP,    // table[operand]: see lookup.h
  OP_TO_FLOAT,
  OP_TO_INTEGER, // from bool
  OP_ADD,
  OP_SUBTRACT,
  OP_MULTIPLY,
  OP_NEGATE, // integers use only ADD and MULTIPLY
  OP_DIVIDE,
  OP_POWER, // floats; constant whole powers stay POWER
  OP_FLOOR_DIVIDE,
  OP_MODULO,
  OP_MAX,
  OP_MIN,
  OP_ABS,
  OP_SIGN,
  OP_BIT_AND,
  OP_BIT_OR,
  OP_BIT_XOR,
  OP_BIT_NOT,
  OP_SHIFT_LEFT,
  OP_SHIFT_RIGHT,
  OP_LESS,
  OP_LESS_EQUAL,
  OP_EQUAL,
  OP_NOT_EQUAL,
  OP_AND,
  OP_OR, // the right side counts as evaluated only if the left does not decide; never reordered
  OP_NOT,
  OP_AS_WRITTEN, // its operand, whose own operation is neither regrouped nor approximated
  OP_FLOOR,
  OP_CEIL,
  OP_ROUND,
  OP_SQRT,
  OP_RSQRT,
  OP_EXP,
  OP_EXP2,
  OP_EXPM1,
  OP_LOG,
  OP_LOG2,
  OP_LOG1P,
  OP_SIN,
  OP_COS,
  OP_TAN,
  OP_ATAN2,
  OP_TANH,
  OP_ERF,
  OP_SIGMOID,
  // Passes make these four, for products that may leave the range of a float on the way (products.h).
  OP_MANTISSA, // x / 2^exponent(x)
  OP_EXPONENT, // floor(log2(abs(x))), or any whole number for 0, inf and NaN; near those it may be up to 52
               // off
  OP_SCALE,    // x * 2^n, for a whole n of any size
  OP_WRAPPED_MULTIPLY, // a * b, times the power of 2^WRAP_EXPONENT that keeps it within that factor of 1
  OP_IS_NAN,
  OP_IS_INF,
  // exp(scale * (x - top)) for operands x, top, scale, where x <= top wherever it matters and scale is a
  // positive constant. An infinite top counts as 0, so a row of -inf gives zeros. Only passes make it.
  OP_EXP_BELOW,
  OP_RANKED, // operands: result, order, rank. It is the whole term of a selection, and stands nowhere else
  OP_RANDOM,
  OP_NORMAL, // these two take a list of integers (see random.h)
  OP_COUNT
} Op;

typedef struct {
  uint64_t words[(OP_COUNT + 63) / 64];
} OpSet;

#define WRAP_EXPONENT 60

// Passes rewrite those from REDUCE_MEAN to REDUCE_ALL in terms of the others; max and min of bools are any
// and all.
typedef enum {
  REDUCE_SUM,
  REDUCE_PRODUCT,
  REDUCE_WRAPPED_PRODUCT, // joins by OP_WRAPPED_MULTIPLY; only passes make it
  REDUCE_MAX,
  REDUCE_MIN,
  REDUCE_MEAN,
  REDUCE_LOGSUMEXP,
  REDUCE_ARGMAX,
  REDUCE_ARGMIN,
  REDUCE_ANY,
  REDUCE_ALL,
  REDUCE_RANKED, // a selection: see expr_selection
} Reducer;

typedef enum {
  SYMBOL_SIZE,       // known at launch; from 0 to SIZE_LIMIT
  SYMBOL_SCALAR,     // an input passed by value
  SYMBOL_INDEX,      // from 0 up to its extent
  SYMBOL_CARRY,      // stands for a running value, of any kind
  SYMBOL_STRIDE,     // of one axis of an argument, in elements
  SYMBOL_ADDRESS,    // of an argument, in bytes
  SYMBOL_PROCESSORS, // how many multiprocessors the device has
} SymbolRole;

#define SIZE_LIMIT ((int64_t)1 << 40)

typedef struct {
  SymbolRole role;
  const char *name;
  Type type;
  Expr *extent;   // of an index: made of sizes, and never negative
  Tensor *tensor; // of a scalar, a stride or an address
  int axis;       // of a stride
  Place place;
} Symbol;

// What is known of an integer's value wherever it is evaluated.
typedef struct {
  int64_t low, high;
  int64_t multiple; // 0 for the value 0
  double magnitude; // of the value before any wrapping
} Bounds;

// The builders refuse deeper expressions with an error, so that walks may recurse. Passes that inline must
// stay well below it.
#define MAX_EXPR_DEPTH 10000

struct Expr {
  Op op;
  Kind kind;
  int id; // counts up in order of creation
  int count;
  int depth;     // 1 for a leaf
  bool counts;   // an integer made only of sizes, strides and indices, and of their order of magnitude
  Bounds bounds; // of an integer or bool
  OpSet ops;     // those of its nodes, so that a walk can skip what it does not look for
  Expr **operands;
  Exprs free; // the free indices and carries, by id; shared, so never push to it
  union {
    int64_t integer; // of an integer or bool constant
    double real;
    Symbol *symbol;
    Tensor *tensor;
    Type type;
    const Constants *table;
    Reducer reducer;
    bool backward; // of a scan
    bool is_atom;  // of an integer sum or product too large for the normal form
  };
  Place place; // where it was first written, if anywhere; no part of its identity
};

// Whether any of its nodes has this op.
static inline bool expr_holds(const Expr *e, Op op) {
  return e->ops.words[op / 64] >> op % 64 & 1;
}

// Whether it is a cast, or goes to or from bits; only those have a `type`.
static inline bool is_conversion(const Expr *e) {
  return e->op == OP_CAST || e->op == OP_BITS || e->op == OP_FROM_BITS;
}

const char *op_name(Op op);
const char *reducer_name(Reducer reducer);

Expr *expr_integer(Context *context, int64_t value);
Expr *expr_float(Context *context, double value);
Expr *expr_bool(Context *context, bool value);
Expr *expr_zero(Context *context, Kind kind);
// Each call makes a new symbol.
Expr *expr_symbol(Context *context, Symbol symbol);
Expr *expr_index(Context *context, const char *name, Expr *extent);
Expr *expr_read(Context *context, Tensor *tensor, Expr *const *subscripts);
Expr *expr_unary(Context *context, Op op, Expr *operand);
Expr *expr_binary(Context *context, Op op, Expr *left, Expr *right);
Expr *expr_select(Context *context, Expr *condition, Expr *then, Expr *otherwise);
Expr *expr_cast(Context *context, Type type, Expr *operand);
// The narrowest type that a float is known to be a value of.
Type float_type_of(const Expr *e);
// The bits of the operand cast to `type`, as an unsigned integer; the 64th counts as the sign of an i64.
Expr *expr_bits(Context *context, Type type, Expr *operand);
// The value of `type` whose bits are the low ones of the operand.
Expr *expr_from_bits(Context *context, Type type, Expr *operand);
Expr *expr_exp_below(Context *context, Expr *x, Expr *top, double scale);
// Widens a bool to an integer or float, or an integer to a float.
Expr *expr_widen(Context *context, Kind kind, Expr *operand);
// What was widened; or `e` itself.
Expr *expr_unwidened(Expr *e);
// `condition` is a true constant where there is none.
Expr *expr_reduce(Context *context, Reducer reducer, Exprs indices, Expr *condition, Expr *term);
// A selection: `result` at the point of `index` whose `order` is the rank-th largest, counting from 0 among
// those that pass the condition. NaN is largest, and equals keep their order. Where there is no such point it
// is -inf or INT64_MIN. The rank does not use the index.
Expr *expr_selection(Context *context, Expr *index, Expr *condition, Expr *result, Expr *order, Expr *rank);
// Its term.
Expr *expr_ranked(Context *context, Expr *result, Expr *order, Expr *rank);
// The value of `step` at `index`, where `carry` stands for this scan's value at the index before (after, if
// backward), or for `initial` at the first. It binds `carry` but not `index`, which may only ever be replaced
// by another index of the same extent.
Expr *expr_scan(Context *context, Expr *step, Expr *initial, Expr *carry, Expr *index, bool backward);
// `like` with other operands, through the builders.
Expr *expr_rebuild(Context *context, Expr *like, Expr *const *operands);

// Shorthands for expr_binary and expr_unary.
Expr *expr_add(Context *context, Expr *a, Expr *b);
Expr *expr_plus(Context *context, Expr *e, int64_t constant);
Expr *expr_subtract(Context *context, Expr *a, Expr *b);
Expr *expr_multiply(Context *context, Expr *a, Expr *b);
Expr *expr_times(Context *context, int64_t factor, Expr *e);
Expr *expr_divide(Context *context, Expr *a, Expr *b);
Expr *expr_less(Context *context, Expr *a, Expr *b);
Expr *expr_at_most(Context *context, Expr *a, Expr *b);
Expr *expr_equal(Context *context, Expr *a, Expr *b);
Expr *expr_and(Context *context, Expr *a, Expr *b);
Expr *expr_or(Context *context, Expr *a, Expr *b);
Expr *expr_not(Context *context, Expr *a);
Expr *expr_negate(Context *context, Expr *a);
// min(max(x, least), most)
Expr *expr_clamp(Context *context, Expr *x, Expr *least, Expr *most);

// The value of an empty sum, product, max or min, and the operation that joins two of its values.
Expr *reducer_identity(Context *context, Reducer reducer, Kind kind);
Expr *reducer_combine(Context *context, Reducer reducer, Expr *a, Expr *b);

static inline Exprs expr_operands(const Expr *e) {
  return (Exprs){e->operands, e->count, e->count};
}
static inline Expr *reduce_term(const Expr *reduction) {
  return reduction->operands[0];
}
static inline Expr *reduce_condition(const Expr *reduction) {
  return reduction->operands[1];
}
static inline Exprs reduce_indices(const Expr *reduction) {
  return (Exprs){reduction->operands + 2, reduction->count - 2, reduction->count - 2};
}
static inline bool is_selection(const Expr *e) {
  return e->op == OP_REDUCE && e->reducer == REDUCE_RANKED;
}
static inline Expr *selection_index(const Expr *selection) {
  return selection->operands[2];
}
static inline Expr *selection_result(const Expr *selection) {
  return reduce_term(selection)->operands[0];
}
static inline Expr *selection_order(const Expr *selection) {
  return reduce_term(selection)->operands[1];
}
static inline Expr *selection_rank(const Expr *selection) {
  return reduce_term(selection)->operands[2];
}
// What a node binds: a reduction's indices, a scan's carry, else nothing.
static inline Exprs expr_bound(const Expr *e) {
  int count = e->op == OP_REDUCE ? e->count - 2 : e->op == OP_SCAN;
  return (Exprs){count ? e->operands + 2 : NULL, count, count};
}
static inline bool expr_is_index(const Expr *e) {
  return e->op == OP_SYMBOL && e->symbol->role == SYMBOL_INDEX;
}
static inline bool expr_is_integer(const Expr *e, int64_t value) {
  return e->op == OP_CONSTANT && e->kind == KIND_INTEGER && e->integer == value;
}
static inline bool is_float_constant(const Expr *e, double value) {
  return e->op == OP_CONSTANT && e->kind == KIND_FLOAT && e->real == value;
}
static inline bool expr_is_true(const Expr *e) {
  return e->op == OP_CONSTANT && e->kind == KIND_BOOL && e->integer;
}
static inline bool expr_is_false(const Expr *e) {
  return e->op == OP_CONSTANT && e->kind == KIND_BOOL && !e->integer;
}
// Whether it is such a reduction, and has no condition.
static inline bool is_plain_reduction(const Expr *e, Reducer reducer) {
  return e->op == OP_REDUCE && e->reducer == reducer && expr_is_true(reduce_condition(e));
}

// Returns -1 if absent.
int exprs_find(Exprs list, const Expr *item);
void exprs_add_once(Context *context, Exprs *list, Expr *item);
void exprs_add_all(Context *context, Exprs *list, Exprs more); // each once
Exprs exprs_without(Context *context, Exprs list, const Expr *item);
Exprs exprs_of(Context *context, Expr *item);
// A new list, with `item` at that position.
Exprs exprs_with_item(Context *context, Exprs list, int position, Expr *item);
// Those of `list` that have this operation.
Exprs exprs_with_op(Context *context, Exprs list, Op op);
// Each of these three gives a new list, in the order of `a`.
Exprs exprs_joined(Context *context, Exprs a, Exprs b);
Exprs exprs_common(Context *context, Exprs a, Exprs b);
Exprs exprs_minus(Context *context, Exprs a, Exprs b);
// In place, by order of creation.
void exprs_sort(Exprs list);
// New symbols, each like one of these.
Exprs exprs_fresh(Context *context, Exprs symbols);
bool have_common_index(Exprs a, Exprs b);
// Whether an index or carry is free in `e`.
bool expr_uses(const Expr *e, const Expr *symbol);
bool expr_uses_any(const Expr *e, Exprs symbols);
// Whether a carry is.
bool expr_uses_carry(const Expr *e);
// Those of `list` that use any of `symbols`.
Exprs exprs_using(Context *context, Exprs list, Exprs symbols);
// The free symbols of `e`, with those in `order` first and in that order.
Exprs expr_free_in_order(Context *context, const Expr *e, Exprs order);
// Every distinct node under `root`, operands first, appended to `nodes`; `seen` may be shared between calls.
void expr_collect(Context *context, Expr *root, Table *seen, Exprs *nodes);
Exprs expr_nodes(Context *context, Expr *root);
// Like those two, for the nodes with one op.
void expr_collect_op(Context *context, Expr *root, Op op, Table *seen, Exprs *nodes);
Exprs nodes_of_op(Context *context, Expr *root, Op op);
// The indices that the reductions among `nodes` bind, each once.
Exprs reduced_indices(Context *context, Exprs nodes);
bool expr_reads(Context *context, Expr *e, const Tensor *tensor);
// Adds the tensors that any of `nodes` is a read of to a set.
void add_tensors_read(Context *context, Table *tensors, Exprs nodes);
// The operands of a chain of `and`; none for true.
Exprs expr_conjuncts(Context *context, Expr *condition);
Expr *expr_conjunction(Context *context, Exprs conjuncts);
Expr *expr_without_conjuncts(Context *context, Expr *condition, Exprs dropped);
// What holds where this operand of a select, an `and`, an `or` or a reduction is evaluated; else true.
Expr *operand_guard(Context *context, const Expr *e, int position);

// Replaces each of `from` (any nodes) by the same item of `to`, all at once, without capturing indices.
// A node is left alone under a binder of one of its own free symbols.
Expr *expr_substitute(Context *context, Expr *e, Exprs from, Exprs to);
Expr *expr_replace(Context *context, Expr *e, Expr *from, Expr *to);
// The same for each of a list.
Exprs exprs_replace(Context *context, Exprs list, Expr *from, Expr *to);
typedef Expr *ExprMap(Context *context, Expr *e, void *state);
// `e` with each operand passed through `map`.
Expr *expr_map_operands(Context *context, Expr *e, ExprMap *map, void *state);
// Rebuilds bottom up; `rewrite` sees each distinct node once, with new operands, and returns it or another.
Expr *expr_rewrite(Context *context, Expr *e, ExprMap *rewrite, void *state);
// The same with a Rewriting for its state, so that several expressions share the work.
typedef struct {
  ExprMap *rewrite;
  void *state;
  Table done;
  Expr *original; // the node that `rewrite` sees, as it was before it had new operands
} Rewriting;
Expr *expr_rewrite_with(Context *context, Expr *e, void *state);

// As TSL text.
void expr_print(Text *text, const Expr *e);
const char *expr_string(Context *context, const Expr *e);

#endif
