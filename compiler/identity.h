// Tells this build of the compiler from every other, so that a cache never serves another build's code.
#ifndef TESSEL_COMPILER_IDENTITY_H
#define TESSEL_COMPILER_IDENTITY_H

#include <stdbool.h>

#define IDENTITY_BYTES 256

// Writes the linker's build id of the file that holds Tessel, and of a shared LLVM. Fails if Tessel has none.
bool compiler_identity(char text[IDENTITY_BYTES]);

#endif
