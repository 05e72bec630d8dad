// A loop whose steps are  head dots; elementwise middle; tail dots  becomes
//     head, middle;  loop { head; the previous step's tail; middle };  tail
// so that the tail runs on the tensor cores while the middle's first part runs on the other units.
#include "passes/machine/machine.h"

static bool is_issue(const Statement *s, bool accumulates) {
  return s->kind == STATEMENT_ACQUIRE || s->kind == STATEMENT_RELEASE ||
         (is_wgmma(s) && s->dot.accumulates == accumulates);
}

static Block slice(Block block, int from, int to) {
  return (Block){block.items + from, to - from, to - from};
}

// A ring that the tail holds must be the tail's alone, or the next head would wait for it for ever.
static bool keeps_to_own_rings(Block part) {
  int held = 0;
  EACH (s, part) {
    held += ((*s)->kind == STATEMENT_ACQUIRE) - ((*s)->kind == STATEMENT_RELEASE);
    if (held < 0)
      return false;
  }
  return held == 0;
}

static Statement *rotated(Context *context, Statement *s) {
  Block body = s->body;
  int head_end = 0, tail_start = body.count;
  while (head_end < body.count && is_issue(body.items[head_end], false))
    head_end++;
  while (tail_start > head_end && is_issue(body.items[tail_start - 1], true))
    tail_start--;
  while (tail_start < body.count && body.items[tail_start]->kind == STATEMENT_RELEASE)
    tail_start++;
  Block head = slice(body, 0, head_end), middle = slice(body, head_end, tail_start),
        tail = slice(body, tail_start, body.count);
  if (!block_holds(head, STATEMENT_DOT) || !block_holds(tail, STATEMENT_DOT) ||
      block_holds(middle, STATEMENT_DOT) || block_holds(middle, STATEMENT_BARRIER) ||
      !keeps_to_own_rings(tail))
    return s;
  Statement *guard =
      block_add(context, &(Block){0},
                (Statement){STATEMENT_IF, .place = s->place,
                            .branch.condition = expr_less(context, s->loop.first, s->loop.end)});
  block_add(context, &guard->body, (Statement){STATEMENT_BIND, .bind = {s->loop.index, s->loop.first}});
  PUSH_ALL(context, guard->body, slice(body, 0, tail_start));
  s->loop.first = expr_add(context, s->loop.first, expr_integer(context, 1));
  s->body = (Block){0};
  PUSH_ALL(context, s->body, head);
  PUSH_ALL(context, s->body, tail);
  PUSH_ALL(context, s->body, middle);
  PUSH(context, guard->body, s);
  PUSH_ALL(context, guard->body, tail);
  return guard;
}

static void overlap_block(Context *context, Block block) {
  EACH (s, block) {
    overlap_block(context, (*s)->body);
    if ((*s)->kind == STATEMENT_LOOP)
      *s = rotated(context, *s);
  }
}

const char *overlap_dots(Context *context, Kernel *kernel) {
  const Parameters *with = &kernel->schedule->with;
  if (with->overlap && with->stages > 1 && kernel->target->overlap && kernel->target->pipelining)
    overlap_block(context, kernel->body);
  return NULL;
}
