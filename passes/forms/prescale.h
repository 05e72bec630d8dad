// A dot scales an operand whose range is not known each time that it takes a tile of it. Where many tiles of
// the result read the operand, a first kernel can do that once:
//
//   sum[k] x[i,k] * W[j,k]  =  Scale[i] * sum[k] Copy[i,k] * W[j,k],  where Copy[i,k] = f16(x[i,k] /
//   Scale[i])
#ifndef TESSEL_PASSES_FORMS_PRESCALE_H
#define TESSEL_PASSES_FORMS_PRESCALE_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"

// Appends the nests that write the copies to `copying`. Returns NULL if no operand needs or allows one.
Nest *prescale_nest(const Setting *setting, const Nest *nest, Nests *copying);

#endif
