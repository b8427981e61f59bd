/* The router and its backward as kernels see them. A warp has a token. */
#pragma once

#include "../core/params.h"

#define MK_ROUTER_MOST_EXPERTS 2048

typedef struct mk_router_params {
  const char *logits;
  char *dlogits;
  int64_t logits_stride, dlogits_stride; /* in bytes */
  const float *bias;
  int32_t *experts;
  float *weights; /* backward reads their gradient here */
  int32_t tokens, expert_count, top, groups, top_groups;
  int32_t is_f32, is_bf16;
  int32_t is_softmax, is_sigmoid, normalize;
  float scale;
} mk_router_params;
