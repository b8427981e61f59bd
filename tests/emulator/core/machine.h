// Threads, warps, blocks and clusters, and the services on which every wrapper is built.
#pragma once
#include "clock.h"
#include "device.h"
#include "fibre.h"
#include "kernel.h"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace emu {

struct Thread;
struct Warp;
struct Block;
struct Cluster;
using Reason = std::function<std::string()>;

class WaitList {
public:
  void sleep(const Reason &reason); // the reason is asked for only in a deadlock
  void wake_all();
  bool empty() const { return sleepers.empty(); }

private:
  std::vector<Thread *> sleepers;
};

struct Thread {
  Fibre fibre;
  Warp *warp;
  Block *block;
  unsigned id, lane;
  uint3 index;
  const char *instruction = "its start"; // the wrapper last entered, and from where
  Site site{};
  const Reason *reason = nullptr; // while asleep on a WaitList
};

struct Warp {
  Thread *lanes;
  unsigned id;
  uint32_t live, runnable, converged = 0; // masks of lanes
  bool queued = false;
  // Where the converged lanes wait, and with what.
  const char *instruction = nullptr;
  int line = 0;
  void *operands[32] = {};
  Clock known{}; // what barriers have told it, and what it will tell them
};

// Carries clocks through a barrier, from the warps that arrive to those that wait.
class Relay {
public:
  void arrive(const Clock &clock) { gathered.join(clock); }
  void arrive();
  void release();
  void leave() const;

private:
  Clock gathered, released;
};

// The state that a family of instructions keeps for each block. It is made on first use; see unit().
struct Unit {
  virtual ~Unit() = default;
  virtual void warp_exited() {}
  virtual void block_exited() {}
};

struct Block {
  Cluster *cluster;
  uint3 index;
  unsigned rank; // in its cluster
  unsigned live_warps;
  bool waited_for_previous_grid;
  bool has_tensor_memory; // without it, no clock matters
  Relay cluster_relay;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::unique_ptr<Unit> units[16];
};

struct Cluster {
  std::vector<Block> blocks;
  unsigned live_blocks, live_threads;
  unsigned arrived = 0; // at its barrier, which excuses threads that have exited
  WaitList waiting;
  bool try_release();
};

struct Launch {
  const Kernel *kernel;
  uint3 grid, block, cluster;
  unsigned shared_bytes;
  const void *params;
  bool overlaps_previous; // programmatic stream serialization
  bool any_waited = false;
};

inline unsigned volume(uint3 size) { return size.x * size.y * size.z; }
inline uint3 unflatten(uint64_t id, uint3 size) {
  return {unsigned(id % size.x), unsigned(id / size.x % size.y), unsigned(id / size.x / size.y)};
}

// One grid runs at a time, on the host thread that launched it.
extern Launch launch;
extern Thread *self __attribute__((visibility("hidden")));

inline void Relay::arrive() {
  if (self->block->has_tensor_memory) arrive(self->warp->known);
}
inline void Relay::release() {
  if (self->block->has_tensor_memory) released = gathered;
}
inline void Relay::leave() const {
  if (self->block->has_tensor_memory) self->warp->known.join(released);
}

bool run_grid(const Launch &what); // false after a fault
int resident_clusters(const Launch &what);

size_t new_unit_slot();
template <class T> inline const size_t unit_slot = new_unit_slot();
template <class T> T &unit(Block &block = *self->block) {
  std::unique_ptr<Unit> &slot = block.units[unit_slot<T>];
  if (!slot) slot = std::make_unique<T>();
  return static_cast<T &>(*slot);
}

// ---- Faults ----

[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *pattern, ...);
[[noreturn]] void report_deadlock(const std::vector<std::unique_ptr<Cluster>> &resident);
[[noreturn]] void abandon_grid();
__attribute__((format(printf, 1, 2))) std::string format(const char *pattern, ...);

// Faults unless the bytes lie in one allocation and start on a multiple of `alignment`.
void check_global(const void *address, size_t bytes, size_t alignment);

// Every wrapper that can fault or wait starts with EMU_ENTER, naming the first and last arch that has it.
inline void enter(const char *instruction, Site site, int first_arch, int last_arch = INT32_MAX) {
  self->instruction = instruction;
  self->site = site;
  if (device.arch < first_arch || device.arch > last_arch) fault("sm_%d lacks this instruction", device.arch);
}
#define EMU_ENTER(...) emu::enter(__func__, site, __VA_ARGS__)

// ---- Waiting ----

// For spin loops: lets everything else run first. Loops that spin on with no note_progress() are a deadlock.
void poll(const Reason &reason);
void note_progress();

// Runs `complete`, on behalf of this thread, at the last moment at which it can wake `awaited`, or at a random one.
// Work that names the same `queue` completes in order.
void defer(const WaitList &awaited, std::function<void()> complete, const void *queue = nullptr);

// ---- Warp-wide instructions ----

bool gather_warp(void *operands); // true in the one lane that must act and then release_warp()
void release_warp();
void require_whole_warp();

template <class Operands> struct Lanes {
  void *const *operands;
  Operands &operator[](size_t lane) const { return *static_cast<Operands *>(operands[lane]); }
};

// Waits until every live lane has come to the same line, then runs `act(lanes)` once for them all.
template <class Operands, class Action> void converge(Operands &mine, Action act) {
  if (!gather_warp(&mine)) return;
  act(Lanes<Operands>{self->warp->operands});
  release_warp();
}

template <class Action> void converge(Action act) {
  if (!gather_warp(nullptr)) return;
  act();
  release_warp();
}

} // namespace emu
