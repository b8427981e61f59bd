#include "global.h"
#include "../core/machine.h"
#include "../core/numbers.h"

using namespace emu;

// The value is read before others run, so that a kernel which does not loop sees the stalest one.
uint32_t ptx_load_acquire(const uint32_t *address, Site site) {
  EMU_ENTER(80);
  check_global(address, 4, 4);
  const uint32_t value = *address;
  poll([=] { return format("the word at %p to change from %u", static_cast<const void *>(address), *address); });
  return value;
}

void ptx_global_add_f32(float *address, float x, Site site) {
  EMU_ENTER(80);
  check_global(address, 4, 4);
  *address += x;
}

void ptx_global_add_f32x4(float *address, float4 x, Site site) {
  EMU_ENTER(90);
  check_global(address, 16, 16);
  address[0] += x.x, address[1] += x.y, address[2] += x.z, address[3] += x.w;
}

namespace {

template <class Values> void add_halves(Values *address, Values values, Format format, Site site) {
  EMU_ENTER(80);
  check_global(address, sizeof values, sizeof values);
  auto *sums = reinterpret_cast<uint16_t *>(address);
  const auto *terms = reinterpret_cast<const uint16_t *>(&values);
  for (unsigned i = 0; i < sizeof values / 2; i++)
    sums[i] = narrow(widen_pair(sums[i], format).x + widen_pair(terms[i], format).x, format);
}

} // namespace

void ptx_global_add_bf16(uint16_t *address, uint16_t value, Site site) {
  add_halves(address, value, Format::bf16, site);
}
void ptx_global_add_f16(uint16_t *address, uint16_t value, Site site) { add_halves(address, value, Format::f16, site); }
void ptx_global_add_bf16x8(uint4 *address, uint4 values, Site site) { add_halves(address, values, Format::bf16, site); }
void ptx_global_add_f16x8(uint4 *address, uint4 values, Site site) { add_halves(address, values, Format::f16, site); }
