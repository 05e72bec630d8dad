// What the rewrites of whole programs share: a walk over the definitions that can add new ones on the way,
// and reductions taken apart.
#ifndef TESSEL_PASSES_SIMPLIFY_EDITOR_H
#define TESSEL_PASSES_SIMPLIFY_EDITOR_H

#include "ir/index/algebra.h"
#include "ir/loop/request.h"
#include "passes/normal/canonical.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  Program *program;
  Typical typical;
  const Facts *facts;
  void *state;         // the pass's own
  Definition *current; // the definition being rewritten
  Definitions members; // of its recurrence; none if it is in none
  Definitions done;    // those before it, new ones included
  Table definitions;   // of their tensors
  int64_t last_suffix; // of a new name
  Table shared;        // the tensors of editor_share, by their keys and by themselves
  Table shared_steps;  // those that are members
  Table scatters;      // those of define_scatter, by their keys
  Definitions stepped; // the members before the current one, which join `done` at the end
  IndexPool pool;
  const Request *request; // never NULL
} Editor;

// Rewrites the value of each definition bottom up, and a scatter's condition and targets, with an Editor for
// the state of `rewrite`. A definition that comes out as a mere copy of the last one added takes that one's
// place.
void edit_program(Context *context, Program *program, const Request *request, void *state, ExprMap *rewrite);
// The same, and `finish` then sees each current definition with its new value.
void edit_definitions(Context *context, Program *program, const Request *request, void *state,
                      ExprMap *rewrite, void (*finish)(Editor *editor));

// Whether `e` could be a definition of its own, before the current one.
bool editor_can_hoist(const Editor *editor, Expr *e);
// Whether editor_share can take it: if it reads the current recurrence, then at the current step or just
// before.
bool editor_can_share(const Editor *editor, Expr *e);
// Adds an intermediate before the current definition. Its name is that of the current one, with `word` added.
Definition *editor_define(Editor *editor, const char *word, Exprs indices, Expr *value);
// A read of a new such intermediate, whose axes are in the order of the current definition.
Expr *editor_hoist(Editor *editor, const char *word, Expr *value);
// The same, but values that differ only in their indices get one intermediate. One that reads the current
// recurrence becomes a member of it.
Expr *editor_share(Editor *editor, const char *word, Expr *value);
// With its axes in the order of `indices`.
Expr *editor_share_over(Editor *editor, const char *word, Exprs indices, Expr *value);
// A read of such an intermediate: at how many values before that of `index` the condition holds.
Expr *count_before(Editor *editor, Expr *index, Expr *condition);
// The definition that `e` reads, if it is a formula and each subscript runs over its whole axis; else NULL.
const Definition *editor_formula(const Editor *editor, const Expr *e);
// The typical number of points of some indices.
double editor_points(const Editor *editor, Exprs indices);

typedef struct {
  Reducer reducer;
  Exprs indices, conjuncts;
  Expr *term;
} OpenReduction;

// Takes a reduction apart. What makes its term the reducer's identity, such as `where(c, x, 0)` or a bool
// factor in a sum, joins the conjuncts. That leaves `any` the term true, and `all` the term false.
OpenReduction open_reduction(const Editor *editor, const Expr *reduction);
Expr *close_reduction(Context *context, const OpenReduction *open);
// Whether it is `argmax` or `argmin`.
bool gives_position(Reducer reducer);
// Whether it is `any` or `all`; and its value, given how many points pass the conjuncts.
bool is_quantifier(Reducer reducer);
Expr *quantify_count(Context *context, Reducer quantifier, Expr *count);
// Those along which it holds a scan or the ranks of a selection, and which therefore cannot be replaced by a
// formula.
Exprs scanned_indices(Context *context, const OpenReduction *open);
// Whether an integer is so far from wrapping that a few like it can be added.
bool is_moderate(const Expr *integer);
Expr *new_carry(Context *context, const Program *program, Kind kind);
// A running value along `index` one step earlier, or `initial` at the first step.
Expr *one_step_earlier(Context *context, Expr *index, bool backward, Expr *running, Expr *initial);
// Adds the requirement, unless the program has it or it always holds.
void require_once(Context *context, Program *program, Requirement requirement);

#endif
