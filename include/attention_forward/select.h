/* Which attention_forward kernels fit a call, and which of them is fastest. */
#pragma once

#include "../attention/maps.h"
#include "../core/dispatch.h"
#include "traits.h"

static inline const mki_attention_forward_traits *mki_forward_traits(const mki_row *row) {
  return (const mki_attention_forward_traits *)row->traits;
}

/* Whether any manifest could give a kernel for this call. */
static inline mk_status mki_forward_supported(const mki_attention *a) {
  const mk_dtype q = a->desc.q.dtype, k = a->desc.k.dtype, out = a->out.dtype;
  MKI_SUPPORT(a->problem.head_dim <= 512 && a->problem.v_head_dim <= 512,
              "the head dims of q and v are %d and %d; they may be at most 512", a->problem.head_dim,
              a->problem.v_head_dim);
  if (k == MK_E4M3)
    MKI_SUPPORT(q == MK_E4M3 && out != MK_F32,
                "q.dtype is %s and out.dtype %s; with an e4m3 k they must be e4m3 and 16-bit", mk_dtype_name(q),
                mk_dtype_name(out));
  else
    MKI_SUPPORT((q == k || q == MK_F32) && (out == k || out == MK_F32),
                "q.dtype is %s and out.dtype %s; each must be that of k, %s, or f32", mk_dtype_name(q),
                mk_dtype_name(out), mk_dtype_name(k));
  return MK_OK;
}

static inline bool mki_forward_fits(const mki_attention_forward_traits *t, const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  return t->head_dim >= a->problem.head_dim && t->v_head_dim >= a->problem.v_head_dim && t->dtype == d->k.dtype &&
         t->q_dtype == d->q.dtype && t->out_dtype == a->out.dtype && t->paged == mki_present(&d->page_table) &&
         !(mki_features_wanted(d) & ~MKI_FEATURES_OF(t)) && t->fast_fp8 <= d->fast_fp8;
}

/* The keys that a typical tile of queries walks over, with the padding at a mask's edges. */
static inline int64_t mki_keys_walked(const mki_attention_forward_traits *t, const mk_attention_problem *p,
                                      int64_t queries, int64_t keys) {
  if (p->window_left >= keys && p->window_right >= queries) return mki_round_up(keys, t->tile_n);
  const int64_t window = (int64_t)p->window_left + p->window_right, triangle = keys - mki_min(queries, keys) / 2;
  if (window < triangle) return mki_round_up(window + t->tile_m, t->tile_n);
  return triangle + t->tile_m / 2 + (t->tile_m % t->tile_n ? t->tile_n / 2 : 0);
}

/* The busiest SM's work, in whole tiles, over the kernel's speed. */
static inline double mki_forward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_forward_traits *t = mki_forward_traits(row);
  const mki_attention *a = (const mki_attention *)call;
  const mk_attention_problem *p = &a->problem;
  if (!mki_forward_fits(t, a)) return MKI_NO_FIT;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  /* Where key lengths are on the device, the buffer's size must not count: spare room would change the result's bits.
   */
  const bool keys_known =
      a->desc.k.rank == 4 && !mki_present(&a->desc.seqlens_k) && !mki_present(&a->desc.cu_seqlens_k);
  const int64_t keys = mki_keys_walked(t, p, queries, keys_known ? mki_max(p->keys.rows, 1) : queries);
  const double tiles = (double)mki_ceil_div(queries, t->tile_m) * p->heads * (double)mki_max(p->batch, 1);
  const double rounds = mki_attention_is_uneven(a) ? fmax(tiles / device->sm_count, 1) : ceil(tiles / device->sm_count);
  double speed = t->speed * (1 - 0.05 * mki_feature_count(MKI_FEATURES_OF(t)));
  if (t->paged && row->info.family != MK_FAMILY_MMA) /* short copies starve TMA */
    speed *= fmin(mki_page_run(p->pages.page_size, t->tile_n) / 12.0, 1);
  return rounds * t->tile_m * (double)keys * (t->head_dim * t->v_parts + t->v_head_dim) / speed;
}

static inline void mki_forward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  const mk_attention_desc *d = &a->desc;
  const mk_dtype usual_out = d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  char v_head_dim[32] = "", out_dtype[32] = "", features[128];
  mki_describe_features(mki_features_wanted(d), features, sizeof features);
  if (a->problem.v_head_dim != a->problem.head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  if (a->out.dtype != usual_out)
    (void)snprintf(out_dtype, sizeof out_dtype, ", out_dtype = \"%s\"", mk_dtype_name(a->out.dtype));
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s%s%s%s%s", a->problem.head_dim, v_head_dim,
                 mk_dtype_name(d->k.dtype), d->q.dtype == MK_F32 ? ", q_dtype = \"f32\"" : "", out_dtype,
                 mki_present(&d->page_table) ? ", paged = true" : "", features, d->fast_fp8 && d->k.dtype == MK_E4M3 ? ", fast_fp8 = true" : "");
}
