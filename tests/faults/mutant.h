// Comes between the wrappers and a real kernel, and spoils its calls to them.
#pragma once
#include "faults/planted.h"

#define UNLESS(fault, call) (planted == (fault) ? (void)0 : (call))

#define ptx_copy_wait_0() UNLESS(DROPPED_LOAD_WAIT, ptx_copy_wait_0())
#define ptx_wgmma_wait_1() UNLESS(DROPPED_PRODUCT_WAIT, ptx_wgmma_wait_1())
#define ptx_sync_block() UNLESS(DROPPED_BLOCK_BARRIER, ptx_sync_block())
#define ptx_mbarrier_init(barrier, count) ptx_mbarrier_init(barrier, (count) + (planted == WRONG_BARRIER_COUNT))
#define ptx_mbarrier_arrive_expecting(barrier, bytes)                                                                  \
  ptx_mbarrier_arrive_expecting(barrier, (bytes) + 16 * (planted == WRONG_BYTE_COUNT))

// A 64-byte swizzle where the readers expect 128.
#define ptx_copy_async(to, ...) ptx_copy_async((to) ^ (planted == WRONG_SWIZZLE ? (to) >> 3 & 0x40 : 0), __VA_ARGS__)

#define ptx_tcgen05_wait_ld() UNLESS(DROPPED_TENSOR_LOAD_WAIT, ptx_tcgen05_wait_ld())
#define ptx_tcgen05_wait_st() UNLESS(DROPPED_TENSOR_STORE_WAIT, ptx_tcgen05_wait_st())
#define ptx_tcgen05_fence_before_sync() UNLESS(DROPPED_FENCE_BEFORE, ptx_tcgen05_fence_before_sync())
#define ptx_tcgen05_fence_after_sync() UNLESS(DROPPED_FENCE_AFTER, ptx_tcgen05_fence_after_sync())
#define ptx_tcgen05_dealloc(...) UNLESS(DROPPED_DEALLOCATION, ptx_tcgen05_dealloc(__VA_ARGS__))

// Legal instruction descriptors that say the wrong thing: that Q and K are f16, or that V is not transposed.
#define FLIPPED(fault, instruction, bits) ((instruction) ^ (planted == (fault) ? (bits) : 0))
#define ptx_tcgen05_mma_f16_ss(d, a, b, instruction, accumulate)                                                       \
  ptx_tcgen05_mma_f16_ss(d, a, b, FLIPPED(WRONG_OPERAND_FORMAT, instruction, 1 << 7 | 1 << 10), accumulate)
#define ptx_tcgen05_mma_f16_ts(d, a, b, instruction, accumulate)                                                       \
  ptx_tcgen05_mma_f16_ts(d, a, b, FLIPPED(WRONG_TRANSPOSITION, instruction, 1 << 16), accumulate)

#define INSTALLER(family, name)                                                                                        \
  extern "C" int mk_##name##_find(void **kernel);                                                                      \
  const char *install_##family##_mutant(void) {                                                                        \
    void *real, *mutant;                                                                                               \
    mk_##name##_find(&real), mutant_mk_##name##_find(&mutant);                                                         \
    static_cast<emu::Kernel *>(real)->body = static_cast<emu::Kernel *>(mutant)->body;                                 \
    return #name;                                                                                                      \
  }
