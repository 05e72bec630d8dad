// Says what a plan fused and what it did not, for `tslc explain`.
#include "passes/fuse/planner.h"
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

static const char *list_names(Context *context, Pieces pieces) {
  Text text = {.context = context};
  EACH (piece, pieces)
    text_print(&text, "%s`%s`",
               piece == pieces.items    ? ""
               : piece == &LAST(pieces) ? " and "
                                        : ", ",
               piece_name(*piece));
  return text_string(&text);
}

static const char *title(Context *context, const Piece *piece) {
  const Expr *value = piece->definition.value;
  if (piece->is_named || piece_needs_memory(piece))
    return format_string(context, "`%s`", piece_name(piece));
  const char *kind = value->op == OP_REDUCE  ? reducer_name(value->reducer)
                     : piece->is_narrow_copy ? "rounded copy"
                     : value->op == OP_SCAN  ? "scan"
                                             : "operand";
  return format_string(context, "this %s (`%s`)", kind, piece_name(piece));
}

static const char *describe_stored(Context *context, const Piece *piece) {
  Pieces others = other_members(context, piece->home, piece);
  const char *kernel = others.count
                           ? format_string(context, "the same kernel as %s", list_names(context, others))
                           : "a kernel of its own";
  if (piece->is_carried && piece->keeps_few_steps)
    return "stays on chip from step to step";
  if (piece->is_carried)
    kernel = "the kernel that takes all the steps";
  if (piece->keeps_few_steps)
    return format_string(context, "is stored as %s, a few steps at a time, by %s",
                         type_name(piece->definition.tensor->type), kernel);
  if (!piece_is_output(piece))
    return format_string(context, "is stored as %s by %s", type_name(piece->definition.tensor->type), kernel);
  if (piece->alias)
    return format_string(context, "holds `%s`, and is written by %s", piece->alias, kernel);
  return format_string(context, "is written by %s", kernel);
}

static const char *describe_inlined(Context *context, const Piece *piece) {
  Pieces readers = {0};
  EACH (kernel, piece->users)
    readers = pieces_with(context, readers, (*kernel)->members.items[0]);
  const char *how = readers.count > 1 ? "computed again in each of the kernels" : "fused into the kernel";
  return format_string(context, "is %s of %s", how, list_names(context, readers));
}

static void explain_piece(Context *context, const Piece *piece, FusionPlan *plan) {
  if (!piece->evaluations || (!piece->is_named && !piece->reduces && !piece->is_stored))
    return;
  const char *fate = piece->is_stored ? describe_stored(context, piece) : describe_inlined(context, piece);
  const char *text = format_string(context, "%s %s", title(context, piece), fate);
  if (piece->reason)
    text = format_string(context, "%s: %s", text, piece->reason);
  PUSH(context, plan->notes, (FusionNote){piece->definition.place, text});
}

static const char *describe_repair(const State *state) {
  if (state->repair->op == OP_SELECT)
    return "a position is reset when the running extreme moves";
  if (state->repair->op != OP_ADD)
    return "sums are rescaled by exp(old - new) when the running maximum grows";
  return expr_holds(state->repair, OP_EXP_BELOW)
             ? "moments are rescaled and moved by the binomial rule when the running maxima grow"
             : "moments are moved by the binomial rule when their running centre moves";
}

static const char *describe_fold(Context *context, const Fold *fold, bool repeats) {
  Text text = {.context = context};
  text_print(&text, "%s loop over", repeats ? "another" : "one");
  EACH (index, fold->indices)
    text_print(&text, "%s `%s`", index == fold->indices.items ? "" : ",", (*index)->symbol->name);
  text_print(&text, " finds");
  EACH (state, fold->states)
    text_print(&text, "%s %s", state == fold->states.items ? "" : ",", reducer_name(state->reducer));
  Table said = {0};
  EACH (state, fold->states) {
    const char *repair = state->repair ? describe_repair(state) : NULL;
    if (repair && table_add(context, &said, repair))
      text_print(&text, "; %s", repair);
  }
  if (repeats)
    text_print(
        &text,
        "; it has another condition than the earlier loop, or reads its results in a way that has no repair");
  return text_string(&text);
}

static void explain_folds(Context *context, const Nest *nest, FusionPlan *plan) {
  Nest *centred = centre_nest(context, nest, nest_indices(context, nest));
  Folds folds = derive_folds(context, nest_outer_reductions(context, centred));
  EACH (fold, folds) {
    bool repeats = false;
    for (Fold **earlier = folds.items; earlier < fold; earlier++)
      repeats |= same_exprs((*earlier)->indices, (*fold)->indices);
    if ((*fold)->states.count > 1 || repeats)
      PUSH(context, plan->notes,
           (FusionNote){LAST(nest->writes).place, describe_fold(context, *fold, repeats)});
  }
}

void explain_plan(Planner *planner, FusionPlan *plan) {
  EACH (piece, planner->graph->pieces)
    explain_piece(planner->context, *piece, plan);
  EACH (nest, plan->nests)
    if (!(*nest)->carried)
      explain_folds(planner->context, *nest, plan);
}
