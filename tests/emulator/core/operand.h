// An operand of a product in shared memory. wgmma and tcgen05 encode its descriptor differently, but lay it out alike.
#pragma once
#include "numbers.h"
#include "shared.h"

namespace emu {

struct SharedOperand {
  uint32_t start, leading, stride; // bytes
  uint32_t width;                  // of the swizzle; 16 is none
  bool mn_major;
  uint32_t element_bytes;

  static SharedOperand from(uint64_t descriptor, uint32_t width, bool mn_major, Format format);

  void begin_reading(uint32_t first_row, uint32_t end_row) const;
  // Ends the reading, and leaves word i of row mn at words[mn * mn_step + i * depth_step].
  void read(uint32_t *words, size_t mn_step, size_t depth_step, uint32_t rows) const;
};

} // namespace emu
