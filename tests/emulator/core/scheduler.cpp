// Runs a grid. A warp runs until all its lanes wait, and asynchronous work completes only when every warp waits: the
// greatest skew that the rules allow. A seed instead interleaves warps and completions at random.
#include "machine.h"

#include <algorithm>
#include <cfenv>
#include <deque>

namespace emu {

Launch launch;
Thread *self;

namespace {

constexpr int MOST_IDLE_POLLS = 1000;

struct Deferred {
  const WaitList *awaited;
  Thread *issuer;
  const char *instruction;
  Site site;
  std::function<void()> complete;
  const void *queue;
};

struct Grid {
  Fibre host, scheduler;
  std::vector<std::unique_ptr<Cluster>> resident;
  uint64_t clusters_started = 0;
  std::deque<Warp *> ready;
  std::deque<Deferred> deferred;
  WaitList pollers;
  int idle_polls = 0;
  bool faulted = false;
  uint64_t random_state = device.seed;
};
Grid *grid;

size_t random_below(size_t bound) {
  grid->random_state = grid->random_state * 6364136223846793005u + 1442695040888963407u;
  return (grid->random_state >> 33) % bound;
}

template <class T> T take(std::deque<T> &queue, size_t index) {
  T item = std::move(queue[index]);
  queue.erase(queue.begin() + static_cast<ptrdiff_t>(index));
  return item;
}

void enqueue(Warp &warp) {
  if (!warp.queued) grid->ready.push_back(&warp);
  warp.queued = true;
}

// Hands over to the warp's next runnable lane, or else to the scheduler.
__attribute__((always_inline)) inline void suspend(Thread &thread) {
  Warp &warp = *thread.warp;
  warp.runnable &= ~(1u << thread.lane);
  if (!warp.runnable) return thread.fibre.switch_to(grid->scheduler);
  const uint32_t later = warp.runnable & (~0u << thread.lane);
  self = &warp.lanes[__builtin_ctz(later ? later : warp.runnable)];
  thread.fibre.switch_to(self->fibre);
}

void thread_main() {
  launch.kernel->body(launch.params);
  Warp &warp = *self->warp;
  warp.live &= ~(1u << self->lane);
  // If the others were waiting for this lane alone, one of them must now act for the warp.
  if (warp.converged == warp.live) warp.runnable |= warp.live & -warp.live;
  self->block->cluster->live_threads--;
  self->block->cluster->try_release();
  suspend(*self);
}

void start_block(Block &block) {
  const unsigned thread_count = volume(launch.block);
  block.threads = std::vector<Thread>(thread_count);
  block.live_warps = (thread_count + 31) / 32;
  block.warps.resize(block.live_warps);
  for (unsigned id = 0; id < thread_count; id++) {
    Thread &thread = block.threads[id];
    Warp &warp = block.warps[id / 32];
    if (id % 32 == 0) warp = {&thread, id / 32, 0, 0};
    thread.warp = &warp, thread.block = &block, thread.id = id, thread.lane = id % 32;
    thread.index = unflatten(id, launch.block);
    thread.fibre.start(thread_main);
    warp.runnable = warp.live |= 1u << thread.lane;
    enqueue(warp);
  }
}

uint64_t cluster_count() { return uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z / volume(launch.cluster); }

void fill_device() {
  const uint3 size = launch.cluster;
  const uint3 count = {launch.grid.x / size.x, launch.grid.y / size.y, launch.grid.z / size.z};
  while (grid->clusters_started < cluster_count() &&
         static_cast<int>(grid->resident.size()) < resident_clusters(launch)) {
    const uint3 place = unflatten(grid->clusters_started++, count);
    Cluster &cluster = *grid->resident.emplace_back(std::make_unique<Cluster>());
    cluster.live_blocks = volume(size);
    cluster.live_threads = volume(size) * volume(launch.block);
    cluster.blocks.resize(cluster.live_blocks);
    for (unsigned rank = 0; rank < cluster.live_blocks; rank++) {
      const uint3 inner = unflatten(rank, size);
      Block &block = cluster.blocks[rank];
      block.cluster = &cluster, block.rank = rank;
      block.index = {place.x * size.x + inner.x, place.y * size.y + inner.y, place.z * size.z + inner.z};
      start_block(block);
    }
  }
}

void retire(Warp &warp) {
  Block &block = *warp.lanes->block;
  self->instruction = "its exit", self->site = {};
  note_progress();
  block.live_warps--;
  for (auto &unit : block.units)
    if (unit) unit->warp_exited();
  if (block.live_warps) return;
  for (auto &unit : block.units)
    if (unit) unit->block_exited();
  if (--block.cluster->live_blocks) return;
  for (const Deferred &work : grid->deferred)
    if (work.issuer->block->cluster == block.cluster)
      fault("the block exits while %s from line %d is in flight", work.instruction, work.site.line);
  auto &resident = grid->resident;
  if (launch.overlaps_previous && !launch.any_waited && resident.size() == 1 &&
      grid->clusters_started == cluster_count())
    fault("the grid may overlap the previous one, yet never waits for it");
  resident.erase(std::find_if(resident.begin(), resident.end(), [&](auto &c) { return c.get() == block.cluster; }));
  fill_device();
}

void run_warp(Warp &warp) {
  self = &warp.lanes[__builtin_ctz(warp.runnable)];
  grid->scheduler.switch_to(self->fibre);
  warp.queued = false;
  if (warp.runnable) enqueue(warp);
  if (!warp.live) retire(warp);
}

// Completes that work, or else the first that is ahead of it in its queue.
void complete(size_t index) {
  if (const void *queue = grid->deferred[index].queue)
    for (index = 0; grid->deferred[index].queue != queue;) index++;
  Deferred work = take(grid->deferred, index);
  self = work.issuer;
  std::swap(self->instruction, work.instruction), std::swap(self->site, work.site);
  work.complete();
  self->instruction = work.instruction, self->site = work.site;
  note_progress();
}

// With every warp waiting, does the least that might wake one.
void unblock() {
  auto &deferred = grid->deferred;
  const auto awaited = std::find_if(deferred.begin(), deferred.end(), [](auto &w) { return !w.awaited->empty(); });
  if (awaited != deferred.end()) return complete(awaited - deferred.begin());
  const int patience = deferred.empty() ? MOST_IDLE_POLLS : 2;
  if (!grid->pollers.empty() && grid->idle_polls++ < patience) return grid->pollers.wake_all();
  if (deferred.empty()) report_deadlock(grid->resident);
  complete(0);
}

void scheduler_main() {
  fill_device();
  while (!grid->resident.empty()) {
    if (device.seed && !grid->deferred.empty() && random_below(4) == 0)
      complete(random_below(grid->deferred.size()));
    else if (!grid->ready.empty())
      run_warp(*take(grid->ready, device.seed ? random_below(grid->ready.size()) : 0));
    else
      unblock();
  }
  grid->scheduler.switch_to(grid->host);
}

} // namespace

// A kernel's real register count is unknown here, so only what its launch bounds promise is granted.
int resident_clusters(const Launch &what) {
  const int by_shared = device.shared_per_sm / static_cast<int>(what.shared_bytes + Device::RESERVED_SHARED);
  const int by_threads = device.threads_per_sm / static_cast<int>(volume(what.block));
  const int blocks = device.sm_count * std::min({what.kernel->blocks_per_sm, by_shared, by_threads});
  return std::max(1, blocks / static_cast<int>(volume(what.cluster)));
}

bool run_grid(const Launch &what) {
  launch = what;
  grid = new Grid;
  grid->scheduler.start(scheduler_main);
  std::fenv_t callers; // XLA's threads flush subnormals to zero
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  grid->host.switch_to(grid->scheduler);
  std::fesetenv(&callers);
  const bool faulted = grid->faulted;
  delete grid;
  if (faulted) discard_idle_stacks();
  return !faulted;
}

void abandon_grid() {
  grid->faulted = true;
  Fibre{}.switch_to(grid->host);
  __builtin_unreachable();
}

size_t new_unit_slot() {
  static size_t used;
  if (used == std::extent_v<decltype(Block::units)>) abort();
  return used++;
}

void WaitList::sleep(const Reason &reason) {
  sleepers.push_back(self);
  self->reason = &reason;
  suspend(*self);
  self->reason = nullptr;
}

void WaitList::wake_all() {
  for (Thread *thread : sleepers) {
    thread->warp->runnable |= 1u << thread->lane;
    enqueue(*thread->warp);
  }
  sleepers.clear();
}

bool Cluster::try_release() {
  if (arrived < live_threads) return false;
  arrived = 0;
  for (Block &block : blocks) block.cluster_relay.release();
  waiting.wake_all();
  return true;
}

void poll(const Reason &reason) { grid->pollers.sleep(reason); }
void note_progress() { grid->idle_polls = 0; }

void defer(const WaitList &awaited, std::function<void()> complete, const void *queue) {
  grid->deferred.push_back({&awaited, self, self->instruction, self->site, std::move(complete), queue});
}

bool gather_warp(void *operands) {
  Thread &thread = *self;
  Warp &warp = *thread.warp;
  if (!warp.converged) warp.instruction = thread.instruction, warp.line = thread.site.line;
  if (warp.instruction != thread.instruction || warp.line != thread.site.line)
    fault("the warp has diverged: lanes %#x are in %s at line %d", warp.converged, warp.instruction, warp.line);
  warp.operands[thread.lane] = operands;
  warp.converged |= 1u << thread.lane;
  if (warp.converged != warp.live) suspend(thread);
  return warp.converged >> thread.lane & 1;
}

void release_warp() {
  Warp &warp = *self->warp;
  warp.runnable |= warp.converged;
  warp.converged = 0;
  if (device.seed && random_below(4) == 0) self->fibre.switch_to(grid->scheduler);
}

void require_whole_warp() {
  if (self->warp->live != ~0u) fault("all 32 lanes must take part, but only %#x are alive", self->warp->live);
}

uint3 thread_index() { return self->index; }
uint3 block_index() { return self->block->index; }
uint3 block_size() { return launch.block; }
uint3 grid_size() { return launch.grid; }

} // namespace emu
