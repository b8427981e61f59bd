/* The backward pass of sparse attention as its kernel sees it. */
#pragma once

#include "../sparse_attention/params.h"

typedef struct mk_sparse_backward_params {
  mk_sparse_params forward;
  mk_view dout, dlse, dq, dsinks;
  mk_view dk[2], dv[2]; /* for each cache */
} mk_sparse_backward_params;
