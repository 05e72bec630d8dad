// Groups of warps that wait for the same stages run in step: all want the tensor cores, and then none does.
// In ping-pong one group at a time is in the section that issues dots, beside the others' elementwise work.
// It lasts from a step's last dots through the next step's first, or just for the dots if they stand
// together.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

// Whether it is short, and never waits for another group, which might be waiting to enter the section.
static bool suits_a_section(const Statement *s) {
  switch (s->kind) {
  case STATEMENT_ACQUIRE: return s->acquire.ring->stages > 1;
  case STATEMENT_ASSIGN: return !s->target->shared && !s->target->holds_bits;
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

static void mark_section(Context *context, Block *block, Section section) {
  block_insert(context, block, section.last + 1, (Statement){.kind = STATEMENT_PING_PONG_SIGNAL});
  block_insert(context, block, section.first + (section.first > section.last),
               (Statement){.kind = STATEMENT_PING_PONG_WAIT});
}

static void place_in_block(Context *context, Block *block) {
  for (int i = block->count - 1; i >= 0; i--) {
    Statement *s = block->items[i];
    Section section = {0};
    bool is_found = find_section(s->body, &section), wraps = section.first > section.last;
    if (is_found && (s->kind == STATEMENT_LOOP || (s->kind == STATEMENT_IF && !wraps))) {
      mark_section(context, &s->body, section);
      if (wraps)
        mark_section(context, block, (Section){i, i});
    } else {
      place_in_block(context, &s->body);
    }
  }
}

const char *place_ping_pong(Context *context, Kernel *kernel) {
  const Parameters *with = &kernel->schedule->with;
  if (with->turns && with->warps > GROUP_WARPS)
    place_in_block(context, &kernel->body);
  return NULL;
}
