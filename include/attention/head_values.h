/* Tensors with a number for each head, or for each sequence and head. */
#pragma once

#include "../core/tensor.h"
#include "params.h"

/* f32 [heads] or [batch, heads], where any size may be 1. */
static inline mk_status mki_head_values(const char *name, const mk_tensor *tensor, int32_t max_rank, int32_t batch,
                                        int32_t heads, mk_head_values *values) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_F32), 1, max_rank));
  if (!mki_present(tensor)) return MK_OK;
  const int32_t last = tensor->rank - 1;
  if (tensor->shape[last] != 1) MKI_TRY(mki_check_size(name, tensor, last, heads, "the number of heads, or 1"));
  if (last && tensor->shape[0] != 1) MKI_TRY(mki_check_size(name, tensor, 0, batch, "the number of sequences, or 1"));
  values->data = (const float *)tensor->data;
  values->batch_stride = last ? mki_stride(tensor, 0) / (int64_t)sizeof(float) : 0;
  values->head_stride = mki_stride(tensor, last) / (int64_t)sizeof(float);
  return MK_OK;
}
