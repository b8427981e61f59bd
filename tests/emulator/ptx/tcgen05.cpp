// Allocating tensor memory, and moving data between it and registers. The products are in tcgen05_mma.cpp.
#include "tcgen05.h"
#include "../core/shared.h"
#include "../core/tensor_memory.h"

#include <cstring>

using namespace emu;

namespace {

struct Operands {
  uint32_t address, columns;
  void *values;
};

// Runs `act` once for a warp whose lanes all give the same address and count.
template <class Action> void as_whole_warp(Operands mine, Action act) {
  converge(mine, [&](Lanes<Operands> lanes) {
    require_whole_warp();
    for (unsigned lane = 0; lane < 32; lane++)
      if (lanes[lane].address != mine.address || lanes[lane].columns != mine.columns)
        fault("lanes %u and %u give different operands", lane, self->lane);
    act(lanes);
  });
}

// Calls copy(cells, registers, bytes) for each run of a thread's registers that lies together in tensor memory.
template <class Copy> void move(Access kind, MoveShape shape, uint32_t address, void *values, Copy copy) {
  const uint32_t width = shape.bits / 32, columns = width * shape.repeats;
  as_whole_warp({address, columns, values}, [&](Lanes<Operands> threads) {
    const uint32_t lane = lane_of(address), column = column_of(address), quarter = self->warp->id % 4;
    if (lane / 32 != quarter)
      fault("warp %u reaches only lanes %u-%u of tensor memory, not lane %u", self->warp->id, 32 * quarter,
            32 * quarter + 31, lane);
    if (lane % shape.lanes) fault("an access to %u lanes cannot start at lane %u", shape.lanes, lane);
    TensorMemory &memory = unit<TensorMemory>();
    const auto lane_groups = static_cast<uint8_t>((shape.lanes == 32 ? 3 : 1) << lane / 16);
    memory.begin(kind);
    memory.touch(kind, kind == Access::store, {lane_groups, column, column + columns});

    for (uint32_t thread = 0; thread < 32; thread++) {
      auto *registers = static_cast<uint32_t *>(threads[thread].values);
      if (shape.lanes == 32) {
        copy(memory.lane(lane + thread) + column, registers, 4 * columns);
        continue;
      }
      const uint32_t run = width / 4; // four threads share a lane, and each has a second one 8 further on
      for (uint32_t i = 0; i < 2 * shape.repeats; i++, registers += run)
        copy(memory.lane(lane + thread / 4 + i % 2 * 8) + column + i / 2 * width + thread % 4 * run, registers,
             4 * run);
    }
  });
}

} // namespace

void ptx_tcgen05_alloc(uint32_t result, uint32_t columns, Site site) {
  EMU_ENTER(100, 100);
  as_whole_warp({result, columns, nullptr}, [&](auto) {
    const uint32_t address = unit<TensorMemory>().allocate(columns);
    memcpy(own_shared(result).write(result, 4), &address, 4);
  });
}

void ptx_tcgen05_relinquish(Site site) {
  EMU_ENTER(100, 100);
  as_whole_warp({}, [](auto) { unit<TensorMemory>().relinquish(); });
}

void ptx_tcgen05_dealloc(uint32_t address, uint32_t columns, Site site) {
  EMU_ENTER(100, 100);
  as_whole_warp({address, columns, nullptr}, [&](auto) { unit<TensorMemory>().deallocate(address, columns); });
}

// Data moves at once. Any access that could tell the difference breaks a rule of TensorMemory.
void emu::ptx_tcgen05_ld(MoveShape shape, void *values, uint32_t address, Site site) {
  EMU_ENTER(100, 100);
  move(Access::load, shape, address, values,
       [](uint32_t *cells, uint32_t *registers, uint32_t bytes) { memcpy(registers, cells, bytes); });
}

void emu::ptx_tcgen05_st(MoveShape shape, uint32_t address, const void *values, Site site) {
  EMU_ENTER(100, 100);
  move(Access::store, shape, address, const_cast<void *>(values),
       [](uint32_t *cells, uint32_t *registers, uint32_t bytes) { memcpy(cells, registers, bytes); });
}

void ptx_tcgen05_wait_ld(Site site) {
  EMU_ENTER(100, 100);
  as_whole_warp({}, [](auto) { unit<TensorMemory>().wait(Access::load); });
}

void ptx_tcgen05_wait_st(Site site) {
  EMU_ENTER(100, 100);
  as_whole_warp({}, [](auto) { unit<TensorMemory>().wait(Access::store); });
}

void ptx_tcgen05_fence_before_sync(Site site) {
  EMU_ENTER(100, 100);
  unit<TensorMemory>().fence_before_sync();
}

void ptx_tcgen05_fence_after_sync(Site site) {
  EMU_ENTER(100, 100);
  unit<TensorMemory>().fence_after_sync();
}
