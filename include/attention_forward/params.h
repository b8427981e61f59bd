#pragma once

#include "../attention/params.h"
#include "../attention/schedule_params.h"
#include "split_params.h"

enum { MK_TILE_HAS_KEYS = 1, MK_TILE_HAS_BIAS = 2 };

/* A byte of those flags for each tile of a mask tensor, broadcast as the mask is, or of a pattern. */
typedef struct mk_mask_tiles {
  mk_view rows;
  int32_t key_stride;
} mk_mask_tiles;

typedef struct mk_mask_tiles_params {
  mk_mask_tensor mask;
  char *flags;
  int32_t heads, rows, keys; /* the mask's own shape */
  int32_t tile_m, tile_n;
} mk_mask_tiles_params;

/* The two parts of MLA's queries. */
typedef struct mk_mla_queries {
  mk_view latent, rope;
  int32_t latent_dim, rope_dim;
  int32_t rope_column; /* where the keys have their rotary part */
} mk_mla_queries;

typedef struct mk_pattern_tiles_params {
  mk_attention_problem problem;
  mk_view flags;
  int32_t batch, heads; /* that have flags of their own */
  int32_t tile_m, tile_n;
} mk_pattern_tiles_params;

typedef struct mk_attention_forward_params {
  mk_tensor_map q_map, k_map, v_map, out_map; /* for the kernels that use TMA */
  mk_attention_problem problem;
  mk_schedule schedule;
  mk_mask_tiles mask_tiles;
  int32_t page_run; /* rows in one copy from a paged cache: divides both the page and the tile */
  mk_split_schedule split;
  mk_mla_queries mla;
} mk_attention_forward_params;
