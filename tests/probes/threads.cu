// Probes of what threads, blocks and clusters do together.
#include "probe.cuh"

PROBE(shuffles, 64) {
  const uint32_t x = get(p, 0);
  put(p, 0, ptx_shuffle(x, get(p, 1) % 64));
  for (int i = 0; i < 32; i++) {
    put(p, 1 + i, ptx_shuffle_xor(x, i));
    put(p, 33 + i, ptx_shuffle_up(x, i));
  }
  put_float(p, 65, ptx_shuffle_f32(x % 1000, 7));
  put_float(p, 66, ptx_shuffle_xor_f32(x % 1000, 5));
}

PROBE(votes, 64) {
  for (int i = 0; i < 16; i++) {
    put(p, i, ptx_ballot(get(p, i) % 3 == 0));
    put(p, 16 + i, ptx_any(get(p, i) % 48 == 0));
  }
  put(p, 32, ptx_elect());
  ptx_store_shared(ptx_shared_base() + 4 * threadIdx.x, get(p, 0));
  ptx_sync_warp();
  put(p, 33, ptx_load_shared(ptx_shared_base() + 4 * (threadIdx.x ^ 31)));
}

// Two warpgroups take turns at a running hash, while a third leaves before the block's barrier.
PROBE(named_barriers, 384) {
  const uint32_t word = fill_shared(p, 512) + 4 * (threadIdx.x % 128);
  const int group = threadIdx.x / 128;
  if (group == 2) return;
  if (group == 1) ptx_barrier_arrive(1, 256);
  for (int turn = 0; turn < 8; turn++) {
    ptx_barrier_sync(1 + group, 256);
    ptx_store_shared(word, ptx_load_shared(word) * 31 + get(p, turn));
    if (group == 0 || turn < 7) ptx_barrier_arrive(2 - group, 256);
  }
  ptx_sync_block();
  put(p, 0, ptx_load_shared(word));
}

// Each warpgroup votes at a barrier of its own, in which about one thread in 200 says yes.
PROBE(barrier_votes, 256) {
  for (int turn = 0; turn < 16; turn++)
    put(p, turn, ptx_barrier_any(1 + threadIdx.x / 128, 128, get(p, turn) % 199 == 0));
}

// The consumers can pass only if the block starts with the 168 registers a thread that the emulator assumes.
PROBE(registers, 384) {
  if (threadIdx.x < 128) {
    ptx_registers_lower_24();
  } else {
    ptx_registers_raise_240();
    put(p, 0, get(p, 0));
  }
}

// One warp feeds three others through a ring of two stages.
PROBE(mbarrier_phases, 128) {
  const uint32_t smem = ptx_shared_base(), lane = threadIdx.x % 32;
  const uint32_t full[2] = {make_mbarrier(0, 32), make_mbarrier(1, 32)};
  const uint32_t empty[2] = {make_mbarrier(2, 96), make_mbarrier(3, 96)};
#pragma unroll
  for (int step = 0; step < 8; step++) {
    const int stage = step % 2, parity = step / 2 % 2;
    if (threadIdx.x < 32) {
      ptx_mbarrier_wait(empty[stage], parity ^ 1);
      ptx_store_shared(smem + 128 * stage + 4 * lane, get(p, step));
      ptx_mbarrier_arrive(full[stage]);
    } else {
      ptx_mbarrier_wait(full[stage], parity);
      put(p, step, ptx_load_shared(smem + 128 * stage + 4 * (31 - lane)));
      ptx_mbarrier_arrive(empty[stage]);
    }
  }
}

PROBE(clusters, 32) {
  const uint32_t rank = ptx_cluster_rank(), barrier = make_mbarrier(0, 4);
  put(p, 0, rank);
  put(p, 1, ptx_shared_base());
  put(p, 2, ptx_cluster_address(barrier, threadIdx.x % 4));
  if (threadIdx.x < 4) ptx_mbarrier_arrive_cluster(ptx_cluster_address(barrier, threadIdx.x));
  ptx_mbarrier_wait(barrier, 0);
  ptx_sync_cluster();
}

// Blocks hash in turn, last block first, so each must wait for one that started after it.
PROBE(atomics, 32) {
  ptx_wait_for_previous_grid();
  ptx_let_next_grid_start();
  uint32_t *turn = &p->out[0], *hash = &p->out[1], *tickets = &p->out[2], *seen = &p->out[3];
  ptx_atomic_add(&seen[ptx_atomic_add(tickets, 1)], 1);
  if (threadIdx.x != 0) return;
  while (ptx_load_acquire(turn) != gridDim.x - 1 - blockIdx.x) continue;
  *hash = *hash * 31 + get(p, 0);
  ptx_atomic_add_release(turn, 1);
}

PROBE(float_atomics, 64) {
  float *sums = (float *)p->out;
  const float x = get(p, 0) % 100;
  ptx_global_add_f32(sums + threadIdx.x % 5, x);
  ptx_global_add_f32x4(sums + threadIdx.x % 3 * 4, make_float4(x, 2 * x, 3 * x, 4 * x));
}

// Two terms meet in each element, and their sum does not depend on the order.
PROBE(half_atomics, 64) {
  const uint32_t finite = 0xbfffbfff, own = threadIdx.x % 32;
  const uint4 x = make_uint4(get(p, 0) & finite, get(p, 1) & finite, get(p, 2) & finite, get(p, 3) & finite);
  ptx_global_add_bf16((uint16_t *)p->out + own, x.x);
  ptx_global_add_f16((uint16_t *)p->out + 32 + own, x.y);
  ptx_global_add_bf16x8((uint4 *)p->out + 32 + own, x);
  ptx_global_add_f16x8((uint4 *)p->out + 64 + own, x);
}
