// A block's tensor memory, and the rules that order accesses to it. They are checked against what barriers have made
// known, not against what has happened, so a missing wait or fence is a fault however the warps interleave.
#pragma once
#include "machine.h"

namespace emu {

constexpr uint32_t TENSOR_LANES = 128, TENSOR_COLUMNS = 512;
constexpr uint32_t lane_of(uint32_t address) { return address >> 16; }
constexpr uint32_t column_of(uint32_t address) { return address & 0xFFFF; }

struct Region {
  uint8_t lane_groups; // a mask of the eight groups of 16 lanes
  uint32_t first, end; // columns

  bool meets(const Region &other) const {
    return lane_groups & other.lane_groups && first < other.end && other.first < end;
  }
  bool holds(const Region &other) const {
    return !(other.lane_groups & ~lane_groups) && first <= other.first && other.end <= end;
  }
};

class TensorMemory : public Unit {
public:
  uint32_t allocate(uint32_t columns);
  void deallocate(uint32_t address, uint32_t columns);
  void relinquish() { may_allocate = false; }
  void block_exited() override;

  uint32_t *lane(uint32_t index) { return &cells[size_t{index} * TENSOR_COLUMNS]; }

  // An instruction of this warp first takes a number, and then names what it reads and writes.
  uint32_t begin(Access kind) { return ++own().issued.at(self->warp->id, kind); }
  void touch(Access kind, bool writes, const Region &region);

  void wait(Access kind);
  void fence_before_sync();
  void fence_after_sync() { own().ordered.join(self->warp->known); }
  Clock known_once_products_end();

private:
  struct Touch {
    Region region;
    Access kind;
    bool writes;
    unsigned warp;
    uint32_t number;
    int line;
  };
  struct WarpState {
    Clock issued;  // only its own counts
    Clock ordered; // what its next instruction comes after
  };

  WarpState &own() { return warps[self->warp->id]; }
  void require_after(const Touch &earlier, Clock &clock);

  std::vector<uint32_t> cells = std::vector<uint32_t>(size_t{TENSOR_LANES} * TENSOR_COLUMNS);
  std::vector<WarpState> warps{self->block->warps.size()};
  std::vector<Region> allocations;
  std::vector<Touch> history; // those that a later one could conflict with
  uint32_t last_allocated = TENSOR_COLUMNS;
  bool may_allocate = true;
};

} // namespace emu
