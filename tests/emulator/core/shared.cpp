#include "shared.h"

namespace emu {

Block &cluster_block(uint32_t address) {
  std::vector<Block> &blocks = self->block->cluster->blocks;
  if (address >> 24 >= blocks.size()) fault("shared address %#x is outside this cluster", address);
  Block &block = blocks[address >> 24];
  if (!block.live_warps) fault("shared address %#x belongs to a block that has exited", address);
  return block;
}

// All ones is NaN in every floating-point format.
Shared::Shared() : data(launch.shared_bytes, 0xFF), granules((launch.shared_bytes + 15) / 16) {}

Shared::Granule &Shared::for_writing(uint32_t address, unsigned bytes) {
  Granule &granule = for_reading(address, bytes);
  if (granule.readers)
    fault("shared byte %u is overwritten while a product or a bulk store reads it: a wait is missing",
          index_of(address));
  return granule;
}

uint8_t *Shared::write(uint32_t address, unsigned bytes) {
  stamp(for_writing(address, bytes));
  return &data[index_of(address)];
}

void Shared::begin_write(uint32_t address, unsigned bytes) {
  for_writing(address, bytes).incoming |= mask_of(address, bytes);
}

uint8_t *Shared::end_write(uint32_t address, unsigned bytes, Proxy proxy) {
  Granule &granule = granules[index_of(address) / 16];
  granule.incoming &= ~mask_of(address, bytes);
  granule.written_at = 0;
  if (proxy == Proxy::generic) stamp(granule);
  return &data[index_of(address)];
}

// The fence may stand on either side of whatever hands the data from the writer to the reader.
void Shared::begin_read(uint32_t address) {
  Granule &granule = for_reading(address, 16);
  if (granule.written_at && granule.written_at >= fenced_at[granule.writer] &&
      granule.written_at >= fenced_at[self->warp->id])
    fault("shared byte %u was stored by warp %u, with no proxy fence since", index_of(address), granule.writer);
  granule.readers++;
}

void Shared::reserve_mbarrier(uint32_t address) { for_writing(address, 8).mbarrier |= mask_of(address, 8); }

} // namespace emu
