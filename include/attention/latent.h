/* Multi-head latent attention (MLA), whose values are also part of the keys: the forms that a descriptor gives it in.
 */
#pragma once

#include "../core/tensor.h"
#include "api.h"

#define MKI_WIDEST_V 512 /* wider keys are MLA's, and hold the values */
#define MKI_WIDEST_ROPE 64

static inline int64_t mki_columns(const mk_tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

/* Returns whether v is the first columns of k, and fills it in if it was left out to say so. */
static inline bool mki_find_values_in_keys(mk_attention_desc *d) {
  if (mki_columns(&d->k) < MKI_WIDEST_V) return false;
  if (mki_present(&d->v)) return mki_columns(&d->k) > MKI_WIDEST_V;
  d->v = d->k;
  d->v.shape[d->v.rank - 1] = MKI_WIDEST_V;
  return true;
}

static inline mk_status mki_check_latent_strides(const mk_attention_desc *d) {
  const mk_view k = mki_view_of(&d->k), v = mki_view_of(&d->v);
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V + MKI_WIDEST_ROPE && mki_columns(&d->v) <= MKI_WIDEST_V,
              "the head dims are %d and %d; they may be at most 576 and 512", (int)mki_columns(&d->k),
              (int)mki_columns(&d->v));
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V || mki_is_empty(&d->k) ||
                  (k.batch_stride == v.batch_stride && k.row_stride == v.row_stride && k.head_stride == v.head_stride),
              "the head dim of k is %d, so v must be its first columns, but their strides differ",
              (int)mki_columns(&d->k));
  return MK_OK;
}

static inline mk_status mki_check_latent_data(const mk_attention_desc *d) {
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V || mki_is_empty(&d->k) || d->k.data == d->v.data,
              "the head dim of k is %d, so v must be its first columns, but their data differ",
              (int)mki_columns(&d->k));
  return MK_OK;
}

static inline mk_status mki_check_qv(const mk_attention_desc *d) {
  const int32_t last = d->q.rank - 1;
  if (!mki_present(&d->qv)) return MK_OK;
  MKI_TRY(mki_check_tensor("qv", &d->qv, MKI_DTYPE(d->q.dtype), d->q.rank, d->q.rank));
  for (int32_t axis = 0; axis < last; axis++) MKI_TRY(mki_check_size("qv", &d->qv, axis, d->q.shape[axis], "as in q"));
  MKI_TRY(mki_check_size("qv", &d->qv, last, mki_columns(&d->v), "the head dim of v"));
  MKI_SUPPORT(mki_columns(&d->q) <= MKI_WIDEST_ROPE && mki_columns(&d->v) >= MKI_WIDEST_V / 2,
              "the head dims are %d and %d; with qv, that of q may be at most 64, and that of v is at least 256",
              (int)mki_columns(&d->q), (int)mki_columns(&d->v));
  return mki_check_rows("qv", &d->qv);
}
