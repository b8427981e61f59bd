#include "global.h"
#include "../core/machine.h"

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
