// Probes of TMA. The arguments are the box's bytes, then its corner.
#include "probe.cuh"

#define L2_NORMAL 0x1000000000000000ull
#define C1 p->arguments[1]
#define C2 C1, p->arguments[2]
#define C3 C2, p->arguments[3]
#define C4 C3, p->arguments[4]
#define C5 C4, p->arguments[5]

// The box starts off a swizzle period, which shows that the pattern follows the address and not the row.
enum { BOX_OFFSET = 384, WINDOW = 8192 };

#define LOAD_PROBE(name, load, prefetch, ...)                                                                          \
  PROBE(name, 128) {                                                                                                   \
    const uint32_t smem = fill_shared(p, WINDOW), barrier = make_mbarrier(0, 1);                                       \
    if (threadIdx.x == 0) {                                                                                            \
      ptx_tma_prefetch_map(&p->map);                                                                                   \
      prefetch(&p->map, __VA_ARGS__);                                                                                  \
      ptx_mbarrier_arrive_expecting(barrier, p->arguments[0]);                                                         \
      load(smem + BOX_OFFSET, barrier, L2_NORMAL, &p->map, __VA_ARGS__);                                               \
    }                                                                                                                  \
    ptx_mbarrier_wait(barrier, 0);                                                                                     \
    dump_shared(p, WINDOW);                                                                                            \
  }
LOAD_PROBE(tma_load_1d, ptx_tma_load_1d, ptx_tma_prefetch_1d, C1)
LOAD_PROBE(tma_load_2d, ptx_tma_load_2d, ptx_tma_prefetch_2d, C2)
LOAD_PROBE(tma_load_3d, ptx_tma_load_3d, ptx_tma_prefetch_3d, C3)
LOAD_PROBE(tma_load_4d, ptx_tma_load_4d, ptx_tma_prefetch_4d, C4)
LOAD_PROBE(tma_load_5d, ptx_tma_load_5d, ptx_tma_prefetch_5d, C5)

#define STORE_PROBE(name, store, ...)                                                                                  \
  PROBE(name, 128) {                                                                                                   \
    const uint32_t smem = fill_shared(p, WINDOW);                                                                      \
    if (threadIdx.x != 0) return;                                                                                      \
    store(smem + BOX_OFFSET, &p->map, __VA_ARGS__);                                                                    \
    ptx_bulk_commit();                                                                                                 \
    ptx_bulk_wait_read_0();                                                                                            \
  }
STORE_PROBE(tma_store_2d, ptx_tma_store_2d, C2)
STORE_PROBE(tma_store_3d, ptx_tma_store_3d, C3)

// Each of two blocks fetches a box for both.
PROBE(tma_multicast, 128) {
  const uint32_t barrier = make_mbarrier(0, 1), rank = ptx_cluster_rank(), bytes = p->arguments[0];
  if (threadIdx.x == 0) {
    ptx_mbarrier_arrive_expecting(barrier, 2 * bytes);
    ptx_tma_multicast_2d(ptx_shared_base() + rank * bytes, barrier, 3, L2_NORMAL, &p->map, 0, 20 * blockIdx.x);
  }
  ptx_mbarrier_wait(barrier, 0);
  dump_shared(p, 2 * bytes);
  ptx_sync_cluster();
}

// The bytes may land before they are expected.
PROBE(bulk_load, 128) {
  const uint32_t smem = fill_shared(p, 1024), barrier = make_mbarrier(0, 1);
  if (threadIdx.x == 0) {
    ptx_bulk_load(smem + 48, barrier, p->in + 1004, 528);
    ptx_mbarrier_arrive_expecting(barrier, 528);
  }
  ptx_mbarrier_wait(barrier, 0);
  dump_shared(p, 1024);
}

// Each of two blocks sends some of its bytes to the other.
PROBE(bulk_send, 128) {
  const uint32_t smem = fill_shared(p, 2048), barrier = make_mbarrier(0, 1), rank = ptx_cluster_rank();
  if (threadIdx.x == 0) {
    ptx_bulk_send(ptx_cluster_address(smem + 1040, rank ^ 1), ptx_cluster_address(barrier, rank ^ 1), smem + 48 * rank,
                  528);
    ptx_mbarrier_arrive_expecting(barrier, 528);
  }
  ptx_mbarrier_wait(barrier, 0);
  dump_shared(p, 2048);
  ptx_sync_cluster();
}

PROBE(bulk_add, 128) {
  const uint32_t smem = ptx_shared_base();
  ptx_store_shared(smem + 4 * threadIdx.x, ptx_float_bits(get(p, 0) % 100));
  ptx_fence_async_proxy();
  ptx_sync_block();
  if (threadIdx.x != 0) return;
  ptx_bulk_add_f32((float *)p->out + 4 * blockIdx.x, smem, 512);
  ptx_bulk_commit();
  ptx_bulk_wait_0();
}

PROBE(bulk_store, 128) {
  const uint32_t smem = fill_shared(p, 1024);
  if (threadIdx.x != 0) return;
  ptx_bulk_store(p->out + 12, smem + 80, 528);
  ptx_bulk_commit();
  ptx_bulk_wait_read_0();
}
