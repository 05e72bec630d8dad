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

// All its choices agree with `fixed`, as pinned_choice gives it. Its shortlist holds at most `count`.
Climber *climber_for(const Setting *setting, const Formed *formed, Choice fixed, int count);
const Formed *climber_formed(const Climber *climber);

// These list the best first. The shortlist comes of climbs from so many starts in all, but none is added once
// they have ended above `hopeless_us`. It grows from call to call, until another list is asked for. Landmarks
// are where those climbs began and ended.
Candidates shortlist(Climber *climber, int starts, double hopeless_us);
Candidates landmarks(Climber *climber);
Candidates neighbours(Climber *climber, const Choice *from);
// Keeps it out of later lists. False if it was claimed before.
bool claim_choice(Climber *climber, Choice choice);
// Halves its largest tile, and gives up sharing among blocks. False if nothing is left to give up.
bool shrink_candidate(Climber *climber, Candidate *candidate);

// What a choice that takes `us` may cost beyond that: on unusual data, at other sizes, or in the last bits.
double risk_us(const Formed *formed, const Geometry *geometry, double us);
// What its contractions take at the peak rates, with dots or without. No such choice takes less.
double computing_us(const Setting *setting, const Survey *survey, bool has_dots);

#endif
