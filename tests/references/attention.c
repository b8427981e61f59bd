// The attention reference against values worked out by hand, and its bound against small planted errors.
#include <math.h>

#include "attention/inputs.h"

static attention_case plain_case(int queries, int keys, int dim) {
  return (attention_case){.batch = 1,
                          .heads = 1,
                          .kv_heads = 1,
                          .head_dim = dim,
                          .v_head_dim = dim,
                          .q_dtype = MK_BF16,
                          .kv_dtype = MK_BF16,
                          .out_dtype = MK_BF16,
                          .q.lengths = {queries},
                          .k.lengths = {keys}};
}

// One query, and three keys whose products with it are 0, 2 and 4 and whose values are 1, 10 and 100.
static attention_problem three_keys(attention_case c) {
  c.scale = 0.5f;
  attention_problem p = attention_inputs(&c);
  array_fill(&p.q, 2);
  for (int key = 0; key < 3; key++) {
    p.k.values[key] = key;
    p.v.values[key] = pow(10, key);
  }
  return p;
}

// Frees the problem.
static void expect_weights(attention_problem *p, double w0, double w1, double w2, double sink) {
  attention_result result = attention_reference(p);
  double sum = w0 + w1 + w2 + sink;
  cr_expect_float_eq(result.out.exact.values[0], (w0 + 10 * w1 + 100 * w2) / sum, 1e-12);
  cr_expect_float_eq(result.lse.values[0], log(sum), 1e-12);
  attention_result_free(&result);
  attention_inputs_free(p);
}

Test(attention_reference, windows_and_alignment) {
  attention_problem p = three_keys(plain_case(1, 3, 1));
  expect_weights(&p, 1, exp(1), exp(2), 0);
  p = three_keys(plain_case(1, 3, 1));
  p.window_left = 1;
  expect_weights(&p, 0, exp(1), exp(2), 0);
  p = three_keys(plain_case(1, 3, 1));
  p.top_left = true;
  p.window_right = 1;
  expect_weights(&p, 1, exp(1), 0, 0);
}

Test(attention_reference, softcap_then_alibi_then_mask_and_a_sink) {
  attention_case c = plain_case(1, 3, 1);
  c.softcap = 2;
  c.alibi = PER_HEAD;
  c.sinks = true;
  c.mask_dtype = MK_F32;
  c.mask_axes = MASK_KEYS;
  attention_problem p = three_keys(c);
  p.slopes.values[0] = 0.25;
  p.sinks.values[0] = 3;
  p.mask.values[0] = 1;
  p.mask.values[1] = -INFINITY;
  p.mask.values[2] = -1;
  expect_weights(&p, exp(0 - 0.25 * 2 + 1), 0, exp(2 * tanh(1) - 1), exp(3));
}

Test(attention_reference, descales) {
  attention_case c = plain_case(1, 3, 1);
  c.q_dtype = c.kv_dtype = MK_E4M3;
  c.descales = PER_TENSOR;
  attention_problem p = three_keys(c);
  p.q_scale.values[0] = 4;
  p.k_scale.values[0] = p.v_scale.values[0] = 0.5;
  for (int key = 0; key < 3; key++) p.v.values[key] *= 2;
  expect_weights(&p, 1, exp(2), exp(4), 0);
}

// Whether the bound accepts the twin of `changed` as a result for `original`.
static bool passes_for(const attention_problem *original, const attention_problem *changed) {
  attention_result wanted = attention_reference(original), got = attention_reference(changed);
  bool passes = first_outside_bound(&got.out.twin, &wanted.out, dtype_epsilon(original->dtype)) < 0;
  attention_result_free(&wanted);
  attention_result_free(&got);
  return passes;
}

Test(attention_reference, the_bound_accepts_rounding_and_catches_small_faults) {
  for (int count_keys = 0; count_keys <= 1; count_keys++) {
    attention_case c = plain_case(60, 400, 64);
    c.causal = true;
    c.window_left = 300;
    c.count_keys = count_keys;
    attention_problem p = attention_inputs(&c), faults[] = {p, p, p, p};
    faults[0].window_left++;
    faults[1].window_left--;
    faults[2].window_right++;
    faults[3].scale *= 1.05;
    cr_expect(passes_for(&p, &p));
    for (int i = 0; i < COUNT_OF(faults) - count_keys; i++) cr_expect_not(passes_for(&p, &faults[i]), "fault %d", i);
    attention_inputs_free(&p);
  }
}

Test(attention_reference, nan_passes_only_where_nothing_may_be_written) {
  attention_case c = plain_case(0, 4, 8);
  c.q = (attention_side){PACKED, {2}, 1};
  attention_problem p = attention_inputs(&c);
  attention_result wanted = attention_reference(&p), got = attention_reference(&p);
  cr_expect_eq(first_outside_bound(&got.out.exact, &wanted.out, 0), -1);
  got.out.exact.values[20] = 0;
  cr_expect_eq(first_outside_bound(&got.out.exact, &wanted.out, 0), 20);
  got.out.exact.values[3] = NAN;
  cr_expect_eq(first_outside_bound(&got.out.exact, &wanted.out, 0), 3);
  attention_result_free(&wanted);
  attention_result_free(&got);
  attention_inputs_free(&p);
}
