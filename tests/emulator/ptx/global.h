// Ordering through global memory. Memory is sequentially consistent here, so only the waiting needs a model.
#pragma once
#include "grid.h"

uint32_t ptx_load_acquire(const uint32_t *address, EMU_SITE);
inline void ptx_atomic_add_release(uint32_t *address, uint32_t value, EMU_SITE) {
  ptx_atomic_add(address, value, site);
}
inline void ptx_prefetch_l2(const void *) {}
inline uint4 ptx_load_streamed(const uint4 *address) { return *address; }
void ptx_global_add_f32(float *address, float x, EMU_SITE);
void ptx_global_add_f32x4(float *address, float4 x, EMU_SITE);
void ptx_global_add_bf16(uint16_t *address, uint16_t value, EMU_SITE);
void ptx_global_add_f16(uint16_t *address, uint16_t value, EMU_SITE);
void ptx_global_add_bf16x8(uint4 *address, uint4 values, EMU_SITE);
void ptx_global_add_f16x8(uint4 *address, uint4 values, EMU_SITE);
