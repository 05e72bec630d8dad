// Decides whether one kernel carries a loop of the plan, and which later kernels' work it then does.
#include "passes/fuse/steps.h"

#include <string.h>

static bool is_faster_carried(Planner *planner, const Stepper *stepper, Nests launched, Nests carried) {
  double us = 0;
  if (!carried.count || planner->choices.complete || request_disables(planner->request, "carry"))
    return false;
  for (int at = stepper->first; at < stepper->end; at++)
    us += planner->cost(launched.items[at], planner->state);
  return planner->cost(carried.items[stepper->first], planner->state) < us;
}

static bool is_pinned(const Planner *planner, const Piece *piece) {
  EACH (group, planner->groups)
    if (CONTAINS(*group, piece))
      return true;
  return false;
}

static bool is_named_in(const LoopChoice *choice, const Piece *piece) {
  EACH (name, choice->values)
    if (strcmp(*name, piece_name(piece)) == 0 || (piece->alias && strcmp(*name, piece->alias) == 0))
      return true;
  return false;
}

// Whether it reads the loop, and only what is on chip at its end.
static bool needs_only_last_steps(const Stepper *stepper, const Nest *nest) {
  const PieceLoop *loop = stepper->loop;
  bool reads_loop = false;
  EACH (read, nest_nodes(stepper->context, nest)) {
    const Piece *source = read_in_loop(stepper->graph, loop, *read);
    if (source &&
        (source->is_sample || source->memory ||
         source->definition.step->symbol->extent != loop->step->symbol->extent ||
         steps_from_end(stepper->context, loop, (*read)->operands[step_axis(&source->definition)]) < 0))
      return false;
    reads_loop |= source != NULL;
  }
  return reads_loop;
}

static bool may_join_sequel(const Planner *planner, const Stepper *stepper, const FusionPlan *plan,
                            const LoopChoice *told) {
  if (stepper->end == plan->nests.count || (!told && request_disables(planner->request, "fusion")))
    return false;
  EACH (piece, plan->stored.items[stepper->end])
    if ((*piece)->loop || (*piece)->definition.targets.count || (*piece)->definition.tensor->complaint ||
        (*piece)->is_unlisted || (told ? !is_named_in(told, *piece) : is_pinned(planner, *piece)))
      return false;
  return needs_only_last_steps(stepper, plan->nests.items[stepper->end]);
}

// Takes in the kernels after the loop, for as long as that gains. Returns the nests that this leaves.
static Nests add_sequel(Planner *planner, Stepper *stepper, const FusionPlan *plan, const LoopChoice *told,
                        Nests carried) {
  while (may_join_sequel(planner, stepper, plan, told)) {
    Stepper longer = *stepper;
    longer.sequel = (Pieces){0};
    PUSH_ALL(planner->context, longer.sequel, stepper->sequel);
    PUSH_ALL(planner->context, longer.sequel, plan->stored.items[stepper->end]);
    longer.end++;
    Nests joined = carried_nests(planner, longer, plan->nests);
    Nest **apart = &carried.items[stepper->first];
    if (!joined.count ||
        (!told && planner->cost(joined.items[stepper->first], planner->state) >=
                      planner->cost(apart[0], planner->state) + planner->cost(apart[1], planner->state)))
      break;
    *stepper = longer;
    carried = joined;
  }
  return carried;
}

static void check_choice(Planner *planner, const Stepper *stepper, const LoopChoice *told) {
  EACH (name, told->values) {
    Piece *piece = piece_named(planner, *name);
    if (!piece->loop && !CONTAINS(stepper->sequel, piece))
      fail(planner->context, planner->choices.place,
           "`%s` cannot be computed in the loop of a recurrence, nor by its kernel at the end", *name);
  }
}

static void mark_pieces(const Stepper *stepper, Nests nests) {
  Table whole = {0};
  for (int at = stepper->first; at < smaller(stepper->end, nests.count); at++)
    EACH (write, nests.items[at]->writes)
      table_add(stepper->context, &whole, write->tensor);
  EACH (piece, all_stored(stepper)) {
    (*piece)->is_carried = stepper->loop->is_carried;
    (*piece)->keeps_few_steps =
        (*piece)->loop && !(*piece)->memory && !table_get(&whole, (*piece)->definition.tensor);
  }
}

static void note_choice(const Stepper *stepper, FusionPlan *plan) {
  Context *context = stepper->context;
  const PieceLoop *loop = stepper->loop;
  LoopChoice choice = {.is_carried = loop->is_carried};
  EACH (piece, loop->pieces)
    PUSH(context, choice.values, piece_name(*piece));
  EACH (piece, stepper->sequel)
    PUSH(context, choice.values, piece_name(*piece));
  INSERT(context, plan->choices.loops, 0, choice);
  const char *text = format_string(
      context,
      loop->is_carried ? "one kernel takes all steps of `%s`, and keeps the state of `%s` on chip"
                       : "each step of `%s` has launches of its own, since the state of `%s` does not suit "
                         "one block, or its work is worth more blocks",
      loop->step->symbol->name, piece_name(stepper->stored.items[0]));
  PUSH(context, plan->notes, (FusionNote){stepper->stored.items[0]->definition.place, text});
}

static void run_loop(Planner *planner, FusionPlan *plan, PieceLoop *loop) {
  Context *context = planner->context;
  Stepper stepper = {context, planner->graph, .loop = loop};
  EACH (piece, loop->pieces)
    if ((*piece)->is_stored)
      PUSH(context, stepper.stored, *piece);
  while (plan->nests.items[stepper.first]->step != loop->step)
    stepper.first++;
  for (stepper.end = stepper.first;
       stepper.end < plan->nests.count && plan->nests.items[stepper.end]->step == loop->step;)
    stepper.end++;
  const LoopChoice *told = loop_choice(planner, loop);
  Nests carried = carried_nests(planner, stepper, plan->nests),
        launched = launched_nests(&stepper, plan->nests);
  if (told && told->is_carried && !carried.count)
    fail(context, planner->choices.place,
         "one kernel cannot carry `%s`, since a step holds a scan or a misplaced rank",
         told->values.items[0]);
  loop->is_carried = told ? told->is_carried : is_faster_carried(planner, &stepper, launched, carried);
  plan->nests = loop->is_carried ? add_sequel(planner, &stepper, plan, told, carried) : launched;
  if (told)
    check_choice(planner, &stepper, told);
  mark_pieces(&stepper, plan->nests);
  note_choice(&stepper, plan);
  if (!loop->is_carried)
    return;
  plan->stored.items[stepper.first] = all_stored(&stepper);
  for (int at = stepper.end; at < plan->stored.count; at++)
    plan->stored.items[at - (stepper.end - stepper.first - 1)] = plan->stored.items[at];
  plan->stored.count = plan->nests.count;
}

// The last first, since carrying one builds its nest anew, and an earlier one changes the reads in that.
void run_loops(Planner *planner, FusionPlan *plan) {
  VECTOR(PieceLoop *) loops = {0};
  EACH (pieces, plan->stored)
    if (pieces->items[0]->loop && !CONTAINS(loops, pieces->items[0]->loop))
      INSERT(planner->context, loops, 0, pieces->items[0]->loop);
  EACH (loop, loops)
    run_loop(planner, plan, *loop);
}
