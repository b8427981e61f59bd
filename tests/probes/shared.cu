// Probes of shared memory and cp.async.
#include "probe.cuh"

PROBE(shared_words, 64) {
  const uint32_t smem = fill_shared(p, 4096), t = threadIdx.x, other = 63 - t;
  const uint32_t one = ptx_load_shared(smem + 4 * t);
  const uint2 two = ptx_load_shared_x2(smem + 8 * t);
  const uint4 four = ptx_load_shared_x4(smem + 16 * t);
  ptx_store_shared(smem + 1024 + 4 * other, one);
  ptx_store_shared_x2(smem + 1536 + 8 * other, make_uint2(two.y, two.x));
  ptx_store_shared_x4(smem + 2048 + 16 * other, make_uint4(four.y, four.z, four.w, four.x));
  ptx_store_shared(smem + 3072 + 4 * t, ptx_atomic_add_shared(smem + 3584 + 4 * t, t));
  ptx_atomic_add_shared(smem + 4092, one);
  ptx_sync_block();
  dump_shared(p, 4096);
}

PROBE(load_matrices, 64) {
  const uint32_t row = fill_shared(p, 4096) + get(p, 0) % 256 * 16;
  uint32_t plain[4], transposed[4];
  ptx_load_matrices(plain, row);
  ptx_load_matrices_transposed(transposed, row);
#pragma unroll
  for (int i = 0; i < 4; i++) put(p, i, plain[i]), put(p, 4 + i, transposed[i]);
}

PROBE(store_matrices, 64) {
  const uint32_t row = ptx_shared_base() + threadIdx.x * 13 % 64 * 16;
  const uint32_t x[4] = {get(p, 0), get(p, 1), get(p, 2), get(p, 3)};
  ptx_store_matrices(row, x);
  ptx_store_matrices_transposed(row + 1024, x);
  ptx_sync_block();
  dump_shared(p, 2048);
}

// Stage `stage` of a copy in which a quarter of the pieces are zero-filled.
MK_DEVICE void copy_stage(const probe_params *p, int stage) {
  const uint32_t choice = get(p, stage);
  ptx_copy_async(ptx_shared_base() + 16 * slot(stage), p->in + choice % 1024 * 4, choice >> 30);
}

PROBE(copy_groups, 64) {
  const uint32_t smem = fill_shared(p, 3072);
  for (int stage = 0; stage < 3; stage++) {
    copy_stage(p, stage);
    ptx_copy_commit();
  }
  ptx_copy_wait_2();
  put(p, 12, ptx_load_shared(smem + 16 * slot(0)));
  ptx_copy_commit(); // an empty group counts too
  ptx_copy_wait_1();
  ptx_sync_block();
  dump_shared(p, 3072);
}

PROBE(copy_to_mbarrier, 64) {
  const uint32_t barrier = make_mbarrier(0, 64);
  copy_stage(p, 0);
  copy_stage(p, 1);
  ptx_mbarrier_arrive_after_copies(barrier);
  ptx_mbarrier_wait(barrier, 0);
  dump_shared(p, 2048);
}
