/* Validating the indexer's descriptor. */
#pragma once

#include "../core/tensor.h"
#include "api.h"
#include "params.h"

#define MKI_INDEXER_MOST_HEADS 64
#define MKI_INDEXER_MOST_COLUMNS 128

typedef struct mki_indexer {
  mk_indexer_desc desc;
  int32_t query_axes;         /* 1 for [T], and 2 for [B, S] */
  int64_t sequences, queries; /* 1 and T, or B and S */
  int64_t heads, columns;     /* H and D */
  int64_t pages, page_size, keys;
} mki_indexer;

MK_API mk_indexer_desc mk_indexer_desc_init(void) {
  mk_indexer_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* An optional tensor that starts with the queries' axes, and has `more` others. */
static inline mk_status mki_indexer_check_for_queries(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                      mk_dtype dtype, int32_t more) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(dtype), x->query_axes + more, x->query_axes + more));
  for (int32_t axis = 0; mki_present(tensor) && axis < x->query_axes; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, x->desc.q.shape[axis], "to match q"));
  return MK_OK;
}

static inline mk_status mki_indexer_check_queries(mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_HALVES | MKI_DTYPE(MK_E4M3), 3, 4));
  x->query_axes = d->q.rank - 2;
  x->sequences = x->query_axes == 2 ? d->q.shape[0] : 1;
  x->queries = d->q.shape[x->query_axes - 1];
  x->heads = d->q.shape[x->query_axes];
  x->columns = d->q.shape[x->query_axes + 1];
  MKI_SUPPORT(x->sequences * x->queries <= MK_MAX_ROWS, "q has %lld queries; it may have at most 2^28",
              (long long)(x->sequences * x->queries));
  MKI_SUPPORT(x->heads > 0 && x->heads <= MKI_INDEXER_MOST_HEADS, "q has %lld heads; it must have from 1 to %d",
              (long long)x->heads, MKI_INDEXER_MOST_HEADS);
  MKI_SUPPORT(x->columns > 0 && x->columns <= MKI_INDEXER_MOST_COLUMNS &&
                  x->columns * (int64_t)mk_dtype_bytes(d->q.dtype) % MKI_DATA_ALIGNMENT == 0,
              "q's head dim is %lld; it must be a positive multiple of 16 bytes, and at most %d", (long long)x->columns,
              MKI_INDEXER_MOST_COLUMNS);
  MKI_TRY(mki_check_rows("q", &d->q));
  MKI_REQUIRE(!mki_absent(&d->weights), "weights is absent");
  MKI_TRY(mki_indexer_check_for_queries(x, "weights", &d->weights, MK_F32, 1));
  MKI_TRY(mki_check_size("weights", &d->weights, x->query_axes, x->heads, "the heads of q"));
  MKI_TRY(mki_indexer_check_for_queries(x, "start", &d->start, MK_I32, 0));
  return mki_indexer_check_for_queries(x, "end", &d->end, MK_I32, 0);
}

static inline mk_status mki_indexer_check_plain_keys(const mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(d->q.dtype), x->query_axes + 1, x->query_axes + 1));
  MKI_TRY(mki_check_size("k", &d->k, x->query_axes, x->columns, "the head dim of q"));
  const mk_tensor scales = mk_tensor_of(NULL, MK_F32, x->query_axes, d->k.shape, NULL);
  MKI_TRY(mki_check_like("k_scale", &d->k_scale, &scales));
  return mki_check_rows("k", &d->k);
}

static inline mk_status mki_indexer_check_keys_with_scales(const mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(MK_U8), 4, 4));
  MKI_REQUIRE(x->query_axes == 2, "k.dtype is u8, which needs q to be [B, S, H, D]");
  MKI_SUPPORT(d->q.dtype == MK_E4M3, "k.dtype is u8, which needs q to be e4m3");
  MKI_REQUIRE(mki_absent(&d->k_scale), "k_scale is given, but a k of u8 holds its own scales");
  MKI_TRY(mki_check_size("k", &d->k, 2, 1, "as the indexer has one key head"));
  MKI_TRY(mki_check_size("k", &d->k, 3, x->columns + 4, "the head dim of q and 4 bytes for a scale"));
  MKI_TRY(mki_check_unit_stride("k", &d->k));
  MKI_SUPPORT(d->k.shape[1] <= 1 || d->k.stride[1] == d->k.shape[3], "k.stride[1] is %lld; a page must be contiguous",
              (long long)d->k.stride[1]);
  MKI_SUPPORT(mki_stride(&d->k, 0) % MKI_DATA_ALIGNMENT == 0, "k.stride[0] is %lld; it must be a multiple of 16 bytes",
              (long long)d->k.stride[0]);
  return MK_OK;
}

static inline mk_status mki_indexer_check_keys(mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  const bool is_paged = !mki_absent(&d->page_table);
  MKI_REQUIRE(!is_paged || x->query_axes == 2, "page_table is given, which needs q to be [B, S, H, D]");
  const bool holds_scales = d->k.dtype == MK_U8 || (d->k.rank == 4 && d->k.shape[3] == x->columns + 4);
  MKI_TRY(holds_scales ? mki_indexer_check_keys_with_scales(x) : mki_indexer_check_plain_keys(x));
  x->pages = x->query_axes == 2 ? d->k.shape[0] : 1;
  x->keys = x->page_size = d->k.shape[x->query_axes - 1];
  if (is_paged) {
    MKI_TRY(mki_check_tensor("page_table", &d->page_table, MKI_DTYPE(MK_I32), 2, 2));
    MKI_TRY(mki_check_size("page_table", &d->page_table, 0, x->sequences, "the sequences of q"));
    MKI_TRY(mki_check_unit_stride("page_table", &d->page_table));
    x->keys *= d->page_table.shape[1];
  } else if (x->query_axes == 2) {
    MKI_TRY(mki_check_size("k", &d->k, 0, x->sequences, "the sequences of q"));
  }
  MKI_SUPPORT(x->keys <= MK_MAX_ROWS, "k has room for %lld keys in a sequence; it may have at most 2^28",
              (long long)x->keys);
  MKI_SUPPORT(!d->physical || x->pages * x->page_size <= INT32_MAX,
              "physical is set, but k has %lld rows; it must have under 2^31", (long long)(x->pages * x->page_size));
  return MK_OK;
}

static inline mk_status mki_indexer_check_output(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                 mk_dtype dtype) {
  MKI_TRY(mki_indexer_check_for_queries(x, name, tensor, dtype, 1));
  MKI_SUPPORT(tensor->shape[x->query_axes] <= MK_MAX_ROWS, "%s has %lld columns; it may have at most 2^28", name,
              (long long)tensor->shape[x->query_axes]);
  MKI_TRY(mki_check_unit_stride(name, tensor));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_indexer_validate(const mk_indexer_desc *desc, mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_import("desc", desc, &x->desc, sizeof x->desc));
  MKI_CLEAR_ABSENT(mk_indexer_desc, &x->desc, q, indices);
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, in which indexer has no kernel");
  MKI_TRY(mki_indexer_check_queries(x));
  MKI_TRY(mki_indexer_check_keys(x));
  MKI_TRY(mki_indexer_check_output(x, "scores", &d->scores, MK_F32));
  MKI_TRY(mki_indexer_check_output(x, "indices", &d->indices, MK_I32));
  MKI_REQUIRE(mki_present(&d->scores) || mki_present(&d->indices), "scores and indices are both absent");
  MKI_REQUIRE(d->slab_bytes >= 0, "slab_bytes is %lld; it must not be negative", (long long)d->slab_bytes);
  MKI_REQUIRE(mki_present(&d->indices) || !d->slab_bytes, "slab_bytes is given without indices");
  MKI_REQUIRE(mki_present(&d->indices) || !d->physical, "physical is set without indices");
  return MK_OK;
}

static inline mk_status mki_indexer_check_data(const mk_indexer_desc *d) {
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_scale", &d->k_scale, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  MKI_TRY(mki_check_data("start", &d->start, 0));
  MKI_TRY(mki_check_data("end", &d->end, 0));
  MKI_TRY(mki_check_data("scores", &d->scores, 0));
  return mki_check_data("indices", &d->indices, 0);
}

/* Of a tensor whose first axes are the queries', or the keys'. */
static inline mk_view mki_indexer_view(const mki_indexer *x, const mk_tensor *tensor) {
  mk_view view = {(char *)tensor->data, 0, 0, 0};
  if (!mki_present(tensor)) return view;
  view.batch_stride = x->query_axes == 2 ? mki_stride(tensor, 0) : 0;
  view.row_stride = mki_stride(tensor, x->query_axes - 1);
  view.head_stride = tensor->rank > x->query_axes ? mki_stride(tensor, x->query_axes) : 0;
  return view;
}
