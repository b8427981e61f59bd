// Shuffles, votes and the block's sixteen barriers.
#pragma once
#include "math.h"

uint32_t ptx_shuffle(uint32_t value, int lane, EMU_SITE);
uint32_t ptx_shuffle_xor(uint32_t value, int mask, EMU_SITE);
uint32_t ptx_shuffle_up(uint32_t value, int lanes, EMU_SITE);
inline float ptx_shuffle_f32(float value, int lane, EMU_SITE) {
  return ptx_bits_float(ptx_shuffle(ptx_float_bits(value), lane, site));
}
inline float ptx_shuffle_xor_f32(float value, int mask, EMU_SITE) {
  return ptx_bits_float(ptx_shuffle_xor(ptx_float_bits(value), mask, site));
}
uint32_t ptx_transpose_matrix(uint32_t pair, EMU_SITE);

inline uint32_t ptx_warp_max(uint32_t value, EMU_SITE) {
  for (int mask = 1; mask < 32; mask *= 2) {
    const uint32_t other = ptx_shuffle_xor(value, mask, site);
    value = other > value ? other : value;
  }
  return value;
}

uint32_t ptx_ballot(bool vote, EMU_SITE);
inline bool ptx_any(bool vote, EMU_SITE) { return ptx_ballot(vote, site) != 0; }
bool ptx_elect(EMU_SITE);

void ptx_sync_warp(EMU_SITE);
void ptx_sync_block(EMU_SITE);
void ptx_barrier_sync(int barrier, int threads, EMU_SITE);
void ptx_barrier_arrive(int barrier, int threads, EMU_SITE);
bool ptx_barrier_any(int barrier, int threads, bool vote, EMU_SITE);
