// What this machine's CPU can run.
#pragma once

#include <stdbool.h>

// A level and the features after it, as "x86-64-v4+vnni".
bool irc_machine_runs(const char *cpu);
