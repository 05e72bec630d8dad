// The command line: one table of commands and one of flags drive both parsing and --help.
#ifndef TESSEL_CLI_FLAGS_H
#define TESSEL_CLI_FLAGS_H

#include "cli/command.h"

// Parses the words after the program's name, and runs the command that they ask for.
void run_command_line(Invocation *call, int count, char **words);

#endif
