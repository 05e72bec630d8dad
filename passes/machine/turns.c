// Groups of warps that wait for the same stages run in step: all want the tensor cores, and then none does.
// Taking turns at the dots keeps one group's elementwise work beside another's dots. A turn lasts from a
// step's last dots through the next step's first, or just for the dots if they all stand together.
#include "passes/machine/machine.h"

static bool is_asynchronous(const Statement *s) {
  return s->kind == STATEMENT_DOT && s->dot.unit == UNIT_WGMMA;
}

// Whether it never waits for another group, which might be waiting for its turn.
static bool suits_a_turn(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_ACQUIRE: return s->ring->stages > 1;
  case STATEMENT_ASSIGN: return !s->target->shared;
  case STATEMENT_BIND:
  case STATEMENT_DOT:
  case STATEMENT_RELEASE:
  case STATEMENT_WAIT: return true;
  default: return false;
  }
}

// From the dot at `at`, the last one in that direction with only dots and acquisitions between.
static int end_of_run(Block body, int at, int direction) {
  int end = at;
  for (; at >= 0 && at < body.count; at += direction)
    if (is_asynchronous(body.items[at]))
      end = at;
    else if (body.items[at]->kind != STATEMENT_ACQUIRE)
      break;
  return end;
}

// The turn is taken before the statement `take`, and passed after `pass`.
typedef struct {
  int take, pass;
} Turn;

static bool find_turn(Block body, Turn *turn) {
  int first = -1, last = -1;
  for (int i = 0; i < body.count; i++) {
    const Statement *s = body.items[i];
    if (block_holds(s->body, STATEMENT_DOT))
      return false;
    first = first < 0 && is_asynchronous(s) ? i : first;
    last = is_asynchronous(s) ? i : last;
  }
  if (first < 0)
    return false;
  *turn = (Turn){end_of_run(body, last, -1), end_of_run(body, first, 1)};
  for (int i = turn->take; i != turn->pass; i = (i + 1) % body.count)
    if (!suits_a_turn(body.items[i]))
      return false;
  return true;
}

static void add_if(Context *context, Block *block, bool is_wanted, StatementKind kind) {
  if (is_wanted)
    block_add(context, block, (Statement){.kind = kind});
}

static Block with_turn(Context *context, Block body, Turn turn) {
  Block result = {0};
  for (int i = 0; i < body.count; i++) {
    add_if(context, &result, i == turn.take, STATEMENT_TAKE_TURN);
    PUSH(context, result, body.items[i]);
    add_if(context, &result, i == turn.pass, STATEMENT_PASS_TURN);
  }
  return result;
}

static Block place_in_block(Context *context, Block block) {
  Block result = {0};
  EACH (statement, block) {
    Statement *s = *statement;
    Turn turn = {0};
    bool has_turn = (s->kind == STATEMENT_LOOP || s->kind == STATEMENT_IF) && find_turn(s->body, &turn);
    has_turn = has_turn && (s->kind == STATEMENT_LOOP || turn.take <= turn.pass);
    s->body = has_turn ? with_turn(context, s->body, turn) : place_in_block(context, s->body);
    add_if(context, &result, has_turn && turn.take > turn.pass, STATEMENT_TAKE_TURN);
    PUSH(context, result, s);
    add_if(context, &result, has_turn && turn.take > turn.pass, STATEMENT_PASS_TURN);
  }
  return result;
}

const char *place_turns(Context *context, Kernel *kernel) {
  const int *knobs = kernel->schedule->knobs;
  if (knobs[KNOB_TURNS] && knobs[KNOB_WARPS] > GROUP_WARPS)
    kernel->body = place_in_block(context, kernel->body);
  return NULL;
}
