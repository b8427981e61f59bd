// Tensor-core products of a warpgroup. A product is computed only when the warpgroup waits for it.
#pragma once
#include "../core/kernel.h"

void ptx_wgmma_fence(EMU_SITE);
void ptx_wgmma_commit(EMU_SITE);
inline void ptx_pin(float *, int) {}
inline void ptx_pin_packed(uint32_t *, int) {}

namespace emu {

void ptx_wgmma_wait(int pending, Site site);

enum class Source : uint8_t { r, s, t }; // registers; shared memory, K-major; shared memory, MN-major

struct WgmmaShape {
  uint16_t n;
  Format format;
  Source a, b;
};

void ptx_wgmma(WgmmaShape shape, float *d, const uint32_t *a, uint64_t b, bool accumulate, Site site);
void ptx_wgmma(WgmmaShape shape, float *d, uint64_t a, uint64_t b, bool accumulate, Site site);

// There are hundreds of shapes, and a constant compiles faster than a function.
template <class A> struct Wgmma {
  WgmmaShape shape;
  void operator()(float *d, A a, uint64_t b, bool accumulate, EMU_SITE) const {
    ptx_wgmma(shape, d, a, b, accumulate, site);
  }
};

} // namespace emu

EMU_EACH_PENDING(EMU_NUMBERED, ptx_wgmma_wait)

#define EMU_WGMMA(A, n, k, format, a, b)                                                                               \
  constexpr emu::Wgmma<A> ptx_wgmma_m64n##n##k##_##format##_##a##b{                                                    \
      {n, emu::Format::format, emu::Source::a, emu::Source::b}};
#define EMU_WGMMA_8_BIT(format, n)                                                                                     \
  EMU_WGMMA(const uint32_t *, n, k32, format, r, s)                                                                    \
  EMU_WGMMA(uint64_t, n, k32, format, s, s)
#define EMU_WGMMA_16_BIT(format, n)                                                                                    \
  EMU_WGMMA(const uint32_t *, n, k16, format, r, s)                                                                    \
  EMU_WGMMA(const uint32_t *, n, k16, format, r, t)                                                                    \
  EMU_WGMMA(uint64_t, n, k16, format, s, s)                                                                            \
  EMU_WGMMA(uint64_t, n, k16, format, s, t)                                                                            \
  EMU_WGMMA(uint64_t, n, k16, format, t, s)                                                                            \
  EMU_WGMMA(uint64_t, n, k16, format, t, t)
EMU_EACH_MULTIPLE_OF_8(EMU_WGMMA_16_BIT, bf16)
EMU_EACH_MULTIPLE_OF_8(EMU_WGMMA_16_BIT, f16)
EMU_EACH_MULTIPLE_OF_8(EMU_WGMMA_8_BIT, e4m3)
EMU_EACH_MULTIPLE_OF_8(EMU_WGMMA_8_BIT, e5m2)
