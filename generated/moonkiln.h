/* Moonkiln 0.1.0: generated GPU kernels behind a C API. Do not edit; regenerate from manifest.lua.
 * Copyright (c) 2026 the Moonkiln authors. SPDX-License-Identifier: MIT
 *
 * Include this file anywhere, in C99 or C++. In exactly one file, define MOONKILN_IMPLEMENTATION first.
 * Define MOONKILN_STATIC as well to keep the functions private to that file.
 *
 * Compile that file with nvcc, which then compiles the kernels too. For a parallel build, define
 * MOONKILN_SEPARATE_KERNELS there, compile it with any compiler, and compile each kernel with nvcc -x cu.
 * Hopper's kernels need -gencode arch=compute_90a,code=sm_90a, and tcgen05 kernels the same with 100a.
 *
 * To leave kernels out, define MOONKILN_NO_<tag> for every file. The MK_HAS_<tag> macros below list the tags.
 *
 * Each operation has a pair of calls. Planning needs no GPU, and says whether the call is supported:
 *
 *   mk_context *mk;
 *   mk_create(&mk, 0);
 *   mk_attention_desc d = mk_attention_desc_init();
 *   d.q = mk_tensor4(q, MK_BF16, batch, seq, heads, 128);   and likewise k, v and out
 *   d.causal = true;
 *   mk_plan plan = mk_plan_init();
 *   mk_attention_forward_plan(mk_device_of(mk), &d, &plan);
 *   if (mk_attention_forward(mk, &d, workspace, plan.workspace_bytes, stream) != MK_OK) puts(mk_last_error());
 *
 * A launch never allocates device memory, synchronises or reads device data on the host, so graphs can capture it.
 */
#ifndef MOONKILN_INCLUDED
#define MOONKILN_INCLUDED

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The kernels that the MOONKILN_NO_ macros leave in. */
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_tile_table_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_prepare_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_sinks_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_tile_table_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_prepare_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_sinks_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d64_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_decode_combine_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_merge_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d64_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d128_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d128_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d256_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d256_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d512_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d512_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d576_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d576_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_route_choices
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_copy_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_blend_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_lse_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_index_mma_portable
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifdef MOONKILN_VERSION
#error "include a Moonkiln bundle that has no prefix before any that has one"
#endif

#define MOONKILN_VERSION "0.1.0"
#define MOONKILN_VERSION_NUMBER 1000

/* Each is 1 if a kernel with that op, arch, head dim or dtype is in, and otherwise not defined. */
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a)
#define MK_HAS_ATTENTION_BACKWARD 1
#endif
#if defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a)
#define MK_HAS_ATTENTION_DECODE 1
#endif
#if defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a)
#define MK_HAS_ATTENTION_FORWARD 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a)
#define MK_HAS_BF16 1
#endif
#if defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a)
#define MK_HAS_E4M3 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a)
#define MK_HAS_F16 1
#endif
#if defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a)
#define MK_HAS_GROUPED_GEMM 1
#endif
#if defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_128 1
#endif
#if defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_256 1
#endif
#if defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable)
#define MK_HAS_HEAD_DIM_512 1
#endif
#if defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a)
#define MK_HAS_HEAD_DIM_576 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_64 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_thd_copy_mma_portable) || \
    defined(MKI_KEEP_thd_blend_mma_portable) || \
    defined(MKI_KEEP_thd_lse_mma_portable) || \
    defined(MKI_KEEP_thd_index_mma_portable)
#define MK_HAS_PORTABLE 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a)
#define MK_HAS_SM_90A 1
#endif
#if defined(MKI_KEEP_thd_copy_mma_portable) || \
    defined(MKI_KEEP_thd_blend_mma_portable) || \
    defined(MKI_KEEP_thd_lse_mma_portable) || \
    defined(MKI_KEEP_thd_index_mma_portable)
#define MK_HAS_THD 1
#endif

/* Tensors, devices, plans and statuses: what every operation shares. */

#ifndef MK_API
#ifdef MOONKILN_STATIC
#define MK_API static inline
#else
#define MK_API extern
#endif
#endif

#define MK_ABI_VERSION 1
#define MK_MAX_RANK 5
#define MK_MAX_OUTPUTS 6

typedef enum mk_status {
  MK_OK = 0,
  MK_ERROR_INVALID = 1,       /* the call contradicts itself or breaks a rule of the API */
  MK_ERROR_UNSUPPORTED = 2,   /* it makes sense, but no manifest gives a kernel for it */
  MK_ERROR_NOT_IN_BUNDLE = 3, /* regenerate with the manifest line in mk_last_error() */
  MK_ERROR_WORKSPACE = 4,     /* less workspace than the plan asks for */
  MK_ERROR_NO_DRIVER = 5,     /* no usable NVIDIA driver, or no GPU */
  MK_ERROR_CUDA = 6           /* the driver reported an error */
} mk_status;

typedef enum mk_dtype { MK_NONE = 0, MK_F32 = 1, MK_F16 = 2, MK_BF16 = 3, MK_E4M3 = 4, MK_I32 = 5 } mk_dtype;

typedef enum mk_family {
  MK_FAMILY_ANY = 0,
  MK_FAMILY_MMA = 1,    /* mma.sync: every GPU from Ampere on */
  MK_FAMILY_WGMMA = 2,  /* wgmma and TMA: Hopper */
  MK_FAMILY_TCGEN05 = 3 /* tcgen05, tensor memory and TMA: sm_100. These kernels have not run on hardware. */
} mk_family;

/* Device memory and its layout. Strides count elements. A zeroed tensor is absent. */
typedef struct mk_tensor {
  void *data;
  mk_dtype dtype;
  int32_t rank;
  int64_t shape[MK_MAX_RANK];
  int64_t stride[MK_MAX_RANK];
} mk_tensor;

/* All that planning needs to know about a GPU. */
typedef struct mk_device {
  uint32_t size;
  int32_t compute_capability; /* 90 for 9.0 */
  int32_t sm_count;
  int32_t shared_bytes_per_block;
  int32_t shared_bytes_per_sm;
  uint32_t families_left_out; /* bit (1 << family): this program was not compiled to run that family here */
} mk_device;

typedef struct mk_plan {
  uint32_t size;
  int32_t output_count;
  const char *kernel;   /* the main kernel's name */
  const char *left_out; /* a better kernel that the compiler's -gencode flags left out, or NULL */
  size_t workspace_bytes;
  size_t workspace_alignment;
  size_t data_alignment;
  mk_tensor outputs[MK_MAX_OUTPUTS]; /* contiguous, with no data, in the order that the operation documents */
} mk_plan;

typedef struct mk_kernel_info {
  const char *name;
  const char *op;
  const char *role;   /* equal to op for a main kernel; otherwise what the helper kernel does */
  const char *arch;   /* the GPU that its tiles were chosen for */
  const char *traits; /* such as "head_dim=128 dtype=bf16 tile_m=128" */
  mk_family family;
  int32_t threads;
  int32_t shared_bytes;
} mk_kernel_info;

typedef struct mk_context mk_context;

/* A CUstream or cudaStream_t; NULL is the default stream. */
typedef void *mk_stream;

MK_API int32_t mk_abi_version(void);

/* Why this thread's last failed call failed: the field, the value and the rule. */
MK_API const char *mk_last_error(void);
MK_API const char *mk_status_name(mk_status status);

/* Holds the device's primary context until mk_destroy. Any number of threads and streams may share the result. */
MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal);
MK_API void mk_destroy(mk_context *context);
MK_API const mk_device *mk_device_of(const mk_context *context);

/* A typical GPU of this compute capability, for planning where there is none. */
MK_API mk_device mk_device_init(int32_t compute_capability);
MK_API mk_plan mk_plan_init(void);

/* The kernels of this bundle. An index out of range gives NULL. */
MK_API int32_t mk_kernel_count(void);
MK_API const mk_kernel_info *mk_kernel_at(int32_t index);

MK_API size_t mk_dtype_bytes(mk_dtype dtype);
MK_API const char *mk_dtype_name(mk_dtype dtype);

/* Contiguous tensors, outermost axis first. */
MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0);
MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1);
MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2);
MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3);

/* The shape, then a stride for each axis. */
MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1);
MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2);
MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3);

/* Any rank up to MK_MAX_RANK; contiguous if stride is NULL. */
MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride);

/* Attention: out = softmax(scale * q k^T) v, over the keys that each query sees. */

/* B sequences, H query heads, Hk key heads (query head h uses key head h / (H / Hk)), head dims D and Dv.
 * The last stride of q, k, v and out is 1, and the others are multiples of 16 bytes. */
typedef struct mk_attention_desc {
  uint32_t size;
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;   /* [B, Sq, H, D], or packed [Tq, H, D] */
  mk_tensor k;   /* [B, Sk, Hk, D], packed [Tk, Hk, D], or paged [pages, page size, Hk, D] */
  mk_tensor v;   /* like k, with Dv */
  mk_tensor out; /* like q, with Dv */
  mk_tensor lse; /* optional; f32 [B, H, Sq], or packed [H, Tq]: natural log of the softmax's denominator */

  mk_tensor cu_seqlens_q; /* i32 [B + 1], for a packed q: the row at which each sequence starts */
  mk_tensor cu_seqlens_k; /* the same for k and v */
  mk_tensor seqlens_q;    /* optional; i32 [B]: how many of each sequence's rows are in use */
  mk_tensor seqlens_k;    /* the same for k and v */
  mk_tensor page_table;   /* optional; i32 [B, pages per sequence] */
  mk_tensor batch_idx;    /* optional; i32 [B]: the row of a dense k and v, or of page_table, that a sequence uses */

  mk_tensor q_scale; /* optional; f32 [1], [Hk] or [B, Hk]: what the stored e4m3 values are multiplied by */
  mk_tensor k_scale;
  mk_tensor v_scale;

  mk_tensor alibi_slopes; /* optional; f32 [H] or [B, H]: slope * |position - key| is subtracted from each logit */
  mk_tensor mask;         /* optional; [B, H, Sq, Sk], any of them 1: added to the logits; -inf hides a key */
  mk_tensor sinks;        /* optional; f32 [H]: one more logit in every row's sum, with no value */

  float scale;   /* default 1 / sqrt(D); 0 counts only with has_scale */
  float softcap; /* if positive, a logit z becomes softcap * tanh(z / softcap) */

  /* Query i stands at position i + Lk - Lq, or at i with top_left. It sees the keys from position - window_left to
   * position + window_right. A negative bound is no bound, and 0 counts only with its has_ flag. */
  int32_t window_left;
  int32_t window_right;
  bool causal; /* window_right is 0 */
  bool top_left;
  bool has_window_left;
  bool has_window_right;
  bool has_scale;
  bool fast_fp8; /* forward may round the softmax's weights to e4m3 too, which is faster but drifts over many keys */
  bool reserved[2];
} mk_attention_desc;

MK_API mk_attention_desc mk_attention_desc_init(void);

/* Needs no GPU and no data pointers; out and lse may be absent. The plan's outputs are out and lse. */
MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);

MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream);

/* The gradients of attention. */

/* Strides follow the rules of the forward call. Rows that are not in use are neither read nor written. */
typedef struct mk_attention_backward_desc {
  uint32_t size;
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, whose out and lse are taken as given. Its family and kernel do not matter here. */
  const mk_attention_desc *forward;

  mk_tensor dout; /* like out */
  mk_tensor dlse; /* optional; like lse */

  mk_tensor dq;     /* like q */
  mk_tensor dk;     /* like k */
  mk_tensor dv;     /* like v */
  mk_tensor dsinks; /* optional; f32 [H], for a forward call with sinks */

  bool deterministic; /* equal inputs give equal bits */
  bool reserved[7];
} mk_attention_backward_desc;

MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void);

/* Needs no GPU and no data pointers; out, lse and all gradients may be absent. The plan's outputs are dq, dk, dv and,
 * if the forward call has sinks, dsinks. */
MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan);

MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);

/* Attention of a few new tokens over a long cache, and merging results over disjoint keys. */

typedef struct mk_attention_decode_desc {
  uint32_t size;
  int32_t max_seqlen_q; /* for a packed q: no sequence has more tokens; default 16 */
  const mk_attention_desc *attention;

  /* Optional, with split_size: the n splits, each normalised on its own, in place of attention's out and lse. */
  mk_tensor split_out; /* [n, B, Sq, H, Dv], or packed [n, Tq, H, Dv] */
  mk_tensor split_lse; /* f32 [n, B, H, Sq], or packed [n, H, Tq] */

  /* Keys in a split, counted from the first visible one. A sequence then gives the same bits in any batch.
   * With 0, the batch's keys are dealt evenly to the GPU. */
  int32_t split_size;
  bool unmerged; /* write split_out and split_lse */
  bool reserved[3];
} mk_attention_decode_desc;

MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void);

/* The plan's outputs are out and lse or, if unmerged, split_out and split_lse. */
MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc, mk_plan *plan);

MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* As mk_attention_check, and also that no sequence has more than max_seqlen_q tokens. */
MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc, mk_stream stream);

/* lse = log(sum of exp(lses[i])), and out = sum of exp(lses[i] - lse) * outs[i]. */
typedef struct mk_attention_merge_desc {
  uint32_t size;
  int32_t count;         /* of outs and of lses, from 1 to 32 */
  const mk_tensor *outs; /* on the host; each [B, S, H, D] or packed [T, H, D], in f32, bf16 or f16 */
  const mk_tensor *lses; /* on the host; each f32 [B, H, S] or packed [H, T] */
  mk_tensor out;         /* may be one of outs */
  mk_tensor lse;         /* optional; may be one of lses */
  bool stacked;          /* every entry has one more, leading axis, with any number of states along it */
  bool reserved[7];
} mk_attention_merge_desc;

MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void);

/* The plan's outputs are out and lse. */
MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan);

MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);

/* Grouped GEMM for mixture-of-experts layers: y = x w^T, where each run of rows has a matrix of its own. */

/* Which of x, w and y a call writes. In the gradient forms, y holds the gradient of the layer's output. */
typedef enum mk_gemm_form {
  MK_GEMM_FORWARD = 0, /* y = (x w^T + bias) * token_weights */
  MK_GEMM_DX = 1,      /* x = (y w) * token_weights */
  MK_GEMM_DW = 2       /* w = y^T x, over each group's rows; zeros for an empty group */
} mk_gemm_form;

/* M rows, in G consecutive groups. Rows past the last group are neither used nor written.
 * The last stride of x and y is 1, as is one of the last two of w. The tuned path needs rows of whole 16 bytes. */
typedef struct mk_grouped_gemm_desc {
  uint32_t size;
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor x; /* [M, K]; bf16, f16 or e4m3 */
  mk_tensor w; /* [G, N, K], in x's dtype */
  mk_tensor y; /* [M, N], in x's dtype, or bf16 if that is e4m3 */

  /* One of these two; with neither, there is one group of all M rows. */
  mk_tensor sizes;   /* i32 [G]: how many rows each group has */
  mk_tensor offsets; /* i32 [G]: the row at which each group ends */

  mk_tensor x_scale; /* optional; f32, one for each row of x: what the stored e4m3 values are multiplied by */
  mk_tensor w_scale; /* optional; f32 [G, N]: the same for w */

  mk_tensor bias;          /* optional; [G, N], in f32 or y's dtype */
  mk_tensor token_weights; /* optional; f32 [M] */

  /* With these, x or y may have any number of rows. */
  mk_tensor x_rows; /* optional; i32 [M]: row m of the groups is row x_rows[m] of x */
  mk_tensor y_rows; /* optional; the same for y */

  mk_gemm_form form;
  bool add;        /* round each result, then add it atomically to what the output holds */
  bool fast_accum; /* e4m3 sums may stay in the tensor cores, which keep fewer bits than f32 */
  bool reserved[2];
} mk_grouped_gemm_desc;

MK_API mk_grouped_gemm_desc mk_grouped_gemm_desc_init(void);

/* Needs no GPU and no data pointers. The plan has one output, which may be absent if no index array leads into it. */
MK_API mk_status mk_grouped_gemm_plan(const mk_device *device, const mk_grouped_gemm_desc *desc, mk_plan *plan);

MK_API mk_status mk_grouped_gemm(mk_context *context, const mk_grouped_gemm_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream);

/* Sorts the choices of T tokens, each of which picks C experts, into G groups; a group keeps the tokens' order.
 * A choice outside 0 to G - 1 is dropped. Entries past the last group are not written. */
typedef struct mk_route_desc {
  uint32_t size;
  int32_t groups; /* G */

  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* optional; f32 [T, C], contiguous */

  mk_tensor offsets;       /* i32 [G]: the row at which each group ends */
  mk_tensor tokens;        /* optional; i32 [T * C]: each row's token, for x_rows, or for y_rows with add */
  mk_tensor choices;       /* optional; i32 [T * C]: each row's token * C + choice, for y_rows without add */
  mk_tensor token_weights; /* optional; f32 [T * C]: each row's entry of weights */
} mk_route_desc;

MK_API mk_route_desc mk_route_desc_init(void);

/* The plan's outputs, which may be absent here, are offsets, tokens, choices and token_weights. */
MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan);

MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream);

/* Moving and merging the rows of packed sequences, for context parallelism.
 * Over W ranks, a sequence is padded and cut into 2W equal chunks. Rank r holds chunk r, which is its first half, and
 * then chunk 2W - 1 - r, its second half. */

/* T tokens, B sequences, H heads. A tensor of rows is [T, H, D] or, where X is shown, optionally [X, T, H, D].
 * An LSE is f32: packed [H, S >= T] or padded [B, H, S]. A half LSE has at least S / 2 columns; padded, exactly. */
typedef enum mk_thd_op {
  /* These take one rank's own cu_seqlens, and leave alone the rows that follow the last sequence. */
  MK_THD_READ_HALF = 1,               /* out [X, T / 2, H, D] = the half of input [X, T, H, D] that `part` names */
  MK_THD_CORRECT_SECOND_HALF_LSE = 2, /* second halves of lse = logaddexp(themselves, the half LSE input_lse) */
  MK_THD_READ_SECOND_HALF_LSE = 3,    /* the half LSE lse = the second halves of input_lse, and zeros */
  MK_THD_CORRECT_OUT = 4,  /* `part` of out += input * exp(input_lse - lse); the inputs hold only that part */
  MK_THD_CORRECT_GRAD = 5, /* input is added or copied to the halves of out [X, T, H, D] */

  /* These take the cu_seqlens of the whole batch, and ranks. */
  MK_THD_PARTITION = 6,         /* out, i32 [T / W] = the row of the batch for each row of `rank` */
  MK_THD_TO_RANK_ORDER = 7,     /* out = the rows of input [X, T, H, D] that rank 0 holds, then those of rank 1, ... */
  MK_THD_TO_SEQUENCE_ORDER = 8, /* the reverse */
  MK_THD_RING_SPANS = 9,        /* out, i32 [W, 3, 2, B + 1] = for each rank and part, its cu_seqlens and seqlens */

  /* These read only the rows of input [X, T, H, D] that attention uses when given this cu_seqlens and seqlens. */
  MK_THD_COPY_VALID = 10, /* those rows of out = input */
  MK_THD_FOLD = 11,       /* (out, lse) = (prior, prior_lse) merged with (input, input_lse); each LSE is [X, H, T] */
  MK_THD_ACCUMULATE = 12  /* out = prior + input */
} mk_thd_op;

typedef enum mk_thd_part { MK_THD_WHOLE = 0, MK_THD_FIRST_HALF = 1, MK_THD_SECOND_HALF = 2 } mk_thd_part;

typedef enum mk_thd_update { MK_THD_KEEP = 0, MK_THD_ADD = 1, MK_THD_COPY = 2 } mk_thd_update;

/* Whatever the op does not take stays zero. */
typedef struct mk_thd_desc {
  uint32_t size;
  mk_thd_op op;

  mk_tensor out;
  mk_tensor input;
  mk_tensor prior; /* optional; the result of earlier steps, which may be out itself */
  mk_tensor lse;
  mk_tensor input_lse;
  mk_tensor prior_lse; /* comes with prior, and may be lse itself */

  mk_tensor cu_seqlens; /* i32 [B + 1]: the row at which each sequence starts; fold and accumulate can do without */
  mk_tensor seqlens; /* optional; i32 [B]: how many of each sequence's rows are in use, or their running sum [B + 1] */

  int32_t ranks;
  int32_t rank;
  mk_thd_part part;
  mk_thd_update first_half; /* the two differ; if one is MK_THD_KEEP, input holds only the other half */
  mk_thd_update second_half;
  int32_t reserved;
} mk_thd_desc;

MK_API mk_thd_desc mk_thd_desc_init(void);

/* Needs no GPU and no data pointers. The plan's outputs are those of out and lse that the op writes; one that the op
 * does not also read may be absent, except for MK_THD_PARTITION. */
MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan);

MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream);

/* The schedule of ring attention: what a rank computes, sends and receives at each step. Queries stay where they are,
 * and blocks of keys and values go round. These functions need no GPU, and the transport is the caller's. */

#define MK_NO_RANK (-1)

typedef struct mk_ring_desc {
  uint32_t size;
  int32_t ranks; /* and so steps */
  int32_t rank;
  bool causal;
  bool reserved[3];
  mk_tensor spans; /* optional; from MK_THD_RING_SPANS */
} mk_ring_desc;

typedef struct mk_ring_step {
  uint32_t size;

  /* Attend from this part of the rank's own queries to this part of the block that kv_rank owns. */
  int32_t kv_rank;
  mk_thd_part queries;
  mk_thd_part keys;
  bool causal;
  bool reserved[7];

  /* With spans: the fields of mk_attention_desc that select those parts in place, and leave the padding out. */
  mk_tensor cu_seqlens_q;
  mk_tensor cu_seqlens_k;
  mk_tensor seqlens_q;
  mk_tensor seqlens_k;

  /* Meanwhile, pass this block on and receive the next step's. MK_NO_RANK: there is no such transfer. */
  int32_t send_kv_to;
  int32_t receive_kv_from;
  /* Backward: also pass on the sum of dK and dV that the step before made, and receive the one that this step adds to.
   */
  int32_t send_dkv_to;
  int32_t receive_dkv_from;
} mk_ring_step;

MK_API mk_ring_desc mk_ring_desc_init(void);
MK_API mk_ring_step mk_ring_step_init(void);

/* Steps count from 0. The forward ring starts with the rank's own block. */
MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

/* The backward ring starts with the block that the forward one ended with, and ends with the rank's own. */
MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

#ifdef __cplusplus
}
#endif
#endif /* MOONKILN_INCLUDED */

#if defined(MOONKILN_IMPLEMENTATION) && !defined(MOONKILN_INCLUDED_IMPLEMENTATION)
#define MOONKILN_INCLUDED_IMPLEMENTATION

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/params.h"

#ifdef MOONKILN_SEPARATE_KERNELS
#ifdef __cplusplus
extern "C" {
#endif
int mk_attention_backward_d64_bf16_64x128_mma_portable_find(void **kernel);
int mk_tile_table_mma_portable_find(void **kernel);
int mk_backward_prepare_mma_portable_find(void **kernel);
int mk_backward_sinks_mma_portable_find(void **kernel);
int mk_attention_backward_d64_f16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d128_bf16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d128_f16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d256_bf16_32x64_mma_portable_find(void **kernel);
int mk_attention_backward_d256_f16_32x64_mma_portable_find(void **kernel);
int mk_attention_backward_d64_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_tile_table_wgmma_sm90a_find(void **kernel);
int mk_backward_prepare_wgmma_sm90a_find(void **kernel);
int mk_backward_sinks_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d64_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d128_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d128_f16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d256_bf16_64x64_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d256_f16_64x64_wgmma_sm90a_find(void **kernel);
int mk_attention_decode_d64_bf16_mma_portable_find(void **kernel);
int mk_decode_combine_mma_portable_find(void **kernel);
int mk_attention_merge_mma_portable_find(void **kernel);
int mk_attention_decode_d64_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d64_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d128_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d128_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d128_f16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d128_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d256_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d256_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d256_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d512_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d512_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_bf16_mma_sm90a_find(void **kernel);
int mk_attention_forward_d64_bf16_128x128_mma_portable_find(void **kernel);
int mk_attention_forward_d64_f16_128x128_mma_portable_find(void **kernel);
int mk_attention_forward_d128_bf16_128x64_mma_portable_find(void **kernel);
int mk_attention_forward_d128_bf16_paged_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d128_f16_128x64_mma_portable_find(void **kernel);
int mk_attention_forward_d256_bf16_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d256_f16_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d64_bf16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_f16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_128x160_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_192x80_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_128x160_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_192x80_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d256_bf16_128x80_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d256_f16_128x80_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dw_bf16_128x128_mma_portable_find(void **kernel);
int mk_route_choices_find(void **kernel);
int mk_grouped_gemm_dx_bf16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_bf16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_e4m3_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_dw_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_dx_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_64x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_thd_copy_mma_portable_find(void **kernel);
int mk_thd_blend_mma_portable_find(void **kernel);
int mk_thd_lse_mma_portable_find(void **kernel);
int mk_thd_index_mma_portable_find(void **kernel);
#ifdef __cplusplus
}
#endif
#elif defined(__CUDACC__) || defined(MOONKILN_EMULATOR)
#include "kernels/attention_backward_d64_bf16_64x128_mma_portable.cuh"
#include "kernels/tile_table_mma_portable.cuh"
#include "kernels/backward_prepare_mma_portable.cuh"
#include "kernels/backward_sinks_mma_portable.cuh"
#include "kernels/attention_backward_d64_f16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d128_bf16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d128_f16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d256_bf16_32x64_mma_portable.cuh"
#include "kernels/attention_backward_d256_f16_32x64_mma_portable.cuh"
#include "kernels/attention_backward_d64_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/tile_table_wgmma_sm90a.cuh"
#include "kernels/backward_prepare_wgmma_sm90a.cuh"
#include "kernels/backward_sinks_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d64_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d128_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d128_f16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d256_bf16_64x64_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d256_f16_64x64_wgmma_sm90a.cuh"
#include "kernels/attention_decode_d64_bf16_mma_portable.cuh"
#include "kernels/decode_combine_mma_portable.cuh"
#include "kernels/attention_merge_mma_portable.cuh"
#include "kernels/attention_decode_d64_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d64_f16_mma_portable.cuh"
#include "kernels/attention_decode_d128_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d128_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d128_f16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d128_f16_mma_portable.cuh"
#include "kernels/attention_decode_d256_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d256_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d256_f16_mma_portable.cuh"
#include "kernels/attention_decode_d512_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d512_f16_mma_portable.cuh"
#include "kernels/attention_decode_d576_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d576_f16_mma_portable.cuh"
#include "kernels/attention_decode_d576_bf16_mma_sm90a.cuh"
#include "kernels/attention_forward_d64_bf16_128x128_mma_portable.cuh"
#include "kernels/attention_forward_d64_f16_128x128_mma_portable.cuh"
#include "kernels/attention_forward_d128_bf16_128x64_mma_portable.cuh"
#include "kernels/attention_forward_d128_bf16_paged_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d128_f16_128x64_mma_portable.cuh"
#include "kernels/attention_forward_d256_bf16_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d256_f16_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d64_bf16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_f16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_128x160_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_192x80_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_paged_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_128x160_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_192x80_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d256_bf16_128x80_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d256_f16_128x80_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dw_bf16_128x128_mma_portable.cuh"
#include "kernels/route_choices.cuh"
#include "kernels/grouped_gemm_dx_bf16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_bf16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_e4m3_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_dw_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_dx_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_dw_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dx_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_64x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_fast_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dw_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dx_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/thd_copy_mma_portable.cuh"
#include "kernels/thd_blend_mma_portable.cuh"
#include "kernels/thd_lse_mma_portable.cuh"
#include "kernels/thd_index_mma_portable.cuh"
#else
#error "compile this file with nvcc, or define MOONKILN_SEPARATE_KERNELS, or generate the bundle with --embed"
#endif

#define MKI_COUNT_BEFORE_PRUNING 80

/* Failing with a reason, and reading structs that grow between releases. */

#ifdef _MSC_VER
static __declspec(thread) char mki_error[512];
#else
static __thread char mki_error[512];
#endif

/* Both record a printf-style reason; MKI_FAIL then evaluates to `status`. */
#define MKI_EXPLAIN(...) ((void)snprintf(mki_error, sizeof mki_error, __VA_ARGS__))
#define MKI_FAIL(status, ...) (MKI_EXPLAIN(__VA_ARGS__), (status))

#define MKI_TRY(call)                                                                                                  \
  do {                                                                                                                 \
    const mk_status mki_status = (call);                                                                               \
    if (mki_status != MK_OK) return mki_status;                                                                        \
  } while (0)

#define MKI_REQUIRE(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_INVALID, __VA_ARGS__))
#define MKI_SUPPORT(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_UNSUPPORTED, __VA_ARGS__))

MK_API int32_t mk_abi_version(void) { return MK_ABI_VERSION; }

MK_API const char *mk_last_error(void) { return mki_error; }

MK_API const char *mk_status_name(mk_status status) {
  static const char *const names[] = {
      "ok", "invalid", "unsupported", "not in this bundle", "workspace too small", "no driver", "CUDA error"};
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

static inline mk_status mki_read_size(const char *name, const void *sized, uint32_t *size) {
  MKI_REQUIRE(sized, "%s is NULL", name);
  memcpy(size, sized, sizeof *size);
  MKI_REQUIRE(*size >= 8 && *size <= 65536, "%s.size is %u; start from its _init function, or set size to its sizeof",
              name, (unsigned)*size);
  return MK_OK;
}

/* Copies a caller's struct, whose first field is its size. Fields that an older caller lacks become zero. */
static inline mk_status mki_import(const char *name, const void *theirs, void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  for (size_t i = our_size; i < size; i++)
    MKI_SUPPORT(!((const char *)theirs)[i], "%s sets a field at byte %zu, which this older bundle does not know", name,
                i);
  memset(ours, 0, our_size);
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return MK_OK;
}

/* Fills as much of a caller's struct as its size, which stays, allows. */
static inline mk_status mki_export(const char *name, void *theirs, const void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  memcpy(theirs, &size, sizeof size);
  return MK_OK;
}

/* Making tensors, and the checks that every operation puts them through. */

#define MKI_DATA_ALIGNMENT 16
#define MKI_MAX_STRIDE_BYTES ((int64_t)1 << 40)

/* Sets of dtypes. */
#define MKI_DTYPE(dtype) (1u << (dtype))
#define MKI_HALVES (MKI_DTYPE(MK_F16) | MKI_DTYPE(MK_BF16))
#define MKI_FLOATS (MKI_HALVES | MKI_DTYPE(MK_F32))

static inline int64_t mki_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t mki_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t mki_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t mki_round_up(int64_t a, int64_t b) { return mki_ceil_div(a, b) * b; }

static inline mk_divisor mki_divisor(int64_t d) {
  mk_divisor divisor = {0, 0};
  while (((int64_t)1 << divisor.shift) < d) divisor.shift++;
  divisor.reciprocal = (uint32_t)(((int64_t)1 << (31 + divisor.shift)) / d + 1);
  return divisor;
}

MK_API size_t mk_dtype_bytes(mk_dtype dtype) {
  static const size_t bytes[] = {0, 4, 2, 2, 1, 4};
  return (size_t)dtype <= MK_I32 ? bytes[dtype] : 0;
}

MK_API const char *mk_dtype_name(mk_dtype dtype) {
  static const char *const names[] = {"absent", "f32", "f16", "bf16", "e4m3", "i32"};
  return (size_t)dtype <= MK_I32 ? names[dtype] : "unknown";
}

MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride) {
  mk_tensor tensor;
  uint64_t elements = 1;
  memset(&tensor, 0, sizeof tensor);
  memcpy(&tensor.data, &data, sizeof data); /* one type serves inputs and outputs */
  tensor.dtype = dtype;
  tensor.rank = rank;
  for (int32_t axis = (int32_t)mki_min(rank, MK_MAX_RANK) - 1; shape && axis >= 0; axis--) {
    tensor.shape[axis] = shape[axis];
    tensor.stride[axis] = stride ? stride[axis] : (int64_t)elements;
    elements *= (uint64_t)mki_max(shape[axis], 1);
  }
  return tensor;
}

MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0) {
  return mk_tensor_of(data, dtype, 1, &n0, NULL);
}

MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1) {
  const int64_t shape[] = {n0, n1};
  return mk_tensor_of(data, dtype, 2, shape, NULL);
}

MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2) {
  const int64_t shape[] = {n0, n1, n2};
  return mk_tensor_of(data, dtype, 3, shape, NULL);
}

MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
  const int64_t shape[] = {n0, n1, n2, n3};
  return mk_tensor_of(data, dtype, 4, shape, NULL);
}

MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1) {
  const int64_t shape[] = {n0, n1}, stride[] = {s0, s1};
  return mk_tensor_of(data, dtype, 2, shape, stride);
}

MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2) {
  const int64_t shape[] = {n0, n1, n2}, stride[] = {s0, s1, s2};
  return mk_tensor_of(data, dtype, 3, shape, stride);
}

MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3) {
  const int64_t shape[] = {n0, n1, n2, n3}, stride[] = {s0, s1, s2, s3};
  return mk_tensor_of(data, dtype, 4, shape, stride);
}

static inline bool mki_present(const mk_tensor *tensor) { return tensor->dtype != MK_NONE; }

static inline bool mki_is_empty(const mk_tensor *tensor) {
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] == 0) return true;
  return false;
}

/* In bytes. Nothing steps along an axis of one entry, so its stride counts as 0 whatever it says. */
static inline int64_t mki_stride(const mk_tensor *tensor, int32_t axis) {
  return tensor->shape[axis] > 1 ? tensor->stride[axis] * (int64_t)mk_dtype_bytes(tensor->dtype) : 0;
}

/* [batch, rows, heads, dim] or [rows, heads, dim]. */
static inline mk_view mki_view_of(const mk_tensor *tensor) {
  mk_view view = {NULL, 0, 0, 0};
  if (!mki_present(tensor)) return view;
  view.data = (char *)tensor->data;
  view.batch_stride = tensor->rank == 4 ? mki_stride(tensor, 0) : 0;
  view.row_stride = mki_stride(tensor, tensor->rank - 3);
  view.head_stride = mki_stride(tensor, tensor->rank - 2);
  return view;
}

static inline mk_status mki_refuse_dtype(const char *name, mk_dtype dtype, uint32_t dtypes) {
  char legal[64] = "";
  size_t used = 0;
  for (int32_t each = MK_F32; each <= MK_I32; each++)
    if (dtypes & MKI_DTYPE(each))
      used += (size_t)snprintf(legal + used, sizeof legal - used, "%s%s", used ? " or " : "",
                               mk_dtype_name((mk_dtype)each));
  return MKI_FAIL(MK_ERROR_INVALID, "%s.dtype is %s; it must be %s", name, mk_dtype_name(dtype), legal);
}

/* The tensor is present, with one of these dtypes, a rank in this range, and sizes and strides that make sense. */
static inline mk_status mki_check_tensor(const char *name, const mk_tensor *tensor, uint32_t dtypes, int32_t min_rank,
                                         int32_t max_rank) {
  if ((size_t)tensor->dtype > MK_I32 || !(dtypes & MKI_DTYPE(tensor->dtype)))
    return mki_refuse_dtype(name, tensor->dtype, dtypes);
  MKI_REQUIRE(min_rank < max_rank || tensor->rank == min_rank, "%s.rank is %d; it must be %d", name, tensor->rank,
              min_rank);
  MKI_REQUIRE(tensor->rank >= min_rank && tensor->rank <= max_rank, "%s.rank is %d; it must be from %d to %d", name,
              tensor->rank, min_rank, max_rank);
  const int64_t stride_limit = MKI_MAX_STRIDE_BYTES / (int64_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    const long long size = tensor->shape[axis], stride = tensor->stride[axis];
    MKI_REQUIRE(size >= 0, "%s.shape[%d] is %lld; it must not be negative", name, axis, size);
    MKI_SUPPORT(size <= INT32_MAX, "%s.shape[%d] is %lld; it must be under 2^31", name, axis, size);
    MKI_SUPPORT(size <= 1 || (stride >= 0 && stride < stride_limit),
                "%s.stride[%d] is %lld; it must be from 0 to under 2^40 bytes", name, axis, stride);
  }
  return MK_OK;
}

/* A tensor with data or a shape but no dtype is a mistake, not an absence. */
static inline mk_status mki_check_optional(const char *name, const mk_tensor *tensor, uint32_t dtypes, int32_t min_rank,
                                           int32_t max_rank) {
  if (!mki_present(tensor) && !tensor->data && !tensor->rank) return MK_OK;
  return mki_check_tensor(name, tensor, dtypes, min_rank, max_rank);
}

static inline mk_status mki_check_size(const char *name, const mk_tensor *tensor, int32_t axis, int64_t expected,
                                       const char *meaning) {
  MKI_REQUIRE(tensor->shape[axis] == expected, "%s.shape[%d] is %lld; it must be %lld, %s", name, axis,
              (long long)tensor->shape[axis], (long long)expected, meaning);
  return MK_OK;
}

static inline mk_status mki_check_unit_stride(const char *name, const mk_tensor *tensor) {
  const int32_t last = tensor->rank - 1;
  MKI_SUPPORT(!mki_present(tensor) || tensor->shape[last] <= 1 || tensor->stride[last] == 1,
              "%s.stride[%d] is %lld; the last stride must be 1", name, last, (long long)tensor->stride[last]);
  return MK_OK;
}

/* Every row is contiguous and starts on a 16-byte boundary. */
static inline mk_status mki_check_rows(const char *name, const mk_tensor *tensor) {
  MKI_TRY(mki_check_unit_stride(name, tensor));
  for (int32_t axis = 0; axis < tensor->rank - 1; axis++)
    MKI_SUPPORT(mki_stride(tensor, axis) % MKI_DATA_ALIGNMENT == 0,
                "%s.stride[%d] is %lld; it must be a multiple of 16 bytes", name, axis,
                (long long)tensor->stride[axis]);
  return MK_OK;
}

/* No two elements of an output share an address: each axis steps over the whole of every finer one. */
static inline mk_status mki_check_writable(const char *name, const mk_tensor *tensor) {
  if (mki_is_empty(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    double extent = 0;
    for (int32_t other = 0; other < tensor->rank; other++)
      if (other != axis && tensor->stride[other] <= tensor->stride[axis])
        extent += (double)tensor->stride[other] * (double)(tensor->shape[other] - 1);
    MKI_REQUIRE(tensor->shape[axis] == 1 || (double)tensor->stride[axis] > extent,
                "%s.stride[%d] is %lld, so elements of this output overlap", name, axis,
                (long long)tensor->stride[axis]);
  }
  return MK_OK;
}

/* If present, the tensor has the dtype and shape of `expected`. */
static inline mk_status mki_check_like(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(expected->dtype), expected->rank, expected->rank));
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, expected->shape[axis], "to match the inputs"));
  return MK_OK;
}

/* For a launch. An alignment of 0 means that of one element. Absent and empty tensors need no data. */
static inline mk_status mki_check_data(const char *name, const mk_tensor *tensor, size_t alignment) {
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  if (!alignment) alignment = mk_dtype_bytes(tensor->dtype);
  MKI_REQUIRE(tensor->data, "%s.data is NULL", name);
  MKI_REQUIRE(((uintptr_t)tensor->data & (alignment - 1)) == 0, "%s.data is %p; it must be aligned to %zu bytes", name,
              tensor->data, alignment);
  return MK_OK;
}

/* The dispatch table, and choosing a kernel from it. Nothing here needs a GPU. */

#define MKI_WORKSPACE_ALIGNMENT 256
#define MKI_IMAGE_PIECE 4000 /* bytes in one string literal of an embedded image; C99 promises only 4095 */
#define MKI_NO_FIT (-1.0)

typedef struct mki_row {
  mk_kernel_info info;
  const char *symbol;
  int32_t compute_capability; /* of info.arch; 0 for the portable tiles */
  int32_t blocks_per_sm;
  const void *traits;                       /* the struct mki_<role>_traits, if there is one */
  int (*find)(void **kernel);               /* in the source form */
  const char (*image)[MKI_IMAGE_PIECE + 1]; /* in the embedded form */
  size_t image_bytes;
  bool tuned_only; /* it is here because it won on some tuned shape, and serves no others */
} mki_row;

/* The generator defines this and mk_kernel_count. */
static const mki_row *mki_rows(void);

#ifndef MKI_COUNT_BEFORE_PRUNING
#define MKI_COUNT_BEFORE_PRUNING 0
#endif

MK_API const mk_kernel_info *mk_kernel_at(int32_t index) {
  return index >= 0 && index < mk_kernel_count() ? &mki_rows()[index].info : NULL;
}

MK_API mk_device mk_device_init(int32_t compute_capability) {
  const int32_t major = compute_capability / 10;
  const bool large = compute_capability == 80 || compute_capability == 87;
  const int32_t shared_kb = major == 9 || major == 10 ? 227 : large ? 163 : 99;
  mk_device device;
  memset(&device, 0, sizeof device);
  device.size = sizeof device;
  device.compute_capability = compute_capability;
  device.sm_count = major == 9 ? 132 : major == 10 ? 148 : 108;
  device.shared_bytes_per_block = shared_kb * 1024;
  device.shared_bytes_per_sm = (shared_kb + 1) * 1024;
  return device;
}

MK_API mk_plan mk_plan_init(void) {
  mk_plan plan;
  memset(&plan, 0, sizeof plan);
  plan.size = sizeof plan;
  plan.workspace_alignment = MKI_WORKSPACE_ALIGNMENT;
  plan.data_alignment = MKI_DATA_ALIGNMENT;
  return plan;
}

static inline mk_status mki_import_device(const mk_device *theirs, mk_device *device) {
  MKI_TRY(mki_import("device", theirs, device, sizeof *device));
  MKI_REQUIRE(device->sm_count > 0, "device.sm_count is %d; it must be positive", device->sm_count);
  MKI_SUPPORT(device->compute_capability >= 80, "device.compute_capability is %d; it must be 80 (Ampere) or more",
              device->compute_capability);
  return MK_OK;
}

/* Reserves the next part of the workspace, and returns its offset. */
static inline size_t mki_reserve(mk_plan *plan, int64_t bytes) {
  const size_t offset = plan->workspace_bytes;
  plan->workspace_bytes += (size_t)mki_round_up(bytes, MKI_WORKSPACE_ALIGNMENT);
  return offset;
}

static inline mk_status mki_check_workspace(const mk_plan *plan, const void *workspace, size_t bytes) {
  if (plan->workspace_bytes == 0) return MK_OK;
  if (!workspace || bytes < plan->workspace_bytes)
    return MKI_FAIL(MK_ERROR_WORKSPACE, "the workspace has %zu bytes; the plan asks for %zu", workspace ? bytes : 0,
                    plan->workspace_bytes);
  MKI_REQUIRE((uintptr_t)workspace % MKI_WORKSPACE_ALIGNMENT == 0, "workspace is %p; it must be aligned to %d bytes",
              workspace, MKI_WORKSPACE_ALIGNMENT);
  return MK_OK;
}

/* What an operation asks of the table. */
typedef struct mki_request {
  const char *op;
  const char *role;
  mk_family family;   /* from the descriptor */
  const char *kernel; /* from the descriptor */
  const void *call;   /* passed to the two functions */
  /* The time that a row's kernel would take, in any one unit, or MKI_NO_FIT. */
  double (*cost)(const mki_row *row, const mk_device *device, const void *call);
  /* Writes the manifest parameters of a kernel that would fit. */
  void (*describe)(const void *call, char *text, size_t size);
} mki_request;

typedef struct mki_family_facts {
  const char *name;
  int32_t compute_capability; /* the only one that has these instructions, or 0 */
  const char *flags;          /* with which nvcc compiles them */
} mki_family_facts;

static inline const mki_family_facts *mki_facts_of(mk_family family) {
  static const mki_family_facts facts[] = {{"any", 0, ""},
                                           {"mma", 0, "-gencode flags that cover this GPU"},
                                           {"wgmma", 90, "-gencode arch=compute_90a,code=sm_90a"},
                                           {"tcgen05", 100, "-gencode arch=compute_100a,code=sm_100a"}};
  return &facts[family];
}

static inline bool mki_family_runs(mk_family family, const mk_device *device) {
  const int32_t needed = mki_facts_of(family)->compute_capability;
  return needed ? device->compute_capability == needed : device->compute_capability >= 80;
}

/* No tcgen05 kernel has been timed. A bundle holds one only if its manifest asked, so one that fits wins. */
#define MKI_ASKED_FOR_FACTOR 1e-6

/* Tiles chosen for this GPU come first, then the portable ones, then those of other GPUs. */
static inline double mki_arch_penalty(const mki_row *row, const mk_device *device) {
  if (row->info.family == MK_FAMILY_TCGEN05) return MKI_ASKED_FOR_FACTOR;
  return row->compute_capability == device->compute_capability ? 1 : row->compute_capability == 0 ? 1.3 : 1.4;
}

/* A tuned shape speaks for the calls whose sizes differ from its own by less than this factor, all multiplied. */
#define MKI_TUNED_REACH 1.5

typedef struct mki_nearest {
  const char *kernel;
  double distance;
} mki_nearest;

static inline double mki_ratio(int64_t a, int64_t b) {
  return (double)mki_max(a, b) / (double)mki_max(mki_min(a, b), 1);
}

static inline void mki_consider(mki_nearest *nearest, double distance, const char *kernel) {
  if (distance >= nearest->distance) return;
  nearest->kernel = kernel;
  nearest->distance = distance;
}

/* The kernel that won on the nearest tuned shape, or NULL. A winner replaces only the kernel that it was timed against.
 */
#ifdef MKI_IS_TUNED
static const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned);
#else
static inline const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned) {
  (void)device, (void)request, (void)untuned;
  return NULL;
}
#endif

typedef enum mki_verdict {
  MKI_TUNED,
  MKI_FITS,
  MKI_OTHER_INSTRUCTIONS,
  MKI_TOO_MUCH_SHARED,
  MKI_NOT_ASKED_FOR,
  MKI_OTHER_CALLS,
  MKI_TUNED_FOR_OTHERS
} mki_verdict;

/* `moonkiln explain` defines this, to see each verdict. */
#ifndef MKI_OBSERVE
#define MKI_OBSERVE(row, verdict, cost) (void)0
#endif

static inline mki_verdict mki_judge(const mki_row *row, const mk_device *device, const mki_request *request,
                                    const char *tuned, double *cost) {
  if (!mki_family_runs(row->info.family, device)) return MKI_OTHER_INSTRUCTIONS;
  if (row->info.shared_bytes > device->shared_bytes_per_block) return MKI_TOO_MUCH_SHARED;
  if (request->family != MK_FAMILY_ANY && request->family != row->info.family) return MKI_NOT_ASKED_FOR;
  if (request->kernel && strcmp(request->kernel, row->info.name) != 0) return MKI_NOT_ASKED_FOR;
  *cost = request->cost(row, device, request->call) * mki_arch_penalty(row, device);
  if (*cost < 0) return MKI_OTHER_CALLS;
  if (tuned && strcmp(tuned, row->info.name) == 0) {
    *cost = 0;
    return MKI_TUNED;
  }
  return row->tuned_only && !request->kernel ? MKI_TUNED_FOR_OTHERS : MKI_FITS;
}

static inline const char *mki_arch_name(const mk_device *device) {
  switch (device->compute_capability) {
  case 80:
    return "sm_80";
  case 90:
    return "sm_90a";
  default:
    return "portable";
  }
}

static inline void mki_explain_refusal(const mk_device *device, const mki_request *request, const mki_row *left_out) {
  const bool tcgen05 = request->family == MK_FAMILY_TCGEN05;
  char parameters[256];
  request->describe(request->call, parameters, sizeof parameters);
  if (left_out)
    MKI_EXPLAIN("%s would fit, but was left out of this program; compile it with %s", left_out->info.name,
                mki_facts_of(left_out->info.family)->flags);
  else if (request->kernel)
    MKI_EXPLAIN("kernel is \"%.200s\"; no %s kernel of that name fits this call on sm_%d", request->kernel, request->op,
                device->compute_capability);
  else
    MKI_EXPLAIN("no kernel in this bundle fits on sm_%d; add to the manifest: { op = \"%s\", %s, arch = \"%s\"%s }%s",
                device->compute_capability, request->op, parameters, tcgen05 ? "sm_100a" : mki_arch_name(device),
                tcgen05                            ? ", family = \"tcgen05\""
                : request->family == MK_FAMILY_MMA ? ", family = \"mma\""
                                                   : "",
                mk_kernel_count() < MKI_COUNT_BEFORE_PRUNING ? ", unless a MOONKILN_NO_ macro left it out" : "");
}

/* The cheapest row of those compiled in, and of those left out. */
typedef struct mki_ranking {
  const mki_row *best[2];
  double cost[2];
} mki_ranking;

static inline mki_ranking mki_rank(const mk_device *device, const mki_request *request, const char *tuned) {
  mki_ranking ranking = {{NULL, NULL}, {0, 0}};
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (strcmp(row->info.role, request->role) != 0) continue;
    double cost = MKI_NO_FIT;
    const mki_verdict verdict = mki_judge(row, device, request, tuned, &cost);
    MKI_OBSERVE(row, verdict, cost);
    const uint32_t left_out = (device->families_left_out >> row->info.family) & 1;
    if (verdict > MKI_FITS || (ranking.best[left_out] && cost >= ranking.cost[left_out])) continue;
    ranking.best[left_out] = row;
    ranking.cost[left_out] = cost;
  }
  return ranking;
}

/* Picks the cheapest row that this program can run, and names it in the plan. */
static inline mk_status mki_select(const mk_device *device, const mki_request *request, mk_plan *plan,
                                   const mki_row **chosen) {
  MKI_REQUIRE((size_t)request->family <= MK_FAMILY_TCGEN05, "family is %d, which is no mk_family",
              (int)request->family);
  const mki_family_facts *family = mki_facts_of(request->family);
  MKI_SUPPORT(mki_family_runs(request->family, device), "family is %s, which needs sm_%d; this device is sm_%d",
              family->name, family->compute_capability, device->compute_capability);
  mki_ranking ranking = mki_rank(device, request, NULL);
  const char *tuned = ranking.best[0] ? mki_tuned_kernel(device, request, ranking.best[0]->info.name) : NULL;
  if (tuned) ranking = mki_rank(device, request, tuned);
  if (!ranking.best[0]) {
    mki_explain_refusal(device, request, ranking.best[1]);
    return MK_ERROR_NOT_IN_BUNDLE;
  }
  *chosen = ranking.best[0];
  plan->kernel = ranking.best[0]->info.name;
  plan->left_out = ranking.best[1] && ranking.cost[1] < ranking.cost[0] ? ranking.best[1]->info.name : NULL;
  return MK_OK;
}

/* The helper kernel that was generated along with `main`. If given, `matches` tells helpers of one role apart. */
static inline const mki_row *mki_helper(const mki_row *main_row, const char *role,
                                        bool (*matches)(const mki_row *helper, const mki_row *main_row)) {
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family == main_row->info.family && row->compute_capability == main_row->compute_capability &&
        strcmp(row->info.role, role) == 0 && (!matches || matches(row, main_row)))
      return row;
  }
  return NULL;
}

/* The CUDA driver, opened at run time and declared here so that no CUDA header is needed. */

#ifdef _WIN32
#include <windows.h> /* for LoadLibraryExA */

static inline void *mki_open_library(void) { return LoadLibraryExA("nvcuda.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32); }
static inline const char *mki_library_error(void) { return "nvcuda.dll cannot be loaded"; }

static inline void *mki_library_symbol(void *library, const char *name) {
  return (void *)(uintptr_t)GetProcAddress((HMODULE)library, name);
}
#else
#include <dlfcn.h> /* for dlopen */

static inline void *mki_open_library(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }
static inline const char *mki_library_error(void) { return dlerror(); }
static inline void *mki_library_symbol(void *library, const char *name) { return dlsym(library, name); }
#endif

enum {
  MKI_CU_NO_DEVICE = 100,
  MKI_CU_STUB_LIBRARY = 34,
  MKI_CU_SM_COUNT = 16,
  MKI_CU_MAJOR = 75,
  MKI_CU_MINOR = 76,
  MKI_CU_SHARED_PER_SM = 81,
  MKI_CU_SHARED_PER_BLOCK = 97,
  MKI_CU_KERNEL_MAX_THREADS = 0,
  MKI_CU_KERNEL_PTX_VERSION = 5,
  MKI_CU_KERNEL_MAX_SHARED = 8,
  MKI_CU_LAUNCH_CLUSTER = 4,
  MKI_CU_LAUNCH_OVERLAP = 6
};

typedef struct mki_cu_launch_attribute {
  uint32_t id, padding, value[16];
} mki_cu_launch_attribute;

typedef struct mki_cu_launch {
  uint32_t grid[3], block[3], shared_bytes;
  mk_stream stream;
  mki_cu_launch_attribute *attributes;
  uint32_t attribute_count;
} mki_cu_launch;

/* X(name, parameters); each returns a CUresult. */
#define MKI_DRIVER_CALLS(X)                                                                                            \
  X(Init, (unsigned))                                                                                                  \
  X(GetErrorString, (int, const char **))                                                                              \
  X(DeviceGetCount, (int *))                                                                                           \
  X(DeviceGet, (int *, int))                                                                                           \
  X(DeviceGetAttribute, (int *, int, int))                                                                             \
  X(DevicePrimaryCtxRetain, (void **, int))                                                                            \
  X(DevicePrimaryCtxRelease_v2, (int))                                                                                 \
  X(CtxGetCurrent, (void **))                                                                                          \
  X(CtxPushCurrent_v2, (void *))                                                                                       \
  X(CtxPopCurrent_v2, (void **))                                                                                       \
  X(LibraryLoadData, (void **, const void *, void *, void **, unsigned, void *, void **, unsigned))                    \
  X(LibraryUnload, (void *))                                                                                           \
  X(LibraryGetKernel, (void **, void *, const char *))                                                                 \
  X(KernelGetAttribute, (int *, int, void *, int))                                                                     \
  X(KernelSetAttribute, (int, int, void *, int))                                                                       \
  X(LaunchKernelEx, (const mki_cu_launch *, void *, void **, void **))                                                 \
  X(TensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,        \
                           const uint32_t *, int, int, int, int))                                                      \
  X(MemsetD32Async, (uint64_t, unsigned, size_t, mk_stream))                                                           \
  X(MemcpyDtoHAsync_v2, (void *, uint64_t, size_t, mk_stream))                                                         \
  X(StreamSynchronize, (mk_stream))

typedef struct mki_driver {
  void *library;
#define MKI_DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  MKI_DRIVER_CALLS(MKI_DECLARE)
#undef MKI_DECLARE
} mki_driver;

static inline mk_status mki_cuda_status(const mki_driver *driver, const char *call, int result) {
  const char *text = NULL;
  if (result == 0) return MK_OK;
  driver->GetErrorString(result, &text);
  return MKI_FAIL(result == MKI_CU_NO_DEVICE || result == MKI_CU_STUB_LIBRARY ? MK_ERROR_NO_DRIVER : MK_ERROR_CUDA,
                  "%s failed with CUDA error %d: %s", call, result, text ? text : "unknown error");
}

/* Calls cu<name>, and evaluates to an mk_status. */
#define MKI_CUDA(driver, name, ...) mki_cuda_status((driver), "cu" #name, (driver)->name(__VA_ARGS__))

static inline mk_status mki_find_symbol(void *library, const char *name, void *function_pointer) {
  void *symbol = mki_library_symbol(library, name);
  if (!symbol)
    return MKI_FAIL(MK_ERROR_NO_DRIVER, "the NVIDIA driver has no %s; it must support CUDA 12 or later", name);
  memcpy(function_pointer, (const void *)&symbol, sizeof symbol); /* ISO C has no cast for this */
  return MK_OK;
}

/* The library is never closed: the driver's own threads outlive any one context. */
static inline mk_status mki_open_driver(mki_driver *driver) {
  driver->library = mki_open_library();
  if (!driver->library) return MKI_FAIL(MK_ERROR_NO_DRIVER, "no NVIDIA driver: %s", mki_library_error());
#define MKI_FIND(name, parameters) MKI_TRY(mki_find_symbol(driver->library, "cu" #name, (void *)&driver->name));
  MKI_DRIVER_CALLS(MKI_FIND)
#undef MKI_FIND
  return MKI_CUDA(driver, Init, 0) == MK_OK ? MK_OK : MK_ERROR_NO_DRIVER;
}

/* A context: one GPU, and the kernels loaded on it so far. */

typedef struct mki_loaded {
  void *library; /* in the embedded form */
  void *kernel;
  bool can_overlap; /* compiled with the instructions that let it start during the previous launch */
} mki_loaded;

struct mk_context {
  mki_driver driver;
  int cuda_device;
  void *cuda_context;
  mk_device device;
  mki_loaded **loaded; /* by row; each is set once, atomically */
};

/* Makes the context's GPU current, unless it is already. mki_leave undoes that. */
static inline mk_status mki_enter(const mk_context *context, bool *pushed) {
  void *current = NULL;
  MKI_TRY(MKI_CUDA(&context->driver, CtxGetCurrent, &current));
  *pushed = current != context->cuda_context;
  return *pushed ? MKI_CUDA(&context->driver, CtxPushCurrent_v2, context->cuda_context) : MK_OK;
}

static inline mk_status mki_leave(const mk_context *context, bool pushed, mk_status status) {
  void *popped = NULL;
  if (pushed) context->driver.CtxPopCurrent_v2(&popped);
  return status;
}

static inline mk_status mki_load_image(const mki_driver *driver, const mki_row *row, mki_loaded *loaded) {
  char *image = (char *)malloc(row->image_bytes);
  if (!image) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for the image of %s", row->info.name);
  for (size_t done = 0; done < row->image_bytes; done += MKI_IMAGE_PIECE)
    memcpy(image + done, row->image[done / MKI_IMAGE_PIECE],
           (size_t)mki_min(MKI_IMAGE_PIECE, (int64_t)(row->image_bytes - done)));
  const mk_status status = MKI_CUDA(driver, LibraryLoadData, &loaded->library, image, NULL, NULL, 0, NULL, NULL, 0);
  free(image);
  return status == MK_OK ? MKI_CUDA(driver, LibraryGetKernel, &loaded->kernel, loaded->library, row->symbol) : status;
}

/* Where the compiler's flags left a kernel out, there is either no code for this GPU or a stand-in for one thread. */
static inline bool mki_find_compiled(const mk_context *context, const mki_row *row, void **kernel) {
  int threads = 0;
  return row->find(kernel) == 0 &&
         context->driver.KernelGetAttribute(&threads, MKI_CU_KERNEL_MAX_THREADS, *kernel, context->cuda_device) == 0 &&
         threads >= row->info.threads;
}

/* With the bytes that the driver adds to each block, two of this size overflow an SM. */
static inline int32_t mki_shared_bytes_alone(const mk_device *device, const mki_row *row) {
  const int32_t half = device->shared_bytes_per_sm / 2;
  return row->info.shared_bytes > half ? row->info.shared_bytes : half;
}

static inline mk_status mki_load_kernel(const mk_context *context, const mki_row *row, mki_loaded *loaded) {
  const mki_driver *driver = &context->driver;
  int ptx_version = 0;
  if (row->image)
    MKI_TRY(mki_load_image(driver, row, loaded));
  else if (!mki_find_compiled(context, row, &loaded->kernel))
    return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "%s was not compiled for sm_%d; give all kernels the same -gencode flags",
                    row->info.name, context->device.compute_capability);
  MKI_TRY(MKI_CUDA(driver, KernelGetAttribute, &ptx_version, MKI_CU_KERNEL_PTX_VERSION, loaded->kernel,
                   context->cuda_device));
  loaded->can_overlap = ptx_version >= 90;
  return MKI_CUDA(driver, KernelSetAttribute, MKI_CU_KERNEL_MAX_SHARED, mki_shared_bytes_alone(&context->device, row),
                  loaded->kernel, context->cuda_device);
}

static inline void mki_unload(const mk_context *context, mki_loaded *loaded) {
  if (loaded && loaded->library) context->driver.LibraryUnload(loaded->library);
  free(loaded);
}

/* Loads a kernel at its first use. Of threads that race to do so, one wins and the others drop their copy. */
static inline mk_status mki_loaded_kernel(mk_context *context, const mki_row *row, const mki_loaded **result) {
  mki_loaded **slot = &context->loaded[row - mki_rows()];
  mki_loaded *winner = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
  mk_status status = MK_OK;
  if (!winner) {
    mki_loaded *loaded = (mki_loaded *)calloc(1, sizeof *loaded);
    if (!loaded) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to load %s", row->info.name);
    status = mki_load_kernel(context, row, loaded);
    if (status == MK_OK &&
        __atomic_compare_exchange_n(slot, &winner, loaded, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
      winner = loaded;
    else
      mki_unload(context, loaded);
  }
  *result = winner;
  return status;
}

static inline uint32_t mki_families_left_out(const mk_context *context) {
  uint32_t seen = 0, left_out = 0;
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    const uint32_t family = 1u << row->info.family;
    void *kernel = NULL;
    if (row->image || (seen & family) || !mki_family_runs(row->info.family, &context->device)) continue;
    seen |= family;
    if (!mki_find_compiled(context, row, &kernel)) left_out |= family;
  }
  return left_out;
}

static inline mk_status mki_describe_device(mk_context *context) {
  const mki_driver *driver = &context->driver;
  const int id = context->cuda_device;
  mk_device *device = &context->device;
  int major = 0, minor = 0;
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &major, MKI_CU_MAJOR, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &minor, MKI_CU_MINOR, id));
  *device = mk_device_init(major * 10 + minor);
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->sm_count, MKI_CU_SM_COUNT, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_block, MKI_CU_SHARED_PER_BLOCK, id));
  return MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_sm, MKI_CU_SHARED_PER_SM, id);
}

static inline mk_status mki_open_device(mk_context *context, int32_t ordinal) {
  const mki_driver *driver = &context->driver;
  int count = 0;
  bool pushed = false;
  MKI_TRY(mki_open_driver(&context->driver));
  MKI_TRY(MKI_CUDA(driver, DeviceGetCount, &count));
  MKI_REQUIRE(ordinal >= 0 && ordinal < count, "device_ordinal is %d; there are %d devices", ordinal, count);
  MKI_TRY(MKI_CUDA(driver, DeviceGet, &context->cuda_device, ordinal));
  MKI_TRY(mki_describe_device(context));
  MKI_TRY(MKI_CUDA(driver, DevicePrimaryCtxRetain, &context->cuda_context, context->cuda_device));
  MKI_TRY(mki_enter(context, &pushed));
  context->device.families_left_out = mki_families_left_out(context);
  return mki_leave(context, pushed, MK_OK);
}

MK_API void mk_destroy(mk_context *context) {
  if (!context) return;
  for (int32_t index = 0; context->loaded && index < mk_kernel_count(); index++)
    mki_unload(context, context->loaded[index]);
  if (context->cuda_context) context->driver.DevicePrimaryCtxRelease_v2(context->cuda_device);
  free((void *)context->loaded);
  free(context);
}

MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal) {
  MKI_REQUIRE(context, "context is NULL");
  mk_context *created = (mk_context *)calloc(1, sizeof *created);
  if (created) created->loaded = (mki_loaded **)calloc((size_t)mk_kernel_count() + 1, sizeof(mki_loaded *));
  const mk_status status = created && created->loaded ? mki_open_device(created, device_ordinal)
                                                      : MKI_FAIL(MK_ERROR_CUDA, "no host memory for a context");
  if (status != MK_OK) mk_destroy(created);
  *context = status == MK_OK ? created : NULL;
  return status;
}

MK_API const mk_device *mk_device_of(const mk_context *context) { return context ? &context->device : NULL; }

/* Putting work on a stream. Call these between mki_enter and mki_leave. */

static inline mk_status mki_launch_sized(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         int32_t cluster, int32_t shared_bytes, mk_stream stream) {
  const mki_loaded *loaded = NULL;
  mki_cu_launch_attribute attributes[2];
  mki_cu_launch launch = {
      {(uint32_t)blocks, 1, 1}, {(uint32_t)row->info.threads, 1, 1}, (uint32_t)shared_bytes, stream, attributes, 0};
  MKI_TRY(mki_loaded_kernel(context, row, &loaded));
  memset(attributes, 0, sizeof attributes);
  if (loaded->can_overlap) {
    mki_cu_launch_attribute *overlap = &attributes[launch.attribute_count++];
    overlap->id = MKI_CU_LAUNCH_OVERLAP;
    overlap->value[0] = 1;
  }
  if (cluster > 1) {
    mki_cu_launch_attribute *shape = &attributes[launch.attribute_count++];
    shape->id = MKI_CU_LAUNCH_CLUSTER;
    shape->value[0] = (uint32_t)cluster;
    shape->value[1] = shape->value[2] = 1;
  }
  return MKI_CUDA(&context->driver, LaunchKernelEx, &launch, loaded->kernel, &params, NULL);
}

/* Launches `blocks` blocks in clusters of `cluster`. The launch may start during the one before it, so every kernel
 * calls ptx_wait_for_previous_grid before it writes global memory or relies on what it reads there. */
static inline mk_status mki_launch(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                   int32_t cluster, mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, cluster, row->info.shared_bytes, stream);
}

/* The same, with so much shared memory that no two blocks share an SM. They would, if placed as an earlier grid ends.
 */
static inline mk_status mki_launch_alone(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, 1, mki_shared_bytes_alone(&context->device, row), stream);
}

/* For the checking calls alone: waits for the stream, and copies out an i32 tensor of rank 1 or 2, with its strides.
 * The caller frees *values, which stays NULL for an absent or empty tensor. */
static inline mk_status mki_read_back(const mk_context *context, const mk_tensor *tensor, mk_stream stream,
                                      int32_t **values) {
  size_t bytes = sizeof **values;
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    bytes += (size_t)(mki_stride(tensor, axis) * (tensor->shape[axis] - 1));
  *values = (int32_t *)calloc(1, bytes);
  if (!*values) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for %zu bytes of indices", bytes);
  MKI_TRY(MKI_CUDA(&context->driver, MemcpyDtoHAsync_v2, *values, (uintptr_t)tensor->data, bytes, stream));
  return MKI_CUDA(&context->driver, StreamSynchronize, stream);
}

/* Validating an attention descriptor, and reducing it to the problem that kernels see. */

MK_API mk_attention_desc mk_attention_desc_init(void) {
  mk_attention_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_attention {
  mk_attention_desc desc;
  mk_attention_problem problem;
  mk_tensor out, lse; /* the shapes that the outputs must have */
} mki_attention;

static inline int32_t mki_size_from_end(const mk_tensor *tensor, int32_t axes) {
  return (int32_t)tensor->shape[tensor->rank - axes];
}

static inline mk_status mki_attention_heads(const mk_attention_desc *d, mk_attention_problem *p) {
  const uint32_t stored = MKI_HALVES | MKI_DTYPE(MK_E4M3);
  MKI_TRY(mki_check_tensor("q", &d->q, stored | MKI_DTYPE(MK_F32), 3, 4));
  MKI_TRY(mki_check_tensor("k", &d->k, stored, 3, 4));
  MKI_TRY(mki_check_tensor("v", &d->v, MKI_DTYPE(d->k.dtype), d->k.rank, d->k.rank));
  p->heads = mki_size_from_end(&d->q, 2);
  p->kv_heads = mki_size_from_end(&d->k, 2);
  p->head_dim = mki_size_from_end(&d->q, 1);
  p->v_head_dim = mki_size_from_end(&d->v, 1);
  MKI_TRY(mki_check_size("k", &d->k, d->k.rank - 1, p->head_dim, "the head dim of q"));
  for (int32_t axis = 0; axis < d->k.rank - 1; axis++)
    MKI_TRY(mki_check_size("v", &d->v, axis, d->k.shape[axis], "as in k"));
  MKI_REQUIRE(p->heads > 0 && p->kv_heads > 0 && p->heads % p->kv_heads == 0,
              "q has %d heads and k has %d; those of q must be a positive multiple of those of k", p->heads,
              p->kv_heads);
  p->group = p->heads / p->kv_heads;
  const int32_t step = d->q.dtype == MK_E4M3 || d->k.dtype == MK_E4M3 ? 16 : 8;
  MKI_SUPPORT(p->head_dim > 0 && p->head_dim % step == 0,
              "the head dim of q is %d; it must be a positive multiple of %d", p->head_dim, step);
  MKI_SUPPORT(p->v_head_dim > 0 && p->v_head_dim % step == 0,
              "the head dim of v is %d; it must be a positive multiple of %d", p->v_head_dim, step);
  MKI_TRY(mki_check_rows("q", &d->q));
  MKI_TRY(mki_check_rows("k", &d->k));
  return mki_check_rows("v", &d->v);
}

/* An optional i32 tensor with a row for each of `count` things; a negative count allows any. */
static inline mk_status mki_check_indices(const char *name, const mk_tensor *tensor, int32_t rank, int64_t count,
                                          const char *meaning) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_I32), rank, rank));
  MKI_TRY(mki_check_unit_stride(name, tensor));
  return mki_present(tensor) && count >= 0 ? mki_check_size(name, tensor, 0, count, meaning) : MK_OK;
}

static inline const int32_t *mki_indices(const mk_tensor *tensor) { return (const int32_t *)tensor->data; }

static inline mk_status mki_attention_queries(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool packed = d->q.rank == 3;
  MKI_TRY(mki_check_indices("cu_seqlens_q", &d->cu_seqlens_q, 1, -1, ""));
  MKI_REQUIRE(packed == mki_present(&d->cu_seqlens_q), "q.rank is %d; it must be 3 with cu_seqlens_q, and 4 without",
              d->q.rank);
  p->batch = (int32_t)(packed ? d->cu_seqlens_q.shape[0] - 1 : d->q.shape[0]);
  MKI_REQUIRE(p->batch >= 0, "cu_seqlens_q.shape[0] is 0; it must be one more than the number of sequences");
  MKI_TRY(mki_check_indices("seqlens_q", &d->seqlens_q, 1, p->batch, "the number of sequences"));
  p->queries.starts = mki_indices(&d->cu_seqlens_q);
  p->queries.lengths = mki_indices(&d->seqlens_q);
  p->queries.rows = mki_size_from_end(&d->q, 3);
  MKI_SUPPORT(p->queries.rows <= MK_MAX_ROWS, "q has %d rows; it may have at most 2^28", p->queries.rows);
  return MK_OK;
}

static inline mk_status mki_attention_keys(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool paged = mki_present(&d->page_table), remapped = mki_present(&d->batch_idx);
  int64_t rows = mki_size_from_end(&d->k, 3);
  MKI_TRY(mki_check_indices("cu_seqlens_k", &d->cu_seqlens_k, 1, (int64_t)p->batch + 1, "one more than the sequences"));
  MKI_TRY(mki_check_indices("seqlens_k", &d->seqlens_k, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("batch_idx", &d->batch_idx, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("page_table", &d->page_table, 2, remapped ? -1 : p->batch, "the number of sequences"));
  if (paged) {
    MKI_REQUIRE(d->k.rank == 4, "k.rank is %d; with page_table it must be 4", d->k.rank);
    MKI_REQUIRE(rows > 0, "k.shape[1], the page size, is 0; it must be positive");
    MKI_REQUIRE(mki_present(&d->seqlens_k) || mki_present(&d->cu_seqlens_k),
                "page_table needs the lengths: give seqlens_k or cu_seqlens_k");
    p->pages.table = mki_indices(&d->page_table);
    p->pages.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
    p->pages.page_size = (int32_t)rows;
    p->pages.by_page_size = mki_divisor(rows);
    rows *= d->page_table.shape[1];
  } else {
    MKI_REQUIRE((d->k.rank == 3) == mki_present(&d->cu_seqlens_k),
                "k.rank is %d; it must be 3 with cu_seqlens_k, and 4 without", d->k.rank);
    MKI_REQUIRE(d->k.rank == 4 || !remapped, "batch_idx needs a dense or paged k, but k is packed");
    if (d->k.rank == 4 && !remapped) MKI_TRY(mki_check_size("k", &d->k, 0, p->batch, "the number of sequences"));
  }
  MKI_SUPPORT(rows <= MK_MAX_ROWS, "k has %lld rows; it may have at most 2^28", (long long)rows);
  p->batch_idx = mki_indices(&d->batch_idx);
  p->keys.starts = mki_indices(&d->cu_seqlens_k);
  p->keys.lengths = mki_indices(&d->seqlens_k);
  p->keys.rows = (int32_t)rows;
  return MK_OK;
}

/* f32 [heads] or [batch, heads], where any size may be 1. */
static inline mk_status mki_head_values(const char *name, const mk_tensor *tensor, int32_t max_rank, int32_t batch,
                                        int32_t heads, mk_head_values *values) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_F32), 1, max_rank));
  if (!mki_present(tensor)) return MK_OK;
  const int32_t last = tensor->rank - 1;
  if (tensor->shape[last] != 1) MKI_TRY(mki_check_size(name, tensor, last, heads, "the number of heads, or 1"));
  if (last && tensor->shape[0] != 1) MKI_TRY(mki_check_size(name, tensor, 0, batch, "the number of sequences, or 1"));
  values->data = (const float *)tensor->data;
  values->batch_stride = last ? mki_stride(tensor, 0) / (int64_t)sizeof(float) : 0;
  values->head_stride = mki_stride(tensor, last) / (int64_t)sizeof(float);
  return MK_OK;
}

static inline mk_status mki_attention_descales(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(!mki_present(&d->q_scale) || d->q.dtype == MK_E4M3, "q_scale is for an e4m3 q, but q is %s",
              mk_dtype_name(d->q.dtype));
  MKI_REQUIRE(!(mki_present(&d->k_scale) || mki_present(&d->v_scale)) || d->k.dtype == MK_E4M3,
              "k_scale and v_scale are for e4m3 k and v, but those are %s", mk_dtype_name(d->k.dtype));
  MKI_TRY(mki_head_values("q_scale", &d->q_scale, 2, p->batch, p->kv_heads, &p->q_scale));
  MKI_TRY(mki_head_values("k_scale", &d->k_scale, 2, p->batch, p->kv_heads, &p->k_scale));
  return mki_head_values("v_scale", &d->v_scale, 2, p->batch, p->kv_heads, &p->v_scale);
}

static inline mk_status mki_attention_mask_tensor(const mk_attention_desc *d, mk_attention_problem *p) {
  const mk_tensor *mask = &d->mask;
  MKI_TRY(mki_check_optional("mask", mask, MKI_FLOATS, 4, 4));
  if (!mki_present(mask)) return MK_OK;
  /* Where the lengths are on the device, that the mask covers them is the caller's promise. */
  const bool rows_known = d->q.rank == 4 && !mki_present(&d->seqlens_q);
  const bool keys_known = !mki_present(&d->cu_seqlens_k) && !mki_present(&d->seqlens_k);
  if (mask->shape[0] != 1) MKI_TRY(mki_check_size("mask", mask, 0, p->batch, "the number of sequences, or 1"));
  if (mask->shape[1] != 1) MKI_TRY(mki_check_size("mask", mask, 1, p->heads, "the number of heads, or 1"));
  if (rows_known && mask->shape[2] != 1 && mask->shape[2] < p->queries.rows)
    return mki_check_size("mask", mask, 2, p->queries.rows, "the number of queries, or more, or 1");
  if (keys_known && mask->shape[3] != 1 && mask->shape[3] < p->keys.rows)
    return mki_check_size("mask", mask, 3, p->keys.rows, "the number of keys, or more, or 1");
  p->mask.rows.data = (char *)mask->data;
  p->mask.rows.batch_stride = mki_stride(mask, 0);
  p->mask.rows.head_stride = mki_stride(mask, 1);
  p->mask.rows.row_stride = mki_stride(mask, 2);
  p->mask.key_stride = mki_stride(mask, 3);
  p->mask.is_f32 = mask->dtype == MK_F32;
  p->mask.is_bf16 = mask->dtype == MK_BF16;
  return MK_OK;
}

static inline int32_t mki_window_bound(int32_t bound, bool is_set) {
  return bound < 0 || (bound == 0 && !is_set) ? MK_UNBOUNDED : (int32_t)mki_min(bound, MK_UNBOUNDED);
}

static inline mk_status mki_attention_logits(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(d->scale >= -FLT_MAX && d->scale <= FLT_MAX, "scale is %g; it must be finite", (double)d->scale);
  MKI_SUPPORT(d->scale >= 0, "scale is %g; it must not be negative", (double)d->scale);
  MKI_REQUIRE(d->softcap >= 0 && d->softcap <= FLT_MAX, "softcap is %g; it must be finite and not negative",
              (double)d->softcap);
  p->scale = d->scale > 0 || d->has_scale ? d->scale : 1 / sqrtf((float)p->head_dim);
  if (p->scale < 1e-30f) p->scale = 1e-30f; /* as good as 0, but a hidden key's -inf stays -inf */
  p->softcap = d->softcap;
  p->window_left = mki_window_bound(d->window_left, d->has_window_left);
  p->window_right = d->causal ? 0 : mki_window_bound(d->window_right, d->has_window_right);
  p->top_left = d->top_left;
  MKI_TRY(mki_head_values("alibi_slopes", &d->alibi_slopes, 2, p->batch, p->heads, &p->alibi_slopes));
  MKI_TRY(mki_head_values("sinks", &d->sinks, 1, p->batch, p->heads, &p->sinks));
  return mki_attention_mask_tensor(d, p);
}

/* [B, H, S] or [H, T]. */
static inline mk_view mki_lse_view(const mk_tensor *lse) {
  mk_view view = {NULL, 0, 0, 0};
  if (!mki_present(lse)) return view;
  view.data = (char *)lse->data;
  view.batch_stride = lse->rank == 3 ? mki_stride(lse, 0) : 0;
  view.head_stride = mki_stride(lse, lse->rank - 2);
  view.row_stride = mki_stride(lse, lse->rank - 1);
  return view;
}

/* Checks all but out and lse, and works out their shapes. */
static inline mk_status mki_attention_inputs(const mk_attention_desc *desc, mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  mk_attention_problem *p = &a->problem;
  MKI_TRY(mki_import("desc", desc, &a->desc, sizeof a->desc));
  MKI_SUPPORT(!d->reserved[0] && !d->reserved[1], "desc sets a flag that this bundle does not know");
  memset(p, 0, sizeof *p);
  MKI_TRY(mki_attention_heads(d, p));
  MKI_TRY(mki_attention_queries(d, p));
  MKI_TRY(mki_attention_keys(d, p));
  MKI_TRY(mki_attention_descales(d, p));
  MKI_TRY(mki_attention_logits(d, p));
  p->q = mki_view_of(&d->q);
  p->k = mki_view_of(&d->k);
  p->v = mki_view_of(&d->v);
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  const int64_t out_shape[] = {p->batch, p->queries.rows, p->heads, p->v_head_dim};
  const int64_t lse_shape[] = {p->batch, p->heads, p->queries.rows};
  const int32_t packed = d->q.rank == 3;
  a->out = mk_tensor_of(NULL, dtype, 4 - packed, out_shape + packed, NULL);
  a->lse = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

/* Checks out and lse, where present. */
static inline mk_status mki_attention_outputs(mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_TRY(mki_check_optional("out", &d->out, MKI_FLOATS, a->out.rank, a->out.rank));
  MKI_TRY(mki_check_like("out", &d->out, &a->out));
  MKI_TRY(mki_check_like("lse", &d->lse, &a->lse));
  MKI_TRY(mki_check_rows("out", &d->out));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  a->problem.out = mki_view_of(&d->out);
  a->problem.lse = mki_lse_view(&d->lse);
  return MK_OK;
}

/* The rows in a typical sequence, as far as the host can tell. */
static inline int64_t mki_typical_length(const mk_tensor *tensor, const mk_sequences *sequences, int32_t batch) {
  return mki_max(tensor->rank == 3 ? sequences->rows / mki_max(batch, 1) : sequences->rows, 1);
}

/* Whether tiles may differ in how many keys they see. */
static inline bool mki_attention_is_uneven(const mki_attention *a) {
  return a->problem.window_left < MK_UNBOUNDED || a->problem.window_right < MK_UNBOUNDED ||
         mki_present(&a->desc.cu_seqlens_k) || mki_present(&a->desc.seqlens_k) || mki_present(&a->desc.mask);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_attention_data(const mk_attention_desc *d) {
#define MKI_CHECK_DATA(field, alignment) MKI_TRY(mki_check_data(#field, &d->field, alignment))
  MKI_CHECK_DATA(q, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(k, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(v, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(out, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(lse, 0);
  MKI_CHECK_DATA(cu_seqlens_q, 0);
  MKI_CHECK_DATA(cu_seqlens_k, 0);
  MKI_CHECK_DATA(seqlens_q, 0);
  MKI_CHECK_DATA(seqlens_k, 0);
  MKI_CHECK_DATA(page_table, 0);
  MKI_CHECK_DATA(batch_idx, 0);
  MKI_CHECK_DATA(q_scale, 0);
  MKI_CHECK_DATA(k_scale, 0);
  MKI_CHECK_DATA(v_scale, 0);
  MKI_CHECK_DATA(alibi_slopes, 0);
  MKI_CHECK_DATA(mask, 0);
  MKI_CHECK_DATA(sinks, 0);
#undef MKI_CHECK_DATA
  return MK_OK;
}

/* The opt-in check of the promises that an attention descriptor's index tensors make. */

/* Host copies; NULL where absent. */
typedef struct mki_attention_indices {
  int32_t *cu_seqlens_q, *cu_seqlens_k, *seqlens_q, *seqlens_k, *page_table, *batch_idx;
  int32_t max_queries;
} mki_attention_indices;

/* Checks one sequence of one side ('q' or 'k') and gives its length. Paged keys have lengths but no place. */
static inline mk_status mki_check_sequence(char side, const int32_t *starts, const int32_t *lengths, int32_t sequence,
                                           int32_t rows, bool paged, int32_t *length) {
  *length = rows;
  if (starts) {
    const int32_t start = starts[sequence], end = starts[sequence + 1];
    MKI_REQUIRE(start >= 0, "cu_seqlens_%c[%d] is %d; it must not be negative", side, sequence, start);
    MKI_REQUIRE(end >= start, "cu_seqlens_%c[%d] is %d; it must not be below the entry before it, %d", side,
                sequence + 1, end, start);
    MKI_REQUIRE((paged ? end - start : end) <= rows, "cu_seqlens_%c[%d] is %d, which is past the %d rows of %c", side,
                sequence + 1, end, rows, side);
    *length = end - start;
  }
  if (lengths) {
    MKI_REQUIRE(lengths[sequence] >= 0 && lengths[sequence] <= *length, "seqlens_%c[%d] is %d; it must be from 0 to %d",
                side, sequence, lengths[sequence], *length);
    *length = lengths[sequence];
  }
  return MK_OK;
}

static inline mk_status mki_check_pages(const mki_attention *a, const int32_t *table, int32_t row, int32_t keys) {
  const mk_pages *pages = &a->problem.pages;
  for (int32_t column = 0; column < mki_ceil_div(keys, pages->page_size); column++) {
    const int32_t page = table[row * pages->table_stride + column];
    MKI_REQUIRE(page >= 0 && page < a->desc.k.shape[0], "page_table[%d][%d] is %d; k has %lld pages", row, column, page,
                (long long)a->desc.k.shape[0]);
  }
  return MK_OK;
}

static inline mk_status mki_check_attention_indices(const mki_attention *a, const mki_attention_indices *host) {
  const mk_attention_desc *d = &a->desc;
  const bool paged = mki_present(&d->page_table);
  const long long cache_rows = paged ? d->page_table.shape[0] : d->k.shape[0];
  for (int32_t sequence = 0; sequence < a->problem.batch; sequence++) {
    int32_t queries = 0, keys = 0;
    const int32_t row = host->batch_idx ? host->batch_idx[sequence] : sequence;
    MKI_TRY(mki_check_sequence('q', host->cu_seqlens_q, host->seqlens_q, sequence, a->problem.queries.rows, false,
                               &queries));
    MKI_REQUIRE(queries <= host->max_queries, "sequence %d has %d queries; max_seqlen_q is %d", sequence, queries,
                host->max_queries);
    MKI_TRY(mki_check_sequence('k', host->cu_seqlens_k, host->seqlens_k, sequence, a->problem.keys.rows, paged, &keys));
    MKI_REQUIRE(!host->batch_idx || (row >= 0 && row < cache_rows), "batch_idx[%d] is %d; %s has %lld rows", sequence,
                row, paged ? "page_table" : "k", cache_rows);
    if (host->page_table) MKI_TRY(mki_check_pages(a, host->page_table, row, keys));
    MKI_REQUIRE(!mki_present(&d->mask) || ((d->mask.shape[2] == 1 || d->mask.shape[2] >= queries) &&
                                           (d->mask.shape[3] == 1 || d->mask.shape[3] >= keys)),
                "mask is too small for sequence %d, which has %d queries and %d keys", sequence, queries, keys);
  }
  return MK_OK;
}

static inline mk_status mki_read_and_check(const mk_context *context, const mki_attention *a, mk_stream stream,
                                           mki_attention_indices *host) {
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_q, stream, &host->cu_seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_k, stream, &host->cu_seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_q, stream, &host->seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_k, stream, &host->seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.page_table, stream, &host->page_table));
  MKI_TRY(mki_read_back(context, &a->desc.batch_idx, stream, &host->batch_idx));
  return mki_check_attention_indices(a, host);
}

static inline mk_status mki_attention_check(mk_context *context, const mk_attention_desc *desc, int32_t max_queries,
                                            mk_stream stream) {
  mki_attention attention;
  mki_attention_indices host = {NULL, NULL, NULL, NULL, NULL, NULL, max_queries};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_attention_inputs(desc, &attention));
  MKI_TRY(mki_attention_data(&attention.desc));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_read_and_check(context, &attention, stream, &host);
  free(host.cu_seqlens_q);
  free(host.cu_seqlens_k);
  free(host.seqlens_q);
  free(host.seqlens_k);
  free(host.page_table);
  free(host.batch_idx);
  return mki_leave(context, pushed, status);
}

MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream) {
  return mki_attention_check(context, desc, MK_MAX_ROWS, stream);
}

/* Describing tensors to TMA. */

#define MKI_PANEL_BYTES 128 /* the width of a swizzled tile's panels */

/* Dimensions go from the innermost outwards. */
typedef struct mki_map_layout {
  uintptr_t address;
  size_t element_bytes;
  uint32_t rank;
  uint64_t shape[5];
  uint64_t stride[4]; /* in bytes, of dimensions 1 and up */
  uint32_t box[5];    /* what one copy moves; box[0] spans a panel */
} mki_map_layout;

static inline mk_status mki_encode_map(const mk_context *context, const mki_map_layout *layout, mk_tensor_map *map) {
  enum { NO_INTERLEAVE = 0, SWIZZLE_128B = 3, PROMOTE_128B = 2, FILL_WITH_ZERO = 0 };
  static const uint32_t element_steps[5] = {1, 1, 1, 1, 1};
  const int unsigned_type = (int)(layout->element_bytes / 2); /* uint8, uint16, uint32 */
  void *address = NULL;
  memcpy((void *)&address, &layout->address, sizeof address);
  return MKI_CUDA(&context->driver, TensorMapEncodeTiled, map, unsigned_type, layout->rank, address, layout->shape,
                  layout->stride, layout->box, element_steps, NO_INTERLEAVE, SWIZZLE_128B, PROMOTE_128B,
                  FILL_WITH_ZERO);
}

/* A map over [batch, rows, heads, dim] or [rows, heads, dim] whose copies stop at the end of any sequence: loads give
 * zeros past it, and stores skip it. Its dimensions are (column, row, fine, coarse). A sequence is placed so that it
 * ends at row MK_MAX_ROWS, the map's edge; the last two dimensions add the 64-bit offset that undoes this, wrapping
 * around if it is negative. The map's own address must stay valid, or boxes wholly out of bounds fault. */
static inline mk_status mki_sequence_map(const mk_context *context, const mk_tensor *tensor, int32_t box_rows,
                                         mk_tensor_map *map) {
  const size_t element_bytes = (size_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  const mki_map_layout layout = {(uintptr_t)tensor->data,
                                 element_bytes,
                                 4,
                                 {(uint64_t)tensor->shape[tensor->rank - 1], MK_MAX_ROWS, 1 << 30, 1 << 30},
                                 {(uint64_t)mki_view_of(tensor).row_stride, 16, (uint64_t)16 << 30},
                                 {(uint32_t)(MKI_PANEL_BYTES / element_bytes), (uint32_t)box_rows, 1, 1}};
  return mki_encode_map(context, &layout, map);
}

/* Describing keys and values to TMA. */

/* The most rows that one TMA copy can take from a paged cache. */
static inline int32_t mki_page_run(int32_t page_size, int32_t tile_n) {
  while (page_size) {
    const int32_t rest = tile_n % page_size;
    tile_n = page_size;
    page_size = rest;
  }
  return tile_n;
}

/* Maps whose copies take `run` rows. */
static inline mk_status mki_cache_maps(const mk_context *context, const mk_attention_desc *d, int32_t run,
                                       mk_tensor_map *k_map, mk_tensor_map *v_map) {
  /* No map can describe an empty tensor. With no keys every load is out of bounds, so one row of anything will do. */
  const mk_tensor no_keys = mk_tensor4(d->q.data, d->k.dtype, 1, 1, 1, 16);
  MKI_TRY(mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->k, run, k_map));
  return mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->v, run, v_map);
}

/* The host's half of dealing tiles to blocks; templates/attention/schedule.cu.in is the other. */

typedef struct mki_schedule_plan {
  mk_tile_table_params params;
  size_t table_offset; /* in the workspace */
  int64_t blocks;      /* 0 if there is nothing to do */
} mki_schedule_plan;

/* The most slots that these sequences can fill. */
static inline int64_t mki_slot_limit(const mk_sequences *tiled, bool packed, int64_t batch, int64_t tile_rows) {
  if (!packed) return batch * mki_ceil_div(tiled->rows, tile_rows);
  return batch ? mki_min(tiled->rows, tiled->rows / tile_rows + batch) : 0;
}

/* Completes `s`, whose sequences, tile_rows, batch, heads, group and ragged are set. `resident` blocks run at once;
 * if they are `persistent`, no more are launched. Tiles are `uneven` if their work may differ. Blocks that always
 * claim their tiles have `dynamic` set too. */
static inline mk_status mki_plan_schedule(mki_schedule_plan *s, bool packed, bool uneven, bool persistent,
                                          int64_t resident, mk_plan *plan) {
  mk_schedule *schedule = &s->params.schedule;
  const int64_t slots = mki_slot_limit(&s->params.tiled, packed, schedule->batch, s->params.tile_rows);
  const double tiles = (double)slots * schedule->heads;
  MKI_SUPPORT(tiles < 0x1p30, "the batch has %.0f tiles; it must have fewer than 2^30", tiles);
  s->blocks = persistent ? mki_min((int64_t)tiles, resident) : (int64_t)tiles;
  schedule->dynamic |= (uneven || schedule->ragged) && (double)s->blocks < tiles;
  schedule->tail_tiles = uneven ? (int32_t)(3 * resident) : 0;
  if (s->blocks && (schedule->ragged || schedule->dynamic))
    s->table_offset =
        mki_reserve(plan, (int64_t)sizeof(mk_tile_table) + (schedule->ragged ? slots * (int64_t)sizeof(mk_slot) : 0));
  return MK_OK;
}

/* Launches the kernel that fills the table, if `main_row` needs one. */
static inline mk_status mki_launch_schedule(mk_context *context, const mki_row *main_row, mki_schedule_plan *s,
                                            void *workspace, mk_stream stream) {
  mk_schedule *schedule = &s->params.schedule;
  if (!schedule->ragged && !schedule->dynamic) return MK_OK;
  schedule->table = (mk_tile_table *)(void *)((char *)workspace + s->table_offset);
  return mki_launch(context, mki_helper(main_row, "tile_table", NULL), &s->params, 1, 1, stream);
}

/* Validating an attention_backward descriptor. */

MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void) {
  mk_attention_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_gradients {
  mk_attention_backward_desc desc;
  mki_attention forward;
  mk_tensor dq, dk, dv, dsinks; /* the shapes that the outputs must have */
} mki_gradients;

static inline mk_status mki_backward_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_SUPPORT(a->problem.head_dim <= 256 && a->problem.v_head_dim <= 256,
              "the head dims are %d and %d; for attention_backward they may be at most 256", a->problem.head_dim,
              a->problem.v_head_dim);
  MKI_SUPPORT(MKI_DTYPE(d->q.dtype) & MKI_HALVES && d->k.dtype == d->q.dtype && a->out.dtype == d->q.dtype,
              "q, k and out are %s, %s and %s; for attention_backward they must be all bf16 or all f16",
              mk_dtype_name(d->q.dtype), mk_dtype_name(d->k.dtype), mk_dtype_name(a->out.dtype));
  MKI_SUPPORT(!mki_present(&d->page_table), "attention_backward takes no page_table");
  MKI_SUPPORT(!mki_present(&d->batch_idx), "attention_backward takes no batch_idx");
  MKI_SUPPORT(!mki_present(&d->alibi_slopes), "attention_backward takes no alibi_slopes");
  MKI_SUPPORT(!mki_present(&d->mask), "attention_backward takes no mask");
  return MK_OK;
}

static inline mk_status mki_check_rows_like(const char *name, const mk_tensor *tensor, const mk_tensor *like) {
  MKI_TRY(mki_check_like(name, tensor, like));
  return mki_check_rows(name, tensor);
}

/* Checks the gradient of `input`, if present, and gives the shape that it must have. */
static inline mk_status mki_check_gradient(const char *name, const mk_tensor *gradient, const mk_tensor *input,
                                           mk_tensor *shape) {
  *shape = mk_tensor_of(NULL, input->dtype, input->rank, input->shape, NULL);
  MKI_TRY(mki_check_rows_like(name, gradient, shape));
  return mki_check_writable(name, gradient);
}

static inline mk_status mki_backward_inputs(const mk_attention_backward_desc *desc, mki_gradients *g) {
  const mk_attention_backward_desc *d = &g->desc;
  mki_attention *a = &g->forward;
  MKI_TRY(mki_import("desc", desc, &g->desc, sizeof g->desc));
  for (size_t i = 0; i < sizeof d->reserved; i++)
    MKI_SUPPORT(!d->reserved[i], "desc sets a flag that this bundle does not know");
  MKI_REQUIRE(d->forward, "forward is NULL; it must point to the forward call's descriptor");
  MKI_TRY(mki_attention_inputs(d->forward, a));
  MKI_TRY(mki_backward_supported(a));

  MKI_TRY(mki_check_rows_like("out", &a->desc.out, &a->out));
  MKI_TRY(mki_check_like("lse", &a->desc.lse, &a->lse));
  a->problem.out = mki_view_of(&a->desc.out);
  a->problem.lse = mki_lse_view(&a->desc.lse);
  MKI_TRY(mki_check_rows_like("dout", &d->dout, &a->out));
  MKI_TRY(mki_check_like("dlse", &d->dlse, &a->lse));
  MKI_TRY(mki_check_gradient("dq", &d->dq, &a->desc.q, &g->dq));
  MKI_TRY(mki_check_gradient("dk", &d->dk, &a->desc.k, &g->dk));
  MKI_TRY(mki_check_gradient("dv", &d->dv, &a->desc.v, &g->dv));
  g->dsinks = mk_tensor1(NULL, MK_F32, a->problem.heads);
  MKI_REQUIRE(mki_present(&a->desc.sinks) || !mki_present(&d->dsinks), "dsinks is given, but forward has no sinks");
  MKI_TRY(mki_check_like("dsinks", &d->dsinks, &g->dsinks));
  return mki_check_writable("dsinks", &d->dsinks);
}

static inline mk_status mki_check_needed(const char *name, const mk_tensor *tensor, size_t alignment) {
  MKI_REQUIRE(mki_present(tensor), "%s is absent; only a plan can do without it", name);
  return mki_check_data(name, tensor, alignment);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_backward_data(const mki_gradients *g) {
  MKI_TRY(mki_attention_data(&g->forward.desc));
  MKI_TRY(mki_check_needed("out", &g->forward.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("lse", &g->forward.desc.lse, 0));
  MKI_TRY(mki_check_needed("dout", &g->desc.dout, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dq", &g->desc.dq, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dk", &g->desc.dk, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dv", &g->desc.dv, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dlse", &g->desc.dlse, 0));
  return mki_check_data("dsinks", &g->desc.dsinks, 0);
}

/* Planning attention_backward: its kernel, its schedule and its workspace. */

typedef struct mki_attention_backward_traits {
  int32_t head_dim;
  int32_t v_head_dim;
  mk_dtype dtype;
  int32_t softcap;
  int32_t tile_m;
  int32_t tile_n;
  int32_t cluster;     /* blocks that share a tile, with tile_n keys each */
  int32_t sum_columns; /* floats for each query in the running sum of dQ */
  int32_t speed;       /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
} mki_attention_backward_traits;

typedef struct mki_backward {
  mki_gradients gradients;
  const mki_row *row;
  const mki_attention_backward_traits *traits;
  mki_schedule_plan schedule;
  int32_t tile_keys, part_bits;
  bool head_by_head;
  int64_t slots, part_counters;
  size_t statistics_at, shares_given_at, sums_at, parts_given_at, key_sums_at; /* in the workspace */
  mk_plan plan;
} mki_backward;

static inline double mki_backward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_backward_traits *traits = (const mki_attention_backward_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  (void)device;
  if (traits->head_dim < a->problem.head_dim || traits->v_head_dim < a->problem.v_head_dim ||
      traits->dtype != a->desc.q.dtype || traits->softcap != (a->problem.softcap > 0))
    return MKI_NO_FIT;
  return (3.0 * traits->head_dim + 2.0 * traits->v_head_dim) / traits->speed;
}

static inline void mki_backward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  char v_head_dim[32] = "";
  if (a->problem.v_head_dim != a->problem.head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s", a->problem.head_dim, v_head_dim,
                 mk_dtype_name(a->desc.q.dtype), a->problem.softcap > 0 ? ", softcap = true" : "");
}

/* How many slots templates/attention_backward/slots.cu.in can give to the sequences in `tensor`. */
static inline int64_t mki_backward_slots(const mk_tensor *tensor, int64_t batch, int64_t slot_rows) {
  const int64_t rows = mki_size_from_end(tensor, 3);
  return tensor->rank == 4 ? batch * mki_ceil_div(rows, slot_rows) : batch && rows ? rows / slot_rows + batch : 0;
}

/* How many slots of queries see a typical tile of keys, as far as the host can tell. */
static inline int64_t mki_backward_slots_seen(const mki_backward *b) {
  const mki_attention *a = &b->gradients.forward;
  const mk_attention_problem *p = &a->problem;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const int64_t keys = mki_typical_length(&a->desc.k, &p->keys, p->batch);
  const int64_t seeing = p->window_right < queries ? queries - mki_min(queries, keys) / 2 : queries;
  const int64_t rows = mki_min(seeing, (int64_t)p->window_left + p->window_right) + b->tile_keys / 2;
  return mki_ceil_div(mki_min(rows, queries), b->traits->tile_m);
}

/* The logarithm of the number of parts that finishes soonest. Time is counted in steps. */
static inline int32_t mki_backward_part_bits(const mki_backward *b, bool uneven, int64_t resident) {
  enum { MOST_BITS = 4 };
  const mki_attention *a = &b->gradients.forward;
  const mk_attention_problem *p = &a->problem;
  const int64_t slots = mki_backward_slots_seen(b);
  const double tiles = (double)mki_backward_slots(&a->desc.k, p->batch, b->tile_keys) * p->kv_heads;
  int32_t best = 0;
  double best_time = 0;
  for (int32_t bits = 0; bits <= MOST_BITS && slots >> bits && tiles < 8.0 * (double)resident; bits++) {
    const double parts = 1 << bits, waves = tiles * parts / (double)resident;
    const double steps = (double)slots * p->group / parts + (bits ? 3 : 1);
    const double time = (uneven ? fmax(waves, 2) + 0.25 : ceil(waves)) * steps + parts;
    if (bits == 0 || time < 0.97 * best_time) best = bits, best_time = time;
  }
  return best;
}

/* Under a narrow window, a tile of keys comes to any rows two slots after the one before it. If it takes one head at
 * a time, they are still in L2 then. Tiles of unequal length cannot: the short ones would wait for the long. */
static inline bool mki_backward_goes_head_by_head(const mki_attention *a) {
  const mk_attention_problem *p = &a->problem;
  return p->group > 1 &&
         3 * ((int64_t)p->window_left + p->window_right) < mki_typical_length(&a->desc.q, &p->queries, p->batch);
}

/* A tile of keys waits for the one before it at each slot of dQ, unless it starts a little later. Dealing the tiles
 * of several heads in turn gives it that lag; more heads than that would only crowd L2. */
static inline int32_t mki_backward_heads_in_turn(const mki_backward *b, int64_t resident) {
  const double lag_in_steps = b->gradients.desc.deterministic ? 1.9 : 1.2;
  const double steps = (double)mki_backward_slots_seen(b) * b->gradients.forward.problem.group;
  return (int32_t)ceil(lag_in_steps * (double)resident / steps) << b->part_bits;
}

static inline mk_status mki_backward_schedule(const mk_device *device, mki_backward *b) {
  const mk_attention_desc *d = &b->gradients.forward.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  const int64_t resident = mki_max((int64_t)device->sm_count * b->row->blocks_per_sm / b->traits->cluster, 1);
  const bool uneven = mki_attention_is_uneven(&b->gradients.forward) || d->q.rank == 3 || mki_present(&d->seqlens_q);
  b->head_by_head = mki_backward_goes_head_by_head(&b->gradients.forward);
  b->part_bits = mki_backward_part_bits(b, uneven, resident);
  mk_tile_table_params *table = &b->schedule.params;
  memset(&b->schedule, 0, sizeof b->schedule);
  table->tiled = p->keys;
  table->streamed = p->queries;
  table->tile_rows = b->tile_keys;
  table->schedule.batch = p->batch;
  table->schedule.heads = p->kv_heads << b->part_bits;
  table->schedule.group = mki_backward_heads_in_turn(b, resident);
  table->schedule.ragged = d->k.rank == 3 || mki_present(&d->seqlens_k);
  table->schedule.dynamic = true;
  return mki_plan_schedule(&b->schedule, d->k.rank == 3, uneven, b->row->info.family != MK_FAMILY_MMA, resident,
                           &b->plan);
}

static inline mk_status mki_backward_workspace(mki_backward *b) {
  const mki_attention *a = &b->gradients.forward;
  const int64_t batch = a->problem.batch, slot_rows = b->traits->tile_m, tile_n = b->tile_keys;
  b->slots = mki_backward_slots(&a->desc.q, batch, slot_rows);
  const double count = (double)b->slots * a->problem.heads;
  MKI_SUPPORT(count < 0x1p30, "the batch has %.0f tiles of queries; it must have fewer than 2^30", count);
  const int64_t entries = (int64_t)count, word = sizeof(float);
  b->statistics_at = mki_reserve(&b->plan, entries * 2 * slot_rows * word);
  b->shares_given_at = mki_reserve(&b->plan, entries * 2 * word);
  const bool has_sums = a->problem.keys.rows > tile_n;
  b->sums_at = mki_reserve(&b->plan, has_sums ? entries * slot_rows * b->traits->sum_columns * word : 0);

  const int64_t key_tiles = b->part_bits ? mki_backward_slots(&a->desc.k, batch, tile_n) * a->problem.kv_heads : 0;
  b->part_counters = key_tiles * tile_n / 16 * 4;
  b->parts_given_at = mki_reserve(&b->plan, b->part_counters * word);
  b->key_sums_at = mki_reserve(&b->plan, key_tiles * tile_n * (b->traits->head_dim + b->traits->v_head_dim) * word);
  return MK_OK;
}

static inline mk_status mki_backward_prepare(const mk_device *their_device, const mk_attention_backward_desc *desc,
                                             mki_backward *b) {
  mki_gradients *g = &b->gradients;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_backward_inputs(desc, g));
  const mki_request request = {"attention_backward", "attention_backward", g->desc.family,       g->desc.kernel,
                               &g->forward,          mki_backward_cost,    mki_backward_describe};
  b->plan = mk_plan_init();
  b->plan.outputs[b->plan.output_count++] = g->dq;
  b->plan.outputs[b->plan.output_count++] = g->dk;
  b->plan.outputs[b->plan.output_count++] = g->dv;
  if (mki_present(&g->forward.desc.sinks)) b->plan.outputs[b->plan.output_count++] = g->dsinks;
  MKI_TRY(mki_select(&device, &request, &b->plan, &b->row));
  b->traits = (const mki_attention_backward_traits *)b->row->traits;
  b->tile_keys = b->traits->tile_n * b->traits->cluster;
  MKI_TRY(mki_backward_schedule(&device, b));
  return mki_backward_workspace(b);
}

/* Launching attention_backward. */

static inline mk_status mki_backward_maps(const mk_context *context, const mki_backward *b,
                                          mk_attention_backward_params *params) {
  enum { WARP_ROWS = 16 };
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_desc *forward = &b->gradients.forward.desc;
  MKI_TRY(mki_sequence_map(context, &forward->k, b->traits->tile_n, &params->k_map));
  MKI_TRY(mki_sequence_map(context, &forward->v, b->traits->tile_n, &params->v_map));
  MKI_TRY(mki_sequence_map(context, &d->dk, WARP_ROWS, &params->dk_map));
  MKI_TRY(mki_sequence_map(context, &d->dv, WARP_ROWS, &params->dv_map));
  if (b->slots == 0) return MK_OK;
  MKI_TRY(mki_sequence_map(context, &forward->q, b->traits->tile_m, &params->q_map));
  return mki_sequence_map(context, &d->dout, b->traits->tile_m, &params->dout_map);
}

static inline void mki_backward_params(const mki_backward *b, char *workspace, mk_attention_backward_params *params) {
  const float log2_e = 1.44269504f;
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  memset(params, 0, sizeof *params);
  params->problem = *p;
  params->schedule = b->schedule.params.schedule;
  params->dout = mki_view_of(&d->dout);
  params->dlse = mki_lse_view(&d->dlse);
  params->dq = mki_view_of(&d->dq);
  params->dk = mki_view_of(&d->dk);
  params->dv = mki_view_of(&d->dv);
  params->dsinks.data = (char *)d->dsinks.data;
  params->dsinks.head_stride = mki_stride(&d->dsinks, 0);
  if (b->slots) {
    params->statistics = (float *)(void *)(workspace + b->statistics_at);
    params->shares_given = (uint32_t *)(void *)(workspace + b->shares_given_at);
    params->sums = (float *)(void *)(workspace + b->sums_at);
    params->parts_given = (uint32_t *)(void *)(workspace + b->parts_given_at);
    params->key_sums = (float *)(void *)(workspace + b->key_sums_at);
  }
  params->slots = (int32_t)b->slots;
  params->slot_rows = b->traits->tile_m;
  params->parts = 1 << b->part_bits;
  params->part_bits = b->part_bits;
  params->part_counters = (int32_t)b->part_counters;
  params->to_cap = p->softcap > 0 ? p->scale / p->softcap : 0;
  params->to_logit = (p->softcap > 0 ? p->softcap : p->scale) * log2_e;
  params->is_bf16 = b->traits->dtype == MK_BF16;
  params->deterministic = d->deterministic;
  params->head_by_head = b->head_by_head;
}

static inline mk_status mki_backward_launch(mk_context *context, mki_backward *b, void *workspace, mk_stream stream) {
  const int64_t heads = b->gradients.forward.problem.heads, blocks = b->schedule.blocks;
  mk_attention_backward_params params;
  if (blocks) MKI_TRY(mki_launch_schedule(context, b->row, &b->schedule, workspace, stream));
  mki_backward_params(b, (char *)workspace, &params);
  if (blocks && b->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_backward_maps(context, b, &params));
  if (b->slots)
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_prepare", NULL), &params, b->slots * heads, 1, stream));
  if (mki_present(&b->gradients.desc.dsinks))
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_sinks", NULL), &params, heads, 1, stream));
  return blocks ? mki_launch(context, b->row, &params, blocks * b->traits->cluster, b->traits->cluster, stream) : MK_OK;
}

MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan) {
  mki_backward backward;
  MKI_TRY(mki_backward_prepare(device, desc, &backward));
  return mki_export("plan", plan, &backward.plan, sizeof backward.plan);
}

MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  mki_backward backward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_backward_prepare(&context->device, desc, &backward));
  MKI_TRY(mki_backward_data(&backward.gradients));
  MKI_TRY(mki_check_workspace(&backward.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_backward_launch(context, &backward, workspace, stream));
}

/* Planning and launching attention_merge. */

typedef struct mki_merge {
  mk_attention_merge_desc desc;
  mk_attention_merge_params params;
  const mki_row *row;
  mk_plan plan;
} mki_merge;

MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void) {
  mk_attention_merge_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* `count` contiguous tensors of the shape of `one`, along a new leading axis. */
static inline mk_tensor mki_stack_of(const mk_tensor *one, mk_dtype dtype, int64_t count) {
  int64_t shape[MK_MAX_RANK] = {count};
  memcpy(shape + 1, one->shape, (MK_MAX_RANK - 1) * sizeof *shape);
  return mk_tensor_of(NULL, dtype, one->rank + 1, shape, NULL);
}

static inline mk_tensor mki_first_in(const mk_tensor *stack, bool stacked) {
  if (!stacked || !mki_present(stack)) return *stack;
  return mk_tensor_of(stack->data, stack->dtype, stack->rank - 1, stack->shape + 1, stack->stride + 1);
}

static inline mk_state_stack mki_states_in(const mk_tensor *out, const mk_tensor *lse, bool stacked) {
  const mk_tensor first_out = mki_first_in(out, stacked), first_lse = mki_first_in(lse, stacked);
  const mk_state_stack stack = {mki_view_of(&first_out),
                                mki_lse_view(&first_lse),
                                stacked ? mki_stride(out, 0) : 0,
                                stacked ? mki_stride(lse, 0) : 0,
                                stacked ? (int32_t)out->shape[0] : 1,
                                out->dtype};
  return stack;
}

/* Where present, out has this shape, in any float dtype, and lse that one. */
static inline mk_status mki_check_state(const char *out_name, const mk_tensor *out, mk_tensor out_shape,
                                        const char *lse_name, const mk_tensor *lse, mk_tensor lse_shape) {
  MKI_TRY(mki_check_optional(out_name, out, MKI_FLOATS, out_shape.rank, out_shape.rank));
  if (mki_present(out)) out_shape.dtype = out->dtype;
  MKI_TRY(mki_check_like(out_name, out, &out_shape));
  MKI_TRY(mki_check_rows(out_name, out));
  return mki_check_like(lse_name, lse, &lse_shape);
}

static inline mk_status mki_merge_input(mki_merge *m, int32_t index, bool with_data) {
  const mk_tensor *out = &m->desc.outs[index], *lse = &m->desc.lses[index], *shapes = m->plan.outputs;
  const bool stacked = m->desc.stacked;
  char out_name[32], lse_name[32];
  (void)snprintf(out_name, sizeof out_name, "outs[%d]", index);
  (void)snprintf(lse_name, sizeof lse_name, "lses[%d]", index);
  MKI_REQUIRE(mki_present(out) && mki_present(lse), "%s is absent", mki_present(out) ? lse_name : out_name);
  MKI_TRY(mki_check_state(out_name, out, stacked ? mki_stack_of(&shapes[0], MK_F32, out->shape[0]) : shapes[0],
                          lse_name, lse, stacked ? mki_stack_of(&shapes[1], MK_F32, out->shape[0]) : shapes[1]));
  m->params.inputs[index] = mki_states_in(out, lse, stacked);
  if (!with_data) return MK_OK;
  MKI_TRY(mki_check_data(out_name, out, MKI_DATA_ALIGNMENT));
  return mki_check_data(lse_name, lse, 0);
}

/* The first input gives the shapes of the outputs. */
static inline mk_status mki_merge_shapes(mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_attention_merge_params *p = &m->params;
  MKI_TRY(mki_check_tensor("outs[0]", d->outs, MKI_FLOATS, 3 + d->stacked, 4 + d->stacked));
  const mk_tensor first = mki_first_in(d->outs, d->stacked);
  const int32_t packed = first.rank == 3;
  p->batch = packed ? 1 : (int32_t)first.shape[0];
  p->rows = mki_size_from_end(&first, 3);
  p->heads = mki_size_from_end(&first, 2);
  p->columns = mki_size_from_end(&first, 1);
  MKI_SUPPORT(p->columns > 0 && p->columns % 4 == 0,
              "the head dim of outs[0] is %d; it must be a positive multiple of 4", p->columns);
  MKI_SUPPORT((double)p->batch * p->rows * p->heads < 0x1p31, "outs[0] has %.0f rows; it must have fewer than 2^31",
              (double)p->batch * p->rows * p->heads);
  const int64_t lse_shape[] = {p->batch, p->heads, p->rows};
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : first.dtype;
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, dtype, first.rank, first.shape, NULL);
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

static inline double mki_any_helper(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_any_decode_variant(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "head_dim = 128");
}

/* Every decode variant brings the same helper kernels. */
static inline mk_status mki_decode_helper(const mk_device *device, const char *role, mk_plan *plan,
                                          const mki_row **row) {
  const mki_request request = {"attention_decode",    role, MK_FAMILY_ANY, NULL, NULL, mki_any_helper,
                               mki_any_decode_variant};
  return mki_select(device, &request, plan, row);
}

static inline mk_status mki_merge_prepare(const mk_device *their_device, const mk_attention_merge_desc *desc,
                                          bool with_data, mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_device device;
  memset(m, 0, sizeof *m);
  m->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &m->desc, sizeof m->desc));
  for (size_t i = 0; i < sizeof d->reserved; i++)
    MKI_SUPPORT(!d->reserved[i], "desc sets a flag that this bundle does not know");
  MKI_REQUIRE(d->count > 0, "count is %d; it must be positive", d->count);
  MKI_SUPPORT(d->count <= MK_MAX_MERGE_INPUTS, "count is %d; it may be at most %d, so stack the states", d->count,
              MK_MAX_MERGE_INPUTS);
  MKI_REQUIRE(d->outs && d->lses, "%s is NULL", d->outs ? "lses" : "outs");
  MKI_TRY(mki_merge_shapes(m));
  for (int32_t index = 0; index < d->count; index++) MKI_TRY(mki_merge_input(m, index, with_data));
  MKI_TRY(mki_check_state("out", &d->out, m->plan.outputs[0], "lse", &d->lse, m->plan.outputs[1]));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  m->params.input_count = d->count;
  m->params.result = mki_states_in(&d->out, &d->lse, false);
  return mki_decode_helper(&device, "attention_merge", &m->plan, &m->row);
}

MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan) {
  mki_merge merge;
  MKI_TRY(mki_merge_prepare(device, desc, false, &merge));
  return mki_export("plan", plan, &merge.plan, sizeof merge.plan);
}

MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream) {
  mki_merge merge;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_merge_prepare(&context->device, desc, true, &merge));
  MKI_REQUIRE(mki_present(&merge.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("out", &merge.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &merge.desc.lse, 0));
  MKI_TRY(mki_check_workspace(&merge.plan, workspace, workspace_bytes));
  const int64_t rows = (int64_t)merge.params.batch * merge.params.rows * merge.params.heads;
  const int64_t blocks = mki_ceil_div(rows, merge.row->info.threads / 32);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, merge.row, &merge.params, blocks, 1, stream));
}

/* Planning and launching attention_decode. */

#define MKI_WIDEST_V 512 /* wider keys are MLA's, and hold the values */

typedef struct mki_attention_decode_traits {
  int32_t head_dim;
  int32_t v_head_dim;
  mk_dtype dtype; /* of the products; q is converted to it, and out from f32 */
  mk_dtype kv_dtype;
  int32_t tile_m;
  int32_t tile_n;
} mki_attention_decode_traits;

typedef struct mki_decode {
  mk_attention_decode_desc desc;
  mki_attention attention;
  mk_attention_decode_params params;
  int64_t max_keys; /* that one sequence can see */
  const mki_row *row, *combine_row;
  int64_t blocks, combine_blocks;
  bool alone;                                     /* each block gets an SM to itself */
  size_t jobs_offset, out_offset, weights_offset; /* in the workspace */
  mk_plan plan;
} mki_decode;

MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void) {
  mk_attention_decode_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline bool mki_is_half(mk_dtype dtype) { return dtype == MK_F16 || dtype == MK_BF16; }

static inline mk_dtype mki_decode_dtype(const mki_attention *a) {
  if (mki_is_half(a->desc.q.dtype)) return a->desc.q.dtype;
  return mki_is_half(a->desc.k.dtype) ? a->desc.k.dtype : mki_is_half(a->out.dtype) ? a->out.dtype : MK_BF16;
}

/* The narrowest kernel wins. Nothing about the batch may count, or a sequence's bits would depend on it. */
static inline double mki_decode_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  const bool same_dtype = traits->dtype == mki_decode_dtype(a);
  (void)device;
  if (traits->head_dim < a->problem.head_dim || traits->v_head_dim < a->problem.v_head_dim ||
      (traits->head_dim > MKI_WIDEST_V) != (a->problem.head_dim > MKI_WIDEST_V) ||
      traits->kv_dtype != a->desc.k.dtype || (!same_dtype && mki_is_half(a->desc.q.dtype)))
    return MKI_NO_FIT;
  return traits->head_dim + !same_dtype;
}

static inline void mki_decode_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  (void)snprintf(text, size, "head_dim = %d, dtype = \"%s\", kv_dtype = \"%s\"",
                 (int)mki_max(a->problem.head_dim, a->problem.v_head_dim), mk_dtype_name(mki_decode_dtype(a)),
                 mk_dtype_name(a->desc.k.dtype));
}

static inline mk_status mki_decode_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_SUPPORT(a->problem.head_dim <= 576 && a->problem.v_head_dim <= MKI_WIDEST_V,
              "the head dims are %d and %d; they may be at most 576 and 512", a->problem.head_dim,
              a->problem.v_head_dim);
  MKI_SUPPORT(!mki_is_half(d->q.dtype) || !mki_is_half(d->k.dtype) || d->q.dtype == d->k.dtype,
              "q is %s and k is %s; if both have 16 bits they must be the same", mk_dtype_name(d->q.dtype),
              mk_dtype_name(d->k.dtype));
  MKI_SUPPORT(d->family != MK_FAMILY_WGMMA, "family is wgmma, but attention_decode uses mma.sync on every GPU");
  return MK_OK;
}

static inline mk_status mki_decode_inputs(const mk_attention_decode_desc *desc, mki_decode *c) {
  enum { DEFAULT_MAX_QUERIES = 16 };
  const mk_attention_decode_desc *d = &c->desc;
  const mk_attention_problem *p = &c->attention.problem;
  memset(c, 0, sizeof *c);
  MKI_TRY(mki_import("desc", desc, &c->desc, sizeof c->desc));
  MKI_SUPPORT(!d->reserved[0] && !d->reserved[1] && !d->reserved[2], "desc sets a flag that this bundle does not know");
  MKI_REQUIRE(d->attention, "attention is NULL");
  MKI_REQUIRE(d->max_seqlen_q >= 0, "max_seqlen_q is %d; it must not be negative", d->max_seqlen_q);
  MKI_REQUIRE(d->split_size >= 0, "split_size is %d; it must not be negative", d->split_size);
  MKI_TRY(mki_attention_inputs(d->attention, &c->attention));
  MKI_TRY(mki_attention_outputs(&c->attention));
  MKI_TRY(mki_decode_supported(&c->attention));

  const int64_t promised = d->max_seqlen_q ? d->max_seqlen_q : DEFAULT_MAX_QUERIES;
  const int64_t queries = c->attention.desc.q.rank == 3 ? mki_min(promised, p->queries.rows) : p->queries.rows;
  MKI_SUPPORT(queries * p->heads <= 1 << 20, "a sequence may have %lld tokens of %d heads; the limit is 2^20 rows",
              (long long)queries, p->heads);
  c->max_keys = p->top_left ? p->keys.rows : mki_min(p->keys.rows, p->window_left + queries);
  c->params.problem = *p;
  c->params.problem.by_group = mki_divisor(mki_max(p->group, 1));
  c->params.max_queries = (int32_t)queries;
  c->params.q_element = c->attention.desc.q.dtype;
  c->params.out_element = c->attention.out.dtype;
  c->params.split_size = (int32_t)mki_min(d->split_size, MK_MAX_ROWS);
  c->params.max_splits = d->split_size ? (int32_t)mki_max(mki_ceil_div(c->max_keys, d->split_size), 1) : 0;
  return MK_OK;
}

/* Sends the results to split_out and split_lse if they are to stay unmerged. */
static inline mk_status mki_decode_outputs(mki_decode *c) {
  const mk_attention_decode_desc *d = &c->desc;
  const mki_attention *a = &c->attention;
  mk_tensor *outputs = c->plan.outputs;
  c->plan.output_count = 2;
  outputs[0] = a->out;
  outputs[1] = a->lse;
  MKI_REQUIRE(d->unmerged || !(d->split_out.rank || d->split_lse.rank), "split_out and split_lse need unmerged");
  if (!d->unmerged) return MK_OK;
  MKI_REQUIRE(d->split_size, "unmerged needs a split_size");
  MKI_REQUIRE(!mki_present(&a->desc.out) && !mki_present(&a->desc.lse),
              "with unmerged, out and lse must be absent; the results go to split_out and split_lse");
  outputs[0] = mki_stack_of(&a->out, mki_present(&d->split_out) ? d->split_out.dtype : MK_F32, c->params.max_splits);
  outputs[1] = mki_stack_of(&a->lse, MK_F32, c->params.max_splits);
  MKI_TRY(mki_check_state("split_out", &d->split_out, outputs[0], "split_lse", &d->split_lse, outputs[1]));
  MKI_TRY(mki_check_writable("split_out", &d->split_out));
  MKI_TRY(mki_check_writable("split_lse", &d->split_lse));
  const mk_state_stack splits = mki_states_in(&d->split_out, &d->split_lse, true);
  c->params.unmerged = true;
  c->params.problem.out = splits.out;
  c->params.problem.lse = splits.lse;
  c->params.out_split_stride = splits.out_stride;
  c->params.lse_split_stride = splits.lse_stride;
  c->params.out_element = splits.element;
  return MK_OK;
}

/* Reserves room for the splits, and shapes the kernel that merges them. */
static inline mk_status mki_decode_combination(const mk_device *device, mki_decode *c) {
  enum { FIXED_SHARERS = 4, MOST_SHARERS = 16, THREADS_PER_SM = 256 };
  mk_attention_decode_params *params = &c->params;
  const mk_attention_problem *p = &params->problem;
  mk_plan helper_plan = mk_plan_init();
  MKI_TRY(mki_decode_helper(device, "decode_combine", &helper_plan, &c->combine_row));
  params->jobs_by_team = !params->split_size && params->teams < p->batch;
  const int64_t jobs = params->jobs_by_team ? params->teams : p->batch;
  const int64_t slots = params->split_size ? (int64_t)p->batch * params->max_splits : 2 * (int64_t)params->teams;
  const int64_t rows = (int64_t)params->max_queries * p->heads, items = rows * p->v_head_dim / 4;
  MKI_SUPPORT((double)slots * (double)items < 0x1p33, "the splits would need over 128 GiB; split_size is %d",
              params->split_size);
  c->jobs_offset = mki_reserve(&c->plan, jobs * (int64_t)sizeof(mk_split_job));
  c->weights_offset = mki_reserve(&c->plan, slots * rows * 2 * (int64_t)sizeof(float));
  c->out_offset = mki_reserve(&c->plan, slots * items * 4 * (int64_t)sizeof(float));

  /* Sharing shortens the wait while threads are idle. It also sets the order of the sums, so fixed splits fix it. */
  params->sharers = params->split_size ? FIXED_SHARERS : 1;
  while (!params->split_size && params->sharers < MOST_SHARERS && 4 * params->sharers < params->teams &&
         2 * jobs * items * params->sharers <= (int64_t)device->sm_count * THREADS_PER_SM)
    params->sharers *= 2;
  params->blocks_per_job = (int32_t)mki_ceil_div(items * params->sharers, c->combine_row->info.threads);
  c->combine_blocks = jobs * params->blocks_per_job;
  return MK_OK;
}

/* A second block on an SM streams while the first is between sequences or short of arithmetic. Where neither happens,
 * it only doubles the splits. */
static inline bool mki_decode_goes_alone(const mk_device *device, const mki_decode *c, int64_t team_size) {
  const mk_attention_problem *p = &c->params.problem;
  const int64_t teams = device->sm_count / team_size;
  const bool is_light = mki_is_half(c->attention.desc.k.dtype) && c->params.max_queries * p->group <= 16 &&
                        (!p->pages.table || p->pages.page_size >= 16);
  const bool fills_the_gpu = 10 * teams * team_size >= 9 * (int64_t)device->sm_count;
  return is_light && fills_the_gpu && p->batch <= teams && !c->params.split_size &&
         c->row->info.family == MK_FAMILY_MMA;
}

/* As many teams as run at once, unless even full caches could not occupy them. */
static inline mk_status mki_decode_teams(const mk_device *device, mki_decode *c) {
  enum { RESERVED_PER_BLOCK = 1024, GAP_ALONE = 3 };
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)c->row->traits;
  mk_attention_decode_params *params = &c->params;
  const mk_attention_problem *p = &params->problem;
  if (p->batch == 0 || params->max_queries == 0) return MK_OK;
  params->row_tiles = (int32_t)mki_ceil_div((int64_t)params->max_queries * p->group, traits->tile_m);
  const int64_t fitting = device->shared_bytes_per_sm / (c->row->info.shared_bytes + RESERVED_PER_BLOCK);
  const int64_t sharing = mki_max(mki_min(c->row->blocks_per_sm, fitting), 1);
  const int64_t team_size = (int64_t)p->kv_heads * params->row_tiles;
  c->alone = sharing > 1 && mki_decode_goes_alone(device, c, team_size);
  const int64_t resident = device->sm_count * (c->alone ? 1 : sharing);
  const int64_t units = params->split_size ? params->max_splits : mki_max(mki_ceil_div(c->max_keys, traits->tile_n), 1);
  params->teams = (int32_t)mki_min(mki_max(resident / team_size, 1), p->batch * units);
  /* A gap below the number of teams lets runs end with the sequences, where those are equal. */
  params->gap = params->split_size ? 0 : c->alone ? (int32_t)mki_min(GAP_ALONE, params->teams - 1) : 1;
  MKI_SUPPORT(p->batch * (units + params->gap) < 1 << 30,
              "%d sequences of up to %lld keys are too many to deal out in one call", p->batch, (long long)c->max_keys);
  params->unit_keys = params->split_size ? params->split_size : traits->tile_n;
  params->by_teams = mki_divisor(params->teams);
  params->by_unit_keys = mki_divisor(params->unit_keys);
  c->blocks = params->teams * team_size;
  const bool may_split = units > 1 && (params->split_size || params->teams > 1);
  return may_split && !params->unmerged ? mki_decode_combination(device, c) : MK_OK;
}

static inline mk_status mki_decode_prepare(const mk_device *their_device, const mk_attention_decode_desc *desc,
                                           mki_decode *c) {
  const mki_attention *a = &c->attention;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_decode_inputs(desc, c));
  c->plan = mk_plan_init();
  MKI_TRY(mki_decode_outputs(c));
  const mki_request request = {"attention_decode", "attention_decode", a->desc.family, a->desc.kernel, a,
                               mki_decode_cost,    mki_decode_describe};
  MKI_TRY(mki_select(&device, &request, &c->plan, &c->row));
  return mki_decode_teams(&device, c);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_decode_data(const mki_decode *c) {
  const mk_attention_decode_desc *d = &c->desc;
  const mk_attention_problem *p = &c->attention.problem;
  MKI_REQUIRE(mki_present(d->unmerged ? &d->split_out : &c->attention.desc.out),
              "%s is absent; only a plan can do without it", d->unmerged ? "split_out" : "out");
  MKI_TRY(mki_attention_data(&c->attention.desc));
  MKI_TRY(mki_check_data("split_out", &d->split_out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("split_lse", &d->split_lse, 0));
  MKI_SUPPORT(p->head_dim <= MKI_WIDEST_V || memcmp(&p->k, &p->v, sizeof p->k) == 0,
              "the head dim of k is %d, so v must be its first columns, with the same data and strides", p->head_dim);
  return MK_OK;
}

static inline mk_status mki_decode_launch_main(mk_context *context, mki_decode *c, mk_stream stream) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)c->row->traits;
  mk_attention_decode_tma_params params;
  if (c->alone) return mki_launch_alone(context, c->row, &c->params, c->blocks, stream);
  if (c->row->info.family == MK_FAMILY_MMA) return mki_launch(context, c->row, &c->params, c->blocks, 1, stream);
  memset(&params, 0, sizeof params);
  params.common = c->params;
  params.page_run = mki_page_run(c->params.problem.pages.page_size, traits->tile_n);
  MKI_TRY(mki_cache_maps(context, &c->attention.desc, params.page_run, &params.k_map, &params.v_map));
  return mki_launch(context, c->row, &params, c->blocks, 1, stream);
}

static inline mk_status mki_decode_launch(mk_context *context, mki_decode *c, char *workspace, mk_stream stream) {
  if (c->combine_blocks) {
    c->params.jobs = (mk_split_job *)(void *)(workspace + c->jobs_offset);
    c->params.partial_weights = (float *)(void *)(workspace + c->weights_offset);
    c->params.partial_out = (float *)(void *)(workspace + c->out_offset);
  }
  MKI_TRY(mki_decode_launch_main(context, c, stream));
  return c->combine_blocks ? mki_launch(context, c->combine_row, &c->params, c->combine_blocks, 1, stream) : MK_OK;
}

MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc,
                                          mk_plan *plan) {
  mki_decode decode;
  MKI_TRY(mki_decode_prepare(device, desc, &decode));
  return mki_export("plan", plan, &decode.plan, sizeof decode.plan);
}

MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream) {
  mki_decode decode;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_decode_prepare(&context->device, desc, &decode));
  MKI_TRY(mki_decode_data(&decode));
  MKI_TRY(mki_check_workspace(&decode.plan, workspace, workspace_bytes));
  if (decode.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_decode_launch(context, &decode, (char *)workspace, stream));
}

MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc,
                                           mk_stream stream) {
  mki_decode decode;
  MKI_TRY(mki_decode_inputs(desc, &decode));
  return mki_attention_check(context, &decode.attention.desc, decode.params.max_queries, stream);
}

/* Which attention_forward kernels fit a call, and which of them is fastest. */

typedef struct mki_attention_forward_traits {
  int32_t head_dim, v_head_dim;
  mk_dtype dtype, q_dtype, out_dtype;
  int32_t paged, softcap, alibi, mask, fast_fp8;
  int32_t tile_m, tile_n;
  int32_t v_parts; /* tiles across a head of V */
  int32_t speed;   /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
} mki_attention_forward_traits;

static inline const mki_attention_forward_traits *mki_forward_traits(const mki_row *row) {
  return (const mki_attention_forward_traits *)row->traits;
}

/* Whether any manifest could give a kernel for this call. */
static inline mk_status mki_forward_supported(const mki_attention *a) {
  const mk_dtype q = a->desc.q.dtype, k = a->desc.k.dtype, out = a->out.dtype;
  MKI_SUPPORT(a->problem.head_dim <= 512 && a->problem.v_head_dim <= 512,
              "the head dims of q and v are %d and %d; they may be at most 512", a->problem.head_dim,
              a->problem.v_head_dim);
  if (k == MK_E4M3)
    MKI_SUPPORT(q == MK_E4M3 && out != MK_F32,
                "q.dtype is %s and out.dtype %s; with an e4m3 k they must be e4m3 and 16-bit", mk_dtype_name(q),
                mk_dtype_name(out));
  else
    MKI_SUPPORT((q == k || q == MK_F32) && (out == k || out == MK_F32),
                "q.dtype is %s and out.dtype %s; each must be that of k, %s, or f32", mk_dtype_name(q),
                mk_dtype_name(out), mk_dtype_name(k));
  return MK_OK;
}

static inline bool mki_forward_fits(const mki_attention_forward_traits *t, const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  return t->head_dim >= a->problem.head_dim && t->v_head_dim >= a->problem.v_head_dim && t->dtype == d->k.dtype &&
         t->q_dtype == d->q.dtype && t->out_dtype == a->out.dtype && t->paged == mki_present(&d->page_table) &&
         t->softcap >= (d->softcap > 0) && t->alibi >= mki_present(&d->alibi_slopes) &&
         t->mask >= mki_present(&d->mask) && t->fast_fp8 <= d->fast_fp8;
}

/* The keys that a typical tile of queries walks over, with the padding at a mask's edges. */
static inline int64_t mki_keys_walked(const mki_attention_forward_traits *t, const mk_attention_problem *p,
                                      int64_t queries, int64_t keys) {
  if (p->window_left >= keys && p->window_right >= queries) return mki_round_up(keys, t->tile_n);
  const int64_t window = (int64_t)p->window_left + p->window_right, triangle = keys - mki_min(queries, keys) / 2;
  if (window < triangle) return mki_round_up(window + t->tile_m, t->tile_n);
  return triangle + t->tile_m / 2 + (t->tile_m % t->tile_n ? t->tile_n / 2 : 0);
}

/* The busiest SM's work, in whole tiles, over the kernel's speed. */
static inline double mki_forward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_forward_traits *t = mki_forward_traits(row);
  const mki_attention *a = (const mki_attention *)call;
  const mk_attention_problem *p = &a->problem;
  if (!mki_forward_fits(t, a)) return MKI_NO_FIT;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  /* Where key lengths are on the device, the buffer's size must not count: spare room would change the result's bits.
   */
  const bool keys_known =
      a->desc.k.rank == 4 && !mki_present(&a->desc.seqlens_k) && !mki_present(&a->desc.cu_seqlens_k);
  const int64_t keys = mki_keys_walked(t, p, queries, keys_known ? mki_max(p->keys.rows, 1) : queries);
  const double tiles = (double)mki_ceil_div(queries, t->tile_m) * p->heads * (double)mki_max(p->batch, 1);
  const double rounds = mki_attention_is_uneven(a) ? fmax(tiles / device->sm_count, 1) : ceil(tiles / device->sm_count);
  double speed = t->speed * (1 - 0.05 * (t->softcap + t->alibi + t->mask));
  if (t->paged && row->info.family != MK_FAMILY_MMA) /* short copies starve TMA */
    speed *= fmin(mki_page_run(p->pages.page_size, t->tile_n) / 12.0, 1);
  return rounds * t->tile_m * (double)keys * (t->head_dim * t->v_parts + t->v_head_dim) / speed;
}

static inline void mki_forward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  const mk_attention_desc *d = &a->desc;
  const mk_dtype usual_out = d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  char v_head_dim[32] = "", out_dtype[32] = "";
  if (a->problem.v_head_dim != a->problem.head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  if (a->out.dtype != usual_out)
    (void)snprintf(out_dtype, sizeof out_dtype, ", out_dtype = \"%s\"", mk_dtype_name(a->out.dtype));
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s%s%s%s%s%s%s", a->problem.head_dim, v_head_dim,
                 mk_dtype_name(d->k.dtype), d->q.dtype == MK_F32 ? ", q_dtype = \"f32\"" : "", out_dtype,
                 mki_present(&d->page_table) ? ", paged = true" : "", d->softcap > 0 ? ", softcap = true" : "",
                 mki_present(&d->alibi_slopes) ? ", alibi = true" : "", mki_present(&d->mask) ? ", mask = true" : "",
                 d->fast_fp8 && d->k.dtype == MK_E4M3 ? ", fast_fp8 = true" : "");
}

/* Planning and launching attention_forward. */

typedef struct mki_forward {
  mki_attention attention;
  const mki_row *row;
  mki_schedule_plan schedule;
  mk_tensor mask_tiles; /* the shape of the flags, as a tensor of bytes */
  int64_t mask_tile_count;
  size_t mask_tiles_offset;
  mk_plan plan;
} mki_forward;

static inline mk_status mki_forward_schedule(const mk_device *device, mki_forward *f) {
  const mk_attention_desc *d = &f->attention.desc;
  const mk_attention_problem *p = &f->attention.problem;
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  mk_tile_table_params *table = &f->schedule.params;
  MKI_SUPPORT(p->heads < 1 << 30, "q has %d heads; it must have fewer than 2^30", p->heads);
  memset(&f->schedule, 0, sizeof f->schedule);
  table->tiled = p->queries;
  table->streamed = p->keys;
  table->tile_rows = traits->tile_m;
  table->schedule.batch = p->batch;
  table->schedule.heads = p->heads * traits->v_parts;
  table->schedule.group = p->group * traits->v_parts;
  table->schedule.ragged = d->q.rank == 3 || mki_present(&d->seqlens_q);
  return mki_plan_schedule(&f->schedule, d->q.rank == 3, mki_attention_is_uneven(&f->attention),
                           f->row->info.family != MK_FAMILY_MMA, (int64_t)device->sm_count * f->row->blocks_per_sm,
                           &f->plan);
}

static inline mk_status mki_plan_mask_tiles(mki_forward *f) {
  const int64_t *shape = f->attention.desc.mask.shape;
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  f->mask_tiles = mk_tensor4(NULL, MK_E4M3, shape[0], shape[1], mki_ceil_div(shape[2], traits->tile_m),
                             mki_ceil_div(shape[3], traits->tile_n));
  const double count =
      (double)shape[0] * (double)shape[1] * (double)f->mask_tiles.shape[2] * (double)f->mask_tiles.shape[3];
  MKI_SUPPORT(count < 0x1p31, "mask has %.0f tiles; it must have fewer than 2^31", count);
  f->mask_tile_count = (int64_t)count;
  f->mask_tiles_offset = mki_reserve(&f->plan, f->mask_tile_count);
  return MK_OK;
}

static inline mk_status mki_forward_prepare(const mk_device *their_device, const mk_attention_desc *desc,
                                            mki_forward *f) {
  mki_attention *a = &f->attention;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_attention_inputs(desc, a));
  MKI_TRY(mki_attention_outputs(a));
  MKI_TRY(mki_forward_supported(a));
  const mki_request request = {"attention_forward", "attention_forward", a->desc.family, a->desc.kernel, a,
                               mki_forward_cost,    mki_forward_describe};
  f->plan = mk_plan_init();
  f->plan.outputs[f->plan.output_count++] = a->out;
  f->plan.outputs[f->plan.output_count++] = a->lse;
  MKI_TRY(mki_select(&device, &request, &f->plan, &f->row));
  MKI_TRY(mki_plan_mask_tiles(f));
  return mki_forward_schedule(&device, f);
}

static inline mk_status mki_forward_maps(const mk_context *context, const mki_forward *f,
                                         mk_attention_forward_params *params) {
  const int32_t warp_rows = f->row->info.family == MK_FAMILY_TCGEN05 ? 32 : 16, warpgroup_rows = 4 * warp_rows;
  const mk_attention_desc *d = &f->attention.desc;
  params->page_run = mki_page_run(params->problem.pages.page_size, mki_forward_traits(f->row)->tile_n);
  MKI_TRY(mki_sequence_map(context, &d->q, warpgroup_rows, &params->q_map));
  MKI_TRY(mki_cache_maps(context, d, params->page_run, &params->k_map, &params->v_map));
  return mki_sequence_map(context, &d->out, warp_rows, &params->out_map);
}

static inline mk_status mki_launch_mask_tiles(mk_context *context, const mki_forward *f, void *workspace,
                                              mk_stream stream, mk_mask_tiles *tiles) {
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  const int64_t *shape = f->attention.desc.mask.shape;
  mk_mask_tiles_params params = {f->attention.problem.mask,
                                 (char *)workspace + f->mask_tiles_offset,
                                 (int32_t)shape[1],
                                 (int32_t)shape[2],
                                 (int32_t)shape[3],
                                 traits->tile_m,
                                 traits->tile_n};
  tiles->rows.data = params.flags;
  tiles->rows.batch_stride = mki_stride(&f->mask_tiles, 0);
  tiles->rows.head_stride = mki_stride(&f->mask_tiles, 1);
  tiles->rows.row_stride = mki_stride(&f->mask_tiles, 2);
  tiles->key_stride = (int32_t)mki_stride(&f->mask_tiles, 3);
  return mki_launch(context, mki_helper(f->row, "mask_tiles", NULL), &params, f->mask_tile_count, 1, stream);
}

static inline mk_status mki_forward_launch(mk_context *context, mki_forward *f, void *workspace, mk_stream stream) {
  mk_attention_forward_params params;
  memset(&params, 0, sizeof params);
  params.problem = f->attention.problem;
  if (f->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_forward_maps(context, f, &params));
  if (f->mask_tile_count) MKI_TRY(mki_launch_mask_tiles(context, f, workspace, stream, &params.mask_tiles));
  MKI_TRY(mki_launch_schedule(context, f->row, &f->schedule, workspace, stream));
  params.schedule = f->schedule.params.schedule;
  return mki_launch(context, f->row, &params, f->schedule.blocks, 1, stream);
}

MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  mki_forward forward;
  MKI_TRY(mki_forward_prepare(device, desc, &forward));
  return mki_export("plan", plan, &forward.plan, sizeof forward.plan);
}

MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream) {
  mki_forward forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_forward_prepare(&context->device, desc, &forward));
  MKI_REQUIRE(mki_present(&forward.attention.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_attention_data(&forward.attention.desc));
  MKI_TRY(mki_check_workspace(&forward.plan, workspace, workspace_bytes));
  if (forward.schedule.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_forward_launch(context, &forward, workspace, stream));
}

/* Validating a grouped GEMM's descriptor, and putting its three forms in the one shape that kernels know. */

#define MKI_MAX_GEMM_SIZE (1 << 30) /* leaves room to round any size up to whole tiles */

typedef struct mki_gemm {
  mk_grouped_gemm_desc desc;
  int64_t m, n, k;
  mk_tensor result;           /* contiguous, with no data */
  mk_tensor left, right, out; /* as in mk_gemm_problem, each with a last stride of 1 */
  mk_gemm_form kernel_form;   /* a w that is stored as [G, K, N] trades forward for dx, and dx for forward */
  mk_gemm_problem problem;
} mki_gemm;

MK_API mk_grouped_gemm_desc mk_grouped_gemm_desc_init(void) {
  mk_grouped_gemm_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline const char *mki_gemm_form_name(mk_gemm_form form) {
  return form == MK_GEMM_FORWARD ? "forward" : form == MK_GEMM_DX ? "dx" : "dw";
}

static inline const char *mki_gemm_output_name(mk_gemm_form form) {
  return form == MK_GEMM_FORWARD ? "y" : form == MK_GEMM_DX ? "x" : "w";
}

/* An optional, contiguous vector. A negative length is any length. */
static inline mk_status mki_check_gemm_vector(const char *name, const mk_tensor *tensor, mk_dtype dtype, int64_t length,
                                              const char *meaning) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(dtype), 1, 1));
  if (mki_present(tensor) && length >= 0) MKI_TRY(mki_check_size(name, tensor, 0, length, meaning));
  return mki_check_unit_stride(name, tensor);
}

/* An optional number for each row of w. */
static inline mk_status mki_check_gemm_columns(const char *name, const mk_tensor *tensor, uint32_t dtypes,
                                               const mk_tensor *w) {
  MKI_TRY(mki_check_optional(name, tensor, dtypes, 2, 2));
  if (!mki_present(tensor)) return MK_OK;
  MKI_TRY(mki_check_size(name, tensor, 0, w->shape[0], "the number of groups"));
  MKI_TRY(mki_check_size(name, tensor, 1, w->shape[1], "N"));
  return mki_check_unit_stride(name, tensor);
}

static inline mk_status mki_check_gemm_operand(const char *name, const mk_tensor *tensor, int32_t rank, bool is_output,
                                               uint32_t dtypes) {
  return is_output ? mki_check_optional(name, tensor, dtypes, rank, rank)
                   : mki_check_tensor(name, tensor, dtypes, rank, rank);
}

static inline mk_status mki_gemm_check_dtypes(const mk_grouped_gemm_desc *d) {
  const bool forward = d->form == MK_GEMM_FORWARD;
  const mk_dtype dtype = d->form == MK_GEMM_DX ? d->w.dtype : d->x.dtype;
  MKI_TRY(mki_check_tensor(d->form == MK_GEMM_DX ? "w" : "x", d->form == MK_GEMM_DX ? &d->w : &d->x,
                           MKI_HALVES | MKI_DTYPE(MK_E4M3), 2, 3));
  MKI_SUPPORT(forward || dtype != MK_E4M3, "form is %s, which takes bf16 or f16, not e4m3",
              mki_gemm_form_name(d->form));
  MKI_TRY(mki_check_gemm_operand("x", &d->x, 2, d->form == MK_GEMM_DX, MKI_DTYPE(dtype)));
  MKI_TRY(mki_check_gemm_operand("w", &d->w, 3, d->form == MK_GEMM_DW, MKI_DTYPE(dtype)));
  return mki_check_gemm_operand("y", &d->y, 2, forward, MKI_DTYPE(dtype == MK_E4M3 ? MK_BF16 : dtype));
}

/* Finds M, N, K and G from the inputs alone. */
static inline mk_status mki_gemm_find_sizes(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX, dw = d->form == MK_GEMM_DW;
  const mk_tensor *groups = mki_present(&d->sizes) ? &d->sizes : &d->offsets;
  const mk_tensor *input = dx ? &d->y : &d->x, *input_rows = dx ? &d->y_rows : &d->x_rows;
  const int64_t group_count = dw ? -1 : d->w.shape[0];
  g->m = mki_present(input_rows) ? input_rows->shape[0] : input->shape[0];
  g->n = dw ? d->y.shape[1] : d->w.shape[1];
  g->k = dw ? d->x.shape[1] : d->w.shape[2];
  MKI_TRY(mki_check_gemm_vector("sizes", &d->sizes, MK_I32, group_count, "the first size of w"));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, group_count, "the first size of w"));
  MKI_REQUIRE(!mki_present(&d->sizes) || !mki_present(&d->offsets), "sizes and offsets are both given; give one");
  MKI_REQUIRE(mki_present(groups) || !mki_present(&d->w) || d->w.shape[0] == 1,
              "w has %lld groups, so sizes or offsets must be given", (long long)d->w.shape[0]);
  MKI_TRY(mki_check_gemm_vector("x_rows", &d->x_rows, MK_I32, dx ? g->m : -1, "M"));
  MKI_TRY(mki_check_gemm_vector("y_rows", &d->y_rows, MK_I32, dx ? -1 : g->m, "M"));
  g->problem.groups = (const int32_t *)groups->data;
  g->problem.group_count = mki_present(groups) ? (int32_t)groups->shape[0] : 1;
  g->problem.groups_are_ends = groups == &d->offsets;
  MKI_SUPPORT(mki_max(mki_max(g->m, g->n), mki_max(g->k, g->problem.group_count)) <= MKI_MAX_GEMM_SIZE,
              "M, N, K and G are %lld, %lld, %lld and %d; each may be at most 2^30", (long long)g->m, (long long)g->n,
              (long long)g->k, g->problem.group_count);
  return MK_OK;
}

/* x or y, with the index array that leads into it. */
static inline mk_status mki_gemm_check_side(const char *name, const mk_tensor *tensor, const mk_tensor *indices,
                                            int64_t m, int64_t width) {
  MKI_REQUIRE(mki_present(tensor) || !mki_present(indices), "%s is absent, but %s_rows leads into it", name, name);
  if (!mki_present(tensor)) return MK_OK;
  if (!mki_present(indices)) MKI_TRY(mki_check_size(name, tensor, 0, m, "M"));
  MKI_REQUIRE(tensor->shape[0] > 0 || m == 0, "%s has no rows for %s_rows to name", name, name);
  MKI_TRY(mki_check_size(name, tensor, 1, width, *name == 'x' ? "K" : "N"));
  return mki_check_unit_stride(name, tensor);
}

static inline mk_status mki_gemm_check_options(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  MKI_REQUIRE(d->x.dtype == MK_E4M3 || (!mki_present(&d->x_scale) && !mki_present(&d->w_scale)),
              "x_scale and w_scale go with e4m3 inputs only");
  MKI_REQUIRE(d->form == MK_GEMM_FORWARD || !mki_present(&d->bias), "form is %s, which takes no bias",
              mki_gemm_form_name(d->form));
  MKI_SUPPORT(d->form != MK_GEMM_DW ||
                  (!mki_present(&d->token_weights) && !mki_present(&d->x_rows) && !mki_present(&d->y_rows)),
              "form is dw, which takes no token_weights, x_rows or y_rows");
  MKI_SUPPORT(!d->reserved[0] && !d->reserved[1], "desc sets a reserved field, which this older bundle does not know");
  MKI_TRY(mki_check_gemm_vector("x_scale", &d->x_scale, MK_F32, d->x.shape[0], "the rows of x"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, g->m, "M"));
  MKI_TRY(mki_check_gemm_columns("w_scale", &d->w_scale, MKI_DTYPE(MK_F32), &d->w));
  return mki_check_gemm_columns("bias", &d->bias, MKI_DTYPE(MK_F32) | MKI_DTYPE(g->result.dtype), &d->w);
}

static inline mk_tensor mki_gemm_result(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  if (d->form == MK_GEMM_DW) return mk_tensor3(NULL, d->x.dtype, g->problem.group_count, g->n, g->k);
  if (d->form == MK_GEMM_DX) return mk_tensor2(NULL, d->w.dtype, mki_present(&d->x) ? d->x.shape[0] : g->m, g->k);
  return mk_tensor2(NULL, d->x.dtype == MK_E4M3 ? MK_BF16 : d->x.dtype, mki_present(&d->y) ? d->y.shape[0] : g->m,
                    g->n);
}

/* Sorts x, w and y into left, right and out. An absent output counts as contiguous. */
static inline mk_status mki_gemm_arrange(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const mk_tensor *x = mki_present(&d->x) ? &d->x : &g->result, *y = mki_present(&d->y) ? &d->y : &g->result;
  mk_tensor w = mki_present(&d->w) ? d->w : g->result;
  const bool flipped = w.shape[2] > 1 && w.stride[2] != 1;
  MKI_SUPPORT(!flipped || w.shape[1] <= 1 || w.stride[1] == 1,
              "w.stride[1] and w.stride[2] are %lld and %lld; one of them must be 1", (long long)w.stride[1],
              (long long)w.stride[2]);
  MKI_SUPPORT(!flipped || w.dtype != MK_E4M3, "w.stride[2] is %lld; in e4m3 it must be 1", (long long)w.stride[2]);
  if (flipped) w = mk_tensor3_strided(w.data, w.dtype, w.shape[0], w.shape[2], w.shape[1], w.stride[0], w.stride[2], 1);

  if (d->form == MK_GEMM_DW) {
    g->kernel_form = MK_GEMM_DW;
    g->left = flipped ? *x : *y;
    g->right = flipped ? *y : *x;
    g->out = w;
  } else {
    const bool dx = d->form == MK_GEMM_DX;
    g->kernel_form = dx != flipped ? MK_GEMM_DX : MK_GEMM_FORWARD;
    g->left = dx ? *y : *x;
    g->right = w;
    g->out = dx ? *x : *y;
  }
  return mki_check_writable(mki_gemm_output_name(d->form), &g->out);
}

static inline mk_matrices mki_matrices_of(const mk_tensor *tensor) {
  const mk_matrices matrices = {(char *)tensor->data, tensor->rank == 3 ? mki_stride(tensor, 0) : 0,
                                tensor->rank >= 2 ? mki_stride(tensor, tensor->rank - 2) : 0};
  return matrices;
}

static inline bool mki_has_aligned_rows(const mk_tensor *tensor) {
  const mk_matrices matrices = mki_matrices_of(tensor);
  const int64_t row_bytes = tensor->shape[tensor->rank - 1] * (int64_t)mk_dtype_bytes(tensor->dtype);
  return (row_bytes | matrices.row_stride | matrices.group_stride) % MKI_DATA_ALIGNMENT == 0;
}

static inline void mki_gemm_fill_problem(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX, dw = d->form == MK_GEMM_DW;
  mk_gemm_problem *p = &g->problem;
  p->left = mki_matrices_of(&g->left);
  p->right = mki_matrices_of(&g->right);
  p->out = mki_matrices_of(&g->out);
  p->rows = (int32_t)(dw ? g->out.shape[1] : g->m);
  p->columns = (int32_t)g->out.shape[g->out.rank - 1];
  p->depth = (int32_t)(dw ? g->m : g->left.shape[1]);
  p->aligned = mki_has_aligned_rows(&g->left) && mki_has_aligned_rows(&g->right) && mki_has_aligned_rows(&g->out);
  p->left_rows = (const int32_t *)(dx ? d->y_rows.data : d->x_rows.data);
  p->out_rows = (const int32_t *)(dx ? d->x_rows.data : d->y_rows.data);
  p->left_scale = (const float *)d->x_scale.data;
  p->row_weights = (const float *)d->token_weights.data;
  p->right_scale = mki_matrices_of(&d->w_scale);
  p->bias = mki_matrices_of(&d->bias);
  p->bias_is_f32 = d->bias.dtype == MK_F32;
  p->add = d->add;
}

static inline mk_status mki_gemm_validate(const mk_grouped_gemm_desc *desc, mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  MKI_TRY(mki_import("desc", desc, &g->desc, sizeof g->desc));
  MKI_REQUIRE((size_t)d->form <= MK_GEMM_DW, "form is %d, which is no mk_gemm_form", (int)d->form);
  MKI_TRY(mki_gemm_check_dtypes(d));
  MKI_TRY(mki_gemm_find_sizes(g));
  MKI_TRY(mki_gemm_check_side("x", &d->x, &d->x_rows, g->m, g->k));
  MKI_TRY(mki_gemm_check_side("y", &d->y, &d->y_rows, g->m, g->n));
  g->result = mki_gemm_result(g);
  if (d->form == MK_GEMM_DW) MKI_TRY(mki_check_like("w", &d->w, &g->result));
  MKI_TRY(mki_gemm_check_options(g));
  MKI_TRY(mki_gemm_arrange(g));
  mki_gemm_fill_problem(g);
  return MK_OK;
}

static inline mk_status mki_gemm_check_data(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const size_t alignment = g->problem.aligned ? MKI_DATA_ALIGNMENT : 0;
  MKI_TRY(mki_check_data("x", &d->x, alignment));
  MKI_TRY(mki_check_data("w", &d->w, alignment));
  MKI_TRY(mki_check_data("y", &d->y, alignment));
  MKI_TRY(mki_check_data("sizes", &d->sizes, 0));
  MKI_TRY(mki_check_data("offsets", &d->offsets, 0));
  MKI_TRY(mki_check_data("x_scale", &d->x_scale, 0));
  MKI_TRY(mki_check_data("w_scale", &d->w_scale, 0));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("token_weights", &d->token_weights, 0));
  MKI_TRY(mki_check_data("x_rows", &d->x_rows, 0));
  return mki_check_data("y_rows", &d->y_rows, 0);
}

/* The opt-in check of the promises that a grouped GEMM's index tensors make. */

/* Host copies; NULL where absent. */
typedef struct mki_gemm_indices {
  int32_t *sizes, *offsets, *x_rows, *y_rows;
  bool *written; /* for each row of the output */
} mki_gemm_indices;

/* Checks the groups, and gives the number of rows that they use. */
static inline mk_status mki_check_groups(const mki_gemm *g, const mki_gemm_indices *host, int64_t *used) {
  *used = g->problem.group_count == 1 && !host->sizes && !host->offsets ? g->m : 0;
  for (int32_t group = 0; (host->sizes || host->offsets) && group < g->problem.group_count; group++) {
    const char *name = host->sizes ? "sizes" : "offsets";
    const int32_t entry = host->sizes ? host->sizes[group] : host->offsets[group];
    const int64_t before = host->sizes ? *used : 0;
    MKI_REQUIRE(before + entry >= *used && before + entry <= g->m, "%s[%d] is %d; it must be from %lld to %lld", name,
                group, entry, (long long)(*used - before), (long long)(g->m - before));
    *used = before + entry;
  }
  return MK_OK;
}

/* With `written`, no row may come twice. */
static inline mk_status mki_check_row_indices(char side, const int32_t *indices, int64_t used, int64_t rows,
                                              bool *written) {
  for (int32_t row = 0; indices && row < used; row++) {
    const int32_t index = indices[row];
    MKI_REQUIRE(index >= 0 && index < rows, "%c_rows[%d] is %d; %c has %lld rows", side, row, index, side,
                (long long)rows);
    if (!written) continue;
    MKI_REQUIRE(!written[index], "%c_rows[%d] is %d, like an earlier entry; only add allows that", side, row, index);
    written[index] = true;
  }
  return MK_OK;
}

static inline mk_status mki_gemm_read_and_check(const mk_context *context, const mki_gemm *g, mk_stream stream,
                                                mki_gemm_indices *host) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX;
  int64_t used = 0;
  MKI_TRY(mki_read_back(context, &d->sizes, stream, &host->sizes));
  MKI_TRY(mki_read_back(context, &d->offsets, stream, &host->offsets));
  MKI_TRY(mki_read_back(context, &d->x_rows, stream, &host->x_rows));
  MKI_TRY(mki_read_back(context, &d->y_rows, stream, &host->y_rows));
  MKI_TRY(mki_check_groups(g, host, &used));
  if (g->problem.out_rows && !d->add) {
    host->written = (bool *)calloc((size_t)g->out.shape[0] + 1, sizeof(bool));
    if (!host->written) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to check the output's rows");
  }
  MKI_TRY(mki_check_row_indices('x', host->x_rows, used, d->x.shape[0], dx ? host->written : NULL));
  return mki_check_row_indices('y', host->y_rows, used, d->y.shape[0], dx ? NULL : host->written);
}

MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream) {
  mki_gemm gemm;
  mki_gemm_indices host = {NULL, NULL, NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_gemm_validate(desc, &gemm));
  MKI_TRY(mki_gemm_check_data(&gemm));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_gemm_read_and_check(context, &gemm, stream, &host);
  free(host.sizes);
  free(host.offsets);
  free(host.x_rows);
  free(host.y_rows);
  free(host.written);
  return mki_leave(context, pushed, status);
}

/* Planning and launching grouped_gemm. */

typedef struct mki_grouped_gemm_traits {
  mk_dtype dtype;
  mk_gemm_form form;
  int32_t fast_accum;
  int32_t tile_m;
  int32_t tile_n;
  int32_t n; /* 0 unless the manifest fixed it */
  int32_t k;
  int32_t speed; /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
} mki_grouped_gemm_traits;

typedef struct mki_gemm_launch {
  mki_gemm gemm;
  const mki_row *row;
  mk_gemm_schedule schedule;
  int64_t blocks; /* 0 if there is nothing to do */
  mk_plan plan;
} mki_gemm_launch;

/* The host cannot see the groups, so it plans for equal ones: this many, with this many rows of out each. */
static inline int64_t mki_gemm_busy_groups(const mki_gemm *g) {
  return mki_max(g->kernel_form == MK_GEMM_DW ? g->problem.group_count : mki_min(g->problem.group_count, g->m), 1);
}

static inline int64_t mki_gemm_typical_rows(const mki_gemm *g) {
  return mki_max(mki_ceil_div(g->problem.rows, g->kernel_form == MK_GEMM_DW ? 1 : mki_gemm_busy_groups(g)), 1);
}

/* The N and K that the kernel's form sees. */
static inline int32_t mki_gemm_kernel_n(const mki_gemm *g) {
  return (int32_t)(g->kernel_form == MK_GEMM_DW ? g->out : g->right).shape[1];
}

static inline int32_t mki_gemm_kernel_k(const mki_gemm *g) {
  return (int32_t)(g->kernel_form == MK_GEMM_DW ? g->out : g->right).shape[2];
}

static inline bool mki_gemm_fits(const mki_row *row, const mki_gemm *g) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)row->traits;
  return traits->dtype == g->left.dtype && traits->form == g->kernel_form &&
         (g->desc.fast_accum || !traits->fast_accum) && (g->problem.aligned || row->info.family == MK_FAMILY_MMA) &&
         (!traits->n || traits->n == mki_gemm_kernel_n(g)) && (!traits->k || traits->k == mki_gemm_kernel_k(g));
}

/* The rows of both operands that a group's tiles load, over speed. Real groups are uneven, so take a large one. */
static inline double mki_gemm_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)row->traits;
  const mki_gemm *g = (const mki_gemm *)call;
  (void)device;
  if (!mki_gemm_fits(row, g)) return MKI_NO_FIT;
  const int64_t rows = mki_gemm_typical_rows(g) * (g->problem.group_count > 1 ? 5 : 1);
  const double fixed_sizes = (traits->n ? 0.99 : 1) * (traits->k ? 0.99 : 1);
  return fixed_sizes * (double)mki_ceil_div(rows, traits->tile_m) * (traits->tile_m + traits->tile_n) / traits->speed;
}

static inline void mki_gemm_describe(const void *call, char *text, size_t size) {
  const mki_gemm *g = (const mki_gemm *)call;
  const bool needs_mma = !g->problem.aligned && g->desc.family != MK_FAMILY_MMA;
  (void)snprintf(text, size, "dtype = \"%s\", form = \"%s\"%s", mk_dtype_name(g->left.dtype),
                 mki_gemm_form_name(g->kernel_form), needs_mma ? ", family = \"mma\"" : "");
}

/* Shorter tiles than the kernel's tallest can fill the last wave of teams, or the only one. They cost more
 * energy, and a GPU at its power limit gains little from a full wave, so the gain must be clear. */
static inline int32_t mki_gemm_tile_rows(const mki_gemm *g, int32_t tile_m, int64_t tiles_across, int64_t teams) {
  const int64_t rows = mki_gemm_typical_rows(g), fewest = mki_ceil_div(rows, tile_m);
  const int64_t shortest = g->kernel_form == MK_GEMM_DW ? 64 : 32;
  int64_t best = fewest;
  double best_time = HUGE_VAL;
  for (int64_t tiles = fewest; tiles < fewest + 8 && (tiles == fewest || tiles * shortest <= rows); tiles++) {
    const double height = (double)rows / (double)tiles, products = height + 16, loads = 0.4 * height + 110;
    const double waves = ceil((double)tiles * (double)tiles_across / (double)teams);
    const double time = waves * (products > loads ? products : loads);
    if (time < 0.93 * best_time) {
      best = tiles;
      best_time = time;
    }
  }
  return best == fewest ? tile_m : (int32_t)mki_ceil_div(rows, best);
}

static inline mk_status mki_gemm_schedule(const mk_device *device, mki_gemm_launch *l) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)l->row->traits;
  const mki_gemm *g = &l->gemm;
  const mk_gemm_problem *p = &g->problem;
  const bool uses_tma = l->row->info.family != MK_FAMILY_MMA, dw = g->kernel_form == MK_GEMM_DW;
  const bool gathers = mki_present(g->desc.form == MK_GEMM_DX ? &g->desc.y_rows : &g->desc.x_rows);
  const int64_t column_tiles = mki_ceil_div(p->columns, traits->tile_n);
  const int64_t blocks_per_sm =
      mki_min(l->row->blocks_per_sm, device->shared_bytes_per_sm / (l->row->info.shared_bytes + 1024));
  mk_gemm_schedule *s = &l->schedule;

  /* A pair of blocks shares its loads of left. Unless tiles are short, that is worth an idle block now and then. */
  const bool pairs = uses_tma && !gathers && traits->tile_m > 64 && device->sm_count > 1;
  s->team = pairs && (column_tiles % 2 == 0 || column_tiles > 32) ? 2 : 1;
  s->column_tiles = (int32_t)mki_ceil_div(column_tiles, s->team);
  const int64_t teams = device->sm_count * mki_max(blocks_per_sm, 1) / s->team;
  const int64_t tiles_across = mki_gemm_busy_groups(g) * s->column_tiles;
  s->tile_rows = uses_tma ? mki_gemm_tile_rows(g, traits->tile_m, tiles_across, teams) : traits->tile_m;

  const int64_t row_tiles = dw ? p->group_count * mki_ceil_div(p->rows, s->tile_rows)
                               : p->rows / s->tile_rows + mki_min(p->group_count, p->rows);
  const double most_tiles = p->group_count ? (double)row_tiles * s->column_tiles : 0;
  MKI_SUPPORT(most_tiles < 0x1p30, "the output has up to %.0f tiles; it must have fewer than 2^30", most_tiles);
  l->blocks = mki_min((int64_t)most_tiles, teams) * s->team;
  return MK_OK;
}

static inline mk_status mki_gemm_prepare(const mk_device *their_device, const mk_grouped_gemm_desc *desc,
                                         mki_gemm_launch *l) {
  mki_gemm *g = &l->gemm;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_gemm_validate(desc, g));
  MKI_SUPPORT(g->problem.aligned || (g->desc.family != MK_FAMILY_WGMMA && g->desc.family != MK_FAMILY_TCGEN05),
              "family is %s, which needs the rows and strides of x, w and y to be multiples of 16 bytes",
              mki_facts_of(g->desc.family)->name);
  const mki_request request = {"grouped_gemm", "grouped_gemm",   g->desc.family, g->desc.kernel, g,
                               mki_gemm_cost,  mki_gemm_describe};
  l->plan = mk_plan_init();
  l->plan.outputs[l->plan.output_count++] = g->result;
  if (!g->problem.aligned) l->plan.data_alignment = mk_dtype_bytes(g->result.dtype);
  MKI_TRY(mki_select(&device, &request, &l->plan, &l->row));
  return mki_gemm_schedule(&device, l);
}

/* Its dimensions are (column, row, group). */
static inline mk_status mki_matrix_map(const mk_context *context, const mk_tensor *tensor, int32_t box_rows,
                                       mk_tensor_map *map) {
  const mk_matrices matrices = mki_matrices_of(tensor);
  const int64_t *shape = &tensor->shape[tensor->rank - 2];
  const size_t element_bytes = (size_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  const mki_map_layout layout = {
      (uintptr_t)matrices.data,
      element_bytes,
      3,
      {(uint64_t)shape[1], (uint64_t)shape[0], tensor->rank == 3 ? (uint64_t)tensor->shape[0] : 1},
      {(uint64_t)matrices.row_stride, (uint64_t)matrices.group_stride},
      {(uint32_t)(MKI_PANEL_BYTES / element_bytes), (uint32_t)box_rows, 1}};
  return mki_encode_map(context, &layout, map);
}

/* A map whose copies stop at the end of any run of rows, which it takes for a sequence with one head. */
static inline mk_status mki_run_map(const mk_context *context, const mk_tensor *tensor, mk_tensor_map *map) {
  const int32_t row = tensor->rank - 2;
  const mk_tensor sequence = mk_tensor3_strided(tensor->data, tensor->dtype, tensor->shape[row], 1,
                                                tensor->shape[row + 1], tensor->stride[row], 0, 1);
  return mki_sequence_map(context, &sequence, 64, map);
}

static inline mk_status mki_gemm_maps(const mk_context *context, const mki_gemm_launch *l,
                                      mk_grouped_gemm_params *params) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)l->row->traits;
  const mki_gemm *g = &l->gemm;
  /* No map can describe an empty tensor. With no depth every load is out of bounds, so out serves as well as any. */
  mk_tensor stand_in = mk_tensor2(g->out.data, g->left.dtype, 1, MKI_DATA_ALIGNMENT / 2);
  const mk_tensor *left = g->problem.depth ? &g->left : &stand_in, *right = g->problem.depth ? &g->right : &stand_in;
  MKI_TRY(mki_run_map(context, &g->out, &params->out_map));
  if (g->kernel_form == MK_GEMM_DW) {
    MKI_TRY(mki_run_map(context, left, &params->left_maps[0]));
    return mki_run_map(context, right, &params->right_map);
  }
  for (int32_t index = 0; index < MK_LEFT_MAPS; index++)
    MKI_TRY(
        mki_matrix_map(context, left, (index + 1) * traits->tile_m / (2 * MK_LEFT_MAPS), &params->left_maps[index]));
  return mki_matrix_map(context, right, g->kernel_form == MK_GEMM_DX ? 64 : traits->tile_n, &params->right_map);
}

static inline mk_status mki_gemm_run(mk_context *context, const mki_gemm_launch *l, mk_stream stream) {
  mk_grouped_gemm_params params;
  if (l->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_gemm_maps(context, l, &params));
  params.problem = l->gemm.problem;
  params.schedule = l->schedule;
  return mki_launch(context, l->row, &params, l->blocks, l->schedule.team, stream);
}

MK_API mk_status mk_grouped_gemm_plan(const mk_device *device, const mk_grouped_gemm_desc *desc, mk_plan *plan) {
  mki_gemm_launch launch;
  MKI_TRY(mki_gemm_prepare(device, desc, &launch));
  return mki_export("plan", plan, &launch.plan, sizeof launch.plan);
}

MK_API mk_status mk_grouped_gemm(mk_context *context, const mk_grouped_gemm_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_gemm_launch launch;
  const mk_grouped_gemm_desc *d = &launch.gemm.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_gemm_prepare(&context->device, desc, &launch));
  MKI_REQUIRE(mki_present(&d->x) && mki_present(&d->w) && mki_present(&d->y),
              "%s is absent; only a plan can do without it", mki_gemm_output_name(d->form));
  MKI_TRY(mki_gemm_check_data(&launch.gemm));
  MKI_TRY(mki_check_workspace(&launch.plan, workspace, workspace_bytes));
  if (launch.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_gemm_run(context, &launch, stream));
}

/* Planning and launching the kernel that sorts tokens' choices of experts into groups. */

typedef struct mki_routing {
  mk_route_desc desc;
  const mki_row *row;
  mk_plan plan;
} mki_routing;

MK_API mk_route_desc mk_route_desc_init(void) {
  mk_route_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_route_check_matrix(const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  MKI_SUPPORT(tensor->shape[0] == 1 || tensor->stride[0] == tensor->shape[1], "%s.stride[0] is %lld; it must be %lld",
              name, (long long)tensor->stride[0], (long long)tensor->shape[1]);
  return mki_check_unit_stride(name, tensor);
}

static inline mk_status mki_route_validate(const mk_route_desc *d, mk_plan *plan) {
  MKI_REQUIRE(d->groups > 0, "groups is %d; it must be positive", d->groups);
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  const int64_t rows = d->experts.shape[0] * d->experts.shape[1];
  const mk_tensor weights = mk_tensor2(NULL, MK_F32, d->experts.shape[0], d->experts.shape[1]);
  MKI_SUPPORT(rows <= MKI_MAX_GEMM_SIZE, "experts has %lld entries; it may have at most 2^30", (long long)rows);
  MKI_TRY(mki_check_like("weights", &d->weights, &weights));
  MKI_TRY(mki_route_check_matrix("experts", &d->experts));
  MKI_TRY(mki_route_check_matrix("weights", &d->weights));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, d->groups, "the number of groups"));
  MKI_TRY(mki_check_gemm_vector("tokens", &d->tokens, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("choices", &d->choices, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, rows, "the entries in experts"));
  MKI_REQUIRE(mki_present(&d->weights) || !mki_present(&d->token_weights),
              "token_weights is asked for without weights");
  *plan = mk_plan_init();
  plan->data_alignment = sizeof(int32_t);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, d->groups);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_F32, rows);
  return MK_OK;
}

static inline double mki_route_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

/* Every grouped_gemm brings the routing kernel along. */
static inline void mki_route_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "dtype = \"bf16\"");
}

static inline mk_status mki_route_prepare(const mk_device *their_device, const mk_route_desc *desc, mki_routing *r) {
  const mki_request request = {"grouped_gemm", "route", MK_FAMILY_ANY, NULL, NULL, mki_route_cost, mki_route_describe};
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &r->desc, sizeof r->desc));
  MKI_TRY(mki_route_validate(&r->desc, &r->plan));
  return mki_select(&device, &request, &r->plan, &r->row);
}

static inline mk_status mki_route_check_data(const mk_route_desc *d) {
  MKI_REQUIRE(mki_present(&d->offsets), "offsets is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("offsets", &d->offsets, 0));
  MKI_TRY(mki_check_data("tokens", &d->tokens, 0));
  MKI_TRY(mki_check_data("choices", &d->choices, 0));
  return mki_check_data("token_weights", &d->token_weights, 0);
}

MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan) {
  mki_routing routing;
  MKI_TRY(mki_route_prepare(device, desc, &routing));
  return mki_export("plan", plan, &routing.plan, sizeof routing.plan);
}

MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream) {
  mki_routing routing;
  const mk_route_desc *d = &routing.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_route_prepare(&context->device, desc, &routing));
  MKI_TRY(mki_route_check_data(d));
  MKI_TRY(mki_check_workspace(&routing.plan, workspace, workspace_bytes));
  mk_route_params params = {(const int32_t *)d->experts.data,
                            (const float *)d->weights.data,
                            (int32_t *)d->offsets.data,
                            (int32_t *)d->tokens.data,
                            (int32_t *)d->choices.data,
                            (float *)d->token_weights.data,
                            (int32_t)(d->experts.shape[0] * d->experts.shape[1]),
                            (int32_t)d->experts.shape[1]};
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, routing.row, &params, d->groups, 1, stream));
}

/* Validating a thd descriptor. */

MK_API mk_thd_desc mk_thd_desc_init(void) {
  mk_thd_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

typedef enum mki_thd_work { MKI_THD_COPY, MKI_THD_BLEND, MKI_THD_LSE, MKI_THD_INDEX } mki_thd_work;

/* Sets of the descriptor's fields. */
enum {
  MKI_THD_OUT = 1,
  MKI_THD_INPUT = 2,
  MKI_THD_ROWS = MKI_THD_OUT | MKI_THD_INPUT,
  MKI_THD_PRIOR = 4,
  MKI_THD_LSES = 8,
  MKI_THD_SEQLENS = 16,
  MKI_THD_RANKS = 32,
  MKI_THD_RANK = 64,
  MKI_THD_PART = 128,
  MKI_THD_UPDATES = 256
};

typedef struct mki_thd_rules {
  const char *name;
  mki_thd_work work;
  int32_t fields;
  mk_status (*check_shapes)(mk_thd_desc *d); /* also fills in the shapes of absent outputs */
} mki_thd_rules;

#define MKI_THD_ANY_DTYPE (MKI_FLOATS | MKI_DTYPE(MK_E4M3) | MKI_DTYPE(MK_I32))

static inline int64_t mki_thd_batch(const mk_thd_desc *d) { return d->cu_seqlens.shape[0] - 1; }

/* The same, but for the size of one axis, counted from the end. */
static inline mk_tensor mki_thd_resized(const mk_tensor *tensor, int32_t from_end, int64_t size) {
  mk_tensor resized = *tensor;
  resized.shape[tensor->rank - from_end] = size;
  return mk_tensor_of(NULL, resized.dtype, resized.rank, resized.shape, NULL);
}

/* The tensor has the shape of `like` and one of these dtypes. */
static inline mk_status mki_thd_match(const char *name, const mk_tensor *tensor, const mk_tensor *like,
                                      uint32_t dtypes) {
  mk_tensor expected = *like;
  MKI_TRY(mki_check_tensor(name, tensor, dtypes, like->rank, like->rank));
  expected.dtype = tensor->dtype;
  return mki_check_like(name, tensor, &expected);
}

/* An absent output becomes `like`, with no data, which a plan accepts and a launch does not. */
static inline mk_status mki_thd_output(const char *name, mk_tensor *tensor, const mk_tensor *like, uint32_t dtypes) {
  if (!mki_present(tensor) && !tensor->data && !tensor->rank)
    *tensor = mk_tensor_of(NULL, like->dtype, like->rank, like->shape, NULL);
  return mki_thd_match(name, tensor, like, dtypes);
}

/* Packed or padded, with room for this many tokens. */
static inline mk_status mki_thd_whole_lse(const char *name, const mk_tensor *lse, const mk_thd_desc *d,
                                          int64_t tokens) {
  MKI_TRY(mki_check_tensor(name, lse, MKI_DTYPE(MK_F32), 2, 3));
  if (lse->rank == 3) return mki_check_size(name, lse, 0, mki_thd_batch(d), "the number of sequences");
  return lse->shape[1] >= tokens ? MK_OK : mki_check_size(name, lse, 1, tokens, "the number of tokens, or more");
}

/* Laid out like `whole`, for the tokens of one of its `pieces`. */
static inline mk_status mki_thd_piece_lse(const char *name, const mk_tensor *lse, const mk_tensor *whole,
                                          int64_t pieces) {
  int64_t columns = mki_size_from_end(whole, 1) / pieces;
  if (whole->rank == 2) columns = mki_max(columns, lse->shape[1]);
  const mk_tensor like = mki_thd_resized(whole, 1, columns);
  return mki_thd_match(name, lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_copy_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_THD_ANY_DTYPE, 3, 4));
  const int32_t tokens = mki_size_from_end(&d->input, 3);
  const mk_tensor like = mki_thd_resized(&d->input, 3, d->op == MK_THD_READ_HALF ? tokens / 2 : tokens);
  MKI_REQUIRE(d->op != MK_THD_READ_HALF || d->part != MK_THD_WHOLE, "part is MK_THD_WHOLE; it must name a half");
  MKI_REQUIRE(!d->ranks || tokens % (2 * d->ranks) == 0,
              "input has %d tokens; they must be a multiple of 2 * ranks, %d", tokens, 2 * d->ranks);
  if (d->op == MK_THD_COPY_VALID) return mki_thd_match("out", &d->out, &like, MKI_DTYPE(like.dtype));
  return mki_thd_output("out", &d->out, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_correct_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, 0));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, 2);
}

static inline mk_status mki_thd_read_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("input_lse", &d->input_lse, d, 0));
  if (mki_present(&d->lse)) return mki_thd_piece_lse("lse", &d->lse, &d->input_lse, 2);
  const mk_tensor like = mki_thd_resized(&d->input_lse, 1, mki_size_from_end(&d->input_lse, 1) / 2);
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_correct_out_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->part == MK_THD_WHOLE ? 1 : 2;
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 3));
  const mk_tensor like = mki_thd_resized(&d->out, 3, d->out.shape[0] / pieces);
  MKI_TRY(mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype)));
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, d->out.shape[0]));
  MKI_TRY(mki_check_size("lse", &d->lse, d->lse.rank - 2, d->out.shape[1], "the number of heads"));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, pieces);
}

static inline mk_status mki_thd_correct_grad_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->first_half == MK_THD_KEEP || d->second_half == MK_THD_KEEP ? 2 : 1;
  MKI_REQUIRE(d->first_half != d->second_half, "first_half and second_half are both %d; they must differ",
              (int)d->first_half);
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 4));
  const mk_tensor like = mki_thd_resized(&d->out, 3, mki_size_from_end(&d->out, 3) / pieces);
  return mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_partition_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_DTYPE(MK_I32), 1, 1));
  const long long rows = d->out.shape[0];
  MKI_REQUIRE(rows % 2 == 0, "out.shape[0] is %lld; it must be even, as a rank holds two equal chunks", rows);
  MKI_SUPPORT(rows * d->ranks <= INT32_MAX, "the batch has %lld tokens; it must have under 2^31", rows * d->ranks);
  return mki_check_unit_stride("out", &d->out);
}

/* The table that MK_THD_RING_SPANS writes and the schedule reads. */
static inline mk_status mki_check_spans(const char *name, const mk_tensor *spans, int32_t ranks, int64_t entries) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, ranks, 3, 2, entries);
  MKI_TRY(mki_thd_match(name, spans, &like, MKI_DTYPE(MK_I32)));
  for (int32_t axis = 0; axis < like.rank; axis++)
    MKI_SUPPORT(mki_stride(spans, axis) == mki_stride(&like, axis), "%s.stride[%d] is %lld; it must be contiguous",
                name, axis, (long long)spans->stride[axis]);
  return MK_OK;
}

static inline mk_status mki_thd_spans_shapes(mk_thd_desc *d) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, d->ranks, 3, 2, d->cu_seqlens.shape[0]);
  MKI_TRY(mki_thd_output("out", &d->out, &like, MKI_DTYPE(MK_I32)));
  return mki_check_spans("out", &d->out, d->ranks, d->cu_seqlens.shape[0]);
}

static inline mk_status mki_thd_accumulate_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_FLOATS, 3, 4));
  if (mki_present(&d->prior)) MKI_TRY(mki_thd_match("prior", &d->prior, &d->input, MKI_FLOATS));
  return mki_thd_output("out", &d->out, &d->input, MKI_FLOATS);
}

static inline mk_status mki_thd_fold_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_accumulate_shapes(d));
  const int32_t packed = d->input.rank == 3;
  const int64_t shape[] = {d->input.shape[0], mki_size_from_end(&d->input, 2), mki_size_from_end(&d->input, 3)};
  const mk_tensor like = mk_tensor_of(NULL, MK_F32, 3 - packed, shape + packed, NULL);
  MKI_REQUIRE(mki_present(&d->prior) == mki_present(&d->prior_lse), "prior and prior_lse must come together");
  MKI_TRY(mki_thd_match("input_lse", &d->input_lse, &like, MKI_DTYPE(MK_F32)));
  MKI_TRY(mki_check_like("prior_lse", &d->prior_lse, &like));
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline const mki_thd_rules *mki_thd_rules_of(mk_thd_op op) {
  static const mki_thd_rules rules[] = {
      {"READ_HALF", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_PART, mki_thd_copy_shapes},
      {"CORRECT_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_correct_lse_shapes},
      {"READ_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_read_lse_shapes},
      {"CORRECT_OUT", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_LSES | MKI_THD_PART, mki_thd_correct_out_shapes},
      {"CORRECT_GRAD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_UPDATES, mki_thd_correct_grad_shapes},
      {"PARTITION", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_RANKS | MKI_THD_RANK, mki_thd_partition_shapes},
      {"TO_RANK_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"TO_SEQUENCE_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"RING_SPANS", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_SEQLENS | MKI_THD_RANKS, mki_thd_spans_shapes},
      {"COPY_VALID", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_SEQLENS, mki_thd_copy_shapes},
      {"FOLD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_LSES | MKI_THD_SEQLENS, mki_thd_fold_shapes},
      {"ACCUMULATE", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_SEQLENS, mki_thd_accumulate_shapes}};
  return (size_t)op - 1 < sizeof rules / sizeof *rules ? &rules[op - 1] : NULL;
}

static inline mk_status mki_thd_check_fields(const mk_thd_desc *d, const mki_thd_rules *rules) {
#define MKI_TAKES(field, is_set, needed)                                                                               \
  MKI_REQUIRE(!(is_set) || (rules->fields & (needed)) == (needed), "MK_THD_%s takes no " #field, rules->name)
#define MKI_TAKES_TENSOR(field, needed)                                                                                \
  MKI_TRY(mki_check_optional(#field, &d->field, MKI_THD_ANY_DTYPE, 1, 4));                                             \
  MKI_TAKES(field, mki_present(&d->field), needed)
  MKI_TAKES_TENSOR(out, MKI_THD_OUT);
  MKI_TAKES_TENSOR(input, MKI_THD_INPUT);
  MKI_TAKES_TENSOR(prior, MKI_THD_PRIOR);
  MKI_TAKES_TENSOR(lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(input_lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(prior_lse, MKI_THD_PRIOR | MKI_THD_LSES);
  MKI_TAKES_TENSOR(seqlens, MKI_THD_SEQLENS);
  MKI_TAKES(ranks, d->ranks, MKI_THD_RANKS);
  MKI_TAKES(rank, d->rank, MKI_THD_RANK);
  MKI_TAKES(part, d->part, MKI_THD_PART);
  MKI_TAKES(first_half, d->first_half, MKI_THD_UPDATES);
  MKI_TAKES(second_half, d->second_half, MKI_THD_UPDATES);
#undef MKI_TAKES_TENSOR
#undef MKI_TAKES
  MKI_SUPPORT(!d->reserved, "desc sets a field that this bundle does not know");
  MKI_REQUIRE((size_t)d->part <= MK_THD_SECOND_HALF, "part is %d, which is no mk_thd_part", (int)d->part);
  MKI_REQUIRE((size_t)d->first_half <= MK_THD_COPY && (size_t)d->second_half <= MK_THD_COPY,
              "first_half and second_half are %d and %d; each must be an mk_thd_update", (int)d->first_half,
              (int)d->second_half);
  return MK_OK;
}

static inline mk_status mki_check_ranks(int32_t ranks, int32_t rank) {
  MKI_REQUIRE(ranks > 0, "ranks is %d; it must be positive", ranks);
  MKI_SUPPORT(ranks <= 1 << 20, "ranks is %d; it may be at most 2^20", ranks);
  MKI_REQUIRE(rank >= 0 && rank < ranks, "rank is %d; it must be from 0 to %d", rank, ranks - 1);
  return MK_OK;
}

static inline mk_status mki_thd_check_sequences(const mk_thd_desc *d, const mki_thd_rules *rules) {
  MKI_TRY(mki_check_indices("cu_seqlens", &d->cu_seqlens, 1, -1, ""));
  if (!mki_present(&d->cu_seqlens)) {
    MKI_REQUIRE(rules->fields & MKI_THD_PRIOR, "MK_THD_%s needs cu_seqlens", rules->name);
    MKI_REQUIRE(!mki_present(&d->seqlens), "seqlens needs cu_seqlens");
    return MK_OK;
  }
  const long long batch = mki_thd_batch(d);
  MKI_REQUIRE(batch >= 0, "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  MKI_SUPPORT(batch < 1 << 27, "there are %lld sequences; there must be fewer than 2^27", batch);
  return mki_check_indices("seqlens", &d->seqlens, 1, d->seqlens.shape[0] == batch + 1 ? -1 : batch,
                           "the number of sequences, or one more for a running sum");
}

/* Checks all but strides and data. */
static inline mk_status mki_thd_import(const mk_thd_desc *theirs, mk_thd_desc *d, const mki_thd_rules **rules) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  *rules = mki_thd_rules_of(d->op);
  MKI_REQUIRE(*rules, "op is %d, which is no mk_thd_op", (int)d->op);
  MKI_TRY(mki_thd_check_fields(d, *rules));
  if ((*rules)->fields & MKI_THD_RANKS) MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_TRY(mki_thd_check_sequences(d, *rules));
  return (*rules)->check_shapes(d);
}

/* The schedule of ring attention. */

MK_API mk_ring_desc mk_ring_desc_init(void) {
  mk_ring_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_ring_step mk_ring_step_init(void) {
  mk_ring_step step;
  memset(&step, 0, sizeof step);
  step.size = sizeof step;
  step.send_kv_to = step.receive_kv_from = step.send_dkv_to = step.receive_dkv_from = MK_NO_RANK;
  return step;
}

static inline mk_status mki_ring_import(const mk_ring_desc *theirs, int32_t index, mk_ring_desc *d) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  MKI_SUPPORT(!d->reserved[0] && !d->reserved[1] && !d->reserved[2], "desc sets a flag that this bundle does not know");
  MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_REQUIRE(index >= 0 && index < d->ranks, "index is %d; it must be from 0 to %d", index, d->ranks - 1);
  MKI_TRY(mki_check_optional("spans", &d->spans, MKI_DTYPE(MK_I32), 4, 4));
  return mki_present(&d->spans) ? mki_check_spans("spans", &d->spans, d->ranks, mki_max(d->spans.shape[3], 1)) : MK_OK;
}

static inline void mki_ring_span(const mk_tensor *spans, int64_t rank, mk_thd_part part, mk_tensor *cu_seqlens,
                                 mk_tensor *seqlens) {
  const int64_t entries = spans->shape[3];
  const int32_t *starts = spans->data ? mki_indices(spans) + (rank * 3 + part) * 2 * entries : NULL;
  *cu_seqlens = mk_tensor1(starts, MK_I32, entries);
  *seqlens = mk_tensor1(starts ? starts + entries : NULL, MK_I32, entries - 1);
}

/* Under a causal mask, an earlier rank's first chunk precedes both of ours and its second follows both; both chunks of
 * a later rank lie between ours. */
static inline mk_ring_step mki_ring_work(const mk_ring_desc *d, int32_t kv_rank) {
  mk_ring_step step = mk_ring_step_init();
  step.kv_rank = kv_rank;
  step.causal = d->causal && kv_rank == d->rank;
  step.queries = d->causal && kv_rank > d->rank ? MK_THD_SECOND_HALF : MK_THD_WHOLE;
  step.keys = d->causal && kv_rank < d->rank ? MK_THD_FIRST_HALF : MK_THD_WHOLE;
  if (mki_present(&d->spans)) {
    mki_ring_span(&d->spans, d->rank, step.queries, &step.cu_seqlens_q, &step.seqlens_q);
    mki_ring_span(&d->spans, kv_rank, step.keys, &step.cu_seqlens_k, &step.seqlens_k);
  }
  return step;
}

static inline int32_t mki_ring_neighbour(const mk_ring_desc *d, int32_t ahead) {
  return (d->rank + d->ranks + ahead) % d->ranks;
}

MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, -index));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, 1);
    ours.receive_kv_from = mki_ring_neighbour(&d, -1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, index + 1));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, -1);
    ours.receive_kv_from = mki_ring_neighbour(&d, 1);
  }
  if (index > 0) {
    ours.send_dkv_to = mki_ring_neighbour(&d, -1);
    ours.receive_dkv_from = mki_ring_neighbour(&d, 1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

/* Planning and launching thd. */

typedef struct mki_thd_traits {
  mki_thd_work work;
  int32_t items; /* that a thread does, in a block with a full load */
} mki_thd_traits;

typedef struct mki_thd_call {
  mk_thd_desc desc;
  const mki_thd_rules *rules;
  const mki_row *row;
  mk_plan plan;
  int64_t blocks;
  union {
    mk_thd_copy_params copy;
    mk_thd_blend_params blend;
    mk_thd_lse_params lse;
    mk_thd_index_params index;
  } params;
} mki_thd_call;

static inline double mki_thd_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return ((const mki_thd_traits *)row->traits)->work == ((const mki_thd_call *)call)->rules->work ? 1 : MKI_NO_FIT;
}

static inline void mki_thd_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "family = \"mma\"");
}

static inline int64_t mki_thd_items(const mki_thd_call *c) { return ((const mki_thd_traits *)c->row->traits)->items; }

static inline mk_status mki_thd_count(double count, const char *what, uint32_t *result) {
  MKI_SUPPORT(count <= INT32_MAX, "the call has %.0f %s; it must have under 2^31", count, what);
  *result = (uint32_t)count;
  return MK_OK;
}

/* The part of each sequence that the smaller tensors hold. */
static inline mk_thd_part mki_thd_part_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  if (c->rules->work == MKI_THD_LSE) return MK_THD_SECOND_HALF;
  if (d->op != MK_THD_CORRECT_GRAD) return d->part;
  return d->first_half == MK_THD_KEEP    ? MK_THD_SECOND_HALF
         : d->second_half == MK_THD_KEEP ? MK_THD_FIRST_HALF
                                         : MK_THD_WHOLE;
}

static inline mk_thd_map mki_thd_map_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_thd_part part = mki_thd_part_of(c);
  mk_thd_map map;
  map.starts = mki_indices(&d->cu_seqlens);
  map.lengths = mki_indices(&d->seqlens);
  map.lengths_are_summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  map.batch = (int32_t)mki_thd_batch(d);
  map.search_step = 1;
  while (map.search_step * MK_THD_SEARCH_WAYS <= map.batch + 1) map.search_step *= MK_THD_SEARCH_WAYS;
  map.pieces = d->ranks ? d->ranks : part == MK_THD_WHOLE ? 1 : 2;
  map.piece = d->ranks ? d->rank : part == MK_THD_SECOND_HALF;
  map.rank_rows = d->op == MK_THD_PARTITION            ? (int32_t)d->out.shape[0]
                  : d->ranks && mki_present(&d->input) ? mki_size_from_end(&d->input, 3) / d->ranks
                                                       : 0;
  return map;
}

static inline bool mki_thd_heads_adjoin(const mk_tensor *rows) {
  return !mki_present(rows) || mki_size_from_end(rows, 2) == 1 ||
         rows->stride[rows->rank - 2] == mki_size_from_end(rows, 1);
}

/* Every segment is contiguous, and a whole number of aligned 16 bytes. */
static inline mk_status mki_thd_check_segments(const char *name, const mk_tensor *rows, bool heads_together) {
  if (!mki_present(rows) || mki_is_empty(rows)) return MK_OK;
  mk_tensor segments = *rows;
  const int32_t last = rows->rank - 1;
  MKI_TRY(mki_check_unit_stride(name, rows));
  if (heads_together) {
    segments.shape[last] *= segments.shape[last - 1];
    segments.shape[last - 1] = segments.stride[last] = 1;
  }
  const double bytes = (double)segments.shape[last] * (double)mk_dtype_bytes(rows->dtype);
  MKI_SUPPORT(bytes <= 0x1p30 && (int64_t)bytes % MKI_DATA_ALIGNMENT == 0,
              "a %s of %s has %.0f bytes; they must be a multiple of 16, up to 2^30", heads_together ? "token" : "head",
              name, bytes);
  return mki_check_rows(name, &segments);
}

/* Cuts the tensors of rows into segments, and deals those to blocks. */
static inline mk_status mki_thd_plan_segments(mki_thd_call *c, int64_t unit_elements, mk_thd_segments *segments) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *indexed = d->op == MK_THD_READ_HALF ? &d->out : &d->input;
  const bool together = !mki_present(&d->lse) && mki_thd_heads_adjoin(&d->out) && mki_thd_heads_adjoin(&d->input) &&
                        mki_thd_heads_adjoin(&d->prior);
  MKI_TRY(mki_thd_check_segments("input", &d->input, together));
  MKI_TRY(mki_thd_check_segments("prior", &d->prior, together));
  MKI_TRY(mki_thd_check_segments("out", &d->out, together));
  MKI_SUPPORT(mki_size_from_end(indexed, 1) > 0, "the head dim is 0; it must be positive");
  if (mki_is_empty(indexed)) return MK_OK;
  const int64_t heads = mki_size_from_end(indexed, 2), threads = c->row->info.threads;
  const double slices = indexed->rank == 4 ? (double)indexed->shape[0] : 1;
  segments->indices = (uint32_t)mki_size_from_end(indexed, 3);
  segments->heads = together ? 1 : (uint32_t)heads;
  segments->units = (uint32_t)((together ? heads : 1) * mki_size_from_end(indexed, 1) / unit_elements);
  segments->per_block = (uint32_t)mki_min(mki_max(threads * mki_thd_items(c) / segments->units, 1), threads);
  MKI_TRY(mki_thd_count(slices * segments->indices * segments->heads, together ? "tokens" : "heads of tokens",
                        &segments->count));
  c->blocks = mki_ceil_div(segments->count, segments->per_block);
  return MK_OK;
}

static inline mk_status mki_thd_plan_copy(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_copy_params *p = &c->params.copy;
  p->map = mki_thd_map_of(c);
  p->out = mki_view_of(&d->out);
  p->input = mki_view_of(&d->input);
  p->scatters = d->op == MK_THD_TO_SEQUENCE_ORDER;
  return mki_thd_plan_segments(c, 16 / mki_max((int64_t)mk_dtype_bytes(d->input.dtype), 1), &p->segments);
}

static inline mk_thd_floats mki_thd_floats_of(const mk_tensor *rows) {
  const mk_thd_floats floats = {mki_view_of(rows), rows->dtype == MK_F32, rows->dtype == MK_BF16};
  return floats;
}

static inline mk_status mki_thd_plan_blend(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_blend_params *p = &c->params.blend;
  p->map = mki_thd_map_of(c);
  p->out = mki_thd_floats_of(&d->out);
  p->prior = mki_thd_floats_of(c->rules->fields & MKI_THD_PRIOR ? &d->prior : &d->out);
  p->input = mki_thd_floats_of(&d->input);
  p->lse = mki_lse_view(&d->lse);
  p->prior_lse = mki_lse_view(&d->prior_lse);
  p->input_lse = mki_lse_view(&d->input_lse);
  p->folds = d->op == MK_THD_FOLD;
  p->corrects = d->op == MK_THD_CORRECT_OUT;
  p->lse_is_padded = p->corrects && d->lse.rank == 3;
  p->drops_first_half = d->first_half == MK_THD_COPY;
  p->drops_second_half = d->second_half == MK_THD_COPY;
  return mki_thd_plan_segments(c, 4, &p->segments);
}

static inline mk_status mki_thd_plan_lse(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_lse_params *p = &c->params.lse;
  uint32_t blocks = 0;
  p->merges = d->op == MK_THD_CORRECT_SECOND_HALF_LSE;
  const mk_tensor *half = p->merges ? &d->input_lse : &d->lse;
  p->map = mki_thd_map_of(c);
  p->whole = mki_lse_view(p->merges ? &d->lse : &d->input_lse);
  p->half = mki_lse_view(half);
  p->is_padded = half->rank == 3;
  p->columns = (uint32_t)mki_size_from_end(half, 1);
  p->heads = (uint32_t)mki_size_from_end(half, 2);
  MKI_SUPPORT(p->columns < 1u << 30, "the half LSE has %u columns; it must have under 2^30", (unsigned)p->columns);
  MKI_TRY(mki_thd_count((p->is_padded ? (double)half->shape[0] : 1) * p->columns, "columns", &p->positions));
  MKI_TRY(mki_thd_count((double)mki_ceil_div(p->positions, c->row->info.threads) *
                            (double)mki_ceil_div(p->heads, mki_thd_items(c)),
                        "blocks", &blocks));
  c->blocks = blocks;
  return MK_OK;
}

static inline mk_status mki_thd_plan_index(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_index_params *p = &c->params.index;
  p->map = mki_thd_map_of(c);
  p->out = (int32_t *)d->out.data;
  p->for_spans = d->op == MK_THD_RING_SPANS;
  MKI_TRY(mki_thd_count((double)d->out.shape[0] * (p->for_spans ? p->map.batch + 1 : 1), "entries", &p->count));
  c->blocks = mki_ceil_div(p->count, c->row->info.threads * mki_thd_items(c));
  return MK_OK;
}

static inline mk_status mki_thd_add_output(const char *name, const mk_tensor *tensor, mk_plan *plan) {
  plan->outputs[plan->output_count++] = mk_tensor_of(NULL, tensor->dtype, tensor->rank, tensor->shape, NULL);
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_thd_prepare(const mk_device *their_device, const mk_thd_desc *desc, mki_thd_call *c) {
  static mk_status (*const plan_work[])(mki_thd_call *) = {mki_thd_plan_copy, mki_thd_plan_blend, mki_thd_plan_lse,
                                                           mki_thd_plan_index};
  const mki_request request = {"thd", "thd", MK_FAMILY_ANY, NULL, c, mki_thd_cost, mki_thd_describe};
  const mk_thd_desc *d = &c->desc;
  mk_device device;
  memset(c, 0, sizeof *c);
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_thd_import(desc, &c->desc, &c->rules));
  c->plan = mk_plan_init();
  if (mki_present(&d->out)) MKI_TRY(mki_thd_add_output("out", &d->out, &c->plan));
  if (mki_present(&d->lse) && d->op != MK_THD_CORRECT_OUT) MKI_TRY(mki_thd_add_output("lse", &d->lse, &c->plan));
  MKI_TRY(mki_select(&device, &request, &c->plan, &c->row));
  return plan_work[c->rules->work](c);
}

/* An output may be one of the inputs only where each element is computed from those at its own place. */
static inline mk_status mki_thd_check_alias(const mki_thd_call *c, const char *out_name, const mk_tensor *out,
                                            const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor) || tensor->data != out->data) return MK_OK;
  bool alike = (c->rules->fields & MKI_THD_SEQLENS) && out->dtype == tensor->dtype;
  for (int32_t axis = 0; axis < out->rank; axis++) alike = alike && mki_stride(out, axis) == mki_stride(tensor, axis);
  MKI_REQUIRE(alike, "%s and %s have the same data; MK_THD_%s cannot work in place like that", out_name, name,
              c->rules->name);
  return MK_OK;
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_thd_data(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  MKI_TRY(mki_check_data("out", &d->out, c->rules->work == MKI_THD_INDEX ? 0 : MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("input", &d->input, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("prior", &d->prior, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &d->lse, 0));
  MKI_TRY(mki_check_data("input_lse", &d->input_lse, 0));
  MKI_TRY(mki_check_data("prior_lse", &d->prior_lse, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("seqlens", &d->seqlens, 0));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "input", &d->input));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "prior", &d->prior));
  MKI_TRY(mki_thd_check_alias(c, "lse", &d->lse, "prior_lse", &d->prior_lse));
  return d->op == MK_THD_CORRECT_OUT ? MK_OK : mki_thd_check_alias(c, "lse", &d->lse, "input_lse", &d->input_lse);
}

MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan) {
  mki_thd_call call;
  MKI_TRY(mki_thd_prepare(device, desc, &call));
  return mki_export("plan", plan, &call.plan, sizeof call.plan);
}

MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream) {
  mki_thd_call call;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_thd_prepare(&context->device, desc, &call));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_check_workspace(&call.plan, workspace, workspace_bytes));
  if (call.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, call.row, &call.params, call.blocks, 1, stream));
}

/* The opt-in check of the promises that a thd descriptor's index tensors make. */

/* What the tensors have room for, and what the op needs of every entry of cu_seqlens. */
typedef struct mki_thd_limits {
  int64_t tokens, longest;
  int32_t multiple;
  bool starts_at_zero, fills_tokens;
} mki_thd_limits;

static inline mki_thd_limits mki_thd_limits_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *rows = d->op == MK_THD_READ_HALF ? &d->input : &d->out;
  const mk_tensor *lse = d->op == MK_THD_READ_SECOND_HALF_LSE ? &d->input_lse : &d->lse;
  const bool halved = mki_thd_part_of(c) != MK_THD_WHOLE || d->op == MK_THD_CORRECT_GRAD;
  mki_thd_limits limits = {INT32_MAX, INT32_MAX, 1, false, false};
  if (c->rules->fields & MKI_THD_INPUT) limits.tokens = mki_size_from_end(rows, 3);
  if (d->op == MK_THD_PARTITION) limits.tokens = d->out.shape[0] * d->ranks;
  if (lse->rank == 2) limits.tokens = mki_min(limits.tokens, lse->shape[1]);
  if (lse->rank == 3) limits.longest = lse->shape[2];
  limits.multiple = d->ranks ? 2 * d->ranks : halved ? 2 : 1;
  limits.starts_at_zero = d->ranks || !(c->rules->fields & MKI_THD_SEQLENS);
  limits.fills_tokens = d->ranks && d->op != MK_THD_RING_SPANS;
  return limits;
}

static inline mk_status mki_thd_check_lengths(const mk_thd_desc *d, const int32_t *lengths, int32_t sequence,
                                              int32_t room) {
  const bool summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  const long long base = summed ? lengths[sequence] : 0, value = lengths[sequence + summed];
  MKI_REQUIRE(value >= base && value <= base + room, "seqlens[%d] is %lld; it must be from %lld to %lld",
              sequence + summed, value, base, base + room);
  return MK_OK;
}

static inline mk_status mki_thd_check_indices(const mki_thd_call *c, const int32_t *starts, const int32_t *lengths) {
  const mki_thd_limits limits = mki_thd_limits_of(c);
  const int32_t batch = (int32_t)mki_thd_batch(&c->desc);
  MKI_REQUIRE(starts[0] == 0 || (starts[0] > 0 && !limits.starts_at_zero), "cu_seqlens[0] is %d; it must %s", starts[0],
              limits.starts_at_zero ? "be 0" : "not be negative");
  for (int32_t entry = 1; entry <= batch; entry++) {
    const int32_t start = starts[entry - 1], end = starts[entry];
    MKI_REQUIRE(end >= start, "cu_seqlens[%d] is %d; it must not be below the entry before it, %d", entry, end, start);
    MKI_REQUIRE(end % limits.multiple == 0, "cu_seqlens[%d] is %d; it must be a multiple of %d", entry, end,
                limits.multiple);
    MKI_REQUIRE(end <= limits.tokens, "cu_seqlens[%d] is %d, which is past the %lld tokens", entry, end,
                (long long)limits.tokens);
    MKI_REQUIRE(end - start <= limits.longest, "cu_seqlens[%d] ends a sequence of %d tokens; the LSE has room for %lld",
                entry, end - start, (long long)limits.longest);
    if (lengths) MKI_TRY(mki_thd_check_lengths(&c->desc, lengths, entry - 1, end - start));
  }
  MKI_REQUIRE(!limits.fills_tokens || starts[batch] == limits.tokens,
              "cu_seqlens[%d] is %d; it must be the number of tokens, %lld", batch, starts[batch],
              (long long)limits.tokens);
  return MK_OK;
}

MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream) {
  mki_thd_call call;
  int32_t *starts = NULL, *lengths = NULL;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_thd_prepare(&context->device, desc, &call));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_enter(context, &pushed));
  mk_status status = mki_read_back(context, &call.desc.cu_seqlens, stream, &starts);
  if (status == MK_OK) status = mki_read_back(context, &call.desc.seqlens, stream, &lengths);
  if (status == MK_OK && starts) status = mki_thd_check_indices(&call, starts, lengths);
  free(starts);
  free(lengths);
  return mki_leave(context, pushed, status);
}

/* The dispatch table. */

#ifdef MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d64_bf16_64x128_mma_portable = {64, 64, MK_BF16, 0, 64, 128, 1, 64, 300};
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d64_f16_64x128_mma_portable = {64, 64, MK_F16, 0, 64, 128, 1, 64, 300};
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d128_bf16_64x128_mma_portable = {128, 128, MK_BF16, 0, 64, 128, 1, 128, 300};
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d128_f16_64x128_mma_portable = {128, 128, MK_F16, 0, 64, 128, 1, 128, 300};
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d256_bf16_32x64_mma_portable = {256, 256, MK_BF16, 0, 32, 64, 1, 256, 230};
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d256_f16_32x64_mma_portable = {256, 256, MK_F16, 0, 32, 64, 1, 256, 230};
#endif
#ifdef MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d64_bf16_128x128_wgmma_sm90a = {64, 64, MK_BF16, 0, 128, 128, 1, 64, 620};
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d64_f16_128x128_wgmma_sm90a = {64, 64, MK_F16, 0, 128, 128, 1, 64, 620};
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d128_bf16_64x128_wgmma_sm90a = {128, 128, MK_BF16, 0, 64, 128, 1, 128, 620};
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d128_f16_64x128_wgmma_sm90a = {128, 128, MK_F16, 0, 64, 128, 1, 128, 620};
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d256_bf16_64x64_wgmma_sm90a = {256, 256, MK_BF16, 0, 64, 64, 2, 256, 560};
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d256_f16_64x64_wgmma_sm90a = {256, 256, MK_F16, 0, 64, 64, 2, 256, 560};
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_bf16_mma_portable = {64, 64, MK_BF16, MK_BF16, 64, 128};
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_bf16_e4m3_mma_portable = {64, 64, MK_BF16, MK_E4M3, 64, 128};
#endif
#ifdef MKI_KEEP_attention_decode_d64_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_f16_mma_portable = {64, 64, MK_F16, MK_F16, 64, 128};
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_bf16_mma_portable = {128, 128, MK_BF16, MK_BF16, 64, 64};
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_bf16_e4m3_mma_portable = {128, 128, MK_BF16, MK_E4M3, 64, 128};
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_f16_e4m3_mma_portable = {128, 128, MK_F16, MK_E4M3, 64, 128};
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_f16_mma_portable = {128, 128, MK_F16, MK_F16, 64, 64};
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_bf16_mma_portable = {256, 256, MK_BF16, MK_BF16, 32, 32};
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_bf16_e4m3_mma_portable = {256, 256, MK_BF16, MK_E4M3, 32, 64};
#endif
#ifdef MKI_KEEP_attention_decode_d256_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_f16_mma_portable = {256, 256, MK_F16, MK_F16, 32, 32};
#endif
#ifdef MKI_KEEP_attention_decode_d512_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d512_bf16_mma_portable = {512, 512, MK_BF16, MK_BF16, 32, 16};
#endif
#ifdef MKI_KEEP_attention_decode_d512_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d512_f16_mma_portable = {512, 512, MK_F16, MK_F16, 32, 16};
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d576_bf16_mma_portable = {576, 512, MK_BF16, MK_BF16, 16, 32};
#endif
#ifdef MKI_KEEP_attention_decode_d576_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d576_f16_mma_portable = {576, 512, MK_F16, MK_F16, 16, 32};
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
static const mki_attention_decode_traits mki_traits_attention_decode_d576_bf16_mma_sm90a = {576, 512, MK_BF16, MK_BF16, 64, 32};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_128x128_mma_portable = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 128, 1, 342};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_128x128_mma_portable = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 128, 1, 342};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_128x64_mma_portable = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 64, 1, 389};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_paged_64x64_mma_portable = {128, 128, MK_BF16, MK_BF16, MK_BF16, 1, 0, 0, 0, 0, 64, 64, 1, 291};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_128x64_mma_portable = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 64, 1, 389};
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d256_bf16_64x64_mma_portable = {256, 256, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 64, 64, 1, 333};
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d256_f16_64x64_mma_portable = {256, 256, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 64, 64, 1, 333};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_192x128_wgmma_sm90a = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 192, 128, 1, 600};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_128x128_wgmma_sm90a = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 128, 1, 533};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_192x128_wgmma_sm90a = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 192, 128, 1, 600};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_128x128_wgmma_sm90a = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 128, 1, 533};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_128x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 128, 1, 756};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_128x160_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 160, 1, 732};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_192x80_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 192, 80, 1, 792};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 1, 0, 0, 0, 0, 128, 128, 1, 720};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 0, 128, 128, 1, 720};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 1, 128, 192, 1, 977};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 1, 192, 96, 1, 1029};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_128x128_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 128, 1, 756};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_128x160_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 160, 1, 732};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_192x80_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 192, 80, 1, 792};
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d256_bf16_128x80_wgmma_sm90a = {256, 256, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 128, 80, 1, 800};
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d256_f16_128x80_wgmma_sm90a = {256, 256, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 128, 80, 1, 800};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_DW, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_DX, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_128x128_mma_portable = {MK_E4M3, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_f16_128x128_mma_portable = {MK_F16, MK_GEMM_DW, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_f16_128x128_mma_portable = {MK_F16, MK_GEMM_DX, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_f16_128x128_mma_portable = {MK_F16, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_DW, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_DX, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_64x128_wgmma_sm90a = {MK_BF16, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_256x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 1350};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_64x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 1350};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 1, 256, 128, 0, 0, 1500};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_DW, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_DX, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 780};
#endif
#ifdef MKI_KEEP_thd_copy_mma_portable
static const mki_thd_traits mki_traits_thd_copy_mma_portable = {MKI_THD_COPY, 8};
#endif
#ifdef MKI_KEEP_thd_blend_mma_portable
static const mki_thd_traits mki_traits_thd_blend_mma_portable = {MKI_THD_BLEND, 8};
#endif
#ifdef MKI_KEEP_thd_lse_mma_portable
static const mki_thd_traits mki_traits_thd_lse_mma_portable = {MKI_THD_LSE, 8};
#endif
#ifdef MKI_KEEP_thd_index_mma_portable
static const mki_thd_traits mki_traits_thd_index_mma_portable = {MKI_THD_INDEX, 64};
#endif

static const mki_row mki_table[] = {
#ifdef MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
    {{"attention_backward_d64_bf16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=64 speed=300", MK_FAMILY_MMA, 128, 49712},
     "mk_attention_backward_d64_bf16_64x128_mma_portable", 0, 2, &mki_traits_attention_backward_d64_bf16_64x128_mma_portable,
     mk_attention_backward_d64_bf16_64x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_tile_table_mma_portable
    {{"tile_table_mma_portable", "attention_backward", "tile_table", "portable",
      "", MK_FAMILY_MMA, 128, 128},
     "mk_tile_table_mma_portable", 0, 1, NULL,
     mk_tile_table_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_backward_prepare_mma_portable
    {{"backward_prepare_mma_portable", "attention_backward", "backward_prepare", "portable",
      "", MK_FAMILY_MMA, 256, 0},
     "mk_backward_prepare_mma_portable", 0, 4, NULL,
     mk_backward_prepare_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_backward_sinks_mma_portable
    {{"backward_sinks_mma_portable", "attention_backward", "backward_sinks", "portable",
      "", MK_FAMILY_MMA, 1024, 128},
     "mk_backward_sinks_mma_portable", 0, 1, NULL,
     mk_backward_sinks_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
    {{"attention_backward_d64_f16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=64 speed=300", MK_FAMILY_MMA, 128, 49712},
     "mk_attention_backward_d64_f16_64x128_mma_portable", 0, 2, &mki_traits_attention_backward_d64_f16_64x128_mma_portable,
     mk_attention_backward_d64_f16_64x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
    {{"attention_backward_d128_bf16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=128 speed=300", MK_FAMILY_MMA, 256, 98864},
     "mk_attention_backward_d128_bf16_64x128_mma_portable", 0, 1, &mki_traits_attention_backward_d128_bf16_64x128_mma_portable,
     mk_attention_backward_d128_bf16_64x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
    {{"attention_backward_d128_f16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=128 speed=300", MK_FAMILY_MMA, 256, 98864},
     "mk_attention_backward_d128_f16_64x128_mma_portable", 0, 1, &mki_traits_attention_backward_d128_f16_64x128_mma_portable,
     mk_attention_backward_d128_f16_64x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
    {{"attention_backward_d256_bf16_32x64_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 softcap=0 tile_m=32 tile_n=64 cluster=1 sum_columns=256 speed=230", MK_FAMILY_MMA, 256, 98608},
     "mk_attention_backward_d256_bf16_32x64_mma_portable", 0, 1, &mki_traits_attention_backward_d256_bf16_32x64_mma_portable,
     mk_attention_backward_d256_bf16_32x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
    {{"attention_backward_d256_f16_32x64_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 softcap=0 tile_m=32 tile_n=64 cluster=1 sum_columns=256 speed=230", MK_FAMILY_MMA, 256, 98608},
     "mk_attention_backward_d256_f16_32x64_mma_portable", 0, 1, &mki_traits_attention_backward_d256_f16_32x64_mma_portable,
     mk_attention_backward_d256_f16_32x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
    {{"attention_backward_d64_bf16_128x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 softcap=0 tile_m=128 tile_n=128 cluster=1 sum_columns=64 speed=620", MK_FAMILY_WGMMA, 384, 215344},
     "mk_attention_backward_d64_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d64_bf16_128x128_wgmma_sm90a,
     mk_attention_backward_d64_bf16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_tile_table_wgmma_sm90a
    {{"tile_table_wgmma_sm90a", "attention_backward", "tile_table", "sm_90a",
      "", MK_FAMILY_WGMMA, 128, 128},
     "mk_tile_table_wgmma_sm90a", 90, 1, NULL,
     mk_tile_table_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_backward_prepare_wgmma_sm90a
    {{"backward_prepare_wgmma_sm90a", "attention_backward", "backward_prepare", "sm_90a",
      "", MK_FAMILY_WGMMA, 256, 0},
     "mk_backward_prepare_wgmma_sm90a", 90, 4, NULL,
     mk_backward_prepare_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_backward_sinks_wgmma_sm90a
    {{"backward_sinks_wgmma_sm90a", "attention_backward", "backward_sinks", "sm_90a",
      "", MK_FAMILY_WGMMA, 1024, 128},
     "mk_backward_sinks_wgmma_sm90a", 90, 1, NULL,
     mk_backward_sinks_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
    {{"attention_backward_d64_f16_128x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 softcap=0 tile_m=128 tile_n=128 cluster=1 sum_columns=64 speed=620", MK_FAMILY_WGMMA, 384, 215344},
     "mk_attention_backward_d64_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d64_f16_128x128_wgmma_sm90a,
     mk_attention_backward_d64_f16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
    {{"attention_backward_d128_bf16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=128 speed=620", MK_FAMILY_WGMMA, 384, 230704},
     "mk_attention_backward_d128_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d128_bf16_64x128_wgmma_sm90a,
     mk_attention_backward_d128_bf16_64x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
    {{"attention_backward_d128_f16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 softcap=0 tile_m=64 tile_n=128 cluster=1 sum_columns=128 speed=620", MK_FAMILY_WGMMA, 384, 230704},
     "mk_attention_backward_d128_f16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d128_f16_64x128_wgmma_sm90a,
     mk_attention_backward_d128_f16_64x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
    {{"attention_backward_d256_bf16_64x64_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=bf16 softcap=0 tile_m=64 tile_n=64 cluster=2 sum_columns=256 speed=560", MK_FAMILY_WGMMA, 384, 230704},
     "mk_attention_backward_d256_bf16_64x64_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d256_bf16_64x64_wgmma_sm90a,
     mk_attention_backward_d256_bf16_64x64_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
    {{"attention_backward_d256_f16_64x64_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=f16 softcap=0 tile_m=64 tile_n=64 cluster=2 sum_columns=256 speed=560", MK_FAMILY_WGMMA, 384, 230704},
     "mk_attention_backward_d256_f16_64x64_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d256_f16_64x64_wgmma_sm90a,
     mk_attention_backward_d256_f16_64x64_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_mma_portable
    {{"attention_decode_d64_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=128", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d64_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d64_bf16_mma_portable,
     mk_attention_decode_d64_bf16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_decode_combine_mma_portable
    {{"decode_combine_mma_portable", "attention_decode", "decode_combine", "portable",
      "", MK_FAMILY_MMA, 128, 0},
     "mk_decode_combine_mma_portable", 0, 7, NULL,
     mk_decode_combine_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_merge_mma_portable
    {{"attention_merge_mma_portable", "attention_decode", "attention_merge", "portable",
      "", MK_FAMILY_MMA, 128, 0},
     "mk_attention_merge_mma_portable", 0, 7, NULL,
     mk_attention_merge_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
    {{"attention_decode_d64_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 kv_dtype=e4m3 tile_m=64 tile_n=128", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d64_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d64_bf16_e4m3_mma_portable,
     mk_attention_decode_d64_bf16_e4m3_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d64_f16_mma_portable
    {{"attention_decode_d64_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 kv_dtype=f16 tile_m=64 tile_n=128", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d64_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d64_f16_mma_portable,
     mk_attention_decode_d64_f16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_mma_portable
    {{"attention_decode_d128_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=64", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d128_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d128_bf16_mma_portable,
     mk_attention_decode_d128_bf16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
    {{"attention_decode_d128_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 kv_dtype=e4m3 tile_m=64 tile_n=128", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d128_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d128_bf16_e4m3_mma_portable,
     mk_attention_decode_d128_bf16_e4m3_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
    {{"attention_decode_d128_f16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 kv_dtype=e4m3 tile_m=64 tile_n=128", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d128_f16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d128_f16_e4m3_mma_portable,
     mk_attention_decode_d128_f16_e4m3_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_mma_portable
    {{"attention_decode_d128_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 kv_dtype=f16 tile_m=64 tile_n=64", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d128_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d128_f16_mma_portable,
     mk_attention_decode_d128_f16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_mma_portable
    {{"attention_decode_d256_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 kv_dtype=bf16 tile_m=32 tile_n=32", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d256_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d256_bf16_mma_portable,
     mk_attention_decode_d256_bf16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
    {{"attention_decode_d256_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 kv_dtype=e4m3 tile_m=32 tile_n=64", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d256_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d256_bf16_e4m3_mma_portable,
     mk_attention_decode_d256_bf16_e4m3_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d256_f16_mma_portable
    {{"attention_decode_d256_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 kv_dtype=f16 tile_m=32 tile_n=32", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d256_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d256_f16_mma_portable,
     mk_attention_decode_d256_f16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d512_bf16_mma_portable
    {{"attention_decode_d512_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=512 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=32 tile_n=16", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d512_bf16_mma_portable", 0, 1, &mki_traits_attention_decode_d512_bf16_mma_portable,
     mk_attention_decode_d512_bf16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d512_f16_mma_portable
    {{"attention_decode_d512_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=512 v_head_dim=512 dtype=f16 kv_dtype=f16 tile_m=32 tile_n=16", MK_FAMILY_MMA, 128, 98304},
     "mk_attention_decode_d512_f16_mma_portable", 0, 1, &mki_traits_attention_decode_d512_f16_mma_portable,
     mk_attention_decode_d512_f16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_portable
    {{"attention_decode_d576_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=576 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=16 tile_n=32", MK_FAMILY_MMA, 128, 92160},
     "mk_attention_decode_d576_bf16_mma_portable", 0, 1, &mki_traits_attention_decode_d576_bf16_mma_portable,
     mk_attention_decode_d576_bf16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d576_f16_mma_portable
    {{"attention_decode_d576_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=576 v_head_dim=512 dtype=f16 kv_dtype=f16 tile_m=16 tile_n=32", MK_FAMILY_MMA, 128, 92160},
     "mk_attention_decode_d576_f16_mma_portable", 0, 1, &mki_traits_attention_decode_d576_f16_mma_portable,
     mk_attention_decode_d576_f16_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
    {{"attention_decode_d576_bf16_mma_sm90a", "attention_decode", "attention_decode", "sm_90a",
      "head_dim=576 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=32", MK_FAMILY_MMA, 256, 184320},
     "mk_attention_decode_d576_bf16_mma_sm90a", 90, 1, &mki_traits_attention_decode_d576_bf16_mma_sm90a,
     mk_attention_decode_d576_bf16_mma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
    {{"attention_forward_d64_bf16_128x128_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=342", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d64_bf16_128x128_mma_portable", 0, 2, &mki_traits_attention_forward_d64_bf16_128x128_mma_portable,
     mk_attention_forward_d64_bf16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
    {{"attention_forward_d64_f16_128x128_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=342", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d64_f16_128x128_mma_portable", 0, 2, &mki_traits_attention_forward_d64_f16_128x128_mma_portable,
     mk_attention_forward_d64_f16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
    {{"attention_forward_d128_bf16_128x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=64 v_parts=1 speed=389", MK_FAMILY_MMA, 128, 65616},
     "mk_attention_forward_d128_bf16_128x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_bf16_128x64_mma_portable,
     mk_attention_forward_d128_bf16_128x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
    {{"attention_forward_d128_bf16_paged_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=1 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=291", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d128_bf16_paged_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_bf16_paged_64x64_mma_portable,
     mk_attention_forward_d128_bf16_paged_64x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
    {{"attention_forward_d128_f16_128x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=64 v_parts=1 speed=389", MK_FAMILY_MMA, 128, 65616},
     "mk_attention_forward_d128_f16_128x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_f16_128x64_mma_portable,
     mk_attention_forward_d128_f16_128x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
    {{"attention_forward_d256_bf16_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=333", MK_FAMILY_MMA, 128, 98384},
     "mk_attention_forward_d256_bf16_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d256_bf16_64x64_mma_portable,
     mk_attention_forward_d256_bf16_64x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
    {{"attention_forward_d256_f16_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=333", MK_FAMILY_MMA, 128, 98384},
     "mk_attention_forward_d256_f16_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d256_f16_64x64_mma_portable,
     mk_attention_forward_d256_f16_64x64_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
    {{"attention_forward_d64_bf16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=600", MK_FAMILY_WGMMA, 512, 205736},
     "mk_attention_forward_d64_bf16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_bf16_192x128_wgmma_sm90a,
     mk_attention_forward_d64_bf16_192x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d64_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=533", MK_FAMILY_WGMMA, 384, 181128},
     "mk_attention_forward_d64_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d64_bf16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
    {{"attention_forward_d64_f16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=600", MK_FAMILY_WGMMA, 512, 205736},
     "mk_attention_forward_d64_f16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_f16_192x128_wgmma_sm90a,
     mk_attention_forward_d64_f16_192x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
    {{"attention_forward_d64_f16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=533", MK_FAMILY_WGMMA, 384, 181128},
     "mk_attention_forward_d64_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_f16_128x128_wgmma_sm90a,
     mk_attention_forward_d64_f16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=756", MK_FAMILY_WGMMA, 384, 230216},
     "mk_attention_forward_d128_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x160_wgmma_sm90a
    {{"attention_forward_d128_bf16_128x160_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=160 v_parts=1 speed=732", MK_FAMILY_WGMMA, 384, 230184},
     "mk_attention_forward_d128_bf16_128x160_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_128x160_wgmma_sm90a,
     mk_attention_forward_d128_bf16_128x160_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_192x80_wgmma_sm90a
    {{"attention_forward_d128_bf16_192x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=192 tile_n=80 v_parts=1 speed=792", MK_FAMILY_WGMMA, 512, 230248},
     "mk_attention_forward_d128_bf16_192x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_192x80_wgmma_sm90a,
     mk_attention_forward_d128_bf16_192x80_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_paged_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=1 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720", MK_FAMILY_WGMMA, 384, 230216},
     "mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720", MK_FAMILY_WGMMA, 384, 230280},
     "mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=1 tile_m=128 tile_n=192 v_parts=1 speed=977", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=1 tile_m=192 tile_n=96 v_parts=1 speed=1029", MK_FAMILY_WGMMA, 512, 205736},
     "mk_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
    {{"attention_forward_d128_f16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=756", MK_FAMILY_WGMMA, 384, 230216},
     "mk_attention_forward_d128_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_f16_128x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x160_wgmma_sm90a
    {{"attention_forward_d128_f16_128x160_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=160 v_parts=1 speed=732", MK_FAMILY_WGMMA, 384, 230184},
     "mk_attention_forward_d128_f16_128x160_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_128x160_wgmma_sm90a,
     mk_attention_forward_d128_f16_128x160_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_192x80_wgmma_sm90a
    {{"attention_forward_d128_f16_192x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=192 tile_n=80 v_parts=1 speed=792", MK_FAMILY_WGMMA, 512, 230248},
     "mk_attention_forward_d128_f16_192x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_192x80_wgmma_sm90a,
     mk_attention_forward_d128_f16_192x80_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
    {{"attention_forward_d256_bf16_128x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=80 v_parts=1 speed=800", MK_FAMILY_WGMMA, 384, 230184},
     "mk_attention_forward_d256_bf16_128x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d256_bf16_128x80_wgmma_sm90a,
     mk_attention_forward_d256_bf16_128x80_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
    {{"attention_forward_d256_f16_128x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 fast_fp8=0 tile_m=128 tile_n=80 v_parts=1 speed=800", MK_FAMILY_WGMMA, 384, 230184},
     "mk_attention_forward_d256_f16_128x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d256_f16_128x80_wgmma_sm90a,
     mk_attention_forward_d256_f16_128x80_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
    {{"grouped_gemm_dw_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=dw fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dw_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dw_bf16_128x128_mma_portable,
     mk_grouped_gemm_dw_bf16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_route_choices
    {{"route_choices", "grouped_gemm", "route", "portable",
      "", MK_FAMILY_MMA, 512, 128},
     "mk_route_choices", 0, 2, NULL,
     mk_route_choices_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
    {{"grouped_gemm_dx_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=dx fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dx_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dx_bf16_128x128_mma_portable,
     mk_grouped_gemm_dx_bf16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
    {{"grouped_gemm_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_bf16_128x128_mma_portable,
     mk_grouped_gemm_bf16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
    {{"grouped_gemm_e4m3_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_e4m3_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_e4m3_128x128_mma_portable,
     mk_grouped_gemm_e4m3_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
    {{"grouped_gemm_dw_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=dw fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dw_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dw_f16_128x128_mma_portable,
     mk_grouped_gemm_dw_f16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
    {{"grouped_gemm_dx_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=dx fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dx_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dx_f16_128x128_mma_portable,
     mk_grouped_gemm_dx_f16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
    {{"grouped_gemm_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_f16_128x128_mma_portable,
     mk_grouped_gemm_f16_128x128_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_dw_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=dw fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dw_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_dx_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=dx fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dx_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_bf16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
    {{"grouped_gemm_bf16_64x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 215424},
     "mk_grouped_gemm_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_bf16_64x128_wgmma_sm90a,
     mk_grouped_gemm_bf16_64x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=1350", MK_FAMILY_WGMMA, 384, 215192},
     "mk_grouped_gemm_e4m3_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_256x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_64x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=1350", MK_FAMILY_WGMMA, 384, 215424},
     "mk_grouped_gemm_e4m3_64x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_64x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_64x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_fast_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=1 tile_m=256 tile_n=128 n=0 k=0 speed=1500", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_dw_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=dw fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dw_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_dx_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=dx fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dx_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_f16_256x128_wgmma_sm90a_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_thd_copy_mma_portable
    {{"thd_copy_mma_portable", "thd", "thd", "portable",
      "work=copy items=8", MK_FAMILY_MMA, 256, 4096},
     "mk_thd_copy_mma_portable", 0, 6, &mki_traits_thd_copy_mma_portable,
     mk_thd_copy_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_thd_blend_mma_portable
    {{"thd_blend_mma_portable", "thd", "thd", "portable",
      "work=blend items=8", MK_FAMILY_MMA, 256, 8192},
     "mk_thd_blend_mma_portable", 0, 4, &mki_traits_thd_blend_mma_portable,
     mk_thd_blend_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_thd_lse_mma_portable
    {{"thd_lse_mma_portable", "thd", "thd", "portable",
      "work=lse items=8", MK_FAMILY_MMA, 256, 0},
     "mk_thd_lse_mma_portable", 0, 6, &mki_traits_thd_lse_mma_portable,
     mk_thd_lse_mma_portable_find, NULL, 0, false},
#endif
#ifdef MKI_KEEP_thd_index_mma_portable
    {{"thd_index_mma_portable", "thd", "thd", "portable",
      "work=index items=64", MK_FAMILY_MMA, 256, 0},
     "mk_thd_index_mma_portable", 0, 8, &mki_traits_thd_index_mma_portable,
     mk_thd_index_mma_portable_find, NULL, 0, false},
#endif
    /* Not a kernel: C has no empty arrays, and macros may leave every kernel out. */
    {{"", "", "", "", "", MK_FAMILY_ANY, 0, 0}, "", 0, 0, NULL, NULL, NULL, 0, false},
};

static const mki_row *mki_rows(void) { return mki_table; }

MK_API int32_t mk_kernel_count(void) { return (int32_t)(sizeof mki_table / sizeof *mki_table) - 1; }

#endif /* MOONKILN_IMPLEMENTATION */
