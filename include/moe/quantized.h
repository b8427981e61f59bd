/* What a format adds to a layer's descriptor. It is checked and taken out first, which leaves a plain layer. */
#pragma once

#include "../grouped_gemm/quantized.h"
#include "api.h"

typedef struct mki_moe_quantized {
  const mki_format *format;
  mk_tensor w_up, w_down; /* as they were given */
} mki_moe_quantized;

static inline mk_status mki_moe_check_blocks(const char *name, const mk_tensor *w, const char *scale_name,
                                             const mk_tensor *scales) {
  MKI_TRY(mki_check_tensor(name, w, MKI_DTYPE(MK_E4M3), 3, 3));
  MKI_TRY(mki_check_rows(name, w));
  return mki_check_block_scales(scale_name, scales, w);
}

static inline mk_status mki_moe_check_block_scaled(const mk_moe_desc *d) {
  MKI_SUPPORT(d->x.dtype == MK_BF16, "x.dtype is %s; format fp8_block takes bf16", mk_dtype_name(d->x.dtype));
  MKI_TRY(mki_moe_check_blocks("w_up", &d->w_up, "up_scale", &d->up_scale));
  MKI_TRY(mki_moe_check_blocks("w_down", &d->w_down, "down_scale", &d->down_scale));
  MKI_SUPPORT(d->x.shape[1] % 16 == 0 && d->w_down.shape[2] % MK_SCALE_BLOCK == 0,
              "D and I are %lld and %lld; format fp8_block needs multiples of 16 and of 128", (long long)d->x.shape[1],
              (long long)d->w_down.shape[2]);
  return MK_OK;
}

/* An up projection that follows its gate must start a strip. */
static inline mk_status mki_moe_check_packed(const mk_moe_desc *d, const mki_format *format, bool gated,
                                             int64_t *units) {
  MKI_TRY(mki_check_packed("w_up", &d->w_up, format, d->x.shape[1]));
  *units = d->w_up.shape[1] / (gated ? 2 : 1);
  MKI_SUPPORT(!gated || d->interleaved || *units % MK_STRIP_COLUMNS == 0,
              "I is %lld; unless w_up is interleaved, format %s needs a multiple of 64", (long long)*units,
              format->name);
  return mki_check_packed("w_down", &d->w_down, format, *units);
}

/* The weights give way to ones with their meaning's shape, in x's dtype. */
static inline mk_status mki_moe_take_format(mk_moe_desc *d, bool gated, mki_moe_quantized *q) {
  const bool has_blocks = d->format == MK_FORMAT_FP8_BLOCK;
  MKI_TRY(mki_find_format(d->format, &q->format));
  MKI_REQUIRE(has_blocks || (mki_absent(&d->up_scale) && mki_absent(&d->down_scale) && !d->power_of_two),
              "up_scale, down_scale and power_of_two go with format fp8_block, not %s", q->format->name);
  q->w_up = d->w_up;
  q->w_down = d->w_down;
  if (d->format == MK_FORMAT_PLAIN) return MK_OK;
  MKI_SUPPORT(mki_absent(&d->pre_activations), "pre_activations is for backward, which format %s lacks",
              q->format->name);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  int64_t units = d->w_down.shape[2];
  MKI_TRY(has_blocks ? mki_moe_check_block_scaled(d) : mki_moe_check_packed(d, q->format, gated, &units));
  const int64_t width = has_blocks ? d->w_up.shape[2] : d->x.shape[1];
  d->w_up = mk_tensor3(d->w_up.data, d->x.dtype, d->w_up.shape[0], d->w_up.shape[1], width);
  d->w_down = mk_tensor3(d->w_down.data, d->x.dtype, d->w_down.shape[0], d->w_down.shape[1], units);
  return MK_OK;
}
