/* Attention of a few new tokens over a long cache, and merging results over disjoint keys. */
#pragma once

#include "../attention/api.h"

typedef struct mk_attention_decode_desc {
  uint32_t size;
  int32_t max_seqlen_q; /* for a packed q: no sequence has more tokens; default 16 */
  const mk_attention_desc *attention;

  /* Optional, with split_size: the n splits, each normalised on its own, in place of attention's out and lse. */
  mk_tensor split_out; /* [n, B, Sq, H, Dv], or packed [n, Tq, H, Dv] */
  mk_tensor split_lse; /* f32 [n, B, H, Sq], or packed [n, H, Tq] */

  /* Keys in a split, counted from the first visible one. A sequence then gives the same bits in any batch.
   * With 0, the batch's keys are dealt evenly to the GPU. */
  int32_t split_size;
  bool unmerged; /* write split_out and split_lse */
  bool reserved[3];
} mk_attention_decode_desc;

MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void);

/* The plan's outputs are out and lse or, if unmerged, split_out and split_lse. */
MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc, mk_plan *plan);

MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* As mk_attention_check, and also that no sequence has more than max_seqlen_q tokens. */
MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc, mk_stream stream);

/* lse = log(sum of exp(lses[i])), and out = sum of exp(lses[i] - lse) * outs[i]. */
typedef struct mk_attention_merge_desc {
  uint32_t size;
  int32_t count;         /* of outs and of lses, from 1 to 32 */
  const mk_tensor *outs; /* on the host; each [B, S, H, D] or packed [T, H, D], in f32, bf16 or f16 */
  const mk_tensor *lses; /* on the host; each f32 [B, H, S] or packed [H, T] */
  mk_tensor out;         /* may be one of outs */
  mk_tensor lse;         /* optional; may be one of lses */
  bool stacked;          /* every entry has one more, leading axis, with any number of states along it */
  bool reserved[7];
} mk_attention_merge_desc;

MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void);

/* The plan's outputs are out and lse. */
MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan);

MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);
