/* The gradients of sparse attention. */
#pragma once

#include "../sparse_attention/api.h"

/* Any number of tokens may list a key, so the gradients of keys, values and sinks are f32 sums that the call adds to,
 * atomically and in no fixed order. Zero them first. Where v is absent, dk gains the gradient of the values too. */
typedef struct mk_sparse_attention_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, over a plain cache, with the out and lse that it wrote. */
  const mk_sparse_attention_desc *forward;

  mk_tensor dout; /* like out */
  mk_tensor dlse; /* optional; like lse */

  mk_tensor dq;       /* like q */
  mk_tensor dk;       /* f32, in the shape of k */
  mk_tensor dv;       /* f32, in the shape of v, if that is present */
  mk_tensor dextra_k; /* the same for extra_k */
  mk_tensor dextra_v; /* the same for extra_v */
  mk_tensor dsinks;   /* optional, with sinks; f32 [H] */
} mk_sparse_attention_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_sparse_attention_backward_desc mk_sparse_attention_backward_desc_init(void);

/* Says whether and how mk_sparse_attention_backward would run. Needs no GPU and no data pointers. The plan's outputs,
 * which may be absent here, are dq, dk, and those of dv, dextra_k, dextra_v and dsinks whose inputs are present. */
MK_API mk_status mk_sparse_attention_backward_plan(const mk_device *device,
                                                   const mk_sparse_attention_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_sparse_attention_backward(mk_context *context, const mk_sparse_attention_backward_desc *desc,
                                              void *workspace, size_t workspace_bytes, mk_stream stream);
