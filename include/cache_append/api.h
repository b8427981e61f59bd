/* Storing new tokens in a KV cache, and preparing their queries, in one launch. */
#pragma once

#include "../caches/api.h"

/* Token t of sequence b goes to row positions[b] + t of its cache. On the way, each head of q and k is normalised and
 * then rotated, if those are asked for, in f32. A token that has no row in the cache is dropped, whatever the index
 * tensors hold. Head dims are multiples of 8, up to 1024. Rows of heads are laid out as in mk_attention_desc. */
typedef struct mk_cache_append_desc {
  uint32_t size; /* of this struct */
  float epsilon; /* of the norms, added to the mean square; 0 means 1e-6 */

  mk_tensor k;       /* [B, S, Hk, D], or packed [T, Hk, D]; bf16 or f16 */
  mk_tensor v;       /* optional; like k, with Dv */
  mk_tensor k_cache; /* [B, rows, Hk, D], or paged [pages, page size, Hk, D]; bf16, f16, e4m3 or in k_format */
  mk_tensor v_cache; /* with v; like k_cache, with Dv and its own dtype */

  mk_tensor positions;  /* i32 [B]: the row of each sequence's first new token; a negative one skips the sequence */
  mk_tensor cu_seqlens; /* i32 [B + 1], for a packed k: the row at which each sequence starts */
  mk_tensor seqlens;    /* optional; i32 [B]: how many of each sequence's rows of k and v are in use */
  mk_tensor page_table; /* optional; i32 [B, pages per sequence] */
  mk_tensor batch_idx;  /* optional; i32 [B]: the row of a dense cache, or of page_table, that a sequence uses */

  mk_tensor q;            /* optional; [B, Sq, H, D], or packed [Tq, H, D] */
  mk_tensor q_out;        /* with q; like q, and it may be q. Rows of no sequence, or of a skipped one, become 0 */
  mk_tensor cu_seqlens_q; /* optional; i32 [B + 1], for a q that is not packed as k is */

  mk_tensor q_norm; /* optional; [D] or [rotary_offset]: the weights of an RMS norm over that many first columns */
  mk_tensor k_norm; /* the same for k. Either may be f32, bf16 or f16 */

  /* Both or neither; [positions, R / 2] in f32, bf16 or f16, with R a multiple of 16. Pair m of the R rotary columns is
   * (m, m + R / 2), and (x, y) becomes (x cos - y sin, x sin + y cos). Token t uses row positions[b] + t. */
  mk_tensor cos;
  mk_tensor sin;              /* like cos */
  mk_tensor rotary_positions; /* optional; i32 [B]: it takes the place of positions in that sum */

  mk_tensor k_scale; /* optional, for an e4m3 cache; f32 [1], [Hk] or [B, Hk]: k is divided by it */
  mk_tensor v_scale; /* the same for v */

  mk_cache_format k_format; /* of k_cache, whose last axis then counts bytes */
  mk_cache_format v_format; /* the same for v_cache */

  int32_t rotary_offset;   /* the first rotary column, a multiple of 8: 512 for MLA's latent cache */
  bool interleaved;        /* pair m is (2 m, 2 m + 1) */
  bool one_query_position; /* all of a sequence's queries are rotated as its first is */
  bool reserved[2];        /* must be false */
} mk_cache_append_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_cache_append_desc mk_cache_append_desc_init(void);

/* Says whether and how mk_cache_append would run. Needs no GPU and no data pointers. With q, the plan's one output,
 * which may be absent here, is q_out. */
MK_API mk_status mk_cache_append_plan(const mk_device *device, const mk_cache_append_desc *desc, mk_plan *plan);

/* Puts the kernel on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_cache_append(mk_context *context, const mk_cache_append_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that would drop a token
 * or reach past cos and sin. */
MK_API mk_status mk_cache_append_check(mk_context *context, const mk_cache_append_desc *desc, mk_stream stream);
