#include "half_atomics.h"
#include "../core/machine.h"
#include "../core/numbers.h"

using namespace emu;

namespace {

template <class Values> void add_halves(Values *address, Values values, Format format, Site site) {
  EMU_ENTER(80);
  check_global(address, sizeof values, sizeof values);
  auto *sums = reinterpret_cast<uint16_t *>(address);
  const auto *terms = reinterpret_cast<const uint16_t *>(&values);
  for (unsigned i = 0; i < sizeof values / 2; i++) sums[i] = narrow(widen_pair(sums[i], format).x + widen_pair(terms[i], format).x, format);
}

} // namespace

void ptx_atomic_add_bf16(uint16_t *address, uint16_t value, Site site) { add_halves(address, value, Format::bf16, site); }
void ptx_atomic_add_f16(uint16_t *address, uint16_t value, Site site) { add_halves(address, value, Format::f16, site); }
void ptx_atomic_add_bf16_x8(uint4 *address, uint4 values, Site site) { add_halves(address, values, Format::bf16, site); }
void ptx_atomic_add_f16_x8(uint4 *address, uint4 values, Site site) { add_halves(address, values, Format::f16, site); }
