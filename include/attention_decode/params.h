#pragma once

#include "../attention/params.h"

#define MK_MAX_MERGE_INPUTS 32

/* A sequence whose splits lie in consecutive slots of the workspace. With fewer than two, it is finished already. */
typedef struct mk_split_job {
  int32_t sequence, first_slot, splits;
} mk_split_job;

typedef struct mk_attention_decode_params {
  int32_t q_element, out_element;
  int32_t max_queries, row_tiles;
  int32_t workers, unit_keys; /* a unit is a tile, or a fixed split */
  mk_divisor by_workers, by_unit_keys;
  int32_t gap;                    /* the units that beginning and ending a sequence count for */
  int32_t split_size, max_splits; /* 0 if splits end where the workers' ranges do */
  int32_t unmerged;
  int32_t mask_keys;      /* that the mask has, whatever the lengths say */
  int32_t jobs_by_worker; /* a job for the last sequence that each worker begins; otherwise one for each sequence */
  int64_t out_split_stride, lse_split_stride;

  mk_split_job *jobs;   /* NULL if nothing is left to combine */
  float *partial_out;   /* [slot, token, head, column] */
  float *partial_stats; /* [slot, token, head], each an offset and a sum */
  int32_t sharers, blocks_per_job;

  mk_attention_problem problem; /* last, since few calls read its end */
} mk_attention_decode_params;

/* For the kernels that use TMA. */
typedef struct mk_attention_decode_tma_params {
  mk_tensor_map k_map, v_map;
  mk_attention_decode_params common;
  int32_t page_run; /* rows in one copy: divides both the page and the tile */
} mk_attention_decode_tma_params;

/* `count` states, these many bytes apart. */
typedef struct mk_state_stack {
  mk_view out, lse;
  int64_t out_stride, lse_stride;
  int32_t count, element;
} mk_state_stack;

typedef struct mk_attention_merge_params {
  int32_t batch, rows, heads, columns;
  int32_t input_count;
  mk_state_stack result, inputs[MK_MAX_MERGE_INPUTS];
} mk_attention_merge_params;
