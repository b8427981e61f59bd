#include "checkpoint.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { E8M0_BIAS = 127, GGML_BYTES = 17 };

mk_format format_of(const mk_kernel_info *kernel) {
  static const char *const names[] = {"", "fp8_block", "fp8", "mxfp4", "nvfp4", "int4", "int4_g32"};
  const char *trait = strstr(kernel->traits, "format=");
  char name[16] = "";
  if (trait) sscanf(trait, "format=%15s", name);
  for (int format = 0; format < COUNT_OF(names); format++)
    if (strcmp(name, names[format]) == 0) return (mk_format)format;
  return MK_FORMAT_PLAIN;
}

static bool is_fp8(mk_format format) { return format == MK_FORMAT_FP8 || format == MK_FORMAT_FP8_BLOCK; }
static int blocks_in(int size, int block) { return (size + block - 1) / block; }

weight_spec usual_weights(mk_format format, int groups, int n, int k) {
  weight_spec s = {.format = format, .groups = groups, .n = n, .k = k, .scale_rows = is_fp8(format) ? 128 : 1};
  s.scale_depth = format == MK_FORMAT_NVFP4 ? 16 : format == MK_FORMAT_MXFP4 || format == MK_FORMAT_INT4_G32 ? 32 : 128;
  s.scale_dtype = is_fp8(format) ? MK_F32 : is_int4(format) ? MK_BF16 : format == MK_FORMAT_MXFP4 ? MK_U8 : MK_E4M3;
  return s;
}

weight_spec random_weights(mk_format format, int groups, int n, int k, rng *r) {
  static const mk_layout int4_layouts[] = {MK_LAYOUT_ROWS, MK_LAYOUT_GPTQ, MK_LAYOUT_GPTQ_V2, MK_LAYOUT_AWQ};
  static const mk_dtype scale_dtypes[] = {MK_F32, MK_U8, MK_BF16, MK_F16};
  weight_spec s = usual_weights(format, groups, n, k);
  s.words = rng_one_in(r, 2);
  if (is_fp8(format)) s.scale_dtype = scale_dtypes[rng_between(r, 0, format == MK_FORMAT_FP8 ? 3 : 1)];
  if (format == MK_FORMAT_FP8_BLOCK) return s;
  s.global_runs = rng_between(r, 0, 2);
  s.global_divides = rng_one_in(r, 2);
  if (format == MK_FORMAT_FP8 && rng_one_in(r, 2)) s.scale_rows = rng_one_in(r, 2) ? 1 : n, s.scale_depth = k;
  if (format == MK_FORMAT_MXFP4 && k % 32 == 0 && rng_one_in(r, 2)) s.layout = MK_LAYOUT_GGML;
  if (!is_int4(format)) return s;
  s.layout = RNG_PICK(r, int4_layouts);
  s.scale_dtype = rng_one_in(r, 2) ? MK_F16 : MK_BF16;
  s.scale_depth = rng_one_in(r, 5) ? k : (format == MK_FORMAT_INT4 ? 64 : 32) * rng_between(r, 1, 3);
  s.has_zeros = !rng_one_in(r, 3);
  return s;
}

// Sizes vary by a factor of 64, so that a scale in the wrong place shows.
static double random_scale(const weight_spec *s, rng *r) {
  const double power = ldexp(1, rng_between(r, -3, 3) - (is_fp8(s->format) ? 8 : 0));
  return s->scale_dtype == MK_U8 ? power : dtype_round(s->scale_dtype, power * rng_normal(r));
}

checkpoint checkpoint_new(weight_spec s, rng *r) {
  checkpoint c = {.spec = s, .codes = array_new(1, s.groups, s.n, s.k)};
  c.scales = array_new(1, s.groups, blocks_in(s.n, s.scale_rows), blocks_in(s.k, s.scale_depth));
  if (s.has_zeros) c.zeros = array_like(&c.scales);
  if (s.global_runs) c.global = array_new(1, 1, s.groups, s.global_runs);
  for (int64_t i = 0; i < array_count(&c.codes); i++)
    c.codes.values[i] = is_fp8(s.format) ? rng_between(r, 0, 126) + 128 * rng_one_in(r, 2) : rng_between(r, 0, 15);
  for (int64_t i = 0; i < array_count(&c.scales); i++) c.scales.values[i] = random_scale(&s, r);
  for (int64_t i = 0; i < array_count(&c.zeros); i++) c.zeros.values[i] = rng_between(r, 0, 15);
  for (int64_t i = 0; i < array_count(&c.global); i++) c.global.values[i] = (float)(0.5 + rng_uniform(r));
  return c;
}

void checkpoint_free(checkpoint *c) {
  array *arrays[] = {&c->codes, &c->scales, &c->zeros, &c->global};
  tensor *tensors[] = {&c->device.codes, &c->device.scales, &c->device.zeros, &c->device.global, &c->device.packed};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(tensors[i]);
}

static double weight_of(const checkpoint *c, int group, int row, int column) {
  static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const weight_spec *s = &c->spec;
  const uint8_t code = (uint8_t)array_row(&c->codes, 0, group, row)[column];
  const int block = column / s->scale_depth;
  const double scale = array_row(&c->scales, 0, group, row / s->scale_rows)[block];
  if (is_fp8(s->format)) return dtype_load(MK_E4M3, &code) * scale;
  if (!is_int4(s->format)) return (code & 8 ? -1 : 1) * e2m1[code & 7] * scale;
  return (code - (s->has_zeros ? array_row(&c->zeros, 0, group, row)[block] + (s->layout == MK_LAYOUT_GPTQ) : 8)) *
         scale;
}

// A product of 16-bit x sees int4's scales in x's dtype.
static checkpoint with_scales_in(const checkpoint *c, mk_dtype dtype) {
  checkpoint seen = *c;
  seen.scales = array_copy(&c->scales);
  if (is_int4(c->spec.format)) array_round(&seen.scales, dtype);
  return seen;
}

array checkpoint_dequantize(const checkpoint *c, mk_dtype dtype) {
  checkpoint seen = with_scales_in(c, dtype);
  array weights = array_like(&c->codes);
  for (int group = 0; group < c->spec.groups; group++)
    for (int row = 0; row < c->spec.n; row++)
      for (int column = 0; column < c->spec.k; column++)
        array_row(&weights, 0, group, row)[column] = dtype_round(dtype, (float)weight_of(&seen, group, row, column));
  array_free(&seen.scales);
  return weights;
}

double checkpoint_global(const checkpoint *c, int group, int row) {
  if (!c->spec.global_runs) return 1;
  const double global = array_row(&c->global, 0, 0, group)[row / (c->spec.n / c->spec.global_runs)];
  return c->spec.global_divides ? (float)(1 / global) : global;
}

// Where nibble (i, j) of a matrix lies in its stored bytes.
typedef struct {
  int row, nibble;
} place;

static place along_rows(int i, int j) { return (place){i, j}; }
static place ggml(int i, int j) { return (place){i, 2 * (j / 32 * GGML_BYTES + 1 + j % 16) + j % 32 / 16}; }
static place words_down_rows(int i, int j) { return (place){i / 8, 8 * j + i % 8}; }
static place words_down_columns(int i, int j) { return words_down_rows(j, i); }
static place along_columns(int i, int j) { return (place){j, i}; }

static place awq(int i, int j) {
  static const int held[] = {0, 2, 4, 6, 1, 3, 5, 7};
  int nibble = 0;
  while (held[nibble] != i % 8) nibble++;
  return (place){j, i - i % 8 + nibble};
}

static array stored_nibbles(const array *values, place (*where)(int i, int j)) {
  const place last = where((int)values->shape[2] - 1, (int)values->shape[3] - 1);
  array bytes = array_new(1, values->shape[1], last.row + 1, last.nibble / 2 + 1);
  array_fill(&bytes, 0);
  for (int group = 0; group < values->shape[1]; group++)
    for (int i = 0; i < values->shape[2]; i++)
      for (int j = 0; j < values->shape[3]; j++) {
        const place at = where(i, j);
        array_row(&bytes, 0, group, at.row)[at.nibble / 2] +=
            array_row(values, 0, group, i)[j] * (at.nibble % 2 ? 16 : 1);
      }
  return bytes;
}

static double e8m0_of(double scale) { return isnan(scale) ? 255 : ilogb(scale) + E8M0_BIAS; }

static array stored_codes(const checkpoint *c) {
  static place (*const places[])(int, int) = {along_rows, ggml, words_down_columns, words_down_columns, awq};
  if (is_fp8(c->spec.format)) return array_copy(&c->codes);
  array bytes = stored_nibbles(&c->codes, places[c->spec.layout]);
  for (int64_t i = 0; c->spec.layout == MK_LAYOUT_GGML && i < array_count(&c->scales); i++)
    bytes.values[i * GGML_BYTES] = e8m0_of(c->scales.values[i]);
  return bytes;
}

static array stored_scales(const checkpoint *c) {
  if (c->spec.layout == MK_LAYOUT_GGML) return (array){0};
  array scales = c->spec.layout == MK_LAYOUT_ROWS ? array_copy(&c->scales) : array_transposed(&c->scales);
  for (int64_t i = 0; c->spec.scale_dtype == MK_U8 && i < array_count(&scales); i++)
    scales.values[i] = e8m0_of(scales.values[i]);
  return scales;
}

static array stored_zeros(const checkpoint *c) {
  static place (*const places[])(int, int) = {words_down_rows, NULL, along_columns, along_columns, awq};
  return c->spec.has_zeros ? stored_nibbles(&c->zeros, places[c->spec.layout]) : (array){0};
}

static tensor upload(array values, mk_dtype dtype, layout l) {
  const tensor uploaded = tensor_input(&values, dtype, l);
  array_free(&values);
  return uploaded;
}

static mk_tensor as_words(mk_tensor bytes) {
  if (bytes.dtype == MK_NONE) return bytes;
  return mk_tensor3_strided(bytes.data, MK_I32, bytes.shape[0], bytes.shape[1], bytes.shape[2] / 4, bytes.stride[0] / 4,
                            bytes.stride[1] / 4, 1);
}

static bool pack(checkpoint *c, mk_context *context, mk_tensor codes, mk_tensor *packed) {
  const weight_spec *s = &c->spec;
  mk_pack_weights_desc d = mk_pack_weights_desc_init();
  mk_plan plan = mk_plan_init();
  d.format = s->format;
  d.layout = s->layout;
  d.group_size = is_int4(s->format) ? s->scale_depth : 0;
  d.codes = codes;
  d.scales = tensor_describe(&c->device.scales, 3);
  d.zeros = as_words(tensor_describe(&c->device.zeros, 3));
  *(s->global_divides ? &d.global_divisor : &d.global_scale) = tensor_describe(&c->device.global, 2);
  if (!EXPECT_OK(mk_pack_weights_plan(mk_device_of(context), &d, &plan))) return false;
  const int64_t *shape = plan.outputs[0].shape;
  c->device.packed = tensor_output(&(array){{1, shape[0], shape[1], shape[2]}, NULL}, MK_U8, CONTIGUOUS);
  *packed = d.packed = tensor_describe(&c->device.packed, 3);
  if (!EXPECT_OK(mk_pack_weights(context, &d, NULL, 0, NULL))) return false;
  gpu_finish();
  tensor_check_guards("packed", &c->device.packed);
  return true;
}

bool checkpoint_load(checkpoint *c, mk_context *context, mk_grouped_gemm_desc *d) {
  const weight_spec *s = &c->spec;
  c->device.codes = upload(stored_codes(c), MK_U8, SLICED);
  c->device.scales = upload(stored_scales(c), s->scale_dtype, SLICED);
  c->device.zeros = upload(stored_zeros(c), MK_U8, SLICED);
  c->device.global = tensor_input(&c->global, MK_F32, CONTIGUOUS);
  mk_tensor codes = tensor_describe(&c->device.codes, 3);
  if (is_fp8(s->format))
    codes.dtype = MK_E4M3;
  else if (s->layout != MK_LAYOUT_GGML && (s->words || s->layout != MK_LAYOUT_ROWS))
    codes = as_words(codes);
  d->format = s->format;
  if (s->format != MK_FORMAT_FP8_BLOCK) return pack(c, context, codes, &d->w);
  d->w = codes;
  d->w_scale = tensor_describe(&c->device.scales, 3);
  return true;
}

double quantize_block(const double *x, int count, bool power_of_two, double *codes) {
  float most = 1e-4f;
  for (int i = 0; i < count; i++) most = isnan(x[i]) || fabs(x[i]) > most ? (float)fabs(x[i]) : most;
  const float scale = power_of_two ? (float)exp2(ceil(log2((double)(most / 448)))) : most / 448;
  for (int i = 0; i < count; i++) codes[i] = dtype_round(MK_E4M3, (float)x[i] / scale);
  return scale;
}
