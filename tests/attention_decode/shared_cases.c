// The cases that attention_forward must pass too.
#include "decode.h"

DECODE_TEST(accuracy) { check_accuracy(kernel); }

// The others set keys and values apart, which MLA cannot. Little in them depends on the head dim, and wide ones are
// slow to emulate.
static bool takes_shared_cases(const test_kernel *kernel) {
  return !is_mla(kernel) && (!kernel->emulated || kernel_trait(kernel->info, "head_dim", 0) == 128);
}

DECODE_TEST(non_finite) {
  if (takes_shared_cases(kernel)) check_non_finite_inputs(kernel);
}

DECODE_TEST(edge_cases) {
  if (!takes_shared_cases(kernel)) return;
  check_edge_cases(kernel);
  check_execution(kernel);
}

DECODE_TEST(large) {
  if (takes_shared_cases(kernel)) check_large_cases(kernel);
}
