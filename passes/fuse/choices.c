// The fusion part of a schedule: its text, and how a plan follows it.
#include "passes/fuse/planner.h"

#include "passes/normal/terms.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED = 40 }; // names in a message

static ChunkChoice read_chunk(Context *context, ValueNames words, Place place) {
  char *end = NULL;
  int64_t longest = strtoll(words.items[2], &end, 10);
  if (*end || longest < 1 || longest > INT32_MAX)
    fail(context, place, "the length of a chunk must be from 1 to %d, not `%s`", INT32_MAX, words.items[2]);
  return (ChunkChoice){words.items[0], words.items[1], longest};
}

FusionChoices fusion_choices_read(Context *context, const ScheduleFile *file) {
  FusionChoices choices = {0};
  EACH (line, file->plan) {
    const char *verb = line->words.items[0];
    ValueNames names = {line->words.items + 1, line->words.count - 1, line->words.count - 1};
    choices.place = choices.place.source ? choices.place : line->place;
    if (strcmp(verb, "store") == 0 && names.count) {
      PUSH(context, choices.kernels, names);
    } else if (strcmp(verb, "inline") == 0 && names.count) {
      PUSH_ALL(context, choices.inlined, names);
    } else if (strcmp(verb, "chunk") == 0 && names.count == 3) {
      PUSH(context, choices.chunks, read_chunk(context, names, line->place));
      PUSH(context, choices.buffers, names.items[0]);
    } else if ((strcmp(verb, "loop") == 0 || strcmp(verb, "carry") == 0) && names.count) {
      PUSH(context, choices.loops, (LoopChoice){names, strcmp(verb, "carry") == 0});
    } else if (strcmp(verb, "complete") == 0 && !names.count) {
      choices.complete = true;
    } else {
      fail(context, line->place,
           "expected `store NAME...`, `inline NAME...`, `chunk NAME INDEX LENGTH`, `loop NAME...`, "
           "`carry NAME...`, `complete` or `kernel NUMBER...`");
    }
  }
  EACH (pins, file->kernels)
    EACH (repack, pins->forms)
      if (repack->tensor)
        PUSH(context, choices.buffers, repack->tensor);
  return choices;
}

static void print_line(Text *text, const char *verb, ValueNames names) {
  text_print(text, "%s", verb);
  EACH (name, names)
    text_print(text, " %s", *name);
  text_print(text, "\n");
}

void fusion_choices_print(Text *text, const FusionChoices *choices) {
  EACH (kernel, choices->kernels)
    print_line(text, "store", *kernel);
  if (choices->inlined.count)
    print_line(text, "inline", choices->inlined);
  EACH (chunk, choices->chunks)
    text_print(text, "chunk %s %s %" PRId64 "\n", chunk->value, chunk->index, chunk->longest);
  EACH (loop, choices->loops)
    print_line(text, loop->is_carried ? "carry" : "loop", loop->values);
  if (choices->complete)
    text_print(text, "complete\n");
}

const ValueNames *looped_values(Context *context, const FusionChoices *choices) {
  ValueNames *names = NEW(context, ValueNames);
  EACH (loop, choices->loops)
    PUSH_ALL(context, *names, loop->values);
  return choices->complete ? names : NULL;
}

const LoopChoice *loop_choice(Planner *planner, const PieceLoop *loop) {
  EACH (choice, planner->choices.loops)
    if (piece_named(planner, choice->values.items[0])->loop == loop)
      return choice;
  return NULL;
}

Piece *piece_named(Planner *planner, const char *name) {
  Pieces pieces = planner->graph->pieces;
  EACH (piece, pieces)
    if (strcmp(piece_name(*piece), name) == 0 || ((*piece)->alias && strcmp((*piece)->alias, name) == 0))
      return *piece;
  Text names = {.context = planner->context};
  for (int at = 0; at < smaller(pieces.count, MOST_LISTED); at++)
    text_print(&names, " %s", piece_name(pieces.items[at]));
  report_error(planner->context, planner->choices.place, "`%s` has no value named `%s`",
               planner->graph->program->name, name);
  report_note(planner->context, (Place){0}, "its values are%s%s", text_string(&names),
              pieces.count > MOST_LISTED ? " ..." : "");
  stop(planner->context);
}

static Piece *settle(Planner *planner, const char *name, bool is_stored) {
  Piece *piece = piece_named(planner, name);
  if (piece->is_settled)
    fail(planner->context, planner->choices.place, "the schedule names `%s` twice", name);
  piece->is_settled = true;
  piece->is_stored = is_stored;
  piece->reason = "the schedule says so";
  return piece;
}

Piece *top_of_piece(const Planner *planner, const Piece *logarithm) {
  if (piece_is_output(logarithm))
    return NULL;
  const char *name = top_name(planner->context, piece_name(logarithm));
  EACH (piece, planner->graph->pieces)
    if (!piece_is_output(*piece) && strcmp(piece_name(*piece), name) == 0 &&
        same_exprs((*piece)->definition.tensor->shape, logarithm->definition.tensor->shape))
      return *piece;
  return NULL;
}

// To store a logsumexp is to store both its parts, unless the schedule speaks of its maximum.
static Pieces with_tops(Planner *planner, Pieces members) {
  Pieces all = members;
  EACH (member, members) {
    Piece *top = top_of_piece(planner, *member);
    if (top && !top->is_settled)
      all = pieces_with(planner->context, all, settle(planner, piece_name(top), true));
  }
  return all;
}

static void add_group(Planner *planner, ValueNames names) {
  Context *context = planner->context;
  Pieces members = {0};
  EACH (name, names)
    if (strcmp(piece_name(piece_named(planner, *name)), *name) == 0) // and is no alias
      members = pieces_with(context, members, settle(planner, *name, true));
  EACH (member, members)
    if (members.count > 1 && piece_stands_alone(*member) && !scatter_suits(*member, members))
      fail(context, planner->choices.place, "`%s` is a scatter, and cannot share a kernel",
           piece_name(*member));
  EACH (member, members)
    if ((*member)->loop != members.items[0]->loop)
      fail(context, planner->choices.place,
           "`%s` and `%s` cannot share a kernel, since they are not in the loop of one recurrence",
           piece_name(members.items[0]), piece_name(*member));
  if (members.count && !can_share_kernel(planner->graph, members, true))
    fail(context, planner->choices.place,
         "`%s` and `%s` cannot share a kernel: each axis there must be one of the largest value, or one that "
         "another value reduces",
         piece_name(members.items[0]), piece_name(LAST(members)));
  if (members.count)
    PUSH(context, planner->groups, members);
}

void follow_choices(Planner *planner) {
  const FusionChoices *choices = &planner->choices;
  EACH (name, choices->inlined) {
    Piece *piece = settle(planner, *name, false);
    if (piece_is_output(piece) || piece_needs_memory(piece))
      fail(planner->context, choices->place, "`%s` is %s, so it must be stored", *name,
           piece_is_output(piece) ? "an output" : "a recurrence or a scatter");
  }
  EACH (loop, choices->loops)
    EACH (name, loop->values)
      if (!piece_named(planner, *name)->loop && (!loop->is_carried || name == loop->values.items))
        fail(planner->context, choices->place, "`%s` cannot be computed in the loop of a recurrence", *name);
  EACH (names, choices->kernels)
    add_group(planner, *names);
  for (int at = planner->graph->pieces.count - 1; choices->complete && at >= 0; at--) {
    Piece *piece = planner->graph->pieces.items[at];
    piece->is_unlisted =
        piece->definition.tensor->is_safeguard && !piece->is_settled && top_of_piece(planner, piece);
    if (piece->is_unlisted)
      add_group(planner, (ValueNames){&piece->definition.tensor->name, 1, 1});
  }
  EACH (group, planner->groups)
    *group = with_tops(planner, *group);
}
