// What the emulator keeps in a CUtensorMap's 128 opaque bytes.
#pragma once
#include "../cuda.h"

namespace emu {

struct TensorMap {
  static constexpr uint32_t MAGIC = 0x70616d74;
  uint32_t magic, rank, element_bytes;
  uint32_t swizzle_bytes; // 16 for none
  CUtensorMapDataType type;
  uint16_t box[5];
  uintptr_t base;
  uint64_t sizes[5], strides[5]; // in elements and in bytes, innermost first
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

} // namespace emu
