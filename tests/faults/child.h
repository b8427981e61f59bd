// A fault poisons the context or ends the process, so each runs in a process of its own.
#pragma once
#include <stdbool.h>

// Expects `work(index)` to return false or die, having printed `complaint`; or, if that is NULL, to return true.
void expect_outcome(const char *name, bool (*work)(int index), int index, const char *complaint);
