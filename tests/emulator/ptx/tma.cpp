#include "tma.h"
#include "../core/mbarrier.h"
#include "../core/tensor_map.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace emu;

namespace {

// A transfer is a list of 16-byte pieces of shared memory. At a tensor's edge, fewer bytes have a global counterpart.
struct Piece {
  uint8_t *global;
  uint32_t offset; // a shared address without its rank
  uint32_t bytes;
};
using Pieces = std::vector<Piece>;

const TensorMap &open_map(const void *pointer) {
  const uintptr_t in_params = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(launch.params);
  if (in_params >= launch.kernel->params_bytes && !is_global(pointer, sizeof(CUtensorMap)))
    fault("a tensor map must lie in the kernel's parameters or in global memory");
  const auto &map = *static_cast<const TensorMap *>(pointer);
  if (reinterpret_cast<uintptr_t>(pointer) % 64 || map.magic != TensorMap::MAGIC)
    fault("the tensor map is misaligned or was never encoded");
  return map;
}

const TensorMap &open_map(const Box &box) {
  const TensorMap &map = open_map(box.map);
  if (map.rank != box.rank) fault("%u coordinates for a tensor map of rank %u", box.rank, map.rank);
  if (box.corner[0] * map.element_bytes % 16) fault("column %d does not start on 16 bytes", box.corner[0]);
  return map;
}

// Addresses wrap around as the hardware's do, and only those really touched must be allocated.
Pieces pieces_of(const Box &box, uint32_t address) {
  const TensorMap &map = open_map(box);
  if (address % 128) fault("shared address %#x is not aligned to 128 bytes", address);
  const int64_t row_start = int64_t{box.corner[0]} * map.element_bytes;
  const int64_t row_end = row_start + int64_t{map.box[0]} * map.element_bytes;
  const auto tensor_end = static_cast<int64_t>(map.sizes[0] * map.element_bytes);
  uint32_t rows = 1, offset = offset_of(address);
  for (unsigned i = 1; i < map.rank; i++) rows *= map.box[i];

  Pieces pieces;
  for (uint32_t row = 0; row < rows; row++) {
    uintptr_t origin = map.base;
    bool inside = true;
    for (uint32_t i = 1, rest = row; i < map.rank; rest /= map.box[i++]) {
      const uint64_t coordinate = int64_t{box.corner[i]} + rest % map.box[i];
      inside = inside && coordinate < map.sizes[i];
      origin += coordinate * map.strides[i];
    }
    for (int64_t at = row_start; at < row_end; at += 16, offset += 16) {
      const auto bytes = static_cast<uint32_t>(inside && at >= 0 ? std::clamp<int64_t>(tensor_end - at, 0, 16) : 0);
      auto *global = reinterpret_cast<uint8_t *>(origin + at);
      if (bytes) check_global(global, bytes, 16);
      pieces.push_back({global, swizzle(offset, map.swizzle_bytes), bytes});
    }
  }
  // An H100 faults on a box that lies wholly out of bounds, unless the map's own address is allocated.
  if (std::none_of(pieces.begin(), pieces.end(), [](const Piece &piece) { return piece.bytes; }))
    check_global(reinterpret_cast<uint8_t *>(map.base), 1, 16);
  return pieces;
}

Pieces pieces_of(const void *global, uint32_t address, uint32_t bytes) {
  if (bytes % 16) fault("a bulk copy moves a multiple of 16 bytes, not %u", bytes);
  if (bytes) check_global(global, bytes, 16);
  Pieces pieces;
  for (uint32_t at = 0; at < bytes; at += 16)
    pieces.push_back({static_cast<uint8_t *>(const_cast<void *>(global)) + at, offset_of(address) + at, 16});
  return pieces;
}

void start_load(Pieces pieces, uint32_t address, uint32_t barrier) {
  Block &block = cluster_block(address);
  if (&block != &cluster_block(barrier)) fault("the mbarrier is not in the block that receives the data");
  Shared &shared = unit<Shared>(block);
  for (const Piece &piece : pieces) shared.begin_write(piece.offset, 16);
  defer(mbarrier_at(barrier).waiting, [&shared, barrier, pieces = std::move(pieces)] {
    for (const Piece &piece : pieces) {
      uint8_t *to = shared.end_write(piece.offset, 16, Proxy::async);
      memset(to, 0, 16);
      if (piece.bytes) memcpy(to, piece.global, piece.bytes);
    }
    mbarrier_at(barrier).expect_bytes(-16 * static_cast<int64_t>(pieces.size()));
  });
}

// A store first reads shared memory and only later writes global memory, and a thread can wait for either.
struct Store {
  Pieces pieces;
  bool adds;
  int group, line;
  std::vector<float4> data{};
  bool has_read = false;

  void read() {
    if (std::exchange(has_read, true)) return;
    Shared &shared = unit<Shared>();
    data.resize(pieces.size());
    for (size_t i = 0; i < pieces.size(); i++) memcpy(&data[i], shared.end_read(pieces[i].offset), 16);
  }

  void write() {
    for (size_t i = 0; i < pieces.size(); i++) {
      float4 value = data[i];
      if (adds) {
        const float4 old = *reinterpret_cast<float4 *>(pieces[i].global);
        value = {old.x + value.x, old.y + value.y, old.z + value.z, old.w + value.w};
      }
      if (pieces[i].bytes) memcpy(pieces[i].global, &value, pieces[i].bytes);
    }
  }
};

struct ThreadStores {
  std::vector<Store> in_flight;
  int committed = 0;
};

struct Stores : Unit {
  std::vector<ThreadStores> threads{volume(launch.block)};

  void block_exited() override {
    for (ThreadStores &thread : threads)
      for (Store &store : thread.in_flight) {
        if (!store.has_read) fault("the store at line %d may still be reading the block's shared memory", store.line);
        store.write();
      }
  }
};

ThreadStores &own_stores() { return unit<Stores>().threads[self->id]; }

void start_store(Pieces pieces, uint32_t address, bool adds) {
  Shared &shared = own_shared(address);
  for (const Piece &piece : pieces) shared.begin_read(piece.offset);
  ThreadStores &stores = own_stores();
  stores.in_flight.push_back({std::move(pieces), adds, stores.committed, self->site.line});
}

void wait_for_stores(int pending, bool until_written) {
  ThreadStores &stores = own_stores();
  auto store = stores.in_flight.begin();
  for (; store != stores.in_flight.end() && store->group < stores.committed - pending; ++store) {
    store->read();
    if (until_written) store->write();
  }
  if (until_written) stores.in_flight.erase(stores.in_flight.begin(), store);
}

} // namespace

void ptx_fence_async_proxy(Site site) {
  EMU_ENTER(90);
  unit<Shared>().fence_proxy();
}

void ptx_tma_prefetch_map(const void *map, Site site) {
  EMU_ENTER(90);
  open_map(map);
}

void emu::ptx_tma_prefetch(const Box &box, Site site) {
  EMU_ENTER(90);
  open_map(box);
}

void emu::ptx_tma_load(uint32_t address, uint32_t barrier, const Box &box, Site site) {
  EMU_ENTER(90);
  start_load(pieces_of(box, address), address, barrier);
}

void emu::ptx_tma_multicast(uint32_t address, uint32_t barrier, uint16_t blocks, const Box &box, Site site) {
  EMU_ENTER(90);
  const Pieces pieces = pieces_of(box, address);
  for (unsigned rank = 0; rank < 16; rank++)
    if (blocks >> rank & 1)
      start_load(pieces, shared_address(rank, offset_of(address)), shared_address(rank, offset_of(barrier)));
}

void ptx_bulk_load(uint32_t address, uint32_t barrier, const void *source, uint32_t bytes, Site site) {
  EMU_ENTER(90);
  start_load(pieces_of(source, address, bytes), address, barrier);
}

void ptx_bulk_send(uint32_t remote, uint32_t barrier, uint32_t address, uint32_t bytes, Site site) {
  EMU_ENTER(90);
  Block &block = cluster_block(remote);
  if (&block == self->block) fault("a bulk copy within shared memory must go to another block");
  if (&block != &cluster_block(barrier)) fault("the mbarrier is not in the block that receives the data");
  if (bytes % 16) fault("a bulk copy moves a multiple of 16 bytes, not %u", bytes);
  Shared &from = own_shared(address), &to = unit<Shared>(block);
  for (uint32_t at = 0; at < bytes; at += 16) from.begin_read(address + at), to.begin_write(remote + at, 16);
  defer(mbarrier_at(barrier).waiting, [&from, &to, remote, barrier, address, bytes] {
    cluster_block(address); // which must not have exited
    for (uint32_t at = 0; at < bytes; at += 16)
      memcpy(to.end_write(remote + at, 16, Proxy::async), from.end_read(address + at), 16);
    mbarrier_at(barrier).expect_bytes(-static_cast<int64_t>(bytes));
  });
}

void emu::ptx_tma_store(uint32_t address, const Box &box, Site site) {
  EMU_ENTER(90);
  if (*std::min_element(box.corner, box.corner + box.rank) < 0) fault("a store cannot start at a negative coordinate");
  // A load stops at a row's last element, but the hardware's store fills out its last 16 bytes.
  Pieces pieces = pieces_of(box, address);
  for (Piece &piece : pieces)
    if (piece.bytes % 16) check_global(piece.global, piece.bytes = 16, 16);
  start_store(std::move(pieces), address, false);
}

void ptx_bulk_store(void *destination, uint32_t address, uint32_t bytes, Site site) {
  EMU_ENTER(90);
  start_store(pieces_of(destination, address, bytes), address, false);
}

void ptx_bulk_add_f32(float *destination, uint32_t address, uint32_t bytes, Site site) {
  EMU_ENTER(90);
  start_store(pieces_of(destination, address, bytes), address, true);
}

void ptx_bulk_commit(Site site) {
  EMU_ENTER(90);
  own_stores().committed++;
}

void emu::ptx_bulk_wait_read(int pending, Site site) {
  EMU_ENTER(90);
  wait_for_stores(pending, false);
}

void emu::ptx_bulk_wait(int pending, Site site) {
  EMU_ENTER(90);
  wait_for_stores(pending, true);
}
