/* A whole mixture-of-experts layer, from tokens and the experts that they chose. */
#pragma once

#include "../formats/api.h"

/* T tokens of width D each choose C of the experts, which have I hidden units; G of the experts are here.
 * y[t] is the sum over c of weights[t][c] * (w_down[e] activation(w_up[e] x[t] + up_bias[e]) + down_bias[e]), with
 * e = experts[t][c] - first_expert. A choice whose e is outside 0 to G - 1 adds nothing.
 * N is 2 I, or I if the activation has no gate. D and I are multiples of 8. Each tensor's last stride is 1, or for
 * w_up and w_down either of the last two; the other strides of 16-bit tensors are multiples of 16 bytes. */
typedef struct mk_moe_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the first product */

  mk_tensor x;       /* [T, D]; bf16 or f16 */
  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* f32 [T, C], contiguous */

  mk_tensor w_up;      /* [G, N, D], in x's dtype: all the gate's rows and then the up projection's */
  mk_tensor w_down;    /* [G, D, I], in x's dtype */
  mk_tensor up_bias;   /* optional; [G, N], in x's dtype and the order of w_up's rows */
  mk_tensor down_bias; /* optional; [G, D], in x's dtype */

  /* For MK_FORMAT_FP8_BLOCK: [G, ceil(rows / 128), ceil(columns / 128)] of each weight, in f32 or as e8m0 in u8. */
  mk_tensor up_scale;   /* optional; of w_up */
  mk_tensor down_scale; /* optional; of w_down */

  mk_tensor y;               /* like x */
  mk_tensor pre_activations; /* optional; [T * C, N], in x's dtype: all that mk_moe_backward needs kept */

  /* "swiglu", which NULL also means, "geglu", "clamped_swiglu", "capped_swiglu", "oss_swiglu" or "relu2". */
  const char *activation;
  float limit; /* where the activation clamps; those that do must be given it */
  float alpha; /* the slope of oss_swiglu's sigmoid; 0 means 1.702 */

  int32_t first_expert; /* the id of w_up[0], for expert parallelism */
  bool interleaved;     /* the gate has w_up's even rows, and the up projection its odd ones */
  bool power_of_two;    /* as in mk_quantize_desc, for both products' x */
  bool reserved[6];     /* must be false */

  /* With MK_FORMAT_FP8_BLOCK, x is bf16, the weights are e4m3, 128 divides I, and the layer quantises each product's x.
   * With a packed format, the weights are what mk_pack_weights made, and 64 divides I unless they are interleaved. */
  mk_format format;
} mk_moe_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_moe_desc mk_moe_desc_init(void);

/* Says whether and how mk_moe would run. Needs no GPU and no data pointers. The plan's outputs, which may be absent
 * here, are y and pre_activations. Its workspace also serves the same call with fewer tokens. */
MK_API mk_status mk_moe_plan(const mk_device *device, const mk_moe_desc *desc, mk_plan *plan);

/* Puts the layer on the stream, in at least the workspace that its plan asks for. Equal calls give equal bits. */
MK_API mk_status mk_moe(mk_context *context, const mk_moe_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);
