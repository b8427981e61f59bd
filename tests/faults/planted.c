// Faults planted in the real forward kernels must not pass, and the same mutants must pass with none planted.
#include "faults/planted.h"

#include <criterion/criterion.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attention/buffers.h"
#include "faults/child.h"

planted_fault planted;
static const char *(*install_mutant)(void);

static const mk_kernel_info *kernel_named(const char *name) {
  int index = 0;
  while (strcmp(mk_kernel_at(index)->name, name) != 0) index++;
  return mk_kernel_at(index);
}

static bool passes(int fault) {
  planted = fault;
  mk_context *context = test_context();
  const mk_kernel_info *kernel = kernel_named(install_mutant());
  attention_case spec = attention_case_for(kernel, 300, 300);
  spec.causal = true;
  const attention_problem problem = attention_inputs(&spec);
  const attention_result wanted = attention_reference(&problem);

  attention_buffers buffers = attention_buffers_new(&spec, &problem);
  const tensor unguarded_lse = tensor_input(&wanted.lse, MK_F32, CONTIGUOUS);
  buffers.desc.lse.data = unguarded_lse.data;
  buffers.desc.kernel = kernel->name;
  mk_plan plan = mk_plan_init();
  if (mk_attention_forward_plan(mk_device_of(context), &buffers.desc, &plan) != MK_OK) return false;
  const tensor workspace = tensor_workspace(plan.workspace_bytes);
  if (mk_attention_forward(context, &buffers.desc, workspace.data, plan.workspace_bytes, NULL) != MK_OK) return false;
  if (cuCtxSynchronize() != CUDA_SUCCESS) return false;

  const array out = tensor_download("out", &buffers.out);
  if (first_outside_bound(&out, &wanted.out, dtype_epsilon(MK_BF16)) < 0) return true;
  fputs("wrong answer\n", stderr);
  return false;
}

#define EXPECT(fault, complaint) expect_outcome(#fault, passes, fault, complaint)

TestSuite(planted, .init = use_hopper_with_no_seed);

Test(planted, in_the_mma_kernel) {
  install_mutant = install_mma_mutant;
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_BLOCK_BARRIER, "wrong answer|a wait is missing");
  EXPECT(WRONG_SWIZZLE, "wrong answer");
  EXPECT(MASK_OFF_BY_ONE, "wrong answer");
  EXPECT(STORE_PAST_THE_END, "heap-buffer-overflow");
}

Test(planted, in_the_wgmma_kernel) {
  install_mutant = install_wgmma_mutant;
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(DROPPED_PRODUCT_WAIT, "wrong answer|a wait is missing");
  EXPECT(WRONG_BARRIER_COUNT, "deadlock");
  EXPECT(WRONG_BYTE_COUNT, "deadlock");
  EXPECT(WRONG_SWIZZLE, "wrong answer|shared byte"); // the operand may stray into a neighbour
  EXPECT(MASK_OFF_BY_ONE, "wrong answer");
  EXPECT(STORE_PAST_THE_END, "heap-buffer-overflow");
}

Test(planted, in_the_tcgen05_kernel) {
  setenv("MOONKILN_EMULATE", "sm_100a", 1);
  install_mutant = install_tcgen05_mutant;
  EXPECT(NO_FAULT, NULL);
  EXPECT(DROPPED_LOAD_WAIT, "a wait is missing");
  EXPECT(WRONG_BARRIER_COUNT, "deadlock");
  EXPECT(MASK_OFF_BY_ONE, "wrong answer");
  EXPECT(WRONG_SWIZZLE, "wrong answer|first row of its swizzle pattern");
  EXPECT(WRONG_STRIDE, "wrong answer");
  EXPECT(NO_DESCRIPTOR_VERSION, "must have bit 46 set");
  EXPECT(WRONG_OPERAND_FORMAT, "wrong answer");
  EXPECT(WRONG_TRANSPOSITION, "wrong answer|shared byte");
  EXPECT(DROPPED_COMMIT, "deadlock");
  EXPECT(ARRIVAL_FOR_COMMIT, "a commit, or the wait for it, is missing");
  EXPECT(DROPPED_TENSOR_LOAD_WAIT, "ptx_tcgen05_wait_ld is missing");
  EXPECT(DROPPED_TENSOR_STORE_WAIT, "ptx_tcgen05_wait_st is missing");
  EXPECT(DROPPED_FENCE_BEFORE, "ptx_tcgen05_fence_before_sync is missing");
  EXPECT(DROPPED_FENCE_AFTER, "ptx_tcgen05_fence_after_sync is missing");
  EXPECT(WRONG_LANE_QUARTER, "reaches only lanes");
  EXPECT(DROPPED_DEALLOCATION, "still allocated");
}
