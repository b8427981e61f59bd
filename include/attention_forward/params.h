#pragma once

#include "../attention/params.h"
#include "../attention/schedule_params.h"
#include "../attention/tile_map_params.h"
#include "split_params.h"

/* The two parts of MLA's queries. */
typedef struct mk_mla_queries {
  mk_view latent, rope;
  int32_t latent_dim, rope_dim;
  int32_t rope_column; /* where the keys have their rotary part */
} mk_mla_queries;

typedef struct mk_attention_forward_params {
  mk_tensor_map q_map, k_map, v_map, out_map; /* for the kernels that use TMA */
  mk_attention_problem problem;
  mk_schedule schedule;
  mk_tile_map map;
  int32_t page_run; /* rows in one copy from a paged cache: divides both the page and the tile */
  int32_t fold;
  mk_split_schedule split;
  mk_mla_queries mla;
} mk_attention_forward_params;
