// The syntax tree of one file, as written. Names are interned, and nothing is resolved.
#ifndef TESSEL_FRONTEND_SYNTAX_H
#define TESSEL_FRONTEND_SYNTAX_H

#include "frontend/frontend.h"
#include "frontend/words.h"

typedef struct {
  const char *word;
  Place place;
} Identifier;
typedef VECTOR(Identifier) Identifiers;

typedef enum {
  OPERATOR_OR,
  OPERATOR_AND,
  OPERATOR_NOT,
  OPERATOR_LESS,
  OPERATOR_LESS_EQUAL,
  OPERATOR_GREATER,
  OPERATOR_GREATER_EQUAL,
  OPERATOR_EQUAL,
  OPERATOR_NOT_EQUAL,
  OPERATOR_BIT_OR,
  OPERATOR_BIT_XOR,
  OPERATOR_BIT_AND,
  OPERATOR_BIT_NOT,
  OPERATOR_SHIFT_LEFT,
  OPERATOR_SHIFT_RIGHT,
  OPERATOR_ADD,
  OPERATOR_SUBTRACT,
  OPERATOR_NEGATE,
  OPERATOR_MULTIPLY,
  OPERATOR_DIVIDE,
  OPERATOR_FLOOR_DIVIDE,
  OPERATOR_MODULO,
  OPERATOR_POWER,
} Operator;

const char *operator_spelling(Operator operation);

typedef struct SyntaxNode SyntaxNode;
typedef VECTOR(SyntaxNode *) SyntaxNodes;

typedef enum {
  NODE_INTEGER,
  NODE_FLOAT,
  NODE_BOOL,
  NODE_NAME,
  NODE_GROUP,    // (left)
  NODE_UNARY,    // operation left
  NODE_BINARY,   // left operation right
  NODE_CHAIN,    // left, a comparison or a chain, goes on: operation right
  NODE_READ,     // name[items], else right
  NODE_CALL,     // name(items)
  NODE_ARGUMENT, // name = left, among the items of a call
  NODE_REDUCE,   // reducer(the items of rank)[items if right] left
  NODE_BINDER,   // name < left
  NODE_LIST,     // [items]
  NODE_LEADING,  // ...left, in place of a subscript, a binder, an axis or an argument
} SyntaxNodeKind;

// The parts that the syntax lets a user leave out are NULL.
struct SyntaxNode {
  SyntaxNodeKind kind;
  int height;
  Place place;
  union {
    int64_t integer;
    double real;
    const char *name;
    Operator operation;
    Reducer reducer;
  };
  SyntaxNode *left, *right, *rank;
  SyntaxNode *span; // of a position along several leading axes: how many points they have
  SyntaxNodes items;
};

// A setting, or one choice of an export, which has `typical` values or else a `value`.
typedef struct {
  Identifier name;
  SyntaxNode *value;
  SyntaxNodes typical;
} Assignment;
typedef VECTOR(Assignment) Assignments;

typedef struct {
  Identifier name, type;
  bool is_tensor;
  bool leads;      // its shape started with `...`, which has been spelled out
  bool is_updated; // an input that is an output too; both lists then have it
  SyntaxNodes shape;
  SyntaxNode *fallback;
} OpParameter;
typedef VECTOR(OpParameter) Parameters;

typedef struct Declaration Declaration;

typedef enum { STATEMENT_DEFINE, STATEMENT_FUNCTION, STATEMENT_REQUIRE } OpStatementKind;

// Whether a definition is a call is known only once its names are resolved.
typedef struct {
  OpStatementKind kind;
  Identifiers names;
  SyntaxNodes subscripts;
  SyntaxNodes binders; // those of the subscripts that have the form of one
  SyntaxNode *condition;
  Identifier type;
  bool adds;
  bool only_binds; // the left side has nothing that a definition cannot have
  SyntaxNode *value;
  Declaration *function;
} OpStatement;
typedef VECTOR(OpStatement *) OpStatements;

typedef enum {
  DECLARE_IMPORT,
  DECLARE_FUNCTION,
  DECLARE_TABLE,
  DECLARE_OP,
  DECLARE_GRADIENT,
  DECLARE_EXPORT
} Declares;

struct Declaration {
  Declares kind;
  Identifier name;      // of an import, the path
  Identifiers names;    // a function's parameters; the inputs that a gradient names
  SyntaxNode *value;    // of a function or a table
  Identifier type;      // of a table, if it is declared
  Assignments settings; // of an export, its choices
  Parameters inputs, outputs;
  OpStatements body;
  Identifier base;     // the op of a gradient or an export
  Identifiers results; // the outputs that a gradient names

  // Loading fills in these, and a gradient's settings, inputs and outputs.
  const struct File *file;
  int position; // how many of its file's names it can see
  const Declaration *base_op;

  // See leading.h. The last two are set in a copy that is spelled out.
  Place first_ellipsis;
  struct LeadingAxes *leading;
  int leading_rank;
  SyntaxNode *leading_points; // the product of those axes
};
typedef VECTOR(Declaration *) Declarations;

static inline bool declares_op(const Declaration *declaration) {
  return declaration->kind == DECLARE_OP || declaration->kind == DECLARE_GRADIENT;
}

// Reports the syntax errors that it finds, and then unwinds.
Declarations parse_source(Context *context, Words *words, const Source *source);

// The most operations on one path through an expression. It bounds the stack of every recursive walk.
#define DEPTH_LIMIT 2048

// Ends the run if so many errors are reported that more would not help.
void stop_if_flooded(Context *context);

// Copies `node` into the arena, and reports what a reader could take two ways.
SyntaxNode *node_create(Context *context, SyntaxNode node);
// The binder that `name` or `name < extent` would be; NULL for any other expression.
SyntaxNode *as_binder(Context *context, const SyntaxNode *node);
SyntaxNode *node_ungrouped(SyntaxNode *node);
// The source text, on one line and cut short if long.
const char *place_text(Context *context, Place place);
Place place_span(Place first, Place last);

#endif
