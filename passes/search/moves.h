// Where a climb starts, and the steps that it may take. They need not fit, nor agree with any pin.
#ifndef TESSEL_PASSES_SEARCH_MOVES_H
#define TESSEL_PASSES_SEARCH_MOVES_H

#include "passes/cost/geometry.h"

typedef struct Mover Mover;
struct Mover {
  const Setting *setting;
  const Survey *survey;
  const Choice *fixed;
  AxisSet sides, depths; // axes of contractions
  AxisSet ranks;         // of selections
  void (*visit)(Mover *mover, Choice choice);
};

Mover mover_for(const Setting *setting, const Survey *survey, const Choice *fixed);
// Makes the choice agree with what is fixed, and with what the nest needs.
void obey(const Mover *mover, Choice *choice);
// The next size up or down for a tile of this axis; `size` if there is none.
int resized(const Mover *mover, int axis, int size, bool grows);

// Each calls `visit` for every choice that it proposes.
void visit_starts_with_dots(Mover *mover);
void visit_plain_starts(Mover *mover);
// Doubles and halves. `visit` may change `from` meanwhile.
void visit_coarse_steps(Mover *mover, const Choice *from);
// Sizes between the powers of two. There are many, so they are for when the coarse steps gain no more.
void visit_fine_steps(Mover *mover, const Choice *from, double tiles);

#endif
