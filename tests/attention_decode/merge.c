// mk_attention_merge against its definition in fp64.
#include <float.h>
#include <math.h>

#include "decode.h"

enum { MOST_STATES = 32 };

typedef struct {
  array out, lse;
  tensor device_out, device_lse;
} state;

// A fifth of the rows are empty, and then their out is NaN, which must not matter.
static state random_state(const array *like, double lse_centre, rng *r) {
  static const mk_dtype dtypes[] = {MK_F32, MK_F16, MK_BF16};
  const int64_t *n = like->shape;
  mk_dtype dtype = RNG_PICK(r, dtypes);
  state s = {.out = array_like(like), .lse = array_new(1, n[0], n[2], n[1])};
  array_fill_normal(&s.out, dtype, r);
  for (int64_t row = 0; row < array_count(&s.lse); row++) {
    bool empty = row == 0 || rng_one_in(r, 5);
    array_row(&s.lse, 0, row / n[2] / n[1], row % n[2])[row / n[2] % n[1]] =
        empty ? -INFINITY : dtype_round(MK_F32, lse_centre + 3 * rng_normal(r));
    for (int64_t d = 0; empty && d < n[3]; d++) s.out.values[row * n[3] + d] = row ? NAN : 0;
  }
  s.device_out = tensor_output(like, dtype, (layout)rng_between(r, CONTIGUOUS, SLICED));
  s.device_lse = tensor_output(&s.lse, MK_F32, (layout)rng_between(r, CONTIGUOUS, SLICED));
  tensor_upload(&s.device_out, &s.out);
  tensor_upload(&s.device_lse, &s.lse);
  return s;
}

static void state_free(state *s) {
  array_free(&s->out);
  array_free(&s->lse);
  tensor_free(&s->device_out);
  tensor_free(&s->device_lse);
}

static state merge_exactly(const state *states, int count) {
  state sum = {.out = array_like(&states->out), .lse = array_like(&states->lse)};
  const int64_t *n = sum.out.shape;
  array_fill(&sum.out, 0);
  for (int64_t row = 0; row < array_count(&sum.lse); row++) {
    int64_t at = array_row(&sum.lse, 0, row / n[2] / n[1], row % n[2]) + row / n[2] % n[1] - sum.lse.values;
    double largest = -DBL_MAX, total = 0;
    for (int i = 0; i < count; i++) largest = fmax(largest, states[i].lse.values[at]);
    for (int i = 0; i < count; i++) total += exp(states[i].lse.values[at] - largest);
    sum.lse.values[at] = largest + log(total);
    for (int i = 0; i < count; i++)
      for (int64_t d = row * n[3]; d < (row + 1) * n[3] && states[i].lse.values[at] != -INFINITY; d++)
        sum.out.values[d] += exp(states[i].lse.values[at] - sum.lse.values[at]) * states[i].out.values[d];
  }
  return sum;
}

// Merges the first `count` states into states[result], and downloads that.
static state merge_on_device(mk_context *context, const state *states, int count, int result, int rank) {
  mk_tensor outs[MOST_STATES + 1], lses[MOST_STATES + 1];
  for (int i = 0; i <= count; i++) {
    outs[i] = tensor_describe(&states[i].device_out, rank);
    lses[i] = tensor_describe(&states[i].device_lse, rank - 1);
  }
  mk_attention_merge_desc desc = mk_attention_merge_desc_init();
  desc.count = count;
  desc.outs = outs;
  desc.lses = lses;
  desc.out = outs[result];
  desc.lse = lses[result];
  EXPECT_OK(mk_attention_merge(context, &desc, NULL, 0, NULL));
  return (state){.out = tensor_download("out", &states[result].device_out),
                 .lse = tensor_download("lse", &states[result].device_lse)};
}

static void check_random_merge(mk_context *context, int count, bool in_place, rng *r) {
  static const double centres[] = {0, -200, 200};
  const int rank = rng_between(r, 3, 4), result = in_place ? 0 : count;
  const double centre = RNG_PICK(r, centres);
  const array like = {
      {rank == 4 ? 2 : 1, rng_between(r, 1, 5), rng_between(r, 1, 3), (int64_t)8 * rng_between(r, 1, 40)}, NULL};
  state states[MOST_STATES + 1];
  for (int i = 0; i <= count; i++) states[i] = random_state(&like, centre, r);

  state wanted = merge_exactly(states, count), got = merge_on_device(context, states, count, result, rank);
  expect_close("lse", &got.lse, &wanted.lse, 1e-4, 0);
  expect_close("out", &got.out, &wanted.out, 1e-4, dtype_epsilon(states[result].device_out.dtype) / 2);
  state_free(&got);
  state_free(&wanted);
  for (int i = 0; i <= count; i++) state_free(&states[i]);
}

// Puts `value` in the first element of one state's out or lse. The other states' first rows are empty, or not.
static void check_non_finite_merge(mk_context *context, bool in_lse, double value, bool others_are_empty, rng *r) {
  enum { COUNT = 3 };
  state states[COUNT + 1], *spoilt = &states[rng_between(r, 0, COUNT - 1)];
  for (int i = 0; i <= COUNT; i++) {
    states[i] = random_state(&(array){{1, 2, 2, 16}, NULL}, 0, r);
    if (!others_are_empty || &states[i] == spoilt) states[i].lse.values[0] = states[i].out.values[0] = i + 1;
  }
  state clean = merge_exactly(states, COUNT);
  clean.out.values[0] = NAN; // this row may be NaN, even where its limit is what it was
  double *element = in_lse ? spoilt->lse.values : spoilt->out.values;
  *element = in_lse && value < 0 ? value : stand_in_for(value);
  state limit = merge_exactly(states, COUNT);
  *element = value;
  for (int i = 0; i < COUNT; i++) {
    tensor_upload(&states[i].device_out, &states[i].out);
    tensor_upload(&states[i].device_lse, &states[i].lse);
  }
  state got = merge_on_device(context, states, COUNT, COUNT, 3);
  expect_limit_or_nan("lse", &got.lse, &limit.lse, &clean.lse);
  expect_limit_or_nan("out", &got.out, &limit.out, &clean.out);
  state *results[] = {&clean, &limit, &got};
  for (int i = 0; i < COUNT_OF(results); i++) state_free(results[i]);
  for (int i = 0; i <= COUNT; i++) state_free(&states[i]);
}

// The first row is (0, -inf) in every state.
KERNEL_TEST(attention_decode, merge, "attention_merge") {
  static const int counts[] = {2, 1, 2, 3, 7, MOST_STATES};
  rng r = rng_named("merge");
  for (int i = 0; i < 4 * COUNT_OF(counts); i++)
    if (case_begin("merge %d: %d states%s", i, counts[i / 4], i % 2 ? ", in place" : ""))
      check_random_merge(kernel->context, counts[i / 4], i % 2, &r);
}

KERNEL_TEST(attention_decode, merge_non_finite, "attention_merge") {
  static const double values[] = {NAN, INFINITY, -INFINITY};
  rng r = rng_named("non-finite merge");
  for (int i = 0; i < 4 * COUNT_OF(values); i++) {
    const bool in_lse = i % 2, others_are_empty = i / 2 % 2;
    if (case_begin("%g in %s%s", values[i / 4], in_lse ? "lse" : "out",
                   others_are_empty ? ", beside empty states" : ""))
      check_non_finite_merge(kernel->context, in_lse, values[i / 4], others_are_empty, &r);
  }
}
