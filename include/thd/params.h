/* The work of the thd kernels, from which the host has taken out which op it is. */
#pragma once

#include "../core/params.h"

#define MK_THD_SEARCH_WAYS 4

/* From indices to rows. Sequences are cut into equal pieces, and the indices count the rows of one piece of each. */
typedef struct mk_thd_map {
  const int32_t *starts;  /* NULL: every index is a row in use */
  const int32_t *lengths; /* optional, and only with one piece */
  int32_t lengths_are_summed;
  int32_t batch;
  int32_t search_step; /* the largest power of MK_THD_SEARCH_WAYS that is at most batch + 1 */
  int32_t pieces, piece;
  int32_t rank_rows; /* if not 0, a piece is a rank's two chunks, and after this many indices comes the next rank */
} mk_thd_map;

/* A segment is one head of one row, or a whole row where the heads can be taken together. It is moved in units. */
typedef struct mk_thd_segments {
  uint32_t count, per_block;
  uint32_t indices, heads; /* count is their product, times the slices */
  uint32_t units;
} mk_thd_segments;

typedef struct mk_thd_copy_params {
  mk_thd_map map;
  mk_thd_segments segments;
  mk_view out, input;
  int32_t scatters; /* out is mapped; otherwise input is */
} mk_thd_copy_params;

typedef struct mk_thd_floats {
  mk_view rows;
  int32_t is_f32, is_bf16; /* otherwise f16 */
} mk_thd_floats;

typedef struct mk_thd_blend_params {
  mk_thd_map map;
  mk_thd_segments segments;
  mk_thd_floats out, prior, input; /* the first two are mapped */
  mk_view lse, prior_lse, input_lse;
  int32_t lse_is_padded;
  int32_t folds, corrects;                     /* what is done with the LSEs; with neither, the weights are 1 */
  int32_t drops_first_half, drops_second_half; /* of prior */
} mk_thd_blend_params;

typedef struct mk_thd_lse_params {
  mk_thd_map map;
  mk_view whole, half;
  int32_t is_padded;
  int32_t merges;              /* half into whole; otherwise half is read out of whole */
  uint32_t columns, positions; /* of half: in one row, and in the rows of all sequences */
  uint32_t heads;
} mk_thd_lse_params;

typedef struct mk_thd_index_params {
  mk_thd_map map;
  int32_t *out;
  uint32_t count;    /* of indices, or of ranks times entries of cu_seqlens */
  int32_t for_spans; /* otherwise the map's rows are listed */
} mk_thd_index_params;
