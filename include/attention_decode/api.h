/* Attention of a few new tokens over a long cache, and merging results over disjoint keys. */
#pragma once

#include "../attention/api.h"

/* Attention that splits the keys over the GPU, for calls with too few queries to fill it. Above a head dim of 512,
 * which is MLA's, v is the first columns of k: it has the same data and strides. */
typedef struct mk_attention_decode_desc {
  uint32_t size;                      /* of this struct */
  int32_t max_seqlen_q;               /* for a packed q: no sequence has more tokens; default 16 */
  const mk_attention_desc *attention; /* the tensors and options, as for mk_attention_forward */

  /* Optional, with split_size: the n splits, each normalised on its own, in place of attention's out and lse. */
  mk_tensor split_out; /* [n, B, Sq, H, Dv], or packed [n, Tq, H, Dv] */
  mk_tensor split_lse; /* f32 [n, B, H, Sq], or packed [n, H, Tq] */

  /* Keys in a split, counted from the first visible one. A sequence then gives the same bits in any batch.
   * With 0, the batch's keys are dealt evenly to the GPU. */
  int32_t split_size;
  bool unmerged;    /* write split_out and split_lse */
  bool reserved[3]; /* must be false */
} mk_attention_decode_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void);

/* Says whether and how mk_attention_decode would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse or, if unmerged, split_out and split_lse. */
MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc, mk_plan *plan);

/* As mk_attention_forward_workspace_bound, and for any smaller max_seqlen_q too. Fewer tokens can need more workspace,
 * so the plan of the largest call is no such bound. */
MK_API mk_status mk_attention_decode_workspace_bound(const mk_device *device, const mk_attention_decode_desc *largest,
                                                     size_t *bytes);

/* Puts decoding on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* As mk_attention_check, and also that no sequence has more than max_seqlen_q tokens. */
MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc, mk_stream stream);

/* Merges the results of attention over disjoint sets of keys:
 * lse = log(sum of exp(lses[i])), and out = sum of exp(lses[i] - lse) * outs[i]. */
typedef struct mk_attention_merge_desc {
  uint32_t size;         /* of this struct */
  int32_t count;         /* of outs and of lses, from 1 to 32 */
  const mk_tensor *outs; /* on the host; each [B, S, H, D] or packed [T, H, D], in f32, bf16 or f16 */
  const mk_tensor *lses; /* on the host; each f32 [B, H, S] or packed [H, T] */
  mk_tensor out;         /* like one state of outs, and may be one of them */
  mk_tensor lse;         /* optional; may be one of lses */
  bool stacked;          /* every entry has one more, leading axis, with any number of states along it */
  bool reserved[7];      /* must be false */
} mk_attention_merge_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void);

/* Says whether and how mk_attention_merge would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse. */
MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan);

/* Puts the merge on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);
