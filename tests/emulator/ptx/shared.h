// Loads and stores in shared memory, by one thread or, as matrices, by a warp.
#pragma once
#include "../core/kernel.h"

uint32_t ptx_shared_base();

uint32_t ptx_load_shared(uint32_t address, EMU_SITE);
uint32_t ptx_load_shared_u16(uint32_t address, EMU_SITE);
uint2 ptx_load_shared_x2(uint32_t address, EMU_SITE);
uint4 ptx_load_shared_x4(uint32_t address, EMU_SITE);
void ptx_store_shared(uint32_t address, uint32_t x, EMU_SITE);
void ptx_store_shared_x2(uint32_t address, uint2 x, EMU_SITE);
void ptx_store_shared_x4(uint32_t address, uint4 x, EMU_SITE);
uint32_t ptx_atomic_add_shared(uint32_t address, uint32_t value, EMU_SITE);

void ptx_load_matrices(uint32_t x[4], uint32_t address, EMU_SITE);
void ptx_load_matrices_transposed(uint32_t x[4], uint32_t address, EMU_SITE);
void ptx_store_matrices(uint32_t address, const uint32_t x[4], EMU_SITE);
void ptx_store_matrices_transposed(uint32_t address, const uint32_t x[4], EMU_SITE);
