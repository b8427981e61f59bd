#include "faults/misuse.cuh"

#define TENSOR_MISUSE(name, complaint) MISUSE(name, complaint, ON_BLACKWELL)
#define WARP (threadIdx.x / 32)

constexpr uint32_t COLUMNS = 64, BF16_128_BY_16 = 0x08040490, TRANSPOSED_A = 1 << 15;

static void hand_over() {
  ptx_tcgen05_fence_before_sync();
  ptx_sync_block();
  ptx_tcgen05_fence_after_sync();
}

static uint32_t result_word() { return SMEM + MISUSE_SHARED_BYTES - 16; }
static uint64_t descriptor() { return uint64_t{1} << 46 | SMEM / 16; }

// A block's allocation and its one mbarrier, for as long as this lives.
struct Tensor {
  uint32_t done = make_mbarrier(1), base, own;

  Tensor() {
    if (WARP == 0) ptx_tcgen05_alloc(result_word(), COLUMNS);
    hand_over();
    base = ptx_load_shared(result_word());
    own = base + (WARP % 4 * 32 << 16);
  }
  ~Tensor() {
    hand_over();
    if (WARP == 0) ptx_tcgen05_dealloc(base, COLUMNS);
  }

  void multiply(uint32_t offset = 0, uint32_t instruction = BF16_128_BY_16, uint64_t b = descriptor()) const {
    if (FIRST) ptx_tcgen05_mma_f16_ss(base + offset, descriptor(), b, instruction, false);
  }
  void multiply_columns(uint32_t d, uint32_t a, uint32_t instruction = BF16_128_BY_16) const {
    if (FIRST) ptx_tcgen05_mma_f16_ts(base + d, base + a, descriptor(), instruction, false);
  }
  void commit() const {
    if (FIRST) ptx_tcgen05_commit(done);
  }
  void finish(uint32_t parity = 0) const {
    commit();
    ptx_mbarrier_wait(done, parity);
    hand_over();
  }
};

static void load(uint32_t address, bool waits = true) {
  float value;
  ptx_tcgen05_ld_32x32b_x1(&value, address);
  if (waits) ptx_tcgen05_wait_ld();
}

static void store(uint32_t address, bool waits = true) {
  const float value = 0;
  ptx_tcgen05_st_32x32b_x1(address, &value);
  if (waits) ptx_tcgen05_wait_st();
}

// ---- Allocation ----

static void allocate_and_free(uint32_t columns, uint32_t freed) {
  if (WARP != 0) return;
  ptx_tcgen05_alloc(result_word(), columns);
  if (freed) ptx_tcgen05_dealloc(ptx_load_shared(result_word()), freed);
}

TENSOR_MISUSE(columns_leak, "64 columns of tensor memory still allocated") { allocate_and_free(64, 64 * !p->wrong); }
TENSOR_MISUSE(columns_freed_in_part, "no allocation of 32") { allocate_and_free(64, 64 >> p->wrong); }
TENSOR_MISUSE(columns_not_a_power_of_two, "not 96") { allocate_and_free(64 + 32 * p->wrong, 64); }
TENSOR_MISUSE(allocations_grow, "follows a smaller one") {
  allocate_and_free(p->wrong ? 32 : 64, p->wrong ? 32 : 64);
  allocate_and_free(64, 64);
}
TENSOR_MISUSE(allocated_by_every_warp, "leave no room") {
  if (p->wrong) ptx_tcgen05_alloc(result_word(), 512);
  allocate_and_free(512, 512);
}
TENSOR_MISUSE(allocated_after_relinquishing, "relinquished") {
  if (p->wrong) ptx_tcgen05_relinquish();
  allocate_and_free(32, 32);
}
TENSOR_MISUSE(freed_while_read, "load .* a barrier after") {
  if (WARP == 0) ptx_tcgen05_alloc(result_word(), 32);
  hand_over();
  const uint32_t base = ptx_load_shared(result_word());
  if (WARP == 4) load(base), ptx_tcgen05_fence_before_sync();
  if (!p->wrong) ptx_sync_block();
  if (WARP == 4) ptx_atomic_add_release(p->words, 1);
  while (WARP == 0 && ptx_load_acquire(p->words) < 32) continue;
  if (WARP == 0) ptx_tcgen05_dealloc(base, 32);
}

// ---- Addresses ----

TENSOR_MISUSE(wrong_lane_quarter, "reaches only lanes 32-63") {
  const Tensor t;
  if (WARP == 5) load(p->wrong ? t.base : t.own);
}
TENSOR_MISUSE(lanes_misaligned, "32 lanes cannot start at lane") { load(Tensor().own + (16 * p->wrong << 16)); }
TENSOR_MISUSE(past_the_allocation, "not within one allocation") { load(Tensor().own + COLUMNS - !p->wrong); }
TENSOR_MISUSE(address_zero_assumed, "not within one allocation") {
  const Tensor t;
  load(t.own - t.base * p->wrong);
}
TENSOR_MISUSE(address_not_uniform, "different operands") { load(Tensor().own + (p->wrong && FIRST)); }

// ---- Descriptors ----

#define PRODUCT_MISUSE(name, complaint, product)                                                                       \
  TENSOR_MISUSE(name, complaint) {                                                                                     \
    const Tensor t;                                                                                                    \
    const uint64_t wrong = p->wrong;                                                                                   \
    t.product;                                                                                                         \
    t.finish();                                                                                                        \
  }
PRODUCT_MISUSE(hopper_descriptor, "must have bit 46", multiply(0, BF16_128_BY_16, descriptor() ^ wrong << 46))
PRODUCT_MISUSE(invalid_swizzle, "swizzle mode", multiply(0, BF16_128_BY_16, descriptor() | (2 + wrong) << 61))
PRODUCT_MISUSE(off_the_pattern, "first row", multiply(0, BF16_128_BY_16, (descriptor() + 8 * wrong) | 2ull << 61))
PRODUCT_MISUSE(reserved_instruction_bit, "reserved bits", multiply(0, BF16_128_BY_16 | wrong << 23))
PRODUCT_MISUSE(unlike_operands, "like operands", multiply(0, BF16_128_BY_16 ^ wrong << 7))
PRODUCT_MISUSE(no_such_shape, "cannot be 144 x 16", multiply(0, BF16_128_BY_16 + (wrong << 24)))
PRODUCT_MISUSE(accumulator_off_lane_0, "cannot start at lane 32", multiply(32 * wrong << 16))
PRODUCT_MISUSE(a_transposed_in_place, "cannot be transposed",
               multiply_columns(0, 16, BF16_128_BY_16 | TRANSPOSED_A * wrong))
PRODUCT_MISUSE(a_under_its_own_sums, "overlap", multiply_columns(0, 16 - 8 * wrong))

// ---- Order ----

TENSOR_MISUSE(sums_read_early, "product .* a commit, or the wait for it, is missing") {
  const Tensor t;
  t.multiply();
  t.commit();
  if (!p->wrong) ptx_mbarrier_wait(t.done, 0);
  hand_over();
  load(t.own);
}
TENSOR_MISUSE(product_after_its_commit, "product .* a commit") {
  const Tensor t;
  if (!p->wrong) t.multiply();
  t.finish();
  if (p->wrong) t.multiply();
}
TENSOR_MISUSE(commit_by_another_lane, "one thread must issue and commit") {
  const Tensor t;
  t.multiply();
  ptx_sync_warp();
  if (threadIdx.x == p->wrong) ptx_tcgen05_commit(t.done);
  ptx_mbarrier_wait(t.done, 0);
}
TENSOR_MISUSE(exit_during_commit, "ptx_tcgen05_commit .* in flight") {
  const Tensor t;
  p->wrong ? t.commit() : t.finish();
}
TENSOR_MISUSE(operand_overwritten, "is overwritten") {
  const Tensor t;
  t.multiply();
  if (!p->wrong) t.finish();
  if (FIRST) ptx_store_shared(SMEM, 0);
}
TENSOR_MISUSE(operand_not_fenced, "no proxy fence") {
  const Tensor t;
  if (FIRST) ptx_store_shared(SMEM, 0);
  if (!p->wrong) ptx_fence_async_proxy();
  t.multiply();
  t.finish();
}
TENSOR_MISUSE(a_overwritten, "product .* reading .* a commit") {
  const Tensor t;
  t.multiply_columns(0, 16);
  p->wrong ? hand_over() : t.finish();
  if (WARP == 1) store(t.own + 16);
}
TENSOR_MISUSE(sums_as_a_too_soon, "product .* writing .* a commit") {
  const Tensor t;
  t.multiply(16);
  if (!p->wrong) t.finish();
  t.multiply_columns(0, 16);
  t.finish(1);
}
TENSOR_MISUSE(a_as_sums_too_soon, "product .* reading .* a commit") {
  const Tensor t;
  t.multiply_columns(0, 16);
  if (!p->wrong) t.finish();
  t.multiply(16);
  t.finish(1);
}
TENSOR_MISUSE(accumulators_overlap, "product .* writing .* a commit") {
  const Tensor t;
  t.multiply();
  t.multiply(8 * p->wrong);
  t.finish();
}
TENSOR_MISUSE(store_not_awaited, "ptx_tcgen05_wait_st is missing") {
  const Tensor t;
  if (WARP < 4) store(t.own + 16, !p->wrong);
  hand_over();
  t.multiply_columns(0, 16);
  t.finish();
}
TENSOR_MISUSE(load_not_awaited, "ptx_tcgen05_wait_ld is missing") {
  const Tensor t;
  load(t.own, !p->wrong);
  hand_over();
  t.multiply();
  t.finish();
}
TENSOR_MISUSE(no_fence_before, "ptx_tcgen05_fence_before_sync is missing") {
  const Tensor t;
  if (WARP == 1) store(t.own);
  if (!p->wrong) ptx_tcgen05_fence_before_sync();
  ptx_barrier_sync(1, MISUSE_THREADS);
  ptx_tcgen05_fence_after_sync();
  t.multiply();
  t.finish();
}
TENSOR_MISUSE(no_fence_after, "ptx_tcgen05_fence_after_sync is missing") {
  const Tensor t;
  t.multiply();
  t.commit();
  ptx_mbarrier_wait(t.done, 0);
  if (!p->wrong) ptx_tcgen05_fence_after_sync();
  load(t.own);
}
