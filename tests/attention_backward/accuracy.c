// Peaked rows, as trained models have. One weight dominates each, so its rounding shows; plain normal data hide it.
#include <math.h>

#include "attention/flash_twin.h"
#include "backward.h"

static void expect_rms(const char *name, const tensor *t, const expected *wanted, const array *twin) {
  array got = tensor_download(name, t);
  expect_rms_like_twin(name, &got, &wanted->exact, twin);
  array_free(&got);
}

// The error counts from the true gradients, whose delta comes from out before it is rounded.
static void expect_rms_of_gradients(const backward *b) {
  attention_result forward = attention_reference(&b->problem);
  const attention_given unrounded = {.out = forward.out.exact, .lse = forward.lse, .dout = b->given.dout};
  attention_gradients wanted = attention_gradients_reference(&b->problem, &unrounded);
  flash_gradients twin = flash_twin_gradients(&b->problem, &b->given);
  expect_rms("dq", &b->dq, &wanted.dq, &twin.dq);
  expect_rms("dk", &b->dk, &wanted.dk, &twin.dk);
  expect_rms("dv", &b->dv, &wanted.dv, &twin.dv);
  flash_gradients_free(&twin);
  attention_gradients_free(&wanted);
  attention_result_free(&forward);
}

static void check_peaked(const test_kernel *kernel, const backward_case *c) {
  backward b;
  if (!backward_begin(&b, kernel, c)) return;
  backward_run(&b);
  if (flash_twin_applies(kernel, &c->forward)) expect_rms_of_gradients(&b);
  backward_end(&b);
}

static void expect_near(const char *name, const tensor *t, const array *wanted, double absolute, double relative) {
  array got = tensor_download(name, t);
  expect_close(name, &got, wanted, absolute, relative);
  array_free(&got);
}

// Each query picks its own key, whose P must be 1 however the LSE was rounded. ALiBi does not change that.
static void check_one_hot_rows(const test_kernel *kernel, double winning_logit, float scale) {
  backward_case c = backward_case_for(kernel, tile_n(kernel) + 9, tile_n(kernel) + 9);
  c.forward.scale = scale;
  if (c.forward.softcap > 0 || c.forward.mask_dtype || c.forward.dropout > 0) return;
  if (!case_begin("one-hot rows with logits of %g at scale %g", winning_logit, scale)) return;
  backward b = {.kernel = kernel, .spec = c, .problem = attention_inputs(&c.forward)};
  attention_inputs_make_one_hot(&b.spec.forward, &b.problem, winning_logit);
  backward_draw_given(&b);
  backward_upload(&b);
  EXPECT_OK(backward_launch(&b, kernel->context, NULL));

  // dP and delta are one sum taken in two orders, and k magnifies the difference.
  const double leak = 16 * dtype_epsilon(MK_F32) * c.forward.v_head_dim * sqrt(winning_logit / c.forward.head_dim);
  array zeros = array_like(&b.problem.q);
  array_fill(&zeros, 0);
  expect_near("dq", &b.dq, &zeros, leak, 0);
  expect_near("dk", &b.dk, &zeros, leak, 0);
  expect_near("dv", &b.dv, &b.given.dout, 0, dtype_epsilon(b.problem.dtype));
  array_free(&zeros);
  backward_end(&b);
}

// Scores of either sign near the largest float, which the cap brings back to 1.
static void check_huge_scores_under_a_cap(const test_kernel *kernel) {
  backward_case c = backward_case_for(kernel, 20, 20);
  c.forward.name = "huge scores under a cap";
  c.forward.causal = true, c.forward.softcap = 1;
  backward b;
  if (c.forward.q_dtype != MK_BF16 || !kernel_trait(kernel->info, "softcap", 0) || !backward_begin(&b, kernel, &c))
    return;
  array_scale(&b.problem.q, 0x1p61);
  array_scale(&b.problem.k, 0x1p61);
  backward_run(&b);
  backward_end(&b);
}

BACKWARD_TEST(accuracy) {
  check_huge_scores_under_a_cap(kernel);
  for (int i = 0; i < PEAKED_CASES; i++) {
    backward_case c = {.deterministic = i % 2};
    if (attention_case_peaked(kernel, i, &c.forward)) check_peaked(kernel, &c);
  }
  check_one_hot_rows(kernel, 1e6, 0.125f);
  check_one_hot_rows(kernel, 1e8, 0.11f);
  if (kernel->thorough) check_one_hot_rows(kernel, 1e3, 0.125f);
  if (kernel->thorough) check_one_hot_rows(kernel, 1e4, 0.11f);
}
