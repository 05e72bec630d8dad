// Where the .tsl files that come with Tessel are, such as nn.tsl. Imports look there last.
#ifndef TESSEL_COMPILER_STANDARD_H
#define TESSEL_COMPILER_STANDARD_H

#include "support/context.h"

// Found from the place of the library itself, so an installation can be moved. NULL if there is none.
const char *standard_folder(Context *context);

#endif
