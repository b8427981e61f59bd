/* The helper kernels of a layer's backward pass. */
#pragma once

#include "../moe/params.h"

#define MK_MOE_CHOICE_LANES 8   /* that share one choice's weight */
#define MK_MOE_BIAS_COLUMNS 256 /* in a block */

typedef struct mk_moe_dweights_params {
  mk_matrices dy, bias;
  const int32_t *experts, *rows;
  const float *dots;
  float *dweights;
  int32_t choice_count, choices_per_token, first_expert, columns, dots_per_row;
} mk_moe_dweights_params;

typedef struct mk_moe_dbias_params {
  mk_matrices in, out;
  const int32_t *offsets;
  const int32_t *in_rows;   /* NULL if rows are in order */
  const float *row_weights; /* NULL for ones */
  int32_t columns, column_blocks;
} mk_moe_dbias_params;
