/* Attention: out = softmax(scale * q k^T) v, over the keys that each query sees. */
#pragma once

#include "../caches/api.h"
#include "../core/api.h"

/* A value for one of the tensors or scalars that a pattern declares. */
typedef struct mk_pattern_argument {
  const char *name; /* as in the manifest */
  mk_tensor tensor; /* of the declared dtype, with an axis for each index in the expressions, and any strides */
  double scalar;    /* in place of a tensor */
} mk_pattern_argument;

/* B sequences, H query heads, Hk key heads (query head h uses key head h / (H / Hk)), head dims D and Dv.
 * In a sequence of Lq queries and Lk keys, query i stands at position i + Lk - Lq.
 * The last stride of q, k, v and out is 1, and the others are multiples of 16 bytes. */
typedef struct mk_attention_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;   /* [B, Sq, H, D], or packed [Tq, H, D] */
  mk_tensor k;   /* [B, Sk, Hk, D], packed [Tk, Hk, D], or paged [pages, page size, Hk, D] */
  mk_tensor v;   /* like k, with Dv. Where D is 512 or more it may be absent, for the first 512 columns of k */
  mk_tensor out; /* like q, with Dv */
  mk_tensor lse; /* optional; f32 [B, H, Sq], or packed [H, Tq]: natural log of the softmax's denominator */

  mk_tensor cu_seqlens_q; /* i32 [B + 1], for a packed q: the row at which each sequence starts */
  mk_tensor cu_seqlens_k; /* the same for k and v */
  mk_tensor seqlens_q;    /* optional; i32 [B]: how many of each sequence's rows are in use */
  mk_tensor seqlens_k;    /* the same for k and v */
  mk_tensor page_table;   /* optional; i32 [B, pages per sequence] */
  mk_tensor batch_idx;    /* optional; i32 [B]: the row of a dense k and v, or of page_table, that a sequence uses */

  mk_tensor q_scale; /* optional; f32 [1], [Hk] or [B, Hk]: what the stored e4m3 values are multiplied by */
  mk_tensor k_scale; /* the same for k */
  mk_tensor v_scale; /* the same for v */

  mk_tensor alibi_slopes; /* optional; f32 [H] or [B, H]: slope * |position - key| is subtracted from each logit */
  mk_tensor mask;         /* optional; [B, H, Sq, Sk], any of them 1: added to the logits; -inf hides a key */
  mk_tensor sinks;        /* optional; f32 [H]: one more logit in every row's sum, with no value */

  float scale;   /* default 1 / sqrt(D); 0 counts only with has_scale */
  float softcap; /* if positive, a logit z becomes softcap * tanh(z / softcap) */

  int32_t window_left;   /* a query sees no key before position - this; negative is no bound */
  int32_t window_right;  /* a query sees no key after position + this; negative is no bound */
  bool causal;           /* window_right is 0 */
  bool top_left;         /* query i stands at position i */
  bool has_window_left;  /* a window_left of 0 is meant; otherwise 0 is no bound */
  bool has_window_right; /* the same for window_right */
  bool has_scale;        /* a scale of 0 is meant */
  bool fast_fp8; /* forward may round the softmax's weights to e4m3 too, which is faster but drifts over many keys */
  /* A token's bits in forward then depend neither on the rest of the batch nor on how its prompt was cut into chunks.
   * Keys are not split, so a few long sequences run slower. */
  bool batch_invariant;
  bool zero_rest; /* forward gives the rows outside every sequence an out of 0 and an lse of -inf */

  /* Optional, with page_table; i32 [1]: how many keys at the start of every sequence are in the first sequence's pages.
   * Forward reads them once for all. */
  mk_tensor shared_prefix;

  /* Optional, for forward; like q, with Dv: qv v^T is added to q k^T, and the default scale is 1 / sqrt(D + Dv). */
  mk_tensor qv;

  const char *pattern;                          /* optional; the name of one of the manifest's patterns */
  const mk_pattern_argument *pattern_arguments; /* on the host; one for each of its tensors and scalars, in any order */
  size_t pattern_argument_count;                /* of those */

  /* Optional: FlexAttention's lists of the blocks of keys that each block of queries sees, in any order. Blocks in
   * neither list are hidden. Their B and H may be 1. mk_block_mask fills them. */
  mk_tensor kv_num_blocks;      /* i32 [B, H, blocks of queries]: how many entries of each list count */
  mk_tensor kv_indices;         /* i32 [B, H, blocks of queries, n]: blocks in which a pattern's `visible` decides */
  mk_tensor full_kv_num_blocks; /* optional; like kv_num_blocks */
  mk_tensor full_kv_indices;    /* with it: blocks that are visible throughout */

  /* Optional, for a dense k with seqlens_k; i32 [B]: the rows of padding before each sequence's keys, which seqlens_k
   * does not count. */
  mk_tensor leftpad_k;

  /* For dropout; i64 [2]: a seed and an offset, which are read on the device. i32 [4] may hold the same bytes. */
  mk_tensor dropout_seed;
  float dropout; /* under 1: the chance that a weight becomes 0. The others are divided by 1 - dropout. */

  int32_t block_q; /* queries in a block of the lists: a multiple of 128, which is the default */
  int32_t block_k; /* the same for keys */
  /* An f32 out and lse hold attention over other keys, and forward merges its result into them. A row whose lse is
   * -inf counts for nothing. */
  bool fold;
  bool reserved[3]; /* must be false */

  /* Optional, for forward and decode. In a format, the tensor is u8, and its last axis holds the bytes of a row. */
  mk_cache_format k_format;
  mk_cache_format v_format; /* the same for v, which may differ */
} mk_attention_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_desc mk_attention_desc_init(void);

/* Says whether and how mk_attention_forward would run. Needs no GPU and no data pointers; out and lse may be absent.
 * The plan's outputs are out and lse. */
MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);

/* Sets *bytes to enough workspace for `largest`, and for every call that differs from it only in having fewer
 * sequences, queries, keys or pages, or other strides. Needs no GPU and no data pointers. */
MK_API mk_status mk_attention_forward_workspace_bound(const mk_device *device, const mk_attention_desc *largest,
                                                      size_t *bytes);

/* Puts attention on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream);
