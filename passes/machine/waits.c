#include "passes/machine/machine.h"

// A dot in flight, and the releases that must wait for it.
typedef struct {
  const Statement *dot;
  Block releases;
} Flight;

typedef struct {
  Context *context;
  VECTOR(Flight) flights;
  int landed; // so many of the flights are complete
  Block result;
} Waiter;

static void land(Waiter *waiter, int through) {
  if (through < waiter->landed)
    return;
  Context *context = waiter->context;
  Statement *wait =
      block_add(context, &waiter->result,
                (Statement){STATEMENT_WAIT, .wait.in_flight = waiter->flights.count - 1 - through});
  for (; waiter->landed <= through; waiter->landed++) {
    const Flight *flight = &waiter->flights.items[waiter->landed];
    PUSH(context, wait->wait.completed, flight->dot->target);
    PUSH_ALL(context, waiter->result, flight->releases);
  }
}

static bool depends_on(Context *context, const Statement *s, const Statement *dot) {
  const Tile *operands[] = {tile_read_by(dot->dot.operands[0]), tile_read_by(dot->dot.operands[1])};
  // Control flow with dots of its own counts groups from nothing, and may wait for a stage that is still
  // held.
  if (block_holds(s->body, STATEMENT_DOT) || block_holds(s->body, STATEMENT_ACQUIRE) ||
      block_holds(s->body, STATEMENT_BARRIER))
    return true;
  for (int side = 0; side < 2; side++)
    if (s->target == operands[side] ||
        (s->kind == STATEMENT_BARRIER && operands[side]->shared && !operands[side]->ring))
      return true;
  return statement_touches(context, s, dot->target);
}

static bool hold_release(Waiter *waiter, Statement *release) {
  for (int i = waiter->flights.count - 1; i >= waiter->landed; i--) {
    Flight *flight = &waiter->flights.items[i];
    if (tile_read_by(flight->dot->dot.operands[0])->ring == release->release.ring ||
        tile_read_by(flight->dot->dot.operands[1])->ring == release->release.ring) {
      PUSH(waiter->context, flight->releases, release);
      return true;
    }
  }
  return false;
}

// The body at the heart of control flow that only feeds accumulating dots from shared memory; else NULL.
static Block *stream_of_dots(Statement *s) {
  Statement *inner = NULL;
  bool has_dots = false, has_rings = false;
  EACH (statement, s->body) {
    const Statement *t = *statement;
    if (t->kind == STATEMENT_LOOP || t->kind == STATEMENT_IF) {
      if (inner)
        return NULL;
      inner = *statement;
    } else if (is_wgmma(t) && t->dot.accumulates && !t->dot.shape.run &&
               tile_read_by(t->dot.operands[0])->shared) {
      has_dots = true;
    } else if (statement_ring(t) && statement_ring(t)->stages > 1) {
      has_rings = true;
    } else if (t->kind != STATEMENT_BIND) {
      return NULL;
    }
  }
  if (inner)
    return has_dots || has_rings ? NULL : stream_of_dots(inner);
  return has_dots ? &s->body : NULL;
}

// Leaves each step's dots running into the next step, which then releases their stages.
static void keep_streaming(Waiter *waiter, Statement *loop, Block *heart) {
  Context *context = waiter->context;
  Block issue = {0}, releases = {0};
  Statement last = {STATEMENT_WAIT, .wait = {0}};
  EACH (s, *heart) {
    if ((*s)->kind == STATEMENT_RELEASE)
      PUSH(context, releases, *s);
    else
      PUSH(context, issue, *s);
    if (is_wgmma(*s))
      PUSH(context, last.wait.completed, (*s)->target);
  }
  block_add(context, &issue, (Statement){STATEMENT_WAIT, .wait.in_flight = last.wait.completed.count});
  PUSH(context, waiter->result, loop);
  block_add(context, &waiter->result, last);
  EACH (release, releases) {
    (*release)->release.is_late = true;
    block_add(context, &waiter->result, **release);
    block_add(context, &issue, **release)->release.holds_current = true;
  }
  *heart = issue;
}

static Block place_in_block(Context *context, Block block) {
  Waiter waiter = {.context = context};
  EACH (statement, block) {
    Statement *s = *statement;
    if (s->kind == STATEMENT_RELEASE && hold_release(&waiter, s))
      continue;
    for (int i = waiter.flights.count - 1; i >= waiter.landed; i--)
      if (depends_on(context, s, waiter.flights.items[i].dot))
        land(&waiter, i);
    Block *heart = s->kind == STATEMENT_LOOP ? stream_of_dots(s) : NULL;
    if (heart) {
      keep_streaming(&waiter, s, heart);
      continue;
    }
    if (block_holds(s->body, STATEMENT_DOT))
      s->body = place_in_block(context, s->body);
    PUSH(context, waiter.result, s);
    if (is_wgmma(s))
      PUSH(context, waiter.flights, (Flight){.dot = s});
  }
  land(&waiter, waiter.flights.count - 1);
  return waiter.result;
}

const char *place_waits(Context *context, Kernel *kernel) {
  kernel->body = place_in_block(context, kernel->body);
  return NULL;
}
