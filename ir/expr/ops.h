// The one table of opcodes, which feeds builder, printer, parser and verifier; and what each op computes,
// which constant folding and the reference evaluator share.
#ifndef TESSEL_IR_EXPR_OPS_H
#define TESSEL_IR_EXPR_OPS_H

#include "ir/expr/expr.h"

// Loosest first, as in TSL.
typedef enum {
  PRECEDENCE_NONE,
  PRECEDENCE_OR,
  PRECEDENCE_AND,
  PRECEDENCE_NOT,
  PRECEDENCE_COMPARISON,
  PRECEDENCE_BIT_OR,
  PRECEDENCE_BIT_XOR,
  PRECEDENCE_BIT_AND,
  PRECEDENCE_SHIFT,
  PRECEDENCE_SUM,
  PRECEDENCE_PRODUCT,
  PRECEDENCE_UNARY,
  PRECEDENCE_POWER,
  PRECEDENCE_PRIMARY,
} Precedence;

// Operands are widened to a common kind, which is at least `least` and must be at most `most`.
typedef struct {
  const char *name;
  int arity; // 1 or 2; 0 for an op with a builder of its own
  Kind least, most;
  const char *sign; // how it is written, or NULL for a call of `name`
  Precedence precedence;
  bool commutes, gives_bool;
  bool is_approximated; // by compiled code, unless it is marked OP_AS_WRITTEN
} OpInfo;

const OpInfo *op_info(Op op);

// A bool is an integer, 0 or 1.
typedef union {
  int64_t integer;
  double real;
} Value;

// For an op of arity 1 or 2 whose operands have this kind.
Value op_apply(Op op, Kind kind, Value a, Value b);
// Rounds or saturates.
Value value_convert(Type type, Kind kind, Value value);
Value value_from_bits(Type type, uint64_t bits);
// What a node that is a conversion makes of its operand's value.
Value conversion_apply(const Expr *e, Value value);
double exp_below(double x, double top, double scale);

Expr *expr_constant(Context *context, Kind kind, Value value);
Value constant_value(const Expr *constant);

#endif
