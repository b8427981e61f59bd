#include "mma.h"
#include "../core/fragments.h"
#include "../core/machine.h"

using namespace emu;

namespace {

struct Fragments {
  float *d;
  const uint32_t *a, *b;
};

// Serves m16n8k16 and, for 8-bit formats, m16n8k32.
void multiply(Fragments mine, Format format) {
  converge(mine, [format](Lanes<Fragments> lanes) {
    require_whole_warp();
    constexpr size_t M = 16, N = 8;
    alignas(32) static uint32_t a[M * DEPTH], b[DEPTH * N];
    alignas(32) static float d[M * N];
    for (size_t lane = 0; lane < 32; lane++) {
      const Fragments held = lanes[lane];
      gather_a(a, lane, held.a);
      for (size_t r = 0; r < 2; r++) b[(4 * r + lane % 4) * N + lane / 4] = held.b[r];
      gather_d(d, N, lane, held.d);
    }
    multiply_add(d, a, b, M, N, format);
    for (size_t lane = 0; lane < 32; lane++) scatter_d(d, N, lane, lanes[lane].d);
  });
}

} // namespace

void ptx_mma_m16n8k16_bf16(float d[4], const uint32_t a[4], const uint32_t b[2], Site site) {
  EMU_ENTER(80);
  multiply({d, a, b}, Format::bf16);
}

void ptx_mma_m16n8k16_f16(float d[4], const uint32_t a[4], const uint32_t b[2], Site site) {
  EMU_ENTER(80);
  multiply({d, a, b}, Format::f16);
}
