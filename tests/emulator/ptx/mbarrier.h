// Barriers in shared memory that count arrivals and bytes.
#pragma once
#include "../core/kernel.h"

void ptx_mbarrier_init(uint32_t barrier, uint32_t arrivals, EMU_SITE);
void ptx_mbarrier_init_fence(EMU_SITE);
void ptx_mbarrier_arrive(uint32_t barrier, EMU_SITE);
void ptx_mbarrier_arrive_cluster(uint32_t barrier, EMU_SITE);
void ptx_mbarrier_arrive_expecting(uint32_t barrier, uint32_t bytes, EMU_SITE);
void ptx_mbarrier_wait(uint32_t barrier, uint32_t parity, EMU_SITE);
