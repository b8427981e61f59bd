// Tensor-core products of one warp.
#pragma once
#include "../core/kernel.h"

void ptx_mma_m16n8k16_bf16(float d[4], const uint32_t a[4], const uint32_t b[2], EMU_SITE);
void ptx_mma_m16n8k16_f16(float d[4], const uint32_t a[4], const uint32_t b[2], EMU_SITE);
