// Seeded host data for an attention case.
#pragma once

#include "attention/case.h"
#include "attention/reference.h"

// Paged keys are laid out here as a dense cache. The caller may change the values before they go to the device.
attention_problem attention_inputs(const attention_case *c);
void attention_inputs_free(attention_problem *p);
