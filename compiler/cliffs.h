// Holds a plan against the work that its program needs: the floor of the op and of each kernel, and for a
// kernel that is predicted far above its floor, a cliff, the source line and the reason.
#ifndef TESSEL_COMPILER_CLIFFS_H
#define TESSEL_COMPILER_CLIFFS_H

#include "compiler/pipeline.h"

#define CLIFF_RATIO 5

// One kernel of a fusion plan may be several launches, such as the parts of a split and their merge. They
// share its floor in proportion to their times, and the longest bears its cliff.
typedef struct {
  const char *reason; // NULL if there is no cliff
  Place place;
  double predicted_us, floor_us; // of all those launches
  bool rests_on_data;            // it is no cliff if the masks that it reads let in everything
} Cliff;

// A condition that does not narrow its loop (whole_boxes.h). The longest launch bears these too.
typedef struct {
  Place place;
  const char *condition;
  Exprs indices;       // that it uses
  double points;       // of those, at the typical sizes
  bool unless_ordered; // a hull narrows the loop, but only where the keys are in order
} WholeBox;
typedef VECTOR(WholeBox) WholeBoxes;

typedef struct {
  double floor_us;
  Cliff cliff;
  WholeBoxes whole_boxes;
} KernelFloor;

typedef struct {
  double operations, bytes, floor_us;
  KernelFloor *kernels; // one for each KernelReport
} Floors;

Floors find_floors(Context *context, const Request *request, const Compiled *compiled);

#endif
