// Tensors on the device. Every byte that is not an element is 0xff, which reads as NaN in each float type and as -1 in
// an index. Outputs lie between guard bytes; inputs have none, so that a sanitizer sees any read past their ends.
#pragma once

#include "support/array.h"

// For a [batch, tokens, heads, dim] tensor. The last axis always has stride 1.
typedef enum {
  CONTIGUOUS,
  HEADS_FIRST,  // stored as [batch, heads, tokens, dim]
  TOKENS_FIRST, // stored as [tokens, batch, heads, dim]
  SLICED,       // gaps on every axis, and no more than 16-byte alignment
  FAR_BATCHES,  // this axis alone spans more than 2^32 bytes
  FAR_TOKENS,
  FAR_HEADS,
} layout;

const char *layout_name(layout l);

typedef struct {
  mk_dtype dtype;
  int64_t shape[4], strides[4];
  char *data; // NULL: the tensor is absent
  char *allocation;
  size_t bytes; // of the allocation
} tensor;

// A copy of `values`; absent if they are.
tensor tensor_input(const array *values, mk_dtype dtype, layout l);
tensor tensor_input_strided(const array *values, mk_dtype dtype, const int64_t strides[4]);
tensor tensor_indices(const int *values, int count);
// All NaN, in the shape of `like`.
tensor tensor_output(const array *like, mk_dtype dtype, layout l);
// Also all NaN. Its `data` is aligned to 256 bytes.
tensor tensor_workspace(size_t bytes);
void tensor_free(tensor *t);

void tensor_upload(const tensor *t, const array *values);
// Back to all NaN.
void tensor_poison(const tensor *t);
// Fails the case if a guard byte, or one in a gap between the elements, has changed.
array tensor_download(const char *name, const tensor *t);
void tensor_check_guards(const char *name, const tensor *t);

// The library's view of the last `rank` axes.
mk_tensor tensor_describe(const tensor *t, int rank);
