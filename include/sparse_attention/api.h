/* Sparse attention: each token attends to the keys that its own list names. */
#pragma once

#include "../caches/api.h"
#include "../core/api.h"

/* H query heads, Hk key heads (query head h uses key head h / (H / Hk)), head dims D and Dv. "Tokens" stands for the
 * leading axes of q. The last stride of every tensor of rows or lists is 1; the others of q, k, v and out are multiples
 * of 16 bytes.
 *
 * A token's sequence is its entry of batch_idx, or else its place in q's batch. Its keys are the rows of k[sequence],
 * or the pages that page_table[sequence] names. If q is packed and batch_idx is absent, or if k has rank 3, all tokens
 * share all the rows of k: key j is row j % (page size) of page j / (page size). */
typedef struct mk_sparse_attention_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;          /* [B, Sq, H, D], or packed [T, H, D]; bf16 or f16 */
  mk_tensor k;          /* [B, Sk, Hk, D], [pages, page size, Hk, D] or [rows, Hk, D] */
  mk_tensor v;          /* like k, with Dv; if absent, the first columns of k, up to 512 */
  mk_tensor out;        /* like q, with Dv */
  mk_tensor lse;        /* optional; f32 [B, H, Sq], or packed [H, T]: natural log of the softmax's denominator */
  mk_tensor max_logits; /* optional; like lse: the largest logit of any key, or -inf */

  /* i32 [tokens, Hk, N], or [tokens, N] for all key heads. Entry e lists the block_size keys from e * block_size.
   * An entry of -1 lists none, and one that is repeated counts twice. */
  mk_tensor indices;
  mk_tensor lengths;    /* optional; i32 [tokens]: how many entries of the token's lists are in use */
  mk_tensor positions;  /* optional; i32 [tokens]: the last key of k that the token may see */
  mk_tensor batch_idx;  /* optional; i32 [tokens]: the token's sequence */
  mk_tensor page_table; /* optional; i32 [sequences, pages per sequence] */
  mk_tensor sinks;      /* optional; f32 [H]: one more logit in every row's sum, with no value */

  /* Optional: a second cache under the same softmax, such as a window of recent tokens. Its entries are single keys,
   * and positions do not hide them. With page_table, all tokens share all its rows. */
  mk_tensor extra_k;       /* like k, with rows of its own */
  mk_tensor extra_v;       /* like v; present if that is */
  mk_tensor extra_indices; /* like indices, with an N of its own */
  mk_tensor extra_lengths; /* optional; like lengths */

  mk_cache_format k_format; /* of k and extra_k: plain, or one of the MLA forms, with bf16 queries and no v */
  int32_t block_size;       /* 0 means 1 */
  float scale;              /* default 1 / sqrt(D); 0 counts only with has_scale */

  bool has_scale;         /* a scale of 0 is meant */
  bool causal;            /* for dense q and k: query i sees no key after i + Sk - Sq */
  bool lse_without_sinks; /* sinks scale out, but lse is that of the keys alone */
  bool batch_invariant;   /* lists are not split, so that a token's bits do not depend on the rest of the batch */
  bool reserved[8];       /* must be false */
} mk_sparse_attention_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_sparse_attention_desc mk_sparse_attention_desc_init(void);

/* Says whether and how mk_sparse_attention would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse. */
MK_API mk_status mk_sparse_attention_plan(const mk_device *device, const mk_sparse_attention_desc *desc, mk_plan *plan);

/* Puts sparse attention on the stream. With less workspace than its plan asks for, it runs without splitting lists. */
MK_API mk_status mk_sparse_attention(mk_context *context, const mk_sparse_attention_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_sparse_attention_check(mk_context *context, const mk_sparse_attention_desc *desc, mk_stream stream);
