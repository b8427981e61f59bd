// Seeded host data for an attention case.
#pragma once

#include "attention/case.h"
#include "attention/reference.h"

// Paged keys are laid out here as a dense cache. The caller may change the values before they go to the device.
attention_problem attention_inputs(const attention_case *c);
// For one head with as many queries as keys: makes each query equal to its own key, which then takes all the weight.
void attention_inputs_make_one_hot(attention_case *c, attention_problem *p, double winning_logit);
void attention_inputs_free(attention_problem *p);
