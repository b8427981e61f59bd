// Faults planted in real kernels must fail the suites' own checks, and the same mutants must pass with none planted.
#pragma once

enum {
  NO_FAULT,
  DROPPED_LOAD_WAIT,
  DROPPED_PRODUCT_WAIT,
  DROPPED_STORE_WAIT,
  DROPPED_PROXY_FENCE,
  DROPPED_BLOCK_BARRIER,
  IGNORED_COUNTER,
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
  DROPPED_BLOCK_WAIT, // last, since the wait's number is added
};

typedef struct {
  const char *(*install)(void); // puts it in the place of the bundle's kernel, and returns that kernel's name
  int block_waits;              // how many calls wait for another block
} mutant;

#ifdef __cplusplus
extern "C" int planted;
#else
#include "support/kernels.h"

extern int planted;

// Chooses the mutant and the case for what follows.
void plant_in(const mutant *m, void (*case_to_run)(const test_kernel *kernel));
// `complaint` is as for expect_outcome.
void expect_fault(const char *name, int fault, const char *complaint);

#define EXPECT(fault, complaint) expect_fault(#fault, fault, complaint)
#define WRONG_ANSWER "are wrong, in"
#endif
