// Holds tcgen05, emulated or real, to NVIDIA's definitions. No figure here comes from the emulator or the templates.
// Layouts and descriptors are what CUTLASS 7107b055 computes with UMMA::tile_to_mma_shape, UMMA::smem_desc and
// UMMA::make_instr_desc (cute/arch/mma_sm100_desc.hpp), or states in cute/atom/copy_traits_sm100.hpp and
// mma_traits_sm100_frag.hpp.
#include <criterion/criterion.h>
#include <string.h>

#include "probes/run.h"

enum { LANES = 128 };

// A CuTe layout of one coordinate: its digits, lowest first, each with a radix and a stride.
typedef struct {
  unsigned radix, stride;
} layout[4];

static unsigned apply(const layout digits, unsigned coordinate) {
  unsigned offset = 0;
  for (; digits->radix; coordinate /= digits->radix, digits++) offset += coordinate % digits->radix * digits->stride;
  return offset;
}

static const uint32_t *run(const probe *what) {
  const uint32_t *output;
  cr_assert_eq(probe_run(what, &output), CUDA_SUCCESS, "the probe did not run");
  return output;
}

TestSuite(tensor_memory, .init = probe_open_blackwell, .timeout = 60);

// ---- Loads and stores ----

// SM100_TMEM_LOAD_16dp128b2x and 16dp256b2x: where a thread's bits lie among 16 lanes of `lane_bits` each.
typedef struct {
  unsigned registers, lane_bits;
  layout thread, bit;
} move_shape;
static const move_shape SHAPE_16x128b = {4, 256, {{4, 32}, {8, 256}}, {{32, 1}, {2, 2048}, {2, 128}}};
static const move_shape SHAPE_16x256b = {8, 512, {{4, 64}, {8, 512}}, {{64, 1}, {2, 4096}, {2, 256}}};

static void check_moves(const move_shape *shape, int (*load)(void **), int (*store)(void **), int start) {
  static uint32_t loaded[8 * LANES];
  memcpy(loaded, run(&(probe){.find = load, .arguments = {start}}), sizeof loaded);
  const uint32_t *stored = run(&(probe){.find = store, .arguments = {start}}), *input = probe_input_words(RANDOM_BITS);
  for (unsigned thread = 0; thread < LANES; thread++)
    for (unsigned i = 0; i < shape->registers; i++) {
      const unsigned bit = apply(shape->thread, thread % 32) + apply(shape->bit, 32 * i);
      const uint32_t address =
          start + ((thread / 32 * 32 + bit / shape->lane_bits) << 16) + bit % shape->lane_bits / 32;
      cr_assert_eq(loaded[i * LANES + thread], address, "thread %u loads register %u from %#x, not %#x", thread, i,
                   loaded[i * LANES + thread], address);
      cr_assert_eq(stored[(address & 0xFFFF) * LANES + (address >> 16)], input[i * LANES + thread],
                   "thread %u does not store register %u at %#x", thread, i, address);
    }
}

#define CHECK_MOVES(shape, start)                                                                                      \
  int probe_tensor_load_##shape##_find(void **), probe_tensor_store_##shape##_find(void **);                           \
  check_moves(&SHAPE_##shape, probe_tensor_load_##shape##_find, probe_tensor_store_##shape##_find, start)

Test(tensor_memory, fragments) {
  for (int lane = 0; lane <= 16; lane += 16) {
    CHECK_MOVES(16x128b, lane << 16 | 8);
    CHECK_MOVES(16x256b, lane << 16 | 48);
  }
}

// ---- Products ----

// A tile of 128 rows in shared memory, under Swizzle<bits, 4, 3>, with the descriptors of its first two steps.
typedef struct {
  unsigned swizzle_bits;
  layout row, depth; // in elements
  uint64_t descriptors[2];
} tile;

enum { K_NONE, K_32B, K_64B, K_128B, MN_NONE, MN_32B, MN_64B, MN_128B };

static const tile TILES_16_BIT[] = {
    {0, {{128, 8}}, {{8, 1}, {4, 1024}}, {0x400800800000, 0x400800800100}},
    {1, {{128, 16}}, {{16, 1}, {2, 2048}}, {0xc000401000010000, 0xc000401000010100}},
    {2, {{128, 32}}, {{32, 1}}, {0x8000402000010000, 0x8000402000010002}},
    {3, {{128, 64}}, {{32, 1}}, {0x4000404000010000, 0x4000404000010002}},
    {0, {{8, 1}, {16, 64}}, {{8, 8}, {4, 1024}}, {0x400800800000, 0x400800800100}},
    {1, {{16, 1}, {8, 128}}, {{8, 16}, {4, 1024}}, {0xc000408000100000, 0xc000408000100100}},
    {2, {{32, 1}, {4, 256}}, {{8, 32}, {4, 1024}}, {0x8000408000200000, 0x8000408000200100}},
    {3, {{64, 1}, {2, 512}}, {{8, 64}, {4, 1024}}, {0x4000408000400000, 0x4000408000400100}},
};

static const tile TILES_8_BIT[] = {
    {0, {{128, 16}}, {{16, 1}, {4, 2048}}, {0x400800800000, 0x400800800100}},
    {1, {{128, 32}}, {{32, 1}, {2, 4096}}, {0xc000401000010000, 0xc000401000010100}},
    {2, {{128, 64}}, {{64, 1}}, {0x8000402000010000, 0x8000402000010002}},
    {3, {{128, 128}}, {{64, 1}}, {0x4000404000010000, 0x4000404000010002}},
    {0, {{16, 1}, {8, 128}}, {{8, 16}, {8, 1024}}, {0x400800400000, 0x400800400100}},
    {1, {{32, 1}, {4, 256}}, {{8, 32}, {8, 1024}}, {0xc000404000100000, 0xc000404000100100}},
    {2, {{64, 1}, {2, 512}}, {{8, 64}, {8, 1024}}, {0x8000404000200000, 0x8000404000200100}},
    {3, {{128, 1}}, {{64, 128}}, {0x4000404000000000, 0x4000404000000100}},
};

enum { IN_TENSOR = -1 };

typedef struct {
  probe_input format;
  unsigned m, n;
  int a, b; // a tile, or IN_TENSOR
  uint32_t instruction;
  unsigned first_lane;
} product;

static unsigned bytes_of(const product *p) { return p->format == SMALL_E4M3 || p->format == SMALL_E5M2 ? 1 : 2; }
static const tile *tiles_of(const product *p) { return bytes_of(p) == 1 ? TILES_8_BIT : TILES_16_BIT; }

static unsigned lane_of(const product *p, unsigned row) {
  static const layout HALF_LANES = {{16, 1}, {4, 32}};
  return p->m == 64 ? p->first_lane + apply(HALF_LANES, row) : row;
}

// The byte of the input at which an operand has its element (row, k).
static unsigned place_of(const product *p, int operand, unsigned row, unsigned k) {
  const unsigned bytes = bytes_of(p);
  if (operand == IN_TENSOR) return (k * bytes / 4 * LANES + lane_of(p, row)) * 4 + k * bytes % 4;
  const tile *t = &tiles_of(p)[operand];
  const unsigned plain = (apply(t->row, row) + apply(t->depth, k)) * bytes;
  return plain ^ (plain >> 3 & ((1 << t->swizzle_bits) - 1) << 4);
}

static float sum_of(const product *p, const uint32_t *input, unsigned row, unsigned column) {
  int sum = 0;
  for (unsigned k = 0; k * bytes_of(p) < 64; k++)
    sum += probe_small_value(input, p->format, place_of(p, p->a, row, k)) *
           probe_small_value(input, p->format, TENSOR_PROBE_TILE_BYTES + place_of(p, p->b, column, k));
  return (float)sum;
}

int probe_tensor_product_find(void **);
static void check_product(product p) {
  probe what = {.find = probe_tensor_product_find, .input = p.format};
  what.product = (probe_product){.instruction = p.instruction, .lane = p.first_lane};
  what.product.is_8_bit = bytes_of(&p) == 1, what.product.a_in_tensor = p.a == IN_TENSOR;
  if (p.a != IN_TENSOR) memcpy(what.product.a, tiles_of(&p)[p.a].descriptors, sizeof what.product.a);
  memcpy(what.product.b, tiles_of(&p)[p.b].descriptors, sizeof what.product.b);
  const uint32_t *output = run(&what), *input = probe_input_words(p.format);

  int row_in[LANES];
  memset(row_in, -1, sizeof row_in);
  for (unsigned row = 0; row < p.m; row++) row_in[lane_of(&p, row)] = (int)row;
  for (unsigned lane = 0; lane < LANES; lane++)
    for (unsigned column = 0; column < TENSOR_PROBE_COLUMNS; column++) {
      const uint32_t bits = output[column * LANES + lane];
      float value;
      memcpy(&value, &bits, sizeof value);
      const bool is_written = row_in[lane] >= 0 && column < p.n;
      if (is_written ? value != sum_of(&p, input, row_in[lane], column) : bits != (lane << 16 | column))
        cr_assert_fail("instruction %#x on tiles %d and %d: lane %u, column %u is wrong", p.instruction, p.a, p.b, lane,
                       column);
    }
}

Test(tensor_memory, shared_layouts) {
  for (int swizzle = 0; swizzle < 4; swizzle++) {
    const int k_major = K_NONE + swizzle, mn_major = MN_NONE + swizzle;
    check_product((product){SMALL_BF16, 128, 128, k_major, k_major, 0x08200490});
    check_product((product){SMALL_BF16, 128, 128, mn_major, mn_major, 0x08218490});
    check_product((product){SMALL_E4M3, 128, 128, k_major, k_major, 0x08200010});
    check_product((product){SMALL_E4M3, 128, 128, mn_major, mn_major, 0x08218010});
  }
}

Test(tensor_memory, shapes_and_formats) {
  check_product((product){SMALL_BF16, 128, 128, K_64B, MN_128B, 0x08210490});
  check_product((product){SMALL_F16, 128, 8, MN_128B, K_128B, 0x08028010});
  check_product((product){SMALL_E5M2, 128, 16, MN_128B, K_32B, 0x08048490});
  check_product((product){SMALL_F16, 64, 24, K_128B, K_128B, 0x04060010});
  check_product((product){SMALL_F16, 64, 24, K_128B, K_128B, 0x04060010, .first_lane = 16});
}

Test(tensor_memory, a_in_tensor_memory) {
  check_product((product){SMALL_BF16, 128, 128, IN_TENSOR, K_128B, 0x08200490});
  check_product((product){SMALL_F16, 128, 64, IN_TENSOR, MN_128B, 0x08110010});
  check_product((product){SMALL_E4M3, 128, 64, IN_TENSOR, MN_128B, 0x08110010});
  check_product((product){SMALL_BF16, 64, 128, IN_TENSOR, MN_128B, 0x04210490});
}

int probe_tensor_multicast_find(void **);
Test(tensor_memory, a_commit_reaches_the_blocks_in_its_mask) {
  const uint32_t *woken = run(&(probe){.find = probe_tensor_multicast_find, .blocks = 4, .cluster = 4});
  for (int thread = 0; thread < 4 * LANES; thread++) cr_assert_eq(woken[thread], 1);
}
