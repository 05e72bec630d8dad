// A deferred store only notes where its tile goes. Its values wait in shared memory if they are there
// already, else packed in registers. SEND stores the next portion of them, and FLUSH all that are left.
#ifndef TESSEL_CODEGEN_DEFERRED_STORE_H
#define TESSEL_CODEGEN_DEFERRED_STORE_H

#include "codegen/generator.h"

// The computing warps call this first, with all their statements, and flush last.
void prepare_deferred_store(Generator *generator, Block statements);
// The last result must have been flushed.
void hold_store(Generator *generator);
void generate_send(Generator *generator);
void generate_flush(Generator *generator);

#endif
