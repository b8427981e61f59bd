// A fault poisons the context or ends the process, so each runs in a process of its own.
#pragma once
#include <stdbool.h>

// Expects `work(index)` to return false or die, having printed what the regular expression `complaint` matches;
// or, if that is NULL, to return true in silence.
void expect_outcome(const char *name, bool (*work)(int index), int index, const char *complaint);

// Fixes the order of events, on which the wording of a complaint can depend.
void use_hopper_with_no_seed(void);
