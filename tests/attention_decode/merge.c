// mk_attention_merge against its definition in fp64.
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

static state merge_exactly(const state *states, int count, double lse_centre) {
  state sum = {.out = array_like(&states->out), .lse = array_like(&states->lse)};
  const int64_t *n = sum.out.shape;
  array_fill(&sum.out, 0);
  for (int64_t row = 0; row < array_count(&sum.lse); row++) {
    int64_t at = array_row(&sum.lse, 0, row / n[2] / n[1], row % n[2]) + row / n[2] % n[1] - sum.lse.values;
    double total = 0;
    for (int i = 0; i < count; i++) total += exp(states[i].lse.values[at] - lse_centre);
    sum.lse.values[at] = lse_centre + log(total);
    for (int i = 0; i < count; i++)
      for (int64_t d = row * n[3]; d < (row + 1) * n[3] && states[i].lse.values[at] != -INFINITY; d++)
        sum.out.values[d] += exp(states[i].lse.values[at] - sum.lse.values[at]) * states[i].out.values[d];
  }
  return sum;
}

static void check_random_merge(mk_context *context, int count, bool in_place, rng *r) {
  static const double centres[] = {0, -200, 200};
  const int rank = rng_between(r, 3, 4);
  const double centre = RNG_PICK(r, centres);
  const array like = {
      {rank == 4 ? 2 : 1, rng_between(r, 1, 5), rng_between(r, 1, 3), (int64_t)8 * rng_between(r, 1, 40)}, NULL};
  state states[MOST_STATES + 1];
  mk_tensor outs[MOST_STATES + 1], lses[MOST_STATES + 1];
  for (int i = 0; i <= count; i++) {
    states[i] = random_state(&like, centre, r);
    outs[i] = tensor_describe(&states[i].device_out, rank);
    lses[i] = tensor_describe(&states[i].device_lse, rank - 1);
  }
  const int result = in_place ? 0 : count;
  mk_attention_merge_desc desc = mk_attention_merge_desc_init();
  desc.count = count;
  desc.outs = outs;
  desc.lses = lses;
  desc.out = outs[result];
  desc.lse = lses[result];
  EXPECT_OK(mk_attention_merge(context, &desc, NULL, 0, NULL));

  state wanted = merge_exactly(states, count, centre);
  state got = {.out = tensor_download("out", &states[result].device_out),
               .lse = tensor_download("lse", &states[result].device_lse)};
  expect_close("lse", &got.lse, &wanted.lse, 1e-4, 0);
  expect_close("out", &got.out, &wanted.out, 1e-4, dtype_epsilon(desc.out.dtype) / 2);
  state_free(&got);
  state_free(&wanted);
  for (int i = 0; i <= count; i++) state_free(&states[i]);
}

// The first row is (0, -inf) in every state.
KERNEL_TEST(attention_decode, merge, "attention_merge") {
  static const int counts[] = {2, 1, 2, 3, 7, MOST_STATES};
  rng r = rng_named("merge");
  for (int i = 0; i < 4 * COUNT_OF(counts); i++)
    if (case_begin("merge %d: %d states%s", i, counts[i / 4], i % 2 ? ", in place" : ""))
      check_random_merge(kernel->context, counts[i / 4], i % 2, &r);
}
