// A vector clock: how many accesses to tensor memory, of each warp and kind, are known to be complete.
#pragma once
#include <algorithm>
#include <cstdint>

namespace emu {

enum class Access : uint8_t { load, store, product };

class Clock {
public:
  uint32_t &at(unsigned warp, Access kind) { return counts[warp * KINDS + static_cast<unsigned>(kind)]; }
  void join(const Clock &other) {
    for (unsigned i = 0; i < 32 * KINDS; i++) counts[i] = std::max(counts[i], other.counts[i]);
  }

private:
  static constexpr unsigned KINDS = 3;
  uint32_t counts[32 * KINDS] = {};
};

} // namespace emu
