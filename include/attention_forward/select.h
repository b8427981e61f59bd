/* Which attention_forward kernels fit a call, and which of them is fastest. */
#pragma once

#include "../attention/maps.h"
#include "../attention/tile_map.h"
#include "../core/dispatch.h"
#include "mla.h"
#include "traits.h"

#define MKI_WIDEST_SPLIT_V 256

typedef enum mki_splitting { MKI_NEVER_SPLIT, MKI_RATHER_NOT_SPLIT, MKI_RATHER_SPLIT, MKI_MUST_SPLIT } mki_splitting;

static inline const mki_attention_forward_traits *mki_forward_traits(const mki_row *row) {
  return (const mki_attention_forward_traits *)row->traits;
}

static inline bool mki_is_mla_kernel(const mki_row *row) {
  return row->info.family == MK_FAMILY_WGMMA && mki_forward_traits(row)->head_dim > MKI_WIDEST_V;
}

/* What the cost function sees. Tuned rules read it as its first member. */
typedef struct mki_forward_call {
  mki_attention attention;
  mki_splitting splitting;
} mki_forward_call;

static inline mk_status mki_forward_formats_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  if (!mki_has_formats(d)) return MK_OK;
  MKI_SUPPORT(!mki_present(&d->qv), "qv does not go with k_format or v_format");
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, whose kernels take no k_format or v_format");
  MKI_SUPPORT(d->family != MK_FAMILY_WGMMA || mki_max(a->problem.head_dim, a->problem.v_head_dim) <= MKI_WIDEST_SPLIT_V,
              "family is wgmma, whose kernels take a k_format or v_format up to a head dim of %d", MKI_WIDEST_SPLIT_V);
  return MK_OK;
}

/* Whether any manifest could give a kernel for this call. */
static inline mk_status mki_forward_supported(const mki_attention *a, const mk_device *device) {
  const mk_attention_desc *d = &a->desc;
  const mk_dtype q = d->q.dtype, k = mki_unpacked_dtype(a), out = a->out.dtype;
  MKI_TRY(mki_forward_formats_supported(a));
  MKI_TRY(mki_check_latent_strides(d));
  MKI_SUPPORT(
      a->problem.head_dim <= MKI_WIDEST_V || (k != MK_E4M3 && q == k),
      "q.dtype is %s and k.dtype %s; over a head dim of 512, forward needs one 16-bit dtype, though decode does not",
      mk_dtype_name(q), mk_dtype_name(k));
  MKI_SUPPORT(!mki_present(&d->qv) || mki_suits_mla_kernel(a, device),
              "qv needs sm_90, the family wgmma, and one 16-bit dtype for q and k");
  if (k == MK_E4M3)
    MKI_SUPPORT(q != MK_F32 && out != MK_F32 && (q == MK_E4M3 || out == q),
                "q.dtype is %s and out.dtype %s; with an e4m3 k, out must be 16-bit, and q the same or e4m3",
                mk_dtype_name(q), mk_dtype_name(out));
  else
    MKI_SUPPORT((q == k || q == MK_F32) && (out == k || out == MK_F32),
                "q.dtype is %s and out.dtype %s; each must be that of k, %s, or f32", mk_dtype_name(q),
                mk_dtype_name(out), mk_dtype_name(k));
  MKI_SUPPORT(!mki_needs_whole_rows(d) ||
                  !(mki_needs_split_kernel(d) || a->problem.head_dim > MKI_WIDEST_V || mki_present(&d->qv)),
              "%s does not go with batch_invariant, shared_prefix, qv or a head dim over 512", mki_needs_whole_rows(d));
  MKI_SUPPORT(d->dropout == 0 || d->family != MK_FAMILY_TCGEN05, "dropout needs a family other than tcgen05");
  MKI_SUPPORT(!d->fold ||
                  (out == MK_F32 && a->problem.v_head_dim <= MKI_WIDEST_SPLIT_V && d->family != MK_FAMILY_TCGEN05),
              "fold needs an f32 out, a head dim of v up to %d, and a family other than tcgen05", MKI_WIDEST_SPLIT_V);
  if (!mki_needs_split_kernel(d) || mki_suits_mla_kernel(a, device)) return MK_OK;
  MKI_SUPPORT(a->problem.v_head_dim <= MKI_WIDEST_SPLIT_V && d->family != MK_FAMILY_TCGEN05,
              "%s needs a head dim of v up to %d, and a family other than tcgen05",
              d->batch_invariant ? "batch_invariant" : "shared_prefix", MKI_WIDEST_SPLIT_V);
  return MK_OK;
}

static inline bool mki_forward_fits(const mki_attention_forward_traits *t, const mki_forward_call *call) {
  const mki_attention *a = &call->attention;
  const mk_attention_desc *d = &a->desc;
  const bool layout_fits = t->split ? call->splitting != MKI_NEVER_SPLIT
                                    : call->splitting != MKI_MUST_SPLIT && t->paged == mki_present(&d->page_table);
  const bool cache_fits = t->k_format == d->k_format && t->v_format == d->v_format &&
                          ((d->k_format && d->v_format) || t->dtype == mki_plain_dtype(d));
  return layout_fits && t->head_dim >= a->problem.head_dim && t->v_head_dim >= a->problem.v_head_dim && cache_fits &&
         t->q_dtype == d->q.dtype && t->out_dtype == a->out.dtype && !(mki_features_wanted(d) & ~MKI_FEATURES_OF(t)) &&
         t->fast_fp8 <= d->fast_fp8 && t->fold >= d->fold && mki_is_pattern(t->pattern, d->pattern) &&
         mki_suits_lists(d, t->walks, t->tile_m, t->tile_n);
}

/* The keys that a typical tile of queries walks over, with the padding at a mask's edges. */
static inline int64_t mki_keys_walked(int64_t tile_m, int64_t tile_n, const mk_attention_problem *p, int64_t queries,
                                      int64_t keys) {
  if (p->window_left >= keys && p->window_right >= queries) return mki_round_up(keys, tile_n);
  const int64_t window = (int64_t)p->window_left + p->window_right, triangle = keys - mki_min(queries, keys) / 2;
  if (window < triangle) return mki_round_up(window + tile_m, tile_n);
  return triangle + tile_m / 2 + (tile_m % tile_n ? tile_n / 4 : 0);
}

/* Where key lengths are on the device, the buffer's size must not count: spare room would change the result's bits. */
static inline int64_t mki_keys_or(const mki_attention *a, int64_t guess) {
  const mk_attention_desc *d = &a->desc;
  const bool known = d->k.rank == 4 && !mki_present(&d->seqlens_k) && !mki_present(&d->cu_seqlens_k);
  return known ? mki_max(a->problem.keys.rows, 1) : guess;
}

/* The busiest SM's tiles. */
static inline double mki_forward_rounds(const mki_attention *a, const mk_device *device, double tiles) {
  return mki_attention_is_uneven(a) ? fmax(tiles / device->sm_count, 1) : ceil(tiles / device->sm_count);
}

/* Packing heads and splitting keys pay where a head's own tiles would be few or half empty, and wherever an engine's
 * pages hint at lengths of all kinds. They cost two more launches, and the skipping of what a mask hides. */
static inline mki_splitting mki_forward_splitting(const mki_attention *a, const mk_device *device) {
  enum { TILE = 128, CACHED_KEYS = 4096, LAUNCH_STEPS = 6 };
  const mk_attention_desc *d = &a->desc;
  const mk_attention_problem *p = &a->problem;
  if (mki_needs_split_kernel(d)) return MKI_MUST_SPLIT;
  if (mki_needs_whole_rows(d)) return MKI_NEVER_SPLIT;
  if (mki_suits_mla_kernel(a, device)) return MKI_RATHER_SPLIT;
  if (mki_present(&d->page_table) && !mki_attention_may_hide(d)) return MKI_RATHER_SPLIT;
  const int64_t queries = mki_typical_length(&d->q, &p->queries, p->batch);
  const int64_t keys = mki_keys_walked(TILE, TILE, p, queries, mki_keys_or(a, mki_max(queries, CACHED_KEYS)));
  const double steps = (double)keys / TILE, batch = (double)mki_max(p->batch, 1);
  const double own_tiles = (double)mki_ceil_div(queries, TILE) * p->heads * batch;
  const double packed_tiles = (double)mki_ceil_div(queries * p->group, TILE) * p->kv_heads * batch;
  const double overhead = mki_attention_may_hide(d) ? 2 : 1.15;
  const double split_time = overhead * steps * packed_tiles / device->sm_count + LAUNCH_STEPS;
  const bool few_enough = (double)(queries + 2) * batch * p->heads < 0x1p29;
  return few_enough && split_time < steps * mki_forward_rounds(a, device, own_tiles) ? MKI_RATHER_SPLIT
                                                                                     : MKI_RATHER_NOT_SPLIT;
}

/* The busiest SM's work, in whole tiles, over the kernel's speed. */
static inline double mki_forward_cost(const mki_row *row, const mk_device *device, const void *their_call) {
  enum { UNWANTED = 4 }; /* more than lies between two families, so the wrong kind of kernel is the last resort */
  const mki_attention_forward_traits *t = mki_forward_traits(row);
  const mki_forward_call *call = (const mki_forward_call *)their_call;
  const mki_attention *a = &call->attention;
  const mk_attention_problem *p = &a->problem;
  if (!mki_forward_fits(t, call)) return MKI_NO_FIT;
  if (mki_is_mla_kernel(row) ? !mki_suits_mla_kernel(a, device) : mki_present(&a->desc.qv)) return MKI_NO_FIT;
  double speed = t->speed * (1 - 0.05 * mki_feature_count(MKI_FEATURES_OF(t)) - 0.01 * t->walks);
  const bool uses_tma = row->info.family != MK_FAMILY_MMA && !mki_has_formats(&a->desc);
  if (mki_present(&a->desc.page_table) && uses_tma) /* short copies starve it */
    speed *= fmin(mki_page_run(p->pages.page_size, t->tile_n) / 12.0, 1);
  if (t->split != (call->splitting >= MKI_RATHER_SPLIT)) speed /= UNWANTED;

  /* Split-KV kernels are all charged for the same tiles, so that the batch never decides between them. */
  const int64_t tile_m = t->split ? 128 : t->tile_m, tile_n = t->split ? 128 : t->tile_n;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const bool is_causal = p->window_right < MK_UNBOUNDED && p->window_left >= MK_UNBOUNDED;
  /* Packed lengths vary, and under a causal mask the long ones have most of the work. */
  const int64_t length = is_causal && a->desc.q.rank == 3 && p->batch > 1 ? 2 * queries : queries;
  const int64_t keys = mki_keys_walked(tile_m, tile_n, p, length, mki_keys_or(a, length));
  /* A causal mask leaves next to nothing for a short tile that is first. */
  const int64_t rows = mki_round_up(queries, is_causal && t->short_tile_first ? 64 : tile_m);
  const double tiles = (double)rows / (double)tile_m * p->heads * (double)mki_max(p->batch, 1);
  const double columns = t->head_dim * t->v_parts + t->v_head_dim;
  return mki_forward_rounds(a, device, tiles) * (double)tile_m * (double)keys * columns / speed;
}

static inline void mki_forward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = &((const mki_forward_call *)call)->attention;
  const mk_attention_desc *d = &a->desc;
  const mk_dtype usual_out = d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  char v_head_dim[32] = "", q_dtype[32] = "", out_dtype[32] = "", features[128];
  mki_describe_features(mki_features_wanted(d), features, sizeof features);
  const int32_t head_dim = mki_present(&d->qv) ? MKI_WIDEST_V + MKI_WIDEST_ROPE : a->problem.head_dim;
  if (a->problem.v_head_dim != head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  if (d->q.dtype != mki_unpacked_dtype(a))
    (void)snprintf(q_dtype, sizeof q_dtype, ", q_dtype = \"%s\"", mk_dtype_name(d->q.dtype));
  if (a->out.dtype != usual_out)
    (void)snprintf(out_dtype, sizeof out_dtype, ", out_dtype = \"%s\"", mk_dtype_name(a->out.dtype));
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s%s%s%s%s", head_dim, v_head_dim,
                 mk_dtype_name(mki_unpacked_dtype(a)), q_dtype, out_dtype,
                 mki_present(&d->page_table) ? ", paged = true" : "", features,
                 d->fast_fp8 && d->q.dtype == MK_E4M3 ? ", fast_fp8 = true" : "");
  if (mki_present(&d->kv_num_blocks)) mki_append(text, size, ", block_mask = true");
  mki_describe_formats(d, text, size);
  if (d->fold) mki_append(text, size, ", fold = true");
  if (d->pattern) mki_describe_text(text, size, "pattern", d->pattern);
}
