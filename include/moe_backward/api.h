/* The gradients of a mixture-of-experts layer. */
#pragma once

#include "../moe/api.h"

/* From the gradient of a layer's y to those of its inputs. Each is optional, and one that is absent is not computed.
 * Strides follow the rules of the forward call. Equal calls give equal bits. */
typedef struct mk_moe_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the first product */

  /* The forward call, with the pre_activations that it wrote. Its y, family and kernel do not matter here. */
  const mk_moe_desc *forward;

  mk_tensor dy; /* like y */

  mk_tensor dx;         /* like x */
  mk_tensor dweights;   /* like weights; 0 for a choice that adds nothing */
  mk_tensor dw_up;      /* like w_up; zeros for an expert that nobody chose */
  mk_tensor dw_down;    /* like w_down */
  mk_tensor dup_bias;   /* like up_bias, for a forward call with one */
  mk_tensor ddown_bias; /* like down_bias, likewise */
} mk_moe_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_moe_backward_desc mk_moe_backward_desc_init(void);

/* Says whether and how mk_moe_backward would run. Needs no GPU and no data pointers; pre_activations may be absent.
 * The plan's outputs are the six gradients, in the descriptor's order. Its workspace serves any choice of them, and
 * the same call with fewer tokens. */
MK_API mk_status mk_moe_backward_plan(const mk_device *device, const mk_moe_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_moe_backward(mk_context *context, const mk_moe_backward_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);
