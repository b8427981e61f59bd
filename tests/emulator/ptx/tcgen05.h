// Tensor memory and its products, after section 9.7.16 of the PTX manual. No hardware has confirmed this model.
#pragma once
#include "../core/kernel.h"

void ptx_tcgen05_alloc(uint32_t result, uint32_t columns, EMU_SITE);
void ptx_tcgen05_relinquish(EMU_SITE);
void ptx_tcgen05_dealloc(uint32_t address, uint32_t columns, EMU_SITE);

void ptx_tcgen05_mma_f16_ss(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, bool accumulate, EMU_SITE);
void ptx_tcgen05_mma_f16_ts(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction, bool accumulate, EMU_SITE);
void ptx_tcgen05_mma_f8f6f4_ss(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, bool accumulate, EMU_SITE);
void ptx_tcgen05_mma_f8f6f4_ts(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction, bool accumulate, EMU_SITE);
void ptx_tcgen05_commit(uint32_t barrier, EMU_SITE);
void ptx_tcgen05_commit_multicast(uint32_t barrier, uint16_t blocks, EMU_SITE);

void ptx_tcgen05_wait_ld(EMU_SITE);
void ptx_tcgen05_wait_st(EMU_SITE);
void ptx_tcgen05_fence_before_sync(EMU_SITE);
void ptx_tcgen05_fence_after_sync(EMU_SITE);

namespace emu {

struct MoveShape {
  uint32_t lanes, bits, repeats;
};

void ptx_tcgen05_ld(MoveShape shape, void *values, uint32_t address, Site site);
void ptx_tcgen05_st(MoveShape shape, uint32_t address, const void *values, Site site);

template <class Value> struct TensorLoad {
  MoveShape shape;
  void operator()(Value *values, uint32_t address, EMU_SITE) const { ptx_tcgen05_ld(shape, values, address, site); }
};

template <class Value> struct TensorStore {
  MoveShape shape;
  void operator()(uint32_t address, const Value *values, EMU_SITE) const {
    ptx_tcgen05_st(shape, address, values, site);
  }
};

} // namespace emu

#define EMU_MOVE(lanes, bits, n)                                                                                       \
  constexpr emu::TensorLoad<float> ptx_tcgen05_ld_##lanes##x##bits##b_x##n{{lanes, bits, n}};                          \
  constexpr emu::TensorLoad<uint32_t> ptx_tcgen05_ld_##lanes##x##bits##b_x##n##_packed{{lanes, bits, n}};              \
  constexpr emu::TensorStore<float> ptx_tcgen05_st_##lanes##x##bits##b_x##n{{lanes, bits, n}};                         \
  constexpr emu::TensorStore<uint32_t> ptx_tcgen05_st_##lanes##x##bits##b_x##n##_packed{{lanes, bits, n}};
// clang-format off
#define EMU_MOVES_TO_32(lanes, bits) \
  EMU_MOVE(lanes, bits, 1) EMU_MOVE(lanes, bits, 2)  EMU_MOVE(lanes, bits, 4) \
  EMU_MOVE(lanes, bits, 8) EMU_MOVE(lanes, bits, 16) EMU_MOVE(lanes, bits, 32)
EMU_MOVES_TO_32(32, 32) EMU_MOVE(32, 32, 64) EMU_MOVE(32, 32, 128)
EMU_MOVES_TO_32(16, 128) EMU_MOVE(16, 128, 64)
EMU_MOVES_TO_32(16, 256)
    // clang-format on
