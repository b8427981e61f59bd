/* Validating an attention descriptor, and reducing it to the problem that kernels see. */
#pragma once

#include "../core/tensor.h"
#include "api.h"
#include "block_lists.h"
#include "caches.h"
#include "features.h"
#include "head_values.h"
#include "latent.h"
#include "params.h"
#include "pattern.h"

#include <float.h>
#include <math.h>

MK_API mk_attention_desc mk_attention_desc_init(void) {
  mk_attention_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_attention {
  mk_attention_desc desc;
  mk_attention_problem problem;
  mk_tensor out, lse; /* the shapes that the outputs must have */
  bool v_in_k;        /* the descriptor says, with no look at pointers, that v is the first columns of k */
} mki_attention;

static inline int32_t mki_size_from_end(const mk_tensor *tensor, int32_t axes) {
  return (int32_t)tensor->shape[tensor->rank - axes];
}

static inline mk_status mki_attention_heads(mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  mk_attention_problem *p = &a->problem;
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_REALS, 3, 4));
  MKI_TRY(mki_attention_caches(&a->desc, p, &a->v_in_k));
  p->heads = mki_size_from_end(&d->q, 2);
  p->kv_heads = mki_size_from_end(&d->k, 2);
  p->head_dim = mki_size_from_end(&d->q, 1);
  p->v_head_dim = mki_size_from_end(&d->v, 1);
  MKI_TRY(mki_check_size("k", &d->k, d->k.rank - 1, p->head_dim, "the head dim of q"));
  for (int32_t axis = 0; axis < d->k.rank - 1; axis++)
    MKI_TRY(mki_check_size("v", &d->v, axis, d->k.shape[axis], "as in k"));
  MKI_REQUIRE(p->heads > 0 && p->kv_heads > 0 && p->heads % p->kv_heads == 0,
              "q has %d heads and k has %d; those of q must be a positive multiple of those of k", p->heads,
              p->kv_heads);
  p->group = p->heads / p->kv_heads;
  p->by_group = mki_divisor(p->group);
  const int32_t step = d->q.dtype == MK_E4M3 || d->k.dtype == MK_E4M3 ? 16 : 8;
  MKI_SUPPORT(p->head_dim > 0 && p->head_dim % step == 0,
              "the head dim of q is %d; it must be a positive multiple of %d", p->head_dim, step);
  MKI_SUPPORT(p->v_head_dim > 0 && p->v_head_dim % step == 0,
              "the head dim of v is %d; it must be a positive multiple of %d", p->v_head_dim, step);
  MKI_TRY(mki_check_rows("q", &d->q));
  if (!d->k_format) MKI_TRY(mki_check_rows("k", &d->k));
  if (!d->v_format) MKI_TRY(mki_check_rows("v", &d->v));
  return mki_check_qv(d);
}

/* An optional i32 tensor with a row for each of `count` things; a negative count allows any. */
static inline mk_status mki_check_indices(const char *name, const mk_tensor *tensor, int32_t rank, int64_t count,
                                          const char *meaning) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_I32), rank, rank));
  MKI_TRY(mki_check_unit_stride(name, tensor));
  return mki_present(tensor) && count >= 0 ? mki_check_size(name, tensor, 0, count, meaning) : MK_OK;
}

static inline const int32_t *mki_indices(const mk_tensor *tensor) { return (const int32_t *)tensor->data; }

static inline mk_status mki_attention_queries(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool packed = d->q.rank == 3;
  MKI_TRY(mki_check_indices("cu_seqlens_q", &d->cu_seqlens_q, 1, -1, ""));
  MKI_REQUIRE(packed == mki_present(&d->cu_seqlens_q), "q.rank is %d; it must be 3 with cu_seqlens_q, and 4 without",
              d->q.rank);
  p->batch = (int32_t)(packed ? d->cu_seqlens_q.shape[0] - 1 : d->q.shape[0]);
  MKI_REQUIRE(p->batch >= 0, "cu_seqlens_q.shape[0] is 0; it must be one more than the number of sequences");
  MKI_TRY(mki_check_indices("seqlens_q", &d->seqlens_q, 1, p->batch, "the number of sequences"));
  p->queries.starts = mki_indices(&d->cu_seqlens_q);
  p->queries.lengths = mki_indices(&d->seqlens_q);
  p->queries.rows = mki_size_from_end(&d->q, 3);
  MKI_SUPPORT(p->queries.rows <= MK_MAX_ROWS, "q has %d rows; it may have at most 2^28", p->queries.rows);
  return MK_OK;
}

static inline mk_status mki_attention_keys(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool paged = mki_present(&d->page_table), remapped = mki_present(&d->batch_idx);
  int64_t rows = mki_size_from_end(&d->k, 3);
  MKI_TRY(mki_check_indices("cu_seqlens_k", &d->cu_seqlens_k, 1, (int64_t)p->batch + 1, "one more than the sequences"));
  MKI_TRY(mki_check_indices("seqlens_k", &d->seqlens_k, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("batch_idx", &d->batch_idx, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("page_table", &d->page_table, 2, remapped ? -1 : p->batch, "the number of sequences"));
  if (paged) {
    MKI_REQUIRE(d->k.rank == 4, "k.rank is %d; with page_table it must be 4", d->k.rank);
    MKI_REQUIRE(rows > 0, "k.shape[1], the page size, is 0; it must be positive");
    MKI_REQUIRE(mki_present(&d->seqlens_k) || mki_present(&d->cu_seqlens_k),
                "page_table needs the lengths: give seqlens_k or cu_seqlens_k");
    p->pages.table = mki_indices(&d->page_table);
    p->pages.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
    p->pages.page_size = (int32_t)rows;
    p->pages.by_page_size = mki_divisor(rows);
    rows *= d->page_table.shape[1];
  } else {
    MKI_REQUIRE((d->k.rank == 3) == mki_present(&d->cu_seqlens_k),
                "k.rank is %d; it must be 3 with cu_seqlens_k, and 4 without", d->k.rank);
    MKI_REQUIRE(d->k.rank == 4 || !remapped, "batch_idx needs a dense or paged k, but k is packed");
    if (d->k.rank == 4 && !remapped) MKI_TRY(mki_check_size("k", &d->k, 0, p->batch, "the number of sequences"));
  }
  MKI_SUPPORT(rows <= MK_MAX_ROWS, "k has %lld rows; it may have at most 2^28", (long long)rows);
  p->batch_idx = mki_indices(&d->batch_idx);
  p->keys.starts = mki_indices(&d->cu_seqlens_k);
  p->keys.lengths = mki_indices(&d->seqlens_k);
  p->keys.rows = (int32_t)rows;
  return MK_OK;
}

/* To kernels, padding is where a sequence starts within its own rows of k. */
static inline mk_status mki_attention_leftpad(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_TRY(mki_check_indices("leftpad_k", &d->leftpad_k, 1, p->batch, "the number of sequences"));
  if (!mki_present(&d->leftpad_k)) return MK_OK;
  MKI_SUPPORT(!mki_present(&d->page_table), "leftpad_k does not go with page_table");
  MKI_REQUIRE(d->k.rank == 4 && mki_present(&d->seqlens_k), "leftpad_k needs a dense k, and seqlens_k");
  p->keys.starts = mki_indices(&d->leftpad_k);
  return MK_OK;
}

static inline mk_status mki_attention_descales(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(!mki_present(&d->q_scale) || d->q.dtype == MK_E4M3, "q_scale is for an e4m3 q, but q is %s",
              mk_dtype_name(d->q.dtype));
  MKI_REQUIRE(!(mki_present(&d->k_scale) || mki_present(&d->v_scale)) || d->k.dtype == MK_E4M3,
              "k_scale and v_scale are for e4m3 k and v, but those are %s", mk_dtype_name(d->k.dtype));
  MKI_TRY(mki_head_values("q_scale", &d->q_scale, 2, p->batch, p->kv_heads, &p->q_scale));
  MKI_TRY(mki_head_values("k_scale", &d->k_scale, 2, p->batch, p->kv_heads, &p->k_scale));
  return mki_head_values("v_scale", &d->v_scale, 2, p->batch, p->kv_heads, &p->v_scale);
}

static inline int32_t mki_window_bound(int32_t bound, bool is_set) {
  return bound < 0 || (bound == 0 && !is_set) ? MK_UNBOUNDED : (int32_t)mki_min(bound, MK_UNBOUNDED);
}

static inline mk_status mki_attention_logits(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(d->scale >= -FLT_MAX && d->scale <= FLT_MAX, "scale is %g; it must be finite", (double)d->scale);
  MKI_SUPPORT(d->scale >= 0, "scale is %g; it must not be negative", (double)d->scale);
  const float columns = (float)p->head_dim + (mki_present(&d->qv) ? (float)p->v_head_dim : 0);
  p->scale = d->scale > 0 || d->has_scale ? d->scale : 1 / sqrtf(columns);
  if (p->scale < 1e-30f) p->scale = 1e-30f; /* as good as 0, but a hidden key's -inf stays -inf */
  p->window_left = mki_window_bound(d->window_left, d->has_window_left);
  p->window_right = d->causal ? 0 : mki_window_bound(d->window_right, d->has_window_right);
  p->top_left = d->top_left;
  MKI_TRY(mki_head_values("sinks", &d->sinks, 1, p->batch, p->heads, &p->sinks));
  return mki_take_features(d, p);
}

/* All tokens attend to a shared prefix at once, so nothing about it may depend on a token's place or sequence. */
static inline mk_status mki_attention_prefix(const mk_attention_desc *d, const mk_attention_problem *p) {
  MKI_TRY(mki_check_indices("shared_prefix", &d->shared_prefix, 1, 1, "one length for the batch"));
  if (!mki_present(&d->shared_prefix)) return MK_OK;
  MKI_REQUIRE(mki_present(&d->page_table), "shared_prefix needs page_table");
  MKI_REQUIRE(!d->batch_invariant, "shared_prefix does not go with batch_invariant");
  MKI_SUPPORT(p->window_left == MK_UNBOUNDED && !mki_present(&d->alibi_slopes) && !mki_present(&d->mask),
              "shared_prefix does not go with window_left, alibi_slopes or mask");
  MKI_SUPPORT(!p->q_scale.batch_stride && !p->k_scale.batch_stride && !p->v_scale.batch_stride,
              "shared_prefix does not go with a q_scale, k_scale or v_scale for each sequence");
  return MK_OK;
}

static inline bool mki_needs_split_kernel(const mk_attention_desc *d) {
  return d->batch_invariant || mki_present(&d->shared_prefix);
}

/* The first argument that only forward's unsplit kernels, and backward's, can honour; or NULL. */
static inline const char *mki_needs_whole_rows(const mk_attention_desc *d) {
  return mki_present(&d->kv_num_blocks) ? "kv_num_blocks" : d->dropout > 0 ? "dropout" : d->fold ? "fold" : NULL;
}

/* [B, H, S] or [H, T]. */
static inline mk_view mki_lse_view(const mk_tensor *lse) {
  mk_view view = {NULL, 0, 0, 0};
  if (!mki_present(lse)) return view;
  view.data = (char *)lse->data;
  view.batch_stride = lse->rank == 3 ? mki_stride(lse, 0) : 0;
  view.head_stride = mki_stride(lse, lse->rank - 2);
  view.row_stride = mki_stride(lse, lse->rank - 1);
  return view;
}

/* Checks all but the shapes of out and lse, and works those out. */
static inline mk_status mki_attention_inputs_with_qv(const mk_attention_desc *desc, mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  mk_attention_problem *p = &a->problem;
  MKI_TRY(mki_import("desc", desc, &a->desc, sizeof a->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, q, sinks);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, shared_prefix, shared_prefix);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, qv, qv);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, kv_num_blocks, dropout_seed);
  memset(p, 0, sizeof *p);
  MKI_TRY(mki_attention_heads(a));
  MKI_TRY(mki_attention_queries(d, p));
  MKI_TRY(mki_attention_keys(d, p));
  MKI_TRY(mki_attention_leftpad(d, p));
  MKI_TRY(mki_attention_descales(d, p));
  MKI_TRY(mki_attention_logits(d, p));
  MKI_TRY(mki_attention_prefix(d, p));
  MKI_TRY(mki_check_pattern(d));
  MKI_TRY(mki_check_block_lists(d, p));
  MKI_TRY(mki_check_optional("out", &d->out, MKI_FLOATS, d->q.rank, d->q.rank));
  p->q = mki_view_of(&d->q);
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  const int64_t out_shape[] = {p->batch, p->queries.rows, p->heads, p->v_head_dim};
  const int64_t lse_shape[] = {p->batch, p->heads, p->queries.rows};
  const int32_t packed = d->q.rank == 3;
  a->out = mk_tensor_of(NULL, dtype, 4 - packed, out_shape + packed, NULL);
  a->lse = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

static inline mk_status mki_attention_inputs(const mk_attention_desc *desc, mki_attention *a) {
  MKI_TRY(mki_attention_inputs_with_qv(desc, a));
  MKI_SUPPORT(!mki_present(&a->desc.qv), "qv is for mk_attention_forward");
  MKI_SUPPORT(!mki_has_formats(&a->desc), "k_format and v_format are for mk_attention_forward and mk_attention_decode");
  return MK_OK;
}

/* Checks out and lse, where present. */
static inline mk_status mki_attention_outputs(mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_TRY(mki_check_like("out", &d->out, &a->out));
  MKI_TRY(mki_check_like("lse", &d->lse, &a->lse));
  MKI_TRY(mki_check_rows("out", &d->out));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  a->problem.out = mki_view_of(&d->out);
  a->problem.lse = mki_lse_view(&d->lse);
  return MK_OK;
}

/* The dtype of a plain k or v. If both have a format, the 16-bit one that they are unpacked to. */
static inline mk_dtype mki_unpacked_dtype(const mki_attention *a) {
  const mk_dtype candidates[] = {a->desc.q.dtype, a->out.dtype};
  if (!a->desc.k_format || !a->desc.v_format) return mki_plain_dtype(&a->desc);
  for (int32_t index = 0; index < 2; index++)
    if (MKI_DTYPE(candidates[index]) & MKI_HALVES) return candidates[index];
  return MK_BF16;
}

/* The rows in a typical sequence, as far as the host can tell. */
static inline int64_t mki_typical_length(const mk_tensor *tensor, const mk_sequences *sequences, int32_t batch) {
  return mki_max(tensor->rank == 3 ? sequences->rows / mki_max(batch, 1) : sequences->rows, 1);
}

/* Whether keys may be hidden in ways that only the device knows. */
static inline bool mki_attention_may_hide(const mk_attention_desc *d) {
  return mki_present(&d->mask) || d->pattern || mki_present(&d->kv_num_blocks);
}

/* Whether tiles may differ in how many keys they see. */
static inline bool mki_attention_is_uneven(const mki_attention *a) {
  return a->problem.window_left < MK_UNBOUNDED || a->problem.window_right < MK_UNBOUNDED ||
         mki_present(&a->desc.cu_seqlens_k) || mki_present(&a->desc.seqlens_k) || mki_attention_may_hide(&a->desc);
}

#define MKI_CHECK_DATA(field, alignment) MKI_TRY(mki_check_data(#field, &d->field, alignment))

/* The pointers of all that decides which keys a query sees. */
static inline mk_status mki_visibility_data(const mk_attention_desc *d) {
  MKI_CHECK_DATA(cu_seqlens_q, 0);
  MKI_CHECK_DATA(cu_seqlens_k, 0);
  MKI_CHECK_DATA(seqlens_q, 0);
  MKI_CHECK_DATA(seqlens_k, 0);
  MKI_CHECK_DATA(leftpad_k, 0);
  MKI_CHECK_DATA(mask, 0);
  MKI_CHECK_DATA(kv_num_blocks, 0);
  MKI_CHECK_DATA(kv_indices, 0);
  MKI_CHECK_DATA(full_kv_num_blocks, 0);
  MKI_CHECK_DATA(full_kv_indices, 0);
  return mki_pattern_data(d);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_attention_data(const mk_attention_desc *d) {
  MKI_CHECK_DATA(q, MKI_DATA_ALIGNMENT);
  MKI_TRY(mki_check_cache_data("k", &d->k, d->k_format));
  MKI_TRY(mki_check_cache_data("v", &d->v, d->v_format));
  MKI_CHECK_DATA(out, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(lse, 0);
  MKI_CHECK_DATA(page_table, 0);
  MKI_CHECK_DATA(batch_idx, 0);
  MKI_CHECK_DATA(q_scale, 0);
  MKI_CHECK_DATA(k_scale, 0);
  MKI_CHECK_DATA(v_scale, 0);
  MKI_CHECK_DATA(alibi_slopes, 0);
  MKI_CHECK_DATA(sinks, 0);
  MKI_CHECK_DATA(shared_prefix, 0);
  MKI_CHECK_DATA(qv, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(dropout_seed, sizeof(uint64_t));
  MKI_TRY(mki_visibility_data(d));
  return mki_check_latent_data(d);
}

#undef MKI_CHECK_DATA
