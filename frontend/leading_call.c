// Leading axes where ops meet: how many a call or an entry has, and what must hold of them.
#include "frontend/leading.h"
#include "frontend/lower.h"

#include <string.h>

typedef struct {
  OpFrame *frame;
  const Declaration *callee;
  const char *first; // the first tensor that met a `...`, or NULL
  int rank;          // of the callee's leading axes
  bool is_led;       // they start with the caller's own
} Matching;

static bool has_leading_axes(const OpFrame *frame, const char *name) {
  return frame->op->leading && table_get(&frame->op->leading->tensors, name);
}

static void match(Matching *matching, const OpParameter *parameter, const Tensor *tensor, Identifier name) {
  OpFrame *frame = matching->frame;
  const char *callee = matching->callee->name.word, *own = parameter->name.word;
  bool is_led = has_leading_axes(frame, name.word), is_reported = false;
  int named = parameter->shape.count - 1, rank = tensor->shape.count - named;
  if (!parameter_leads(parameter)) {
    is_reported =
        is_led && refuse_at(frame, name.place, "'%s' has leading axes, but the '%s' of '%s' has no '...'",
                            name.word, own, callee);
  } else if (rank < (is_led ? frame->op->leading_rank : 0)) {
    is_reported =
        refuse_at(frame, name.place, "'%s' has too few axes: the '%s' of '%s' has %d after its '...'",
                  name.word, own, callee, named);
  } else if (!matching->first) {
    *matching = (Matching){frame, matching->callee, name.word, rank, is_led};
  } else if (rank != matching->rank || is_led != matching->is_led) {
    is_reported =
        refuse_at(frame, name.place, "'%s' and '%s' differ in the leading axes that '%s' takes them to share",
                  matching->first, name.word, callee);
  }
  if (is_reported)
    report_note(frame->context, parameter->name.place, "it is declared here");
}

const Declaration *spell_callee(OpFrame *frame, const OpStatement *statement, const Declaration *callee) {
  Matching matching = {.frame = frame, .callee = callee, .rank = 1};
  int failures = frame->lowering->failures;
  for (int i = 0; i < callee->inputs.count; i++) {
    const SyntaxNode *argument = passed_name(statement->value, callee, i);
    const NameBinding *binding = argument ? table_get(&frame->names, argument->name) : NULL;
    if (binding && binding->kind == BOUND_TENSOR)
      match(&matching, &callee->inputs.items[i], binding->tensor,
            (Identifier){argument->name, argument->place});
    else if (parameter_leads(&callee->inputs.items[i]) && callee->inputs.items[i].shape.count == 1 &&
             !matching.first)
      matching.rank = 0; // a single value
  }
  for (int i = 0; i < smaller(callee->outputs.count, statement->names.count); i++) {
    const Output *output = find_output(frame, statement->names.items[i].word);
    if (output && output->tensor)
      match(&matching, &callee->outputs.items[i], output->tensor, statement->names.items[i]);
  }
  return frame->lowering->failures > failures ? NULL : spell_out(frame->context, callee, matching.rank);
}

void require_leading_size(OpFrame *frame) {
  const Declaration *op = frame->op;
  if (!op->leading || op->leading_rank == 1)
    return;
  const SyntaxNode *size = op->leading->size;
  Expr *fixed = lower_size(frame, op_scope(frame), size, "a size");
  Expr *points = lower_size(frame, op_scope(frame), op->leading_points, "a size");
  if (fixed && points && !expr_is_integer(fixed, -1))
    require_equal(frame, points, fixed, size->place,
                  format_string(frame->context, "the leading axes must have %s points in all",
                                expr_string(frame->context, fixed)));
}

void mark_leading_axes(const Declaration *op, Program *program) {
  for (int i = 0; i < op->inputs.count + op->outputs.count; i++) {
    const OpParameter *declared =
        i < op->inputs.count ? &op->inputs.items[i] : &op->outputs.items[i - op->inputs.count];
    EACH (parameter, program->parameters) {
      if (declared->leads && !strcmp((*parameter)->name, declared->name.word))
        (*parameter)->leading_axes = op->leading_rank;
    }
  }
}
