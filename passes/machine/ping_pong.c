// Groups of warps that wait for the same stages run in step: all want the tensor cores, and then none does.
// In ping-pong one group at a time is in the section that issues dots, beside the others' elementwise work.
// It lasts from a step's last dots through the next step's first, or just for the dots if they stand
// together.
#include "passes/machine/machine.h"

// Whether it never waits for another group, which might be waiting to enter the section.
static bool suits_a_section(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_ACQUIRE: return s->acquire.ring->stages > 1;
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
    if (is_wgmma(body.items[at]))
      end = at;
    else if (body.items[at]->kind != STATEMENT_ACQUIRE)
      break;
  return end;
}

// The positions of its first and last statements. It may wrap around the end of a loop.
typedef struct {
  int first, last;
} Section;

static bool find_section(Block body, Section *section) {
  int first = -1, last = -1;
  for (int i = 0; i < body.count; i++) {
    const Statement *s = body.items[i];
    if (block_holds(s->body, STATEMENT_DOT))
      return false;
    first = first < 0 && is_wgmma(s) ? i : first;
    last = is_wgmma(s) ? i : last;
  }
  if (first < 0)
    return false;
  *section = (Section){end_of_run(body, last, -1), end_of_run(body, first, 1)};
  for (int i = section->first; i != section->last; i = (i + 1) % body.count)
    if (!suits_a_section(body.items[i]))
      return false;
  return true;
}

static void add_if(Context *context, Block *block, bool is_wanted, StatementKind kind) {
  if (is_wanted)
    block_add(context, block, (Statement){.kind = kind});
}

static Block with_section(Context *context, Block body, Section section) {
  Block result = {0};
  for (int i = 0; i < body.count; i++) {
    add_if(context, &result, i == section.first, STATEMENT_PING_PONG_WAIT);
    PUSH(context, result, body.items[i]);
    add_if(context, &result, i == section.last, STATEMENT_PING_PONG_SIGNAL);
  }
  return result;
}

static Block place_in_block(Context *context, Block block) {
  Block result = {0};
  EACH (statement, block) {
    Statement *s = *statement;
    Section section = {0};
    bool has_section =
        (s->kind == STATEMENT_LOOP || s->kind == STATEMENT_IF) && find_section(s->body, &section);
    has_section = has_section && (s->kind == STATEMENT_LOOP || section.first <= section.last);
    s->body = has_section ? with_section(context, s->body, section) : place_in_block(context, s->body);
    add_if(context, &result, has_section && section.first > section.last, STATEMENT_PING_PONG_WAIT);
    PUSH(context, result, s);
    add_if(context, &result, has_section && section.first > section.last, STATEMENT_PING_PONG_SIGNAL);
  }
  return result;
}

const char *place_ping_pong(Context *context, Kernel *kernel) {
  const Parameters *with = &kernel->schedule->with;
  if (with->turns && with->warps > GROUP_WARPS)
    kernel->body = place_in_block(context, kernel->body);
  return NULL;
}
