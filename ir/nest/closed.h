// A kernel as a value: a nest that is closed over numbered parameters, with a key.
//
// The key spells out all that scheduling and code generation can see of the nest, with a number for each
// tensor, size, scalar, stride and index in place of its name. So these two have one key, if their tensors
// have the same roles, types, shapes and layouts:
//
//   a[m, j] = max(sum[k] x[m, k] * V[j, k], 0)         b[r, c] = max(0, sum[e] W[c, e] * a[r, e])
//
// Whatever is found for one of them holds for the other, once it is translated (translate.h).
#ifndef TESSEL_IR_NEST_CLOSED_H
#define TESSEL_IR_NEST_CLOSED_H

#include "ir/nest/nest.h"
#include "ir/nest/schedule.h"
#include "ir/nest/setting.h"

typedef struct {
  Setting setting;
  const Nest *nest;
  const Schedule *schedule; // or NULL
  VECTOR(int64_t) key;
  // By number. Where keys are equal, the items at one position stand for each other.
  Exprs nodes;
  Tensors tensors;
  Exprs truths; // those of the setting's facts that bear on the nest, in their order
} Closed;

// `context` holds only the result, and may be a scratch context. `schedule` may be NULL. The target is no
// part of the key.
Closed *nest_close(Context *context, const Setting *setting, const Nest *nest, const Schedule *schedule);
// For what else decides the result that is sought.
void key_add(Context *context, Closed *closed, int64_t word);
void key_add_text(Context *context, Closed *closed, const char *text);

// The place for the value of this key, in a table of such places. It holds NULL at first.
void **key_slot(Context *context, Table *table, const Closed *closed);

#endif
