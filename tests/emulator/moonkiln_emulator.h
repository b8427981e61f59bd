// Stands in for nvcc's keywords and for every PTX wrapper, so that a generated kernel compiles for the CPU unchanged.
// Every kernel includes this, so it includes no C++ library header.
#pragma once
#include "core/kernel.h"

#define MK_DEVICE static inline
#ifndef MK_COMPILING_MMA
#define MK_COMPILING_MMA 1
#endif
#ifndef MK_COMPILING_WGMMA
#define MK_COMPILING_WGMMA 1
#endif
#ifndef MK_COMPILING_TCGEN05
#define MK_COMPILING_TCGEN05 1
#endif

#define EMU_DEFINE_KERNEL(name, params_type, threads, blocks_per_sm, entry)                                            \
  MK_KERNEL_LINKAGE int name##_find(void **kernel) {                                                                   \
    static emu::Kernel state = {#name, entry, sizeof(params_type), threads, blocks_per_sm};                            \
    *kernel = &state;                                                                                                  \
    return 0;                                                                                                          \
  }
#define MK_KERNEL(name, params_type, threads, blocks_per_sm, body)                                                     \
  static void name##_entry(const void *params) { body(static_cast<const params_type *>(params)); }                     \
  EMU_DEFINE_KERNEL(name, params_type, threads, blocks_per_sm, name##_entry)
#define MK_STAND_IN(name, params_type) EMU_DEFINE_KERNEL(name, params_type, 1, 1, emu::run_stand_in)

#define threadIdx (emu::thread_index())
#define blockIdx (emu::block_index())
#define blockDim (emu::block_size())
#define gridDim (emu::grid_size())

// <math.h> would take longer to compile than a small kernel does.
extern "C" {
float fabsf(float) noexcept;
float floorf(float) noexcept;
float ceilf(float) noexcept;
float rintf(float) noexcept;
float sqrtf(float) noexcept;
float expf(float) noexcept;
float exp2f(float) noexcept;
float logf(float) noexcept;
float log2f(float) noexcept;
float powf(float, float) noexcept;
float tanhf(float) noexcept;
float fminf(float, float) noexcept;
float fmaxf(float, float) noexcept;
float copysignf(float, float) noexcept;
float fmaf(float, float, float) noexcept;
}
#ifndef INFINITY
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#endif

template <class A, class B> static inline auto min(A a, B b) -> decltype(a | b) { return b < a ? b : a; }
template <class A, class B> static inline auto max(A a, B b) -> decltype(a | b) { return a < b ? b : a; }
static inline float min(float a, float b) { return fminf(a, b); }
static inline float max(float a, float b) { return fmaxf(a, b); }

#include "ptx/copy.h"
#include "ptx/global.h"
#include "ptx/grid.h"
#include "ptx/math.h"
#include "ptx/mbarrier.h"
#include "ptx/mma.h"
#include "ptx/registers.h"
#include "ptx/shared.h"
#include "ptx/tcgen05.h"
#include "ptx/tma.h"
#include "ptx/warp.h"
#include "ptx/wgmma.h"
