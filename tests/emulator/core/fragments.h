// Where a warp keeps the operands of a tensor-core product. mma.sync and wgmma agree on this.
#pragma once
#include "numbers.h"

#include <cstring>

namespace emu {

// One lane's share of the warp's 16 rows of A.
inline void gather_a(uint32_t *a, size_t lane, const uint32_t registers[4]) {
#pragma GCC unroll 4
  for (size_t r = 0; r < 4; r++) a[(lane / 4 + r % 2 * 8) * DEPTH + r / 2 * 4 + lane % 4] = registers[r];
}

// Of each 8 columns of D, a lane holds two neighbours in one row and the two that lie 8 rows below.
template <class Move> void each_pair(float *d, size_t n, size_t lane, float *registers, Move move) {
  d += lane / 4 * n + lane % 4 * 2;
  for (size_t column = 0; column < n; column += 8, registers += 4) {
    move(&d[column], registers);
    move(&d[8 * n + column], registers + 2);
  }
}

inline void gather_d(float *d, size_t n, size_t lane, float *registers) {
  each_pair(d, n, lane, registers, [](float *matrix, const float *held) { memcpy(matrix, held, 8); });
}

inline void scatter_d(float *d, size_t n, size_t lane, float *registers) {
  each_pair(d, n, lane, registers, [](const float *matrix, float *held) { memcpy(held, matrix, 8); });
}

} // namespace emu
