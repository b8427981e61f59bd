/* A layer of experts as kernels see it. A row is one choice of one token; rows are sorted by expert. */
#pragma once

#include "../grouped_gemm/params.h"

typedef struct mk_moe_epilogue {
  mk_matrices pre_activations; /* [rows, N]; forward writes them, if there is data, and backward reads them */
  mk_matrices activations;     /* [rows, I]; backward's are times the row's weight */
  mk_matrices bias;            /* [G, N] */
  int32_t units, interleaved;
  float limit, alpha;

  /* Of a kernel that requantises, whose activations are e4m3. */
  float *scales; /* [I / 128, rows] */
  int64_t scale_stride;
  int32_t power_of_two;

  /* Backward's alone. */
  mk_matrices dpre_activations;
  const float *row_weights;
  float *dots; /* [rows, dots_per_row]: each column tile's part of the gradient of the row's weight */
  int32_t dots_per_row;
} mk_moe_epilogue;

typedef struct mk_moe_params {
  mk_grouped_gemm_params gemm; /* of its maps, only w's is used */
  mk_moe_epilogue epilogue;
} mk_moe_params;

typedef struct mk_moe_combine_params {
  mk_matrices in, out;
  const int32_t *rows;  /* of each choice, or MK_NO_ROW */
  const float *weights; /* of each choice; NULL for ones */
  int32_t tokens, choices_per_token, row_chunks;
} mk_moe_combine_params;
