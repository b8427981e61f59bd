/* The indexer of top-k sparse attention: it scores each query's keys, and lists the best. */
#pragma once

#include "../core/api.h"

/* score[t][j] = k_scale[j] * (the sum over h of weights[t][h] * max(0, dot(q[t][h], k[j]))), for start[t] <= j <
 * end[t]. The queries are [T], over N keys that all share; or [B, S], and each of the B sequences has N keys of its
 * own. H may be up to 64, and D up to 128. Rows of q and k, and their strides, are multiples of 16 bytes. */
typedef struct mk_indexer_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the scores */

  mk_tensor q;       /* [queries, H, D]; e4m3, bf16 or f16 */
  mk_tensor weights; /* f32 [queries, H], with q's scales folded in */

  /* [N, D] or [B, N, D] in q's dtype; with a page table, [pages, P, D]. For e4m3 queries it may also be u8
   * [pages or B, P or N, 1, D + 4], in which each page has all its keys' codes and then their f32 scales. */
  mk_tensor k;
  mk_tensor k_scale;    /* optional; f32, in the shape of k without D */
  mk_tensor page_table; /* optional; i32 [B, N / P] */

  /* Each is clamped to the range from 0 to N. */
  mk_tensor start; /* optional; i32 [queries]: a query's first key, or else 0 */
  mk_tensor end;   /* optional; i32 [queries]: the key after its last, or else N */

  /* One of these, or both, which takes as long as two calls. Their last stride is 1. */
  mk_tensor scores;  /* f32 [queries, W], for the first W keys; -inf outside a query's range */
  mk_tensor indices; /* i32 [queries, top]: the keys with the best scores, in rising order, and then -1 */

  int64_t slab_bytes; /* the most workspace, unless the scores of 16 queries need more; 0 means 128 MiB */
  bool physical;      /* list rows of k, page * P + row or b * N + j, and not places in the sequence */
  bool reserved[7];   /* must be false */
} mk_indexer_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_indexer_desc mk_indexer_desc_init(void);

/* Says whether and how mk_indexer would run. Needs no GPU and no data pointers. The plan's outputs are those of scores
 * and indices that are present. Its workspace also serves the same call with fewer queries or keys. */
MK_API mk_status mk_indexer_plan(const mk_device *device, const mk_indexer_desc *desc, mk_plan *plan);

/* Puts the indexer on the stream, in at least the workspace that its plan asks for. Of equal scores the first key
 * wins, and a NaN ranks last, so equal calls give equal lists. */
MK_API mk_status mk_indexer(mk_context *context, const mk_indexer_desc *desc, void *workspace, size_t workspace_bytes,
                            mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_indexer_check(mk_context *context, const mk_indexer_desc *desc, mk_stream stream);
