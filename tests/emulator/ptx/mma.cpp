#include "mma.h"
#include "../core/fragments.h"
#include "../core/machine.h"

using namespace emu;

namespace {

struct Fragments {
  float *d;
  const uint32_t *a, *b;
};

template <class Bits> void multiply(Fragments mine, Format format) {
  converge(mine, [format](Lanes<Fragments> lanes) {
    require_whole_warp();
    constexpr size_t M = 16, N = 8, K = DEPTH<Bits>;
    const float *values = values_of(format);
    alignas(32) static float a[M * K], b[K * N], d[M * N];
    for (size_t lane = 0; lane < 32; lane++) {
      const Fragments held = lanes[lane];
      gather_a<Bits>(a, lane, held.a, values);
      for (size_t r = 0; r < 2; r++)
        widen<Bits, 4>(&b[(r * K / 2 + lane % 4 * K / 8) * N + lane / 4], N, &held.b[r], values);
      gather_d(d, N, lane, held.d, N);
    }
    multiply_add(d, a, b, M, N, K, N);
    for (size_t lane = 0; lane < 32; lane++) scatter_d(d, N, lane, lanes[lane].d, N);
  });
}

} // namespace

void ptx_mma_m16n8k16_bf16(float d[4], const uint32_t a[4], const uint32_t b[2], Site site) {
  EMU_ENTER(80);
  multiply<uint16_t>({d, a, b}, Format::bf16);
}

void ptx_mma_m16n8k16_f16(float d[4], const uint32_t a[4], const uint32_t b[2], Site site) {
  EMU_ENTER(80);
  multiply<uint16_t>({d, a, b}, Format::f16);
}
