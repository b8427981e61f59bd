/* An attention problem as kernels see it. */
#pragma once

#include "../core/params.h"

/* Past any distance between rows, yet small enough that sums with positions fit 32 bits. */
#define MK_UNBOUNDED (1 << 29)

/* A dtype that a kernel learns at run time. The values are those of mk_dtype. */
enum { MK_ELEMENT_F32 = 1, MK_ELEMENT_F16 = 2, MK_ELEMENT_BF16 = 3, MK_ELEMENT_E4M3 = 4 };

/* A float for each sequence and head; a stride of 0 repeats it. Absent if data is NULL. */
typedef struct mk_head_values {
  const float *data;
  int64_t batch_stride, head_stride;
} mk_head_values;

typedef struct mk_pages {
  const int32_t *table; /* NULL if keys are not paged; otherwise the batch stride of k and v steps from page to page */
  int64_t table_stride;
  int32_t page_size;
  mk_divisor by_page_size;
} mk_pages;

typedef struct mk_mask_tensor {
  mk_view rows; /* absent if rows.data is NULL */
  int64_t key_stride;
  int32_t is_f32, is_bf16; /* otherwise f16 */
} mk_mask_tensor;

enum { MK_PATTERN_SLOTS = 6, MK_PATTERN_AXES = 4 };

typedef struct mk_pattern_tensor {
  const void *data;
  int32_t last[MK_PATTERN_AXES], stride[MK_PATTERN_AXES]; /* each axis's last index, and its stride in elements */
} mk_pattern_tensor;

typedef struct mk_pattern_scalar {
  int32_t i32;
  float f32;
} mk_pattern_scalar;

/* A pattern's arguments, each kind in the order of their names. */
typedef struct mk_pattern_values {
  mk_pattern_tensor tensors[MK_PATTERN_SLOTS];
  mk_pattern_scalar scalars[MK_PATTERN_SLOTS];
} mk_pattern_values;

/* A weight is kept if its 32 random bits are at least `threshold`. */
typedef struct mk_dropout {
  const uint64_t *seed; /* and the offset; NULL without dropout */
  uint32_t threshold;
  float scale; /* 1 / the chance of being kept */
} mk_dropout;

typedef struct mk_attention_problem {
  mk_view q, k, v, out, lse;
  mk_sequences queries, keys;
  int32_t batch, heads, kv_heads, group;
  mk_divisor by_group;
  int32_t head_dim, v_head_dim;
  int32_t window_left, window_right, top_left;
  float scale, softcap, inverse_softcap;
  mk_pages pages;
  const int32_t *batch_idx;
  mk_head_values q_scale, k_scale, v_scale; /* by key head */
  mk_head_values alibi_slopes, sinks;       /* by query head */
  mk_mask_tensor mask;
  mk_pattern_values pattern;
  mk_dropout dropout;
  mk_view k_row_scales, v_row_scales; /* of a quantised cache: where each row's scales start */
} mk_attention_problem;
