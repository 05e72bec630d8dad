// Keeps a command from writing over what it reads, and from writing two results to one file. Files are told
// apart by what their paths lead to, so links and other spellings make no difference.
#ifndef TESSEL_CLI_CLAIMS_H
#define TESSEL_CLI_CLAIMS_H

#include "cli/command.h"

// `role` completes "it is", as in "the schedule".
void claim_input(Invocation *call, const char *path, const char *role);
// A usage error if the file is claimed already. NULL, standard output and devices may be shared.
void claim_output(Invocation *call, const char *path, const char *role);

#endif
