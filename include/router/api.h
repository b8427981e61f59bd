/* The router of a mixture-of-experts layer: from logits to each token's experts and their weights. */
#pragma once

#include "../core/api.h"

/* How logits become scores. */
typedef enum mk_scoring {
  MK_SCORING_SOFTMAX = 0,      /* over all of a token's logits */
  MK_SCORING_SIGMOID = 1,      /* of each logit */
  MK_SCORING_SQRT_SOFTPLUS = 2 /* sqrt(log(1 + exp(logit))) */
} mk_scoring;

/* Each of T tokens chooses the C best of G experts, best first, by score plus bias. A tie goes to the lower id.
 * A choice's weight is its score without the bias, normalised if asked, times `scale`.
 * G may be up to 2048, and C up to 32. The last stride of logits and dlogits is 1. */
typedef struct mk_router_desc {
  uint32_t size; /* of this struct */
  int32_t top;   /* C */

  mk_tensor logits; /* [T, G]; f32, bf16 or f16 */
  mk_tensor bias;   /* optional; f32 [G] */

  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* f32 [T, C], contiguous */

  mk_scoring scoring; /* how logits become scores */

  /* Both or neither. The experts form `groups` equal spans, at most 32, which are ranked by the sum of their two best.
   * A token then chooses only from its `top_groups` best spans. */
  int32_t groups;
  int32_t top_groups;

  float scale;      /* 0 means 1 */
  bool normalize;   /* divide the chosen scores by their sum plus 1e-20 */
  bool reserved[7]; /* must be false */
} mk_router_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_router_desc mk_router_desc_init(void);

/* Says whether and how mk_router would run. Needs no GPU and no data pointers. The plan's outputs, which may be absent
 * here, are experts and weights. */
MK_API mk_status mk_router_plan(const mk_device *device, const mk_router_desc *desc, mk_plan *plan);

/* Puts the router on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_router(mk_context *context, const mk_router_desc *desc, void *workspace, size_t workspace_bytes,
                           mk_stream stream);

/* From the gradient of a router's weights to that of its logits. The choice itself, and so the bias, has none. */
typedef struct mk_router_backward_desc {
  uint32_t size;    /* of this struct */
  bool reserved[4]; /* must be false */

  const mk_router_desc *forward; /* the forward call, with the experts that it wrote; its weights are not read */

  mk_tensor dweights; /* like weights */
  mk_tensor dlogits;  /* like logits */
} mk_router_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_router_backward_desc mk_router_backward_desc_init(void);

/* Says whether and how mk_router_backward would run. Needs no GPU and no data pointers. The plan's output, which may be
 * absent here, is dlogits. */
MK_API mk_status mk_router_backward_plan(const mk_device *device, const mk_router_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_router_backward(mk_context *context, const mk_router_backward_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);
