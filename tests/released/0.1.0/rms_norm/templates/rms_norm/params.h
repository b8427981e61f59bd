/* What the host hands to the kernel. Pointers and strides count pairs of bf16. */
#include "core.h"

typedef struct mk_rms_norm_params {
  const uint32_t *x, *weight;
  uint32_t *out;
  int64_t x_stride, out_stride;
  float epsilon;
} mk_rms_norm_params;
