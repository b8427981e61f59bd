// Faults in the forward and decode kernels.
#include <stdlib.h>

#include "attention/forward.h"
#include "faults/planted.h"

extern const mutant attention_forward_mma_mutant, attention_forward_wgmma_mutant, attention_forward_tcgen05_mutant,
    attention_decode_mma_mutant;

// LSE has no guard bytes here, so that only the sanitizer can see a plain store past its end.
static void check_causal(const test_kernel *kernel) {
  attention_case c = attention_case_for(kernel->info, is_decode(kernel) ? 16 : 300, 300);
  c.causal = true;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  if (planted == STORE_PAST_THE_END) f.buffers.desc.lse.data = gpu_alloc((c.q.lengths[0] - 1) * sizeof(float));
  EXPECT_OK(forward_launch(&f, kernel->context, NULL));
  forward_verify(&f);
  forward_end(&f);
}

static void expect_faults_in_mma(const mutant *m) {
  plant_in(m, check_causal);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_BLOCK_BARRIER, WRONG_ANSWER "|a wait is missing");
  EXPECT(WRONG_SWIZZLE, WRONG_ANSWER);
  EXPECT(MASK_OFF_BY_ONE, WRONG_ANSWER);
  EXPECT(STORE_PAST_THE_END, "heap-buffer-overflow");
}

Test(planted, in_mma_forward) { expect_faults_in_mma(&attention_forward_mma_mutant); }
Test(planted, in_mma_decode) { expect_faults_in_mma(&attention_decode_mma_mutant); }

Test(planted, in_wgmma_forward) {
  plant_in(&attention_forward_wgmma_mutant, check_causal);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_PRODUCT_WAIT, WRONG_ANSWER "|a wait is missing|never awaited");
  EXPECT(WRONG_BARRIER_COUNT, "deadlock");
  EXPECT(WRONG_BYTE_COUNT, "deadlock");
  EXPECT(WRONG_SWIZZLE, WRONG_ANSWER "|shared byte"); // the operand may stray into a neighbour
  EXPECT(MASK_OFF_BY_ONE, WRONG_ANSWER);
  EXPECT(STORE_PAST_THE_END, "heap-buffer-overflow");
}

Test(planted, in_tcgen05_forward) {
  setenv("MOONKILN_EMULATE", "sm_100a", 1);
  plant_in(&attention_forward_tcgen05_mutant, check_causal);
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(WRONG_BARRIER_COUNT, "deadlock");
  EXPECT(MASK_OFF_BY_ONE, WRONG_ANSWER);
  EXPECT(WRONG_SWIZZLE, WRONG_ANSWER "|first row of its swizzle pattern");
  EXPECT(WRONG_STRIDE, WRONG_ANSWER);
  EXPECT(NO_DESCRIPTOR_VERSION, "must have bit 46 set");
  EXPECT(WRONG_OPERAND_FORMAT, WRONG_ANSWER);
  EXPECT(WRONG_TRANSPOSITION, WRONG_ANSWER "|shared byte");
  EXPECT(DROPPED_COMMIT, "deadlock");
  EXPECT(ARRIVAL_FOR_COMMIT, "a commit, or the wait for it, is missing");
  EXPECT(DROPPED_TENSOR_LOAD_WAIT, "ptx_tcgen05_wait_ld is missing");
  EXPECT(DROPPED_TENSOR_STORE_WAIT, "ptx_tcgen05_wait_st is missing");
  EXPECT(DROPPED_FENCE_BEFORE, "ptx_tcgen05_fence_before_sync is missing");
  EXPECT(DROPPED_FENCE_AFTER, "ptx_tcgen05_fence_after_sync is missing");
  EXPECT(WRONG_LANE_QUARTER, "reaches only lanes");
  EXPECT(DROPPED_DEALLOCATION, "still allocated");
}
