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

/* The thin kernels take the choices unsorted. */
typedef struct mk_moe_choices {
  const int32_t *experts;
  int32_t per_token, first_expert, groups;
} mk_moe_choices;

typedef struct mk_moe_thin_up_params {
  mk_gemm_problem problem;
  mk_moe_epilogue epilogue;
  mk_moe_choices choices;
  int32_t column_tiles;
} mk_moe_thin_up_params;

typedef struct mk_moe_thin_down_params {
  mk_matrices activations, w, bias, y;
  mk_moe_choices choices;
  const float *weights;
  int32_t width, units, column_tiles;
} mk_moe_thin_down_params;

typedef struct mk_moe_combine_params {
  mk_matrices in, out;
  const int32_t *rows;  /* of each choice, or MK_NO_ROW */
  const float *weights; /* of each choice; NULL for ones */
  int32_t tokens, choices_per_token, row_chunks;
} mk_moe_combine_params;
