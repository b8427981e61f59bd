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
  uint16_t (*halves)[2];
  uint32_t address;
};

template <bool transposed> uint16_t &element(Lanes<Matrices> lanes, unsigned matrix, unsigned row, unsigned column) {
  if (transposed) std::swap(row, column);
  return lanes[4 * row + column / 2].halves[matrix][column % 2];
}

template <bool storing, bool transposed> void move_matrices(uint32_t address, const uint32_t *registers) {
  Matrices mine{reinterpret_cast<uint16_t(*)[2]>(const_cast<uint32_t *>(registers)), address};
  converge(mine, [](Lanes<Matrices> lanes) {
    require_whole_warp();
    for (unsigned lane = 0; lane < 32; lane++) {
      struct {
        uint16_t columns[8];
      } row;
      if (!storing) row = load<decltype(row)>(lanes[lane].address);
#pragma GCC unroll 8
      for (unsigned column = 0; column < 8; column++) {
        uint16_t &held = element<transposed>(lanes, lane / 8, lane % 8, column);
        storing ? row.columns[column] = held : held = row.columns[column];
      }
      if (storing) store(lanes[lane].address, row);
    }
  });
}

} // namespace

uint32_t ptx_shared_base() { return shared_address(self->block->rank, SHARED_START); }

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
