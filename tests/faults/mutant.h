// Comes between the wrappers and a real kernel, and spoils its calls to them.
#pragma once
#include "faults/planted.h"

#define UNLESS(fault, call) (planted == (fault) ? (void)0 : (call))

#define ptx_fence_async_proxy() UNLESS(DROPPED_PROXY_FENCE, ptx_fence_async_proxy())
#define ptx_load_acquire(counter) (planted == IGNORED_COUNTER ? INT32_MAX : ptx_load_acquire(counter))
#define ptx_sync_block() UNLESS(DROPPED_BLOCK_BARRIER, ptx_sync_block())
#define ptx_mbarrier_init(barrier, count) ptx_mbarrier_init(barrier, (count) + (planted == WRONG_BARRIER_COUNT))

// A barrier that expects no bytes lets its readers go before the load has landed.
#define ptx_mbarrier_arrive_expecting(barrier, bytes)                                                                  \
  ptx_mbarrier_arrive_expecting(barrier,                                                                               \
                                planted == DROPPED_LOAD_WAIT ? 0 : (bytes) + 16 * (planted == WRONG_BYTE_COUNT))

// A 64-byte swizzle where the readers expect 128.
#define ptx_copy_async(to, ...) ptx_copy_async((to) ^ (planted == WRONG_SWIZZLE ? (to) >> 3 & 0x40 : 0), __VA_ARGS__)

#define ptx_tcgen05_wait_ld() UNLESS(DROPPED_TENSOR_LOAD_WAIT, ptx_tcgen05_wait_ld())
#define ptx_tcgen05_wait_st() UNLESS(DROPPED_TENSOR_STORE_WAIT, ptx_tcgen05_wait_st())
#define ptx_tcgen05_fence_before_sync() UNLESS(DROPPED_FENCE_BEFORE, ptx_tcgen05_fence_before_sync())
#define ptx_tcgen05_fence_after_sync() UNLESS(DROPPED_FENCE_AFTER, ptx_tcgen05_fence_after_sync())
#define ptx_tcgen05_commit(barrier)                                                                                    \
  (planted == ARRIVAL_FOR_COMMIT ? ptx_mbarrier_arrive(barrier) : UNLESS(DROPPED_COMMIT, ptx_tcgen05_commit(barrier)))
#define ptx_tcgen05_dealloc(...) UNLESS(DROPPED_DEALLOCATION, ptx_tcgen05_dealloc(__VA_ARGS__))

// Legal instruction descriptors that say the wrong thing: that Q and K are f16, or that V is not transposed.
#define FLIPPED(fault, instruction, bits) ((instruction) ^ (planted == (fault) ? (bits) : 0))
#define ptx_tcgen05_mma_f16_ss(d, a, b, instruction, accumulate)                                                       \
  ptx_tcgen05_mma_f16_ss(d, a, b, FLIPPED(WRONG_OPERAND_FORMAT, instruction, 1 << 7 | 1 << 10), accumulate)
#define ptx_tcgen05_mma_f16_ts(d, a, b, instruction, accumulate)                                                       \
  ptx_tcgen05_mma_f16_ts(d, a, b, FLIPPED(WRONG_TRANSPOSITION, instruction, 1 << 16), accumulate)

#define MUTANT(symbol, name, block_waits)                                                                              \
  extern "C" int mk_##name##_find(void **kernel);                                                                      \
  static const char *install(void) {                                                                                   \
    void *real, *spoilt;                                                                                               \
    mk_##name##_find(&real), mutant_mk_##name##_find(&spoilt);                                                         \
    static_cast<emu::Kernel *>(real)->body = static_cast<emu::Kernel *>(spoilt)->body;                                 \
    return #name;                                                                                                      \
  }                                                                                                                    \
  extern "C" const mutant symbol = {install, block_waits};
