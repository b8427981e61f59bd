// The cases that attention_decode must pass too.
#include "attention/forward.h"

FORWARD_TEST(accuracy) { check_accuracy(kernel); }
FORWARD_TEST(non_finite) { check_non_finite_inputs(kernel); }
FORWARD_TEST(edge_cases) { check_edge_cases(kernel); }
FORWARD_TEST(execution) { check_execution(kernel); }
FORWARD_TEST(large) { check_large_cases(kernel); }
