// A NaN or an infinity in any input gives the mathematical limit, or NaN, but never a plausible number.
#include <math.h>

#include "attention/forward.h"

typedef enum { Q, K, V, MASK, SINKS, SLOPES, Q_SCALE, K_SCALE, V_SCALE, INPUT_COUNT } input;
static const char *const NAMES[] = {"q", "k", "v", "mask", "sinks", "slopes", "q_scale", "k_scale", "v_scale"};

// One element of the input: the first query's, and that key's.
static double *element_of(const attention_problem *p, input which, int key) {
  if (which == K) return array_row(&p->k, 0, key, 0) + p->k.shape[3] - 1;
  if (which == V) return array_row(&p->v, 0, key, 0);
  if (which == MASK) return p->mask.values + key;
  const array *others[] = {&p->q, [SINKS] = &p->sinks, &p->slopes, &p->q_scale, &p->k_scale, &p->v_scale};
  return others[which]->values;
}

// Adds the input to the case. Returns false if the kernel lacks it, or its dtype cannot hold the value.
static bool add_input(const test_kernel *kernel, attention_case *c, input which, double value) {
  const bool is_code_for_hopper = mk_device_of(kernel->context)->compute_capability == 90 &&
                                  (is_decode(kernel) || kernel->info->family != MK_FAMILY_MMA);
  const bool reads_nan_as_480 = !is_code_for_hopper && (is_decode(kernel) || c->q_dtype == MK_BF16); // of an e4m3 cache
  switch (which) {
  case Q:
    return c->q_dtype != MK_E4M3 || isnan(value);
  case K:
  case V:
    return c->kv_dtype != MK_E4M3 || (isnan(value) && !reads_nan_as_480);
  case MASK:
    if (is_decode(kernel)) c->mask_dtype = MK_F16, c->mask_axes = MASK_QUERIES | MASK_KEYS;
    return c->mask_dtype && value != -INFINITY;
  case SINKS:
    return c->sinks = true;
  case SLOPES:
    if (is_decode(kernel)) c->alibi = PER_HEAD;
    return c->alibi;
  default:
    c->descales = PER_TENSOR;
    return (which == Q_SCALE ? c->q_dtype : c->kv_dtype) == MK_E4M3;
  }
}

// Guards for empty rows and skipped blocks are what swallow a NaN, so a mask under test hides nearly every key.
static void fill_mask(array *mask, bool is_under_test) {
  for (int64_t i = 0; mask->values && i < array_count(mask); i++)
    mask->values[i] = is_under_test && i % mask->shape[3] >= 8 ? -INFINITY : 0;
}

static attention_result reference_of(const forward *f) {
  if (is_mla(f->kernel)) put_values_in_keys(&f->problem);
  return attention_reference(&f->problem);
}

static void check_input(const test_kernel *kernel, attention_case c, input which, double value, int key) {
  if (!add_input(kernel, &c, which, value)) return;
  if (!case_begin("%g in %s, at key %d: %s", value, NAMES[which], key, attention_case_text(&c))) return;
  forward f = {.kernel = kernel, .spec = c, .problem = attention_inputs(&c)};
  fill_mask(&f.problem.mask, which == MASK);
  double *element = element_of(&f.problem, which, key);
  attention_result clean = reference_of(&f);
  *element = stand_in_for(value);
  attention_result limit = reference_of(&f);
  *element = value;

  forward_upload(&f);
  EXPECT_OK(forward_launch(&f, kernel->context, NULL));
  array out = tensor_download("out", &f.buffers.out), lse = tensor_download("lse", &f.buffers.lse);
  if (expect_limit_or_nan("out", &out, &limit.out.exact, &clean.out.exact))
    expect_limit_or_nan("lse", &lse, &limit.lse, &clean.lse);
  array_free(&out);
  array_free(&lse);
  attention_result_free(&clean);
  attention_result_free(&limit);
  forward_end(&f);
}

void check_non_finite_inputs(const test_kernel *kernel) {
  const int keys = 2 * tile_n(kernel) + 9;
  attention_case c = attention_case_for(kernel->info, 3, keys), split = c;
  if (is_decode(kernel)) split.split_size = tile_n(kernel);
  for (input which = Q; which < INPUT_COUNT; which++) {
    check_input(kernel, c, which, NAN, keys - 1);
    if (!kernel->thorough) continue;
    check_input(kernel, split, which, NAN, 0);
    check_input(kernel, c, which, INFINITY, keys / 2);
    check_input(kernel, split, which, -INFINITY, keys / 2);
  }
}
