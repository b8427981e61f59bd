/* The k and v of an attention descriptor, in whatever formats they have. */
#pragma once

#include "../caches/formats.h"
#include "../core/missing.h"
#include "latent.h"
#include "params.h"

static inline bool mki_has_formats(const mk_attention_desc *d) { return d->k_format || d->v_format; }

/* The dtype of whichever of k and v is plain, or u8 if neither is. */
static inline mk_dtype mki_plain_dtype(const mk_attention_desc *d) { return d->k_format ? d->v.dtype : d->k.dtype; }

/* Adds the manifest keys that ask for them. */
static inline void mki_describe_formats(const mk_attention_desc *d, char *text, size_t size) {
  if (d->k_format) mki_describe_text(text, size, "k_format", mki_cache_format_of(d->k_format)->name);
  if (d->v_format != d->k_format) mki_describe_text(text, size, "v_format", mki_cache_format_of(d->v_format)->name);
}

static inline mk_status mki_values_in_quantised_keys(mk_attention_desc *d, mk_attention_problem *p) {
  const char *format = mki_cache_format_of(d->k_format)->name;
  MKI_SUPPORT(!mki_present(&d->v), "k is in %s with a head dim of %d, so v is its first columns, and must be absent",
              format, (int)mki_columns(&d->k));
  MKI_REQUIRE(!d->v_format || d->v_format == d->k_format, "v is absent, so v_format must be that of k, %s", format);
  (void)mki_find_values_in_keys(d);
  d->v_format = d->k_format;
  p->v = p->k;
  p->v_row_scales = p->k_row_scales;
  return MK_OK;
}

/* Checks k and v and takes their views. From here on, the last axis of each counts columns, even if it is quantised. */
static inline mk_status mki_attention_caches(mk_attention_desc *d, mk_attention_problem *p, bool *v_in_k) {
  const uint32_t dtypes = mki_has_formats(d) ? MKI_HALVES : MKI_HALVES | MKI_DTYPE(MK_E4M3);
  mki_cache k, v;
  MKI_TRY(mki_cache_rows("k", &d->k, d->k_format, dtypes, &k));
  d->k.shape[d->k.rank - 1] = k.columns;
  p->k = k.rows;
  p->k_row_scales = k.scales;
  *v_in_k = d->k_format && k.columns >= MKI_WIDEST_V &&
            (!mki_present(&d->v) || k.columns > MKI_WIDEST_V || mki_cache_format_of(d->k_format)->is_latent);
  if (*v_in_k) return mki_values_in_quantised_keys(d, p);
  *v_in_k = mki_find_values_in_keys(d);
  MKI_REQUIRE(!*v_in_k || !d->v_format, "v is the first columns of a plain k, so v_format must be plain");
  MKI_TRY(mki_cache_rows("v", &d->v, d->v_format, mki_has_formats(d) ? dtypes : MKI_DTYPE(d->k.dtype), &v));
  MKI_REQUIRE(d->v.rank == d->k.rank, "v.rank is %d; it must be %d", d->v.rank, d->k.rank);
  MKI_SUPPORT(!mki_cache_format_of(d->v_format)->is_latent, "v_format is %s, which holds keys too; give it as k alone",
              mki_cache_format_of(d->v_format)->name);
  d->v.shape[d->v.rank - 1] = v.columns;
  p->v = v.rows;
  p->v_row_scales = v.scales;
  return MK_OK;
}
