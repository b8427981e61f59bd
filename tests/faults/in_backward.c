// Faults in the backward kernels.
#include <stdlib.h>

#include "attention_backward/backward.c" // NOLINT(bugprone-suspicious-include)
#include "faults/planted.h"

extern const mutant attention_backward_mma_mutant, attention_backward_wgmma_mutant;

// Each head is one more race between the three blocks that add to its dQ.
static void check_causal(const test_kernel *kernel) {
  backward_case c = backward_case_for(kernel, 9, 3 * tile_n(kernel));
  c.forward.heads = c.forward.kv_heads = 16;
  c.forward.head_dim = c.forward.v_head_dim = 16;
  c.forward.causal = true;
  backward_check(kernel, &c);
}

Test(planted, in_mma_backward) {
  plant_in(&attention_backward_mma_mutant, check_causal);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_BLOCK_BARRIER, WRONG_ANSWER "|a wait is missing");
  EXPECT(MASK_OFF_BY_ONE, WRONG_ANSWER);
  setenv("MOONKILN_EMULATE_SEED", "1", 1);
  EXPECT(NO_FAULT, NULL);
  EXPECT(IGNORED_COUNTER, WRONG_ANSWER);
}

Test(planted, in_wgmma_backward) {
  const mutant *m = &attention_backward_wgmma_mutant;
  plant_in(m, check_causal);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_PRODUCT_WAIT, WRONG_ANSWER "|a wait is missing|never awaited");
  EXPECT(DROPPED_STORE_WAIT, "a wait is missing");
  EXPECT(DROPPED_PROXY_FENCE, "fence");
  EXPECT(MASK_OFF_BY_ONE, WRONG_ANSWER);

  // The waits that order dQ. In the default order of threads, blocks may happen to come in turn without them.
  cr_expect_gt(m->block_waits, 0, "generate.lua finds no wait for another block");
  setenv("MOONKILN_EMULATE_SEED", "1", 1);
  EXPECT(NO_FAULT, NULL);
  for (int i = 0; i < m->block_waits; i++) EXPECT(DROPPED_BLOCK_WAIT + i, WRONG_ANSWER);
}
