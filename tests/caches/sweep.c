// Decode and forward over quantised caches, against the fp64 reference over what their bytes hold.
#include <math.h>
#include <string.h>

#include "attention/forward.h"
#include "formats.h"

typedef struct {
  const cache_format *k, *v; // NULL if plain
} cache_formats;

static cache_formats formats_of(const test_kernel *kernel) {
  return (cache_formats){cache_format_of(kernel->info, "k_format"), cache_format_of(kernel->info, "v_format")};
}

static bool has_v_in_k(const test_kernel *kernel) {
  const cache_format *k = formats_of(kernel).k;
  return is_mla(kernel) || (k && k->columns);
}

// Every 32 columns get a size of their own, so that a scale from the wrong place shows.
static void vary_sizes(array *values) {
  for (int64_t i = 0; i < array_count(values); i++) values->values[i] *= exp2((double)(i / 32 * 7 % 5 - 3));
}

// Decode applies a whole row's scale to f32 scores, or to bf16 weights. Only forward's mma kernel keeps ggml's scale
// as it is under bf16.
static cache_rounding rounding_of(const forward *f, const cache_format *format, const array *values) {
  const mk_dtype dtype = f->spec.kv_dtype;
  const bool decodes = is_decode(f->kernel), is_key = values == &f->problem.k;
  const bool rounds_scale = format->scale_bytes == 2 && (decodes || f->kernel->info->family != MK_FAMILY_MMA);
  const bool scales_later = decodes && !format->group && (is_key || dtype == MK_BF16);
  return (cache_rounding){rounds_scale ? dtype : MK_F32, scales_later ? MK_F32 : dtype};
}

// The same rows as the problem's, in the places that they have on the device.
static array stored_bytes(const forward *f, const cache_format *format, const tensor *plain, array *of_problem) {
  const cache_rounding rounding = rounding_of(f, format, of_problem);
  array values = tensor_download("cache", plain), unplaced = cache_quantize(format, of_problem, rounding);
  const array bytes = cache_quantize(format, &values, rounding);
  array_free(&values);
  array_free(&unplaced);
  return bytes;
}

static tensor upload_bytes(const cache_format *format, const array *bytes, layout l) {
  const int64_t row = bytes->shape[3], page = (bytes->shape[1] * row + 575) / 576 * 576;
  return format->page_scale_bytes ? tensor_input_strided(bytes, MK_U8, (int64_t[]){page, row, row, 1})
                                  : tensor_input(bytes, MK_U8, l);
}

static void quantize_one(forward *f, const cache_format *format, tensor *cache, array *values, layout l,
                         mk_tensor *described) {
  array bytes = stored_bytes(f, format, cache, values);
  tensor_free(cache);
  *cache = upload_bytes(format, &bytes, l);
  *described = tensor_describe(cache, described->rank);
  array_free(&bytes);
}

// As vLLM has them: k and then v in each row of one tensor.
static void quantize_together(forward *f, const cache_format *format) {
  attention_buffers *b = &f->buffers;
  array k = stored_bytes(f, format, &b->k, &f->problem.k);
  array v = stored_bytes(f, format, &b->v, &f->problem.v);
  array both = array_new(k.shape[0], k.shape[1], k.shape[2], k.shape[3] + v.shape[3]);
  for (int64_t i = 0; i < array_count(&both); i++) {
    const int64_t row = i / both.shape[3], at = i % both.shape[3];
    both.values[i] = at < k.shape[3] ? k.values[row * k.shape[3] + at] : v.values[row * v.shape[3] + at - k.shape[3]];
  }
  tensor_free(&b->k);
  b->k = tensor_input(&both, MK_U8, f->spec.k_layout);
  const int last = b->desc.k.rank - 1;
  b->desc.k = b->desc.v = tensor_describe(&b->k, last + 1);
  b->desc.k.shape[last] = k.shape[3];
  b->desc.v.shape[last] = v.shape[3];
  b->desc.v.data = b->k.data + k.shape[3];
  array_free(&k);
  array_free(&v);
  array_free(&both);
}

static void quantize_caches(forward *f, cache_formats formats) {
  attention_buffers *b = &f->buffers;
  attention_problem *p = &f->problem;
  b->desc.k_format = formats.k ? formats.k->id : MK_CACHE_PLAIN;
  b->desc.v_format = formats.v ? formats.v->id : MK_CACHE_PLAIN;
  if (has_v_in_k(f->kernel)) {
    quantize_one(f, formats.k, &b->k, &p->k, f->spec.k_layout, &b->desc.k);
    b->desc.v = (mk_tensor){0};
    for (int64_t row = 0; row < array_count(&p->v) / p->v.shape[3]; row++)
      memcpy(p->v.values + row * p->v.shape[3], p->k.values + row * p->k.shape[3], p->v.shape[3] * sizeof(double));
  } else if (formats.k && formats.k == formats.v && !formats.k->page_scale_bytes && f->spec.batch % 2) {
    quantize_together(f, formats.k);
  } else {
    if (formats.k) quantize_one(f, formats.k, &b->k, &p->k, f->spec.k_layout, &b->desc.k);
    if (formats.v) quantize_one(f, formats.v, &b->v, &p->v, f->spec.v_layout, &b->desc.v);
  }
}

static int legal_columns(const cache_format *format, int columns) {
  const int step = format ? cache_format_step(format) : 8;
  return (columns + step - 1) / step * step;
}

static void check(const test_kernel *kernel, attention_case c) {
  const cache_formats formats = formats_of(kernel);
  c.head_dim = legal_columns(formats.k, is_mla(kernel) && c.head_dim <= 512 ? 520 : c.head_dim);
  c.v_head_dim = has_v_in_k(kernel) ? 512 : legal_columns(formats.v, c.v_head_dim);
  if ((formats.k && formats.k->page_scale_bytes) || (formats.v && formats.v->page_scale_bytes)) c.kv_heads = 1;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  array *caches[] = {&f.problem.k, &f.problem.v};
  for (int i = 0; i < COUNT_OF(caches); i++) vary_sizes(caches[i]), array_round(caches[i], c.kv_dtype);
  f.buffers = attention_buffers_new(&c, &f.problem);
  f.buffers.desc.kernel = kernel->info->name;
  quantize_caches(&f, formats);
  forward_replan(&f);
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  forward_end(&f);
}

// With four key heads every row starts equally far into 16 bytes, and with three it does not.
static void check_peaked_rows(const test_kernel *kernel) {
  for (int kv_heads = 3; kv_heads <= 4; kv_heads++) {
    attention_case c = attention_case_for(kernel->info, 3, (has_v_in_k(kernel) ? 2 : 4) * tile_n(kernel) + 5);
    c.kv_heads = has_v_in_k(kernel) ? 1 : kv_heads;
    c.heads = 2 * c.kv_heads;
    c.deviation = 2;
    c.page_size = kv_heads == 4 && (is_decode(kernel) || kernel_trait(kernel->info, "split", 0)) ? 16 : c.page_size;
    check(kernel, c);
  }
}

static void check_random_cases(const test_kernel *kernel) {
  static const int page_sizes[] = {1, 3, 16, 64};
  const int count = tests_are_quick() ? 2 : !kernel->emulated ? 40 : has_v_in_k(kernel) ? 3 : 8;
  const int most_queries = is_decode(kernel) ? 12 : kernel->emulated ? 40 : 3 * tile_m(kernel);
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < count; i++) {
    attention_case c = attention_case_random(kernel->info, &r, most_queries, 3 * tile_n(kernel));
    if (is_decode(kernel)) {
      c.page_size = rng_one_in(&r, 2) ? RNG_PICK(&r, page_sizes) : 0;
      if (rng_one_in(&r, 3)) c.q_dtype = c.out_dtype = c.kv_dtype == MK_BF16 ? MK_F32 : c.q_dtype;
      if (rng_one_in(&r, 3)) c.mask_dtype = MK_F16, c.mask_axes = MASK_QUERIES | MASK_KEYS;
    }
    check(kernel, c);
  }
}

KERNEL_TEST(caches, sweep, "attention_decode") {
  check_peaked_rows(kernel);
  check_random_cases(kernel);
}

KERNEL_TEST(caches, forward, "attention_forward") {
  check_peaked_rows(kernel);
  check_random_cases(kernel);
}
