// Atomic sums of 16-bit floats in global memory.
#pragma once
#include "../core/kernel.h"

void ptx_atomic_add_bf16(uint16_t *address, uint16_t value, EMU_SITE);
void ptx_atomic_add_f16(uint16_t *address, uint16_t value, EMU_SITE);
void ptx_atomic_add_bf16_x8(uint4 *address, uint4 values, EMU_SITE);
void ptx_atomic_add_f16_x8(uint4 *address, uint4 values, EMU_SITE);
