#include "formats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/kernels.h"

static const cache_format FORMATS[] = {
    {"int8_token", MK_CACHE_INT8_TOKEN, INT8, 4},
    {"fp8_token", MK_CACHE_FP8_TOKEN, E4M3, 4},
    {"fp8_page", MK_CACHE_FP8_PAGE, E4M3, 4, .page_scale_bytes = 4},
    {"q8_0", MK_CACHE_Q8_0, INT8, 2, 32},
    {"q4_0", MK_CACHE_Q4_0, INT4, 2, 32},
    {"mla_v32", MK_CACHE_MLA_V32, E4M3, 4, 128, 576, 64},
    {"mla_v4", MK_CACHE_MLA_V4, E4M3, 1, 64, 512, 64, 8},
    {"mla_v41", MK_CACHE_MLA_V41, E4M3, 1, 32, 512},
};

const cache_format *cache_format_of(const mk_kernel_info *info, const char *trait) {
  const char *at = strstr(info->traits, trait);
  char name[32];
  if (!at || sscanf(at + strlen(trait), "=%31s", name) != 1 || strcmp(name, "0") == 0) return NULL;
  for (int i = 0; i < COUNT_OF(FORMATS); i++)
    if (strcmp(FORMATS[i].name, name) == 0) return &FORMATS[i];
  cr_assert_fail("no test knows the format %s", name);
  return NULL;
}

int cache_format_step(const cache_format *f) { return f->columns ? f->columns : f->group ? f->group : 16; }

static bool is_ggml(const cache_format *f) { return f->scale_bytes == 2; }

static int row_bytes(const cache_format *f, int columns) {
  const int groups = f->group ? (columns - f->rotary) / f->group : 1;
  const int scales = f->page_scale_bytes ? f->page_scale_bytes : groups * f->scale_bytes;
  return (columns - f->rotary) / (f->codes == INT4 ? 2 : 1) + scales + 2 * f->rotary;
}

static void put(double *bytes, mk_dtype dtype, double value) {
  unsigned char element[4];
  dtype_store(dtype, element, value);
  for (size_t i = 0; i < mk_dtype_bytes(dtype); i++) bytes[i] = element[i];
}

// Stores a scale for values up to `peak`, and returns it. With eleven bits, it leaves a product with a code exact.
static double put_scale(const cache_format *f, double *bytes, double peak) {
  const double largest_code = f->codes == E4M3 ? 448 : f->codes == INT8 ? 127 : -8;
  const double scale = (f->codes == INT4 ? peak : fabs(peak)) / largest_code;
  if (f->scale_bytes == 1) {
    *bytes = fmax(ceil(log2(scale)) + 127, 1);
    return exp2(*bytes - 127);
  }
  put(bytes, is_ggml(f) ? MK_F16 : MK_F32, dtype_round(MK_F16, scale));
  return dtype_round(MK_F16, scale);
}

static void quantize_group(const cache_format *f, mk_dtype scale_dtype, double *x, int count, double *codes,
                           double *scale_bytes) {
  double peak = 0;
  for (int i = 0; i < count; i++) peak = fabs(x[i]) > fabs(peak) ? x[i] : peak;
  const double scale = put_scale(f, scale_bytes, peak);
  for (int i = 0; i < count; i++) {
    const double steps = scale != 0 ? x[i] / scale : 0, most = f->codes == INT4 ? 7 : 127;
    const double code = f->codes == E4M3 ? dtype_round(MK_E4M3, steps) : fmax(fmin(round(steps), most), -most - 1);
    if (f->codes != INT4)
      put(codes + i, f->codes == E4M3 ? MK_E4M3 : MK_U8, code);
    else if (i < 16)
      codes[i] = code + 8;
    else
      codes[i - 16] += 16 * (code + 8);
    x[i] = code * dtype_round(scale_dtype, scale);
  }
}

// `scales` is NULL if they are in the row.
static void quantize_row(const cache_format *f, mk_dtype scale_dtype, double *x, int columns, double *row,
                         double *scales) {
  const int coded = columns - f->rotary, group = f->group ? f->group : columns;
  const int end = row_bytes(f, columns) - f->page_scale_bytes;
  for (int index = 0; index < coded / group; index++) {
    double *block = row + row_bytes(f, group) * index;
    if (is_ggml(f))
      quantize_group(f, scale_dtype, x + index * group, group, block + 2, block);
    else
      quantize_group(f, scale_dtype, x + index * group, group, row + index * group,
                     (scales ? scales : row + coded) + index * f->scale_bytes);
  }
  for (int column = coded; column < columns; column++) {
    x[column] = dtype_round(MK_BF16, x[column]);
    put(row + end - 2 * (columns - column), MK_BF16, x[column]);
  }
}

array cache_quantize(const cache_format *f, array *values, cache_rounding rounding) {
  const int64_t *n = values->shape, page_rows = n[1] * n[2];
  const int bytes = row_bytes(f, (int)n[3]), kept = bytes - f->page_scale_bytes;
  array stored = array_new(n[0], n[1], n[2], bytes);
  array_fill(&stored, 0xff);
  for (int64_t page = 0; page < n[0]; page++)
    for (int64_t row = 0; row < page_rows; row++) {
      double *x = values->values + (page * page_rows + row) * n[3], *first = stored.values + page * page_rows * bytes;
      double *scales = f->page_scale_bytes ? first + page_rows * kept + row * f->page_scale_bytes : NULL;
      if (!isnan(x[0])) quantize_row(f, rounding.scales, x, (int)n[3], first + row * kept, scales);
    }
  array_round(values, rounding.values);
  return stored;
}
