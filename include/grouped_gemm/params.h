/* A grouped GEMM as kernels see it: out[row][column] is the sum of x[row][i] * w[column][i] over the depth. */
#pragma once

#include "../formats/params.h"

#define MK_X_MAPS 4
#define MK_ROUTE_BINS 512     /* one for each group of a slice, and one for all earlier groups */
#define MK_ROUND_COLUMNS 2048 /* in a block of the kernel that rounds an f32 input */
#define MK_NO_ROW (-1)

/* Kernels name their operands after the forward product. In the other forms, these tensors take those places:
 *            x     w     out   groups divide
 *   forward  x     w     y     the rows
 *   dx       y     w^T   x     the rows
 *   dw       y^T   x^T   w     the depth      */
typedef struct mk_gemm_problem {
  mk_matrices x, w, out; /* as they are stored, whether or not the form transposes them */
  int32_t rows, columns, depth;
  int32_t aligned; /* every stored row is made of aligned 16-byte chunks */

  const int32_t *groups; /* NULL if one group has everything */
  int32_t group_count, groups_are_ends;
  int32_t capacity; /* the rows from one group's start to the next's, or 0 if each starts where the last ends */

  const int32_t *x_rows, *w_rows, *out_rows; /* NULL if stored rows are in order; only dw has w_rows */
  const float *x_scale, *row_weights;
  mk_matrices w_scale, bias;
  int32_t w_scale_is_shared; /* by all of a group's columns */
  int32_t bias_is_f32, add, zero_rest;
  int32_t up_column; /* of a gated w whose up projection follows its gate, the first such column; otherwise 0 */
  mk_block_scales blocks;
} mk_gemm_problem;

/* A group's rows are split evenly into the fewest tiles of about tile_rows. A cluster takes one such tile at a
 * time, and each of its blocks the next tile of columns. */
typedef struct mk_gemm_schedule {
  int32_t tile_rows;
  int32_t cluster_blocks; /* 1, or 2 for a pair */
  int32_t column_tiles;   /* of a cluster's width */
} mk_gemm_schedule;

typedef struct mk_grouped_gemm_params {
  mk_tensor_map x_maps[MK_X_MAPS]; /* for the kernels that use TMA; map i copies i + 1 eighths of a whole tile */
  mk_tensor_map w_map, out_map;
  mk_gemm_problem problem;
  mk_gemm_schedule schedule;
} mk_grouped_gemm_params;

typedef struct mk_gemm_round_params {
  mk_matrices in, out;
  int32_t columns, column_blocks, is_bf16;
} mk_gemm_round_params;

typedef struct mk_route_params {
  const int32_t *experts;
  const float *weights;
  int32_t *offsets, *tokens, *choices;
  int32_t *rows; /* of each choice, or MK_NO_ROW */
  float *token_weights;
  int32_t *counts; /* [chunks, slices, MK_ROUTE_BINS], or NULL */
  int32_t choice_count, choices_per_token;
  int32_t first_expert, groups;
  int32_t chunks, span_choices;
  int32_t slices, slice_groups;
  int32_t only_counts;
} mk_route_params;
