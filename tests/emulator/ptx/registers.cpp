#include "registers.h"
#include "../core/machine.h"

#include <algorithm>

namespace emu {
namespace {

// A kernel that uses setmaxnreg starts with as many registers as its launch bounds allow.
int registers_at_launch() {
  const int threads = launch.kernel->max_threads * launch.kernel->blocks_per_sm;
  return std::min(256, Device::REGISTERS_PER_SM / threads / 8 * 8);
}

// Counts are for one thread of each warp.
struct Registers : Unit {
  std::vector<int> held = std::vector<int>(32, registers_at_launch());
  int spare[4] = {}; // each quarter of an SM has its own file, and one warp of every warpgroup
  WaitList waiting;
};

void set_registers(int count, bool raise) {
  converge([&] {
    require_whole_warp();
    Registers &registers = unit<Registers>();
    int &held = registers.held[self->warp->id], &spare = registers.spare[self->warp->id % 4];
    if (count < 24) fault("a thread must keep at least 24 registers");
    if (raise ? count < held : count > held) fault("cannot go to %d registers from %d", count, held);
    while (count - held > spare)
      registers.waiting.sleep([&] { return format("%d more registers (%d are spare)", count - held, spare); });
    spare -= count - held;
    held = count;
    registers.waiting.wake_all();
  });
}

} // namespace

void ptx_registers_raise(int count, Site site) {
  EMU_ENTER(90);
  set_registers(count, true);
}

void ptx_registers_lower(int count, Site site) {
  EMU_ENTER(90);
  set_registers(count, false);
}

} // namespace emu
