// cp.async: a copy lands only when its thread waits for it, or when an mbarrier that tracks it is awaited.
#pragma once
#include "../core/kernel.h"

void ptx_copy_async(uint32_t address, const void *source, bool present, EMU_SITE);
void ptx_copy_async_word(uint32_t address, const void *source, bool present, EMU_SITE);
void ptx_copy_async_bytes(uint32_t address, const void *source, int bytes, EMU_SITE);
void ptx_copy_commit();
void ptx_mbarrier_arrive_after_copies(uint32_t barrier, EMU_SITE);

namespace emu {
void ptx_copy_wait(int pending, Site site);
}
EMU_EACH_PENDING(EMU_NUMBERED, ptx_copy_wait)
