// Fixed splits: what must count once however the keys are cut, the same bits in any batch, and unmerged results.
#include <math.h>
#include <string.h>

#include "decode.h"

static void sink_counts_once(const test_kernel *kernel) {
  for (int splits = 1; splits <= 8; splits += kernel->thorough ? 1 : 7) {
    attention_case c = decode_case(kernel, "a sink beside 4 keys", 1, kernel->emulated ? 256 : 4096);
    c.heads = 1;
    c.sinks = true;
    c.mask_dtype = MK_F32;
    c.mask_axes = MASK_KEYS;
    c.split_size = (c.k.lengths[0] + splits - 1) / splits;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    array_fill(&f.problem.q, 0);
    array_fill(&f.problem.v, 1);
    array_fill(&f.problem.sinks, 0);
    for (int key = 0; key < c.k.lengths[0]; key++)
      f.problem.mask.values[key] = key % (c.k.lengths[0] / 4) == 40 ? 0 : -INFINITY;
    forward_run(&f);
    f.spec.mask_dtype = MK_NONE; // the value below allows for it
    expect_rows(&f, 0, 1, 0.8, log(5));
    forward_end(&f);
  }
}

static void lse_of_an_early_exit(const test_kernel *kernel) {
  for (int split_size = 10; split_size <= 40; split_size += 30) {
    attention_case c = decode_case(kernel, "LSE of a sequence with no key", 0, 0);
    c.batch = 3;
    c.heads = 8;
    c.kv_heads = 2;
    c.q = (attention_side){PACKED, {2, 3, 1}, 0};
    c.k = (attention_side){DENSE_USED, {40, 0, 7}, 0};
    c.split_size = split_size;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    forward_run(&f);
    expect_rows(&f, 2, 3, 0, -INFINITY);
    forward_end(&f);
  }
}

static void wide_sums(const test_kernel *kernel) {
  attention_case c = decode_case(kernel, "values near the top of f16", 1, kernel->emulated ? 512 : 4096);
  c.heads = 1;
  c.split_size = c.k.lengths[0] / 4;
  double value = dtype_round(c.kv_dtype, 60000);
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  array_fill(&f.problem.q, 0);
  array_fill(&f.problem.v, value);
  forward_run(&f);
  expect_rows(&f, 0, 1, value, log(c.k.lengths[0]));
  forward_end(&f);
}

static void keep_one_sequence(mk_tensor *t, int sequence) {
  t->data = (char *)t->data + sequence * t->stride[0] * (int64_t)mk_dtype_bytes(t->dtype);
  t->shape[0] = 1;
}

// Alone, a sequence also has a q and a cache of just its own size.
static void same_bits_alone(const test_kernel *kernel) {
  const int n = tile_n(kernel);
  attention_case c = decode_case(kernel, "the same bits alone", 0, 0);
  c.batch = 4;
  c.out_dtype = MK_F32;
  c.q = (attention_side){DENSE_USED, {1, 9, 2, 5}, 0};
  c.k = (attention_side){DENSE_USED, {7 * n + 3, 2 * n, 30, 4 * n + 1}, 0};
  c.split_size = n + 16;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_run(&f);
  array out = tensor_download("out", &f.buffers.out), lse = tensor_download("lse", &f.buffers.lse);
  tensor_poison(&f.buffers.out);
  tensor_poison(&f.buffers.lse);
  const mk_attention_desc whole = f.buffers.desc;
  for (int b = 0; b < c.batch; b++) {
    mk_attention_desc *d = &f.buffers.desc;
    mk_tensor *batched[] = {&d->q, &d->k, &d->v, &d->out, &d->lse, &d->seqlens_q, &d->seqlens_k};
    *d = whole;
    for (int i = 0; i < COUNT_OF(batched); i++) keep_one_sequence(batched[i], b);
    d->q.shape[1] = d->out.shape[1] = d->lse.shape[2] = c.q.lengths[b];
    d->k.shape[1] = d->v.shape[1] = c.k.lengths[b];
    EXPECT_OK(forward_launch(&f, kernel->context, NULL));
  }
  array out_alone = tensor_download("out", &f.buffers.out), lse_alone = tensor_download("lse", &f.buffers.lse);
  expect_equal("out", &out_alone, &out);
  expect_equal("lse", &lse_alone, &lse);
  array *arrays[] = {&out, &lse, &out_alone, &lse_alone};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  forward_end(&f);
}

// Split t is attention over its own keys alone, which are counted from the start of the window.
static void expect_split(const forward *f, int split, const array *out, const array *lse) {
  attention_problem p = f->problem;
  attention_sequence sequences[MAX_LENGTHS];
  for (int b = 0; b < p.sequence_count; b++) {
    attention_row row = attention_row_at(&f->problem, b, 0, 0);
    int first = row.first_key + split * f->spec.split_size, left = row.end_key - first;
    sequences[b] = p.sequences[b];
    sequences[b].k_start += first;
    sequences[b].k_length = left < 0 ? 0 : left < f->spec.split_size ? left : f->spec.split_size;
  }
  p.sequences = sequences;
  if (split > 0) p.sinks.values = NULL;
  attention_result wanted = attention_reference(&p);
  array its_out = wanted.out.exact, its_lse = wanted.lse;
  its_out.values = out->values + split * array_count(&its_out);
  its_lse.values = lse->values + split * array_count(&its_lse);
  expect_attention(&p, &wanted, &its_out, &its_lse);
  attention_result_free(&wanted);
}

static tensor planned_tensor(mk_tensor *shape) {
  array flat = {{1, 1, 1, shape->shape[0] * shape->stride[0]}, NULL};
  tensor t = tensor_output(&flat, shape->dtype, CONTIGUOUS);
  shape->data = t.data;
  return t;
}

static void unmerged_splits(const test_kernel *kernel, int window_left, int splits) {
  attention_case c = decode_case(kernel, "unmerged", 1, 0);
  c.batch = 4;
  c.k = (attention_side){DENSE_USED, {170, 0, 50, 101}, 60};
  c.split_size = 50;
  c.window_left = window_left;
  c.sinks = true;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  mk_attention_desc attention = f.buffers.desc;
  mk_attention_decode_desc desc = forward_decode_desc(&f);
  mk_plan plan = mk_plan_init();
  attention.out = attention.lse = (mk_tensor){0};
  desc.attention = &attention;
  desc.unmerged = true;
  case_assert(EXPECT_OK(mk_attention_decode_plan(mk_device_of(kernel->context), &desc, &plan)), "no plan");
  desc.split_out = plan.outputs[0];
  desc.split_lse = plan.outputs[1];
  case_assert(desc.split_out.shape[0] == splits, "the plan has %d splits", (int)desc.split_out.shape[0]);
  tensor split_out = planned_tensor(&desc.split_out), split_lse = planned_tensor(&desc.split_lse);
  EXPECT_OK(mk_attention_decode(kernel->context, &desc, NULL, 0, NULL));

  mk_attention_merge_desc merge = mk_attention_merge_desc_init();
  merge.count = 1;
  merge.stacked = true;
  merge.outs = &desc.split_out;
  merge.lses = &desc.split_lse;
  merge.out = f.buffers.desc.out;
  merge.lse = f.buffers.desc.lse;
  EXPECT_OK(mk_attention_merge(kernel->context, &merge, NULL, 0, NULL));
  forward_verify(&f);

  array out = tensor_download("split_out", &split_out), lse = tensor_download("split_lse", &split_lse);
  for (int split = 0; split < splits; split++) expect_split(&f, split, &out, &lse);
  array_free(&out);
  array_free(&lse);
  tensor_free(&split_out);
  tensor_free(&split_lse);
  forward_end(&f);
}

DECODE_TEST(splits) {
  sink_counts_once(kernel);
  lse_of_an_early_exit(kernel);
  wide_sums(kernel);
  same_bits_alone(kernel);
  unmerged_splits(kernel, -1, 5);
  unmerged_splits(kernel, 100, 3);
}
