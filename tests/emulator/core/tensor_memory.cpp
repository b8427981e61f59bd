#include "tensor_memory.h"

namespace emu {
namespace {

constexpr uint8_t ALL_LANES = 0xFF;

template <class T, class Predicate> void erase_if(std::vector<T> &items, Predicate predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

} // namespace

// Columns are handed out from the top, so that a kernel which assumes address 0 fails. They start as NaN.
uint32_t TensorMemory::allocate(uint32_t columns) {
  if (columns < 32 || columns > TENSOR_COLUMNS || columns & (columns - 1))
    fault("an allocation is a power of two from 32 to 512 columns, not %u", columns);
  if (!may_allocate) fault("the block has relinquished its right to allocate");
  if (columns > last_allocated) fault("an allocation of %u columns follows a smaller one", columns);
  for (uint32_t end = TENSOR_COLUMNS; end; end -= columns) {
    const Region region{ALL_LANES, end - columns, end};
    if (std::any_of(allocations.begin(), allocations.end(), [&](auto &taken) { return taken.meets(region); })) continue;
    for (uint32_t i = 0; i < TENSOR_LANES; i++) std::fill_n(lane(i) + region.first, columns, ~0u);
    allocations.push_back(region);
    last_allocated = columns;
    self->block->has_tensor_memory = true;
    return region.first;
  }
  fault("the block's own allocations leave no room for %u columns", columns);
}

void TensorMemory::deallocate(uint32_t address, uint32_t columns) {
  const Region region{ALL_LANES, address, address + columns};
  const auto found = std::find_if(allocations.begin(), allocations.end(),
                                  [&](auto &taken) { return taken.first == region.first && taken.end == region.end; });
  if (found == allocations.end()) fault("no allocation of %u columns starts at %#x", columns, address);
  Clock clock = own().ordered; // deallocation is synchronous, so it needs no fence of its own
  clock.join(self->warp->known);
  for (const Touch &earlier : history)
    if (earlier.region.meets(region)) require_after(earlier, clock);
  erase_if(history, [&](const Touch &earlier) { return earlier.region.meets(region); });
  allocations.erase(found);
}

void TensorMemory::block_exited() {
  for (const Region &region : allocations)
    fault("the block exits with %u columns of tensor memory still allocated", region.end - region.first);
}

// Says which link is missing in the chain from the earlier access to this one.
void TensorMemory::require_after(const Touch &earlier, Clock &clock) {
  const auto covers = [&](Clock &other) { return other.at(earlier.warp, earlier.kind) >= earlier.number; };
  if (covers(clock)) return;
  const bool is_load = earlier.kind == Access::load, is_product = earlier.kind == Access::product;
  const char *missing = covers(self->warp->known)              ? "ptx_tcgen05_fence_after_sync"
                        : is_product                           ? "a commit, or the wait for it,"
                        : !covers(warps[earlier.warp].ordered) ? is_load ? "ptx_tcgen05_wait_ld" : "ptx_tcgen05_wait_st"
                        : !covers(self->block->warps[earlier.warp].known)
                            ? "ptx_tcgen05_fence_before_sync"
                            : "a barrier after ptx_tcgen05_fence_before_sync";
  const char *what = is_product ? "product" : is_load ? "load" : "store";
  fault("warp %u's %s at line %d may still be %s tensor memory in columns %u-%u: %s is missing", earlier.warp, what,
        earlier.line, earlier.writes ? "writing" : "reading", earlier.region.first, earlier.region.end - 1, missing);
}

void TensorMemory::touch(Access kind, bool writes, const Region &region) {
  if (std::none_of(allocations.begin(), allocations.end(), [&](auto &taken) { return taken.holds(region); }))
    fault("columns %u-%u of tensor memory are not within one allocation", region.first, region.end - 1);
  const unsigned warp = self->warp->id;
  const auto is_own = [&](const Touch &earlier) { return earlier.warp == warp && earlier.kind == kind; };
  const uint32_t number = own().issued.at(warp, kind);
  // A thread's product stays behind only those of its earlier ones that have the same accumulator.
  const auto is_pipelined = [&](const Touch &earlier) {
    const bool same_place = earlier.region.holds(region) && region.holds(earlier.region);
    return kind == Access::product && is_own(earlier) && earlier.number < number && writes && earlier.writes &&
           same_place;
  };
  for (const Touch &earlier : history)
    if ((writes || earlier.writes) && earlier.region.meets(region) && !is_pipelined(earlier))
      require_after(earlier, own().ordered);
  erase_if(history, [&](const Touch &earlier) {
    return region.holds(earlier.region) && (writes || (is_own(earlier) && !earlier.writes));
  });
  history.push_back({region, kind, writes, warp, number, self->site.line});
}

void TensorMemory::wait(Access kind) { own().ordered.at(self->warp->id, kind) = own().issued.at(self->warp->id, kind); }

void TensorMemory::fence_before_sync() {
  Warp &warp = *self->warp;
  for (Access kind : {Access::load, Access::store}) warp.known.at(warp.id, kind) = own().ordered.at(warp.id, kind);
}

// A commit has the effect of a fence too.
Clock TensorMemory::known_once_products_end() {
  fence_before_sync();
  Clock clock = self->warp->known;
  clock.at(self->warp->id, Access::product) = own().issued.at(self->warp->id, Access::product);
  return clock;
}

} // namespace emu
