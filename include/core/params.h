/* The pieces of kernels' parameter blocks, declared once for host and device. None of this is public. */
#pragma once

#include <stdint.h>

#ifdef _MSC_VER
#define MK_ALIGNED(bytes) __declspec(align(bytes))
#else
#define MK_ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif

#define MK_MAX_ROWS (1 << 28) /* in a tensor of sequences */

/* For n below 2^31, n / d is the high word of 2n * reciprocal, shifted right. */
typedef struct mk_divisor {
  uint32_t reciprocal, shift;
} mk_divisor;

/* A CUtensorMap. */
typedef struct MK_ALIGNED(64) mk_tensor_map {
  uint64_t opaque[16];
} mk_tensor_map;

/* A tensor of rows, each with heads. Strides count bytes; a packed tensor's batch stride is 0. */
typedef struct mk_view {
  char *data;
  int64_t batch_stride, row_stride, head_stride;
} mk_view;

/* Where sequences lie in a tensor's rows. With neither array, each one fills all the rows. */
typedef struct mk_sequences {
  const int32_t *starts;
  const int32_t *lengths;
  int32_t rows;
} mk_sequences;
