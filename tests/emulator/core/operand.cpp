#include "operand.h"

#include <cstring>

namespace emu {
namespace {

// Calls visit(address, mn, k) for each 16 bytes of rows [first, end), with k counted in bytes.
// From (mn, k) those bytes run along k in a K-major operand, and along mn otherwise.
template <class Visit> void each_chunk(const SharedOperand &operand, uint32_t first, uint32_t end, Visit visit) {
  const auto [start, leading, stride, width, mn_major, bytes] = operand;
  if (!mn_major) {
    const uint32_t second_half = width == 16 ? leading : 16;
    for (uint32_t mn = first; mn < end; mn++) {
      const uint32_t row = start + mn / 8 * stride + mn % 8 * width;
      visit(swizzle(row, width), mn, 0);
      visit(swizzle(row + second_half, width), mn, 16);
    }
    return;
  }
  const uint32_t next_panel = width == 16 ? stride : leading, next_eight = width == 16 ? leading : stride;
  for (uint32_t mn = first; mn < end; mn += 16 / bytes) {
    const uint32_t column = start + mn * bytes / width * next_panel + mn * bytes % width;
    for (uint32_t k = 0; k * bytes < 4 * DEPTH; k++)
      visit(swizzle(column + k / 8 * next_eight + k % 8 * width, width), mn, k * bytes);
  }
}

template <size_t BYTES> void spread(uint8_t *to, size_t word_step, const uint8_t *from) {
#pragma GCC unroll 16
  for (size_t i = 0; i < 16 / BYTES; i++) memcpy(&to[4 * i * word_step], &from[BYTES * i], BYTES);
}

} // namespace

SharedOperand SharedOperand::from(uint64_t descriptor, uint32_t width, bool mn_major, Format format) {
  const auto field = [&](int bit) { return static_cast<uint32_t>(descriptor >> bit & 0x3FFF) * 16; };
  return {field(0), field(16), field(32), width, mn_major, bytes_of(format)};
}

void SharedOperand::begin_reading(uint32_t first_row, uint32_t end_row) const {
  Shared &shared = unit<Shared>();
  each_chunk(*this, first_row, end_row, [&](uint32_t address, size_t, size_t) { shared.begin_read(address); });
}

void SharedOperand::read(uint32_t *words, size_t mn_step, size_t depth_step, uint32_t rows) const {
  Shared &shared = unit<Shared>();
  each_chunk(*this, 0, rows, [&](uint32_t address, size_t mn, size_t k) {
    const uint8_t *from = shared.end_read(address);
    uint8_t *to = reinterpret_cast<uint8_t *>(&words[mn * mn_step + k / 4 * depth_step]) + k % 4;
    if (!mn_major)
      spread<4>(to, depth_step, from);
    else if (element_bytes == 2)
      spread<2>(to, mn_step, from);
    else
      spread<1>(to, mn_step, from);
  });
}

} // namespace emu
