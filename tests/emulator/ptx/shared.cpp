#include "shared.h"
#include "../core/shared.h"

#include <cstring>

using namespace emu;

namespace {

template <class T> T load(uint32_t address) {
  T value;
  memcpy(&value, own_shared(address).read(address, sizeof value), sizeof value);
  return value;
}

template <class T> void store(uint32_t address, T value) {
  memcpy(own_shared(address).write(address, sizeof value), &value, sizeof value);
}

// Lane 8m + r addresses row r of matrix m. Lane 4r + c holds its columns 2c and 2c + 1 in register m.
struct Matrices {
  uint32_t *registers;
  uint32_t address;
};

template <bool storing, bool transposed> void move_matrices(uint32_t address, const uint32_t *registers) {
  Matrices mine{const_cast<uint32_t *>(registers), address};
  converge(mine, [](Lanes<Matrices> lanes) {
    require_whole_warp();
    Shared &shared = unit<Shared>();
    uint8_t *rows[4][8];
    for (size_t lane = 0; lane < 32; lane++) {
      const uint32_t row = lanes[lane].address;
      own_block(row);
      rows[lane / 8][lane % 8] = storing ? shared.write(row, 16) : const_cast<uint8_t *>(shared.read(row, 16));
    }
    const auto move = [](void *held, void *stored, size_t bytes) {
      storing ? memcpy(stored, held, bytes) : memcpy(held, stored, bytes);
    };
    for (size_t lane = 0; lane < 32; lane++) {
      auto *halves = reinterpret_cast<uint16_t *>(lanes[lane].registers);
      const size_t row = lane / 4, column = lane % 4 * 2;
#pragma GCC unroll 4
      for (size_t m = 0; m < 4; m++) {
        if (transposed) {
          move(&halves[2 * m], rows[m][column] + 2 * row, 2);
          move(&halves[2 * m + 1], rows[m][column + 1] + 2 * row, 2);
        } else {
          move(&halves[2 * m], rows[m][row] + 2 * column, 4);
        }
      }
    }
  });
}

} // namespace

uint32_t ptx_shared_base() { return shared_address(self->block->rank, SHARED_START); }

uint32_t ptx_load_shared_u16(uint32_t address, Site site) {
  EMU_ENTER(80);
  return load<uint16_t>(address);
}

#define LOAD_AND_STORE(suffix, Type)                                                                                   \
  Type ptx_load_shared##suffix(uint32_t address, Site site) {                                                          \
    EMU_ENTER(80);                                                                                                     \
    return load<Type>(address);                                                                                        \
  }                                                                                                                    \
  void ptx_store_shared##suffix(uint32_t address, Type x, Site site) {                                                 \
    EMU_ENTER(80);                                                                                                     \
    store(address, x);                                                                                                 \
  }
LOAD_AND_STORE(, uint32_t)
LOAD_AND_STORE(_x2, uint2)
LOAD_AND_STORE(_x4, uint4)

uint32_t ptx_atomic_add_shared(uint32_t address, uint32_t value, Site site) {
  EMU_ENTER(80);
  const auto before = load<uint32_t>(address);
  store(address, before + value);
  return before;
}

void ptx_load_matrices(uint32_t x[4], uint32_t address, Site site) {
  EMU_ENTER(80);
  move_matrices<false, false>(address, x);
}

void ptx_load_matrices_transposed(uint32_t x[4], uint32_t address, Site site) {
  EMU_ENTER(80);
  move_matrices<false, true>(address, x);
}

void ptx_store_matrices(uint32_t address, const uint32_t x[4], Site site) {
  EMU_ENTER(90);
  move_matrices<true, false>(address, x);
}

void ptx_store_matrices_transposed(uint32_t address, const uint32_t x[4], Site site) {
  EMU_ENTER(90);
  move_matrices<true, true>(address, x);
}
