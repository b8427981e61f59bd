#include "warp.h"
#include "../core/machine.h"

using namespace emu;

namespace {

uint32_t shuffle(uint32_t value, unsigned source) {
  struct Exchange {
    uint32_t value, source, result;
  } mine{value, source % 32, 0};
  converge(mine, [](Lanes<Exchange> lanes) {
    const uint32_t live = self->warp->live;
    for (unsigned lane = 0; lane < 32; lane++) {
      if (!(live >> lane & 1)) continue;
      if (!(live >> lanes[lane].source & 1)) fault("lane %u reads lane %u, which has exited", lane, lanes[lane].source);
      lanes[lane].result = lanes[lanes[lane].source].value;
    }
  });
  return mine.result;
}

struct Barriers : Unit {
  static constexpr int WHOLE_BLOCK = -1;
  struct Barrier {
    int expected = 0, arrived = 0;
    bool votes = false, outcome = false; // of the threads that have arrived, and of those released last
    WaitList waiting;
    Relay relay;
  } barriers[16];

  static int needed(const Barrier &barrier) {
    return barrier.expected == WHOLE_BLOCK ? 32 * static_cast<int>(self->block->live_warps) : barrier.expected;
  }

  static bool try_release(Barrier &barrier) {
    if (barrier.arrived < needed(barrier)) return false;
    barrier.arrived = 0;
    barrier.outcome = barrier.votes;
    barrier.votes = false;
    barrier.relay.release();
    barrier.waiting.wake_all();
    return true;
  }

  // A warp counts as 32 threads, however many of its lanes are alive.
  void arrive(int id, int threads, bool wait) {
    Barrier &barrier = barriers[id];
    if (barrier.arrived && barrier.expected != threads)
      fault("barrier %d counts %d threads, but not in this warp", id, needed(barrier));
    barrier.expected = threads;
    barrier.arrived += 32;
    barrier.relay.arrive();
    if (!try_release(barrier) && wait)
      barrier.waiting.sleep(
          [&] { return format("barrier %d (%d of %d threads)", id, barrier.arrived, needed(barrier)); });
    if (wait) barrier.relay.leave();
  }

  void warp_exited() override { try_release(barriers[0]); }
};

void use_named_barrier(int barrier, int threads, bool wait, bool vote = false) {
  if (barrier < 0 || barrier > 15) fault("there is no barrier %d", barrier);
  if (threads <= 0 || threads % 32) fault("a barrier's count must be a positive multiple of 32, not %d", threads);
  unit<Barriers>().barriers[barrier].votes |= vote;
  int mine = threads * 16 + barrier;
  converge(mine, [&](Lanes<int> lanes) {
    for (unsigned lane = 0; lane < 32; lane++)
      if (self->warp->live >> lane & 1 && lanes[lane] != mine) fault("lane %u names another barrier or count", lane);
    unit<Barriers>().arrive(barrier, threads, wait);
  });
}

} // namespace

uint32_t ptx_shuffle(uint32_t value, int lane, Site site) {
  EMU_ENTER(80);
  return shuffle(value, lane);
}

uint32_t ptx_shuffle_xor(uint32_t value, int mask, Site site) {
  EMU_ENTER(80);
  return shuffle(value, self->lane ^ mask);
}

uint32_t ptx_shuffle_up(uint32_t value, int lanes, Site site) {
  EMU_ENTER(80);
  const unsigned distance = lanes & 31;
  return shuffle(value, self->lane >= distance ? self->lane - distance : self->lane);
}

uint32_t ptx_transpose_matrix(uint32_t pair, Site site) {
  EMU_ENTER(80);
  struct Exchange {
    uint32_t pair, result;
  } mine{pair, 0};
  converge(mine, [](Lanes<Exchange> lanes) {
    if (self->warp->live != 0xffffffff) fault("a lane of the warp has exited");
    const auto element = [&](unsigned row, unsigned column) {
      return lanes[4 * row + column / 2].pair >> column % 2 * 16 & 0xffff;
    };
    for (unsigned lane = 0; lane < 32; lane++)
      lanes[lane].result = element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16;
  });
  return mine.result;
}

uint32_t ptx_ballot(bool vote, Site site) {
  EMU_ENTER(80);
  uint32_t mine = vote;
  converge(mine, [](Lanes<uint32_t> lanes) {
    uint32_t votes = 0;
    for (unsigned lane = 0; lane < 32; lane++)
      if (self->warp->live >> lane & 1) votes |= lanes[lane] << lane;
    for (unsigned lane = 0; lane < 32; lane++)
      if (self->warp->live >> lane & 1) lanes[lane] = votes;
  });
  return mine;
}

bool ptx_elect(Site site) {
  EMU_ENTER(90);
  converge(require_whole_warp);
  return self->lane == 0;
}

void ptx_sync_warp(Site site) {
  EMU_ENTER(80);
  converge([] {});
}

void ptx_sync_block(Site site) {
  EMU_ENTER(80);
  converge([] { unit<Barriers>().arrive(0, Barriers::WHOLE_BLOCK, true); });
}

void ptx_barrier_sync(int barrier, int threads, Site site) {
  EMU_ENTER(80);
  use_named_barrier(barrier, threads, true);
}

void ptx_barrier_arrive(int barrier, int threads, Site site) {
  EMU_ENTER(80);
  use_named_barrier(barrier, threads, false);
}

bool ptx_barrier_any(int barrier, int threads, bool vote, Site site) {
  EMU_ENTER(80);
  use_named_barrier(barrier, threads, true, vote);
  return unit<Barriers>().barriers[barrier].outcome;
}
