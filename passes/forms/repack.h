// Copies an operand into a better arrangement before a kernel reads it: with another axis innermost, and
// with rows padded to whole vectors, as every intermediate's are.
#ifndef TESSEL_PASSES_FORMS_REPACK_H
#define TESSEL_PASSES_FORMS_REPACK_H

#include "ir/nest/schedule.h"
#include "passes/cost/survey.h"

typedef VECTOR(Repacks) RepackChoices;

// The sets of copies that might help the largest contraction of a nest; none of them is empty.
RepackChoices repack_choices(const Setting *setting, const Survey *survey);
// The tensor of this name that the nest reads, if it can be copied; else NULL.
Tensor *repackable_tensor(const Survey *survey, const char *name);
// Returns the nest that reads the copy instead. `copying` becomes the nest that makes it.
Nest *repack_nest(Context *context, const Nest *nest, Repack repack, Nest **copying);
// Copies the operands of the largest contraction into the type that its dot takes, with all its summed
// indices as one, innermost, so that it runs as one long loop over whole vectors. The index is named for its
// parts, as in "r_s_c". Returns NULL if no copy would differ; else appends the nests that copy.
Nest *flatten_nest(const Setting *setting, const Survey *survey, Nests *copying);

#endif
