// Probes of tensor memory. Thread t owns lane t, so word i of its output is column i of that lane.
#include "probe.cuh"

enum { ALLOCATED = 256, A_COLUMN = TENSOR_PROBE_COLUMNS };

MK_DEVICE void sync_tensor_memory(void) {
  ptx_tcgen05_fence_before_sync();
  ptx_sync_block();
  ptx_tcgen05_fence_after_sync();
}

MK_DEVICE uint32_t own_lanes(uint32_t tmem) { return tmem + (threadIdx.x / 32 * 32 << 16); }

// Each cell starts as its own address, counted from the allocation's.
MK_DEVICE uint32_t open_tensor_memory(void) {
  const uint32_t result = ptx_shared_base() + PROBE_SHARED_BYTES - 16;
  if (threadIdx.x < 32) ptx_tcgen05_alloc(result, ALLOCATED), ptx_tcgen05_relinquish();
  sync_tensor_memory();
  const uint32_t tmem = ptx_load_shared(result);
  for (uint32_t column = 0; column < TENSOR_PROBE_COLUMNS; column += 2) {
    const uint32_t tags[2] = {threadIdx.x << 16 | column, threadIdx.x << 16 | (column + 1)};
    ptx_tcgen05_st_32x32b_x2_packed(own_lanes(tmem) + column, tags);
  }
  ptx_tcgen05_wait_st();
  return tmem;
}

MK_DEVICE void close_tensor_memory(uint32_t tmem) {
  sync_tensor_memory();
  if (threadIdx.x < 32) ptx_tcgen05_dealloc(tmem, ALLOCATED);
}

MK_DEVICE void dump_tensor_memory(const probe_params *p, uint32_t tmem) {
  for (int column = 0; column < TENSOR_PROBE_COLUMNS; column += 8) {
    float values[8];
    ptx_tcgen05_ld_32x32b_x8(values, own_lanes(tmem) + column);
    ptx_tcgen05_wait_ld();
    for (int i = 0; i < 8; i++) put_float(p, column + i, values[i]);
  }
}

// The argument is the address, counted from the warp's first lane.
#define MOVE_PROBES(shape, load, store, count)                                                                         \
  PROBE(tensor_load_##shape, 128) {                                                                                    \
    const uint32_t tmem = open_tensor_memory();                                                                        \
    uint32_t values[count];                                                                                            \
    load(values, own_lanes(tmem) + p->arguments[0]);                                                                   \
    ptx_tcgen05_wait_ld();                                                                                             \
    for (int i = 0; i < (count); i++) put(p, i, values[i]);                                                            \
    close_tensor_memory(tmem);                                                                                         \
  }                                                                                                                    \
  PROBE(tensor_store_##shape, 128) {                                                                                   \
    const uint32_t tmem = open_tensor_memory();                                                                        \
    uint32_t values[count];                                                                                            \
    for (int i = 0; i < (count); i++) values[i] = get(p, i);                                                           \
    store(own_lanes(tmem) + p->arguments[0], values);                                                                  \
    ptx_tcgen05_wait_st();                                                                                             \
    dump_tensor_memory(p, tmem);                                                                                       \
    close_tensor_memory(tmem);                                                                                         \
  }
MOVE_PROBES(16x128b, ptx_tcgen05_ld_16x128b_x2_packed, ptx_tcgen05_st_16x128b_x2_packed, 4)
MOVE_PROBES(16x256b, ptx_tcgen05_ld_16x256b_x2_packed, ptx_tcgen05_st_16x256b_x2_packed, 8)

MK_DEVICE void multiply(const probe_product *product, uint32_t tmem, int step) {
  const uint32_t smem = ptx_shared_base() & 0x3FFFF, d = tmem + (product->lane << 16);
  const uint64_t a = product->a[step] + smem / 16, b = product->b[step] + (smem + TENSOR_PROBE_TILE_BYTES) / 16;
  const uint32_t a_columns = d + A_COLUMN + 8 * step;
  if (product->is_8_bit && product->a_in_tensor)
    ptx_tcgen05_mma_f8f6f4_ts(d, a_columns, b, product->instruction, step);
  else if (product->is_8_bit)
    ptx_tcgen05_mma_f8f6f4_ss(d, a, b, product->instruction, step);
  else if (product->a_in_tensor)
    ptx_tcgen05_mma_f16_ts(d, a_columns, b, product->instruction, step);
  else
    ptx_tcgen05_mma_f16_ss(d, a, b, product->instruction, step);
}

// Each block of a cluster of four signals the two whose rank has the other parity.
PROBE(tensor_multicast, 128) {
  const uint32_t done = make_mbarrier(0, 2), tmem = open_tensor_memory();
  if (threadIdx.x == 0) ptx_tcgen05_commit_multicast(done, ptx_cluster_rank() % 2 ? 0x5 : 0xA);
  ptx_mbarrier_wait(done, 0);
  put(p, 0, 1);
  close_tensor_memory(tmem);
  ptx_sync_cluster();
}

// Two steps along K. The input's first two tiles are A and B; an A in tensor memory is each thread's first 16 words.
PROBE(tensor_product, 128) {
  fill_shared(p, 2 * TENSOR_PROBE_TILE_BYTES);
  const uint32_t done = make_mbarrier(0, 1), tmem = open_tensor_memory();
  uint32_t a[16];
  for (int i = 0; i < 16; i++) a[i] = get(p, i);
  ptx_tcgen05_st_32x32b_x16_packed(own_lanes(tmem) + A_COLUMN, a);
  ptx_tcgen05_wait_st();
  sync_tensor_memory();
  if (threadIdx.x < 32 && ptx_elect()) {
    for (int step = 0; step < 2; step++) multiply(&p->product, tmem, step);
    ptx_tcgen05_commit(done);
  }
  ptx_mbarrier_wait(done, 0);
  ptx_sync_warp();
  ptx_tcgen05_fence_after_sync();
  dump_tensor_memory(p, tmem);
  close_tensor_memory(tmem);
}
