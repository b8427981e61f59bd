// The GPU being emulated, and its global memory.
#pragma once
#include <cstddef>
#include <cstdint>

namespace emu {

struct Device {
  int arch; // compute capability as in sm_NN
  int sm_count;
  int shared_per_sm;
  int threads_per_sm;
  uint64_t seed; // 0: asynchronous work completes as late as it may
  int shared_per_block() const { return shared_per_sm - RESERVED_SHARED; }
  static constexpr int RESERVED_SHARED = 1024; // for each block
  static constexpr int REGISTERS_PER_SM = 65536;
};
extern Device device;

// Reads the MOONKILN_EMULATE variables. Says what is wrong and returns false if one is malformed.
bool configure_device();

void *allocate_global(size_t bytes);
bool free_global(void *base);
bool is_global(const void *address, size_t bytes); // wholly inside one allocation

} // namespace emu
