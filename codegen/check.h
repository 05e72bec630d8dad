// Stores to a tensor with a complaint, which write nothing, and fail the launch where their value is true.
#ifndef TESSEL_CODEGEN_CHECK_H
#define TESSEL_CODEGEN_CHECK_H

#include "codegen/generator.h"

void generate_check(Generator *generator, const Statement *s);

#endif
