// One thd call with its tensors on the host, which runs either on the device or through the reference.
#pragma once

#include "support/expected.h"
#include "support/kernels.h"
#include "support/tensor.h"

// Rows are [X, T, H, D], and an LSE is [1, sequences or slices, H, S]; `rank` says how many of the axes the call sees.
typedef struct {
  array values;
  mk_dtype dtype;
  int rank;
  layout layout;
} operand;

enum { OUT, INPUT, PRIOR, LSE, INPUT_LSE, PRIOR_LSE, OPERANDS };

typedef struct {
  mk_thd_desc desc; // but for its size and tensors
  operand operands[OPERANDS];
  bool in_place; // out and lse serve as prior and prior_lse
  int batch;
  const int *starts;  // optional
  const int *lengths; // optional
  bool lengths_are_summed;
} thd_call;

typedef struct {
  mk_thd_desc desc;
  tensor operands[OPERANDS], cu_seqlens, seqlens;
} thd_buffers;

void thd_call_free(thd_call *c);
thd_buffers thd_upload(const thd_call *c);
void thd_buffers_free(thd_buffers *b);

// Each of these replaces the values of out and lse by the results.
void thd_download(thd_call *c, const thd_buffers *b);
void thd_run(thd_call *c);
void thd_reference(thd_call *c);
