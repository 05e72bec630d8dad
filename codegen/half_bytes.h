// Stores of 4-bit elements that do not fill their bytes.
#ifndef TESSEL_CODEGEN_HALF_BYTES_H
#define TESSEL_CODEGEN_HALF_BYTES_H

#include "codegen/generator.h"

// Keeps the other half of each byte, whoever else writes it meanwhile.
void store_half_bytes(Generator *generator, Transfer transfer, Kind kind, const LLVMValueRef *values);

#endif
