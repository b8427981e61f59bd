/* The gradients of attention. */
#pragma once

#include "../attention/api.h"

/* From the gradients of a forward call's outputs to those of its inputs.
 * Strides follow the rules of the forward call. Rows that are not in use are neither read nor written. */
typedef struct mk_attention_backward_desc {
  uint32_t size;      /* of this struct */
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
  bool reserved[7];   /* must be false */

  mk_tensor dmask; /* optional; f32, shaped like the forward call's mask. All of it is written. */

  /* Optional, on the host: for any of the tensors in the pattern's `gradients`, its name and an f32 tensor of its
   * shape. All of each is written. They are summed in no fixed order, so they do not go with deterministic. */
  const mk_pattern_argument *pattern_gradients;
  size_t pattern_gradient_count; /* of those */
} mk_attention_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void);

/* Says whether and how mk_attention_backward would run. Needs no GPU and no data pointers; out, lse and all gradients
 * may be absent. The plan's outputs are dq, dk, dv, then dsinks if the forward call has sinks, and dmask if
 * that is given. */
MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan);

/* As mk_attention_forward_workspace_bound, for mk_attention_backward. */
MK_API mk_status mk_attention_backward_workspace_bound(const mk_device *device,
                                                       const mk_attention_backward_desc *largest, size_t *bytes);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);
