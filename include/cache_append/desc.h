/* Validating an append's descriptor, and reducing it to the kernel's parameters. */
#pragma once

#include "../attention/desc.h"
#include "../caches/formats.h"
#include "api.h"
#include "params.h"

MK_API mk_cache_append_desc mk_cache_append_desc_init(void) {
  mk_cache_append_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* The new tokens of k, v or q. */
static inline mk_status mki_append_source(const char *name, const mk_tensor *from, mk_append_part *part) {
  MKI_TRY(mki_check_tensor(name, from, MKI_HALVES, 3, 4));
  part->from = mki_view_of(from);
  part->from_element = (int32_t)from->dtype;
  part->tokens.rows = mki_size_from_end(from, 3);
  part->heads = mki_size_from_end(from, 2);
  part->dim = mki_size_from_end(from, 1);
  MKI_SUPPORT(part->dim > 0 && part->dim % 8 == 0 && part->dim <= MK_APPEND_WIDEST,
              "the head dim of %s is %d; it must be a multiple of 8, from 8 to %d", name, part->dim, MK_APPEND_WIDEST);
  const double all_heads = (double)(from->rank == 4 ? from->shape[0] : 1) * part->tokens.rows * part->heads;
  MKI_SUPPORT(all_heads <= 1 << 30, "%s has %.0f heads in all its tokens; it may have at most 2^30", name, all_heads);
  part->all_heads = (int32_t)all_heads;
  part->by_heads = mki_divisor(mki_max(part->heads, 1));
  part->by_rows = mki_divisor(mki_max(part->tokens.rows, 1));
  return mki_check_rows(name, from);
}

static inline mk_status mki_append_target(const char *name, const mk_tensor *to, mk_append_part *part) {
  part->to = mki_view_of(to);
  part->to_element = (int32_t)to->dtype;
  MKI_TRY(mki_check_rows(name, to));
  return mki_check_writable(name, to);
}

static inline mk_status mki_append_cache(const char *name, const mk_tensor *cache, mk_cache_format format,
                                         mk_append_part *part) {
  mki_cache found;
  MKI_TRY(mki_cache_rows(name, cache, format, MKI_HALVES | MKI_DTYPE(MK_E4M3), &found));
  MKI_REQUIRE(cache->rank == 4, "%s.rank is %d; it must be 4", name, cache->rank);
  MKI_TRY(mki_check_size(name, cache, 2, part->heads, "the heads of the new tokens"));
  MKI_REQUIRE(found.columns == part->dim, "a row of %s holds %d columns, but the new tokens have %d", name,
              found.columns, part->dim);
  if (format == MK_CACHE_PLAIN) return mki_append_target(name, cache, part);
  part->to = found.rows;
  part->to_scales = found.scales;
  part->format = (int32_t)(mki_cache_format_of(format) - mki_cache_format_of(MK_CACHE_PLAIN));
  return mki_check_writable(name, cache);
}

static inline mk_status mki_append_scale(const char *name, const mk_tensor *scale, const mk_tensor *cache,
                                         int32_t batch, mk_append_part *part) {
  MKI_REQUIRE(!mki_present(scale) || cache->dtype == MK_E4M3, "%s is for an e4m3 cache, but that is %s", name,
              mk_dtype_name(cache->dtype));
  return mki_head_values(name, scale, 2, batch, part->heads, &part->scale);
}

static inline mk_status mki_append_keys(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *k = &p->parts[MK_APPEND_K];
  MKI_TRY(mki_append_source("k", &d->k, k));
  MKI_TRY(mki_check_indices("cu_seqlens", &d->cu_seqlens, 1, -1, ""));
  MKI_REQUIRE((d->k.rank == 3) == mki_present(&d->cu_seqlens),
              "k.rank is %d; it must be 3 with cu_seqlens, and 4 without", d->k.rank);
  p->batch = (int32_t)(d->k.rank == 3 ? d->cu_seqlens.shape[0] - 1 : d->k.shape[0]);
  MKI_REQUIRE(p->batch >= 0, "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  MKI_TRY(mki_check_indices("seqlens", &d->seqlens, 1, p->batch, "the number of sequences"));
  k->tokens.starts = mki_indices(&d->cu_seqlens);
  k->tokens.lengths = mki_indices(&d->seqlens);
  MKI_TRY(mki_append_cache("k_cache", &d->k_cache, d->k_format, k));
  return mki_append_scale("k_scale", &d->k_scale, &d->k_cache, p->batch, k);
}

static inline mk_status mki_append_values(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *v = &p->parts[MK_APPEND_V];
  MKI_REQUIRE(mki_absent(&d->v) == mki_absent(&d->v_cache), "v and v_cache go together, but only one is given");
  MKI_REQUIRE(!mki_absent(&d->v) || !d->v_format, "v_format needs v, which is absent");
  if (!mki_absent(&d->v)) {
    MKI_TRY(mki_check_tensor("v", &d->v, MKI_HALVES, d->k.rank, d->k.rank));
    for (int32_t axis = 0; axis < d->k.rank - 1; axis++)
      MKI_TRY(mki_check_size("v", &d->v, axis, d->k.shape[axis], "as in k"));
    MKI_TRY(mki_append_source("v", &d->v, v));
    v->tokens = p->parts[MK_APPEND_K].tokens;
    MKI_TRY(mki_append_cache("v_cache", &d->v_cache, d->v_format, v));
    for (int32_t axis = 0; axis < 2; axis++)
      MKI_TRY(mki_check_size("v_cache", &d->v_cache, axis, d->k_cache.shape[axis], "as in k_cache"));
  }
  return mki_append_scale("v_scale", &d->v_scale, &d->v_cache, p->batch, v);
}

static inline mk_status mki_append_queries(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *q = &p->parts[MK_APPEND_Q];
  const bool has_own_starts = !mki_absent(&d->cu_seqlens_q);
  if (mki_absent(&d->q)) {
    MKI_REQUIRE(mki_absent(&d->q_out) && !has_own_starts && mki_absent(&d->q_norm) && !d->one_query_position,
                "q_out, cu_seqlens_q, q_norm and one_query_position need q, which is absent");
    return MK_OK;
  }
  MKI_TRY(mki_append_source("q", &d->q, q));
  MKI_TRY(mki_check_size("q", &d->q, d->q.rank - 1, p->parts[MK_APPEND_K].dim, "the head dim of k"));
  MKI_TRY(mki_check_indices("cu_seqlens_q", &d->cu_seqlens_q, 1, (int64_t)p->batch + 1, "one more than the sequences"));
  if (d->q.rank == 4) {
    MKI_REQUIRE(!has_own_starts, "q.rank is 4; with cu_seqlens_q it must be 3");
    MKI_TRY(mki_check_size("q", &d->q, 0, p->batch, "the number of sequences"));
  } else {
    MKI_REQUIRE(has_own_starts || (d->k.rank == 3 && d->q.shape[0] == d->k.shape[0]),
                "q is packed, but not as k is; give cu_seqlens_q");
    q->tokens.starts = mki_indices(has_own_starts ? &d->cu_seqlens_q : &d->cu_seqlens);
  }
  MKI_TRY(mki_check_like("q_out", &d->q_out, &d->q));
  return mki_append_target("q_out", &d->q_out, q);
}

static inline mk_status mki_append_places(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  const bool paged = !mki_absent(&d->page_table), remapped = !mki_absent(&d->batch_idx);
  const int64_t rows = d->k_cache.shape[1];
  MKI_REQUIRE(!mki_absent(&d->positions), "positions is absent");
  MKI_TRY(mki_check_indices("positions", &d->positions, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("batch_idx", &d->batch_idx, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("page_table", &d->page_table, 2, remapped ? -1 : p->batch, "the number of sequences"));
  if (!paged && !remapped) MKI_TRY(mki_check_size("k_cache", &d->k_cache, 0, p->batch, "the number of sequences"));
  p->positions = mki_indices(&d->positions);
  p->batch_idx = mki_indices(&d->batch_idx);
  p->slots = (int32_t)(paged ? d->page_table : d->k_cache).shape[0];
  p->capacity = (int32_t)mki_min(paged ? rows * d->page_table.shape[1] : rows, INT32_MAX);
  if (!paged) return MK_OK;
  MKI_REQUIRE(rows > 0, "k_cache.shape[1], the page size, is 0; it must be positive");
  p->page_count = (int32_t)d->k_cache.shape[0];
  p->pages.table = mki_indices(&d->page_table);
  p->pages.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
  p->pages.page_size = (int32_t)rows;
  p->pages.by_page_size = mki_divisor(rows);
  return MK_OK;
}

static inline mk_status mki_append_table(const char *name, const mk_tensor *tensor, int32_t rank,
                                         mk_append_table *table) {
  MKI_TRY(mki_check_tensor(name, tensor, MKI_FLOATS, rank, rank));
  table->data = (const char *)tensor->data;
  table->row_stride = rank == 2 ? mki_stride(tensor, 0) : 0;
  table->element = (int32_t)tensor->dtype;
  table->columns = mki_size_from_end(tensor, 1);
  return mki_check_rows(name, tensor);
}

static inline mk_status mki_append_rotary(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  MKI_REQUIRE(mki_absent(&d->cos) == mki_absent(&d->sin), "cos and sin go together, but only one is given");
  if (mki_absent(&d->cos)) {
    MKI_REQUIRE(mki_absent(&d->rotary_positions) && !d->rotary_offset && !d->interleaved && !d->one_query_position,
                "rotary_positions, rotary_offset, interleaved and one_query_position need cos and sin");
    return MK_OK;
  }
  MKI_TRY(mki_append_table("cos", &d->cos, 2, &p->cos));
  MKI_TRY(mki_check_like("sin", &d->sin, &d->cos));
  MKI_TRY(mki_append_table("sin", &d->sin, 2, &p->sin));
  MKI_TRY(mki_check_indices("rotary_positions", &d->rotary_positions, 1, p->batch, "the number of sequences"));
  const long long dim = p->parts[MK_APPEND_K].dim, end = d->rotary_offset + 2 * (long long)p->cos.columns;
  MKI_REQUIRE(!mki_is_empty(&d->cos), "cos is empty; it must have a row for each position");
  MKI_REQUIRE(d->rotary_offset >= 0 && end <= dim, "cos and rotary_offset rotate columns %d to %lld of a head of %lld",
              d->rotary_offset, end - 1, dim);
  MKI_SUPPORT(p->cos.columns % 8 == 0, "cos.shape[1] is %d; it must be a multiple of 8", p->cos.columns);
  MKI_SUPPORT(d->rotary_offset % 8 == 0, "rotary_offset is %d; it must be a multiple of 8", d->rotary_offset);
  p->rotary_positions = mki_indices(mki_present(&d->rotary_positions) ? &d->rotary_positions : &d->positions);
  p->rotary_rows = (int32_t)d->cos.shape[0];
  p->rotary_offset = d->rotary_offset;
  p->interleaved = d->interleaved;
  p->one_query_position = d->one_query_position;
  return MK_OK;
}

static inline mk_status mki_append_norm(const char *name, const mk_tensor *weights, int32_t rotary_offset,
                                        mk_append_part *part) {
  if (mki_absent(weights)) return MK_OK;
  MKI_TRY(mki_append_table(name, weights, 1, &part->norm));
  if (rotary_offset > 0 && part->norm.columns == rotary_offset) return MK_OK;
  return mki_check_size(name, weights, 0, part->dim, "the head dim, or else rotary_offset");
}

static inline mk_status mki_append_norms(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  MKI_REQUIRE(isfinite(d->epsilon) && d->epsilon >= 0, "epsilon is %g; it must be finite and not negative",
              (double)d->epsilon);
  MKI_REQUIRE(d->epsilon == 0 || !mki_absent(&d->q_norm) || !mki_absent(&d->k_norm), "epsilon needs q_norm or k_norm");
  p->epsilon = d->epsilon > 0 ? d->epsilon : 1e-6f;
  MKI_TRY(mki_append_norm("q_norm", &d->q_norm, d->rotary_offset, &p->parts[MK_APPEND_Q]));
  return mki_append_norm("k_norm", &d->k_norm, d->rotary_offset, &p->parts[MK_APPEND_K]);
}

static inline mk_status mki_append_validate(const mk_cache_append_desc *desc, mk_cache_append_desc *d,
                                            mk_cache_append_params *p) {
  memset(p, 0, sizeof *p);
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_cache_append_desc, d, k, v_scale);
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_append_keys(d, p));
  MKI_TRY(mki_append_values(d, p));
  MKI_TRY(mki_append_queries(d, p));
  MKI_TRY(mki_append_places(d, p));
  MKI_TRY(mki_append_rotary(d, p));
  return mki_append_norms(d, p);
}

static inline mk_status mki_append_index_data(const mk_cache_append_desc *d) {
  MKI_TRY(mki_check_data("positions", &d->positions, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("seqlens", &d->seqlens, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  MKI_TRY(mki_check_data("batch_idx", &d->batch_idx, 0));
  MKI_TRY(mki_check_data("cu_seqlens_q", &d->cu_seqlens_q, 0));
  return mki_check_data("rotary_positions", &d->rotary_positions, 0);
}

static inline mk_status mki_append_data(const mk_cache_append_desc *d) {
  MKI_REQUIRE(mki_present(&d->q_out) == mki_present(&d->q), "q_out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("v", &d->v, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_cache_data("k_cache", &d->k_cache, d->k_format));
  MKI_TRY(mki_check_cache_data("v_cache", &d->v_cache, d->v_format));
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("q_out", &d->q_out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("q_norm", &d->q_norm, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_norm", &d->k_norm, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("cos", &d->cos, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("sin", &d->sin, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_scale", &d->k_scale, 0));
  MKI_TRY(mki_check_data("v_scale", &d->v_scale, 0));
  return mki_append_index_data(d);
}
