// Products into tensor memory. Each is computed only when a commit that covers it completes.
#include "../core/mbarrier.h"
#include "../core/operand.h"
#include "../core/tensor_memory.h"
#include "tcgen05.h"

#include <cstring>
#include <deque>
#include <optional>

using namespace emu;

namespace {

constexpr uint32_t LARGEST_N = 256;

enum class Kind : uint8_t { f16, f8f6f4 };
enum class Home : uint8_t { shared, tensor };

constexpr uint32_t field(uint64_t descriptor, int first_bit, int bits) {
  return descriptor >> first_bit & ((1u << bits) - 1);
}

struct Instruction {
  uint32_t m, n;
  Format format;
  bool a_transposed, b_transposed;
};

// The manual's table "Instruction descriptor format", and its table of shapes.
Instruction decode_instruction(uint32_t bits, Kind kind, Home a_home) {
  constexpr uint32_t RESERVED = 1 << 6 | 1 << 23 | 1 << 29, SPARSE_OR_SATURATED = 0xF, NEGATED = 3 << 13;
  constexpr uint32_t SHIFTED = 3u << 30, D_IS_F32 = 1;
  constexpr Format FORMATS[2][2] = {{Format::f16, Format::bf16}, {Format::e4m3, Format::e5m2}};
  const uint32_t type = field(bits, 7, 3), m = field(bits, 24, 5) * 16, n = field(bits, 17, 6) * 8;
  const bool a_transposed = field(bits, 15, 1), b_transposed = field(bits, 16, 1);
  if (bits & RESERVED) fault("instruction descriptor %#x has reserved bits set", bits);
  if (bits & (SPARSE_OR_SATURATED | NEGATED | SHIFTED) || field(bits, 4, 2) != D_IS_F32 || type > 1 ||
      type != field(bits, 10, 3))
    fault("instruction descriptor %#x is not a plain product of two like operands into f32", bits);
  // CUTLASS asks for steps of 16 when 128 rows of A are in tensor memory; the manual does not.
  const uint32_t n_step = (kind == Kind::f8f6f4 && b_transposed) || (a_home == Home::tensor && m == 128) ? 16 : 8;
  if ((m != 64 && m != 128) || !n || n > LARGEST_N || n % n_step)
    fault("a product cannot be %u x %u: M is 64 or 128, and N here a multiple of %u up to 256", m, n, n_step);
  if (a_home == Home::tensor && a_transposed) fault("A cannot be transposed in tensor memory");
  return {m, n, FORMATS[static_cast<int>(kind)][type], a_transposed, b_transposed};
}

// The manual's table "Shared memory descriptor layout".
SharedOperand decode_operand(uint64_t descriptor, bool transposed, Format format) {
  constexpr uint64_t FIELDS = 0xE0003FFF3FFF3FFF, FIXED = uint64_t{1} << 46;
  constexpr uint32_t WIDTHS[8] = {16, 0, 128, 0, 64, 0, 32, 0};
  const auto shown = static_cast<unsigned long long>(descriptor);
  const uint32_t width = WIDTHS[field(descriptor, 61, 3)];
  if ((descriptor & ~FIELDS) != FIXED)
    fault("descriptor %#llx must have bit 46 set, and no base offset or reserved bit", shown);
  if (!width) fault("descriptor %#llx has a swizzle mode that is invalid or not modelled", shown);
  const SharedOperand operand = SharedOperand::from(descriptor, width, transposed, format);
  if (width > 16 && operand.start % (8 * width) + (transposed ? 16 : 32) > width)
    fault("descriptor %#llx does not start within the first row of its swizzle pattern", shown);
  return operand;
}

// A matrix in tensor memory. With 128 rows each is a lane; 64 take the same half of every warp's 32 lanes.
struct TensorMatrix {
  uint32_t address, rows, columns;

  Region region() const {
    const uint32_t lane = lane_of(address), column = column_of(address);
    if (lane != 0 && (rows == 128 || lane != 16)) fault("a matrix of %u rows cannot start at lane %u", rows, lane);
    return {static_cast<uint8_t>(rows == 128 ? 0xFF : 0x55 << lane / 16), column, column + columns};
  }
  uint32_t *row(TensorMemory &memory, uint32_t index) const {
    return memory.lane(rows == 128 ? index : index / 16 * 32 + index % 16 + lane_of(address)) + column_of(address);
  }
  void copy_to(void *dense) const {
    TensorMemory &memory = unit<TensorMemory>();
    for (size_t i = 0; i < rows; i++)
      memcpy(static_cast<uint32_t *>(dense) + i * columns, row(memory, i), 4ul * columns);
  }
  void copy_from(const float *dense) const {
    TensorMemory &memory = unit<TensorMemory>();
    for (size_t i = 0; i < rows; i++) memcpy(row(memory, i), dense + i * columns, 4ul * columns);
  }
  bool operator==(const TensorMatrix &other) const {
    return address == other.address && rows == other.rows && columns == other.columns;
  }
};

struct Product {
  uint32_t number;
  TensorMatrix d, a_in_tensor;
  std::optional<SharedOperand> a_in_shared;
  SharedOperand b;
  Format format;
  bool accumulate;

  void add_to(float *sums) const {
    alignas(32) static uint32_t a_words[TENSOR_LANES * DEPTH], b_words[DEPTH * LARGEST_N];
    a_in_shared ? a_in_shared->read(a_words, DEPTH, 1, d.rows) : a_in_tensor.copy_to(a_words);
    b.read(b_words, 1, d.columns, d.columns);
    multiply_add(sums, a_words, b_words, d.rows, d.columns, format);
  }
};

struct Issuer {
  unsigned lane;
  std::deque<Product> in_flight;

  // The sums stay in one dense matrix along a chain of products on the same accumulator.
  void finish_through(uint32_t number) {
    alignas(32) static float sums[TENSOR_LANES * LARGEST_N];
    for (bool chained = false; !in_flight.empty() && in_flight[0].number <= number; in_flight.pop_front()) {
      const Product &product = in_flight[0];
      if (!product.accumulate)
        memset(sums, 0, sizeof(float) * product.d.rows * product.d.columns);
      else if (!chained)
        product.d.copy_to(sums);
      product.add_to(sums);
      chained = in_flight.size() > 1 && in_flight[1].number <= number && in_flight[1].d == product.d;
      if (!chained) product.d.copy_from(sums);
    }
  }
};

struct Issuers : Unit {
  std::vector<Issuer> of_warp{self->block->warps.size()};
};

// Order and commits hold within one thread, so two lanes of a warp cannot both have products in flight.
Issuer &own_issuer() {
  Issuer &issuer = unit<Issuers>().of_warp[self->warp->id];
  if (!issuer.in_flight.empty() && issuer.lane != self->lane)
    fault("lane %u of this warp has products in flight: one thread must issue and commit them", issuer.lane);
  issuer.lane = self->lane;
  return issuer;
}

void issue(Kind kind, Home a_home, uint32_t d, uint64_t a, uint64_t b, uint32_t descriptor, bool accumulate) {
  const auto [m, n, format, a_transposed, b_transposed] = decode_instruction(descriptor, kind, a_home);
  Issuer &issuer = own_issuer();
  TensorMemory &memory = unit<TensorMemory>();
  Product product{memory.begin(Access::product),           {d, m, n}, {},        {},
                  decode_operand(b, b_transposed, format), format,    accumulate};
  if (a_home == Home::tensor) {
    product.a_in_tensor = {static_cast<uint32_t>(a), m, DEPTH};
    const Region region = product.a_in_tensor.region();
    if (region.lane_groups != product.d.region().lane_groups) fault("A and D must start at the same lane");
    if (region.meets(product.d.region())) fault("A and D overlap in tensor memory");
    memory.touch(Access::product, false, region);
  } else {
    product.a_in_shared = decode_operand(a, a_transposed, format);
    product.a_in_shared->begin_reading(0, m);
  }
  product.b.begin_reading(0, n);
  memory.touch(Access::product, true, product.d.region());
  issuer.in_flight.push_back(product);
}

// A thread's commits arrive in order. Clocks speak of one block's tensor memory, and so stay within it.
void commit(uint32_t barrier) {
  Issuer &issuer = own_issuer();
  Clock known = unit<TensorMemory>().known_once_products_end();
  const uint32_t last = known.at(self->warp->id, Access::product);
  const auto complete = [&issuer, barrier, known, last] {
    issuer.finish_through(last);
    Mbarrier &signal = mbarrier_at(barrier);
    if (&cluster_block(barrier) == self->block) signal.relay.arrive(known);
    signal.arrive();
  };
  defer(mbarrier_at(barrier).waiting, complete, &issuer);
}

} // namespace

void ptx_tcgen05_mma_f16_ss(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, bool accumulate, Site site) {
  EMU_ENTER(100, 100);
  issue(Kind::f16, Home::shared, d, a, b, instruction, accumulate);
}

void ptx_tcgen05_mma_f16_ts(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction, bool accumulate, Site site) {
  EMU_ENTER(100, 100);
  issue(Kind::f16, Home::tensor, d, a, b, instruction, accumulate);
}

void ptx_tcgen05_mma_f8f6f4_ss(uint32_t d, uint64_t a, uint64_t b, uint32_t instruction, bool accumulate, Site site) {
  EMU_ENTER(100, 100);
  issue(Kind::f8f6f4, Home::shared, d, a, b, instruction, accumulate);
}

void ptx_tcgen05_mma_f8f6f4_ts(uint32_t d, uint32_t a, uint64_t b, uint32_t instruction, bool accumulate, Site site) {
  EMU_ENTER(100, 100);
  issue(Kind::f8f6f4, Home::tensor, d, a, b, instruction, accumulate);
}

void ptx_tcgen05_commit(uint32_t barrier, Site site) {
  EMU_ENTER(100, 100);
  commit(barrier);
}

void ptx_tcgen05_commit_multicast(uint32_t barrier, uint16_t blocks, Site site) {
  EMU_ENTER(100, 100);
  for (unsigned rank = 0; rank < 16; rank++)
    if (blocks >> rank & 1) commit(shared_address(rank, offset_of(barrier)));
}
