// setmaxnreg: warps give registers back to their block, or wait to take more.
#pragma once
#include "../core/kernel.h"

namespace emu {
void ptx_registers_raise(int count, Site site);
void ptx_registers_lower(int count, Site site);
} // namespace emu

EMU_EACH_MULTIPLE_OF_8(EMU_NUMBERED, ptx_registers_raise)
EMU_EACH_MULTIPLE_OF_8(EMU_NUMBERED, ptx_registers_lower)
