/* Validating a descriptor of sparse attention, and turning it into what kernels take. */
#pragma once

#include "../attention/desc.h"
#include "../caches/formats.h"
#include "api.h"
#include "params.h"

#define MKI_SPARSE_WIDEST_K 576

typedef struct mki_sparse {
  mk_sparse_attention_desc desc;
  mk_sparse_problem problem;
  int32_t head_dim, v_head_dim;
  mk_tensor out, lse; /* as the plan gives them */
} mki_sparse;

/* The fields that belong to one of the two caches. */
typedef struct mki_sparse_side {
  const char *k_name, *v_name, *indices_name, *lengths_name;
  const mk_tensor *k, *v, *indices, *lengths;
} mki_sparse_side;

static inline mki_sparse_side mki_sparse_side_of(const mk_sparse_attention_desc *d, int32_t cache) {
  const mki_sparse_side sides[] = {{"k", "v", "indices", "lengths", &d->k, &d->v, &d->indices, &d->lengths},
                                   {"extra_k", "extra_v", "extra_indices", "extra_lengths", &d->extra_k, &d->extra_v,
                                    &d->extra_indices, &d->extra_lengths}};
  return sides[cache];
}

MK_API mk_sparse_attention_desc mk_sparse_attention_desc_init(void) {
  mk_sparse_attention_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* An optional i32 tensor that starts with the tokens of q, and has up to `more_axes` axes after them. */
static inline mk_status mki_sparse_by_token(const mki_sparse *s, const char *name, const mk_tensor *tensor,
                                            int32_t more_axes, mk_view *view) {
  const int32_t axes = s->desc.q.rank - 2;
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_I32), axes + (more_axes > 0), axes + more_axes));
  if (!mki_present(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < axes; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, s->desc.q.shape[axis], "to match q"));
  view->data = (char *)tensor->data;
  view->batch_stride = axes == 2 ? mki_stride(tensor, 0) : 0;
  view->row_stride = mki_stride(tensor, axes - 1);
  if (tensor->rank < axes + 2 || tensor->shape[axes] == 1) return MK_OK;
  view->head_stride = mki_stride(tensor, axes);
  return mki_check_size(name, tensor, axes, s->problem.kv_heads, "the number of key heads, or 1");
}

static inline mk_status mki_sparse_queries(mki_sparse *s) {
  const mk_tensor *q = &s->desc.q, *v = &s->desc.v;
  mk_sparse_problem *p = &s->problem;
  MKI_TRY(mki_check_tensor("q", q, MKI_HALVES, 3, 4));
  MKI_TRY(mki_check_optional("v", v, MKI_DTYPE(q->dtype), 3, 4));
  p->q = mki_view_of(q);
  p->batch = q->rank == 4 ? (int32_t)q->shape[0] : 1;
  p->tokens = mki_size_from_end(q, 3);
  p->heads = mki_size_from_end(q, 2);
  s->head_dim = mki_size_from_end(q, 1);
  s->v_head_dim = mki_present(v) ? mki_size_from_end(v, 1) : (int32_t)mki_min(s->head_dim, MKI_WIDEST_V);
  MKI_REQUIRE(s->head_dim > 0 && s->v_head_dim > 0, "the head dims of q and v are %d and %d; they must be positive",
              s->head_dim, s->v_head_dim);
  MKI_SUPPORT(s->head_dim % 8 == 0 && s->v_head_dim % 8 == 0 && s->head_dim <= MKI_SPARSE_WIDEST_K &&
                  s->v_head_dim <= MKI_WIDEST_V,
              "the head dims of q and v are %d and %d; they must be multiples of 8, at most %d and %d", s->head_dim,
              s->v_head_dim, MKI_SPARSE_WIDEST_K, MKI_WIDEST_V);
  MKI_SUPPORT((double)p->batch * p->tokens * p->heads < 0x1p30, "q has %.0f rows of %d heads; the limit is 2^30 in all",
              (double)p->batch * p->tokens, p->heads);
  return mki_check_rows("q", q);
}

static inline mk_status mki_sparse_rows(mki_sparse *s, const mki_sparse_side *side, mk_sparse_cache *cache) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  mki_cache stored;
  MKI_TRY(mki_cache_rows(side->k_name, side->k, d->k_format, MKI_DTYPE(d->q.dtype), &stored));
  MKI_REQUIRE(stored.columns == s->head_dim, "the head dim of %s is %d; it must be that of q, %d", side->k_name,
              stored.columns, s->head_dim);
  if (!d->k_format) MKI_TRY(mki_check_rows(side->k_name, side->k));
  if (side->k == &d->k) p->kv_heads = mki_size_from_end(side->k, 2);
  MKI_REQUIRE(p->kv_heads > 0 && p->heads > 0 && p->heads % p->kv_heads == 0,
              "q has %d heads; that must be a positive multiple of the %d of k", p->heads, p->kv_heads);
  MKI_TRY(mki_check_size(side->k_name, side->k, side->k->rank - 2, p->kv_heads, "to match k"));
  p->group = p->heads / p->kv_heads;

  mk_tensor values = *side->k;
  values.shape[values.rank - 1] = s->v_head_dim;
  MKI_REQUIRE(mki_absent(side->v) == mki_absent(&d->v), "extra_v and v must both be present, or both absent");
  MKI_TRY(mki_check_like(side->v_name, side->v, &values));
  MKI_TRY(mki_check_rows(side->v_name, side->v));
  cache->k = stored.rows;
  cache->scales = stored.scales;
  cache->v = mki_view_of(side->v);
  return MK_OK;
}

/* Works out which rows are the keys of a token's sequence. */
static inline mk_status mki_sparse_sequences(const mki_sparse *s, const mki_sparse_side *side, mk_sparse_cache *cache) {
  const mk_sparse_attention_desc *d = &s->desc;
  const mk_tensor *k = side->k, *table = &d->page_table;
  const bool has_sequences = d->q.rank == 4 || mki_present(&d->batch_idx), is_paged = mki_present(table) && k == &d->k;
  MKI_REQUIRE(!is_paged || has_sequences, "page_table is present, so a packed q needs batch_idx");
  MKI_REQUIRE(k != &d->k || k->rank == 4 || (!is_paged && !mki_present(&d->batch_idx)),
              "k.rank is 3; with page_table or batch_idx it must be 4");
  cache->is_shared = !is_paged && (!has_sequences || k->rank == 3 || mki_present(table));
  if (!cache->is_shared && !mki_present(&d->batch_idx))
    MKI_TRY(mki_check_size(is_paged ? "page_table" : side->k_name, is_paged ? table : k, 0, s->problem.batch,
                           "the batch of q"));

  const int32_t page_size = mki_size_from_end(k, 3);
  const long long pages = is_paged ? table->shape[1] : cache->is_shared && k->rank == 4 ? k->shape[0] : 1;
  MKI_SUPPORT(pages * page_size <= INT32_MAX, "%s has %lld keys for a token; they must be under 2^31", side->k_name,
              pages * page_size);
  cache->keys = mki_is_empty(k) ? 0 : (int32_t)pages * page_size;
  cache->pages.page_size = page_size;
  cache->pages.by_page_size = mki_divisor(mki_max(page_size, 1));
  cache->pages.table = is_paged ? mki_indices(table) : NULL;
  cache->pages.table_stride = is_paged ? mki_stride(table, 0) / (int64_t)sizeof(int32_t) : 0;
  return MK_OK;
}

static inline mk_status mki_sparse_lists(const mki_sparse *s, const mki_sparse_side *side, int32_t block_size,
                                         mk_sparse_cache *cache) {
  MKI_REQUIRE(!mki_absent(side->indices), "%s is absent", side->indices_name);
  MKI_TRY(mki_sparse_by_token(s, side->indices_name, side->indices, 2, &cache->indices));
  MKI_TRY(mki_check_unit_stride(side->indices_name, side->indices));
  MKI_TRY(mki_sparse_by_token(s, side->lengths_name, side->lengths, 0, &cache->lengths));
  cache->entries = mki_size_from_end(side->indices, 1);
  MKI_SUPPORT((int64_t)cache->entries * block_size <= MK_MAX_ROWS,
              "%s lists %d blocks of %d keys; the limit is 2^28 keys", side->indices_name, cache->entries, block_size);
  cache->block_size = block_size;
  cache->by_block_size = mki_divisor(block_size);
  cache->blocks = (int32_t)mki_ceil_div(cache->keys, block_size);
  return MK_OK;
}

static inline mk_status mki_sparse_cache(mki_sparse *s, int32_t index, int32_t block_size) {
  const mki_sparse_side side = mki_sparse_side_of(&s->desc, index);
  mk_sparse_cache *cache = &s->problem.caches[index];
  if (index > 0 && mki_absent(side.k)) {
    MKI_REQUIRE(mki_absent(side.v) && mki_absent(side.indices) && mki_absent(side.lengths),
                "extra_k is absent, so extra_v, extra_indices and extra_lengths must be too");
    return MK_OK;
  }
  MKI_TRY(mki_sparse_rows(s, &side, cache));
  MKI_TRY(mki_sparse_sequences(s, &side, cache));
  return mki_sparse_lists(s, &side, block_size, cache);
}

static inline mk_status mki_sparse_check_format(const mk_sparse_attention_desc *d) {
  const mki_cache_format *format = mki_cache_format_of(d->k_format);
  MKI_REQUIRE(format, "k_format is %d, which is no mk_cache_format", (int)d->k_format);
  if (!d->k_format) return MK_OK;
  MKI_SUPPORT(format->is_latent, "k_format is %s; it must be plain or one of the MLA forms", format->name);
  MKI_REQUIRE(!mki_present(&d->v), "v is present, but the rows of %s are the values too", format->name);
  MKI_SUPPORT(d->q.dtype == MK_BF16, "q.dtype is %s; over %s it must be bf16", mk_dtype_name(d->q.dtype), format->name);
  return MK_OK;
}

static inline mk_status mki_sparse_logits(mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_SUPPORT(d->scale >= 0, "scale is %g; it must not be negative", (double)d->scale);
  p->scale = d->scale > 0 || d->has_scale ? d->scale : 1 / sqrtf((float)s->head_dim);
  if (p->scale < 1e-30f) p->scale = 1e-30f; /* as good as 0, but a hidden key's -inf stays -inf */

  MKI_TRY(mki_sparse_by_token(s, "positions", &d->positions, 0, &p->positions));
  p->is_causal = d->causal && !mki_present(&d->positions);
  MKI_REQUIRE(!p->is_causal || (d->q.rank == 4 && d->k.rank == 4 && !mki_present(&d->page_table)),
              "causal needs positions, unless q and k are both dense");

  const mk_tensor sinks = mk_tensor1(NULL, MK_F32, p->heads);
  MKI_TRY(mki_check_like("sinks", &d->sinks, &sinks));
  p->sinks.data = (char *)d->sinks.data;
  p->sinks.head_stride = mki_stride(&d->sinks, 0);
  p->lse_without_sinks = d->lse_without_sinks;
  return MK_OK;
}

/* An optional tensor that a call writes, in the shape of `expected`. */
static inline mk_status mki_sparse_result(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_like(name, tensor, expected));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_sparse_results(mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  const int64_t out[] = {p->batch, p->tokens, p->heads, s->v_head_dim}, lse[] = {p->batch, p->heads, p->tokens};
  const int32_t is_packed = d->q.rank == 3;
  s->out = mk_tensor_of(NULL, d->q.dtype, 4 - is_packed, out + is_packed, NULL);
  s->lse = mk_tensor_of(NULL, MK_F32, 3 - is_packed, lse + is_packed, NULL);
  MKI_TRY(mki_sparse_result("out", &d->out, &s->out));
  MKI_TRY(mki_check_rows("out", &d->out));
  MKI_TRY(mki_sparse_result("lse", &d->lse, &s->lse));
  MKI_TRY(mki_sparse_result("max_logits", &d->max_logits, &s->lse));
  p->out = mki_view_of(&d->out);
  p->lse = mki_lse_view(&d->lse);
  p->max_logits = mki_lse_view(&d->max_logits);
  return MK_OK;
}

static inline mk_status mki_sparse_validate(const char *name, const mk_sparse_attention_desc *desc, mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  memset(s, 0, sizeof *s);
  MKI_TRY(mki_import(name, desc, &s->desc, sizeof s->desc));
  MKI_CLEAR_ABSENT(mk_sparse_attention_desc, &s->desc, q, extra_lengths);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE(d->block_size >= 0, "block_size is %d; it must not be negative", d->block_size);
  MKI_TRY(mki_sparse_queries(s));
  MKI_TRY(mki_sparse_check_format(d));
  MKI_TRY(mki_sparse_by_token(s, "batch_idx", &d->batch_idx, 0, &s->problem.batch_idx));
  MKI_TRY(mki_check_optional("page_table", &d->page_table, MKI_DTYPE(MK_I32), 2, 2));
  MKI_TRY(mki_check_unit_stride("page_table", &d->page_table));
  MKI_TRY(mki_sparse_cache(s, 0, (int32_t)mki_max(d->block_size, 1)));
  MKI_TRY(mki_sparse_cache(s, 1, 1));
  MKI_TRY(mki_sparse_logits(s));
  return mki_sparse_results(s);
}

/* For a launch or a check. */
static inline mk_status mki_sparse_data(const mk_sparse_attention_desc *d) {
  for (int32_t cache = 0; cache < 2; cache++) {
    const mki_sparse_side side = mki_sparse_side_of(d, cache);
    MKI_TRY(mki_check_data(side.k_name, side.k, MKI_DATA_ALIGNMENT));
    MKI_TRY(mki_check_data(side.v_name, side.v, MKI_DATA_ALIGNMENT));
    MKI_TRY(mki_check_data(side.indices_name, side.indices, 0));
    MKI_TRY(mki_check_data(side.lengths_name, side.lengths, 0));
  }
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &d->lse, 0));
  MKI_TRY(mki_check_data("max_logits", &d->max_logits, 0));
  MKI_TRY(mki_check_data("positions", &d->positions, 0));
  MKI_TRY(mki_check_data("batch_idx", &d->batch_idx, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  return mki_check_data("sinks", &d->sinks, 0);
}
