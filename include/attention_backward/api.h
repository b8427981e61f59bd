/* The gradients of attention. */
#pragma once

#include "../attention/api.h"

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
