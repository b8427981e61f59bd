#include "faults/misuse.cuh"

static uint32_t start_load(const misuse_params *p, uint32_t expected_bytes) {
  const uint32_t barrier = make_mbarrier(1);
  if (FIRST) {
    ptx_mbarrier_arrive_expecting(barrier, expected_bytes);
    ptx_bulk_load(SMEM, barrier, p->words, 64);
  }
  return barrier;
}

static void start_store(const misuse_params *p) {
  ptx_bulk_add_f32((float *)p->words, SMEM, 64);
  ptx_bulk_commit();
}

static void start_product(float d[4], uint64_t b) {
  const uint32_t a[4] = {};
  ptx_wgmma_m64n8k16_bf16_rs(d, a, b, false);
  ptx_wgmma_commit();
}
static uint64_t descriptor() { return 8 << 16 | SMEM / 16; }

// ---- Addresses ----

MISUSE(shared_past_the_end, "out of bounds") { ptx_store_shared(SMEM + MISUSE_SHARED_BYTES - 4 * !p->wrong, 0); }
MISUSE(shared_before_the_start, "out of bounds") { ptx_load_shared(SMEM - 4 * p->wrong); }
MISUSE(shared_misaligned, "not aligned to 16") { ptx_load_shared_x4(SMEM + 8 * p->wrong); }
MISUSE(global_past_the_end, "heap-buffer-overflow") { p->words[MISUSE_WORDS - !p->wrong] = 1; }
MISUSE(global_misaligned, "misaligned address") { *(uint4 *)&p->words[2 * p->wrong] = make_uint4(1, 2, 3, 4); }
MISUSE(copy_past_the_end, "out of bounds in global") {
  if (FIRST) ptx_copy_async(SMEM, p->words + MISUSE_WORDS, p->wrong);
}
MISUSE(data_over_mbarrier, "holds an mbarrier") { ptx_store_shared(make_mbarrier(1) - 4 * !p->wrong, 0); }
MISUSE(unwritten_shared_as_index, "out of bounds") {
  if (!p->wrong) ptx_store_shared(SMEM, 0);
  ptx_load_shared(SMEM + 4 * ptx_load_shared(SMEM));
}

// ---- Asynchronous work ----

MISUSE(copy_in_the_wrong_group, "a wait is missing") {
  ptx_copy_async(SMEM + 16 * threadIdx.x, p->words, true);
  ptx_copy_commit();
  p->wrong ? ptx_copy_wait_1() : ptx_copy_wait_0();
  ptx_load_shared(SMEM + 16 * threadIdx.x);
}
MISUSE(load_not_awaited_by_one_warp, "a wait is missing") {
  const uint32_t barrier = start_load(p, 64);
  if (!p->wrong || threadIdx.x / 32 != 5) ptx_mbarrier_wait(barrier, 0);
  ptx_sync_warp();
  ptx_load_shared(SMEM);
}
MISUSE(exit_during_load, "is in flight") {
  const uint32_t barrier = start_load(p, 64);
  if (!p->wrong) ptx_mbarrier_wait(barrier, 0);
}
MISUSE(exit_during_store, "may still be reading") {
  start_store(p);
  if (!p->wrong) ptx_bulk_wait_read_0();
}
MISUSE(overwrite_during_store, "is overwritten") {
  if (!FIRST) return;
  start_store(p);
  if (!p->wrong) ptx_bulk_wait_read_0();
  ptx_store_shared(SMEM + 60, 0);
}
MISUSE(no_proxy_fence, "no proxy fence") {
  if (threadIdx.x == 100) ptx_store_shared(SMEM + 60, 0);
  if (!p->wrong) ptx_fence_async_proxy();
  ptx_sync_block();
  start_store(p);
  ptx_bulk_wait_0();
}
MISUSE(overwrite_during_wgmma, "is overwritten") {
  float d[4];
  if (threadIdx.x >= 128) return;
  ptx_wgmma_fence();
  start_product(d, descriptor());
  p->wrong ? ptx_wgmma_wait_1() : ptx_wgmma_wait_0();
  ptx_store_shared(SMEM, 0);
}
MISUSE(wgmma_not_awaited, "never awaited") {
  float d[4];
  ptx_wgmma_fence();
  start_product(d, descriptor());
  if (!p->wrong) ptx_wgmma_wait_0();
}
MISUSE(wgmma_not_fenced, "no ptx_wgmma_fence") {
  float d[4];
  if (!p->wrong) ptx_wgmma_fence();
  start_product(d, descriptor());
  ptx_wgmma_wait_0();
}
MISUSE(wgmma_not_uniform, "disagrees") {
  float d[4];
  ptx_wgmma_fence();
  start_product(d, descriptor() + (p->wrong && threadIdx.x == 77));
  ptx_wgmma_wait_0();
}

// ---- Barriers and convergence ----

MISUSE(too_many_bytes_expected, "lacks 0 of 1 arrivals and 16 bytes") {
  ptx_mbarrier_wait(start_load(p, 64 + 16 * p->wrong), 0);
}
MISUSE(too_many_arrivals, "more than 1 arrivals") {
  const uint32_t barrier = start_load(p, 64);
  if (FIRST && p->wrong) ptx_mbarrier_arrive(barrier);
  ptx_mbarrier_wait(barrier, 0);
}
MISUSE(mbarrier_not_initialised, "no mbarrier") { ptx_mbarrier_wait(make_mbarrier(1) - 8 * p->wrong, 1); }
MISUSE(barrier_never_fills, "waits for barrier 3 .256 of 288 threads") { ptx_barrier_sync(3, 256 + 32 * p->wrong); }
MISUSE(barrier_counts_differ, "but not in this warp") { ptx_barrier_sync(3, p->wrong && threadIdx.x >= 32 ? 64 : 256); }
MISUSE(registers_overdrawn, "more registers") {
  if (threadIdx.x < 128) return ptx_registers_lower_24();
  p->wrong ? ptx_registers_raise_240() : ptx_registers_raise_232();
}
MISUSE(warp_diverges, "diverged") { p->wrong &&FIRST ? ptx_sync_warp() : ptx_sync_block(); }
MISUSE(lane_missing, "all 32 lanes") {
  uint32_t x[4];
  if (!p->wrong || threadIdx.x != 31) ptx_load_matrices(x, SMEM);
}
MISUSE(spin_for_ever, "to change from 0") {
  if (threadIdx.x == 200 && !p->wrong) ptx_atomic_add_release(p->words, 1);
  while (FIRST && ptx_load_acquire(p->words) == 0) continue;
}
MISUSE(peer_has_exited, "has exited", IN_A_PAIR) {
  const uint32_t barrier = make_mbarrier(1);
  if (FIRST) ptx_mbarrier_arrive_cluster(ptx_cluster_address(barrier, ptx_cluster_rank() ^ 1));
  if (!p->wrong) ptx_sync_cluster();
}

// ---- The previous grid ----

MISUSE(previous_grid_not_awaited, "never waits for it", OVERLAPPING) {
  if (!p->wrong) ptx_wait_for_previous_grid();
}
MISUSE(previous_grid_awaited_late, "before the wait", OVERLAPPING) {
  if (!p->wrong) ptx_wait_for_previous_grid();
  ptx_atomic_add(p->words, 1);
  ptx_wait_for_previous_grid();
}

static void run_misuse(const misuse_params *p) { misuses[p->index].body(p); }
MK_KERNEL(misuse_kernel, misuse_params, MISUSE_THREADS, 2, run_misuse)

const misuse *misuse_at(int index) { return index < misuse_count ? &misuses[index] : nullptr; }
