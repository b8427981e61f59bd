/* Quantised weights as kernels see them. */
#pragma once

#include "../core/params.h"

#define MK_SCALE_BLOCK 128 /* of block-scaled e4m3 */
#define MK_GGML_BYTES 17   /* a scale and 32 codes */

/* Packed weights lie in strips of columns, of which only the last may be narrower. A strip starts with an f32 factor
 * for each column. Then come its steps along the depth, and in each its fragments of 16 columns: the codes of each lane
 * of a warp, then the scales of every four lanes. So one plain copy brings a step, and any tile height can use it. */
#define MK_STRIP_COLUMNS 64
#define MK_PACKED_DEPTH 64

/* A matrix for each group, or with a group stride of 0 one for all. Strides count bytes. */
typedef struct mk_matrices {
  char *data;
  int64_t group_stride, row_stride;
} mk_matrices;

enum { MK_SCALE_F32, MK_SCALE_BF16, MK_SCALE_F16, MK_SCALE_E4M3, MK_SCALE_E8M0 };

/* Scales by group, row and block of the depth. Strides count bytes. */
typedef struct mk_scales {
  const char *data;
  int64_t group_stride, row_stride, block_stride;
  int32_t kind;
} mk_scales;

typedef struct mk_block_scales {
  mk_scales w;
  const float *x;
  uint32_t x_row_stride, x_block_stride; /* in elements */
} mk_block_scales;

enum { MK_CODES_ROWS, MK_CODES_GGML, MK_CODES_GPTQ, MK_CODES_AWQ };

typedef struct mk_pack_weights_params {
  mk_matrices codes, zeros, packed;
  mk_scales scales, global;
  int32_t groups, columns, depth, steps;
  int32_t scale_columns, scale_depth, global_columns; /* that share one */
  int32_t order, zero_offset, global_divides;
} mk_pack_weights_params;

typedef struct mk_quantize_params {
  mk_matrices x, codes;
  float *scales;
  int64_t scale_row_stride, scale_block_stride; /* in elements */
  uint32_t rows, blocks;
  int32_t columns;
  int32_t kind; /* x's dtype, named as a scale's */
  int32_t power_of_two;
} mk_quantize_params;
