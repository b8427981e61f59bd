/* Linear attention by the gated delta rule, and the short convolution that comes before it. For each token,
 *   S' = diag(exp(g)) S      S = S' + beta k (v - S'^T k)^T      out = scale S^T q */
#pragma once

#include "../core/api.h"

/* B sequences of T tokens. With cu_seqlens they are packed, and tensors of tokens lose their B axis.
 * Rows of q, k, v, out and the states are contiguous, and start on 16-byte boundaries. */
typedef struct mk_gated_delta_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;    /* [B, T, H, K]; bf16 or f16; K is 64 or 128 */
  mk_tensor k;    /* like q */
  mk_tensor v;    /* [B, T, Hv, V], in q's dtype; V is a multiple of 64; head h uses key head h / (Hv / H) */
  mk_tensor g;    /* [B, T, Hv], or [B, T, Hv, K] for KDA; f32, bf16 or f16: the decay's logarithm, at most 0 */
  mk_tensor beta; /* [B, T, Hv]; f32, bf16 or f16; beta |k|^2 is from 0 to 2 */
  mk_tensor out;  /* like v */

  mk_tensor cu_seqlens; /* optional; i32 [B + 1]: the row at which each sequence starts */

  /* The two may be the same memory. With slots, they are pools of any number of states. */
  mk_tensor state;       /* optional; f32 [B, Hv, K, V]: S before the first token; otherwise 0 */
  mk_tensor final_state; /* optional; f32 [B, Hv, K, V]: S after the last token */

  /* A slot outside its pool, such as -1, reads as 0 and is not written. */
  mk_tensor slots; /* optional; i32 [B]: each sequence's place in state, and by default in final_state */
  /* Optional; i32 [B]: its place in final_state. Decode also takes [B, n], for S after each of the first n tokens. */
  mk_tensor final_slots;

  /* With a_log, g stands for -exp(a_log) softplus(g + dt_bias). */
  mk_tensor a_log;   /* optional; f32 [Hv] */
  mk_tensor dt_bias; /* optional; f32 [Hv], or for KDA [Hv, K] */
  float lower_bound; /* if negative, g stands for lower_bound sigmoid(exp(a_log) (g + dt_bias)) instead */
  float beta_limit;  /* if positive, beta stands for beta_limit sigmoid(beta); models have 1 or 2 */

  float scale;      /* default 1 / sqrt(K); 0 counts only with has_scale */
  bool has_scale;   /* a scale of 0 is meant */
  bool normalize;   /* first divide q and k by sqrt(the sum of their squares + 1e-6) */
  bool reserved[2]; /* must be false */
} mk_gated_delta_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_gated_delta_desc mk_gated_delta_desc_init(void);

/* Says whether and how mk_gated_delta would run. Needs no GPU and no data pointers. The plan's outputs are out, which
 * may be absent, and a final_state with one state for each sequence. */
MK_API mk_status mk_gated_delta_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan);

/* Runs the rule on tensor cores, 64 tokens at a time: for prefill and training. */
MK_API mk_status mk_gated_delta(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream);

/* As mk_gated_delta_plan, for mk_gated_delta_decode. It asks for no workspace. */
MK_API mk_status mk_gated_delta_decode_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan);

/* Runs the rule in f32, a token at a time. It takes any length, and is meant for 1 to 16. */
MK_API mk_status mk_gated_delta_decode(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);

/* From the gradients of a forward call's outputs to those of its inputs. Equal inputs give equal bits.
 * Strides follow the rules of the forward call. Rows that are in no sequence are neither read nor written. */
typedef struct mk_gated_delta_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, which must have no slots. Its outputs, family and kernel do not matter here. */
  const mk_gated_delta_desc *forward;

  mk_tensor dout;         /* like out */
  mk_tensor dfinal_state; /* optional; f32 [B, Hv, K, V] */

  mk_tensor dq;     /* like q */
  mk_tensor dk;     /* like k */
  mk_tensor dv;     /* like v */
  mk_tensor dg;     /* f32, in g's shape: of g as it was passed, before any activation */
  mk_tensor dbeta;  /* f32, in beta's shape; likewise */
  mk_tensor dstate; /* optional; f32 [B, Hv, K, V] */
} mk_gated_delta_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_gated_delta_backward_desc mk_gated_delta_backward_desc_init(void);

/* Says whether and how mk_gated_delta_backward would run. The plan's outputs are dq, dk, dv, dg, dbeta and dstate,
 * which may be absent. */
MK_API mk_status mk_gated_delta_backward_plan(const mk_device *device, const mk_gated_delta_backward_desc *desc,
                                              mk_plan *plan);

/* Computes the gradients. It rebuilds the states in its workspace, so the forward call need save nothing. */
MK_API mk_status mk_gated_delta_backward(mk_context *context, const mk_gated_delta_backward_desc *desc, void *workspace,
                                         size_t workspace_bytes, mk_stream stream);

/* out[t, c] = bias[c] + the sum over w of weight[c, w] x[t - (W - 1) + w, c], where a state holds what came before x.
 * Sequences, states and slots are as in mk_gated_delta_desc; final_slots may be [B, n] for n up to 64. */
typedef struct mk_causal_conv_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor x;      /* [B, T, C]; bf16 or f16, in contiguous rows of whole 16 bytes */
  mk_tensor weight; /* [C, W]; f32, bf16 or f16; W is from 1 to 4 */
  mk_tensor bias;   /* optional; [C]; f32, bf16 or f16 */
  mk_tensor out;    /* like x, and apart from it */

  mk_tensor cu_seqlens; /* optional; i32 [B + 1], for x of [T, C] */
  mk_tensor state;      /* optional; [B, C, L] in x's dtype, with any strides: the last L inputs, for W - 1 <= L <= 4 */
  mk_tensor final_state; /* optional; likewise */
  mk_tensor slots;       /* optional; i32 [B] */
  mk_tensor final_slots; /* optional; i32 [B] or [B, n] */

  bool silu;        /* multiply each result by its sigmoid */
  bool reserved[7]; /* must be false */
} mk_causal_conv_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_causal_conv_desc mk_causal_conv_desc_init(void);

/* Says whether and how mk_causal_conv would run. The plan's outputs are out, which may be absent, and a final_state
 * with one state for each sequence. It asks for no workspace. */
MK_API mk_status mk_causal_conv_plan(const mk_device *device, const mk_causal_conv_desc *desc, mk_plan *plan);

/* Runs the convolution, on sequences of any length. */
MK_API mk_status mk_causal_conv(mk_context *context, const mk_causal_conv_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream);
