// The tensor memory accelerator. Loads land when their mbarrier is awaited, stores when their thread waits for them.
#pragma once
#include "../core/kernel.h"

void ptx_fence_async_proxy(EMU_SITE);
void ptx_tma_prefetch_map(const void *map, EMU_SITE);
void ptx_bulk_load(uint32_t address, uint32_t barrier, const void *source, uint32_t bytes, EMU_SITE);
void ptx_bulk_send(uint32_t remote, uint32_t barrier, uint32_t address, uint32_t bytes, EMU_SITE);
void ptx_bulk_store(void *destination, uint32_t address, uint32_t bytes, EMU_SITE);
void ptx_bulk_add_f32(float *destination, uint32_t address, uint32_t bytes, EMU_SITE);
void ptx_bulk_commit(EMU_SITE);

namespace emu {

struct Box {
  const void *map;
  unsigned rank;
  int corner[5];
};

void ptx_tma_load(uint32_t address, uint32_t barrier, const Box &box, Site site);
void ptx_tma_multicast(uint32_t address, uint32_t barrier, uint16_t blocks, const Box &box, Site site);
void ptx_tma_prefetch(const Box &box, Site site);
void ptx_tma_store(uint32_t address, const Box &box, Site site);
void ptx_bulk_wait_read(int pending, Site site);
void ptx_bulk_wait(int pending, Site site);

} // namespace emu

EMU_EACH_PENDING(EMU_NUMBERED, ptx_bulk_wait_read)
EMU_EACH_PENDING(EMU_NUMBERED, ptx_bulk_wait)

#define EMU_LIST(...) __VA_ARGS__
#define EMU_TMA(rank, parameters, ...)                                                                                 \
  inline void ptx_tma_load_##rank##d(uint32_t address, uint32_t barrier, uint64_t, const void *map,                    \
                                     EMU_LIST parameters, EMU_SITE) {                                                  \
    emu::ptx_tma_load(address, barrier, {map, rank, {__VA_ARGS__}}, site);                                             \
  }                                                                                                                    \
  inline void ptx_tma_multicast_##rank##d(uint32_t address, uint32_t barrier, uint16_t blocks, uint64_t,               \
                                          const void *map, EMU_LIST parameters, EMU_SITE) {                            \
    emu::ptx_tma_multicast(address, barrier, blocks, {map, rank, {__VA_ARGS__}}, site);                                \
  }                                                                                                                    \
  inline void ptx_tma_prefetch_##rank##d(const void *map, EMU_LIST parameters, EMU_SITE) {                             \
    emu::ptx_tma_prefetch({map, rank, {__VA_ARGS__}}, site);                                                           \
  }                                                                                                                    \
  inline void ptx_tma_store_##rank##d(uint32_t address, const void *map, EMU_LIST parameters, EMU_SITE) {              \
    emu::ptx_tma_store(address, {map, rank, {__VA_ARGS__}}, site);                                                     \
  }
EMU_TMA(1, (int c0), c0)
EMU_TMA(2, (int c0, int c1), c0, c1)
EMU_TMA(3, (int c0, int c1, int c2), c0, c1, c2)
EMU_TMA(4, (int c0, int c1, int c2, int c3), c0, c1, c2, c3)
EMU_TMA(5, (int c0, int c1, int c2, int c3, int c4), c0, c1, c2, c3, c4)
