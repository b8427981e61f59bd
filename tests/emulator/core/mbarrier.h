// An mbarrier's state, for the instructions that signal one. It is kept beside shared memory, not in it.
#pragma once
#include "shared.h"

namespace emu {

struct Mbarrier {
  uint32_t offset; // in the block's shared memory
  int expected, pending;
  int64_t bytes = 0; // expected and not yet delivered
  unsigned phase = 0;
  WaitList waiting{};
  Relay relay{};

  void arrive();
  void expect_bytes(int64_t count); // negative when they land
  void wait(unsigned parity);
};

void init_mbarrier(uint32_t address, uint32_t arrivals);
Mbarrier &mbarrier_at(uint32_t address); // in any block of the cluster

inline Mbarrier &own_mbarrier(uint32_t address) {
  own_block(address);
  return mbarrier_at(address);
}

} // namespace emu
