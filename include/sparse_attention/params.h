/* Sparse attention as kernels see it. An absent view has no data. */
#pragma once

#include "../attention/params.h"

/* A cache and its lists. Key j lies in the (j / page_size)-th page of the token's sequence. */
typedef struct mk_sparse_cache {
  mk_view k, v, scales;
  mk_view indices, lengths; /* by batch, token and key head */
  mk_pages pages;           /* with no table, the pages of a sequence s start at page s */
  int32_t is_shared;        /* every token has sequence 0 */
  int32_t keys, blocks;     /* of a sequence */
  int32_t entries, block_size;
  mk_divisor by_block_size;
} mk_sparse_cache;

typedef struct mk_sparse_problem {
  mk_view q, out, lse, max_logits, positions, batch_idx, sinks;
  mk_sparse_cache caches[2];
  int32_t batch, tokens; /* tokens in each; a packed q is a batch of one */
  int32_t heads, kv_heads, group;
  int32_t is_causal, lse_without_sinks;
  float scale;
} mk_sparse_problem;

/* A tile is some of the query heads of one token and key head, and one split of their lists. */
typedef struct mk_sparse_params {
  mk_sparse_problem problem;
  int32_t tiles, head_tiles, splits;
  int32_t v_head_dim, out_element;
  float *partial_out;   /* [batch, tokens, heads, splits, v_head_dim] */
  float *partial_stats; /* the same, with an offset and a sum in place of the columns */
} mk_sparse_params;
