/* The formats of a quantised KV cache. */
#pragma once

#include "../core/api.h"

/* How a row, the D columns of one token and head, is stored. In any format but the first, the cache is a u8 tensor
 * whose last axis holds the bytes of a row, and D follows from their number. A value is its code times its scale. */
typedef enum mk_cache_format {
  MK_CACHE_PLAIN = 0,      /* in the tensor's dtype */
  MK_CACHE_INT8_TOKEN = 1, /* D + 4 bytes: D signed codes, then an f32 scale */
  MK_CACHE_FP8_TOKEN = 2,  /* D + 4 bytes: D e4m3 codes, then an f32 scale */
  MK_CACHE_FP8_PAGE = 3,   /* D + 4 bytes, but a page holds all its rows' e4m3 codes, and then their f32 scales */
  MK_CACHE_Q8_0 = 4,       /* ggml's: 34 bytes for 32 columns, an f16 scale and then signed codes */
  MK_CACHE_Q4_0 = 5,       /* ggml's: 18 bytes for 32 columns, an f16 scale and then codes from -8, stored from 0 */
  MK_CACHE_MLA_V32 = 6,    /* FlashMLA's 656 bytes for D = 576: 512 e4m3 codes, 4 f32 scales, 64 bf16 values */
  MK_CACHE_MLA_V4 = 7,     /* 584 for D = 512: a page's rows of 448 e4m3 and 64 bf16, then 7 e8m0 + 1 spare for each */
  MK_CACHE_MLA_V41 = 8     /* 528 for D = 512: 512 e4m3 codes, 16 e8m0 scales */
} mk_cache_format;
