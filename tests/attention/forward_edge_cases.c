// Inputs that broke other attention libraries. Each is checked against the reference, and against the value that can
// be worked out by hand where there is one.
#include <math.h>
#include <stdint.h>

#include "attention/forward.h"

static attention_case named(const test_kernel *kernel, const char *name, int queries, int keys) {
  attention_case c = attention_case_for(kernel->info, queries, keys);
  c.name = name;
  return c;
}

static void number_the_values(forward *f) {
  array *v = &f->problem.v;
  for (int64_t i = 0; i < array_count(v); i++) v->values[i] = (double)(i / v->shape[3] % v->shape[1]);
}

// The unused rows hold NaN, and 0 x NaN must not reach a result.
static void nan_outside_the_lengths(const test_kernel *kernel) {
  attention_case c = named(kernel, "NaN past the used keys", 20, 0);
  c.batch = 4;
  c.k = (attention_side){DENSE_USED, {32, 64, 96, 48}, 32};
  forward_check(kernel, &c);
  c.q = c.k;
  c.causal = true;
  forward_check(kernel, &c);
  if (!c.page_size) return;
  c = named(kernel, "NaN in the rest of a page", 5, 13);
  c.page_size = 4;
  forward_check(kernel, &c);
}

// The middle sequence has keys but no queries, so no result may show its NaN.
static void nan_in_the_next_sequence(const test_kernel *kernel) {
  attention_case c = named(kernel, "NaN in the next sequence", 0, 0);
  c.batch = 3;
  c.q = (attention_side){PACKED, {13, 0, 30}, 0};
  c.k = (attention_side){PACKED, {13, 40, 30}, 0};
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  const attention_sequence *poisoned = &f.problem.sequences[1];
  for (int key = poisoned->k_start; key < poisoned->k_start + poisoned->k_length; key++) {
    for (int d = 0; d < c.head_dim; d++) array_row(&f.problem.k, poisoned->k_batch, key, 0)[d] = NAN;
    for (int d = 0; d < c.v_head_dim; d++) array_row(&f.problem.v, poisoned->k_batch, key, 0)[d] = NAN;
  }
  forward_run(&f);
  forward_end(&f);
}

static void left_padding(const test_kernel *kernel) {
  attention_case c = named(kernel, "left padding", 5, 0);
  c.batch = 3, c.leftpad = 37, c.causal = c.remapped = true;
  c.k = (attention_side){DENSE_USED, {20, 150, 3}, 0};
  if (!c.page_size) forward_check(kernel, &c);
}

static void page_table_ends(const test_kernel *kernel) {
  attention_case c = named(kernel, "a page table with no column to spare", 3, 17);
  if (!c.page_size) return;
  forward_check(kernel, &c);
  c.name = "a page table padded with -1";
  c.k.spare = 400;
  forward_check(kernel, &c);
}

static void empty_sequences(const test_kernel *kernel) {
  int shrink = kernel->emulated || !kernel->thorough ? 8 : 1;
  attention_case c = named(kernel, "empty queries", 0, 0);
  c.batch = c.heads = 4;
  c.q = (attention_side){PACKED, {0, 1208 / shrink, 840 / shrink, 0}, 0};
  c.k = (attention_side){PACKED, {2538 / shrink, 1742 / shrink, 840 / shrink, 3072 / shrink}, 0};
  c.causal = true;
  forward_check(kernel, &c);

  c.name = "no keys at all";
  c.q = (attention_side){PACKED, {0, 150, 9, 0}, 0};
  c.k = (attention_side){PACKED, {0}, 0};
  forward_check(kernel, &c);
  c.k.storage = DENSE;
  forward_check(kernel, &c);

  c = named(kernel, "no queries at all", 0, 50);
  forward_check(kernel, &c);
  c = named(kernel, "no sequences", 10, 10);
  c.batch = 0;
  forward_check(kernel, &c);
  c.q.storage = c.k.storage = PACKED;
  forward_check(kernel, &c);
}

static void lse_of_an_early_exit(const test_kernel *kernel) {
  attention_case c = named(kernel, "LSE of a sequence with no key", 0, 0);
  c.batch = 3;
  c.heads = 8;
  c.kv_heads = 2;
  c.q = (attention_side){PACKED, {2, 3, 1}, 0};
  c.k = (attention_side){PACKED, {40, 0, 7}, 0};
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_run(&f);
  expect_rows(&f, 2, 3, 0, -INFINITY);
  forward_end(&f);
}

static void rows_with_no_key(const test_kernel *kernel) {
  const int query_counts[] = {5, 2 * tile_m(kernel) + 5};
  for (int i = 0; i < COUNT_OF(query_counts); i++) {
    attention_case c = named(kernel, "rows with no key", query_counts[i], 2);
    c.causal = true;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    forward_run(&f);
    expect_rows(&f, 0, query_counts[i] - 2, 0, -INFINITY);
    forward_end(&f);
  }
}

static void extreme_logits(const test_kernel *kernel) {
  if (is_mla(kernel)) return; // its keys cannot be alike while its values differ
  for (int k = -32; k <= 32; k += 64) {
    attention_case c = named(kernel, k < 0 ? "very negative logits" : "very positive logits", 8, 8);
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    array_fill(&f.problem.q, 16);
    array_fill(&f.problem.k, k);
    number_the_values(&f);
    forward_run(&f);
    expect_rows(&f, 0, 8, 3.5, 16 * k * sqrt(c.head_dim) + log(8));
    forward_end(&f);
  }
}

// The row maximum climbs or falls by `step` from one key to the next, which a lazy rescaling must keep up with.
static void drifting_logits(const test_kernel *kernel) {
  static const double steps[] = {0.02, 0.5, -0.5};
  for (int i = 0; i < COUNT_OF(steps); i++) {
    attention_case c = named(kernel, "drifting logits", 9 + i, 4 * tile_n(kernel));
    c.scale = 1;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    array_fill(&f.problem.q, 0);
    for (int row = 0; row < c.q.lengths[0]; row++) array_row(&f.problem.q, 0, row, 0)[c.head_dim - 1] = row % 2;
    for (int key = 0; key < c.k.lengths[0]; key++)
      array_row(&f.problem.k, 0, key, 0)[c.head_dim - 1] = dtype_round(c.kv_dtype, steps[i] * key);
    forward_run(&f);
    forward_end(&f);
  }
}

static void narrow_accumulators(const test_kernel *kernel) {
  if (kernel_trait(kernel->info, "fast_fp8", 0)) return; // this mode keeps its sums in the fp8 tensor cores
  attention_case c = named(kernel, "values near the top of f16", 3, 4096);
  double value = dtype_round(c.kv_dtype, 60000);
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  array_fill(&f.problem.q, 0);
  array_fill(&f.problem.v, value);
  forward_run(&f);
  expect_rows(&f, 0, 3, value, log(4096));
  forward_end(&f);
}

static void window_edges(const test_kernel *kernel) {
  attention_case cases[] = {named(kernel, "a window of 4", 8, 8), named(kernel, "a vast window", 8, 2)};
  cases[0].causal = true;
  cases[0].window_left = 3;
  cases[1].window_left = cases[1].window_right = INT32_MAX;
  for (int i = 0; i < COUNT_OF(cases); i++) {
    forward f;
    if (!forward_begin(&f, kernel, &cases[i])) continue;
    array_fill(&f.problem.q, 0);
    number_the_values(&f);
    forward_run(&f);
    if (i == 0)
      expect_rows(&f, 7, 1, 5.5, log(4));
    else
      expect_rows(&f, 0, 8, 0.5, log(2));
    forward_end(&f);
  }
}

static void zero_scale(const test_kernel *kernel) {
  attention_case c = named(kernel, "a scale of 0", 8, 8);
  c.has_scale = c.causal = true;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  number_the_values(&f);
  forward_run(&f);
  expect_rows(&f, 4, 1, 2, log(5));
  forward_end(&f);
}

static void sinks_count_once(const test_kernel *kernel) {
  attention_case c = named(kernel, "a sink beside 4 of 4096 keys", 1, 4096);
  c.causal = c.sinks = true;
  c.window_left = 3;
  forward f;
  if (forward_begin(&f, kernel, &c)) {
    array_fill(&f.problem.q, 0);
    array_fill(&f.problem.v, 1);
    array_fill(&f.problem.sinks, 0);
    forward_run(&f);
    expect_rows(&f, 0, 1, 0.8, log(5));
    forward_end(&f);
  }
  static const double sinks[] = {1.5, 300, -300, -INFINITY};
  for (int i = 0; i < COUNT_OF(sinks); i++) {
    c = named(kernel, "a sink in rows with no key", 5 + i, 2);
    c.causal = c.sinks = true;
    if (!forward_begin(&f, kernel, &c)) continue;
    array_fill(&f.problem.sinks, sinks[i]);
    forward_run(&f);
    expect_rows(&f, 0, 3, 0, sinks[i]);
    forward_end(&f);
  }
}

static void mixed_strides(const test_kernel *kernel) {
  for (int turn = 0; turn <= SLICED; turn++) {
    attention_case c = named(kernel, "no two tensors with the same strides", 37, 70);
    layout *layouts[] = {&c.q_layout, &c.k_layout, &c.v_layout, &c.out_layout, &c.lse_layout};
    for (int i = 0; i < COUNT_OF(layouts); i++) *layouts[i] = (layout)((turn + i) % (SLICED + 1));
    c.batch = c.kv_heads = 2;
    c.heads = 4;
    forward_check(kernel, &c);
  }
}

// Copies head `from` of every token in `source` to head `to` in `target`.
static void copy_head(array *target, int to, const array *source, int from) {
  for (int64_t b = 0; b < source->shape[0]; b++)
    for (int64_t token = 0; token < source->shape[1]; token++)
      for (int64_t d = 0; d < source->shape[3]; d++)
        array_row(target, b, token, to)[d] = array_row(source, b, token, from)[d];
}

static void interleaved_qkv(const test_kernel *kernel) {
  attention_case c = named(kernel, "q, k and v in one buffer", 50, 50);
  c.batch = 2;
  forward f;
  if (c.page_size || is_mla(kernel) || c.q_dtype != c.kv_dtype || !forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  const array *parts[] = {&f.problem.q, &f.problem.k, &f.problem.v};
  mk_tensor *views[] = {&f.buffers.desc.q, &f.buffers.desc.k, &f.buffers.desc.v};
  array qkv = array_new(c.batch, 50, 3, c.head_dim > c.v_head_dim ? c.head_dim : c.v_head_dim);
  for (int i = 0; i < 3; i++) copy_head(&qkv, i, parts[i], 0);
  tensor buffer = tensor_input(&qkv, c.q_dtype, CONTIGUOUS);
  for (int i = 0; i < 3; i++) {
    char *data = buffer.data + i * buffer.strides[2] * mk_dtype_bytes(c.q_dtype);
    *views[i] = mk_tensor_of(data, c.q_dtype, 4, parts[i]->shape, buffer.strides);
  }
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  tensor_free(&buffer);
  array_free(&qkv);
  forward_end(&f);
}

// PyTorch's expand() gives strides of 0.
static void broadcast_inputs(const test_kernel *kernel) {
  attention_case c = named(kernel, "strides of 0", 20, 45);
  c.heads = c.kv_heads = 2;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  copy_head(&f.problem.k, 1, &f.problem.k, 0);
  copy_head(&f.problem.v, 1, &f.problem.v, 0);
  array_fill(&f.problem.q, 0.5);
  forward_upload(&f);
  mk_attention_desc *desc = &f.buffers.desc;
  desc->k.stride[2] = desc->v.stride[2] = desc->q.stride[1] = desc->q.stride[2] = 0;
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  forward_end(&f);
}

static void rows_past_the_last_sequence(const test_kernel *kernel) {
  attention_case c = named(kernel, "rows past the last sequence stay untouched", 0, 0);
  c.batch = c.heads = 2;
  c.q = c.k = (attention_side){PACKED, {60, 40}, 28};
  forward_check(kernel, &c);
}

static void fp8_scales(const test_kernel *kernel) {
  attention_case c = named(kernel, "descales", 30, 200);
  c.descales = PER_TENSOR;
  forward f;
  if (c.kv_dtype != MK_E4M3 || !forward_begin(&f, kernel, &c)) return;
  array_fill(&f.problem.k_scale, 0.25);
  array_fill(&f.problem.v_scale, 0.5);
  forward_run(&f);
  forward_end(&f);
}

// Offsets past 2^32 bytes, and 2^31 elements. The allocations are large, but few of their pages are touched.
static void wide_offsets(const test_kernel *kernel) {
  for (int i = 0; i < (kernel->thorough ? 4 : 0); i++) {
    attention_case c = named(kernel, "64-bit offsets", 5, 7);
    layout *layouts[] = {&c.q_layout, &c.k_layout, &c.v_layout, &c.out_layout};
    *layouts[i] = (layout)(FAR_BATCHES + (i + c.head_dim / 64) % 3);
    c.batch = c.heads = c.kv_heads = 2;
    if (c.page_size && i == 1) c.k_layout = FAR_BATCHES; // from page to page
    if (*layouts[i] == FAR_TOKENS) c.q = c.k = (attention_side){PACKED, {9, 4}, 0};
    forward_check(kernel, &c);
  }
}

void check_edge_cases(const test_kernel *kernel) {
  rows_with_no_key(kernel);
  window_edges(kernel);
  zero_scale(kernel);
  extreme_logits(kernel);
  drifting_logits(kernel);
  narrow_accumulators(kernel);
  sinks_count_once(kernel);
  nan_outside_the_lengths(kernel);
  nan_in_the_next_sequence(kernel);
  left_padding(kernel);
  page_table_ends(kernel);
  empty_sequences(kernel);
  lse_of_an_early_exit(kernel);
  rows_past_the_last_sequence(kernel);
  mixed_strides(kernel);
  interleaved_qkv(kernel);
  broadcast_inputs(kernel);
  fp8_scales(kernel);
  wide_offsets(kernel);
}
