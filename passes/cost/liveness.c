// Finds the most registers that hold values at once, in one walk over structured code from start to end.
#include "passes/cost/tally.h"

#include <math.h>

typedef struct Life {
  double registers;
  int counted;           // it is in the registers after each statement before this one that needs it there
  VECTOR(int) stretches; // through which it was carried: pairs of the first statement and the reader
} Life;

static Life *life_of(Liveness *liveness, const void *value, double registers) {
  Life *life = table_get(&liveness->lives, value);
  if (!life) {
    life = NEW(liveness->context, Life);
    *life = (Life){.registers = registers, .counted = liveness->registers.count};
    table_set(liveness->context, &liveness->lives, value, life);
    PUSH(liveness->context, liveness->all, life);
  }
  return life;
}

static void carry_here(Liveness *liveness, Life *life) {
  PUSH(liveness->context, life->stretches, life->counted);
  for (; life->counted < liveness->registers.count; life->counted++)
    liveness->registers.items[life->counted] += life->registers;
  PUSH(liveness->context, life->stretches, life->counted);
}

void value_read(Liveness *liveness, const void *value, double registers) {
  carry_here(liveness, life_of(liveness, value, registers));
}

void value_written(Liveness *liveness, const void *value, double registers) {
  life_of(liveness, value, registers)->counted = liveness->registers.count;
}

void statement_ended(Liveness *liveness, double own) {
  PUSH(liveness->context, liveness->registers, own);
}

// What was carried into the body must be there for its next step too.
void loop_ended(Liveness *liveness, int start) {
  EACH (life, liveness->all) {
    bool enters = false;
    for (int i = 0; i < (*life)->stretches.count; i += 2)
      enters |= (*life)->stretches.items[i] < start && (*life)->stretches.items[i + 1] >= start;
    if (enters)
      carry_here(liveness, *life);
  }
}

double most_live(const Liveness *liveness) {
  double most = 0;
  EACH (registers, liveness->registers)
    most = fmax(most, *registers);
  return most;
}
