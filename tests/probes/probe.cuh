// What every probe kernel starts from.
#pragma once
#include "kernels/ptx.cuh"
#include "probe.h"

namespace moonkiln {} // namespace moonkiln
using namespace moonkiln;

#define PROBE(name, threads)                                                                                           \
  MK_DEVICE void name##_body(const probe_params *p);                                                                   \
  MK_KERNEL(probe_##name, probe_params, threads, 1, name##_body)                                                       \
  MK_DEVICE void name##_body(const probe_params *p)

// Each thread has its own numbered words of input and of output.
MK_DEVICE uint32_t slot(int i) { return (i * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x; }
MK_DEVICE uint32_t get(const probe_params *p, int i) { return p->in[slot(i)]; }
MK_DEVICE void put(const probe_params *p, int i, uint32_t value) { p->out[slot(i)] = value; }
MK_DEVICE void put_float(const probe_params *p, int i, float value) { put(p, i, ptx_float_bits(value)); }

// The block copies the input's first bytes to the start of shared memory, which it returns.
MK_DEVICE uint32_t fill_shared(const probe_params *p, uint32_t bytes) {
  const uint32_t smem = ptx_shared_base();
  for (uint32_t at = 4 * threadIdx.x; at < bytes; at += 4 * blockDim.x) ptx_store_shared(smem + at, p->in[at / 4]);
  ptx_fence_async_proxy();
  ptx_sync_block();
  return smem;
}

MK_DEVICE void dump_shared(const probe_params *p, uint32_t bytes) {
  for (uint32_t at = 4 * threadIdx.x; at < bytes; at += 4 * blockDim.x)
    p->out[(blockIdx.x * bytes + at) / 4] = ptx_load_shared(ptx_shared_base() + at);
}

// The i-th of a few mbarriers at the end of shared memory, ready for the whole cluster.
MK_DEVICE uint32_t make_mbarrier(int i, uint32_t arrivals) {
  const uint32_t barrier = ptx_shared_base() + PROBE_SHARED_BYTES - 8 * (i + 1);
  if (threadIdx.x == 0) {
    ptx_mbarrier_init(barrier, arrivals);
    ptx_mbarrier_init_fence();
  }
  ptx_sync_cluster();
  return barrier;
}
