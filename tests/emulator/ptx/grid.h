// What blocks and grids share: global atomics, clusters, and overlap with the previous launch.
#pragma once
#include "../core/kernel.h"

uint32_t ptx_atomic_add(uint32_t *address, uint32_t value, EMU_SITE);

void ptx_wait_for_previous_grid();
inline void ptx_let_next_grid_start() {}

uint32_t ptx_cluster_rank(EMU_SITE);
void ptx_sync_cluster(EMU_SITE);
uint32_t ptx_cluster_address(uint32_t address, uint32_t rank, EMU_SITE);
