// Finds the choices for one nest that the bound likes best, by climbing from a few starting points.
#ifndef TESSEL_PASSES_SEARCH_CLIMB_H
#define TESSEL_PASSES_SEARCH_CLIMB_H

#include "passes/forms/forms.h"

typedef struct {
  Choice choice;
  double us; // of one launch by the bound, with its risk
} Candidate;
typedef VECTOR(Candidate) Candidates;

typedef struct Climber Climber;

// All its choices agree with `fixed`, as pinned_choice gives it.
Climber *climber_for(const Setting *setting, const Formed *formed, Choice fixed);
const Formed *climber_formed(const Climber *climber);
// A pointer that stands for this climber and a number.
const void *climber_key(Climber *climber, int number);

// These list the best first, and leave out those that were marked. Landmarks are where the climbs of the
// shortlist began and ended. It tries no further start once a climb has ended above `hopeless_us`.
Candidates shortlist(Climber *climber, int starts, int count, double hopeless_us);
Candidates landmarks(Climber *climber);
Candidates neighbours(Climber *climber, const Choice *from);
void mark_lowered(Climber *climber, const Choice *choice);
// Halves its largest tile, and gives up sharing among blocks. False if nothing is left to give up.
bool shrink_candidate(Climber *climber, Candidate *candidate);

// What a choice that takes `us` may cost beyond that: on unusual data, at other sizes, or in the last bits.
double risk_us(const Formed *formed, const Geometry *geometry, double us);
// No choice takes less, beyond its launch.
double least_us(const Setting *setting, const Survey *survey);

#endif
