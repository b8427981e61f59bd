// Every op against the reference, on seeded batches, shapes, dtypes and strides.
#include <math.h>

#include "call.h"
#include "support/gpu.h"

enum { MOST_SEQUENCES = 10000, FULL_CASES = 60, QUICK_CASES = 12 };

static const mk_dtype FLOATS[] = {MK_F32, MK_F16, MK_BF16}, STORED[] = {MK_F32, MK_F16, MK_BF16, MK_E4M3};

typedef struct {
  rng r;
  thd_call call;
  int starts[MOST_SEQUENCES + 1], lengths[MOST_SEQUENCES + 1];
  int slices, tokens, heads, dim, longest;
  bool has_slices, lse_is_padded;
  layout out_layout, input_layout; // in place of random ones
} draw;

static bool deals_to_ranks(mk_thd_op op) { return op >= MK_THD_PARTITION && op <= MK_THD_RING_SPANS; }
static bool takes_lengths(mk_thd_op op) { return op >= MK_THD_RING_SPANS; }

// Batches around the powers of 4 take the search through each of its depths.
static void draw_sequences(draw *d, int batch) {
  thd_call *c = &d->call;
  mk_thd_op op = c->desc.op;
  if (deals_to_ranks(op)) c->desc.ranks = RNG_PICK(&d->r, ((int[]){1, 2, 3, 4, batch > 100 ? 2 : 8}));
  int multiple = c->desc.ranks ? 2 * c->desc.ranks : takes_lengths(op) ? 1 : 2;
  int most = batch > 100 ? 2 : (op == MK_THD_PARTITION ? 40000 : 300) / (batch + 1) / multiple + 1;
  c->batch = batch;
  c->starts = d->starts;
  c->lengths = takes_lengths(op) && !rng_one_in(&d->r, 4) ? d->lengths : NULL;
  c->lengths_are_summed = rng_one_in(&d->r, 2);
  d->starts[0] = op >= MK_THD_COPY_VALID ? rng_between(&d->r, 0, 3) : 0;
  for (int b = 0; b < batch; b++) {
    int length = rng_one_in(&d->r, 6) ? 0 : multiple * rng_between(&d->r, 1, most),
        used = rng_between(&d->r, 0, length);
    d->starts[b + 1] = d->starts[b] + length;
    d->lengths[b + c->lengths_are_summed] = used + (c->lengths_are_summed ? d->lengths[b] : 0);
    if (length > d->longest) d->longest = length;
  }
  d->tokens = d->starts[batch] + (deals_to_ranks(op) ? 0 : rng_between(&d->r, 0, 5));
  if (op >= MK_THD_FOLD && rng_one_in(&d->r, 6)) c->starts = c->lengths = NULL;
}

static void draw_rows(draw *d, int which, int tokens, mk_dtype dtype) {
  layout l = RNG_PICK(&d->r, ((layout[]){CONTIGUOUS, CONTIGUOUS, CONTIGUOUS, HEADS_FIRST, TOKENS_FIRST, SLICED}));
  if (d->out_layout || d->input_layout) l = which == OUT ? d->out_layout : d->input_layout;
  operand *o = &d->call.operands[which];
  *o = (operand){array_new(d->slices, tokens, d->heads, d->dim), dtype, 3 + d->has_slices, l};
  array_fill_normal(&o->values, dtype, &d->r);
}

static void draw_lse(draw *d, int which, int columns, bool may_be_empty) {
  operand *o = &d->call.operands[which];
  *o = (operand){array_new(1, d->lse_is_padded ? d->call.batch : d->slices, d->heads, columns), MK_F32,
                 2 + (d->lse_is_padded || d->has_slices), rng_one_in(&d->r, 3) ? SLICED : CONTIGUOUS};
  array_fill_normal(&o->values, MK_F32, &d->r);
  for (int64_t i = 0; may_be_empty && i < array_count(&o->values); i++)
    if (rng_one_in(&d->r, 5)) o->values.values[i] = -INFINITY;
}

// A whole LSE, and one for one of `pieces`.
static void draw_lse_pair(draw *d, int whole, int piece, int pieces) {
  d->lse_is_padded = rng_one_in(&d->r, 2);
  int columns = (d->lse_is_padded ? d->longest : d->tokens) + rng_between(&d->r, 0, 3);
  draw_lse(d, whole, columns, d->call.desc.op != MK_THD_CORRECT_OUT);
  draw_lse(d, piece, columns / pieces + (d->lse_is_padded ? 0 : rng_between(&d->r, 0, 3)), true);
}

static void draw_indices(draw *d, array shape, int rank) {
  array_fill(&shape, -1);
  d->call.operands[OUT] = (operand){shape, MK_I32, rank};
}

// What is not in use is NaN.
static void poison_unused_input(draw *d) {
  const thd_call *c = &d->call;
  const array *input = &c->operands[INPUT].values, *lse = &c->operands[INPUT_LSE].values;
  for (int t = 0, b = -1; c->starts && t < d->tokens; t++) {
    while (b < c->batch && d->starts[b + 1] <= t) b++;
    if (b >= 0 && b < c->batch &&
        (!c->lengths || t - d->starts[b] < (c->lengths_are_summed ? d->lengths[b + 1] - d->lengths[b] : d->lengths[b])))
      continue;
    for (int x = 0; x < d->slices; x++)
      for (int h = 0; h < d->heads; h++) {
        for (int i = 0; i < d->dim; i++) array_row(input, x, t, h)[i] = NAN;
        if (lse->values) array_row(lse, 0, x, h)[t] = NAN;
      }
  }
}

static void draw_combination(draw *d) {
  bool folds = d->call.desc.op == MK_THD_FOLD, has_prior = rng_one_in(&d->r, 2);
  d->call.in_place = !has_prior && !rng_one_in(&d->r, 3);
  for (int which = OUT; which <= (has_prior ? PRIOR : INPUT); which++) {
    draw_rows(d, which, d->tokens, RNG_PICK(&d->r, FLOATS));
    if (folds) draw_lse(d, LSE + which, d->tokens, true);
  }
  if (!d->call.in_place) array_fill(&d->call.operands[OUT].values, NAN);
  poison_unused_input(d);
}

static void draw_out_and_input(draw *d, int out_pieces, int input_pieces, mk_dtype dtype) {
  if (dtype == MK_E4M3) d->dim *= 2;
  if (dtype == MK_F32) d->dim /= 2;
  draw_rows(d, OUT, d->tokens / out_pieces, dtype);
  draw_rows(d, INPUT, d->tokens / input_pieces, dtype);
}

static void draw_operands(draw *d) {
  mk_thd_desc *desc = &d->call.desc;
  switch (desc->op) {
  case MK_THD_READ_HALF:
    desc->part = (mk_thd_part)rng_between(&d->r, MK_THD_FIRST_HALF, MK_THD_SECOND_HALF);
    draw_out_and_input(d, 2, 1, RNG_PICK(&d->r, STORED));
    break;
  case MK_THD_CORRECT_SECOND_HALF_LSE:
    draw_lse_pair(d, LSE, INPUT_LSE, 2);
    break;
  case MK_THD_READ_SECOND_HALF_LSE:
    draw_lse_pair(d, INPUT_LSE, LSE, 2);
    break;
  case MK_THD_CORRECT_OUT:
    desc->part = (mk_thd_part)rng_between(&d->r, MK_THD_WHOLE, MK_THD_SECOND_HALF);
    draw_out_and_input(d, 1, desc->part ? 2 : 1, RNG_PICK(&d->r, FLOATS));
    draw_lse_pair(d, LSE, INPUT_LSE, desc->part ? 2 : 1);
    break;
  case MK_THD_CORRECT_GRAD:
    desc->first_half = (mk_thd_update)rng_between(&d->r, MK_THD_KEEP, MK_THD_COPY);
    desc->second_half = (mk_thd_update)((desc->first_half + rng_between(&d->r, 1, 2)) % 3);
    draw_out_and_input(d, 1, desc->first_half && desc->second_half ? 1 : 2, RNG_PICK(&d->r, FLOATS));
    break;
  case MK_THD_PARTITION:
    desc->rank = rng_between(&d->r, 0, desc->ranks - 1);
    draw_indices(d, array_new(1, 1, 1, d->tokens / desc->ranks), 1);
    break;
  case MK_THD_RING_SPANS:
    draw_indices(d, array_new(desc->ranks, 3, 2, d->call.batch + 1), 4);
    break;
  case MK_THD_FOLD:
  case MK_THD_ACCUMULATE:
    draw_combination(d);
    break;
  default:
    draw_out_and_input(d, 1, 1, RNG_PICK(&d->r, STORED));
  }
}

// Few tokens get wide rows, up to more than a block moves in one pass.
static void draw_call(draw *d, int batch) {
  mk_thd_op op = d->call.desc.op;
  bool only_lse = op == MK_THD_CORRECT_SECOND_HALF_LSE || op == MK_THD_READ_SECOND_HALF_LSE;
  draw_sequences(d, batch);
  d->has_slices = !only_lse && op != MK_THD_CORRECT_OUT && rng_one_in(&d->r, 3);
  d->slices = d->has_slices ? rng_between(&d->r, 1, 2) : 1;
  d->heads = rng_between(&d->r, 1, only_lse ? 19 : batch > 100 ? 2 : 5);
  d->dim = batch > 100 ? 8 : RNG_PICK(&d->r, ((int[]){8, 24, 64, 80, 128, d->tokens < 40 ? 20008 : 136}));
  draw_operands(d);
}

static double largest_finite(const array *a) {
  double largest = 0;
  for (int64_t i = 0; a->values && i < array_count(a); i++)
    if (isfinite(a->values[i])) largest = fmax(largest, fabs(a->values[i]));
  return largest;
}

// Copies and sums are exact but for one rounding. Weights come from approximate exponentials, good to 1e-6, which may
// also tip the rounding of a correction.
static void compare(const thd_call *got, const thd_call *wanted, const array *earlier_out) {
  const operand *out = &wanted->operands[OUT], *lse = &wanted->operands[LSE];
  mk_thd_op op = got->desc.op;
  if (lse->values.values)
    expect_close("lse", &got->operands[LSE].values, &lse->values, op == MK_THD_READ_SECOND_HALF_LSE ? 0 : 1e-6, 0);
  if (!out->values.values) return;
  if (op != MK_THD_FOLD && op != MK_THD_CORRECT_OUT) {
    for (int64_t i = 0; i < array_count(&out->values) && out->dtype != MK_I32; i++)
      out->values.values[i] = dtype_round(out->dtype, dtype_round(MK_F32, out->values.values[i]));
    expect_equal("out", &got->operands[OUT].values, &out->values);
    return;
  }
  double epsilon = dtype_epsilon(out->dtype) + 1e-6;
  if (op == MK_THD_FOLD)
    expect_close("out", &got->operands[OUT].values, &out->values,
                 1e-6 * largest_finite(&got->operands[INPUT].values) + 1e-6, epsilon / 2);
  else
    expect_close("out", &got->operands[OUT].values, &out->values, epsilon * largest_finite(earlier_out), 1.5 * epsilon);
}

// The same seed draws the same call twice: once for the device, and once for the reference.
static void check_drawn(const draw *seed, int batch) {
  static draw got, wanted, earlier;
  got = wanted = earlier = *seed;
  draw_call(&got, batch);
  draw_call(&wanted, batch);
  draw_call(&earlier, batch);
  thd_run(&got.call);
  thd_reference(&wanted.call);
  compare(&got.call, &wanted.call, &earlier.call.operands[OUT].values);
  thd_call_free(&got.call);
  thd_call_free(&wanted.call);
  thd_call_free(&earlier.call);
}

Test(properties, every_op_matches_the_reference) {
  static const int batches[] = {1, 2, 15, 0, 63, 3, 4, 256, 14, 64, 1, 20};
  static draw seed;
  test_context();
  for (int op = MK_THD_READ_HALF; op <= MK_THD_ACCUMULATE; op++)
    for (int i = 0; i <= (tests_are_quick() ? QUICK_CASES : FULL_CASES); i++) {
      int batch = i == QUICK_CASES ? MOST_SEQUENCES : batches[i % COUNT_OF(batches)];
      if (!case_begin("op %d, case %d, %d sequences", op, i, batch)) continue;
      seed = (draw){.r = rng_named(case_label()), .call.desc.op = (mk_thd_op)op};
      check_drawn(&seed, batch);
    }
}

Test(properties, offsets_beyond_32_bits) {
  static const mk_thd_op ops[] = {MK_THD_READ_HALF, MK_THD_TO_SEQUENCE_ORDER, MK_THD_CORRECT_OUT, MK_THD_FOLD};
  static draw seed;
  test_context();
  gpu_require_hardware("tensors that span gigabytes");
  for (int i = 0; i < 2 * COUNT_OF(ops); i++) {
    if (!case_begin("op %d with a far %s", ops[i / 2], i % 2 ? "out" : "input")) continue;
    seed = (draw){.r = rng_named(case_label()), .call.desc.op = ops[i / 2]};
    *(i % 2 ? &seed.out_layout : &seed.input_layout) = FAR_TOKENS;
    check_drawn(&seed, 20);
  }
}
