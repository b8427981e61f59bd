// What the misuses are written with.
#pragma once
#include "faults/misuse.h"

#define MK_KERNEL_LINKAGE extern "C"
#include "moonkiln_emulator.h"

inline misuse misuses[128];
inline int misuse_count;

#define MISUSE(name, ...)                                                                                              \
  static void name(const misuse_params *p);                                                                            \
  static const misuse name##_entry = misuses[misuse_count++] = {name, #name, __VA_ARGS__};                             \
  static void name(const misuse_params *p)

#define SMEM ptx_shared_base()
#define FIRST (threadIdx.x == 0)

static inline uint32_t make_mbarrier(uint32_t arrivals) {
  const uint32_t barrier = SMEM + MISUSE_SHARED_BYTES - 8;
  if (FIRST) ptx_mbarrier_init(barrier, arrivals);
  ptx_sync_cluster();
  return barrier;
}
