/* What a format adds to a grouped GEMM's descriptor. It is checked and taken out first, which leaves a plain call. */
#pragma once

#include "../formats/facts.h"
#include "api.h"
#include "params.h"

typedef struct mki_quantized {
  const mki_format *format;
  mk_tensor w, x_scale, w_scale; /* as they were given; absent in a plain call */
} mki_quantized;

/* `w` is e4m3 [G, N, K]. */
static inline mk_status mki_check_block_scales(const char *name, const mk_tensor *scales, const mk_tensor *w) {
  MKI_TRY(mki_check_tensor(name, scales, MKI_DTYPE(MK_F32) | MKI_DTYPE(MK_U8), 3, 3));
  MKI_TRY(mki_check_size(name, scales, 0, w->shape[0], "the number of groups"));
  MKI_TRY(mki_check_size(name, scales, 1, mki_ceil_div(w->shape[1], MK_SCALE_BLOCK), "one for each 128 rows"));
  return mki_check_size(name, scales, 2, mki_ceil_div(w->shape[2], MK_SCALE_BLOCK), "one for each 128 columns");
}

static inline mk_status mki_gemm_check_blocks(const mk_grouped_gemm_desc *d) {
  const mk_tensor *scales = &d->x_scale;
  MKI_REQUIRE(d->x.dtype == MK_E4M3, "x.dtype is %s; format fp8_block takes e4m3, which mk_quantize makes",
              mk_dtype_name(d->x.dtype));
  MKI_TRY(mki_check_tensor("w", &d->w, MKI_DTYPE(MK_E4M3), 3, 3));
  MKI_TRY(mki_check_unit_stride("w", &d->w));
  MKI_TRY(mki_check_tensor("x_scale", scales, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_size("x_scale", scales, 0, d->x.shape[0], "the rows of x"));
  MKI_TRY(
      mki_check_size("x_scale", scales, 1, mki_ceil_div(d->x.shape[1], MK_SCALE_BLOCK), "one for each 128 columns"));
  double span = 0;
  for (int32_t axis = 0; axis < 2; axis++) span += (double)mki_stride(scales, axis) * (double)(scales->shape[axis] - 1);
  MKI_SUPPORT(span < 0x1p34, "x_scale.stride spans %.0f bytes; it must span under 2^34", span);
  return mki_check_block_scales("w_scale", &d->w_scale, &d->w);
}

static inline mk_status mki_gemm_check_packed(const mk_grouped_gemm_desc *d, const mki_format *format) {
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  MKI_REQUIRE(mki_absent(&d->x_scale) && mki_absent(&d->w_scale),
              "format is %s, which takes no x_scale or w_scale: w holds its scales", format->name);
  MKI_SUPPORT(d->x.shape[1] % 8 == 0, "x.shape[1] is %lld; format %s needs a multiple of 8", (long long)d->x.shape[1],
              format->name);
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_check_optional("y", &d->y, MKI_DTYPE(d->x.dtype), 2, 2));
  MKI_TRY(mki_check_rows("y", &d->y));
  return mki_check_packed("w", &d->w, format, d->x.shape[1]);
}

/* A packed w gives way to one with its meaning's dtype and shape. */
static inline mk_status mki_gemm_take_format(mk_grouped_gemm_desc *d, mki_quantized *q) {
  MKI_TRY(mki_find_format(d->format, &q->format));
  if (d->format == MK_FORMAT_PLAIN) return MK_OK;
  const char *name = q->format->name;
  MKI_SUPPORT(d->form == MK_GEMM_FORWARD, "format is %s, which has only the forward form", name);
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, which has no kernel for format %s", name);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_REALS, 2, 2));
  MKI_SUPPORT(d->x.shape[1] > 0, "x.shape[1] is 0; format %s needs a positive K", name);
  MKI_TRY(q->format->column_bytes ? mki_gemm_check_packed(d, q->format) : mki_gemm_check_blocks(d));
  q->w = d->w;
  q->x_scale = d->x_scale;
  q->w_scale = d->w_scale;
  d->x_scale = d->w_scale = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  if (q->format->column_bytes) d->w = mk_tensor3(d->w.data, d->x.dtype, d->w.shape[0], d->w.shape[1], d->x.shape[1]);
  return MK_OK;
}

static inline void mki_gemm_fill_format(const mki_quantized *q, mk_gemm_problem *p) {
  if (q->format->column_bytes) p->w = mki_matrices_of(&q->w);
  p->blocks.w = mki_scales_of(&q->w_scale);
  p->blocks.x = (const float *)q->x_scale.data;
  p->blocks.x_row_stride = (uint32_t)(mki_stride(&q->x_scale, 0) / 4);
  p->blocks.x_block_stride = (uint32_t)(mki_stride(&q->x_scale, 1) / 4);
}

static inline mk_status mki_gemm_check_format_data(const mki_quantized *q) {
  MKI_TRY(mki_check_data("x_scale", &q->x_scale, 0));
  return mki_check_data("w_scale", &q->w_scale, 0);
}

/* Adds the manifest key that asks for a format, if there is one, to the end of `text`. */
static inline void mki_describe_format(const mki_format *format, char *text, size_t size) {
  const size_t used = strlen(text);
  if (format->id != MK_FORMAT_PLAIN) (void)snprintf(text + used, size - used, ", format = \"%s\"", format->name);
}
