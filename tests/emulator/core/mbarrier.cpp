#include "mbarrier.h"

#include <cstdlib>
#include <map>

namespace emu {
namespace {

constexpr int LARGEST_COUNT = (1 << 20) - 1;

struct Mbarriers : Unit {
  std::map<uint32_t, Mbarrier> at;
};

void try_advance(Mbarrier &barrier) {
  note_progress();
  if (barrier.pending || barrier.bytes) return;
  barrier.phase++;
  barrier.pending = barrier.expected;
  barrier.relay.release();
  barrier.waiting.wake_all();
}

} // namespace

void init_mbarrier(uint32_t address, uint32_t arrivals) {
  if (arrivals < 1 || arrivals > LARGEST_COUNT) fault("an mbarrier cannot count %u arrivals", arrivals);
  own_shared(address).reserve_mbarrier(address);
  const int count = static_cast<int>(arrivals);
  unit<Mbarriers>().at[address] = {offset_of(address) - SHARED_START, count, count};
}

Mbarrier &mbarrier_at(uint32_t address) {
  auto &barriers = unit<Mbarriers>(cluster_block(address)).at;
  const auto found = barriers.find(address);
  if (found == barriers.end())
    fault("no mbarrier has been initialised at shared byte %d of the cluster's block %u",
          static_cast<int>(offset_of(address) - SHARED_START), address >> 24);
  return found->second;
}

void Mbarrier::arrive() {
  if (!pending) fault("the mbarrier at shared byte %u gets more than %d arrivals in one phase", offset, expected);
  pending--;
  try_advance(*this);
}

void Mbarrier::expect_bytes(int64_t count) {
  bytes += count;
  if (std::abs(bytes) > LARGEST_COUNT) fault("the byte count of the mbarrier at shared byte %u overflows", offset);
  try_advance(*this);
}

// A thread that sleeps through two phases sleeps on, as it could on hardware.
void Mbarrier::wait(unsigned parity) {
  if (parity > 1) fault("a parity is 0 or 1, not %u", parity);
  while (phase % 2 == parity)
    waiting.sleep([this] {
      return format("phase %u of the mbarrier at shared byte %u (lacks %d of %d arrivals and %lld bytes)", phase,
                    offset, pending, expected, static_cast<long long>(bytes));
    });
  relay.leave();
}

} // namespace emu
