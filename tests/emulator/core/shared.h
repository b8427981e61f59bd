// Shared memory, and a record of what is in flight in it. No access may cross a 16-byte boundary.
#pragma once
#include "machine.h"

namespace emu {

// As on hardware, an address carries its block's rank in the cluster, above an offset that starts past reserved bytes.
constexpr uint32_t SHARED_START = Device::RESERVED_SHARED;
constexpr uint32_t shared_address(unsigned rank, uint32_t offset) { return rank << 24 | offset; }
constexpr uint32_t offset_of(uint32_t address) { return address & 0xFFFFFF; }

// The hardware's swizzle for rows of 32, 64 or 128 bytes; 16 is none.
constexpr uint32_t swizzle(uint32_t address, uint32_t width) { return address ^ (address >> 3 & (width - 16)); }

// For shared::cta operands.
inline Block &own_block(uint32_t address) {
  if (address >> 24 != self->block->rank) fault("shared address %#x is outside this block", address);
  return *self->block;
}

Block &cluster_block(uint32_t address); // for shared::cluster operands

// TMA, wgmma and tcgen05 use the async proxy; loads, stores and cp.async the generic one.
enum class Proxy : uint8_t { generic, async };

class Shared : public Unit {
public:
  Shared();

  const uint8_t *read(uint32_t address, unsigned bytes);
  uint8_t *write(uint32_t address, unsigned bytes);

  // Between the two halves of an asynchronous access, one that conflicts with it is a fault.
  void begin_write(uint32_t address, unsigned bytes);
  uint8_t *end_write(uint32_t address, unsigned bytes, Proxy proxy);
  void begin_read(uint32_t address);
  const uint8_t *end_read(uint32_t address) {
    granules[index_of(address) / 16].readers--;
    return &data[index_of(address)];
  }

  void fence_proxy() { fenced_at[self->warp->id] = ++clock; }
  void reserve_mbarrier(uint32_t address);

private:
  struct Granule {
    uint16_t incoming, mbarrier; // masks of bytes
    uint16_t readers;
    uint16_t writer;     // the warp of the last generic write
    uint32_t written_at; // its time; 0 if the async proxy wrote last
  };
  static uint32_t index_of(uint32_t address) { return offset_of(address) - SHARED_START; }
  static uint16_t mask_of(uint32_t address, unsigned bytes) { return ((1u << bytes) - 1) << address % 16; }
  Granule &for_reading(uint32_t address, unsigned bytes);
  Granule &for_writing(uint32_t address, unsigned bytes);
  void stamp(Granule &granule) const { granule.writer = self->warp->id, granule.written_at = clock; }

  std::vector<uint8_t> data;
  std::vector<Granule> granules;
  uint32_t clock = 1, fenced_at[32] = {};
};

inline Shared::Granule &Shared::for_reading(uint32_t address, unsigned bytes) {
  const uint32_t index = index_of(address);
  if (uint64_t{index} + bytes > data.size())
    fault("shared byte %d is out of bounds: the block has %zu", static_cast<int>(index), data.size());
  if (index & (bytes - 1)) fault("shared byte %u is not aligned to %u", index, bytes);
  Granule &granule = granules[index / 16];
  if (granule.incoming & mask_of(address, bytes))
    fault("shared byte %u is used while an asynchronous copy into it is in flight: a wait is missing", index);
  if (granule.mbarrier & mask_of(address, bytes)) fault("shared byte %u is used as data but holds an mbarrier", index);
  return granule;
}

inline const uint8_t *Shared::read(uint32_t address, unsigned bytes) {
  for_reading(address, bytes);
  return &data[index_of(address)];
}

inline Shared &own_shared(uint32_t address) { return unit<Shared>(own_block(address)); }

} // namespace emu
