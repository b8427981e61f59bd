// Where a warp keeps the operands of a tensor-core product. mma.sync and wgmma agree on this.
#pragma once
#include "numbers.h"

#include <cstring>

namespace emu {

// Every product reduces over 32 bytes. `Bits` is the unsigned type as wide as an element.
template <class Bits> constexpr unsigned DEPTH = 32 / sizeof(Bits);

// Writes the elements in `bytes` to to[0], to[step], ...
template <class Bits, unsigned bytes> void widen(float *to, size_t step, const void *from, const float *values) {
  Bits bits[bytes / sizeof(Bits)];
  memcpy(bits, from, bytes);
#pragma GCC unroll 16
  for (unsigned i = 0; i < bytes / sizeof(Bits); i++) to[i * step] = values[bits[i]];
}

// One lane's share of the warp's 16 rows of A.
template <class Bits> void gather_a(float *a, size_t lane, const uint32_t registers[4], const float *values) {
  constexpr size_t K = DEPTH<Bits>;
#pragma GCC unroll 4
  for (size_t r = 0; r < 4; r++)
    widen<Bits, 4>(&a[(lane / 4 + r % 2 * 8) * K + r / 2 * K / 2 + lane % 4 * K / 8], 1, &registers[r], values);
}

// Where registers 2 * pair and 2 * pair + 1 of a lane's accumulator lie, side by side, in the warp's 16 rows.
constexpr size_t accumulator_index(size_t lane, size_t pair, size_t stride) {
  return (lane / 4 + pair % 2 * 8) * stride + pair / 2 * 8 + lane % 4 * 2;
}

inline void gather_d(float *d, size_t stride, size_t lane, const float *registers, size_t n) {
  for (size_t pair = 0; pair < n / 4; pair++)
    memcpy(&d[accumulator_index(lane, pair, stride)], &registers[2 * pair], 8);
}

inline void scatter_d(const float *d, size_t stride, size_t lane, float *registers, size_t n) {
  for (size_t pair = 0; pair < n / 4; pair++)
    memcpy(&registers[2 * pair], &d[accumulator_index(lane, pair, stride)], 8);
}

} // namespace emu
