/* What the host hands to each of the kernels. */
#include "core.h"

enum { MK_SWIGLU_BLOCK = 1024 }; /* its results; in the other kernels a block has a row */

typedef struct mk_glue_matrix {
  char *data;
  int64_t row_stride; /* in bytes */
  int32_t rows, columns;
} mk_glue_matrix;

typedef struct mk_glue_params {
  mk_glue_matrix x, update, weight, out;
  int32_t *indices; /* gather reads them, and argmax writes them */
  float epsilon;
} mk_glue_params;
