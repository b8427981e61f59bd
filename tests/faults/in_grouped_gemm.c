// Faults in the grouped GEMM kernels.
#include "faults/planted.h"
#include "grouped_gemm/gemm.c"      // NOLINT(bugprone-suspicious-include)
#include "grouped_gemm/reference.c" // NOLINT(bugprone-suspicious-include)

extern const mutant grouped_gemm_mma_mutant, grouped_gemm_wgmma_mutant;

// Deep enough to go round the pipeline, and with more tiles than blocks.
static void check_groups(const test_kernel *kernel) {
  const gemm_case c = gemm_case_for(kernel, "planted", 264, 640, GROUPS(70, 0, 9, 30));
  gemm_check(kernel, &c);
}

Test(planted, in_mma_grouped_gemm) {
  plant_in(&grouped_gemm_mma_mutant, check_groups);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_BLOCK_BARRIER, WRONG_ANSWER "|a wait is missing");
  EXPECT(WRONG_SWIZZLE, WRONG_ANSWER);
}

Test(planted, in_wgmma_grouped_gemm) {
  plant_in(&grouped_gemm_wgmma_mutant, check_groups);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_PRODUCT_WAIT, WRONG_ANSWER "|a wait is missing|never awaited");
  EXPECT(DROPPED_PROXY_FENCE, "fence");
  EXPECT(WRONG_BARRIER_COUNT, "deadlock");
}
