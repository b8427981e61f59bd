// The faults that can be planted in a real kernel.
#pragma once

typedef enum {
  NO_FAULT,
  DROPPED_LOAD_WAIT,
  DROPPED_PRODUCT_WAIT,
  DROPPED_BLOCK_BARRIER,
  WRONG_BARRIER_COUNT,
  WRONG_BYTE_COUNT,
  WRONG_SWIZZLE,
  MASK_OFF_BY_ONE,
  STORE_PAST_THE_END,
  WRONG_STRIDE,
  NO_DESCRIPTOR_VERSION,
  WRONG_OPERAND_FORMAT,
  WRONG_TRANSPOSITION,
  DROPPED_COMMIT,
  ARRIVAL_FOR_COMMIT,
  DROPPED_TENSOR_LOAD_WAIT,
  DROPPED_TENSOR_STORE_WAIT,
  DROPPED_FENCE_BEFORE,
  DROPPED_FENCE_AFTER,
  WRONG_LANE_QUARTER,
  DROPPED_DEALLOCATION,
} planted_fault;

#ifdef __cplusplus
extern "C" {
#endif
extern planted_fault planted;
// Each puts a mutant in the place of the bundle's kernel, and returns that kernel's name.
const char *install_mma_mutant(void);
const char *install_wgmma_mutant(void);
const char *install_tcgen05_mutant(void);
#ifdef __cplusplus
}
#endif
